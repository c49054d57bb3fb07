"""Input as people type it gives what clean input gives, or a message that names the cause."""

import os

import pytest


@pytest.mark.parametrize(
    ("typed", "has_api"),
    [(["--api", "true", "--"], True), (["--api", "No"], False), (["--api", "1", "--force"], True)],
)
def test_a_switch_may_be_followed_by_its_value(rig, typed, has_api):
    rig.kerntally("run", "-o", "out", *typed, rig.program("steps"), 1, 3, status=3)

    assert (rig.folder / "out" / "api.csv").exists() == has_api


def test_the_programs_own_words_are_left_alone(rig):
    assert rig.kerntally("run", "--api", "echo", "--api", "true").stdout == "--api true\n"
    rig.kerntally("run", "--api", "false", status=1)


def test_a_tilde_is_the_home_folder(rig, python):
    env = {"HOME": rig.folder / "home", "XDG_CACHE_HOME": rig.command.parent}
    rig.kerntally("run", "--output=~/x", rig.program("steps"), 1, env=env)
    rig.kerntally("html", "~/x", "--output=~/x.html", env=env)
    rig.kerntally("run", rig.program("steps"), 1, env=env | {"KERNTALLY_OUTPUT": "~/y"})
    python.alone("import kerntally; kerntally.load('~/x').save('~/z')", env=env)

    assert sorted(os.listdir(rig.folder / "home")) == ["x", "x.html", "y", "z"]
    assert "home folder" in rig.kerntally("run", "-o", "~ann/x", "true", status=2).stderr


def test_with_no_folder_the_newest_results_are_read(rig):
    for flags, name in [([], "first"), (["-o", "named"], "second"), ([], "third")]:
        rig.kerntally("run", *flags, rig.program("named_ranges"), name)
        shown = rig.kerntally("report")
        assert name in shown.stdout and "the newest results here" in shown.stderr
    assert "third" in rig.kerntally("html", "-o", "-").stdout


@pytest.mark.parametrize(
    "flags",
    [
        ["--domains", "Default"],
        ["--domains", "default, "],
        ["--inherit", "ALL", "--graphs", "Nodes", "--capture-range", "None", "--annotate", "Torch"],
        ["--exit-timeout", ".5s", "--flush-interval", "500 MS"],
        ["--budget", "100 %"],
        ["--fold", "^x$=y\r\n"],
    ],
)
def test_values_may_have_any_case_and_spaces(rig, flags):
    assert rig.run(rig.program("steps"), 2, flags=flags).ranges["step"]["calls"] == 2


def test_so_may_those_of_the_other_commands(rig):
    for out in ["out", "new"]:
        results = rig.run(rig.program("steps"), 30, flags=["--skip", "step = 1"], out=out)

    assert results.ranges["step"]["calls"] == 29
    clean = rig.report("out", "--format", "csv", "--by", "kernel")
    assert rig.report("out", "--format", "CSV", "--by", "Kernel") == clean
    rig.kerntally("diff", "out", "new", "--fail-above", "5 %", "--format", "JSON")
    assert "minutes or months" in rig.kerntally("run", "--delay", "5M", "true", status=2).stderr


def test_a_domain_that_the_program_does_not_have_is_named(rig):
    results = rig.run(rig.program("steps"), 1, flags=["--domains", "defualt"])

    assert "none of its domains, which are default" in results.process.stderr


@pytest.mark.parametrize("way", ["run", "preload"])
@pytest.mark.parametrize("name", ["KERNTALLY_BUGDET", "kerntally_budget"])
def test_a_mistyped_variable_gets_one_warning_with_the_nearest_name(rig, way, name):
    errors = rig.load(way, rig.program("steps"), 1, env={name: "1%"}).process.stderr

    assert errors.count(f"{name} is no setting") == 1 and "nearest is KERNTALLY_BUDGET" in errors


def test_skip_does_not_warn_of_a_helper_that_never_used_a_gpu(rig):
    helper = f'LD_PRELOAD="$LD_PRELOAD {rig.program("libplugin")}" /bin/true'
    results = rig.run("sh", "-c", f"{helper}; {rig.program('steps')} 2", flags=["--skip", "step=1"])

    assert len(results.run["processes"]) == 2 and results.run["warnings"] == []
    waiting = rig.run(rig.program("steps"), 2, flags=["--skip", "step=3"], out="waiting")
    assert "still waiting" in waiting.process.stderr
