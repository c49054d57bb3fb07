"""kerntally replaces only what it wrote, and only once there is something to put in its place."""

import os
import shutil
import subprocess

import pytest
from harness.obeying import Obeying, eventually
from harness.rig import Results, parse_csv

WRITERS = {
    "html": ["html", "out", "-o"],
    "timeline": ["timeline", "out", "-o"],
    "serve": ["serve", "out", "--once", "--textfile"],
}


def contents(folder):
    files = (it for it in folder.rglob("*") if it.is_file() and ".kerntally" not in it.parts)
    return {it.relative_to(folder): it.read_bytes() for it in files}


def write(rig, name, text="mine"):
    path = rig.folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize("flags", [[], ["--force"], ["--append"]])
@pytest.mark.parametrize("name", ["run.json", "memory.csv", "ranges.csv"])
def test_a_users_file_in_the_way_is_refused_before_the_program_starts(rig, name, flags):
    write(rig, f"out/{name}")

    assert name in rig.kerntally("run", "-o", "out", *flags, "touch", "ran", status=2).stderr
    assert list(contents(rig.folder).values()) == [b"mine"]


def test_force_leaves_the_users_files_of_our_names(rig):
    (process,) = rig.run(rig.program("steps"), 1, flags=["--api"]).run["processes"]
    names = ["metrics.csv", "control.json", "answer.json", f"{process['id']}/gauges.csv"]
    files = [write(rig, f"out/{name}") for name in names]
    results = rig.run(rig.program("steps"), 2, flags=["--force"])

    assert [file.read_text() for file in files] == ["mine"] * 4
    assert results.ranges["step"]["calls"] == 2
    assert not (results.folder / "api.csv").exists() and not list(rig.folder.rglob("*.replaced"))


def test_a_file_that_the_program_writes_is_kept_and_the_others_are_written(rig):
    script = f"echo mine > out/memory.csv; {rig.program('steps')} 1"
    results = rig.run("sh", "-c", script)

    assert (results.folder / "memory.csv").read_text() == "mine\n"
    assert results.ranges["step"]["calls"] == 1 and "memory.csv" in results.process.stderr


def test_merged_files_keep_their_modes_and_links(rig):
    folder = rig.run(rig.program("steps"), 1).folder
    (folder / "run.json").chmod(0o600)
    (folder / "ranges.csv").rename(rig.folder / "linked.csv")
    (folder / "ranges.csv").symlink_to("../linked.csv")
    rig.run(rig.program("steps"), 2, flags=["--force"])

    assert (folder / "run.json").stat().st_mode & 0o777 == 0o600
    assert parse_csv((rig.folder / "linked.csv").read_text())[0]["calls"] == 2


def test_merged_files_without_profiles_are_results_too(rig):
    rig.run(rig.program("steps"), 1)
    rig.report("out", "-o", "kept")

    for flags in [[], ["--append"]]:
        assert "--force" in rig.kerntally("run", "-o", "kept", *flags, "true", status=2).stderr


@pytest.mark.parametrize("ranks", [[None], [3, 2, 1, 0]])
def test_force_replaces_a_job_of_the_same_name_whatever_its_ranks_were(rig, ranks):
    def run_job(ranks, *flags, steps):
        for rank in ranks:
            env = {"RANK": rank, "WORLD_SIZE": rank is not None and len(ranks) or None}
            words = ["run", "-o", "out", "--job", "a", *flags, rig.program("steps"), steps]
            yield rig.start(rig.command, *words, env=env)
            eventually(lambda: list(rig.folder.glob("out/*/profile.tally")))

    for launchers in [run_job(ranks[-2:], steps=1), run_job(ranks, "--force", steps=2)]:
        for launcher in list(launchers):
            _, stderr = launcher.communicate(timeout=60)
            assert launcher.returncode == 0, stderr
    assert Results(rig.folder / "out", None).ranges["step"]["calls"] == 2 * len(ranks)


def test_ranks_that_start_together_all_say_that_their_program_is_missing(rig):
    words = ["run", "-o", "out", "--job", "a", "./missing"]
    for _ in range(10):
        ranks = [{"RANK": rank, "WORLD_SIZE": 8} for rank in range(8)]
        for launcher in [rig.start(rig.command, *words, env=env) for env in ranks]:
            _, stderr = launcher.communicate(timeout=60)
            assert launcher.returncode == 127, stderr
        assert list(rig.folder.glob("out/*")) == []


@pytest.mark.parametrize("command", [["run", "-o", "-", "true"], ["report", "-o", "-"]])
def test_standard_output_is_no_folder(rig, command):
    assert "standard output" in rig.kerntally(*command, status=2).stderr
    assert list(rig.folder.iterdir()) == []


@pytest.fixture(params=WRITERS)
def write_to(rig, request):
    rig.run(rig.program("steps"), 1, flags=["--timeline"])

    def run(name, **options):
        return rig.kerntally(*WRITERS[request.param], name, text=False, **options)

    return run


def test_report_writes_nothing_beside_a_users_file_of_one_of_its_names(rig):
    rig.run(rig.program("steps"), 1)
    (rig.folder / "mine").mkdir()
    file = write(rig, "mine/kernels.csv", "my,own")
    refused = rig.kerntally("report", "out", "-o", "mine", status=2)

    assert "that kerntally wrote" in refused.stderr
    assert list(file.parent.iterdir()) == [file] and file.read_text() == "my,own"

    # This run has no counters, so that name is not needed.
    file = file.rename(file.with_name("metrics.csv"))
    rig.report("out", "-o", "mine")
    assert file.read_text() == "my,own" and file.with_name("ranges.csv").exists()


