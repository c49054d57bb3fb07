"""Measuring with kerntally's own library."""
