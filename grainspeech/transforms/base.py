"""What a transform must answer."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Annotated, NamedTuple

import pydantic

from grainspeech.audio.samples import Signal
from grainspeech.batching.base import Indices
from grainspeech.keyed import Draws
from grainspeech.options import Options, Share


def bounds(value: float | tuple[float, float]) -> tuple[float, float]:
    low, high = value if isinstance(value, tuple) else (value, value)
    if low > high:
        raise ValueError("be (low, high)")
    return low, high


Finite = Annotated[float, pydantic.Field(allow_inf_nan=False)]
Range = Annotated[Finite | tuple[Finite, Finite], pydantic.AfterValidator(bounds)]


class Moved(NamedTuple):
    """A step's result if it moved time: sample `i` went to `i * scale + shift`. NaN means that nobody knows where."""

    signal: Signal
    scale: float = 1.0
    shift: float = 0.0


Step = Callable[[Signal, Draws], Signal | Moved]  # on float32 (samples, channels), which it may overwrite


@dataclasses.dataclass(frozen=True)
class Transform(Options, abc.ABC):
    p: Share = dataclasses.field(default=1.0, kw_only=True)

    @abc.abstractmethod
    def bind(self, rate: int, channels: int) -> Step:
        """Checks what it can before the first batch."""

    def longest(self, lengths: Indices, rate: int) -> Indices:
        """The most samples that it can make of these. Batches are planned for that."""
        return lengths

    def length_after(self, length: int, draws: Draws, rate: int) -> int:
        """What these draws will make of a length. Where that depends on the samples, it is taken as unchanged."""
        return length

    def moves_time(self) -> bool:
        return False

    def shrinkage(self) -> float:
        """The most input that one output sample can use up, so that a crop reads enough."""
        return 1.0


@dataclasses.dataclass(frozen=True)
class SimpleTransform(Transform):
    """One that needs nothing prepared."""

    def bind(self, rate: int, channels: int) -> Step:
        return functools.partial(self.apply, rate=rate)

    @abc.abstractmethod
    def apply(self, signal: Signal, draws: Draws, rate: int) -> Signal | Moved: ...