@pytest.mark.parametrize("name", ["train.py", "index.html", "node.prom", "other.pftrace"])
def test_no_command_replaces_a_users_file(rig, write_to, name):
    file = write(rig, name, "<!doctype html>\n# HELP mine")
    (rig.folder / "link").symlink_to(name)

    for target in [name, "link"]:
        assert b"that kerntally wrote" in write_to(target, status=2).stderr
    assert file.read_text() == "<!doctype html>\n# HELP mine"


def test_each_replaces_its_own_file_and_keeps_the_link_and_the_mode(rig, write_to):
    file, link = write(rig, "file", ""), rig.folder / "link"
    link.symlink_to("file")
    file.chmod(0o640)
    for _ in range(2):
        write_to("link")

    assert link.is_symlink() and file.stat().st_size > 0 and file.stat().st_mode & 0o777 == 0o640
    file.chmod(0o440)
    assert b"read-only" in write_to("link", status=2).stderr


def test_each_writes_to_a_stream(rig, write_to):
    write_to("file")
    beginning = (rig.folder / "file").read_bytes()[:20]
    os.mkfifo(rig.folder / "pipe")
    reader = rig.start("cat", "pipe", text=False, stdout=(rig.folder / "piped").open("w"))
    try:
        write_to("pipe")
        reader.wait(30)
    finally:
        reader.kill()

    assert (rig.folder / "pipe").is_fifo() and not (rig.folder / "-").exists()
    outputs = [write_to("-").stdout, write_to("/dev/stdout").stdout]
    assert {it[:20] for it in [*outputs, (rig.folder / "piped").read_bytes()]} == {beginning}


def test_the_python_package_follows_the_same_rule(rig, python):
    program = """
        import kerntally
        from kerntally import monitoring

        monitoring.enable_hardware_metrics()
        for write in [kerntally.snapshot_report, monitoring.snapshot]:
            for name in [write.__name__, write.__name__, "train.py"]:
                try:
                    write(name)
                except FileExistsError:
                    print(name)
    """
    file = write(rig, "train.py")

    assert python.alone(program).stdout.split() == ["train.py"] * 2
    assert file.read_text() == "mine"


@pytest.mark.parametrize("program", [["./typo"], ["sh", "-c", "./typo"]])
def test_force_keeps_the_results_if_the_program_fails_to_start(rig, program):
    folder = rig.run(rig.program("steps"), 1, flags=["--timeline", "--hardware"]).folder
    before = contents(folder)
    rig.kerntally("run", "-o", "out", "--force", *program, status=127)

    assert contents(folder) == before
    attempts = rig.run(rig.program("steps"), 1, flags=["--append"]).run["processes"]
    assert [process["attempt"] for process in attempts] == [1, 2]


def test_results_that_a_killed_launcher_had_hidden_come_back(rig):
    before = contents(rig.run(rig.program("steps"), 1).folder)
    rig.kerntally("run", "-o", "out", "--force", "sh", "-c", "kill -9 $PPID", status=-9)
    assert "has hidden the earlier results" in rig.kerntally("report", "out", status=2).stderr
    eventually(
        lambda: "another job's" in rig.kerntally("run", "-o", "out", "true", status=2).stderr
    )

    assert contents(rig.folder / "out") == before


@pytest.mark.parametrize("outer", [{"flags": ["--force"]}, {"env": {"KERNTALLY_FORCE": 1}}])
def test_a_nested_run_does_not_inherit_force(rig, outer):
    before = contents(rig.run(rig.program("steps"), 1, out="inner").folder)
    rig.run(rig.command, "run", "-o", "inner", "true", status=2, **outer)

    assert contents(rig.folder / "inner") == before
    assert "FORCE" not in rig.kerntally("env", "--force").stdout


@pytest.fixture
def live(rig):
    program = Obeying(rig)
    program.step()
    eventually(lambda: program.saved_steps() == 1)
    yield program
    program.launcher.kill()


def test_force_refuses_a_folder_in_which_a_job_is_running(rig, live):
    assert "still running" in rig.kerntally("run", "-o", "out", "--force", "true", status=2).stderr
    assert live.end()[0].ranges["step"]["calls"] == 1


def test_or_a_process_that_has_no_launcher(rig):
    script = 'eval "$("$0" env -o out)"; exec "$1"'
    process = rig.start("sh", "-c", script, rig.command, rig.program("obey"), stdin=subprocess.PIPE)
    eventually(lambda: list(rig.folder.glob("out/*/profile.tally")))

    assert "still running" in rig.kerntally("run", "-o", "out", "--force", "true", status=2).stderr
    process.communicate(timeout=60)


def test_two_jobs_stay_apart_in_a_folder_that_was_deleted(rig, live):
    shutil.rmtree(rig.folder / "out")
    second = Obeying(rig)
    second.step("other")
    live.step()
    _, shown = live.end()
    second.end()

    assert "in 2 kernels" in shown and "another run has taken the folder" in shown
    results = Results(rig.folder / "out", None)
    assert [row["kernel"] for row in results.table("kernels.csv")] == ["other"]
    assert "INCOMPLETE: out holds separate runs" in rig.report("out")
