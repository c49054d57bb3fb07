import json

import pytest
from harness.control import WHOLE_RUN, hardware, sample_files, samples, words


@pytest.mark.parametrize("beside", [None, "nsys"])
def test_queued_products_get_their_energy_and_an_idle_range_idle_power(
    python_rig, script, request, beside
):
    flags = ["--nsys", "--nsys-path", request.getfixturevalue("nsys")] if beside else []
    results = python_rig.run(*script("matmuls", "torch", "pynvml"), flags=["--hardware", *flags])

    counter = json.loads((python_rig.folder / "counter.json").read_text())
    products, idle = (hardware(results)[path] for path in ["products", "idle"])
    print(counter, products, idle, results.run["processes"][0]["hardware"], sep="\n")
    assert counter["queued_s"] < 0.2 and counter["worked_s"] > 1.5
    assert products["energy_j"] == pytest.approx(counter["joules"], rel=0.1)
    assert products["power_mean_w"] == pytest.approx(
        counter["joules"] / counter["worked_s"], rel=0.1
    )
    assert products["utilization_mean_percent"] > 85 and products["memory_peak_bytes"] > 1e9
    assert idle["basis"] == "host" and idle["power_mean_w"] == pytest.approx(
        counter["idle_w"], rel=0.1
    )
    assert "idle" in {row["range"] for row in samples(*sample_files(results))}


@pytest.mark.timed
def test_two_processes_on_one_gpu_do_not_count_its_energy_twice(rig):
    program = " ".join(map(str, words(rig, "cuda sleep:300 push:a spin:2000 pop wait sleep:500")))
    results = rig.run("sh", "-c", f"{program} & {program}; wait", flags=["--hardware"])

    rows, raw = hardware(results), samples(sample_files(results)[0])
    print(rows, raw[-1], sep="\n")
    assert results.ranges["a"]["gpu_ns"] > 3.9e9 and rows["a"]["shared"]
    assert rows["a"]["sampled_ns"] == pytest.approx(2e9, rel=0.15)
    assert rows["a"]["energy_j"] < rows[WHOLE_RUN]["energy_j"]
    # The counter is read only once the process has a context.
    first = next(row for row in raw if row["energy_j"] is not None)
    watts = raw[-1]["energy_j"] / (raw[-1]["elapsed_s"] - first["elapsed_s"])
    assert rows[WHOLE_RUN]["energy_j"] == pytest.approx(watts * raw[-1]["elapsed_s"], rel=0.15)


def test_a_long_range_is_told_what_bounds_it(python_rig, script):
    rows = hardware(python_rig.run(*script("bounds", "torch"), flags=["--hardware"]))

    print(*rows.values(), sep="\n")
    bounds = {"tensor": "compute", "scaling": "memory", "fp32": "compute", "spinning": "neither"}
    bounds |= {"alternating": "both", "alternating > tensor": None, "alternating > scaling": None}
    assert {path: rows[path]["bound"] for path in bounds} == bounds
    assert rows["scaling"]["tensor_activity_mean_percent"] < 15
