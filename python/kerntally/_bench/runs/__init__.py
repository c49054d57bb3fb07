"""Calls of the user's function, and the samples that they give."""
