"""A field is a description of some arrays of a batch. Bound to a corpus, it can make them."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.batching.base import Indices, Shape
from grainspeech.corpus.views import View
from grainspeech.options import Options

Batch = dict[str, NDArray[Any]]


class Spec(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def spec(dtype: type[np.generic], *shape: int) -> Spec:
    return Spec(shape, np.dtype(dtype))


class Timing(NamedTuple):
    """The most samples that a field makes of each row of `View.lengths`."""

    lengths: Indices
    sample_rate: int


class Request(NamedTuple):
    """The rows of one batch that this host needs, filler included."""

    indices: Indices
    draws: Indices  # what keys the randomness of each row within an epoch
    shape: Shape
    epoch: int
    checkpoint: Callable[[], None]  # raises if the batch is no longer wanted; call it between rows
    is_tight: bool = False  # the shape need not be static, so pad no further than these rows need


class BoundField(abc.ABC):
    timing: Timing | None = None  # the field with the longest one decides the lengths that are planned
    data_checksum = ""  # of what it reads besides the audio

    @abc.abstractmethod
    def prepare(self, planned: Indices, shapes: list[Shape]) -> dict[Shape, dict[str, Spec]]:
        """Fixes the shape of one row of each array. `planned` is the plan's length for each row of `View.lengths`."""

    @abc.abstractmethod
    def load(self, request: Request) -> Batch:
        """Makes new arrays. Called from many threads at once."""


@dataclasses.dataclass(frozen=True)
class Field(Options, abc.ABC):
    @property
    @abc.abstractmethod
    def key(self) -> str:
        """The name of its main array."""

    @abc.abstractmethod
    def bind(self, view: View, seed: int) -> BoundField:
        """Checks everything that can be known before the first batch."""
