"""Hardware metrics. The stand-in's GPU N draws 100 + 10 N watts, and 500 more under a kernel."""

import json
import shlex
import shutil

import pytest
from harness import trace
from harness.control import WHOLE_RUN, hardware, sample_files, samples, words
from harness.rig import parse_csv

PHASES = """cuda
    push:all push:queued spin:1500 pop push:waiting wait pop push:idle sleep:1000 pop pop"""


def sampled(rig, script, *flags, **options):
    return rig.run(*words(rig, script), flags=["--hardware", *flags], **options)


def collection(results):
    return results.run["processes"][0]["hardware"]


def test_readings_follow_the_kernels_and_an_idle_range_gets_idle_power(rig):
    results = sampled(rig, PHASES)

    rows = hardware(results)
    queued, idle = rows["all > queued"], rows["all > idle"]
    assert (queued["basis"], queued["sampled_ns"]) == ("kernels", 1.5e9)
    assert queued["energy_j"] == pytest.approx(900, rel=0.02) == rows["all"]["energy_j"]
    assert (queued["power_peak_w"], queued["utilization_peak_percent"]) == (600, 100)
    assert queued["throttled_percent"] > 85 and queued["sm_clock_mean_mhz"] < 1500
    assert queued["tensor_activity_mean_percent"] == pytest.approx(60, rel=0.15)
    assert (queued["device_wide"], queued["few_samples"], queued["mixed"]) == (True, False, False)
    assert idle["basis"] == "host" and idle["power_mean_w"] == pytest.approx(100, rel=0.1)
    # A reading can be 100 ms old, and covers whole slots.
    assert idle["throttled_percent"] < 12 and idle["resident_peak_bytes"] > 1e6
    assert rows[WHOLE_RUN]["energy_j"] == pytest.approx(
        queued["energy_j"] + idle["energy_j"], rel=0.1
    )

    raw = samples(*sample_files(results))
    assert {row["range"] for row in raw} >= {"all > waiting", "all > idle"}
    assert {row["throttle_reasons"] for row in raw} >= {"sw_power_cap", "idle"}
    assert raw[-1]["energy_j"] == pytest.approx(rows[WHOLE_RUN]["energy_j"], rel=0.2)
    assert None not in [value for column, value in raw[10].items() if column != "gauges"]
    assert results.counts["hardware_samples"] == len(raw)
    assert "all > queued" in results.process.stderr and "device-wide" in results.process.stderr


@pytest.mark.parametrize("bound, env", [("compute", {}), ("memory", {"SIM_NVML_COPIES": 1})])
def test_a_range_that_is_long_enough_is_told_what_bounds_it(rig, bound, env):
    # The two samples at its ends, which can be late, must stay under a fifth of its own.
    script = "cuda sleep:400 push:long spin:1300 pop push:short spin:50 pop wait"
    results = sampled(rig, f"{script} push:idle sleep:600 pop", env=env)

    rows = hardware(results)
    assert [rows[path]["bound"] for path in ["long", "short", "idle"]] == [bound, None, None]
    # Without allowing for the lag, the idle range would get a fifth of the kernels' activity.
    assert rows["idle"]["sm_activity_mean_percent"] < 15
    assert f" {bound}" in rig.report("out", "--by", "hardware")


def test_it_is_off_by_default(rig):
    results = rig.run(*words(rig, "cuda push:a spin:1 pop"))

    assert not list(results.folder.glob("**/hardware*")) and collection(results) is None
    assert "--hardware" in rig.kerntally("report", "out", "--by", "hardware", status=2).stderr


@pytest.mark.parametrize("end", ["", "exec:true"])
def test_kernels_that_outlast_the_program_get_readings(rig, end):
    # The sampler starts on a thread of its own, and a kernel that ends before that has no reading.
    script = f"cuda sleep:300 push:short spin:2 pop push:last spin:800 pop {end}"
    rows = hardware(sampled(rig, script))

    assert rows["last"]["energy_j"] == pytest.approx(480, rel=0.05)
    assert rows["short"]["few_samples"]


def test_four_reordered_devices_keep_their_own_readings(rig):
    order = [3, 1, 0, 2]
    work = " ".join(f"device:{n} push:on{n} spin:{600 + 100 * n} pop" for n in range(4))
    env = {"SIM_DEVICES": 5, "CUDA_VISIBLE_DEVICES": "3,1,0,2,4"}
    results = sampled(rig, f"cuda {work}", env=env)

    assert [gpu["nvml_index"] for gpu in collection(results)["gpus"]] == order
    for ordinal, number in enumerate(order):
        rows = hardware(results, ordinal)
        row = rows[f"on{ordinal}"]
        assert set(rows) == {WHOLE_RUN, f"on{ordinal}"} and row["uuid"].startswith(f"GPU-a{number}")
        assert (row["power_peak_w"], row["memory_peak_bytes"]) == (
            600 + 10 * number,
            (1 + number) << 30,
        )
    assert "on3 on GPU 3" in rig.report("out", "--by", "hardware")


