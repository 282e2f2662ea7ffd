"""Describes options and functions by the same text in every process, for checkpoints to keep."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xxhash

_DEEPEST = 6
_PLACEMENT = ("device", "rank")  # they differ between the processes that share a checkpoint


def hash_texts(*texts: str) -> str:
    return xxhash.xxh3_64_hexdigest("\0".join(texts).encode(errors="surrogatepass"))


def function_name(function: Any) -> str:
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__)


def describe_value(value: Any, depth: int = 0) -> str:
    """With all of an array, a set in order, and no address. A function is known by the arguments bound to it."""
    if value is None or isinstance(value, bool | int | float | str | bytes | np.generic | os.PathLike):
        return repr(value)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return f"{value.dtype}{value.shape}<{xxhash.xxh3_64_hexdigest(value.tobytes())}>"
    if depth > _DEEPEST or inspect.ismodule(value) or inspect.isclass(value):
        return function_name(value)
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        items = [describe_value(item, depth + 1) for item in value]
        return f"[{', '.join(sorted(items) if isinstance(value, set | frozenset) else items)}]"
    named = value if isinstance(value, Mapping) else bound_arguments(value)
    items = [f"{key}={describe_value(item, depth + 1)}" for key, item in named.items() if key not in _PLACEMENT]
    return f"{function_name(value)}({', '.join(sorted(items))})"


def bound_arguments(value: Any) -> dict[str, Any]:
    if isinstance(value, functools.partial):
        return {"": (value.func, value.args), **value.keywords}
    if inspect.ismethod(value):
        return {"self": value.__self__}
    if inspect.isfunction(value):
        return {"": value.__defaults__, **(value.__kwdefaults__ or {}), **dict(_captured_constants(value))}
    # What its constructor was given, if it keeps that under the same names. A counter or a cache is no argument.
    attributes = getattr(value, "__dict__", {})
    kept = {name.lstrip("_"): item for name, item in attributes.items()}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    constructor = type(value).__init__
    names = list(inspect.signature(constructor).parameters)[1:] if inspect.isfunction(constructor) else list(kept)
    return {name: kept[name] for name in names} if kept.keys() >= set(names) else attributes


def _captured_constants(function: Any) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            if isinstance(cell.cell_contents, bool | int | float | str | tuple | np.generic):
                yield name, cell.cell_contents
        except ValueError:  # not yet assigned
            continue
