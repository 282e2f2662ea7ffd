"""Checks arguments against their annotations, so that Python and YAML share one set of rules."""

import collections.abc
import dataclasses
import functools
import inspect
import operator
import re
import types
import typing
from collections.abc import Callable, Iterator
from typing import Annotated, Any, ParamSpec, TypeVar

import numpy as np
import pydantic

from grainspeech.base.errors import GrainspeechError, brief
from grainspeech.base.fingerprints import bound_arguments, describe_value, function_name, hash_texts

Count = Annotated[int, pydantic.Field(gt=0)]
Natural = Annotated[int, pydantic.Field(ge=0)]
Positive = Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, pydantic.Field(ge=0)]
Share = Annotated[float, pydantic.Field(ge=0, le=1)]
Factor = Annotated[float, pydantic.Field(ge=0.1, le=10)]  # of speed
Name = Annotated[str, pydantic.Field(min_length=1)]
Channels = Count | Annotated[tuple[int, ...], pydantic.Field(min_length=1)]

P = ParamSpec("P")
R = TypeVar("R")


def _by_instance(hint: Any) -> Any:
    """pydantic would rebuild a dataclass from a dict, and complain in its own terms."""
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return pydantic.InstanceOf[hint]  # type: ignore[misc]
    if typing.get_origin(hint) is tuple and typing.get_args(hint)[1:] == (...,):
        return tuple[_by_instance(typing.get_args(hint)[0]), ...]  # type: ignore[misc]
    if typing.get_origin(hint) is collections.abc.Sequence:
        return collections.abc.Sequence[_by_instance(typing.get_args(hint)[0])]  # type: ignore[misc]
    if typing.get_origin(hint) is types.UnionType:
        return functools.reduce(operator.or_, map(_by_instance, typing.get_args(hint)))
    return hint


@functools.cache
def _adapters(owner: Any) -> dict[str, pydantic.TypeAdapter[Any]]:
    hints = typing.get_type_hints(owner, include_extras=True)
    config = pydantic.ConfigDict(arbitrary_types_allowed=True)
    wrap: Any = tuple  # which lets the config apply to dataclasses too
    return {
        name: pydantic.TypeAdapter(wrap[_by_instance(hint)], config=config)
        for name, hint in hints.items()
        if name != "return"
        and hint is not dataclasses.KW_ONLY
        and typing.ClassVar not in (hint, typing.get_origin(hint))
    }


def _validate(owner: Any, name: str, value: Any) -> Any:
    try:
        return _adapters(owner)[name].validate_python((value,))[0]
    except pydantic.ValidationError as error:
        if hasattr(value, "tolist"):  # an array stands for its list
            return _validate(owner, name, value.tolist())
        reasons = dict.fromkeys(
            "be a list"
            if fault["type"] == "sequence_str"
            else fault["msg"].removeprefix("Input should ").removeprefix("Value error, ")
            for fault in error.errors()
        )
        title = owner.__qualname__.removesuffix(".__init__").lstrip("_")
        raise GrainspeechError(f"{title}: {name} is {brief(value)}; it should {' or '.join(reasons)}.") from None


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Validates each given argument against its annotation."""
    signature = inspect.signature(function)
    names = {name for name in function.__annotations__ if name != "return"}
    unevaluated = function.__annotations__.pop("return", None)  # may name the class being defined

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        bound = signature.bind(*args, **kwargs)
        for name in [name for name in bound.arguments if name in names]:
            bound.arguments[name] = _validate(function, name, bound.arguments[name])
        return function(*bound.args, **bound.kwargs)

    call.__annotations__ = {**function.__annotations__, "return": unevaluated}
    return call


def config_key(owner: type) -> str:
    return re.sub("(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", owner.__name__).lower()


class Options:
    """Base of the dataclasses that users configure: fields, transforms and batchings."""

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.partition(".")[0] == "grainspeech"

    def _options(self) -> dict[str, Any]:
        """Those that are compared and are not at their defaults. A plain class has what its constructor keeps."""
        if not dataclasses.is_dataclass(self):
            return bound_arguments(self)
        values = {field: getattr(self, field.name) for field in dataclasses.fields(self) if field.compare}
        return {field.name: value for field, value in values.items() if not _is_default(value, field.default)}

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            object.__setattr__(self, field.name, _validate(type(self), field.name, getattr(self, field.name)))

    def describe(self) -> str:
        """The text that a checkpoint keeps. Defaults are left out, so new options break no checkpoint."""
        given = (f"{name}={_describe(value)}" for name, value in self._options().items())
        return f"{type(self).__name__}({', '.join(given)})"

    def functions(self) -> Iterator[Any]:
        """The user's functions in it. `describe` has only their names."""
        for value in self._options().values():
            for item in value if isinstance(value, tuple) else (value,):
                if isinstance(item, Options):
                    yield from item.functions()
                elif callable(item):
                    yield item


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (not hasattr(value, "__array__") and value == default)


def _describe(value: Any) -> str:
    """The same text in every process."""
    if isinstance(value, Options):
        return value.describe()
    if isinstance(value, tuple) and value and isinstance(value[0], Options):
        return f"[{', '.join(map(_describe, value))}]"
    if callable(value):
        return function_name(value)
    text = repr(value)
    if isinstance(value, np.ndarray | set | frozenset) or re.search(r" at 0x[0-9a-f]+>|, \.\.\., ", text):
        text = describe_value(value)  # where `repr` is cut short, or differs between processes
    return text if len(text) <= 70 else f"<{hash_texts(text)}>"
