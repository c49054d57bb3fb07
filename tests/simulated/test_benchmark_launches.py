"""The `launch__*` metrics. The stand-in has the limits of an H100, and gives each kernel 16
registers and 32 KiB of shared memory in each SM. `tests/gpu` compares them with Nsight Compute."""

import json

import pytest
from portable.test_benchmark_counters import counting

SHAPED = """
        import ctypes

        def launch(blocks, threads, shared_bytes=0, microseconds=10):
            start()
            cuda = ctypes.CDLL("libcuda.so.1")
            module, function = ctypes.c_void_p(), ctypes.c_void_p()
            cuda.cuModuleLoadData(ctypes.byref(module), b"")
            cuda.cuModuleGetFunction(ctypes.byref(function), module, b"spin")
            ns = ctypes.c_uint64(1000 * microseconds)
            shape = blocks, 1, 1, threads, 1, 1, shared_bytes
            arguments = ctypes.byref(ctypes.pointer(ns))
            assert not cuda.cuLaunchKernel(function, *shape, None, arguments, None)

        def measured(names, body, **options):
            metrics = [f"launch__{name}" for name in names]
            return kernel(metrics=metrics, **options)(annotate("a")(body))().to_dataframe()
"""
# As without permission.
NO_COUNTERS = {"SIM_COUNTERS_ERROR": 35}
EXPECTED = {
    "grid_size": [7, ""],
    "grid_dim_x": [7, ""],
    "grid_dim_y": [1, ""],
    "block_size": [200, ""],
    "block_dim_x": [200, "block"],
    "block_dim_z": [1, "block"],
    "cluster_size": [0, ""],
    "thread_count": [1400, "thread"],
    "sm_count": [132, "SM"],
    "registers_per_thread": [16, "register/thread"],
    "registers_per_thread_allocated": [pytest.approx(16 * 224 / 200), "register/thread"],
    "shared_mem_per_block_static": [0, "byte/block"],
    "shared_mem_per_block_dynamic": [5000, "byte/block"],
    "shared_mem_per_block_driver": [1024, "byte/block"],
    "shared_mem_per_block": [6024, "byte/block"],
    "shared_mem_per_block_allocated": [6144, "byte/block"],
    "shared_mem_config_size": [32768, "byte"],
    "occupancy_limit_blocks": [32, "block"],
    "occupancy_limit_warps": [9, "block"],
    "occupancy_limit_registers": [18, "block"],
    "occupancy_limit_shared_mem": [5, "block"],
}


def test_they_need_no_counters_and_no_further_call(python):
    program = f"""
        calls = []
        frame = measured({list(EXPECTED)}, lambda: calls.append(launch(7, 200, 5000)), runs=2)
        show([{{it.Metric[8:]: [it.AvgValue, it.Unit] for it in frame.itertuples()}}, len(calls)])
    """
    assert python.printed(counting(SHAPED + program), env=NO_COUNTERS) == [EXPECTED, 3]


def test_registers_are_rounded_up_and_divided_among_the_partitions(python):
    program = """
        from kerntally._bench.gpu import launches

        start()
        launch = launches.Launch(0, [2, 3, 5], [3, 4, 8], [2, 3, 1], 34, 3000, 1000, 8192)
        names = ["registers_per_thread_allocated", "occupancy_limit_registers", "thread_count"]
        names += ["grid_dim_z", "block_dim_y", "cluster_size", "shared_mem_per_block_static"]
        show([launches.value(f"launch__{name}", launch) for name in names])
    """
    # A quarter of 65,536 registers holds 12 warps, and a block has three.
    assert python.printed(counting(program)) == [40, 16, 2880, 5, 4, 6, 2000]


@pytest.mark.parametrize("options", ["combine_kernel_metrics='sum'", "replay_mode='range'"])
def test_blocks_and_threads_add_up_and_the_rest_is_weighted_by_duration(python, options):
    program = f"""
        def body():
            launch(2, 100, microseconds=30), library.clear()
            library.launch_other(5), launch(3, 500)

        names = ["grid_size", "thread_count", "block_size", "sm_count"]
        show(list(measured(names, body, ignore_kernel_list=["other"], {options}).AvgValue))
    """
    assert python.printed(counting(SHAPED + program)) == [5, 1700, 200, 132]


def test_what_has_no_launch_config_is_nan_with_a_warning(python):
    program = """
        start()
        graph = measured(["grid_size"], lambda: library.replay(), combine_kernel_metrics="sum")
        memset = measured(["grid_size"], lambda: library.clear(), replay_mode="range")
        show([*graph.NumRuns, *memset.NumRuns])
    """
    done = python.launched(counting(SHAPED + program), flags=["--graphs", "whole"]).process

    assert json.loads(done.stdout) == [0, 0]
    assert "a graph that is timed whole" in done.stderr and "it ran no kernel" in done.stderr


def test_the_others_are_refused_before_the_function_runs(python):
    program = """
        def body():
            raise SystemExit("it ran")

        names = ["waves_per_multiprocessor", "grid_sise"]
        show([error_of(lambda: measured([name], body)) for name in names])
    """
    unknown, typo = python.printed(counting(SHAPED + program))

    assert unknown.startswith("InvalidArgumentError: metrics: 'launch__waves_per_multiprocessor'")
    assert "Tool.NCU" in unknown and "nearest: launch__grid_size" in typo


def test_the_launcher_says_where_they_are(rig):
    flags = ["--metrics", "launch__grid_size", "--metrics-range", "step"]
    done = rig.kerntally("run", *flags, "--", "true", status=2)

    assert "kernels.csv has each kernel's grid" in done.stderr
