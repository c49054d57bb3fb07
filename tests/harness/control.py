"""Drives `programs/c/controlled.c`, and reads what hardware sampling leaves."""

from .rig import Results, parse_csv

OK, OFF, TIMED_OUT, INVALID, FAILED = range(5)
WHOLE_RUN = "(whole run)"


def words(rig, script):
    return [rig.program("controlled"), *script.split()]


def statuses(process):
    return list(map(int, process.stdout.split()))


def unlaunched(rig, script, *more, env=None):
    """Runs with no launcher: the program loads the library itself."""
    env = {"KERNTALLY_LIBRARY": rig.kerntally("env", "--library").stdout.strip()} | (env or {})
    return rig.execute(*words(rig, script), *more, env=env)


def results_in(rig, folder):
    return Results(rig.folder / folder, None)


def numeric(row):
    def value(cell):
        try:
            return float(cell)
        except (TypeError, ValueError):
            return {"true": True, "false": False}.get(cell, cell)

    return {column: value(cell) for column, cell in row.items()}


def hardware(results, device=0):
    """The rows of `hardware.csv` for that device, by path."""
    rows = map(numeric, results.table("hardware.csv"))
    return {row["path"]: row for row in rows if row["device"] == device}


def samples(path):
    return list(map(numeric, parse_csv(path.read_bytes().decode())))


def sample_files(results):
    return sorted(
        results.folder.glob("*/hardware_metrics_*.csv"), key=lambda it: it.stat().st_mtime
    )
