"""Tests that need a real GPU, nvcc and PyTorch."""
