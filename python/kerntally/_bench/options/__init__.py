"""The arguments of `analyze.kernel`."""
