"""`python -m kerntally` is the command, for an environment whose `bin` is not on the PATH."""

import os
import sys

from . import _command
from ._library import KerntallyError

try:
    os.execv(_command.path(), ["kerntally", *sys.argv[1:]])
except KerntallyError as error:
    sys.exit(f"kerntally: {error}")
