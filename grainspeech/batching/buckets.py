"""Batches of similar lengths, at a few static shapes."""

import abc
import dataclasses
import itertools
import math
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from grainspeech.audio.samples import to_samples
from grainspeech.batching.base import Batching, Examples, Plan, Shape
from grainspeech.batching.bucket_plan import Bucket, BucketPlan, ceil_div
from grainspeech.batching.edges import best_edges
from grainspeech.batching.mix_plan import MixPlan, weighted
from grainspeech.batching.token_buckets import with_token_buckets
from grainspeech.errors import GrainspeechError
from grainspeech.options import Count, Positive

Cuts = list[tuple[int, int]]  # each bucket's last position in `Examples.lengths`, and its rows


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Bucketing(Batching):
    sort: Literal["ascending", "descending"] | None = None
    sort_epochs: Count | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sort_epochs and not self.sort:
            raise GrainspeechError(f"{self.describe()}: sort_epochs needs sort='ascending' or 'descending'.")

    @abc.abstractmethod
    def _cuts(self, examples: Examples, count: int) -> Cuts: ...

    @abc.abstractmethod
    def _rows(self, length: int, rate: int) -> int:
        """The most rows of this length."""

    def _spread(self, count: int, most: int) -> int:
        """The rows in each batch of a bucket of `count` examples."""
        return most

    def _plan(self, examples: Examples, shapes: int, is_by_hand: bool, seed: int, shuffle: bool) -> Plan:
        if examples.mixture:
            if self.sort or not shuffle:
                raise GrainspeechError(
                    "A Mix draws at random, so it needs shuffle=True and no sort. To evaluate, use a Corpus."
                )
            cuts = self._cuts(weighted(examples), shapes)
            return MixPlan(examples, [Shape(rows, int(examples.lengths[edge])) for edge, rows in cuts], seed)

        def by_length(count: int) -> list[Bucket]:
            return self._fill(examples, self._cuts(examples, count), is_by_hand)

        if examples.tokens and shapes > 1 and not (self.sort or is_by_hand):
            buckets = with_token_buckets(examples, shapes, by_length, self._spread)
        else:
            buckets = by_length(shapes)
        sorted_epochs = (self.sort_epochs or math.inf) if self.sort else 0
        return BucketPlan(examples, buckets, seed, shuffle, sorted_epochs, self.sort == "descending")

    def _best_cuts(self, examples: Examples, count: int) -> Cuts:
        edges = best_edges(examples.lengths, examples.counts, count).tolist()
        return [(edge, self._rows(int(examples.lengths[edge]), examples.sample_rate)) for edge in edges]

    def _fill(self, examples: Examples, cuts: Cuts, is_by_hand: bool) -> list[Bucket]:
        """Deals with each bucket's part-filled last batch.

        Its examples either move up into the next bucket, or stay and are spread over the bucket's batches,
        whichever wastes less.
        """
        ends = np.cumsum(examples.counts)
        buckets, first = [], 0
        for (edge, rows), following in itertools.zip_longest(cuts, cuts[1:]):
            length, count = int(examples.lengths[edge]), int(ends[edge]) - first
            left_over = count % rows
            staying = Bucket(first, count, Shape(self._spread(count, rows), length))
            filler = (staying.steps * staying.shape.rows - count) * length
            if is_by_hand or following is None or filler <= left_over * (int(examples.lengths[following[0]]) - length):
                buckets.append(staying)
                first += count
            elif count > left_over:
                longest = int(examples.lengths[np.searchsorted(ends, first + count - left_over)])
                buckets.append(Bucket(first, count - left_over, Shape(rows, longest)))
                first += count - left_over
        return buckets


