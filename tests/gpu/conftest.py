import contextlib
import dataclasses
import importlib.util
import sys

import pytest
from harness import build

PROGRAMS = build.TESTS / "programs" / "gpu"


@pytest.fixture
def python_rig(rig):
    """For Python programs, which take their own turn on the GPU after their slow imports."""
    return dataclasses.replace(rig, turn=contextlib.nullcontext)


@pytest.fixture
def script():
    def command(name, *needs):
        for module in needs:
            if not importlib.util.find_spec(module):
                pytest.skip(f"{module} is not installed")
        return [sys.executable, PROGRAMS / f"{name}.py"]

    return command


@pytest.fixture
def cuda_program(toolkit):
    def compile_once(name):
        source = PROGRAMS / f"{name}.cu"
        sources = [source, PROGRAMS / "spin.cuh"]
        return build.make(build.BUILD / "nvcc" / name, sources, ["nvcc", "-arch=native", source])

    return compile_once
