"""Cuts an Nsight Systems export down to a fixture. Usage: trim.py EXPORT FIXTURE [REPLAYS]

An export holds the machine's environment and process list, so only what the importer reads of the
program's own process is kept. The fixtures are of the programs of the same names, recorded on an
H100 with Nsight Systems 2025.3 and `--trace=cuda,nvtx --cuda-graph-trace=node`. Those called
`-whole` are without the second option, and `nvtx_forms` is with `--trace=nvtx` alone.
`unended` is of two runs of that program in one shell, with Nsight Systems 2026.1 and no GPU.
"""

import sqlite3
import sys

OURS = "globalTid >> 24 IN (SELECT globalTid >> 24 FROM source.NVTX_EVENTS)"
KEPT = {
    "NVTX_EVENTS": "1",
    "CUDA_GRAPH_NODE_EVENTS": "1",
    "CUPTI_ACTIVITY_KIND_RUNTIME": "correlationId NOT IN later_replays",
    "CUPTI_ACTIVITY_KIND_KERNEL": "correlationId NOT IN later_replays",
    "CUPTI_ACTIVITY_KIND_MEMCPY": "correlationId NOT IN later_replays",
    "CUPTI_ACTIVITY_KIND_MEMSET": "correlationId NOT IN later_replays",
    "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": "1",
    "ThreadNames": OURS,
    "PROCESSES": OURS.replace("globalTid", "globalPid", 1),
    "DIAGNOSTIC_EVENT": "severity = 2 OR text LIKE '%dropped%'",
    "ANALYSIS_DETAILS": "1",
    "TARGET_INFO_SESSION_START_TIME": "1",
    "TARGET_INFO_CUDA_DEVICE": "1",
    "META_DATA_EXPORT": "name LIKE 'EXPORT_SCHEMA%' OR name LIKE 'EXPORT_PRODUCT%'",
    "META_DATA_CAPTURE": "name = 'CAPTURE_EVENT_TYPE'",
}
STRING_COLUMNS = {"nameId", "textId", "mangledName", "demangledName"}

source, fixture, *replays = sys.argv[1:]
database = sqlite3.connect(fixture, isolation_level=None)
run = database.execute
run("PRAGMA page_size = 512")
run("ATTACH ? AS source", [source])
present = {name for (name,) in run("SELECT name FROM source.sqlite_master")}
run("CREATE TEMP TABLE later_replays (id)")
if replays:
    run(
        "INSERT INTO later_replays SELECT DISTINCT correlationId FROM CUPTI_ACTIVITY_KIND_KERNEL"
        " WHERE graphNodeId ORDER BY 1 LIMIT -1 OFFSET ?",
        replays,
    )

run("CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT)")
for table in present & KEPT.keys():
    run(f"CREATE TABLE main.{table} AS SELECT * FROM source.{table} WHERE {KEPT[table]}")
    for column in STRING_COLUMNS & {row[1] for row in run(f"PRAGMA table_info({table})")}:
        used = f"SELECT {column} FROM main.{table}"
        run(f"INSERT OR IGNORE INTO StringIds SELECT * FROM source.StringIds WHERE id IN ({used})")
run("CREATE TABLE TARGET_INFO_SYSTEM_ENV AS SELECT 'Hostname' AS name, 'gpu-host' AS value")
if "TARGET_INFO_GPU" in present:
    uuid = "'00000000-0000-0000-0000-000000000000' AS uuid"
    run(f"CREATE TABLE main.TARGET_INFO_GPU AS SELECT id, name, {uuid} FROM source.TARGET_INFO_GPU")
run("VACUUM")
