"""GPU time per NVTX range. Importing this starts no profiling, and loads neither torch nor pandas.

with kerntally.profile() as p:
    with kerntally.annotate("step"):
        train()
print(p.ranges())
"""

from ._annotate import annotate
from ._library import KerntallyError, KerntallyWarning
from ._modules import annotate_modules
from ._profile import Profile, profile
from ._results import Results, load

__all__ = [
    "KerntallyError",
    "KerntallyWarning",
    "Profile",
    "Results",
    "annotate",
    "annotate_modules",
    "load",
    "profile",
]
