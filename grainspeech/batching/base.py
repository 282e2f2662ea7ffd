"""What a batching is given, and what it must answer."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.options import Options

Indices = NDArray[np.int64]


@dataclasses.dataclass(frozen=True)
class Examples:
    """A corpus as a plan sees it. A rank is a place in the order from shortest to longest."""

    lengths: Indices  # the distinct lengths in samples, ascending
    counts: Indices  # examples of each length
    sample_rate: int
    at_ranks: Callable[[Indices], Indices]
    id_of: Callable[[int], str]
    classes: Callable[[str], NDArray[np.int32]]  # a column as a class id for each example
    window_counts: Indices  # of each source example, if these are windows

    def __len__(self) -> int:
        return int(self.counts.sum())


class Shape(NamedTuple):
    rows: int  # of the global batch
    length: int  # no example in such a batch is longer


class PlannedBatch(NamedTuple):
    shape: Shape
    indices: Indices  # at least one and at most `shape.rows`; filler makes up the rest
    draws: Indices | None = None  # keys for their randomness, where an example can come twice in an epoch


class Plan(abc.ABC):
    """A pure function from epoch and step to a global batch. Every epoch has the same number of steps."""

    steps_by_shape: dict[Shape, int]
    is_a_cover = True  # whether an epoch has every example exactly once

    @functools.cached_property
    def steps(self) -> int:
        return sum(self.steps_by_shape.values())

    @abc.abstractmethod
    def batch(self, epoch: int, step: int) -> PlannedBatch: ...


@dataclasses.dataclass(frozen=True)
class Batching(Options, abc.ABC):
    def columns(self) -> tuple[str, ...]:
        """Those that the plan depends on, for the fingerprint."""
        return ()

    def hosts(self) -> int | None:
        """The host count that its sizes assume, if any."""
        return None

    @abc.abstractmethod
    def plan(self, examples: Examples, seed: int, shuffle: bool) -> Plan: ...
