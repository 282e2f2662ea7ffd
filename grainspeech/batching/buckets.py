"""Batches of similar lengths, at a few static shapes."""

import abc
import bisect
import dataclasses
import functools
import itertools
import math
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from grainspeech.audio.samples import to_samples
from grainspeech.base.errors import GrainspeechError
from grainspeech.base.options import Count, Name, Positive
from grainspeech.batching.base import Batching, Budget, MixInput, Padding, Plan, PlanInput, Shape, ceil_div
from grainspeech.batching.bucket_mix import BucketMix, earlier_shapes, weighted_by_draws
from grainspeech.batching.bucket_plan import Bucket, BucketPlan
from grainspeech.batching.edges import best_edges
from grainspeech.batching.run_mix import RunMix
from grainspeech.batching.runs import RunPlan
from grainspeech.batching.token_buckets import cached_buckets, with_token_buckets

Cuts = list[tuple[int, int]]  # each bucket's last position in `PlanInput.lengths`, and its rows


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Bucketing(Batching):
    """The base of batchings that cut the order by length into buckets, each with one shape."""

    sort: Literal["ascending", "descending"] | None = None
    sort_epochs: Count | None = None
    run_length: Count | None = None
    length_multiple: Count | dict[Name, Count] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sort_epochs and not self.sort:
            raise GrainspeechError(f"{self.describe()}: sort_epochs needs sort='ascending' or 'descending'.")
        if self.run_length and self.sort:
            raise GrainspeechError(f"{self.describe()}: runs go by storage, and sort by length. Leave one of them out.")

    def extra_padding(self) -> Padding:
        return Padding(self.length_multiple)

    def _padded_length(self, longest: Any, rate: int) -> int:
        """Returns the length of the shape of a bucket whose longest example has this length."""
        return int(longest)

    @abc.abstractmethod
    def _cuts(self, examples: PlanInput, count: int) -> Cuts:
        """Chooses where at most `count` buckets end, and the rows of each."""

    @abc.abstractmethod
    def _rows_that_fit(self, length: int, rate: int) -> int:
        """Returns the most rows that a batch of this length may have."""

    def _even_rows(self, count: int, most: int) -> int:
        """Returns the rows for each batch of a bucket of `count` examples, which may be below `most` to save filler."""
        return most

    @abc.abstractmethod
    def _shape_count(self, examples: PlanInput) -> tuple[int, bool]:
        """Returns the most shapes, and whether they were given by hand. It refuses examples that cannot fit."""

    def plan_mix(self, examples: PlanInput, mix: MixInput, seed: int) -> Plan:
        if self.sort:
            raise GrainspeechError("A Mix draws at random, so it takes no sort. To evaluate, use gs.Corpus([mix]).")
        count, is_by_hand = self._shape_count(examples)
        is_shuffled = mix.order == "shuffled" or (mix.order is None and not examples.is_released)
        drawn = weighted_by_draws(examples, mix)
        rate = examples.sample_rate
        ends = np.append(0, np.cumsum(examples.counts)).tolist()  # how many examples are shorter than each length

        def by_length(count: int) -> list[Bucket]:
            cuts = self._cuts(drawn, count)
            firsts = [0, *(ends[edge + 1] for edge, _ in cuts)]
            return [
                Bucket(first, stop - first, Shape(rows, self._padded_length(examples.lengths[edge], rate)))
                for (edge, rows), (first, stop) in zip(cuts, itertools.pairwise(firsts), strict=True)
            ]

        shapes = earlier_shapes(
            examples, mix, lambda length, rows: self._rows_on_resuming(length, examples.sample_rate, rows)
        )
        if shapes is None and is_shuffled and examples.tokens and count > 1 and not (is_by_hand or self.run_length):
            buckets = with_token_buckets(examples, count, by_length, lambda size, rows: rows)
            shapes = [bucket.shape for bucket in buckets]
        if not shapes:
            shapes = [bucket.shape for bucket in by_length(count)]
        if self.run_length:
            return RunMix(examples, mix, shapes, seed, is_shuffled, self.run_length)
        return BucketMix(examples, mix, shapes, seed, is_shuffled)

    def _rows_on_resuming(self, length: int, rate: int, before: int) -> int:
        """Returns the rows for a bucket that a Mix takes over from a saved state, in which it had `before`."""
        return self._rows_that_fit(length, rate)

    def plan(self, examples: PlanInput, seed: int, shuffle: bool) -> Plan:
        shapes, is_by_hand = self._shape_count(examples)

        def by_length(count: int) -> list[Bucket]:
            return self._settle_leftovers(examples, self._cuts(examples, count), is_by_hand)

        if self.run_length:  # buckets by tokens would take every other example out of a stretch of storage
            return RunPlan(examples, by_length(shapes), seed, shuffle, self.run_length)
        if examples.tokens and shapes > 1 and not (self.sort or is_by_hand):
            find = functools.partial(with_token_buckets, examples, shapes, by_length, self._even_rows)
            buckets = cached_buckets(examples, self.describe(), find)
        else:
            buckets = by_length(shapes)
        sorted_epochs = (self.sort_epochs or math.inf) if self.sort else 0
        return BucketPlan(examples, buckets, seed, shuffle, sorted_epochs, self.sort == "descending")

    def _best_cuts(self, examples: PlanInput, count: int) -> Cuts:
        """Cuts at the edges that pad least, with as many rows in each bucket as fit."""
        edges = best_edges(examples.lengths, examples.counts, count).tolist()
        return [(edge, self._rows_that_fit(int(examples.lengths[edge]), examples.sample_rate)) for edge in edges]

    def _settle_leftovers(self, examples: PlanInput, cuts: Cuts, is_by_hand: bool) -> list[Bucket]:
        """Makes the buckets, and decides what becomes of each one's part-filled last batch.

        Its examples either move up into the next bucket, or stay and are spread over the bucket's batches,
        whichever wastes less.
        """
        ends = np.cumsum(examples.counts)
        buckets, first = [], 0
        for (edge, rows), following in itertools.zip_longest(cuts, cuts[1:]):
            length = self._padded_length(examples.lengths[edge], examples.sample_rate)
            count = int(ends[edge]) - first
            left_over = count % rows
            staying = Bucket(first, count, Shape(self._even_rows(count, rows), length))
            if is_by_hand or following is None:
                should_stay = True
            else:
                filler_if_staying = (staying.steps * staying.shape.rows - count) * length
                next_length = int(examples.lengths[following[0]])
                padding_if_moving = left_over * (next_length - length)
                should_stay = filler_if_staying <= padding_if_moving
            if should_stay:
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
      run_length: For cloud storage: each row plays so many examples that are stored side by side, over as many batches,
        and one request fetches them. It needs `layout="runs"`. Buckets then go by the audio alone, and not by tokens.
      frames: A budget in padded frames, in place of `seconds`. `edges` and `quadratic` are then in frames too.
      tokens: The same in tokens.
      of: The array whose frames or tokens count, if the batch has several. With `rows`, what `edges` are in.
      max_rows: The most rows in one global batch, however short they are.
      length_multiple: Padded lengths are multiples of this many samples, frames or tokens, in the array that the
        budget counts. A mapping gives one for each array that it names, as in `{"audio": 320, "text": 8}`.
      keep_edges: Pad each bucket to its edge, and not only to its longest example, so that shapes do not depend on
        the corpus.

    >>> loader = gs.Loader(corpus, gs.Buckets(seconds=20, shapes=2))
    >>> len(loader.specs()), all(batch["audio"].size <= 20 * 8000 for batch in loader)
    (2, True)
    """

    seconds: Positive | None = None
    shapes: Count = 8
    rows_multiple: Count = 1
    _: dataclasses.KW_ONLY
    quadratic: Positive | None = None
    edges: Annotated[tuple[Positive, ...], pydantic.Field(min_length=1)] | None = None
    rows: Annotated[tuple[Count, ...], pydantic.Field(min_length=1)] | None = None
    frames: Count | None = None
    tokens: Count | None = None
    of: Name | None = None
    max_rows: Count | None = None
    keep_edges: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(map(bool, (self.seconds, self.frames, self.tokens, self.rows))) != 1:
            raise GrainspeechError(
                "Buckets needs the key 'seconds', or else 'frames', 'tokens', or 'rows' for each bucket, and only one."
            )
        self.budget()
        if self.rows and (self.quadratic or any(rows % self.rows_multiple for rows in self.rows)):
            raise GrainspeechError(
                f"{self.describe()}: rows take no quadratic, and must be multiples of rows_multiple."
            )
        if self.max_rows and (self.rows or self.max_rows < self.rows_multiple):
            raise GrainspeechError(f"{self.describe()}: max_rows caps a budget, and must be rows_multiple or more.")
        if self.keep_edges and not self.edges:
            raise GrainspeechError(f"{self.describe()}: keep_edges needs edges.")
        if self.edges:
            do_ascend = list(self.edges) == sorted(set(self.edges))
            match_rows = not self.rows or len(self.rows) == len(self.edges)
            if not (do_ascend and match_rows):
                raise GrainspeechError(f"{self.describe()}: edges must ascend, with one for each of any rows.")

    def budget(self) -> Budget:
        return Budget("frames", self.of) if self.rows and self.of else Budget.of(self)

    def extra_padding(self) -> Padding:
        return Padding(self.length_multiple, self.keep_edges)

    def _padded_length(self, longest: Any, rate: int) -> int:
        if not (self.keep_edges and self.edges):
            return int(longest)
        edges = [to_samples(edge, rate) for edge in self.edges]
        return edges[bisect.bisect_left(edges, longest)]

    @property
    def _budget_size(self) -> float:
        """The budget of one batch in its own unit, or 0 if `rows` is given instead."""
        return self.seconds or self.frames or self.tokens or 0

    def _shape_count(self, examples: PlanInput) -> tuple[int, bool]:
        rate = examples.sample_rate
        if self.edges:
            examples.refuse_longer(to_samples(self.edges[-1], rate), self.describe(), "Add an edge")
        if self._budget_size:
            limit = to_samples(self._budget_size, rate) // self.rows_multiple
            needed = math.ceil(self._row_cost(int(examples.lengths[-1]), rate) / rate * self.rows_multiple)
            if self.quadratic:
                limit = int(examples.lengths[self._row_cost(examples.lengths, rate) <= limit].max(initial=0))
            examples.refuse_longer(limit, self.describe(), f"Raise {examples.unit} to {needed}")
            if self.keep_edges and not self._rows_that_fit(self._padded_length(examples.lengths[-1], rate), rate):
                raise GrainspeechError(f"{self.describe()}: the budget has no room for rows of the last edge.")
        by_hand = self.edges or self.rows
        return len(by_hand) if by_hand else self.shapes, bool(by_hand)

    def _rows_on_resuming(self, length: int, rate: int, before: int) -> int:
        if self.rows and self.edges:
            return self.rows[bisect.bisect_left([to_samples(edge, rate) for edge in self.edges], length)]
        return before if self.rows else self._rows_that_fit(length, rate)

    def _row_cost(self, length: Any, rate: int) -> Any:
        """Returns how much of the budget a row of this length uses."""
        if not self.quadratic:
            return length
        return length + length * length // max(to_samples(self.quadratic, rate), 1)

    def _rows_that_fit(self, length: int, rate: int) -> int:
        rows = to_samples(self._budget_size, rate) // self._row_cost(length, rate)
        rows = min(rows, self.max_rows or rows)
        return rows // self.rows_multiple * self.rows_multiple

    def _even_rows(self, count: int, most: int) -> int:
        if self.rows or self.keep_edges:
            return most
        batches = ceil_div(count, most)
        rows = ceil_div(count, batches)
        return ceil_div(rows, self.rows_multiple) * self.rows_multiple

    def _cuts(self, examples: PlanInput, count: int) -> Cuts:
        if self.edges:
            return self._cuts_at(examples, self.edges)
        cuts = self._best_cuts(examples, count)
        if not self.rows:
            return cuts
        last_rows = self.rows[-len(cuts) :]  # there may be fewer distinct lengths than buckets
        return [(edge, rows) for (edge, _), rows in zip(cuts, last_rows, strict=True)]

    def _cuts_at(self, examples: PlanInput, edges: tuple[float, ...]) -> Cuts:
        """Cuts at the user's edges, leaving out the buckets that would be empty."""
        rate = examples.sample_rate
        ends = np.searchsorted(examples.lengths, [to_samples(edge, rate) for edge in edges], side="right").tolist()
        cuts = []
        for number, (start, end) in enumerate(itertools.pairwise([0, *ends])):
            if end > start:
                length = self._padded_length(examples.lengths[end - 1], rate)
                rows = self.rows[number] if self.rows else self._rows_that_fit(length, rate)
                cuts.append((end - 1, rows))
        return cuts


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
      run_length: As for `Buckets`.
      length_multiple: As for `Buckets`.

    >>> [int(batch["valid"].sum()) for batch in gs.Loader(corpus, gs.Fixed(16))]
    [16, 16, 8]
    """

    size: Count
    shapes: Count = 1
    drop_last: bool = False

    def _rows_that_fit(self, length: int, rate: int) -> int:
        return self.size

    def _cuts(self, examples: PlanInput, count: int) -> Cuts:
        return self._best_cuts(examples, count)

    def _shape_count(self, examples: PlanInput) -> tuple[int, bool]:
        return self.shapes, False

    def plan(self, examples: PlanInput, seed: int, shuffle: bool) -> Plan:
        plan = super().plan(examples, seed, shuffle)
        if self.drop_last and isinstance(plan, BucketPlan):
            if self.shapes > 1 or len(examples) < self.size:
                raise GrainspeechError(
                    f"{self.describe()} needs shapes=1 and a full batch; there are {len(examples)} examples."
                )
            plan.drop_short_batch()
        return plan
