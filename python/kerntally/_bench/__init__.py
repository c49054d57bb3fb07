"""Benchmarks of kernels: what `kerntally.analyze` is made of."""
