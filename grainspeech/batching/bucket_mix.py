"""The plan of a Mix in buckets. A batch has rows of any corpus."""

import dataclasses
import itertools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from grainspeech.base import frozen
from grainspeech.base.bitmap import Bitmap
from grainspeech.base.errors import GrainspeechError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.base.keyed import make_key, permute_each, subkey
from grainspeech.batching.base import Indices, MixInput, PlanInput, PlannedBatch, PlannedRows, Shape, plain_rows
from grainspeech.batching.mix_plan import MixPlan
from grainspeech.batching.token_buckets import tokens_by_rank

_WEIGHTED_TOTAL = 1 << 26


def weighted_by_draws(examples: PlanInput, mix: MixInput) -> PlanInput:
    """Returns the examples with each length counted as often as the mix draws it, on average over its weights."""
    counts = np.ones(len(examples.lengths), np.int64)
    for part, chance in zip(mix.parts, np.mean(list(mix.chances.values()), axis=0).tolist(), strict=True):
        drawn = np.rint(part.counts * (chance / max(len(part), 1) * _WEIGHTED_TOTAL)).astype(np.int64)
        counts[np.searchsorted(examples.lengths, part.lengths)] += drawn
    return dataclasses.replace(examples, counts=counts)


def earlier_shapes(examples: PlanInput, mix: MixInput, rows_for: Callable[[int, int], int]) -> list[Shape] | None:
    """Returns the shapes of the saved state that a Mix goes on from, or None if there are none.

    Each corpus's saved place is a place in those buckets, so they must stay. The last grows if an example is now
    longer. `rows_for` gives a bucket's rows from its length and the rows that it had.
    """
    if not mix.start or not mix.start.record or not mix.start.record["layout"]:
        return None
    layout = mix.start.record["layout"]
    shapes = [Shape(*shape) for shape in layout["shapes"]]
    has_other_unit = (layout["rate"], layout["unit"]) != (examples.sample_rate, examples.unit)
    lacks_tokens = shapes[0].tokens is not None and not examples.tokens
    if has_other_unit or lacks_tokens:
        raise GrainspeechError("start_state: the fields give other lengths than before. Pass start_step instead.")
    longest = max(shapes[-1].length, int(examples.lengths[-1]))
    lengths = [longest if shape.length == shapes[-1].length else shape.length for shape in shapes]
    return [
        Shape(rows_for(length, shape.rows), length, shape.tokens) for shape, length in zip(shapes, lengths, strict=True)
    ]


