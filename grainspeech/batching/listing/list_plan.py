"""A plan from lists of batches. The global batch of a step is the ranks' batches, each filled to the same rows."""

import bisect
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.locks import ForkSafeLock
from grainspeech.batching.base import Indices, Plan, PlanInput, PlannedBatch, PlannedRows, Shape
from grainspeech.batching.listing.lister import Lister, joined

_EPOCHS_HELD = 3
_MOST_EDGES = 256  # to choose from


class _Epoch(NamedTuple):
    """The batches of one epoch, as flat arrays."""

    indices: Indices  # of the examples, batch after batch
    turns: NDArray[np.int32]  # how often each has come before
    starts: Indices  # (steps, ranks): where each batch begins in `indices`
    sizes: Indices  # (steps, ranks)
    longest: Indices  # (steps,): the length of each step's longest example


class ListPlan(Plan):
    """The plan of a sampler. Thread-safe.

    It holds a few numbers for each example, and lists an epoch when its first step is wanted.
    """

    is_a_cover = False

    def __init__(self, examples: PlanInput, lister: Lister, shapes: int | None, title: str) -> None:
        self._lister = lister
        self._title = title
        self._lengths = examples.each_length()
        self.is_static = shapes is not None
        self.is_regular = lister.is_regular
        self.checksum = lister.checksum
        self._recent: dict[int, _Epoch] = {}
        self._lock = ForkSafeLock()
        first = self._epoch(0)
        self.dropped = lister.dropped_in(0)
        self._shapes: list[Shape] = []
        if shapes:
            lengths, rows = lister.bounds(self._lengths)
            self._shapes = _static_shapes(first.longest, lengths, rows, shapes, lister.ranks)
        self.steps_by_shape = dict.fromkeys(self._shapes, 0)
        self.steps_by_shape |= Counter(self._shape(first, step) for step in range(len(first.longest)))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_recent": {}}

    def _epoch(self, number: int) -> _Epoch:
        """Returns an epoch, and lists it only if it is not among the few most recently used."""
        with self._lock:
            epoch = self._recent.pop(number) if number in self._recent else self._list_epoch(number)
            self._recent[number] = epoch  # at the end, so the first is the one that was used longest ago
            if len(self._recent) > _EPOCHS_HELD:
                del self._recent[next(iter(self._recent))]
            return epoch

    def _list_epoch(self, number: int) -> _Epoch:
        lists = self._lister.epoch(number)
        if not lists:
            raise GrainspeechError(
                f"{self._title} makes no batch of these {len(self._lengths):,} examples in epoch {number}."
            )
        if self.is_regular and number and len(lists) != self.steps * self._lister.ranks:
            raise GrainspeechError(
                f"{self._title} has equal_epochs set, but epoch {number} has another length than the first."
            )
        indices = joined(lists)
        sizes = np.array(list(map(len, lists)))
        order = np.argsort(indices, kind="stable")
        turns = np.zeros(len(indices), np.int32)
        turns[order] = np.arange(len(order)) - np.searchsorted(indices[order], indices[order])
        starts = (np.cumsum(sizes) - sizes).reshape(-1, self._lister.ranks)
        longest = np.maximum.reduceat(self._lengths[indices], starts[:, 0])
        return _Epoch(indices, turns, starts, sizes.reshape(starts.shape), longest)

    def _shape(self, epoch: _Epoch, step: int) -> Shape:
        """Returns the static shape that holds a step's batches or, without static shapes, just what they need."""
        needed = Shape(int(epoch.sizes[step].max()) * self._lister.ranks, int(epoch.longest[step]))
        if not self._shapes:
            return needed
        shape = self._shapes[bisect.bisect_left(self._shapes, needed.length, key=lambda shape: shape.length)]
        if needed.rows > shape.rows:
            raise GrainspeechError(
                f"{self._title} made a batch of {needed.rows} rows, and its static shape has {shape.rows}. "
                "Define most_rows, so that the shapes hold for every epoch."
            )
        return shape

    def steps_in(self, epoch: int) -> int:
        return len(self._epoch(epoch).longest)

    def examples_in_epoch(self, examples: int) -> int:
        return self.totals()[0]

    def totals(self) -> tuple[int, int, int, int]:
        """Counts the first epoch's valid rows and their samples, then all its rows and their samples with padding."""
        first = self._epoch(0)
        valid = first.indices[first.turns == 0] if self._lister.fills_by_repeating else first.indices
        if self.is_static:
            rows = np.array([steps * shape.rows for shape, steps in self.steps_by_shape.items()])
            lengths = np.array([shape.length for shape in self.steps_by_shape])
        else:
            rows = first.sizes[first.sizes > 0]
            lengths = np.maximum.reduceat(self._lengths[first.indices], first.starts[first.sizes > 0])
        return len(valid), int(self._lengths[valid].sum()), int(rows.sum()), int(rows @ lengths)

    def batch(self, epoch: int, step: int) -> PlannedBatch:
        listed = self._epoch(epoch)
        shape = self._shape(listed, step)

        def pick(positions: Indices) -> PlannedRows:
            ranks, rows = np.divmod(positions, shape.rows // self._lister.ranks)
            sizes = listed.sizes[step, ranks]
            # Filler repeats the rank's own batch or, if it has none, the first example of the step's largest.
            own_places = listed.starts[step, ranks] + rows % np.maximum(sizes, 1)
            borrowed_place = listed.starts[step, listed.sizes[step].argmax()]
            places = np.where(sizes > 0, own_places, borrowed_place)
            indices = listed.indices[places]
            turns = listed.turns[places].astype(np.int64)
            is_filler = rows >= sizes
            valid = ~is_filler
            if self._lister.fills_by_repeating:
                valid &= turns == 0
            draws = indices + turns * len(self._lengths)
            return PlannedRows(indices, draws, valid, is_filler)

        return PlannedBatch(shape, shape.rows, pick)


def _static_shapes(longest: Indices, lengths: Indices, rows: Indices, count: int, ranks: int) -> list[Shape]:
    """Chooses at most `count` shapes that hold every batch, and pad least on steps of these `longest` lengths.

    `lengths` and `rows` are the pairs of `Lister.bounds`.
    """
    longest = np.sort(longest)
    quantiles = longest[np.linspace(0, len(longest) - 1, _MOST_EDGES, dtype=np.int64)]
    edges = np.unique(np.append(quantiles, lengths.max()))
    steps = np.append(0, np.searchsorted(longest, edges, side="right"))  # how many fit within each edge
    most = np.ones(len(edges), np.int64)  # rows, of a batch whose length rounds up to each edge
    np.maximum.at(most, np.searchsorted(edges, lengths), rows)
    spans = np.triu(np.ones((len(edges), len(edges)), bool))  # [first, last] edge of one shape
    tallest = np.maximum.accumulate(np.where(spans, most, 0), axis=1)
    cost = np.where(spans, (steps[1:] - steps[:-1, None]) * tallest * edges, 2**61)
    # Each round allows one more shape. `best[i]` is the least cost of the first `i` edges.
    best = np.append(0, cost[0])
    choices = [np.zeros(len(edges), np.int64)]
    for _ in range(min(count, len(edges)) - 1):
        options = best[:-1, None] + cost
        choices.append(options.argmin(axis=0))
        best = np.append(0, options.min(axis=0))
    shapes = []
    last = len(edges) - 1
    while last >= 0:
        first = int(choices.pop()[last])
        shapes.append(Shape(int(tallest[first, last]) * ranks, int(edges[last])))
        last = first - 1
    return shapes[::-1]
