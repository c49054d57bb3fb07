"""Fits configs to the parameters of a benchmark's function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ...exceptions import InvalidArgumentError

# A value for each parameter, in their order.
Config = dict[str, Any]

_Kind = inspect.Parameter


def listed(configs: object) -> list[Any]:
    if not isinstance(configs, Iterable) or isinstance(configs, str | bytes | Mapping):
        raise InvalidArgumentError(f"configs must be a list of configs, as in [{configs!r}]")
    return list(configs) or _refuse_none()


def _refuse_none() -> list[Any]:
    raise InvalidArgumentError("configs is empty; an iterator can be used only once")


def _is_spread(config: object) -> bool:
    return isinstance(config, Sequence) and not isinstance(config, str | bytes | bytearray)


def cell(value: Any) -> Any:
    """What stands for a value in a table, which must not keep a tensor alive."""
    if type(value) in (list, tuple):
        return type(value)(map(cell, value))
    if type(value) is dict:
        return {key: cell(member) for key, member in value.items()}
    is_array = not isinstance(value, type) and hasattr(value, "shape") and hasattr(value, "dtype")
    if is_array and type(value).__module__ == "numpy" and not value.shape:
        return value.item()
    if is_array:
        kind = str(value.dtype).removeprefix("torch.")
        return f"{type(value).__name__}[{'x'.join(map(str, value.shape))} {kind}]"
    return value


def label(value: Any) -> str:
    text = getattr(value, "__name__", None) if callable(value) else None
    return text or str(cell(value)).removeprefix("torch.")


def _is_same(one: Any, other: Any) -> bool:
    if type(one) in (list, tuple) and type(other) is type(one):
        return len(one) == len(other) and all(map(_is_same, one, other))
    if type(one) is dict and type(other) is dict:
        return _is_same(list(one.items()), list(other.items()))
    try:
        return one is other or (not getattr(one, "shape", None) and bool(one == other))
    except Exception:
        return False


def cells(configs: list[Config]) -> list[Config]:
    """Values that differ but read alike, such as two lambdas, are numbered from the second on."""
    seen: dict[tuple[str, str], list[Any]] = {}

    def told_apart(name: str, value: Any) -> Any:
        alike = seen.setdefault((name, label(value)), [])
        index = next((n for n, it in enumerate(alike) if _is_same(it, value)), len(alike))
        alike[index : index + 1] = [value]
        return f"{label(value)} #{index + 1}" if index else cell(value)

    return [{name: told_apart(name, it) for name, it in config.items()} for config in configs]


def describe(config: Config) -> str:
    return ", ".join(f"{name}={label(value)}" for name, value in config.items()) or "no config"


class Parameters:
    """`*args` and `**kwargs` do not count."""

    def __init__(self, function: Callable[..., object], name: str) -> None:
        self._function, self._name = function, name
        every = inspect.signature(function).parameters.values()
        self._all = [it for it in every if it.kind not in (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD)]
        self.names = [parameter.name for parameter in self._all]

    def fit(self, config: Any, keywords: Mapping[str, Any], what: str) -> Config:
        """A sequence is the arguments, and text or anything else the only argument."""
        values = config if _is_spread(config) else [config]
        fitted = dict(zip(self.names, values, strict=False))
        misplaced = [name for name in keywords if name in fitted or name not in self.names]
        defaults = {it.name: it.default for it in self._all if it.default is not _Kind.empty}
        fitted = {**defaults, **fitted, **keywords}
        missing = [name for name in self.names if name not in fitted]
        if len(values) > len(self.names):
            problem = f"it has {len(values)} values for {len(self.names)} parameters"
            if len(self.names) == 1:
                problem += f". To pass them as one, write ({label(config)},)"
        elif misplaced:
            problem = f"{misplaced[0]} is no parameter, or is given twice"
        elif missing:
            problem = f"give a value for {', '.join(missing)}"
            if isinstance(config, Iterable) and not isinstance(config, Sequence):
                problem += f". A {type(config).__name__} is one argument, and a tuple is several"
        else:
            return {name: fitted[name] for name in self.names}
        signature = f"{self._name}({', '.join(self.names)})"
        raise InvalidArgumentError(f"{what} does not fit {signature}: {problem}")

    def fit_all(self, configs: list[Any]) -> list[Config]:
        if self._are_bare(configs):
            configs = [it if isinstance(it, list | tuple) else (it,) for it in configs]
        return [self.fit(it, {}, f"configs[{n}], {label(it)},") for n, it in enumerate(configs)]

    def _are_bare(self, configs: list[Any]) -> bool:
        """Whether sequences such as ranges fit only as one value each. A sweep has one meaning."""
        required = sum(it.default is _Kind.empty for it in self._all)
        lengths = (len(it) for it in configs if _is_spread(it) and not isinstance(it, list | tuple))
        return required <= 1 and any(not required <= it <= len(self.names) for it in lengths)

    def call(self, config: Config) -> object:
        by_name = {it.name: config[it.name] for it in self._all if it.kind is _Kind.KEYWORD_ONLY}
        in_order = (value for name, value in config.items() if name not in by_name)
        return self._function(*in_order, **by_name)

    def check_takes(self, argument: str, function: Callable[..., object], *before: str) -> None:
        """That `function` can be called with those values and then a config."""
        try:
            inspect.signature(function).bind(*before, *self.names)
        except TypeError:
            expected = ", ".join([*before, *self.names])
            raise InvalidArgumentError(f"{argument} must take ({expected})") from None
        except ValueError:
            # A built-in function may have no signature.
            pass
