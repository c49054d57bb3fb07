import json
from concurrent.futures import ThreadPoolExecutor

PAIRS = 10


def test_the_gate_passes_equal_runs_and_names_a_slower_kernel(python_rig, script):
    rig, program = python_rig, script("gated", "torch", "transformers")
    runs = {f"same-{n}": (30, 400) for n in range(2 * PAIRS)}
    runs |= {"longer": (60, 400), "slower": (30, 440)}

    def record(name):
        flags, env = ["--annotate", "torch"], {"OMP_NUM_THREADS": 1}
        rig.run(*program, *runs[name], flags=flags, out=name, env=env)

    def gate(*folders):
        done = rig.kerntally("diff", *folders, "--fail-above=5%", "--format=json", status=None)
        found = json.loads(done.stdout)
        worst = max(abs(row["change"] or 0) for row in found["rows"] if row["major"])
        print(*folders, f"moved by at most {worst:.2%}.", found["summary"], found["refusals"])
        print(found["steps"])
        return done.returncode, found

    with ThreadPoolExecutor(len(runs)) as pool:
        list(pool.map(record, runs))
    pairs = [(f"same-{2 * n}", f"same-{2 * n + 1}") for n in range(PAIRS)]
    statuses = [gate(*pair)[0] for pair in [*pairs, ("same-0", "longer")]]
    status, found = gate("same-0", "slower")

    assert (statuses, status) == ([0] * (PAIRS + 1), 1)
    failed = [row for row in found["rows"] if row["status"] == "failed"]
    (kernel,) = (row for row in failed if row["kind"] == "kernel")
    assert "sin_kernel" in kernel["name"] and 0.08 < kernel["change"] < 0.12
    assert {it["kernels"][0]["kernel"] for it in found["causes"]} == {kernel["name"]}
