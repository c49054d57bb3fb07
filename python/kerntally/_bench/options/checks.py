"""Checks of arguments, whose errors name the argument and the fix."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection, Iterable

from ...exceptions import InvalidArgumentError


def one_of(argument: str, value: object, choices: Collection[object], what: str = "") -> None:
    if value not in list(choices):
        import difflib

        near = difflib.get_close_matches(str(value), list(map(str, choices)), n=1)
        listed = ", ".join(map(repr, choices)) or "none"
        raise InvalidArgumentError(
            f"{argument} has {value!r}, which is not one of {what and what + ': '}{listed}"
            + "".join(f". Did you mean {name!r}?" for name in near)
        )


def at_least(argument: str, value: object, least: float, is_whole: bool = False) -> None:
    kind = numbers.Integral if is_whole else numbers.Real
    is_number = isinstance(value, kind) and not isinstance(value, bool)
    if not is_number or not least <= value < math.inf:  # type: ignore[operator]
        what = "a whole number" if is_whole else "a number"
        raise InvalidArgumentError(f"{argument} must be {what} from {least} up, not {value!r}")


def function(argument: str, value: object) -> None:
    if value is not None and not callable(value):
        raise InvalidArgumentError(f"{argument} must be a function, not {value!r}")


def names(argument: str, value: object) -> list[str]:
    """One name stands for a list of it."""
    found = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    if value is not None and not all(isinstance(name, str) for name in found):
        raise InvalidArgumentError(f"{argument} must be a list of names, not {value!r}")
    return [] if value is None else found  # type: ignore[return-value]
