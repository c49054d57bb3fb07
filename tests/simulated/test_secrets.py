"""Keys on the program's command line are in no file, and are not shown from older ones."""

import json
import shutil

from harness.build import ROOT

SECRETS = ["--api-key", "hunter1", "--url=db://ann:hunter2@host", "hf_Hunter3Hunter3Hunter3"]
MASKED = ["--api-key", "***", "--url=db://ann:***@host", "***"]
# Written by the first release, from `steps 1 0 --api-key hunter1`.
OLD = ROOT / "tests" / "data" / "recorded" / "unmasked"


def everything_shown(rig, folder):
    commands = [["report", "--format=json"], ["report", "--by=process"], ["html", "-o", "-"]]
    commands += [["timeline", "-o", "trace"], ["report", "-o", "merged"]]
    shown = [rig.kerntally(*words, folder, text=False).stdout for words in commands]
    files = [rig.folder / "trace", rig.folder / "merged" / "run.json"]
    return b"".join([*shown, *(file.read_bytes() for file in files)]).lower()


def test_they_are_masked_before_anything_is_stored(rig):
    results = rig.run(rig.program("steps"), 1, 0, *SECRETS, flags=["--timeline"])

    (process,) = results.run["processes"]
    assert results.run["command"][3:] == process["command"][3:] == MASKED
    # A profile is compressed, but the first occurrence of a word stays as it is.
    stored = b"".join(it.read_bytes() for it in results.folder.rglob("*") if it.is_file())
    assert b"unter" not in stored and b"hunter" not in everything_shown(rig, "out")


def test_they_are_masked_when_an_older_run_is_shown(rig, python):
    shutil.copytree(OLD, rig.folder / "out")
    loaded = python.alone("import kerntally; print(kerntally.load('out').run)").stdout

    assert "hunter1" in (OLD / "run.json").read_text()
    shown = everything_shown(rig, "out")
    assert b"api-key" in shown and b"hunter" not in shown
    assert "'--api-key', '***'" in loaded and "hunter" not in loaded


def test_and_in_a_benchmarks_report(rig, python):
    python.alone("import kerntally; kerntally.snapshot_report()", *SECRETS)

    assert json.loads((rig.folder / "report.json").read_text())["command"][1:] == MASKED


def test_and_in_error_messages(rig):
    for words in [["TOKEN=hunter1", "true"], ["--nsys-args", '-e TOKEN=hunter1 "', "true"]]:
        assert "TOKEN=***" in rig.kerntally("run", *words, status=None).stderr
