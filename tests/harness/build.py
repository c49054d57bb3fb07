"""Compiles the stand-in and the test programs, once for all test processes."""

import fcntl
import os
import re
import subprocess
from pathlib import Path

TESTS = Path(__file__).parent.parent
ROOT = TESTS.parent
C_PROGRAMS = TESTS / "programs" / "c"
BUILD = Path(os.environ.get("TEST_BUILD", ROOT / "target" / "test-programs"))
WARNINGS = ["-O1", "-g", "-Wall", "-Wextra", "-Werror"]


def make(target, sources, command):
    """Runs `command -o target` unless `target` is newer than all of `sources`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{target}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        newest = max(source.stat().st_mtime for source in [*sources, Path(__file__)])
        if not target.exists() or target.stat().st_mtime < newest:
            subprocess.run([*map(str, command), "-o", target], check=True)
    return target


def wheel_headers():
    import nvidia

    return Path(next(iter(nvidia.__path__))) / "cu13" / "include"


def callback_names(headers, target):
    """CUPTI's table of callback names, from its headers."""
    lines = []
    for api in ["driver", "runtime"]:
        text = (headers / f"cupti_{api}_cbid.h").read_text()
        for name, number in re.findall(r"TRACE_CBID_(cu\w+|INVALID)\s*=\s*(\d+)", text):
            lines.append(f'{{CUPTI_CB_DOMAIN_{api.upper()}_API, {number}, "{name}"}},\n')
    temporary = target.with_suffix(f".{os.getpid()}")
    temporary.write_text("".join(lines))
    temporary.replace(target)


def callback_id(function: str) -> int:
    """CUPTI's number for a call of the driver's."""
    text = (wheel_headers() / "cupti_driver_cbid.h").read_text()
    (number,) = re.findall(rf"TRACE_CBID_{function}\s*=\s*(\d+)", text)
    return int(number)


def stand_in():
    """Returns the folder that holds `driver/`, `cupti/`, `nvml/` and `ncu/`."""
    headers, fakes, folder = wheel_headers(), TESTS / "fakes", BUILD / "fakes"
    folder.mkdir(parents=True, exist_ok=True)
    callback_names(headers, folder / "callback_names.inc")
    sources = list(fakes.iterdir())
    compiler = ["c++", "-std=c++17", *WARNINGS, "-shared", "-fPIC", "-pthread", "-isystem", headers]

    def library(path, names, *flags):
        files = [fakes / f"{name}.cpp" for name in names]
        soname = f"-Wl,-soname,{Path(path).name}"
        return make(folder / path, sources, [*compiler, *files, *flags, soname])

    # Like the real one, it does not call its own functions through a preloaded library.
    own = "-Wl,-Bsymbolic-functions"
    driver = library("driver/libcuda.so.1", ["driver", "graphs", "memory"], own, "-ldl")
    library("cupti/libcupti.so.13", ["cupti", "profiler"], "-I", folder, driver)
    library("cupti/libcheckpoint.so", ["checkpoint"], driver)
    library("nvml/libnvidia-ml.so.1", ["nvml"], driver)
    library("ncu/libcuda-injection.so", ["ncu_injection"], driver)
    return folder


def cubin(name, toolkit, is_native):
    """Compiles `programs/c/NAME.cu`, and links it with CUDA's runtime for the device."""
    source = C_PROGRAMS / f"{name}.cu"
    folder = BUILD / ("gpu" if is_native else "stand-in")
    nvcc = [toolkit / "bin" / "nvcc", "-arch=native" if is_native else "-arch=sm_90"]
    unlinked = make(folder / f"{name}.o", [source], [*nvcc, "--device-c", source])
    link = [*nvcc, "--device-link", "--cubin", "-L", toolkit / "lib", unlinked]
    return make(folder / f"{name}.cubin", [unlinked], link)


def c_program(name, folder, headers, driver, flags=()):
    """Builds `programs/c/NAME.c`. A name that starts with `lib` is a shared library."""
    source = C_PROGRAMS / f"{name}.c"
    kind = ["-shared", "-fPIC"] if name.startswith("lib") else []
    command = [
        "cc",
        *WARNINGS,
        *kind,
        *flags,
        "-isystem",
        headers,
        source,
        driver,
        "-pthread",
        "-ldl",
    ]
    target = folder / "".join([name, *(re.sub(r"\W+", "-", flag) for flag in flags)])
    return make(
        target, [source, *source.parent.glob("*.h"), ROOT / "include" / "kerntally.h"], command
    )