@dataclasses.dataclass(frozen=True)
class Buckets(_Bucketing):
    """Fills each batch with as many examples of similar length as a budget allows.

    Args:
      seconds: The most padded audio in one global batch.
      shapes: The most distinct batch shapes, and so compilations. Edges are chosen to pad least.
      rows_multiple: Row counts are multiples of this. Set it to the device count to need no extra filler.
      quadratic: For attention models: a row of d seconds costs d + d * d / quadratic of the budget.
      edges: The longest duration of each bucket, ascending, in place of `shapes`.
      rows: The rows of each bucket, in place of `seconds`. Without `edges`, their number is that of the shapes.
      sort: Go through the examples by length, unshuffled.
      sort_epochs: Sort only this many epochs, from the first.
    """

    seconds: Positive | None = None
    shapes: Count = 8
    rows_multiple: Count = 1
    _: dataclasses.KW_ONLY
    quadratic: Positive | None = None
    edges: Annotated[tuple[Positive, ...], pydantic.Field(min_length=1)] | None = None
    rows: Annotated[tuple[Count, ...], pydantic.Field(min_length=1)] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.seconds) == bool(self.rows):
            raise GrainspeechError("Buckets needs the key 'seconds', or else 'rows' for each bucket, and not both.")
        if self.rows and (self.quadratic or any(rows % self.rows_multiple for rows in self.rows)):
            raise GrainspeechError(
                f"{self.describe()}: rows take no quadratic, and must be multiples of rows_multiple."
            )
        if self.edges and (
            list(self.edges) != sorted(set(self.edges)) or len(self.rows or self.edges) != len(self.edges)
        ):
            raise GrainspeechError(f"{self.describe()}: edges must ascend, with one for each of any rows.")

    def plan(self, examples: Examples, seed: int, shuffle: bool) -> Plan:
        rate = examples.sample_rate
        if self.edges:
            examples.refuse_longer(to_samples(self.edges[-1], rate), self.describe(), "Add an edge")
        if self.seconds:
            limit, cost = (
                to_samples(self.seconds, rate) // self.rows_multiple,
                self._cost(int(examples.lengths[-1]), rate),
            )
            if self.quadratic:
                limit = int(examples.lengths[self._cost(examples.lengths, rate) <= limit].max(initial=0))
            examples.refuse_longer(
                limit, self.describe(), f"Raise seconds to {math.ceil(cost / rate * self.rows_multiple)}"
            )
        by_hand = self.edges or self.rows
        return self._plan(examples, len(by_hand) if by_hand else self.shapes, bool(by_hand), seed, shuffle)

    def _cost(self, length: Any, rate: int) -> Any:
        return length + length * length // max(to_samples(self.quadratic, rate), 1) if self.quadratic else length

    def _rows(self, length: int, rate: int) -> int:
        return (
            to_samples(self.seconds or 0, rate) // self._cost(length, rate) // self.rows_multiple * self.rows_multiple
        )

    def _spread(self, count: int, most: int) -> int:
        return (
            most
            if self.rows
            else ceil_div(ceil_div(count, ceil_div(count, most)), self.rows_multiple) * self.rows_multiple
        )

    def _cuts(self, examples: Examples, count: int) -> Cuts:
        if not self.edges:
            cuts = self._best_cuts(examples, count)
            return list(zip((edge for edge, _ in cuts), self.rows[-len(cuts) :], strict=True)) if self.rows else cuts
        rate = examples.sample_rate
        ends = np.searchsorted(examples.lengths, [to_samples(edge, rate) for edge in self.edges], side="right").tolist()
        return [
            (end - 1, self.rows[number] if self.rows else self._rows(int(examples.lengths[end - 1]), rate))
            for number, (start, end) in enumerate(itertools.pairwise([0, *ends]))
            if end > start
        ]


@dataclasses.dataclass(frozen=True)
class Fixed(_Bucketing):
    """The same number of rows in every batch.

    Args:
      size: Rows in one global batch.
      shapes: The most distinct lengths to pad to. With 1, every batch is as long as the longest example,
        and without shuffling examples come in the corpus's order.
      drop_last: Leave out the examples that do not fill a batch, which `Loader.dropped` lists for the first
        epoch. They are other ones each epoch only if it is shuffled and not sorted. Needs one shape.
      sort: Go through the examples by length, unshuffled.
      sort_epochs: Sort only this many epochs, from the first.
    """

    size: Count
    shapes: Count = 1
    drop_last: bool = False

    def _rows(self, length: int, rate: int) -> int:
        return self.size

    def _cuts(self, examples: Examples, count: int) -> Cuts:
        return self._best_cuts(examples, count)

    def plan(self, examples: Examples, seed: int, shuffle: bool) -> Plan:
        plan = self._plan(examples, self.shapes, False, seed, shuffle)
        if self.drop_last and isinstance(plan, BucketPlan):  # a mix has no short batch
            if self.shapes > 1 or len(examples) < self.size:
                raise GrainspeechError(
                    f"{self.describe()} needs shapes=1 and a full batch; there are {len(examples)} examples."
                )
            plan.drop_short_batch()
        return plan
