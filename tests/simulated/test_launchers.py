"""Jobs under the real MPICH, Open MPI and torchrun, with every rank on this host."""

import os
import shutil
import socket
import subprocess

import pytest
from harness.python import needs
from harness.rig import Results

HYDRA = ["-launcher", "fork", "-localhost", "127.0.0.1", "-hosts"]
OPEN_MPI = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
OPEN_MPI_5 = os.environ.get("TEST_OPEN_MPI_5", "")
# The command, and the options that keep it on the loopback interface.
LAUNCHERS = {
    "mpich": ("mpiexec.mpich", [*HYDRA, "127.0.0.1"]),
    "mpich on two hosts": ("mpiexec.mpich", [*HYDRA, "127.0.0.1,127.0.0.2"]),
    "mpich with a port": ("mpiexec.mpich", ["-pmi-port", *HYDRA, "127.0.0.1"]),
    "open-mpi": ("mpiexec.openmpi", [*OPEN_MPI, "--mca", "oob_tcp_if_include", "lo"]),
    "open-mpi 5": (OPEN_MPI_5, OPEN_MPI),
}
# What Slurm sets for a batch script, and for the daemon that a launcher starts on another node.
BATCH = ["env", "SLURM_JOB_ID=7", "SLURM_PROCID=0", "SLURM_NTASKS=3"]
DAEMON = [*BATCH, "SLURM_STEP_ID=0", "SLURM_STEP_NUM_TASKS=1"]


def launcher(name):
    command, options = LAUNCHERS[name]
    words = [shutil.which(command) or pytest.skip(f"{name} is not installed"), *options]
    if name != "open-mpi 5":
        return words
    # It listens on the loopback interface only where there is no other.
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"']
    if subprocess.run([*isolated, "sh", "true"], check=False).returncode != 0:
        pytest.skip("no network namespace can be made")
    return [*isolated, "sh", *words]


def each(*names):
    return pytest.mark.parametrize("name", names)


def rank_of(rig, *flags):
    return [rig.command, "run", *flags, rig.program("steps"), 1]


def folders(rig):
    return [Results(folder, None) for folder in sorted(rig.folder.glob("kerntally-*"))]


def ranks(results):
    assert results.run["complete"], results.run["warnings"]
    return [process["rank"] for process in results.run["processes"]]


@each(*LAUNCHERS)
def test_ranks_share_the_folder_that_is_named_and_another_job_is_refused(rig, name):
    words = [*launcher(name), "-n", 3, *rank_of(rig, "-o", "out")]
    results = Results(rig.folder / "out", rig.execute(*words))

    assert ranks(results) == [0, 1, 2] and results.ranges["step"]["calls"] == 3
    assert results.process.stderr.count("Wall time") == 1
    assert "in 3 processes" in results.process.stderr
    # MPICH's launcher dies of SIGPIPE if its input ends just after the ranks have.
    reading, writing = os.pipe()
    with open(reading) as unended, open(writing, "w"):
        again = rig.execute(*words, status=None, stdin=unended)
    assert again.returncode != 0 and "another job's results" in again.stderr
    assert len(list(results.folder.glob("*/profile.tally"))) == 3


@each("mpich on two hosts", "open-mpi", "open-mpi 5")
def test_two_jobs_at_once_in_one_allocation_get_a_folder_each(rig, name):
    words = [*launcher(name), "-n", 2, *BATCH, *rank_of(rig)]
    jobs = []
    for number in range(2):
        # Open MPI 4 can fail when two of it make their session folder at once.
        (scratch := rig.folder / str(number)).mkdir()
        jobs.append(rig.start(*words, env={"TMPDIR": scratch}, stdin=subprocess.DEVNULL))

    assert [job.communicate()[1].count("Wall time") for job in jobs] == [1, 1]
    assert list(map(ranks, folders(rig))) == [[0, 1], [0, 1]]


@each("mpich", "open-mpi", "open-mpi 5")
def test_a_job_in_a_batch_script_is_one_though_only_remote_ranks_are_in_a_step(rig, name):
    rig.execute(
        *launcher(name), "-n", 1, *BATCH, *rank_of(rig), ":", "-n", 2, *DAEMON, *rank_of(rig)
    )

    assert list(map(ranks, folders(rig))) == [[0, 1, 2]]


@each("open-mpi", "open-mpi 5")
def test_pmix_needs_no_size_and_its_rank_beats_the_batch_scripts(rig, name):
    only_pmix = ["env", "-u", "OMPI_COMM_WORLD_RANK", "-u", "OMPI_COMM_WORLD_SIZE"]
    process = rig.execute(*launcher(name), "-n", 3, *only_pmix, *BATCH, *rank_of(rig))

    assert list(map(ranks, folders(rig))) == [[0, 1, 2]]
    assert process.stderr.count("Wall time") == 1 and "in 3 processes" in process.stderr


@each("mpich", "open-mpi")
def test_a_script_may_copy_the_rank_to_pytorchs_variables(rig, name):
    script = 'RANK=$PMI_RANK$OMPI_COMM_WORLD_RANK WORLD_SIZE=2 exec "$@"'
    rig.execute(*launcher(name), "-n", 2, "sh", "-c", script, "sh", *rank_of(rig))

    assert list(map(ranks, folders(rig))) == [[0, 1]]


@each("mpich on two hosts", "mpich with a port", "open-mpi", "open-mpi 5")
def test_one_launcher_around_the_job_follows_every_rank(rig, name):
    results = rig.run(*launcher(name), "-n", 3, rig.program("steps"), 1)

    assert ranks(results) == [0, 1, 2] and results.ranges["step"]["kernels"] == 9


def test_torchrun_names_the_job_though_each_node_is_a_step_of_its_own(rig, bare_python):
    needs("torch")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [bare_python.path, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}", "--no-python"]
    nodes = [
        rig.start(*DAEMON, f"SLURM_STEP_ID={n}", *torchrun, f"--node-rank={n}", *rank_of(rig))
        for n in range(2)
    ]
    said = "".join(node.communicate()[1] for node in nodes)

    assert [node.returncode for node in nodes] == [0, 0], said
    assert list(map(ranks, folders(rig))) == [[0, 1, 2, 3]]
