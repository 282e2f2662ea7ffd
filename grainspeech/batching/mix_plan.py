"""What the plans of a Mix have in common, and the one that suits any batching."""

import json
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.base import frozen
from grainspeech.base.errors import GrainspeechError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.base.keyed import make_key
from grainspeech.batching.base import Indices, MixInput, Plan, PlanInput, PlannedBatch, PlannedRows, Shape
from grainspeech.batching.calendar import Calendar
from grainspeech.batching.dealing import Deal

_MOST_ROWS = 1 << 20  # of a batch, for keying draws


def _match_corpora(identities: list[str], saved: list[str]) -> dict[int, int]:
    """Maps the place of each corpus that a saved Mix also had to its place there. Repeats are matched in order."""
    unmatched = dict(enumerate(saved))
    places = {}
    for part, identity in enumerate(identities):
        place = next((place for place, other in unmatched.items() if other == identity), None)
        if place is not None:
            places[part] = place
            del unmatched[place]
    return places


class MixPlan(Plan):
    """The base of plans that draw from several corpora by weight.

    An epoch draws as many examples as the corpora have. Each corpus has its own shuffled passes.

    `record` goes into a loader's state. From it and a step, a plan for other corpora or weights works out where each
    corpus had got to.
    """

    is_a_cover = False
    stored_name: str  # in a loader's state

    def __init__(self, mix: MixInput, seed: int, is_shuffled: bool) -> None:
        self._mix = mix
        self._parts = mix.parts
        self._seed = seed
        self._is_shuffled = is_shuffled
        self._first_indices = np.cumsum([0, *map(len, mix.parts)])  # of each corpus in the whole Mix
        self._saved = mix.start.record if mix.start else None
        if self._saved and (self._saved["seed"], self._saved["plan"]) != (seed, self.stored_name):
            raise GrainspeechError(
                "start_state: a Mix can keep its places only with the same seed and kind of batching."
            )
        self._saved_places = _match_corpora(mix.identities, self._saved["corpora"] if self._saved else [])
        # A corpus's orders are keyed by the number that it had when it came. A new one gets a number never used.
        self._used_numbers = self._saved["used"] if self._saved else 0
        numbers = []
        for part in range(len(self._parts)):
            if self._saved and part in self._saved_places:
                numbers.append(self._saved["numbers"][self._saved_places[part]])
            else:
                numbers.append(self._used_numbers)
                self._used_numbers += 1
        self._key_numbers = np.array(numbers)

    def _part_seed(self, part: int) -> int:
        """Returns the seed for one corpus's own orders."""
        return make_key(self._seed, "corpus", int(self._key_numbers[part])) % 2**31

    def _start_dealing(
        self, items: Any, rows: list[int], examples: list[int] | None = None, layout: Any = None
    ) -> None:
        """Makes the deal, and from it `steps`, `record` and `checksum`. Each subclass calls it once.

        `items`, `rows` and `examples` are as for `Deal`. `layout` is whatever else a later plan needs in order to cut
        the same.
        """
        items = np.array(items, np.int64)
        start = self._mix.start
        drawn = self._drawn_before(items, start.step).tolist() if start else None
        chances = [[step, list(shares)] for step, shares in sorted(self._mix.chances.items())]
        examples = examples or list(map(len, self._parts))
        self._deal = Deal(
            items.tolist(), examples, rows, chances, self._seed, self._is_shuffled, start.step if start else 0, drawn
        )
        self.steps = self._deal.steps_for(int(self._first_indices[-1]))
        self.record = {
            "plan": self.stored_name,
            "seed": self._seed,
            "corpora": self._mix.identities,
            "numbers": self._key_numbers.tolist(),
            "used": self._used_numbers,
            "layout": layout,
            "deal": self._deal.arguments,
        }
        if start:
            self.checksum = hash_texts(
                json.dumps([start.step, drawn, self.record["numbers"], layout, self._is_shuffled])
            )
        elif self._is_shuffled:
            self.checksum = "shuffled"

    def _drawn_before(self, items: Indices, step: int) -> Indices:
        """Returns the items of each bucket and corpus that count as drawn when this plan takes over at `step`."""
        if self._saved:
            return self._drawn_in_saved(items, step)
        warnings.warn(
            "start_state: the run goes on from that step, but the corpus begins a new pass. One that was loaded alone "
            "keeps its place only with Buckets and Fixed, without runs.",
            stacklevel=1,
        )
        return np.zeros_like(items)

    def _drawn_in_saved(self, items: Indices, step: int) -> Indices:
        """Returns the items of each bucket and corpus that the saved Mix had drawn before `step`."""
        assert self._saved
        saved = Deal.from_state(self._saved["deal"])
        drawn = np.zeros_like(items)
        if not self._saved_places:
            raise GrainspeechError("start_state: this Mix has none of that state's corpora. Pass start_step instead.")
        before = saved.drawn(step)
        for part, place in self._saved_places.items():
            if not np.array_equal(saved.items[:, place], items[:, part]):
                raise GrainspeechError(
                    f"start_state: corpus {part} of the Mix falls into other buckets or rows than before, so it cannot "
                    "keep its place. Keep the fields and the batching as they were, or pass start_step instead."
                )
            drawn[:, part] = before[:, place]
        return drawn

    def totals(self, steps: int) -> tuple[Indices, NDArray[np.float64]]:
        """Returns how many examples of each corpus the first `steps` draw, and their expected total length."""
        passes = self._deal.drawn(steps).sum(axis=0) / np.maximum(self._deal.items.sum(axis=0), 1)
        lengths = [int(part.lengths @ part.counts) for part in self._parts]
        return np.rint(passes * self._deal.arguments["examples"]).astype(np.int64), passes * lengths


