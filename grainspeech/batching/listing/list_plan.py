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
    indices: Indices
    turns: NDArray[np.int32]  # how often each has come before
    starts: Indices  # (steps, ranks)
    sizes: Indices
    longest: Indices  # (steps,)


class ListPlan(Plan):
    """It holds a few numbers for each example, and lists an epoch when its first step is wanted. Thread-safe."""

    is_a_cover = False

    def __init__(self, examples: PlanInput, lister: Lister, shapes: int | None, title: str) -> None:
        self._lister = lister
        self._title = title
        self._lengths = examples.each_length()
        self.is_static, self.is_regular, self.checksum = shapes is not None, lister.is_regular, lister.checksum
        self._held: dict[int, _Epoch] = {}
        self._lock = ForkSafeLock()
        first = self._epoch(0)
        self.dropped = lister.dropped_in(0)
        self._shapes = _round_up(first.longest, *lister.bounds(self._lengths), shapes, lister.ranks) if shapes else []
        self.steps_by_shape = dict.fromkeys(self._shapes, 0)
        self.steps_by_shape |= Counter(self._shape(first, step) for step in range(len(first.longest)))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_held": {}}

    def _epoch(self, number: int) -> _Epoch:
        with self._lock:
            self._held[number] = self._held.pop(number) if number in self._held else self._list(number)
            if len(self._held) > _EPOCHS_HELD:
                del self._held[next(iter(self._held))]
            return self._held[number]

    def _list(self, number: int) -> _Epoch:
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
        starts, sizes = (values.reshape(-1, self._lister.ranks) for values in (np.cumsum(sizes) - sizes, sizes))
        return _Epoch(indices, turns, starts, sizes, np.maximum.reduceat(self._lengths[indices], starts[:, 0]))

    def _shape(self, epoch: _Epoch, step: int) -> Shape:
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
        """Of the first epoch: the valid rows and their samples, then all rows and their samples with padding."""
        first = self._epoch(0)
        valid = first.indices[first.turns == 0] if self._lister.fills_by_repeating else first.indices
        if self.is_static:
            rows, lengths = np.array(
                [(steps * shape.rows, shape.length) for shape, steps in self.steps_by_shape.items()]
            ).T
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
            places = np.where(
                sizes > 0,
                listed.starts[step, ranks] + rows % np.maximum(sizes, 1),
                listed.starts[step, listed.sizes[step].argmax()],
            )
            indices = listed.indices[places]
            turns = listed.turns[places].astype(np.int64)
            is_filler = rows >= sizes
            valid = ~is_filler & ((turns == 0) | (not self._lister.fills_by_repeating))
            return PlannedRows(indices, indices + turns * len(self._lengths), valid, is_filler)

        return PlannedBatch(shape, shape.rows, pick)


def _round_up(longest: Indices, lengths: Indices, rows: Indices, count: int, ranks: int) -> list[Shape]:
    """At most `count` shapes that hold every bound, and pad least on steps of these `longest` lengths."""
    longest = np.sort(longest)
    edges = np.unique(np.append(longest[np.linspace(0, len(longest) - 1, _MOST_EDGES, dtype=np.int64)], lengths.max()))
    steps = np.append(0, np.searchsorted(longest, edges, side="right"))
    most = np.ones(len(edges), np.int64)
    np.maximum.at(most, np.searchsorted(edges, lengths), rows)
    spans = np.triu(np.ones((len(edges), len(edges)), bool))  # [first, last] edge of one shape
    tallest = np.maximum.accumulate(most * spans, axis=1)
    cost = np.where(spans, (steps[1:] - steps[:-1, None]) * tallest * edges, 2**61)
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
