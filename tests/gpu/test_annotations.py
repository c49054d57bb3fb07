"""Modules, lines, functions and scopes in programs that others wrote."""

import re

import pytest

MODELS = {"llama": "transformers", "timm": "timm"}


@pytest.mark.parametrize("mode", ["eager", "default", "reduce-overhead"])
@pytest.mark.parametrize("model", MODELS)
def test_a_public_model_is_broken_down_by_layer(python_rig, script, model, mode):
    words = [*script("public_model", MODELS[model]), model, mode]
    env = {"TORCHINDUCTOR_CACHE_DIR": python_rig.folder / "cache"}
    results = python_rig.run(*words, flags=["--annotate", "torch"], env=env)

    own_ns = results.column("self_gpu_ns")
    pattern = r"step > (forward|backward) .*> (layers\.\d|blocks > \d|lm_head|patch_embed)"
    layers = {path: it.groups() for path in own_ns if (it := re.match(pattern, path))}
    share = sum(own_ns[path] for path in layers) / results.ranges["step"]["gpu_ns"]
    print(f"{model} {mode}: {share:.1%} in layers")
    assert share >= 0.9 and len(set(layers.values())) == 2 * 4
    lines = [row for row in results.table("lines.csv") if row["path"].startswith("step")]
    with_line = sum(row["gpu_ns"] for row in lines if row["file"] == str(words[1]))
    assert with_line >= 0.99 * results.ranges["step"]["gpu_ns"]
    assert "not broken down" not in results.process.stderr
    assert results.process.stdout == python_rig.execute(*words, env=env).stdout


@pytest.mark.parametrize(
    ("mode", "cut"), [("default", "break"), ("reduce-overhead", "break"), ("default", "ddp")]
)
def test_layers_stay_apart_when_a_model_is_compiled_in_pieces(python_rig, script, mode, cut):
    words = [*script("public_model", "transformers"), "llama", mode, cut]
    env = {"TORCHINDUCTOR_CACHE_DIR": python_rig.folder / "cache"}
    results = python_rig.run(*words, flags=["--annotate", "torch"], env=env)

    model = "DistributedDataParallel > module" if cut == "ddp" else "LlamaForCausalLM"
    for way, products in [("forward", 1), ("backward", 2)]:
        for layer in range(3):
            for part in ["self_attn > q_proj", "mlp > up_proj", "mlp > down_proj"]:
                row = results.ranges[f"step > {way} > {model} > model > layers.{layer} > {part}"]
                assert row["kernels"] == 4 * products


def test_functions_are_the_ranges_of_other_frameworks(python_rig, script):
    words = script("functions", "cupy", "numba", "triton", "torch")
    results = python_rig.run(*words, flags=["--annotate", "python"])

    names, source = ["with_cupy", "with_numba", "with_triton"], words[1].read_text().split("\n")
    assert results.kernel_counts() == dict.fromkeys(names, 3)
    for row in results.table("lines.csv"):
        assert source[row["line"] - 1].endswith(f"# {row['path']}")


@pytest.mark.parametrize("flags", ["", "--xla_gpu_enable_command_buffer="], ids=["graphs", "plain"])
def test_jax_scopes_are_a_tree(python_rig, script, flags):
    results = python_rig.run(*script("scopes_jax", "jax"), env={"XLA_FLAGS": flags})

    ranges = results.ranges
    assert ranges["step"]["calls"] == 50 and len(ranges) < 100
    assert not any("Thunk" in path or "Xla" in path for path in ranges)
    for way in ["forward", "backward"]:
        for scope in ["layer0 > up", "layer0 > down", "layer1 > up", "layer1 > down"]:
            assert ranges[f"step > {way} > {scope}"]["kernels"] >= 50