class WholeBatchMix(MixPlan):
    """A plan for a Mix in which each corpus is batched by itself, and the steps are dealt to the corpora."""

    stored_name = frozen.WHOLE_BATCH_MIX_PLAN

    def __init__(self, mix: MixInput, seed: int, plan_of: Callable[[PlanInput, int], Plan]) -> None:
        super().__init__(mix, seed, is_shuffled=mix.order != "even")
        self._plans = {
            number: plan_of(part, self._part_seed(number)) for number, part in enumerate(self._parts) if len(part)
        }
        self._calendars = {number: Calendar(plan) for number, plan in self._plans.items()}
        steps = [self._plans[part].steps if part in self._plans else 0 for part in range(len(self._parts))]
        examples = [
            self._plans[part].examples_in_epoch(len(self._parts[part])) if count else 0
            for part, count in enumerate(steps)
        ]
        self._start_dealing([steps], rows=[1], examples=examples)  # one bucket, whose items are whole batches
        self.is_static = all(plan.is_static for plan in self._plans.values())
        self.dropped = np.concatenate([self._first_indices[part] + plan.dropped for part, plan in self._plans.items()])
        self.checksum = hash_texts(self.checksum, *(plan.checksum for plan in self._plans.values()))
        passes = self._deal.drawn(self.steps)[0] / np.maximum(steps, 1)
        shapes = dict[Shape, int]()
        for part, plan in self._plans.items():
            for shape, count in plan.steps_by_shape.items():
                shapes[shape] = shapes.get(shape, 0) + round(count * passes[part])
        self.steps_by_shape = dict(sorted(shapes.items(), key=lambda item: (item[0].length, item[0].rows)))

    def batch(self, epoch: int, step: int) -> PlannedBatch:
        dealt = self._deal.step(epoch * self.steps + step)
        corpora, turns = dealt.at(np.zeros(1, np.int64))
        part = int(corpora[0])
        own_epoch, own_step = self._calendars[part].locate(int(turns[0]))
        batch = self._plans[part].batch(own_epoch, own_step)

        def pick(positions: Indices) -> PlannedRows:
            rows = batch.pick(positions)
            return rows._replace(indices=self._first_indices[part] + rows.indices, draws=step * _MOST_ROWS + positions)

        return batch._replace(pick=pick)
