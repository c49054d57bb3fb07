import json
from collections import Counter

from harness.python import SCRIPTS, needs


def by_kind(results):
    products, fused = Counter(), Counter()
    for row in results.table("kernels.csv"):
        (products if row["kernel"] == "spin" else fused)[row["path"]] += row["count"]
    return products, fused


def test_compiled_kernels_get_their_modules_and_lines_from_anothers_cache(bare_python, rig):
    needs("torch")
    env = {"TORCHINDUCTOR_CACHE_DIR": rig.folder / "cache"}
    code, keys, hits = bare_python.printed("inducing.py", env=env)
    results = bare_python.launched("inducing.py", env=env, flags=["--annotate", "torch"])

    assert len(code) == 2 and hits == 0
    assert json.loads(results.process.stdout) == [code, keys, 1]
    products, fused = by_kind(results)

    # A checkpoint runs the first two products again.
    wanted = Counter()
    for layer in range(3):
        for name in ["gate", "up", "down"]:
            again = layer > 0 and name != "down"
            wanted[f"forward > Model > layers.{layer} > mlp > {name}"] = 2
            wanted[f"backward > Model > layers.{layer} > mlp > {name}"] = 4 + 2 * again
    assert products == wanted
    for way in ["forward", "backward"]:
        assert all(fused[f"{way} > Model > layers.{layer} > mlp"] for layer in range(3))

    source = (SCRIPTS / "inducing.py").read_text().split("\n")
    rows = [row for row in results.table("lines.csv") if row["path"] in wanted]
    assert len(rows) == len(wanted)
    assert all(source[row["line"] - 1].endswith("# the products") for row in rows)
    host_ns = results.column("host_ns")
    assert host_ns["forward > Model > compile"] > host_ns["forward > Model"] / 2


def test_a_model_that_is_compiled_in_pieces_has_the_paths_of_one_that_is_not(bare_python, rig):
    needs("torch")
    layers = [f"layers.{index}" for index in range(3)]
    ways = ["own call", "plain call", "helper", "checkpointed", "named", "renamed", "resumed"]
    models = dict.fromkeys(ways, ("Model", layers))
    models["sequential"] = "Sequential", ["0 (Layer)", "1 (Layer)"]
    models["buckets"] = "DistributedDataParallel > module", layers
    wanted = {
        f"{name} > {way} > {model} > {layer} > up": kernels
        for name, (model, layers) in models.items()
        for way, kernels in [("forward", 2), ("backward", 4)]
        for layer in layers
    }
    wanted |= {f"checkpointed > backward > Model > {layer} > up": 6 for layer in layers}
    # Nothing says which layer has a weight that all of them share.
    wanted |= {"tied > forward > Model > Layer > up": 6, "tied > backward > Model > Layer > up": 12}

    env = {"TORCHINDUCTOR_CACHE_DIR": rig.folder / "cache"}
    for out in ["cold", "warm"]:
        results = bare_python.launched("pieces.py", env=env, flags=["--annotate", "torch"], out=out)
        products, fused = by_kind(results)
        assert products == wanted
        for name in ["named", "renamed"]:
            casts = [fused[f"{name} > forward > Model > {layer} > up"] for layer in layers]
            assert (casts, fused[f"{name} > forward > Model"]) == ([4, 2, 2], 2)
        assert "not broken down" not in results.process.stderr
