"""Ranges for PyTorch's modules, backward passes, optimizers and data loading.

The command embeds this folder with `_library.py` and `_nvtx.py`, so it may use nothing else of the
package. `src/embedded/annotate.rs` lists the files.
"""

from __future__ import annotations

from collections.abc import Callable

import torch

from .. import _library, _nvtx
from . import backward, dynamo, ledger, names, patches, places

OLDEST = (2, 3)
# On `torch`, since the command's copy of this package and the script's must both see it.
_HAS_ALL = "_kerntally_annotates_all"


def _apply() -> None:
    if torch.__version__ < OLDEST:
        raise _library.KerntallyError(f"it needs PyTorch 2.3 or later, not {torch.__version__}")
    dynamo.leave_alone(backward, ledger, names, patches, places)
    patches.apply()


def annotate_all() -> None:
    if _nvtx.tool is not None:
        places.TOP.takes_all = True
        _apply()
        setattr(torch, _HAS_ALL, True)


def annotate_model(model: torch.nn.Module) -> Callable[[], None]:
    """Returns what undoes it."""
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"annotate_modules needs a torch.nn.Module, not {type(model).__name__}")
    if getattr(torch, _HAS_ALL, False):
        return lambda: None
    if not places.TOP.models:
        _apply()
    choice = places.TOP.choose(model)

    def undo() -> None:
        places.TOP.forget(choice)
        if not places.TOP.models:
            patches.undo()

    return undo
