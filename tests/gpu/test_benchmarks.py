import json

import pytest
from harness import build
from harness.python import needs
from portable.test_benchmarks import bench, in_notebook

EXAMPLES = sorted((build.ROOT / "examples" / "benchmarks").glob("*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_the_examples_run(rig, python, example):
    needs("torch", "triton", "matplotlib")
    done = rig.execute(python.path, example, env=python.env())

    print(done.stdout, done.stderr)
    if done.stdout.startswith("skipped"):
        pytest.skip(done.stdout)
    (report,) = python.report()
    assert report["status"] == "finished" and "Warning" not in done.stderr
    assert all(it["result"] for config in report["configs"] for it in config["variants"])


@pytest.mark.timed
def test_a_copy_is_slower_with_the_cache_emptied(python):
    needs("torch")
    program = """
        import torch

        x, out = (torch.ones(2 << 20, device="cuda") for _ in range(2))

        def copy():
            with annotate("kernel"):
                torch.mul(x, 1, out=out)
            with annotate("memcpy"):
                out.copy_(x)

        options = {"runs": 50, "replay_mode": "range"}
        show([means(kernel(cache_control=it, **options)(copy)()) for it in ["all", "none"]])
    """
    cold, warm = python.printed(bench(program))

    print(cold, warm)
    assert all(cold[name][0] > 1.2 * warm[name][0] for name in ["kernel", "memcpy"])


@pytest.mark.timed
def test_a_cold_autotuned_kernel_in_a_notebook(rig, python):
    needs("torch", "triton")
    cell = """
        @triton.autotune([triton.Config({{"BLOCK": it}}) for it in [512, 2048]], key=["n"])
        @triton.jit
        def scale(x, n, BLOCK: tl.constexpr):
            at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(x + at, {factor} * tl.load(x + at))

        @kernel(configs=[{factor} << 24, {factor} << 25], runs={runs})
        def work(n):
            x = torch.ones(n, device="cuda")
            with annotate("a"):
                scale[lambda meta: (n // meta["BLOCK"],)](x, n)
            if next(calls) == 50 < {runs}:
                print("interrupt me", flush=True)

        calls = itertools.count()
        frame = work().to_dataframe()
        show([list(frame.Kernel), list(8 * frame.n / frame.AvgValue)])
    """
    imports = bench("import itertools, torch, triton, triton.language as tl")
    cells = [cell.format(factor=it, runs=runs) for it, runs in [(1, 20), (2, 10**6), (4, 20)]]
    rig.env["TRITON_CACHE_DIR"] = rig.folder / "triton"
    _, first, interrupted, again = in_notebook(python, [imports, *cells])

    print(first, interrupted, again)
    assert interrupted["error"].startswith("KeyboardInterrupt")
    found = [json.loads(it["stdout"]) for it in [first, again]]
    assert [kernels for kernels, _ in found] == [["scale", "scale"]] * 2
    # A kernel that only moves memory does so at about one speed, whatever its size.
    speeds = [speed for _, each in found for speed in each]
    assert max(speeds) < 1.4 * min(speeds)
