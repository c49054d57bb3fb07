"""Benchmarks of kernels: what `kerntally.analyze` is made of.

Each part imports only from the layers before its own:

1. gpu: the driver's and NVML's calls
2. options: the arguments of `analyze.kernel`
3. runs: calls of the user's function, and the samples that they give
4. cupti, results: measuring with kerntally's own library; tables and the JSON report
5. ncu: measuring with Nsight Compute
6. tools: the choice between those two
7. benchmark: one decorated function, from its arguments to its results
8. plots: `analyze.plot`
"""
