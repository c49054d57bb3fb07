import os
import shutil
import signal
from pathlib import Path

import pytest
from harness import build, emulation, gpu
from harness.python import Python, environment
from harness.rig import Rig

# A shell's background job ignores SIGINT, and every program under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    help = "run that part of tests/gpu and tests/portable, and both on the real GPU"
    parser.addoption("--gpu", choices=["all", *gpu.PARTS], help=help)
    parser.addoption("--emulated", action="store_true", help="the command runs under qemu-user")


def is_real(test):
    folder = test.path.parent.name
    return folder == "gpu" or (folder == "portable" and test.config.getoption("gpu") is not None)


def pytest_collection_modifyitems(config, items):
    if part := config.getoption("gpu"):
        chosen = [it for it in items if is_real(it) and part in ("all", gpu.part_of(it))]
        config.hook.pytest_deselected(items=[it for it in items if it not in chosen])
        items[:] = chosen
    if config.getoption("emulated"):
        for test in items:
            if reason := emulation.obstacle(test):
                test.add_marker(pytest.mark.skip(reason=reason))


def pytest_generate_tests(metafunc):
    """`each_cupti` is the variables that choose one: of the stand-in's versions, or of the
    machine's own libcupti and any that TEST_CUPTI lists."""
    if "each_cupti" in metafunc.fixturenames:
        name, values = "SIM_CUPTI_VERSION", [18, 26, 130001, 130201, 130501]
        if is_real(metafunc.definition):
            listed = os.environ.get("TEST_CUPTI", "").split(":")
            name, values = "KERNTALLY_CUPTI", ["", *filter(None, listed)]
        metafunc.parametrize("each_cupti", [{name: it} for it in values], ids=map(str, values))


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The command alone in a folder outside the checkout, as `cargo install` leaves it."""
    built = Path(os.environ.get("TEST_COMMAND", build.ROOT / "target" / "debug" / "kerntally"))
    return Path(shutil.copy(built, tmp_path_factory.mktemp("bin")))


@pytest.fixture(scope="session")
def stand_in():
    return build.stand_in()


@pytest.fixture(scope="session")
def toolkit():
    return gpu.find_toolkit()


@pytest.fixture
def rig(installed, tmp_path, request):
    if is_real(request.node):
        is_timed = request.node.get_closest_marker("timed") is not None
        return gpu.rig(request.getfixturevalue("toolkit"), installed, tmp_path, is_timed)
    stand_in = request.getfixturevalue("stand_in")
    env = {
        "PATH": "/usr/bin:/bin",
        "HOME": installed.parent,
        "KERNTALLY_CUPTI": stand_in / "cupti" / "libcupti.so.13",
        "LD_LIBRARY_PATH": f"{stand_in}/driver:{stand_in}/nvml",
        # Or NumPy's and PyTorch's idle threads spin on the cores that other tests need.
        "OPENBLAS_THREAD_TIMEOUT": 4,
        "OMP_WAIT_POLICY": "passive",
    }
    driver = stand_in / "driver" / "libcuda.so.1"
    return Rig(installed, tmp_path, env, build.wheel_headers(), driver, env["KERNTALLY_CUPTI"])


@pytest.fixture
def nsys():
    """The real one."""
    path = os.environ.get("TEST_NSYS") or shutil.which("nsys")
    return path or pytest.skip("nsys is not on the PATH, and TEST_NSYS is not set")


@pytest.fixture(scope="session")
def interpreters(tmp_path_factory):
    """With the package installed, and without."""
    return [environment(tmp_path_factory.mktemp("python"), has) for has in [True, False]]


@pytest.fixture
def python(rig, interpreters):
    return Python(rig, interpreters[0])


@pytest.fixture
def bare_python(rig, interpreters):
    return Python(rig, interpreters[1])