def test_a_mig_instance_has_its_own_memory_and_its_boards_power(rig):
    env = {"SIM_DEVICES": 2, "CUDA_VISIBLE_DEVICES": 1, "SIM_MIG": 1}
    results = sampled(rig, "cuda push:a spin:500 pop sleep:300", env=env)

    (gpu,), row = collection(results)["gpus"], hardware(results)["a"]
    assert (gpu["uuid"][:6], gpu["board_uuid"][:6]) == ("MIG-c1", "GPU-a1")
    assert (row["uuid"], row["power_peak_w"], row["utilization_mean_percent"]) == (
        gpu["uuid"],
        610,
        None,
    )
    assert samples(*sample_files(results))[-1]["memory_total_bytes"] == 10 << 30


def test_unsupported_readings_are_empty_with_a_reason(rig):
    results = sampled(
        rig, "cuda push:a spin:500 pop wait", env={"SIM_NVML_LACKS": "power energy gpm"}
    )

    row, last = hardware(results)["a"], samples(*sample_files(results))[-1]
    assert [row["power_mean_w"], row["energy_j"], row["sm_activity_mean_percent"]] == [None] * 3
    assert row["memory_peak_bytes"] == 1 << 30 and results.run["warnings"] == []
    empty = {column for column, value in last.items() if value is None} - {"range", "gauges"}
    assert collection(results)["gpus"][0]["unavailable"] == dict.fromkeys(
        empty, "not supported by this GPU"
    )
    assert len(empty) == 9


@pytest.mark.parametrize(("interval", "lacks"), [("100ms", "history"), ("10ms", ""), ("1.1s", "")])
def test_energy_at_other_intervals_and_without_the_drivers_history(rig, interval, lacks):
    script = "cuda sleep:1200 push:a spin:4000 pop wait"
    results = sampled(rig, script, "--hardware-interval", interval, env={"SIM_NVML_LACKS": lacks})

    assert hardware(results)["a"]["energy_j"] == pytest.approx(2400, rel=0.2)


@pytest.mark.parametrize(
    "script",
    [
        "push:a spin:400 pop wait push:idle sleep:1000 pop",
        "push:idle sleep:600 pop push:a spin:1000 pop wait",
    ],
)
def test_what_ran_while_nvml_was_starting_gets_the_power_of_its_own_time(rig, script):
    rows = hardware(sampled(rig, f"cuda {script}", env={"SIM_NVML_START_MS": 900}))

    assert rows["a"]["power_mean_w"] == pytest.approx(600, rel=0.05)
    assert rows["idle"]["power_mean_w"] == pytest.approx(100, rel=0.25)
    idle_ns = rows[WHOLE_RUN]["sampled_ns"] - rows["a"]["sampled_ns"]
    drawn_j = (100 * idle_ns + 600 * rows["a"]["sampled_ns"]) / 1e9
    assert rows[WHOLE_RUN]["energy_j"] == pytest.approx(drawn_j, rel=0.03)


def test_at_a_long_interval_a_gpu_is_first_read_when_it_is_first_used(rig):
    script = "flush sleep:100 cuda sleep:2000 push:a spin:1000 pop wait"
    rows = hardware(sampled(rig, script, "--hardware-interval", "5s"))

    assert rows[WHOLE_RUN]["energy_j"] == pytest.approx(800, rel=0.2)


@pytest.mark.parametrize(
    ("lacks", "reason"),
    [(None, "cannot be loaded"), ("init", "driver is not loaded"), ("uuid", "does not find it")],
)
def test_without_nvml_the_hosts_figures_remain(rig, stand_in, lacks, reason):
    if not lacks and shutil.which("nvidia-smi"):
        pytest.skip("this machine has a real NVML")
    env = {"SIM_NVML_LACKS": lacks} if lacks else {"LD_LIBRARY_PATH": stand_in / "driver"}
    results = sampled(rig, "cuda push:a spin:1 sleep:500 pop", env=env)

    row = hardware(results, None)["a"]
    assert row["resident_peak_bytes"] > 1e6 and row["host_cpu_mean_percent"] is not None
    assert (row["energy_j"], row["device_wide"]) == (None, False)
    assert reason in json.dumps(collection(results)["unavailable"])
    assert results.process.stderr.count("has no hardware readings") == 1