class BucketMix(MixPlan):
    """A plan for a Mix in which each batch is of one bucket, and has rows of any corpus.

    Shapes of one length follow each other, and share the examples of that length by their tokens.
    """

    stored_name = frozen.BUCKET_MIX_PLAN

    def __init__(self, examples: PlanInput, mix: MixInput, shapes: list[Shape], seed: int, is_shuffled: bool) -> None:
        super().__init__(mix, seed, is_shuffled)
        self._shapes = list(shapes)
        self._members = dict[tuple[int, int], Bitmap]()  # by bucket and corpus, where buckets share a length
        self._unseen: dict[tuple[int, int], Bitmap] = {}  # likewise, the places that are left of a first pass
        lengths = sorted({shape.length for shape in shapes})

        def up_to_edges(part: PlanInput, values: Indices) -> Indices:
            """Sums a value for each of a corpus's distinct lengths, up to 0 and up to each of `lengths`."""
            sums = np.append(0, np.cumsum(values))
            return sums[np.searchsorted(part.lengths, [0, *lengths], side="right")]

        # A group is the buckets of one length. Indexed by `groups`, an array becomes (buckets, corpora).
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
        self._start_dealing(sizes, [shape.rows for shape in shapes], layout=layout)
        if self._unseen and self.record and mix.plain:
            self.record["plain_state"] = mix.plain.state
            self.checksum = hash_texts(self.checksum, *(left.bits.tobytes().hex() for left in self._unseen.values()))
        rows = self._deal.drawn(self.steps).sum(axis=1).tolist()
        counted = zip(self._shapes, rows, sizes.sum(axis=1), strict=True)
        self.steps_by_shape = {shape: count // shape.rows for shape, count, is_used in counted if is_used}

    def _drawn_before(self, items: Indices, step: int) -> Indices:
        """A corpus that was loaded alone has, as its first pass, just the examples that were left of its epoch."""
        if self.stored_name != frozen.BUCKET_MIX_PLAN:  # a subclass, which has orders of its own
            return super()._drawn_before(items, step)
        drawn = self._drawn_in_saved(items, step) if self._saved else np.zeros_like(items)
        plain = self._mix.plain
        if plain is None or (drawn[:, plain.part] >= items[:, plain.part]).all():
            return drawn
        corpus = plain.part
        is_unseen = plain.find_unseen()
        for bucket, size in enumerate(items[:, corpus].tolist()):
            if size:
                unseen = Bitmap(Bitmap.pack([is_unseen[self._own_indices(bucket, corpus, np.arange(size))]]))
                self._unseen[bucket, corpus] = unseen
                drawn[bucket, corpus] = max(drawn[bucket, corpus], size - len(unseen))
        return drawn

    def _own_indices(self, bucket: int, corpus: int, places: Indices) -> Indices:
        """Returns a corpus's own indices of the examples at these places in a bucket."""
        members = self._members.get((bucket, corpus))
        ranks = self._first_ranks[bucket, corpus] + (places if members is None else members.select(places))
        return self._parts[corpus].at_ranks(ranks)

    def _share_by_tokens(self, groups: Indices, sizes: Indices) -> None:
        """Divides each group's examples among its buckets by their token counts, and corrects `sizes` in place."""
        for corpus, part in enumerate(self._parts):
            if not len(part):
                continue
            tokens = tokens_by_rank(part)
            for _, listed in itertools.groupby(range(len(groups)), key=lambda bucket: groups[bucket]):
                buckets = list(listed)
                first = self._first_ranks[buckets[0], corpus]
                counts = tokens[first : first + sizes[buckets[0], corpus]]
                # The group's last bucket grows to hold the example with the most tokens.
                last = self._shapes[buckets[-1]]
                self._shapes[buckets[-1]] = last._replace(tokens=max(last.tokens or 0, int(counts.max(initial=0))))
                places = np.searchsorted([self._shapes[bucket].tokens or 0 for bucket in buckets], counts)
                for place, bucket in enumerate(buckets):
                    self._members[bucket, corpus] = Bitmap(Bitmap.pack([places == place]))
                    sizes[bucket, corpus] = len(self._members[bucket, corpus])

    def totals(self, steps: int) -> tuple[Indices, NDArray[np.float64]]:
        drawn = self._deal.drawn(steps)
        return drawn.sum(axis=0), (drawn * self._mean_lengths).sum(axis=0)

    def batch(self, epoch: int, step: int) -> PlannedBatch:
        dealt = self._deal.step(epoch * self.steps + step)
        bucket = dealt.bucket
        shape = self._shapes[bucket]

        def pick(positions: Indices) -> PlannedRows:
            corpora, turns = dealt.at(positions)
            sizes = self._deal.items[bucket, corpora]
            passes, turns = np.divmod(turns, sizes)
            corpus_keys = subkey(make_key(self._seed, "mix", bucket), self._key_numbers[corpora])
            # These start as places within the bucket, and become indices one corpus at a time.
            indices = permute_each(turns, sizes, subkey(corpus_keys, passes))
            for corpus in set(corpora.tolist()):
                is_own = corpora == corpus
                unseen = self._unseen.get((bucket, corpus))
                if unseen is not None and (is_left := is_own & (passes == 0)).any():
                    counts = np.full(is_left.sum(), len(unseen))
                    nth = turns[is_left] - (sizes[is_left] - counts)  # the examples that were seen count as drawn
                    indices[is_left] = unseen.select(permute_each(nth, counts, corpus_keys[is_left]))
                indices[is_own] = self._first_indices[corpus] + self._own_indices(bucket, corpus, indices[is_own])
            most_rows = max(shape.rows for shape in self._shapes)
            return plain_rows(indices, draws=step * most_rows + positions)

        return PlannedBatch(shape, shape.rows, pick)
