"""Batches of similar lengths, at a few static shapes."""

import bisect
import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from grainspeech.audio.samples import to_samples
from grainspeech.batching.base import Batching, Examples, Plan, PlannedBatch, Shape
from grainspeech.batching.edges import best_edges
from grainspeech.errors import GrainspeechError
from grainspeech.keyed import Permutation, make_key
from grainspeech.options import Count, Positive


@dataclasses.dataclass(frozen=True)
class Buckets(Batching):
    """Fills each batch with as many examples of similar length as a budget allows.

    Args:
      seconds: The most padded audio in one global batch.
      shapes: The most distinct batch shapes, and so compilations. Edges are chosen to pad least.
      rows_multiple: Row counts are multiples of this. Set it to the device count to need no extra filler.
    """

    seconds: Positive
    shapes: Count = 8
    rows_multiple: Count = 1

    def plan(self, examples: Examples, seed: int, shuffle: bool) -> Plan:
        budget = to_samples(self.seconds, examples.sample_rate)
        multiple = self.rows_multiple
        self._refuse_too_long(examples, budget // multiple)

        def most_rows(length: int) -> int:
            return budget // length // multiple * multiple

        def even_rows(count: int, most: int) -> int:
            return _ceil_div(_ceil_div(count, _ceil_div(count, most)), multiple) * multiple

        return BucketPlan(examples, _fill_buckets(examples, self.shapes, most_rows, even_rows), seed, shuffle)

    def _refuse_too_long(self, examples: Examples, limit: int) -> None:
        too_long = int(examples.counts[examples.lengths > limit].sum())
        if too_long:
            longest = examples.id_of(int(examples.at_ranks(np.array([len(examples) - 1]))[0]))
            seconds = examples.lengths[-1] / examples.sample_rate
            raise GrainspeechError(
                f"{too_long:,} examples do not fit {self.describe()}; the longest, {longest!r}, lasts {seconds:g} s. "
                f"Raise seconds to {math.ceil(seconds * self.rows_multiple)}, or drop them with "
                f"filter(max_duration={math.floor(limit / examples.sample_rate * 1000) / 1000:g})."
            )


@dataclasses.dataclass(frozen=True)
class Fixed(Batching):
    """The same number of rows in every batch.

    Args:
      size: Rows in one global batch.
      shapes: The most distinct lengths to pad to. With 1, every batch is as long as the longest example,
        and without shuffling examples come in the corpus's order.
      drop_last: Leave out the examples that do not fill a batch, other ones each epoch. Needs one shape.
    """

    size: Count
    shapes: Count = 1
    drop_last: bool = False

    def plan(self, examples: Examples, seed: int, shuffle: bool) -> Plan:
        buckets = _fill_buckets(examples, self.shapes, lambda length: self.size, lambda count, most: most)
        plan = BucketPlan(examples, buckets, seed, shuffle)
        if self.drop_last:
            if self.shapes > 1 or len(examples) < self.size:
                raise GrainspeechError(
                    f"{self.describe()} needs shapes=1 and a full batch; there are {len(examples)} examples."
                )
            plan.drop_short_batch()
        return plan


class Bucket(NamedTuple):
    first: int  # rank
    size: int
    shape: Shape

    @property
    def steps(self) -> int:
        return _ceil_div(self.size, self.shape.rows)


def _ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def _fill_buckets(
    examples: Examples, shapes: int, most_rows: Callable[[int], int], even_rows: Callable[[int, int], int]
) -> list[Bucket]:
    """Cuts the ranks at the best edges, then deals with each bucket's part-filled last batch.

    Its examples either move up into the next bucket, or stay while `even_rows` spreads them over the
    bucket's batches, whichever wastes less.
    """
    ends = np.cumsum(examples.counts)
    edges = best_edges(examples.lengths, examples.counts, shapes)
    buckets, first = [], 0
    for edge, following in itertools.zip_longest(edges, edges[1:]):
        length, count = int(examples.lengths[edge]), int(ends[edge]) - first
        rows = most_rows(length)
        left_over = count % rows
        staying = Bucket(first, count, Shape(even_rows(count, rows), length))
        filler = (staying.steps * staying.shape.rows - count) * length
        if following is None or filler <= left_over * (int(examples.lengths[following]) - length):
            buckets.append(staying)
            first += count
        elif count > left_over:
            longest = int(examples.lengths[np.searchsorted(ends, first + count - left_over)])
            buckets.append(Bucket(first, count - left_over, Shape(rows, longest)))
            first += count - left_over
    return buckets


class BucketPlan(Plan):
    """Each epoch shuffles the examples within each bucket, and the order of all batches."""

    def __init__(self, examples: Examples, buckets: list[Bucket], seed: int, shuffle: bool) -> None:
        self._examples, self._buckets, self._seed, self._shuffle = examples, buckets, seed, shuffle
        self._first_steps = [0, *itertools.accumulate(bucket.steps for bucket in buckets)]
        self.steps_by_shape = Counter()
        for bucket in buckets:
            self.steps_by_shape[bucket.shape] += bucket.steps

    def drop_short_batch(self) -> None:
        (bucket,) = self._buckets
        self.steps_by_shape[bucket.shape] = bucket.size // bucket.shape.rows
        self.is_a_cover = bucket.size % bucket.shape.rows == 0

    def batch(self, epoch: int, step: int) -> PlannedBatch:
        if self._shuffle and len(self._buckets) > 1:  # with one, a short batch can stay last
            step = Permutation(self._first_steps[-1], make_key(self._seed, epoch, "batches")).at(step)
        number = bisect.bisect_right(self._first_steps, step) - 1
        first, size, shape = self._buckets[number]
        start = (step - self._first_steps[number]) * shape.rows
        members = np.arange(start, min(start + shape.rows, size))
        if self._shuffle:
            members = Permutation(size, make_key(self._seed, epoch, "bucket", number)).take(members)
        # One bucket holds everything, so the order by length is not needed.
        return PlannedBatch(shape, members if len(self._buckets) == 1 else self._examples.at_ranks(first + members))
