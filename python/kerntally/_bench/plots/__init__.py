"""`analyze.plot`."""
