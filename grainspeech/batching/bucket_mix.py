"""The plan of a Mix in buckets. A batch has rows of any corpus."""

import dataclasses
import itertools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from grainspeech.base import frozen
from grainspeech.base.bitmap import Bitmap
from grainspeech.base.errors import GrainspeechError
from grainspeech.base.keyed import make_key, permute_each, subkey
from grainspeech.batching.base import Indices, MixInput, PlanInput, PlannedBatch, PlannedRows, Shape, plain_rows
from grainspeech.batching.mix_plan import MixPlan
from grainspeech.batching.token_buckets import tokens_by_rank

_WEIGHTED_TOTAL = 1 << 26


def weighted(examples: PlanInput, mix: MixInput) -> PlanInput:
    """With each length counted as often as the mix draws it, on average over its weights."""
    counts = np.ones(len(examples.lengths), np.int64)
    for part, chance in zip(mix.parts, np.mean(list(mix.chances.values()), axis=0).tolist(), strict=True):
        drawn = np.rint(part.counts * (chance / max(len(part), 1) * _WEIGHTED_TOTAL)).astype(np.int64)
        counts[np.searchsorted(examples.lengths, part.lengths)] += drawn
    return dataclasses.replace(examples, counts=counts)


def earlier_shapes(examples: PlanInput, mix: MixInput, rows_for: Callable[[int, int], int]) -> list[Shape] | None:
    """Those of the state that it goes on from, whose buckets the places belong to. The last grows if it must."""
    if not mix.start or not mix.start.record["layout"]:
        return None
    layout = mix.start.record["layout"]
    shapes = [Shape(*shape) for shape in layout["shapes"]]
    if [layout["rate"], layout["unit"]] != [examples.sample_rate, examples.unit] or (
        shapes[0].tokens is not None and not examples.tokens
    ):
        raise GrainspeechError("start_state: the fields give other lengths than before. Pass start_step instead.")
    longest = max(shapes[-1].length, int(examples.lengths[-1]))
    lengths = [longest if shape.length == shapes[-1].length else shape.length for shape in shapes]
    return [
        Shape(rows_for(length, shape.rows), length, shape.tokens) for shape, length in zip(shapes, lengths, strict=True)
    ]


class BucketMix(MixPlan):
    """Shapes of one length follow each other, and share that bucket's examples by their tokens."""

    stored_name = frozen.BUCKET_MIX_PLAN

    def __init__(self, examples: PlanInput, mix: MixInput, shapes: list[Shape], seed: int, is_shuffled: bool) -> None:
        super().__init__(mix, seed, is_shuffled)
        self._shapes = list(shapes)
        self._members = dict[tuple[int, int], Bitmap]()
        lengths = sorted({shape.length for shape in shapes})

        def up_to_edges(part: PlanInput, values: Indices) -> Indices:
            return np.append(0, np.cumsum(values))[np.searchsorted(part.lengths, [0, *lengths], side="right")]

        groups = np.searchsorted(lengths, [shape.length for shape in shapes])
        edges = np.array([up_to_edges(part, part.counts) for part in self._parts]).T
        self._first_ranks = edges[groups]
        sizes = np.diff(edges, axis=0)[groups]
        totals = np.diff([up_to_edges(part, part.counts * part.lengths) for part in self._parts]).T[groups]
        self._mean_lengths = totals / np.maximum(sizes, 1)
        if shapes[0].tokens is not None:
            self._share_by_tokens(groups, sizes)
        layout = {
            "rate": examples.sample_rate,
            "unit": examples.unit,
            "shapes": [list(shape[:3]) for shape in self._shapes],
        }
        self._start(sizes, [shape.rows for shape in shapes], layout=layout)
        rows = self._deal.drawn(self.steps).sum(axis=1).tolist()
        counted = zip(self._shapes, rows, sizes.sum(axis=1), strict=True)
        self.steps_by_shape = {shape: count // shape.rows for shape, count, is_used in counted if is_used}

    def _share_by_tokens(self, groups: Indices, sizes: Indices) -> None:
        for number, part in ((number, part) for number, part in enumerate(self._parts) if len(part)):
            tokens = tokens_by_rank(part)
            for _, listed in itertools.groupby(range(len(groups)), groups.__getitem__):
                buckets = list(listed)
                counts = tokens[self._first_ranks[buckets[0], number] :][: sizes[buckets[0], number]]
                last = self._shapes[buckets[-1]]
                self._shapes[buckets[-1]] = last._replace(tokens=max(last.tokens or 0, int(counts.max(initial=0))))
                places = np.searchsorted([self._shapes[bucket].tokens or 0 for bucket in buckets], counts)
                for place, bucket in enumerate(buckets):
                    self._members[bucket, number] = Bitmap(Bitmap.pack([places == place]))
                    sizes[bucket, number] = len(self._members[bucket, number])

    def totals(self, steps: int) -> tuple[Indices, NDArray[np.float64]]:
        drawn = self._deal.drawn(steps)
        return drawn.sum(axis=0), (drawn * self._mean_lengths).sum(axis=0)

    def batch(self, epoch: int, step: int) -> PlannedBatch:
        dealt = self._deal.step(epoch * self.steps + step)
        bucket, shape = dealt.bucket, self._shapes[dealt.bucket]

        def pick(positions: Indices) -> PlannedRows:
            corpora, turns = dealt.at(positions)
            sizes = self._deal.items[bucket, corpora]
            passes, turns = np.divmod(turns, sizes)
            keys = subkey(subkey(make_key(self._seed, "mix", bucket), self._numbers[corpora]), passes)
            indices = permute_each(turns, sizes, keys)
            for corpus in set(corpora.tolist()):
                members = self._members.get((bucket, corpus))
                places = indices[corpora == corpus]
                ranks = self._first_ranks[bucket, corpus] + (places if members is None else members.select(places))
                indices[corpora == corpus] = self._firsts[corpus] + self._parts[corpus].at_ranks(ranks)
            return plain_rows(indices, step * max(shape.rows for shape in self._shapes) + positions)

        return PlannedBatch(shape, shape.rows, pick)
