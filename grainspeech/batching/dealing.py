"""An endless draw from several corpora, in which any step can be worked out directly.

Steps are dealt out to buckets, and each bucket's rows to the corpora, in fixed proportions and as evenly as whole
numbers allow. So how much of everything came before a step is a closed formula, and the shares hold over any stretch of
steps. What a corpus has in a bucket are its *items*: examples, packed rows or whole batches.
"""

import bisect
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.base import frozen
from grainspeech.base.keyed import Permutation, make_key
from grainspeech.batching.base import Indices

_PRECISION = 40  # bits of a share; whole numbers deal alike on every machine
_LEAST_WINDOW, _WINDOW_FOR_EACH = 256, 16  # rows that are shuffled together: in all, and for each corpus


class _Dealer:
    """Deals turns in proportion to weights. Each takes its share of what those before it in `order` left."""

    def __init__(self, weights: list[float], order: list[int]) -> None:
        self._order = order
        left = np.cumsum([weights[taker] for taker in reversed(order)])[::-1].tolist()
        self._shares = [
            round(weights[taker] / rest * 2**_PRECISION) if rest else 0 for taker, rest in zip(order, left, strict=True)
        ]

    def dealt(self, turns: int) -> Indices:
        counts = np.zeros(len(self._order), np.int64)
        for taker, share in zip(self._order, self._shares, strict=True):
            counts[taker] = taken = (turns * share + 2 ** (_PRECISION - 1)) >> _PRECISION
            turns -= taken
        return counts


class _Shuffler:
    """A dealer's turns, in a random order within each window of them. So no fixed pattern keeps two takers apart."""

    def __init__(self, dealer: _Dealer, window: int, key: int) -> None:
        self._dealer, self._window, self._key = dealer, window, key
        self._latest: tuple[int, Indices, Indices] | None = None  # a window, what came before it, and its takers

    def dealt(self, turns: int) -> Indices:
        number, within = divmod(turns, self._window)
        if not within:
            return self._dealer.dealt(turns)
        if (latest := self._latest) is None or latest[0] != number:
            before = self._dealer.dealt(number * self._window)
            takers = np.repeat(np.arange(len(before)), self._dealer.dealt((number + 1) * self._window) - before)
            order = Permutation(self._window, make_key(self._key, number)).take(np.arange(self._window))
            self._latest = latest = number, before, takers[order]
        return latest[1] + np.bincount(latest[2][:within], minlength=len(latest[1]))


class _Phase(NamedTuple):
    start: int
    buckets: _Dealer
    corpora: list[_Dealer | _Shuffler]  # for each bucket
    before: Indices  # (buckets, corpora): items drawn earlier
    examples_per_step: float


class Deal:
    """Its `arguments` are plain JSON, so that a loader's state can hold them."""

    def __init__(
        self,
        items: list[list[int]],
        examples: list[int],
        rows: list[int],
        chances: list[Any],
        seed: int,
        is_shuffled: bool,
        start: int = 0,
        drawn: list[list[int]] | None = None,
    ) -> None:
        """A pass over a corpus has `items` in each bucket, and so many `examples`. `chances` pairs steps with shares.

        With `drawn`, so many items count as drawn before the step `start`.
        """
        arguments = items, examples, rows, chances, seed, is_shuffled, start, drawn
        self.arguments: dict[str, Any] = dict(zip(frozen.DEAL_ARGUMENTS, arguments, strict=True))
        self.items = np.array(items, np.int64)
        self._rows = np.array(rows)
        self._seed = seed
        self._examples = np.maximum(examples, 1)
        self._is_shuffled = is_shuffled
        self._phases: list[_Phase] = []
        changes = dict(map(tuple, chances))
        changes.setdefault(start, changes[max(step for step in changes if step <= start)])
        for step, shares in sorted(changes.items()):
            before = self.drawn(step) if self._phases else np.zeros_like(self.items)
            self._phases.append(
                self._phase(step, np.array(shares), np.array(drawn) if drawn and step == start else before)
            )

    @classmethod
    def from_state(cls, arguments: dict[str, Any]) -> "Deal":
        return cls(*(arguments[name] for name in frozen.DEAL_ARGUMENTS))

    def _phase(self, start: int, chances: NDArray[np.float64], before: Indices) -> _Phase:
        rates = self.items * (chances / self._examples)
        frequencies = rates.sum(axis=1) / self._rows
        # The first to be dealt to is the most exact, so that is the bucket with the most rows, and the rarest corpus.
        buckets = _Dealer(frequencies.tolist(), np.argsort(-self._rows, kind="stable").tolist())
        corpora: list[Any] = [_Dealer(rate.tolist(), np.argsort(rate, kind="stable").tolist()) for rate in rates]
        if self._is_shuffled:
            least = max(_LEAST_WINDOW, _WINDOW_FOR_EACH * len(chances))
            corpora = [
                _Shuffler(dealer, -(-least // rows) * rows, make_key(self._seed, "turns", start, bucket))
                for bucket, (dealer, rows) in enumerate(zip(corpora, self._rows.tolist(), strict=True))
            ]
        return _Phase(start, buckets, corpora, before, 1 / float(frequencies.sum()))

    def _phase_at(self, step: int) -> _Phase:
        return self._phases[bisect.bisect_right(self._phases, step, key=lambda phase: phase.start) - 1]

    def steps_for(self, examples: int) -> int:
        """By the first weights."""
        return math.ceil(examples / self._phases[0].examples_per_step - 1e-6)

    def drawn(self, step: int) -> Indices:
        """(buckets, corpora): the items before this step."""
        phase = self._phase_at(step)
        rows = (phase.buckets.dealt(step - phase.start) * self._rows).tolist()
        return phase.before + np.stack([dealer.dealt(count) for dealer, count in zip(phase.corpora, rows, strict=True)])

    def step(self, step: int) -> "DealtStep":
        phase = self._phase_at(step)
        earlier, after = (phase.buckets.dealt(step - phase.start + more) for more in (0, 1))
        bucket = int((after - earlier).argmax())
        rows = int(self._rows[bucket])
        dealer = phase.corpora[bucket]
        begins, ends = (dealer.dealt((int(earlier[bucket]) + more) * rows) for more in (0, 1))
        return DealtStep(
            bucket, Permutation(rows, make_key(self._seed, step, "rows")), phase.before[bucket] + begins, ends - begins
        )


class DealtStep(NamedTuple):
    bucket: int
    order: Permutation  # of the rows, so that each host's slice is a mix too
    firsts: Indices  # of each corpus, how many items of the bucket were drawn before
    counts: Indices

    def at(self, positions: Indices) -> tuple[Indices, Indices]:
        """Each row's corpus, and how many of its items were drawn before."""
        places = self.order.take(positions)
        stops = np.cumsum(self.counts)
        corpora = np.searchsorted(stops, places, side="right")
        return corpora, (self.firsts + self.counts - stops)[corpora] + places
