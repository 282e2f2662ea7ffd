"""The types that all batchings share.

A `Batching` holds the user's options. Given a `PlanInput`, which is a corpus's lengths, it makes a `Plan`. The plan
maps an epoch and a step to a `PlannedBatch`, which has a `Shape` and says which example is in each row.
"""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.options import Options

Indices = NDArray[np.int64]


def ceil_div(value: int, divisor: int) -> int:
    """Divides, rounding up."""
    return -(-value // divisor)


class Facts(Protocol):
    """A source of values for every example, for samplers that plan a whole epoch at once."""

    def has(self, name: str) -> bool:
        """Returns whether `sizes` knows this name."""

    def column(self, name: str) -> list[object] | None:
        """Returns a column's values, or None if there is no such column."""

    def samples(self, rate: int | None = None) -> Indices:
        """Returns each example's length in samples, at this rate or else as stored."""

    def sizes(self, name: str) -> tuple[Indices, Indices | int]:
        """Returns each example's length under this name, and how many values one step of that length holds.

        The name is `audio`, a `Tokens` field, an array, or a column of numbers.
        """


class Budget(NamedTuple):
    """The unit in which a batching counts lengths."""

    unit: Literal["seconds", "frames", "tokens"] = "seconds"
    array: str | None = None  # whose frames or tokens, if the user said

    @classmethod
    def of(cls, batching: Any) -> "Budget":
        """Reads the unit from a batching's options `frames`, `tokens` and `of`."""
        if batching.of and not (batching.frames or batching.tokens):
            raise GrainspeechError(f"{batching.describe()}: of needs frames or tokens.")
        if batching.frames:
            return cls("frames", batching.of)
        if batching.tokens:
            return cls("tokens", batching.of)
        return cls("seconds", batching.of)


class Padding(NamedTuple):
    """How far a batching pads arrays beyond what its longest examples need."""

    multiples: int | Mapping[str, int] | None = None  # by array, or one for the array whose lengths are planned
    to_edges: bool = False  # whether arrays are as long as their shape, even where no example is


class MixStart(NamedTuple):
    """The point at which a Mix takes over from the saved state of another Mix, or of one of its corpora."""

    step: int
    record: dict[str, Any] | None  # the `Plan.record` in the state of a Mix
    plain_state: Any = None  # the state of a corpus alone: this one, or one that the saved Mix went on from


class PlainStart(NamedTuple):
    """A corpus of a Mix that was loaded alone before, and stopped in the middle of an epoch."""

    part: int
    state: Any
    find_unseen: Callable[[], NDArray[np.bool_]]  # whether that epoch had yet to give each example


class MixInput(NamedTuple):
    """A Mix as a plan sees it: its corpora, and how often each is drawn."""

    parts: "list[PlanInput]"  # one for each corpus
    chances: dict[int, tuple[float, ...]]  # from a first step, each part's share of the examples
    identities: list[str]  # by which a later Mix recognises each part
    order: str | None  # "even", "shuffled", or None for the default
    start: MixStart | None
    plain: PlainStart | None = None


@dataclasses.dataclass(frozen=True)
class PlanInput:
    """A corpus as a plan sees it. A rank is a place in the order from shortest to longest."""

    lengths: Indices  # the distinct lengths in samples, ascending
    counts: Indices  # examples of each length
    sample_rate: int
    at_ranks: Callable[[Indices], Indices]  # from ranks to the indices of their examples
    id_of: Callable[[int], str]
    classes: Callable[[str], NDArray[np.int32]]  # a column as a class id for each example
    window_counts: Indices  # of each source example, if these are windows
    tokens: Callable[[Indices], Indices] | None = None  # the token counts of examples, if a field has them
    facts: Facts | None = None
    unit: str = "seconds"  # in any other, lengths are counts and `sample_rate` is 1
    is_released: bool = True  # whether release 0.1.0 could plan it, whose order then stays the default
    tokens_key: str | None = None  # covers the token count at each rank, if they are many enough to cache
    stored_places: Callable[[Indices], Indices] | None = None  # from indices to numbers that ascend along the storage
    ranks_key: str | None = None  # covers the example at each rank, likewise

    def __len__(self) -> int:
        return int(self.counts.sum())

    def lengths_at(self, ranks: Indices) -> Indices:
        """Returns the lengths of the examples at these ranks."""
        return self.lengths[np.searchsorted(np.cumsum(self.counts), ranks, side="right")]

    def each_length(self) -> Indices:
        """Returns the length of every example, in the corpus's order."""
        lengths = np.zeros(len(self), np.int64)
        lengths[self.at_ranks(np.arange(len(self)))] = np.repeat(self.lengths, self.counts)
        return lengths

    def refuse_longer(self, limit: int, user: str, cure: str) -> None:
        """Raises an error if any example is longer than `limit`.

        The message names `user` as what they do not fit, and offers `cure` as the way out besides a filter.
        """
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
    """The size to which a batch is padded."""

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
        """Returns the rows at these places."""
        return PlannedRows(self.indices[places], self.draws[places], self.valid[places], self.is_filler[places])


def plain_rows(indices: Indices, draws: Indices | None = None) -> PlannedRows:
    """Makes rows without filler. Each example's randomness is keyed by its index, unless `draws` is given."""
    draws = indices if draws is None else draws
    return PlannedRows(indices, draws, valid=indices >= 0, is_filler=np.zeros(len(indices), bool))


class PlannedRuns(NamedTuple):
    """The runs of stored neighbours that a batch's rows are playing. A turn counts the steps of one bucket."""

    bucket: int
    turn: int  # of this batch, from the start of training
    bounds: Callable[
        [Indices], tuple[Indices, Indices]
    ]  # from positions to the turns at which their runs begin and stop
    indices_at: Callable[[Indices, Any], Indices]  # from positions, and a turn of its run for each, to the examples


class PlannedBatch(NamedTuple):
    """One global batch. Its rows are worked out only when asked for, so that a host pays for its own alone."""

    shape: Shape
    size: int  # at least one and at most `shape.rows`; filler makes up the rest
    pick: Callable[[Indices], PlannedRows]  # from positions below `size`
    runs: PlannedRuns | None = None

    @classmethod
    def listing(cls, shape: Shape, rows: PlannedRows) -> "PlannedBatch":
        """Makes a batch of rows that are already known."""
        return cls(shape, len(rows.indices), lambda positions: rows.at(positions))

    def rows(self, positions: Indices) -> PlannedRows:
        """Returns the rows at these positions. Those from `size` on are filler: earlier rows again, but not valid."""
        indices, draws, valid, is_filler = self.pick(positions % self.size)
        is_past = positions >= self.size
        valid = (valid.T & ~is_past).T  # transposed, so that a row's flag covers all its segments
        return PlannedRows(indices, draws, valid, is_filler | is_past)

    def examples(self) -> tuple[Indices, PlannedRows]:
        """Lists the examples that are not filler. Returns the row that each is in, and the examples themselves."""
        rows = self.pick(np.arange(self.size))
        has_example = rows.indices >= 0
        is_real = (has_example.T & ~rows.is_filler).T  # transposed, so that a row's flag covers all its segments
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
    run_length: int | None = None  # if its batches have `runs`
    record: dict[str, Any] | None = None  # what a state must hold for another plan to go on from this one
    checksum = ""  # of what it depends on besides the lengths and `Batching.columns`

    @functools.cached_property
    def steps(self) -> int:
        """The number of steps in the first epoch."""
        return sum(self.steps_by_shape.values())

    def examples_in_epoch(self, examples: int) -> int:
        """Returns how many examples the first epoch draws from a corpus that has `examples`."""
        return examples - len(self.dropped)

    def steps_in(self, epoch: int) -> int:
        """Returns the number of steps in this epoch."""
        return self.steps

    @abc.abstractmethod
    def batch(self, epoch: int, step: int) -> PlannedBatch:
        """Returns the batch at a step, which counts from the start of its epoch."""


@dataclasses.dataclass(frozen=True)
class Batching(Options, abc.ABC):
    """A rule for putting examples into batches. It holds only options, and makes a `Plan` for a corpus."""

    def columns(self) -> tuple[str, ...]:
        """Names the columns that the plan depends on, for the fingerprint."""
        return ()

    def hosts(self) -> int | None:
        """Returns the host count that its sizes assume, if any."""
        return None

    @abc.abstractmethod
    def plan(self, examples: PlanInput, seed: int, shuffle: bool) -> Plan:
        """Makes the plan for one corpus."""

    def budget(self) -> Budget:
        """Returns the unit in which `plan` must be given the lengths."""
        return Budget()

    def extra_padding(self) -> Padding:
        """Returns how far arrays are padded beyond the longest example of their shape."""
        return Padding()

    def plan_mix(self, examples: PlanInput, mix: MixInput, seed: int) -> Plan | None:
        """Makes a plan whose batches have rows of several corpora, or returns None if this batching cannot."""
        return None
