"""A stand-in for `ncu`, with the output of 2025.3 and four metrics. Its report is JSON.

SIM_NCU_VERSION  what it calls itself
SIM_NCU_FOLDER   where its library is
SIM_NCU_EVENTS   the file that its library writes
SIM_NCU_ERROR    what it logs in place of a report
SIM_NCU_LATE     if set, a range with a graph fails in its replay, with this cause or with none
SIM_NCU_QUIET    if set, it does not say that it profiled no kernel
"""

import csv
import json
import os
import re
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

UNITS = {
    "gpu__time_duration.sum": "ns",
    "sm__ctas_launched.sum": "block",
    "dram__bytes.sum": "byte",
    "launch__grid_size": "",
}
RANGES = "Id:Domain:Start/Stop_Range:PL_Type:PL_Value:CLR_Type:Color:Msg_Type:Msg"
SWITCHES = ["--version", "--csv", "--nvtx", "--query-metrics", "--list-injection-path-64"]
FAILED_CAPTURE = "==ERROR== Skipping invalid capture range (RecordStatusUnsupportedApi).\n"
FAILED_REPLAY = (
    '==PROF== Profiling "range" - 1: 0%....50%....100%{}\n'
    '==ERROR== Failed to profile "range" in process 1\n'
)
EVENTS = Path(os.environ["SIM_NCU_EVENTS"])

words, options = sys.argv[1:], {}
while words and words[0].startswith("--"):
    name = words.pop(0)
    options[name] = name in SWITCHES or words.pop(0)
metrics = options.get("--metrics", "").split(",")
is_whole = options.get("--replay-mode") == "range"
table = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL)


def file(option):
    return Path(options[option].replace("%%", "%"))


def launches():
    """Those that pass the NVTX filter."""
    included = options["--nvtx-include"].removeprefix("regex:").partition("@")[0]
    rows = (line.split("\t") for line in EVENTS.read_text().splitlines() if line != "end")
    return [row for row in rows if any(it.split(":")[1] == included for it in row[5:])]


def results():
    """In range mode, the outermost range of each kernel is one result."""
    wanted, found = options.get("--kernel-name", "").removeprefix("regex:"), defaultdict(list)
    for index, (kernel, ns, blocks, device, _, *ranges) in enumerate(launches()):
        if re.search(wanted, kernel):
            key = (0, "range", device, ranges[0]) if is_whole else (index, kernel, device, *ranges)
            found[key].append([int(ns), int(blocks), 1024 * int(blocks), int(blocks)])
    for (_, kernel, device, *ranges), values in found.items():
        row = {"Kernel Name": kernel, "Device": device}
        row[RANGES] = "".join(f' "{it}" ' for it in ranges)
        yield row | dict(zip(UNITS, map(sum, zip(*values, strict=True)), strict=True))


def conclude():
    """Returns the end of the log."""
    if is_whole and any(row[4] == "1" for row in launches()):
        cause = os.environ.get("SIM_NCU_LATE")
        if cause is None:
            return FAILED_CAPTURE
        return FAILED_REPLAY.format(cause and f"==ERROR== {cause}")
    if is_whole and any("nccl" in row[0] for row in launches()):
        return "==ERROR== The real one would replay this range, and wait for a peer for ever\n"
    if found := list(results()):
        file("--export").write_text(json.dumps({"options": options, "results": found}))
        return ""
    if "SIM_NCU_QUIET" in os.environ:
        return ""
    names = dict.fromkeys(row[0] for row in launches())
    listed = "".join(f"{number}. {name}\n" for number, name in enumerate(names, 1))
    return "==WARNING== No kernels were profiled.\n" + f"Available Kernels:\n{listed}" * bool(names)


def profile():
    if is_whole and "--kernel-name" in options:
        return "==ERROR== Option kernel-name is not supported with range replay"
    error, status = os.environ.get("SIM_NCU_ERROR"), 0
    if options.get("--mode") == "attach":
        while not (error or (EVENTS.exists() and EVENTS.read_text().endswith("end\n"))):
            time.sleep(0.01)
    else:
        EVENTS.write_text("")
        library = f"{os.environ['SIM_NCU_FOLDER']}/libcuda-injection.so"
        names = ["NVTX_INJECTION64_PATH", "CUDA_INJECTION64_PATH"]
        env = os.environ | dict.fromkeys(names, library) | {"SIM_NCU_RANGES": str(int(is_whole))}
        child = subprocess.Popen(words, env=env)
        while child.returncode is None:
            try:
                status = child.wait()
            except KeyboardInterrupt:
                continue
    log = f"==ERROR== {error}\n" if error else conclude()
    file("--log-file").write_text(f"==PROF== Connected\n{log}")
    EVENTS.unlink(missing_ok=True)
    return 1 if "==ERROR==" in log else status


if "--version" in options:
    version = os.environ.get("SIM_NCU_VERSION", "2025.3.1.0")
    print(f"NVIDIA (R) Nsight Compute Command Line Profiler\nVersion {version} (build 1)")
elif "--list-injection-path-64" in options:
    print(os.environ["SIM_NCU_FOLDER"])
elif "--query-metrics" in options:
    table.writerow(["Metric name", "Metric type", "Metric unit", "Metric description", "GPU"])
    for name, unit in UNITS.items():
        base = name.partition(".")[0]
        if "--metrics" not in options or base in metrics:
            table.writerow([name if "--metrics" in options else base, "Counter", unit, ""])
elif "--import" in options:
    columns = [RANGES, "Kernel Name", "Device", *(it for it in metrics if it in UNITS)]
    table.writerows([columns, [UNITS.get(it, "") for it in columns]])
    for row in json.loads(Path(options["--import"]).read_text())["results"]:
        table.writerow(row[it] for it in columns)
else:
    sys.exit(profile())
