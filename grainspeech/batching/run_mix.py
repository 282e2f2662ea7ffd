"""The plan of a Mix in runs. It deals runs to the corpora, where `BucketMix` deals examples.

All rows of a bucket begin their runs in the same turn. A *round* is the turns that those runs last.
"""

from typing import Any, NamedTuple

import numpy as np

from grainspeech.base import frozen
from grainspeech.base.keyed import Permutation, make_key
from grainspeech.batching.base import Indices, MixInput, PlanInput, PlannedBatch, PlannedRuns, Shape, plain_rows
from grainspeech.batching.bucket_mix import BucketMix
from grainspeech.batching.dealing import Deal, DealtStep
from grainspeech.batching.runs import in_stored_order, shuffle_runs


class _Opening(NamedTuple):
    """How far each bucket has got when a phase of the deal begins."""

    turns: Indices
    rounds: Indices  # that have begun, and so keep the weights of an earlier phase
    items: Indices  # (buckets, corpora): in those rounds


class RunDeal(Deal):
    """A deal in which a row stays with one corpus for a round. New weights hold from each bucket's next round."""

    def __init__(self, run_length: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._run_length = run_length
        self._openings: list[_Opening] = []
        turns = np.zeros(len(self._rows), np.int64)
        for number, phase in enumerate(self._phases):
            if number:
                previous = self._phases[number - 1]
                turns = turns + previous.buckets.dealt(phase.start - previous.start)
            rounds = -(-turns // run_length)
            if not number or (self.arguments["drawn"] and phase.start == self.arguments["start"]):
                turns = rounds * run_length  # it takes over from another deal, with new runs
                items = phase.before
            else:
                items = np.stack([self._items_before(number - 1, *listed) for listed in enumerate(rounds.tolist())])
            self._openings.append(_Opening(turns, rounds, items))

    def _turns_before(self, step: int) -> tuple[int, Indices]:
        """Returns a step's phase, and how many turns each bucket has had before that step."""
        number = self._phase_number(step)
        phase = self._phases[number]
        return number, self._openings[number].turns + phase.buckets.dealt(step - phase.start)

    def _phase_of_round(self, latest: int, bucket: int, round_number: int) -> int:
        while self._openings[latest].rounds[bucket] > round_number:
            latest -= 1
        return latest

    def _items_before(self, phase: int, bucket: int, round_number: int) -> Indices:
        """Returns each corpus's items in a bucket's earlier rounds."""
        opening = self._openings[phase]
        runs = int((round_number - opening.rounds[bucket]) * self._rows[bucket])
        return opening.items[bucket] + self._run_length * self._phases[phase].corpora[bucket].dealt(runs)

    def finished(self, step: int) -> Indices:
        """Returns the items of the rounds that ended before this step, as (buckets, corpora)."""
        latest, turns = self._turns_before(step)
        rounds = enumerate((turns // self._run_length).tolist())
        return np.stack([self._items_before(self._phase_of_round(latest, *each), *each) for each in rounds])

    def round_at(self, step: int) -> tuple[int, DealtStep]:
        """Returns a step's turn, and the runs of its round. Their `firsts` count runs."""
        latest, turns = self._turns_before(step)
        phase = self._phases[latest]
        turns_after = self._openings[latest].turns + phase.buckets.dealt(step + 1 - phase.start)
        bucket = int((turns_after - turns).argmax())
        turn = int(turns[bucket])
        round_number = turn // self._run_length
        dealing = self._phase_of_round(latest, bucket, round_number)
        before = self._items_before(dealing, bucket, round_number) // self._run_length
        after = self._items_before(dealing, bucket, round_number + 1) // self._run_length
        order = Permutation(int(self._rows[bucket]), make_key(self._seed, bucket, round_number, "runs"))
        return turn, DealtStep(bucket, order, before, after - before)


class RunMix(BucketMix):
    """A plan for a Mix in which each row of a bucket plays runs, each of one corpus."""

    def __init__(
        self, examples: PlanInput, mix: MixInput, shapes: list[Shape], seed: int, is_shuffled: bool, run_length: int
    ) -> None:
        self.run_length: int = run_length
        self.stored_name = f"{frozen.RUN_MIX_PLAN}({run_length})"
        super().__init__(examples, mix, shapes, seed, is_shuffled)
        self._stored = [
            in_stored_order(part, [*self._first_ranks[:, corpus].tolist(), len(part)])
            for corpus, part in enumerate(self._parts)
        ]

    def _make_deal(self, *arguments: Any) -> Deal:
        return RunDeal(self.run_length, *arguments)

    def _kept_places(self, saved: Deal, step: int) -> Indices:
        """The runs that were under way begin again, so that none of their examples is passed over."""
        assert isinstance(saved, RunDeal)
        return saved.finished(step)

    def batch(self, epoch: int, step: int) -> PlannedBatch:
        assert isinstance(self._deal, RunDeal)
        turn, dealt = self._deal.round_at(epoch * self.steps + step)
        shape = self._shapes[dealt.bucket]
        first_turn = turn - turn % self.run_length
        most_rows = max(shape.rows for shape in self._shapes)

        def indices_at(positions: Indices, turns: Any) -> Indices:
            corpora, runs = dealt.at(positions)
            items = runs * self.run_length + (turns - first_turn)
            indices = np.zeros(len(positions), np.int64)
            for corpus in set(corpora.tolist()):
                indices[corpora == corpus] = self._indices_of(dealt.bucket, corpus, items[corpora == corpus])
            return indices

        def bounds(positions: Indices) -> tuple[Indices, Indices]:
            return np.full(len(positions), first_turn), np.full(len(positions), first_turn + self.run_length)

        return PlannedBatch(
            shape,
            shape.rows,
            lambda positions: plain_rows(indices_at(positions, turn), draws=step * most_rows + positions),
            PlannedRuns(dealt.bucket, turn, bounds, indices_at),
        )

    def _indices_of(self, bucket: int, corpus: int, items: Indices) -> Indices:
        """Returns the examples at these places of a corpus's endless passes over one bucket."""
        size = int(self._deal.items[bucket, corpus])
        passes, places = np.divmod(items, size)
        for number in set(passes.tolist()):
            key = make_key(self._seed, "mix runs", bucket, int(self._key_numbers[corpus]), number)
            head = min(-number * size % self.run_length, size)  # completes the run in which the last pass ended
            places[passes == number] = shuffle_runs(places[passes == number], size, self.run_length, key, head)
        return self._first_indices[corpus] + self._stored[corpus][self._first_ranks[bucket, corpus] + places]