def test_ranks_on_one_gpu_share_its_energy_and_have_their_own_files(rig):
    program = shlex.join(
        map(str, words(rig, "cuda push:a spin:2000 pop wait push:idle sleep:1500 pop"))
    )
    script = f"""for r in 0 1 2; do
        WORLD_SIZE=3 RANK=$r CUDA_VISIBLE_DEVICES=$((r / 2)) {program} & done; wait"""
    flags = ["--hardware", "--hardware-path", "raw/hw.csv"]
    results = rig.run("sh", "-c", script, flags=flags, env={"SIM_DEVICES": 2})

    rows = {(row["path"], row["uuid"][:6]): row for row in results.table("hardware.csv")}
    for uuid, watts, shared in [("GPU-a0", 100, "true"), ("GPU-a1", 110, "false")]:
        joules = [float(rows[path, uuid]["energy_j"]) for path in ["a", "idle", WHOLE_RUN]]
        truth = [2 * (watts + 500), 1.5 * watts, 1000 + 3.5 * watts]
        assert joules == pytest.approx(truth, rel=0.2) and rows["a", uuid]["shared"] == shared
    names = sorted(path.name for path in (rig.folder / "raw").iterdir())
    assert names == [f"hw.rank-{rank}-of-3.csv" for rank in range(3)]


def test_a_file_of_samples_is_replaced_only_by_force(rig):
    def run(*flags):
        process = sampled(rig, "push:a pop", "--hardware-path", "hw.csv", *flags).process
        return process.stderr, sorted(path.name for path in rig.folder.glob("hw*"))

    assert run()[1] == ["hw.csv"]
    errors, names = run("--append")
    assert "exists, so samples go to" in errors and names == ["hw.2.csv", "hw.csv"]
    (rig.folder / "hw.3.csv").write_text("the user's own")
    sampled(rig, "push:a pop", "--hardware-path", "hw.csv", out="another")
    assert run("--force")[1] == ["hw.3.csv", "hw.4.csv", "hw.csv"]

    sampled(rig, "push:a pop", "--force")
    assert len(list(sampled(rig, "push:a pop", "--force").folder.glob("*-*-*"))) == 1


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--hardware-interval", "1ms", "expected from 10ms to 1min"),
        ("--hardware-path", ".", "it is a folder"),
        ("--hardware-path", "/dev/null/hw.csv", "cannot write /dev/null/hw.csv"),
    ],
)
def test_bad_settings_stop_the_run(rig, flag, value, message):
    assert message in rig.kerntally("run", flag, value, "true", status=2).stderr
    assert not list(rig.folder.iterdir())


def test_samples_that_cannot_be_written_are_counted(rig):
    env = {"KERNTALLY_HARDWARE": 1, "KERNTALLY_HARDWARE_PATH": "/dev/null/hw.csv"}
    results = rig.load("preload", *words(rig, "cuda push:a spin:500 pop wait"), env=env)

    assert results.process.stderr.count("cannot write /dev/null/hw.csv") == 1
    assert results.counts["unwritten_samples"] == results.counts["hardware_samples"] > 0
    assert "a" in {row["path"] for row in results.table("hardware.csv")}


def test_a_stuck_nvml_holds_up_neither_kernels_nor_the_exit(rig):
    results = sampled(rig, "cuda push:a spin:1 sleep:6500 pop fork", env={"SIM_NVML_HANGS": 1})

    assert results.kernel_counts() == {"a": 1}
    stuck, last = results.run["warnings"]
    assert "NVML did not answer" in stuck and "last hardware sample" in last
    assert results.counts["missed_samples"] > 50


def test_a_forked_child_can_use_nvml(rig):
    results = sampled(rig, "cuda sleep:300 nvml-forks:300", "--hardware-interval", "10ms")

    assert results.counts["hardware_samples"] > 5


def test_under_a_budget_energy_is_estimated_for_the_untimed_kernels(rig):
    flags = ["--hardware", "--budget", "0.5%"]
    results = rig.run(rig.program("switching"), 1, 0, 8000, flags=flags)

    row = hardware(results)["plain"]
    assert row["estimated"] and row["sampled_ns"] == pytest.approx(2 * 8000 * 20_000, rel=0.05)


def test_readings_and_gauges_are_counter_tracks(rig):
    results = sampled(
        rig, "cuda sleep:300 push:a spin:600 gauge:loss=0.5 pop wait sleep:200", "--timeline"
    )

    slices = trace.convert(rig)
    trace.check_against_csv(slices, results)
    (kernel,) = (piece for piece in slices if piece.category == "kernel")
    counters = trace.counters(rig.folder / "trace.pftrace")
    busy = [time for time, watts in counters["GPU 0 (Stand-in GPU)", "power_w"] if watts == 600]
    assert kernel.start - 1e6 < min(busy) < max(busy) < kernel.start + kernel.duration
    assert len(busy) in (29, 30) and [value for _, value in counters["gauge loss",]] == [0.5]
    assert ("resident_bytes",) in counters


def test_a_report_shows_the_same_rows_as_the_file(rig):
    results = sampled(rig, "cuda push:=a push:b spin:300 pop pop")

    shown = rig.report("out", "--by", "hardware", "--format", "csv", "--sort", "order")
    assert parse_csv(shown) == results.table("hardware.csv") and "'=a > b" in shown
