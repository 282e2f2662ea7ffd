"""An endless draw from several corpora, in which any step can be worked out directly.

Steps are dealt out to the buckets, and each bucket's rows to the corpora, in fixed proportions and as evenly as
whole numbers allow. So how much of everything came before a step is a closed formula, and the shares hold over any
stretch of steps. Each corpus has its own shuffled passes over its part of each bucket.
"""

import bisect
import dataclasses
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.batching.base import Examples, Indices, Plan, PlannedBatch, Rows, Shape, plain_rows
from grainspeech.keyed import Permutation, make_key, permute_each, subkey

_PRECISION = 40  # bits of a share; whole numbers deal alike on every machine
_WEIGHTED_TOTAL = 1 << 26


class _Dealer:
    """Deals turns in proportion to weights. Each takes its share of what those before it in `order` left."""

    def __init__(self, weights: list[float], order: list[int]) -> None:
        self._order, left = order, np.cumsum([weights[taker] for taker in reversed(order)])[::-1].tolist()
        self._shares = [
            round(weights[taker] / rest * 2**_PRECISION) if rest else 0 for taker, rest in zip(order, left, strict=True)
        ]

    def dealt(self, turns: int) -> Indices:
        counts = np.zeros(len(self._order), np.int64)
        for taker, share in zip(self._order, self._shares, strict=True):
            counts[taker] = own = (turns * share + 2 ** (_PRECISION - 1)) >> _PRECISION
            turns -= own
        return counts


class _Phase(NamedTuple):
    start: int
    buckets: _Dealer
    corpora: list[_Dealer]  # for each bucket
    before: Indices  # (buckets, corpora): rows drawn in earlier phases
    frequencies: NDArray[np.float64]  # of the buckets


def weighted(examples: Examples) -> Examples:
    """With each length counted as often as the mix draws it, on average over its weights."""
    assert examples.mixture
    parts, phases = examples.mixture
    counts = np.ones(len(examples.lengths), np.int64)
    for part, chance in zip(parts, np.mean(list(phases.values()), axis=0).tolist(), strict=True):
        drawn = np.rint(part.counts * (chance / len(part) * _WEIGHTED_TOTAL)).astype(np.int64)
        counts[np.searchsorted(examples.lengths, part.lengths)] += drawn
    return dataclasses.replace(examples, counts=counts)


class MixPlan(Plan):
    """An epoch has as many rows as the corpora have examples."""

    is_a_cover = False

    def __init__(self, examples: Examples, shapes: list[Shape], seed: int) -> None:
        assert examples.mixture
        (self._parts, chances), self._shapes, self._seed = examples.mixture, shapes, seed
        self._rows, edges = np.array([shape.rows for shape in shapes]), [0, *(shape.length for shape in shapes)]

        def up_to_edges(part: Examples, values: Indices) -> Indices:
            return np.append(0, np.cumsum(values))[np.searchsorted(part.lengths, edges, side="right")]

        self._firsts = np.array([up_to_edges(part, part.counts) for part in self._parts]).T
        self._sizes = np.diff(self._firsts, axis=0)
        self._samples = np.diff([up_to_edges(part, part.counts * part.lengths) for part in self._parts]).T
        self._phases: list[_Phase] = []
        for start, chance in sorted(chances.items()):
            self._phases.append(self._phase(start, np.array(chance)))
        steps = math.ceil(len(examples) / float(self._phases[0].frequencies @ self._rows) - 1e-6)
        self.steps_by_shape = dict.fromkeys(shapes, 0)
        for shape, rows in zip(shapes, self.drawn(steps).sum(axis=1).tolist(), strict=True):
            self.steps_by_shape[shape] += rows // shape.rows

    def _phase(self, start: int, chances: NDArray[np.float64]) -> _Phase:
        rates = self._sizes * (chances / self._sizes.sum(axis=0))
        frequencies = rates.sum(axis=1) / self._rows
        # The first to be dealt to is the most exact, so that is the bucket with the most rows, and the rarest corpus.
        buckets = _Dealer(frequencies.tolist(), np.argsort(-self._rows, kind="stable").tolist())
        corpora = [_Dealer(own.tolist(), np.argsort(own, kind="stable").tolist()) for own in rates]
        before = self.drawn(start) if self._phases else np.zeros_like(self._sizes)
        return _Phase(start, buckets, corpora, before, frequencies / frequencies.sum())

    def _phase_at(self, step: int) -> _Phase:
        return self._phases[bisect.bisect_right(self._phases, step, key=lambda phase: phase.start) - 1]

    def drawn(self, step: int) -> Indices:
        """(buckets, corpora): the rows before this step."""
        phase = self._phase_at(step)
        rows = (phase.buckets.dealt(step - phase.start) * self._rows).tolist()
        return phase.before + np.stack([dealer.dealt(count) for dealer, count in zip(phase.corpora, rows, strict=True)])

    def totals(self, steps: int) -> tuple[Indices, NDArray[np.float64]]:
        """Each corpus's rows and expected samples in the first steps."""
        drawn = self.drawn(steps)
        return drawn.sum(axis=0), (drawn * (self._samples / np.maximum(self._sizes, 1))).sum(axis=0)

    def batch(self, epoch: int, step: int) -> PlannedBatch:
        overall = epoch * self.steps + step
        phase = self._phase_at(overall)
        earlier, after = (phase.buckets.dealt(overall - phase.start + more) for more in (0, 1))
        bucket = int((after - earlier).argmax())
        shape, dealer = self._shapes[bucket], phase.corpora[bucket]
        begins, ends = (dealer.dealt((int(earlier[bucket]) + more) * shape.rows) for more in (0, 1))

        def pick(positions: Indices) -> Rows:
            # Shuffled, so that each host's slice is a mix too.
            places, stops = (
                Permutation(shape.rows, make_key(self._seed, overall, "rows")).take(positions),
                np.cumsum(ends - begins),
            )
            corpora = np.searchsorted(stops, places, side="right")
            sizes = self._sizes[bucket, corpora]
            passes, turns = np.divmod((phase.before[bucket] + ends - stops)[corpora] + places, sizes)
            keys = subkey(subkey(make_key(self._seed, "mix", bucket), corpora), passes)
            indices = self._firsts[bucket, corpora] + permute_each(turns, sizes, keys)
            for corpus in set(corpora.tolist()):
                indices[corpora == corpus] = self._parts[corpus].at_ranks(indices[corpora == corpus])
            return plain_rows(indices, step * int(self._rows.max()) + positions)

        return PlannedBatch(shape, shape.rows, pick)
