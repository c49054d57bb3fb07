"""Benchmarks that Nsight Compute measures."""
