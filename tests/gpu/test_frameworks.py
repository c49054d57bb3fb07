"""Each program launches five kernels in `work > spin` and none in `work > idle`."""

import pytest
from harness.rig import WAYS_TO_LOAD

each_way = pytest.mark.parametrize("way", WAYS_TO_LOAD)


def check(results, kernel, gpu_ns):
    spin = results.ranges["work > spin"]
    assert (spin["calls"], spin["kernels"], spin["gpu_ns"]) == (5, 5, gpu_ns)
    assert results.ranges["work > idle"]["gpu_ns"] == 0
    assert results.ranges["work"]["gpu_ns"] == spin["gpu_ns"]
    (name,) = (r["kernel"] for r in results.table("kernels.csv") if r["path"].startswith("work"))
    assert kernel in name


@each_way
@pytest.mark.timed
def test_cuda_cpp(rig, cuda_program, way):
    check(rig.load(way, cuda_program("runtime")), "spin", rig.near(10_000, kernels=5))


@each_way
def test_triton(python_rig, script, way):
    results = python_rig.load(way, *script("spin_triton", "torch", "triton"))
    check(results, "spin", python_rig.near(10_000, kernels=5))


@each_way
def test_cupy(python_rig, script, way):
    results = python_rig.load(way, *script("spin_cupy", "cupy"))
    check(results, "spin", python_rig.near(10_000, kernels=5))


@each_way
def test_pytorch(python_rig, script, way):
    results = python_rig.load(way, *script("spin_torch", "torch"))
    by_events = float(results.process.stdout)
    check(results, "spin_kernel", pytest.approx(by_events, rel=0.02))


@each_way
def test_jax(python_rig, script, way):
    results = python_rig.load(way, *script("spin_jax", "jax", "cupy"))
    # The host waited for each kernel, so it saw a little more time than they took.
    check(results, "fusion", pytest.approx(0.95 * float(results.process.stdout), rel=0.053))
