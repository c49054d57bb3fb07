"""The examples, as the README runs them."""

import os
import re

import pytest
from harness import build
from harness.python import needs

from . import peer

EXAMPLES = build.ROOT / "examples"


def test_a_transformers_script_is_in_named_ranges_and_gets_the_same_loss(rig, bare_python):
    needs("transformers", "accelerate")
    words = [bare_python.path, EXAMPLES / "train.py"]
    plain, results = rig.execute(*words), rig.run(*words, flags=["--annotate", "torch"])

    (loss,) = re.findall("^loss .*", plain.stdout, re.M)
    assert loss in results.process.stdout.splitlines()
    gpu_ns, own_ns = results.column("gpu_ns"), results.column("self_gpu_ns")
    unnamed = sum(own_ns.get(path, 0) for path in ["(no range)", "forward", "backward"])
    print(results.process.stderr, loss, f"{unnamed / sum(own_ns.values()):.3%} is not named")
    assert unnamed < 0.05 * sum(own_ns.values())

    # A linear layer's backward is two products of its forward's size.
    dense = "BertForMaskedLM > bert > encoder > layer.3 > intermediate > dense"
    assert 1.5 < gpu_ns[f"backward > {dense}"] / gpu_ns[f"forward > {dense}"] < 3


def test_annotations_reach_nsight_systems_and_its_import(rig, bare_python, nsys):
    needs("torch")
    program = "import layers; model, x = layers.make(); model(x).sum().backward()"
    flags = ["--annotate", "torch", "--nsys", "--nsys-path", nsys]
    results = bare_python.launched(program, flags=flags)

    assert results.ranges["backward > Model > encoder > layer.1 > key"]["kernels"] >= 2


def test_the_block_example(rig, python):
    needs("torch", "pandas")
    done = rig.execute(python.path, EXAMPLES / "profile_block.py", env=python.env())

    print(done.stdout)
    assert re.search(r"^attention +100.0% +10 ", done.stdout, re.M) and done.stderr == ""


def seen_by_nsight_systems(rig, nsys, *program):
    peer.profile(rig, nsys, *program)
    (rows,) = peer.summaries(rig, nsys, "nvtx_sum")
    return {(row["Range"], row["Style"]): row["Instances"] for row in rows}


def test_nsight_systems_sees_the_python_ranges(rig, python, nsys):
    program = """
        import kerntally, kerntally.monitoring

        for _ in range(3):
            with kerntally.annotate("a", color="red", domain="d"), kerntally.annotate("b"):
                kerntally.monitoring.annotate("c", module="m")(print)()
    """
    rig.env |= python.env()

    assert seen_by_nsight_systems(rig, nsys, *python.words(program)) == {
        ("d:a", "StartEnd"): 3,
        (":b", "StartEnd"): 3,
        (":c [module=m]", "PushPop"): 3,
    }


def test_both_tools_see_the_rust_example(rig, nsys):
    program = os.environ.get("TEST_RUST_EXAMPLE") or pytest.skip("TEST_RUST_EXAMPLE is not set")

    ours = rig.run(program).column("calls")
    assert ours == {"batch": 10, "batch > load": 10, "batch > encode": 10}
    theirs = seen_by_nsight_systems(rig, nsys, program)
    assert theirs == {(f":{name}", "StartEnd"): 10 for name in ["batch", "load", "encode"]}
