"""NeMo's batch sizes and bins, which are for one rank, as batchings."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from grainspeech.audio.samples import to_samples
from grainspeech.base.errors import GrainspeechError, brief
from grainspeech.base.options import Count, Positive
from grainspeech.batching.base import Batching, MixInput, Plan, PlanInput, Shape
from grainspeech.batching.bucket_mix import BucketMix
from grainspeech.batching.bucket_plan import Bucket, BucketPlan
from grainspeech.batching.buckets import Buckets, Fixed
from grainspeech.batching.token_buckets import tokens_by_rank, with_members
from grainspeech.compat.nemo.loader import PerRank
from grainspeech.compat.nemo.section import Section


@dataclasses.dataclass(frozen=True, kw_only=True)
class RankBuckets(Buckets):
    """`Buckets` for a fixed number of ranks, whose batches have at most `most_rows` as well as a budget."""

    most_rows: Count | None = None
    ranks: int = 1

    def hosts(self) -> int:
        return self.ranks

    def _rows_that_fit(self, length: int, rate: int) -> int:
        return min(super()._rows_that_fit(length, rate), self.most_rows or 2**31)


@dataclasses.dataclass(frozen=True)
class Bins2D(Batching):
    """An example goes to the first duration that fits it, and there to the first token count that does."""

    bins: tuple[tuple[Positive, Count], ...]
    rows: tuple[Count, ...]
    ranks: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if list(self.bins) != sorted(set(self.bins)) or len(self.rows) != len(self.bins):
            raise GrainspeechError("bucket_duration_bins must ascend, with a bucket_batch_size for each.")

    def hosts(self) -> int:
        return self.ranks

    def condition(self, most_tps: list[float | None] | None) -> str:
        """For `filter`: the examples that have a bin, and are within any limit on that bin's tokens a second."""
        if most_tps is not None and len(most_tps) != len(self.bins):
            raise GrainspeechError(
                f"max_tps has {len(most_tps)} values, and needs one for each of {len(self.bins)} bins."
            )
        shorter = {high: low for low, high in itertools.pairwise([0, *dict(self.bins)])}
        fewest = dict.fromkeys(shorter, 0)  # the tokens that the next bin of each duration starts at
        conditions = []
        for (high, tokens), tps in zip(self.bins, most_tps or [None] * len(self.bins), strict=True):
            condition = f"{shorter[high]} < duration <= {high} and {fewest[high]} <= tokens <= {tokens}"
            conditions.append(f"({condition})" if tps is None else f"({condition} and tokens_per_second <= {tps})")
            fewest[high] = tokens + 1
        return " or ".join(conditions)

    def _shapes(self, examples: PlanInput) -> list[Shape]:
        # Resampling rounds a length up, which must not move an example into the next bin.
        lengths = [-to_samples(-seconds, examples.sample_rate) for seconds, _ in self.bins]
        examples.refuse_longer(lengths[-1], "bucket_duration_bins", "Add a bin")
        return [
            Shape(rows, length, tokens) for rows, length, (_, tokens) in zip(self.rows, lengths, self.bins, strict=True)
        ]

    def plan(self, examples: PlanInput, seed: int, shuffle: bool) -> Plan:
        tokens = tokens_by_rank(examples)
        buckets = list[Bucket]()
        first = 0
        for length, listed in itertools.groupby(self._shapes(examples), lambda shape: shape.length):
            shapes = list(listed)
            end = int(examples.counts[examples.lengths <= length].sum())
            shapes[-1] = shapes[-1]._replace(tokens=max(shapes[-1].tokens or 0, int(tokens[first:end].max(initial=0))))
            places = np.searchsorted([shape.tokens or 0 for shape in shapes], tokens[first:end])
            sizes = np.bincount(places, minlength=len(shapes)).tolist()
            group = [Bucket(first, size, shape) for size, shape in zip(sizes, shapes, strict=True) if size]
            buckets += with_members(group, tokens) if group else []
            first = end
        return BucketPlan(examples, buckets, seed, shuffle, 0, False)

    def plan_mix(self, examples: PlanInput, mix: MixInput, seed: int) -> Plan:
        return BucketMix(examples, mix, self._shapes(examples), seed, True)


def read_batching(section: Section, ranks: int, max_duration: float | None) -> Callable[[], Batching]:
    size, seconds, quadratic = map(section.take, ("batch_size", "batch_duration", "quadratic_duration"))
    bins = section.take("bucket_duration_bins")
    sizes = section.take("bucket_batch_size")
    count = section.take("num_buckets", 30)
    is_bucketed = section.take("use_bucketing") or bins or sizes
    if not all(isinstance(value, int | float | None) for value in (size, seconds, *(sizes or ()))):
        raise GrainspeechError(f"Batch sizes and durations must be numbers, and are {brief([size, seconds, sizes])}.")
    is_2d = bool(bins) and isinstance(bins[0], list)
    if is_2d:
        section.accept("bucketing_2d_strict_mode", True)
    else:
        section.accept("bucketing_2d_strict_mode")  # with any value, since it is only for 2D bins
    is_plain = not (seconds or is_bucketed)
    section.accept("drop_last", False)
    drop_last = is_plain and section.take("drop_last")

    def make() -> Batching:
        if not (size or seconds or sizes) or (sizes and not bins):
            raise GrainspeechError("The NeMo config needs batch_size, batch_duration, or bins with bucket_batch_size.")
        if is_plain:
            return PerRank(Fixed(size).size * ranks, drop_last=bool(drop_last), ranks=ranks)
        rows: Any = sizes and [rows * ranks for rows in sizes]
        if is_2d:
            costs = (edge + (edge**2 / quadratic if quadratic else 0) for edge, _ in bins)
            budgeted = (min(size or 2**31, max(int(seconds // cost), 1) if seconds else size) * ranks for cost in costs)
            return Bins2D(bins, rows or tuple(budgeted), ranks)
        edges = bins
        shapes = count if is_bucketed else 1
        if bins and not rows:  # what is longer than the last bin has a bucket of its own
            edges = [*bins, max(max_duration or 0, 1e6)]
        elif is_bucketed and not bins and max_duration:
            edges = np.linspace(0, max_duration, count + 1)[1:].tolist()
        options: dict[str, Any] = {"rows_multiple": ranks, "edges": edges, "ranks": ranks}
        if rows or not seconds:
            return RankBuckets(rows=rows or (size * ranks,) * len(edges or range(shapes)), **options)
        return RankBuckets(seconds * ranks, shapes, quadratic=quadratic, most_rows=size and size * ranks, **options)

    return make
