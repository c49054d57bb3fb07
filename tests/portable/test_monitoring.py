import re

import pytest
from harness.control import samples
from harness.python import needs

WORK = """
    import os, time
    import gpu, kerntally
    from kerntally import monitoring

    @monitoring.annotate(name="denoise", color="green", module="=unet", backend="trt")
    def denoise():
        with monitoring.annotate(name="inner"):
            gpu.spin(400_000)
            time.sleep(0.45)

    def decode():
        with monitoring.annotate(name="decode", module="vae"):
            time.sleep(0.35)

    gpu.start()
"""


def scopes(path):
    return {(row["scope"], row["module"], row["backend"]) for row in samples(path) if row["scope"]}


DENOISE, DECODE = ("denoise > inner", "'=unet", "trt"), ("decode", "vae", None)


@pytest.mark.timed
def test_metrics_go_to_a_stamped_file_and_a_summary_at_exit(rig, python):
    program = """
    monitoring.enable_hardware_metrics()
    decode()
    monitoring.enable_hardware_metrics()
    with kerntally.profile() as p:
        denoise()
        monitoring.snapshot("first.csv", reset_metrics=False)
    assert "denoise [module==unet, backend=trt]" in repr(p)
    if os.fork() == 0:
        raise SystemExit
    os.wait()
    os.chdir("/")
    decode()
    """
    done = python.alone(WORK + program)

    (path,) = rig.folder.glob("hardware_metrics_*.csv")
    assert re.fullmatch(r"hardware_metrics_\d{8}_\d{6}\.csv", path.name)
    assert scopes(rig.folder / "first.csv") == {DENOISE}
    assert {DENOISE, DECODE} <= scopes(path)
    assert any(row["power_w"] and row["memory_used_bytes"] for row in samples(path))
    print(done.stderr)
    said, _, *table = done.stderr.splitlines()
    assert said.endswith(path.name)
    assert [line.split()[:2] for line in table] == [
        ["=unet", "trt"],
        ["vae", "-"],
        ["(whole", "run)"],
    ]
    assert all(re.search(r"\d MB .* \d+ W", line) for line in table)


def test_a_snapshot_resets_and_a_failed_one_loses_nothing(rig, python):
    program = """
    assert monitoring.snapshot("never.csv") is monitoring.disable_hardware_metrics() is None
    monitoring.enable_hardware_metrics()
    denoise()
    try:
        monitoring.snapshot("program.py/impossible.csv")
    except OSError:
        monitoring.snapshot("parts/first.csv")
    decode()
    print(monitoring.disable_hardware_metrics().name)
    decode()
    monitoring.enable_hardware_metrics()
    denoise()
    monitoring.snapshot("again.csv")
    """
    done = python.alone(WORK + program, env={"RANK": 2, "WORLD_SIZE": 4})

    assert "no snapshot was written" in done.stderr and "enabled again" not in done.stderr
    assert DENOISE in scopes(rig.folder / "parts" / "first.rank-2-of-4.csv")
    assert done.stdout.endswith(".rank-2-of-4.csv\n")
    assert scopes(rig.folder / done.stdout.strip()) == {DECODE}
    assert DECODE not in scopes(rig.folder / "again.rank-2-of-4.csv") != set()


def test_variables_turn_it_on_and_torch_adds_its_allocator(rig, python):
    needs("torch")
    program = """
    kept = torch.cuda.is_available() and torch.empty(1 << 24, dtype=torch.uint8, device="cuda")
    decode()
    """
    env = {"KERNTALLY_HARDWARE": 1, "KERNTALLY_HARDWARE_PATH": "hw.csv"}
    python.alone(WORK.replace("gpu.start()", "import torch; gpu.start()") + program, env=env)

    first, *_, last = samples(rig.folder / "hw.csv")
    assert first["torch_allocated_bytes"] is None
    assert last["torch_reserved_bytes"] >= last["torch_allocated_bytes"] == rig.is_real << 24
    assert [path.name for path in rig.folder.glob("*.csv")] == ["hw.csv"]


def test_forked_workers_each_write_a_file(rig, python):
    program = """
    import multiprocessing

    def work():
        monitoring.enable_hardware_metrics()
        decode()

    workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(2)]
    for step in ["start", "join"]:
        [getattr(worker, step)() for worker in workers]
    """
    done = python.alone(WORK.replace("gpu.start()", "") + program)

    assert [scopes(path) for path in rig.folder.glob("hardware_metrics_*")] == [{DECODE}] * 2
    assert done.stderr.count("vae") == 2


def test_a_launcher_that_samples_keeps_its_own_figures(rig, python):
    program = """
    decode()
    monitoring.disable_hardware_metrics()
    denoise()
    """
    results = python.launched(WORK + program, flags=["--hardware"])

    assert scopes(*rig.folder.glob("hardware_metrics_*.csv")) == {DECODE}
    paths = {row["path"] for row in results.table("hardware.csv")}
    assert {"decode [module=vae]", "denoise [module==unet, backend=trt]"} <= paths
