"""`annotate_modules`, which leaves torch alone until it is called."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


class ModuleAnnotations:
    """Undoes them with `remove`, or at the end of a `with` block."""

    def __init__(self, undo: Callable[[], None]) -> None:
        self._undo: Callable[[], None] | None = undo

    def remove(self) -> None:
        undo, self._undo = self._undo, None
        if undo:
            undo()

    def __enter__(self) -> ModuleAnnotations:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.remove()


def annotate_modules(model: torch.nn.Module) -> ModuleAnnotations:
    """Gives `model` the ranges of `kerntally run --annotate torch`: its modules forward and
    backward, and optimizers and data loading. The model itself is not changed."""
    from . import _torch

    return ModuleAnnotations(_torch.annotate_model(model))
