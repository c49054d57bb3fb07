"""Finds the `kerntally` command that came with this package."""

import os
import shutil
import sysconfig
from pathlib import Path

from ._library import KerntallyError


def path() -> str:
    packages = Path(__file__).absolute().parent.parent
    # Where `pip install --target` puts it, and then `PREFIX/bin` for `PREFIX/lib/python3/packages`.
    beside = [packages / "bin", packages.parent.parent.parent / "bin"]
    folders = os.pathsep.join([*map(str, beside), sysconfig.get_path("scripts")])
    found = shutil.which("kerntally", path=folders) or shutil.which("kerntally")
    if not found:
        raise KerntallyError("the kerntally command was not found; install the package again")
    return found
