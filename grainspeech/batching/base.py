"""What a batching is given, and what it must answer."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.options import Options

Indices = NDArray[np.int64]


class Facts(Protocol):
    """A value for every example, for samplers that plan a whole epoch at once."""

    def has(self, name: str) -> bool:
        """Whether `sizes` knows it."""

    def column(self, name: str) -> list[object] | None:
        """None if there is no such column."""

    def samples(self, rate: int | None = None) -> Indices:
        """At this rate, or as stored."""

    def sizes(self, name: str) -> tuple[Indices, Indices | int]:
        """The lengths of `audio`, a `Tokens` field or an array, or a column's numbers; and the values in one step."""


class Budget(NamedTuple):
    """What a batching counts lengths in."""

    unit: Literal["seconds", "frames", "tokens"] = "seconds"
    array: str | None = None  # whose frames or tokens, if the user said

    @classmethod
    def of(cls, batching: Any) -> "Budget":
        """From its options `frames`, `tokens` and `of`."""
        if batching.of and not (batching.frames or batching.tokens):
            raise GrainspeechError(f"{batching.describe()}: of needs frames or tokens.")
        return cls("frames" if batching.frames else "tokens" if batching.tokens else "seconds", batching.of)


class MixStart(NamedTuple):
    """From the state of another Mix."""

    step: int
    record: dict[str, Any]  # its plan's


class MixInput(NamedTuple):
    parts: "list[PlanInput]"
    chances: dict[int, tuple[float, ...]]  # from a first step, each part's share of the examples
    identities: list[str]
    order: str | None
    start: MixStart | None


@dataclasses.dataclass(frozen=True)
class PlanInput:
    """A corpus as a plan sees it. A rank is a place in the order from shortest to longest."""

    lengths: Indices  # the distinct lengths in samples, ascending
    counts: Indices  # examples of each length
    sample_rate: int
    at_ranks: Callable[[Indices], Indices]
    id_of: Callable[[int], str]
    classes: Callable[[str], NDArray[np.int32]]  # a column as a class id for each example
    window_counts: Indices  # of each source example, if these are windows
    tokens: Callable[[Indices], Indices] | None = None  # the token counts of examples, if a field has them
    facts: Facts | None = None
    unit: str = "seconds"  # in any other, lengths are counts and `sample_rate` is 1
    is_released: bool = True  # whether release 0.1.0 could plan it, whose order then stays the default

    def __len__(self) -> int:
        return int(self.counts.sum())

    def lengths_at(self, ranks: Indices) -> Indices:
        return self.lengths[np.searchsorted(np.cumsum(self.counts), ranks, side="right")]

    def each_length(self) -> Indices:
        lengths = np.zeros(len(self), np.int64)
        lengths[self.at_ranks(np.arange(len(self)))] = np.repeat(self.lengths, self.counts)
        return lengths

    def refuse_longer(self, limit: int, user: str, cure: str) -> None:
        """`cure` is the other way out, besides a filter."""
        if too_long := int(self.counts[self.lengths > limit].sum()):
            longest = self.id_of(int(self.at_ranks(np.array([len(self) - 1]))[0]))
            counted = "1 example does" if too_long == 1 else f"{too_long:,} examples do"
            if self.unit != "seconds":
                raise GrainspeechError(
                    f"{counted} not fit {user}; the longest, {longest!r}, has {self.lengths[-1]:,} "
                    f"{self.unit}. {cure}, or filter them out."
                )
            raise GrainspeechError(
                f"{counted} not fit {user}; the longest, {longest!r}, lasts "
                f"{self.lengths[-1] / self.sample_rate:g} s. {cure}, or drop them with "
                f"filter(max_duration={math.floor(limit / self.sample_rate * 1000) / 1000:g})."
            )


class Shape(NamedTuple):
    rows: int  # of the global batch
    length: int  # no example in such a batch is longer
    tokens: int | None = None  # nor has more tokens, if the plan sees to that
    segments: int = 0  # examples that share a row of `length`, if they are packed


class PlannedRows(NamedTuple):
    """Some rows of a batch. Where they are packed, the first three have a column for each segment."""

    indices: Indices  # -1 where a packed row has no segment
    draws: Indices  # keys for their randomness, which differ where an example comes twice in an epoch
    valid: NDArray[np.bool_]
    is_filler: NDArray[np.bool_]  # there only to keep the shape; a sampler's own repeats are not

    def at(self, places: Any) -> "PlannedRows":
        return PlannedRows(self.indices[places], self.draws[places], self.valid[places], self.is_filler[places])


def plain_rows(indices: Indices, draws: Indices | None = None) -> PlannedRows:
    return PlannedRows(indices, indices if draws is None else draws, indices >= 0, np.zeros(len(indices), bool))


class PlannedBatch(NamedTuple):
    """Rows are worked out only when asked for, so that a host pays for its own alone."""

    shape: Shape
    size: int  # at least one and at most `shape.rows`; filler makes up the rest
    pick: Callable[[Indices], PlannedRows]  # from positions below `size`

    @classmethod
    def listing(cls, shape: Shape, rows: PlannedRows) -> "PlannedBatch":
        return cls(shape, len(rows.indices), lambda positions: rows.at(positions))

    def rows(self, positions: Indices) -> PlannedRows:
        indices, draws, valid, is_filler = self.pick(positions % self.size)
        is_past = positions >= self.size
        return PlannedRows(indices, draws, (valid.T & ~is_past).T, is_filler | is_past)

    def examples(self) -> tuple[Indices, PlannedRows]:
        """Every example that is no filler, and the row of each."""
        rows = self.pick(np.arange(self.size))
        is_real = ((rows.indices >= 0).T & ~rows.is_filler).T
        numbers = np.nonzero(is_real)[0]
        return numbers, PlannedRows(
            rows.indices[is_real], rows.draws[is_real], rows.valid[is_real], rows.is_filler[numbers]
        )

    @property
    def indices(self) -> Indices:
        return self.pick(np.arange(self.size)).indices


class Plan(abc.ABC):
    """A pure function from epoch and step to a global batch."""

    steps_by_shape: dict[Shape, int]  # in the first epoch
    is_a_cover = True  # whether an epoch has every example exactly once
    is_static = True  # whether `steps_by_shape` has every shape; if not, batches are padded only as they need
    is_regular = True  # whether every epoch has the same number of steps
    dropped: Indices = np.zeros(0, np.int64)  # examples that a sampler's rules leave out of the first epoch
    record: dict[str, Any] | None = None  # what a state must hold for another plan to go on from this one
    checksum = ""  # of what it depends on besides the lengths and `Batching.columns`

    @functools.cached_property
    def steps(self) -> int:
        return sum(self.steps_by_shape.values())

    def examples_in_epoch(self, examples: int) -> int:
        """How many the first epoch draws, of so many."""
        return examples - len(self.dropped)

    def steps_in(self, epoch: int) -> int:
        return self.steps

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
    def plan(self, examples: PlanInput, seed: int, shuffle: bool) -> Plan: ...

    def budget(self) -> Budget:
        return Budget()

    def plan_mix(self, examples: PlanInput, mix: MixInput, seed: int) -> Plan | None:
        """None if it has no way of its own to mix corpora within a batch."""
        return None
