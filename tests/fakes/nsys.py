"""A stand-in for `nsys profile` and `nsys export`.

Like the real one it starts the program in a session of its own with its library loaded, and
talks on standard output. Its report is a header and a real export.

  SIM_NSYS_LIBRARY  what it loads into the program
  SIM_NSYS_SECONDS  how long it takes to write its report
  SIM_NSYS_EXPORT   the export that stands for the program's events
"""

import contextlib
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

HEADER = b"NVIDIA Tegra Profiler Report\n"


def as_if_recorded_now(export, pid, began):
    with contextlib.closing(sqlite3.connect(export, isolation_level=None)) as database:
        run = database.execute
        ids = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
        for table, column in run(f"{ids} WHERE c.name IN ('globalTid', 'globalPid')").fetchall():
            run(f"UPDATE {table} SET {column} = {column} & 0xffffff | {pid << 24}")
        run("UPDATE TARGET_INFO_SYSTEM_ENV SET value = ?", [socket.gethostname()])
        run("UPDATE TARGET_INFO_SESSION_START_TIME SET utcEpochNs = ?", [began])
        run("UPDATE ANALYSIS_DETAILS SET duration = ?", [time.time_ns() - began])


def profile(options, program):
    library, began = os.environ["SIM_NSYS_LIBRARY"], time.time_ns()
    names = ["LD_PRELOAD", "NVTX_INJECTION64_PATH", "OTHER_TOOL_CLAIMS"]
    names += ["CUDA_INJECTION64_PATH"] * ("cuda" in options.get("--trace", "cuda"))
    env = os.environ | dict.fromkeys(names, library) | {"NSYS_PROFILING_SESSION_ID": str(began)}
    print("Collecting data...", options)
    child = subprocess.Popen(program, env=env, close_fds=False, start_new_session=True)
    status = child.wait()
    print("Generating...", flush=True)
    time.sleep(float(os.environ.get("SIM_NSYS_SECONDS", 0)))

    report = Path(options["--output"].replace("%%", "%"))
    shutil.copy(os.environ["SIM_NSYS_EXPORT"], report)
    as_if_recorded_now(report, child.pid, began)
    report.write_bytes(HEADER + report.read_bytes())
    return status if status >= 0 else 128 - status


command, *words = sys.argv[1:]
options = {}
while words[0].startswith("--"):
    name, _, value = words.pop(0).partition("=")
    if name in options or name not in [
        "--output",
        "--trace",
        "--cuda-graph-trace",
        "--type",
        "--force-overwrite",
    ]:
        sys.exit(f"bad option {name}")
    options[name] = value or words.pop(0)
if command == "profile":
    sys.exit(profile(options, words))
content = Path(words[0]).read_bytes().removeprefix(HEADER)
if not content.startswith(b"SQLite"):
    sys.exit("Exportation error")
Path(options["--output"]).write_bytes(content)
