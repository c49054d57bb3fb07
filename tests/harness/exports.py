"""The exports of Nsight Systems under `tests/data/exports/`, and ways to change them."""

import contextlib
import shutil
import sqlite3

from .build import TESTS


def fixture(name):
    return TESTS / "data" / "exports" / f"{name}.sqlite"


def copy_of(rig, name):
    return shutil.copyfile(fixture(name), rig.folder / f"{name}.sqlite")


def edit(export, *statements):
    """Returns the rows of the last statement."""
    with contextlib.closing(sqlite3.connect(export, isolation_level=None)) as database:
        return [database.execute(statement).fetchall() for statement in statements][-1]
