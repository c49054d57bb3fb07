"""How this process began, noted at import, for a script that ncu must run again."""

import contextlib
import os

VARIABLE = "KERNTALLY_RELAUNCH"

# In that second run, the folder that it shares with the first. Its own children must not see it.
exchange = os.environ.get(VARIABLE) or None
if exchange:
    # Removing it would move the entries that another thread may be reading.
    os.environ[VARIABLE] = ""
pid = os.getpid()
folder: str | None = None
with contextlib.suppress(OSError):
    folder = os.getcwd()
