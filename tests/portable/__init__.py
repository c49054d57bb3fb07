"""Tests that hold both for the stand-in and for a real GPU, where `--gpu` runs them."""
