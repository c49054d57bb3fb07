"""Tests of the command, and of what only the stand-in can be made to do."""
