"""Under the real Nsight Systems, which traces NVTX without a GPU."""

import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness.control import words
from harness.exports import edit
from harness.rig import Results, parse_csv

ONLY_PART = "only part of the run"
NO_SAMPLING = "--sample=none --cpuctxsw=none"


@pytest.fixture
def under_nsys(rig, nsys):
    """Returns the flags of `run`. Only the program sees the stand-in, which nsys would misread."""
    rig.env["TMPDIR"] = rig.folder
    return lambda options="": [
        "--nsys",
        "--nsys-path",
        nsys,
        f"--nsys-args={NO_SAMPLING} {options}",
    ]


@pytest.fixture
def with_stand_in(rig):
    """Words to put before a program."""
    return ["env", f"LD_LIBRARY_PATH={rig.env.pop('LD_LIBRARY_PATH')}"]


def test_a_whole_run_is_called_whole_and_open_ranges_end_with_the_report(
    rig, nsys, under_nsys, with_stand_in
):
    results = rig.run(*with_stand_in, rig.program("unended"), flags=under_nsys("-t cuda,nvtx"))

    assert results.run["warnings"] == [] and ONLY_PART not in results.process.stderr
    assert "outer > last > started" in results.ranges and "outer > inner" in results.ranges
    for name in ["outer", "outer > last > started"]:
        assert 20_000_000 < results.ranges[name]["host_ns"] < results.run["duration_ns"]

    for normalized in ["false", "true"]:
        export = rig.folder / f"{normalized}.sqlite"
        options = ["--type=sqlite", f"--ts-normalize={normalized}", f"--output={export}"]
        rig.execute(nsys, "export", *options, "out/report.nsys-rep")
        again = Results(rig.folder / normalized, rig.kerntally("import", export, "-o", normalized))
        assert again.column("host_ns") == results.column("host_ns")
        (call,) = parse_csv(rig.report(normalized, "--slowest", "inner", "--format", "csv"))
        query = "SELECT start FROM NVTX_EVENTS WHERE text = 'inner'"
        assert [(call["nsys_offset_ns"],)] == edit(rig.folder / "false.sqlite", query)


def test_every_form_of_range_imports_as_live_capture_has_it(rig, under_nsys, with_stand_in):
    program = [*with_stand_in, rig.program("nvtx_forms", "-DUNCHECKED")]
    live, results = (
        rig.run(*program, out="live"),
        rig.run(*program, flags=under_nsys("-t cuda,nvtx")),
    )

    assert results.run["processes"][0]["overhead"] is None, "it is not from the report"
    assert results.column("calls") == live.column("calls")
    assert results.table("marks.csv") == live.table("marks.csv")


def test_kernels_that_we_timed_get_no_warning_of_the_reports(rig, under_nsys, with_stand_in):
    results = rig.run(*with_stand_in, rig.program("steps"), 2, flags=under_nsys("-t nvtx"))

    assert results.ranges["step"]["kernels"] == 6
    assert results.process.stderr.count("kerntally:") == 1


def test_a_capture_range_is_called_a_part(rig, under_nsys, with_stand_in):
    options = "-t cuda,nvtx -c nvtx -p chosen -e NSYS_NVTX_PROFILER_REGISTER_ONLY=0"
    # It lasts to the program's end, so only the beginning is missing.
    program = words(rig, "push:before pop push:chosen push:inside pop")
    results = rig.run(*with_stand_in, *program, flags=under_nsys(options))

    assert set(results.ranges) == {"chosen", "chosen > inside"}
    assert ONLY_PART in results.process.stderr


def test_streams_signals_and_the_status_go_past_it(rig, under_nsys, with_stand_in):
    script = "trap 'exit 9' TERM; read line; echo $line; while :; do sleep 0.05; done"
    flags = ["-o", "out", *under_nsys("-t nvtx")]
    launcher = rig.start(rig.command, "run", *flags, "sh", "-c", script, stdin=subprocess.PIPE)
    launcher.stdin.write("text\n")
    launcher.stdin.flush()
    assert launcher.stdout.readline() == "text\n"
    launcher.send_signal(signal.SIGTERM)

    assert launcher.communicate()[0] == "" and launcher.returncode == 9
    assert Results(rig.folder / "out", None).run["warnings"] == []


def test_a_process_that_outlives_the_report_is_named_and_its_agent_is_not(
    rig, under_nsys, with_stand_in
):
    script = f"{rig.program('unended')}; exec 3<&0; cat <&3 >/dev/null 2>&1 &"
    flags = ["-o", "out", *under_nsys("-t nvtx --wait=primary")]
    command = [rig.command, "run", *flags, *with_stand_in, "sh", "-c", script]
    with rig.start(*command, stdin=subprocess.PIPE) as launcher:
        assert launcher.wait(120) == 0

    (warning,) = Results(rig.folder / "out", None).run["warnings"]
    assert warning.startswith("1 process still running after the program ended (cat with")


def test_it_is_found_through_a_link_to_ncu(rig, nsys):
    install = Path(nsys).resolve().parents[2]
    if not (install / "ncu").exists() or shutil.which("nsys", path=rig.env["PATH"]):
        pytest.skip("this nsys is not only in Nsight Compute")
    (rig.folder / "ncu").symlink_to(install / "ncu")
    (rig.folder / "r.nsys-rep").write_text("NVIDIA Tegra Profiler Report\n")
    env = {"PATH": f"{rig.folder}:{rig.env['PATH']}"}

    assert (
        "nsys could not export" in rig.kerntally("import", "r.nsys-rep", env=env, status=2).stderr
    )


def test_force_replaces_a_report_that_had_nothing_to_import(rig, under_nsys, with_stand_in):
    rig.run("true", flags=under_nsys())
    results = rig.run(*with_stand_in, rig.program("unended"), flags=[*under_nsys(), "--force"])

    assert "outer" in results.ranges
