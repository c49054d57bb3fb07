"""The driver's and NVML's calls."""
