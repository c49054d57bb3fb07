"""Ranges for PyTorch's modules, backward passes, optimizers and data loading.

The command embeds this folder with `_garbage.py`, `_library.py`, `_nvtx.py` and `_stacks/`, so it
may use nothing else of the package. `src/embedded/annotate.rs` lists the files.
"""

from __future__ import annotations

from collections.abc import Callable

import torch

from .. import _garbage, _library, _nvtx, _stacks
from . import backward, calls, compiled, dynamo, modules, names, patches, scopes
from .modules import CHOICE
from .replacing import undoing

OLDEST = (2, 3)
# On `torch`, since the command's copy of this package and the script's must both see it.
_HAS_ALL = "_kerntally_annotates_all"


def _apply() -> None:
    if torch.__version__ < OLDEST:
        raise _library.KerntallyError(f"it needs PyTorch 2.3 or later, not {torch.__version__}")
    dynamo.leave_alone(backward, calls, compiled, modules, names, patches, scopes, _library, _nvtx)
    backward.connect()
    _stacks.start()
    try:
        _library.annotate(follow_torch=True)
        undoing.callback(_library.annotate, follow_torch=False)
        patches.apply()
        compiled.apply()
    except BaseException:
        undoing.close()
        raise


def annotate_all() -> None:
    if _nvtx.tool is not None:
        CHOICE.takes_all = True
        _apply()
        _garbage.follow()
        setattr(torch, _HAS_ALL, True)


def annotate_model(model: torch.nn.Module) -> Callable[[], None]:
    """Returns what undoes it."""
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"annotate_modules needs a torch.nn.Module, not {type(model).__name__}")
    if getattr(torch, _HAS_ALL, False):
        return lambda: None
    if not CHOICE.models:
        _apply()
    choice = CHOICE.add(model)

    def undo() -> None:
        CHOICE.remove(choice)
        if not CHOICE.models:
            undoing.close()

    return undo
