"""An epoch over buckets, each a range of the order by length."""

import bisect
import itertools
from collections import Counter
from typing import NamedTuple

import numpy as np

from grainspeech.base.bitmap import Bitmap
from grainspeech.base.keyed import make_key, permute_near
from grainspeech.batching.base import Indices, Plan, PlanInput, PlannedBatch, PlannedRows, Shape, ceil_div, plain_rows


class Bucket(NamedTuple):
    """The examples that are batched at one shape: a range of the order by length, or some members of one."""

    first: int  # the rank of its shortest example
    size: int
    shape: Shape
    members: Bitmap | None = None  # of the ranks from `first`, if it shares them with other buckets

    @property
    def steps(self) -> int:
        return ceil_div(self.size, self.shape.rows)


class BucketPlan(Plan):
    """A plan whose batches each come from one bucket.

    Each epoch shuffles the examples within each bucket, and the order of all batches. The first `sorted_epochs` go by
    length instead.
    """

    def __init__(
        self,
        examples: PlanInput,
        buckets: list[Bucket],
        seed: int,
        shuffle: bool,
        sorted_epochs: float,
        descending: bool,
    ) -> None:
        self._examples = examples
        self._buckets = buckets
        self._seed = seed
        self._shuffle = shuffle
        self._sorted_epochs, self._descending = sorted_epochs, descending
        self._first_steps = [0, *itertools.accumulate(bucket.steps for bucket in buckets)]
        self.steps_by_shape = Counter()
        for bucket in buckets:
            self.steps_by_shape[bucket.shape] += bucket.steps

    def drop_short_batch(self) -> None:
        """Leaves out the part-filled last batch. The plan must have only one bucket."""
        (bucket,) = self._buckets
        steps, left_over = divmod(bucket.size, bucket.shape.rows)
        self.steps_by_shape[bucket.shape] = steps
        self.is_a_cover = left_over == 0
        if left_over:  # they would have been the step after the last, or before the first when going backwards
            self.dropped = np.sort(self.batch(0, -1 if self._descending else steps).indices)

    def batch(self, epoch: int, step: int) -> PlannedBatch:
        is_sorted = epoch < self._sorted_epochs
        shuffle = self._shuffle and not is_sorted
        backwards = is_sorted and self._descending
        if backwards:
            step = self.steps - 1 - step
        elif shuffle and len(self._buckets) > 1:  # with one, a short batch can stay last
            key = make_key(self._seed, epoch, "batches")
            step = int(permute_near(self._first_steps[-1], key, np.array([step]))[0])
        number = bisect.bisect_right(self._first_steps, step) - 1
        first, size, shape, subset = self._buckets[number]
        start = (step - self._first_steps[number]) * shape.rows
        count = min(shape.rows, size - start)

        def pick(positions: Indices) -> PlannedRows:
            members = start + (count - 1 - positions if backwards else positions)
            if shuffle:
                members = permute_near(size, make_key(self._seed, epoch, "bucket", number), members)
            if len(self._buckets) == 1 and not is_sorted:  # it holds everything, so the order by length is not needed
                return plain_rows(members)
            offsets = members if subset is None else subset.select(members)
            return plain_rows(self._examples.at_ranks(first + offsets))

        return PlannedBatch(shape, count, pick)
