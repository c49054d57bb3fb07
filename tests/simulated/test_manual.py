"""Runs the manual's commands as they are written, and checks its lists against the product."""

import re
import shutil
import urllib.request

import pytest
import yaml
from harness.manual import PAGES, blocks
from harness.obeying import eventually
from harness.python import SCRIPTS, needs

# scripts/test installs as the README does, and tests/gpu/test_python.py runs the example.
RUN_ELSEWHERE = (
    "pip install ",
    "scripts/test",
    "kerntally run --annotate torch -- python examples/",
)
OF_OTHER_TOOLS = {"--cap-add", "--cuda-graph-trace", "--gpus", "--kill", "--locked", "--path"}
OF_OTHER_TOOLS |= {"--nproc-per-node", "--pause", "--sample", "--standalone"}
LAUNCHERS = {"torchrun": "python -m torch.distributed.run", "mpiexec": "mpiexec.mpich"}

# A wait lasts until the server is up. `serve`, which never ends, runs until it has the metrics.
PRELUDE = """
set -e
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
sleep() { until compgen -G 'served/*/profile.tally' >/dev/null; do command sleep 0.1; done; }
kerntally() {
  case "$*" in
    *serve.py) exec kerntally "$@" ;;
    "serve live")
      command kerntally "$@" --textfile live.prom --interval 100ms &
      until grep -qs 'path="forward"' live.prom; do kill -0 $!; command sleep 0.1; done ;;
    *) command kerntally "$@" ;;
  esac
}
"""


@pytest.fixture
def env(rig, python):
    for name in ["train.py", "serve.py"]:
        shutil.copy(SCRIPTS / "stepping.py", rig.folder / name)
    for name, command in LAUNCHERS.items():
        (rig.folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (rig.folder / name).chmod(0o755)
    folders = [rig.folder, rig.command.parent, python.path.parent, rig.env["PATH"]]
    return python.env() | {"PATH": ":".join(map(str, folders))}


@pytest.mark.parametrize("page", [it for it in PAGES if blocks(it, "sh")])
def test_its_commands_run(rig, env, page, request):
    lines = "".join(blocks(page, "sh")).splitlines()
    script = "\n".join(it for it in lines if not it.startswith(RUN_ELSEWHERE))
    if "torch" in script:
        needs("torch")
    if "--by line" in script:
        (rig.folder / "train.py").write_text("import torch, stepping\nstepping.train()")
    if " out" in script and "-o out" not in script:
        rig.run("python", "train.py", env=env)
        for name in ["old", "new", "main-1", "branch-1"]:
            shutil.copytree(rig.folder / "out", rig.folder / name)
    if "--nsys" in script:
        env |= {"KERNTALLY_NSYS_PATH": request.getfixturevalue("nsys"), "TMPDIR": rig.folder}
        # The real nsys cannot trace the stand-in, so this program has only a range.
        del rig.env["LD_LIBRARY_PATH"]
        (rig.folder / "train.py").write_text("from kerntally import *\nwith annotate('forward'): 0")

    done = rig.execute("bash", "-c", PRELUDE + script, env=env)
    assert "INCOMPLETE" not in done.stdout and "nothing was recorded" not in done.stderr


def test_the_commands_of_its_kubernetes_pod_run(rig, env):
    (pod,) = map(yaml.safe_load, blocks("reports", "yaml"))
    (sidecar,), (main,) = pod["initContainers"], pod["containers"]
    (mount,), (port,) = main["volumeMounts"], sidecar["ports"]
    (rig.folder / "volume").mkdir()
    here = {mount["mountPath"]: "volume", f"0.0.0.0:{port['containerPort']}": "127.0.0.1:0"}
    serve, run = ([here.get(word, word) for word in it["command"]] for it in [sidecar, main])
    client = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    assert "127.0.0.1:0" in serve and "volume" in run
    with rig.start(*serve, env=env) as server:
        try:
            url = server.stderr.readline().split()[-1]
            rig.execute(*run, env=env)
            eventually(lambda: b'path="forward"' in client.open(url, timeout=30).read())
        finally:
            server.kill()


@pytest.mark.parametrize("page", ["ranges", "running", "hardware"])
def test_its_python_runs(python, page):
    needs("pandas")
    (code,) = blocks(page, "python")

    assert "Warning" not in python.alone(f"from stepping import train\n{code}").stderr


def test_its_settings_are_those_of_the_help(rig):
    text = rig.kerntally("run", "--help").stdout.split("Options:")[1]
    pattern = r"(--[\w-]+)(?: <(\S+)>|\S*) (.*?) \[variable: (\w+)\]"
    rows = [
        f"| `{f'{flag} {value}'.strip()}` | `{variable}` | {help.replace('<', '&lt;')} |"
        for flag, value, help, variable in re.findall(pattern, " ".join(text.split()))
    ]

    assert re.findall(r"^\| `--.*", PAGES["settings"].read_text(), re.M) == rows


def test_its_flags_exist(rig):
    commands = re.findall(r"^  (\w+)  ", rig.kerntally("--help").stdout, re.M)
    helps = "".join(rig.kerntally("help", it).stdout for it in commands)
    flags = re.compile(r"(?<![\w-])--[a-z][\w-]*")
    named = {flag for it in PAGES.values() for flag in flags.findall(it.read_text())}

    assert named - set(flags.findall(helps)) == OF_OTHER_TOOLS


def test_it_names_every_column_and_count(rig, env):
    flags = [
        "--annotate=python",
        "--api",
        "--hardware",
        "--metrics=roofline",
        "--metrics-range=forward",
    ]
    results = rig.run("python", "train.py", flags=flags, env=env)
    tables = [it.read_text() for it in results.folder.rglob("*.csv")]
    tables += [rig.report("out", "--format=csv", f"--by={it}") for it in ["process", "device"]]
    tables.append(rig.kerntally("diff", "out", "out", "--format=csv").stdout)
    (process,) = results.run["processes"]

    names = {name for it in tables for name in it.splitlines()[0].split(",")}
    names |= {*results.run, *process, *process["counts"], *process["overhead"]}
    assert {"idle_ns", "line", "metric", "power_w"} <= names
    assert names - set(re.findall(r"`(\w+)`", PAGES["files"].read_text())) == set()
