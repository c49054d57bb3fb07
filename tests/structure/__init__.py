"""Tests of the source itself, which run no program."""
