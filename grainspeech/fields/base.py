"""A field is a description of some arrays of a batch. Bound to a corpus, it can make them."""

import abc
import dataclasses
import math
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.audio.resample import resampled_length
from grainspeech.batching.base import Indices
from grainspeech.corpus.views import View
from grainspeech.fields.timeline import Timeline
from grainspeech.keyed import fraction, make_key, subkey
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


def stored_timing(view: View) -> Timing:
    rate = int(view.lengths["rate"].max())
    return Timing(resampled_length(view.lengths["frames"], view.lengths["rate"], rate), rate)


class Series(NamedTuple):
    """An array (rows, steps, ...) that runs along time, and has a `<name>_lengths`."""

    unit: Literal["sample", "frame"]
    sizes: Indices  # the most steps for each row of `View.lengths` or an earlier one
    padding: float = 0.0
    seconds: float = math.inf  # the most of an example that one row shows
    can_pack: bool = True
    is_cut: bool = False  # whether some example loses a part
    filled: Indices | None = None  # as `sizes`, without any padding that the field itself adds


class Placement(NamedTuple):
    """Which stretch of an example a field shows."""

    name: str
    kind: Literal["audio", "stored", "labels"]
    crop: float | None = None  # seconds
    key: str = ""  # of the crop
    asks_to_share: bool = False  # whether the user gave that key
    moves: tuple[str, ...] = ()  # the transforms that move time
    draws: str = ""  # what keys the transforms
    transforms: tuple[Options, ...] = ()
    is_hidden: bool = False  # whether it is the audio inside a Features field

    def history(self) -> str:
        steps = [f"cropped to {self.crop:g} s"] if self.crop else []
        return " and ".join([*steps, *(f"moved by {move}" for move in self.moves)]) or "whole"


class Room(NamedTuple):
    """What a static shape must have room for."""

    kinds: int  # examples from this many rows of `View.lengths`, from the first
    tokens: int | None = None  # with at most this many tokens, if the plan sees to that

    def most(self, sizes: Indices) -> int:
        """The width for an array, from its greatest size in each row of `View.lengths` or an earlier one."""
        return max(int(sizes[self.kinds - 1]), 1)


class Request(NamedTuple):
    """The rows of one batch that this host needs, filler included."""

    indices: Indices
    draws: Indices  # what keys the randomness of each row within an epoch
    positions: Indices  # of the rows, in the arrays that the user gets
    room: Room | None  # None where the shape need not be static, so that padding can end at the longest row
    epoch: int
    checkpoint: Callable[[], None]  # raises if the batch is no longer wanted; call it between rows
    timelines: dict[str, Callable[[], Timeline]]  # left by fields that run along time, for those that mark it

    def width(self, sizes: Indices, lengths: NDArray[Any]) -> int:
        return self.room.most(sizes) if self.room else max(int(lengths.max()), 1)

    def only(self, rows: Any) -> "Request":
        return self._replace(
            indices=self.indices[rows], draws=self.draws[rows], positions=self.positions[rows], timelines={}
        )


class BoundField(abc.ABC):
    timing: Timing | None = None  # the field with the longest one decides the lengths that are planned
    data_checksum = ""  # of what it reads besides the audio
    token_counts: Callable[[Indices], Indices] | None = None  # of examples, for plans to bucket by
    series: Mapping[str, Series] = types.MappingProxyType({})  # its arrays that run along time
    fills: Mapping[str, float] = types.MappingProxyType({})  # for unused segments of packed rows, if not 0
    placement: Placement | None = None
    follows: str | None = None  # the series that it marks, whose field is loaded first

    def link(self, series: Mapping[str, Series], fields: Sequence["BoundField"]) -> None:  # noqa: B027 - most stand alone
        """Shows it all the fields of the loader, and their series."""

    def shown_seconds(self, request: Request, stored: NDArray[np.float64]) -> NDArray[np.float64]:
        """How much of each row will not be padding, as far as can be told without reading. For fields with `timing`."""
        return np.minimum(stored, self.placement.crop or math.inf) if self.placement else stored

    @abc.abstractmethod
    def specs(self, room: Room) -> dict[str, Spec]:
        """One row of each array."""

    @abc.abstractmethod
    def load(self, request: Request) -> Batch:
        """Makes new arrays. Called from many threads at once."""


def keyed_starts(seed: int, request: Request, name: str, choices: Indices) -> Indices:
    """Where each row's crop starts, from 0 up to its number of `choices`."""
    keys = subkey(make_key(seed, request.epoch, "crop", name), request.draws)
    return (fraction(keys) * np.maximum(choices, 1)).astype(np.int64)


@dataclasses.dataclass(frozen=True)
class Field(Options, abc.ABC):
    @property
    @abc.abstractmethod
    def key(self) -> str:
        """The name of its main array."""

    def bind_after(self, earlier: Sequence["Field"], view: View, seed: int) -> BoundField:
        """For a field whose draws depend on those listed before it."""
        return self.bind(view, seed)

    @abc.abstractmethod
    def bind(self, view: View, seed: int) -> BoundField:
        """Checks everything that can be known before the first batch."""
