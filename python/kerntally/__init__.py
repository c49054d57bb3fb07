"""GPU time per NVTX range. Importing this starts no profiling, and loads no other package.

with kerntally.profile() as p:
    with kerntally.annotate("step"):
        train()
print(p.ranges())
"""

from . import analyze, config, exceptions, experimental
from ._annotate import annotate
from ._bench.options.collectors import CollectionScope, InfoCollector
from ._bench.options.kernel import VerbosityLevel
from ._bench.results.profile_results import ProfileResults
from ._bench.results.report import snapshot_report
from ._bench.tools import Tool, activate, deactivate, get_active_tool
from ._library import KerntallyError, KerntallyWarning
from ._modules import annotate_modules
from ._profile import Profile, profile
from ._results import Results, load
from .exceptions import (
    CoolingTimeoutError,
    NCUNotAvailableError,
    ProfilerException,
    ThermalControlError,
)

# The same as in Cargo.toml. A checkout has no metadata to read it from.
__version__ = "0.1.0"

__all__ = [
    "CollectionScope",
    "CoolingTimeoutError",
    "InfoCollector",
    "KerntallyError",
    "KerntallyWarning",
    "NCUNotAvailableError",
    "Profile",
    "ProfileResults",
    "ProfilerException",
    "Results",
    "ThermalControlError",
    "Tool",
    "VerbosityLevel",
    "activate",
    "analyze",
    "annotate",
    "annotate_modules",
    "config",
    "deactivate",
    "exceptions",
    "experimental",
    "get_active_tool",
    "load",
    "profile",
    "snapshot_report",
]
