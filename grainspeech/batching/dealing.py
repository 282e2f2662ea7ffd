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
from grainspeech.batching.base import Indices, ceil_div

_WHOLE = 2**40  # a share is so many parts of this; whole numbers deal alike on every machine
_LEAST_WINDOW = 256  # rows that are shuffled together
_WINDOW_PER_CORPUS = 16  # and at least so many for each corpus


class Dealer:
    """Shares out turns among takers, which are buckets or corpora, in proportion to their weights.

    Each takes its share of what those before it in `order` left.
    """

    def __init__(self, weights: list[float], order: list[int]) -> None:
        self._order = order
        left = np.cumsum([weights[taker] for taker in reversed(order)])[::-1].tolist()
        self._shares = [
            round(weights[taker] / rest * _WHOLE) if rest else 0 for taker, rest in zip(order, left, strict=True)
        ]

    def dealt(self, turns: int) -> Indices:
        """Returns how many of the first `turns` each taker gets."""
        counts = np.zeros(len(self._order), np.int64)
        for taker, share in zip(self._order, self._shares, strict=True):
            taken = (turns * share + _WHOLE // 2) // _WHOLE  # rounded to the nearest
            counts[taker] = taken
            turns -= taken
        return counts


class _Window(NamedTuple):
    """Consecutive turns that are shuffled together."""

    number: int
    before: Indices  # each taker's turns in earlier windows
    takers: Indices  # of each turn


class _ShuffledDealer:
    """A dealer whose turns come in a random order within each window. So no fixed pattern keeps two takers apart."""

    def __init__(self, dealer: Dealer, window: int, key: int) -> None:
        self._dealer = dealer
        self._window_size = window
        self._key = key
        self._latest: _Window | None = None

    def dealt(self, turns: int) -> Indices:
        """Returns how many of the first `turns` each taker gets."""
        number, within = divmod(turns, self._window_size)
        if not within:
            return self._dealer.dealt(turns)
        window = self._latest  # read once, since another thread may replace it
        if window is None or window.number != number:
            window = self._latest = self._shuffled_window(number)
        return window.before + np.bincount(window.takers[:within], minlength=len(window.before))

    def _shuffled_window(self, number: int) -> _Window:
        size = self._window_size
        before = self._dealer.dealt(number * size)
        counts = self._dealer.dealt((number + 1) * size) - before
        takers = np.repeat(np.arange(len(before)), counts)
        order = Permutation(size, make_key(self._key, number)).take(np.arange(size))
        return _Window(number, before, takers[order])


class _Phase(NamedTuple):
    """A stretch of steps, from `start`, over which the weights stay the same."""

    start: int
    buckets: Dealer
    corpora: list[Dealer | _ShuffledDealer]  # for each bucket
    before: Indices  # (buckets, corpora): items drawn earlier
    examples_per_step: float


class Deal:
    """The schedule of a Mix: the bucket of every step, and the corpus of each of its rows.

    Its `arguments` are plain JSON, so that a loader's state can hold them.
    """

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
        """Works out a phase for each change of the weights.

        Args:
          items: (buckets, corpora): the items in one pass over a corpus.
          examples: Those in one pass over each corpus.
          rows: The items in one step of each bucket.
          chances: Pairs of a first step and each corpus's share of the examples from then on.
          seed: Keys every random order.
          is_shuffled: Whether the corpora take their turns in a random order, and not in a fixed pattern.
          start: The step at which it takes over from another deal.
          drawn: (buckets, corpora): the items that count as drawn before `start`.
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
        last_change = max(step for step in changes if step <= start)
        changes.setdefault(start, changes[last_change])  # so that a phase begins at `start`
        for step, shares in sorted(changes.items()):
            if drawn and step == start:
                before = np.array(drawn)
            elif self._phases:
                before = self.drawn(step)
            else:
                before = np.zeros_like(self.items)
            self._phases.append(self._make_phase(step, np.array(shares), before))

    def _make_phase(self, start: int, chances: NDArray[np.float64], before: Indices) -> _Phase:
        rates = self.items * (chances / self._examples)  # (buckets, corpora): items for each example that is drawn
        frequencies = rates.sum(axis=1) / self._rows  # steps of each bucket, for each example that is drawn
        # The first to be dealt to is the most exact, so that is the bucket with the most rows, and the rarest corpus.
        buckets = Dealer(frequencies.tolist(), np.argsort(-self._rows, kind="stable").tolist())
        corpora: list[Any] = [Dealer(rate.tolist(), np.argsort(rate, kind="stable").tolist()) for rate in rates]
        if self._is_shuffled:
            least = max(_LEAST_WINDOW, _WINDOW_PER_CORPUS * len(chances))
            corpora = [
                _ShuffledDealer(dealer, ceil_div(least, rows) * rows, make_key(self._seed, "turns", start, bucket))
                for bucket, (dealer, rows) in enumerate(zip(corpora, self._rows.tolist(), strict=True))
            ]
        return _Phase(start, buckets, corpora, before, 1 / float(frequencies.sum()))

    def _phase_number(self, step: int) -> int:
        return bisect.bisect_right(self._phases, step, key=lambda phase: phase.start) - 1

    def _phase_at(self, step: int) -> _Phase:
        return self._phases[self._phase_number(step)]

    def steps_for(self, examples: int) -> int:
        """Returns the steps that it takes to draw so many examples, at the first weights."""
        return math.ceil(examples / self._phases[0].examples_per_step - 1e-6)

    def drawn(self, step: int) -> Indices:
        """Returns how many items were drawn before this step, as (buckets, corpora)."""
        phase = self._phase_at(step)
        rows = (phase.buckets.dealt(step - phase.start) * self._rows).tolist()
        return phase.before + np.stack([dealer.dealt(count) for dealer, count in zip(phase.corpora, rows, strict=True)])

    def step(self, step: int) -> "DealtStep":
        """Works out which bucket a step is of, and how many of its rows each corpus has."""
        phase = self._phase_at(step)
        steps_before = phase.buckets.dealt(step - phase.start)
        steps_after = phase.buckets.dealt(step - phase.start + 1)
        bucket = int((steps_after - steps_before).argmax())
        rows = int(self._rows[bucket])
        first_row = int(steps_before[bucket]) * rows
        items_before = phase.corpora[bucket].dealt(first_row)
        items_after = phase.corpora[bucket].dealt(first_row + rows)
        order = Permutation(rows, make_key(self._seed, step, "rows"))
        return DealtStep(bucket, order, phase.before[bucket] + items_before, items_after - items_before)


class DealtStep(NamedTuple):
    """One step of a deal: its bucket, and the items that fill its rows."""

    bucket: int
    order: Permutation  # of the rows, so that each host's slice is a mix too
    firsts: Indices  # of each corpus, how many items of the bucket were drawn before
    counts: Indices  # of each corpus, how many rows it has in this step

    def at(self, positions: Indices) -> tuple[Indices, Indices]:
        """Returns the corpus of each of these rows, and how many of its items in the bucket were drawn before."""
        places = self.order.take(positions)
        stops = np.cumsum(self.counts)
        corpora = np.searchsorted(stops, places, side="right")
        starts = stops - self.counts
        return corpora, self.firsts[corpora] + (places - starts[corpora])
