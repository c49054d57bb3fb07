"""Builds the test programs, runs them under kerntally and reads the results."""
