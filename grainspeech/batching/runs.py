"""Plans in which each row of a bucket plays examples that are stored side by side, so that one request fetches many.

A bucket's examples are listed in the order of storage, that list is cut into *runs*, and the runs are shuffled. A
*turn* counts the steps of one bucket. A row plays one example of a run in each turn:

              turn 0   1    2    3    4    5
      row 0        40   41   42   43 | 8    9
      row 1        10   11 | 72   73   74   75

A host owns rows, and so whole runs. The number of hosts never enters the plan.
"""

import functools
import itertools
from typing import Any

import numpy as np

from grainspeech.base.fingerprints import hash_texts
from grainspeech.base.keyed import Permutation, make_key, permute_near, subkey
from grainspeech.batching.base import Indices, PlanInput, PlannedBatch, PlannedRuns, plain_rows
from grainspeech.batching.bucket_plan import Bucket, BucketPlan
from grainspeech.batching.dealing import Dealer
from grainspeech.store.cache.entries import cached
from grainspeech.store.cache.writer import Writer

_WINDOW = 256  # steps whose buckets are shuffled together
_CHUNK = 1 << 16


def in_stored_order(examples: PlanInput, edges: list[int]) -> Any:
    """Returns a table from ranks to examples, in which those between each two edges are in the order of storage."""

    def make(writer: Writer) -> None:
        for first, stop in itertools.pairwise(edges):
            writer.add("indices", _by_place(examples, first, stop).astype(np.int32))

    key = examples.ranks_key and hash_texts(examples.ranks_key, str(edges))
    return cached("order of storage", key, make).tables["indices"]


def _by_place(examples: PlanInput, first: int, stop: int) -> Indices:
    """Lists the examples of a range of ranks in the order of storage."""
    assert examples.stored_places
    indices = np.zeros(stop - first, np.int64)
    places = np.zeros(stop - first, np.int64)
    chunks = [slice(start, min(start + _CHUNK, len(indices))) for start in range(0, len(indices), _CHUNK)]
    for chunk in chunks:
        indices[chunk] = examples.at_ranks(first + np.arange(chunk.start, chunk.stop))
    indices.sort()  # so that the tables are read forwards
    for chunk in chunks:
        places[chunk] = examples.stored_places(indices[chunk])
    return indices[np.argsort(places, kind="stable")]


def shuffle_runs(places: Indices, size: int, run_length: int, key: int, head: int = 0) -> Indices:
    """A permutation of `range(size)` that moves runs as wholes.

    The first `head` places are a short run, and so are those left over at the end. The result is rotated, so that each
    key cuts the runs at other places.
    """
    whole_runs = (size - head) // run_length
    runs = (places - head) // run_length
    is_moved = (runs >= 0) & (runs < whole_runs)
    places = places.copy()
    if is_moved.any():
        places[is_moved] += (permute_near(whole_runs, key, runs[is_moved]) - runs[is_moved]) * run_length
    return (places + subkey(key, size) % size) % size


@functools.lru_cache(64)
def _turns_in_window(steps: tuple[int, ...], window: int, key: int | None) -> list[tuple[int, int]]:
    """The bucket and the turn of each step of a window. Each bucket's `steps` are spread evenly over the windows."""
    dealer = Dealer([float(count) for count in steps], list(range(len(steps))))
    turns = dealer.dealt(window * _WINDOW)
    counts = dealer.dealt(min((window + 1) * _WINDOW, sum(steps))) - turns
    buckets = np.repeat(np.arange(len(steps)), counts)
    if key is not None:
        buckets = buckets[Permutation(len(buckets), subkey(key, window)).take(np.arange(len(buckets)))]
    listed = []
    for bucket in buckets.tolist():
        listed.append((bucket, int(turns[bucket])))
        turns[bucket] += 1
    return listed


class RunPlan(BucketPlan):
    """An epoch over buckets in runs.

    A bucket's shuffled runs are laid end to end, and each row plays an equal stretch of them.
    """

    def __init__(self, examples: PlanInput, buckets: list[Bucket], seed: int, shuffle: bool, run_length: int) -> None:
        super().__init__(examples, buckets, seed, shuffle, sorted_epochs=0, descending=False)
        self.run_length: int = run_length
        self._stored = in_stored_order(examples, [*(bucket.first for bucket in buckets), len(examples)])

    def batch(self, epoch: int, step: int) -> PlannedBatch:
        key = make_key(self._seed, epoch, "batches") if self._shuffle else None
        steps = tuple(bucket.steps for bucket in self._buckets)
        number, turn = _turns_in_window(steps, step // _WINDOW, key)[step % _WINDOW]
        first, size, shape, _ = self._buckets[number]
        turns = steps[number]
        last_rows = size - (turns - 1) * shape.rows  # that the last turn fills, and which so have one example more
        played_turns = min(turns, self.steps)  # without one that `drop_last` leaves out
        earlier_turns = epoch * played_turns
        run_length = self.run_length

        def first_places(positions: Indices) -> Indices:
            return positions * (turns - 1) + np.minimum(positions, last_rows)

        def indices_at(positions: Indices, at_turns: Any) -> Indices:
            places = first_places(positions) + (at_turns - earlier_turns)
            if self._shuffle:
                places = shuffle_runs(places, size, run_length, make_key(self._seed, epoch, "runs", number))
            return self._stored[first + places].astype(np.int64)

        def bounds(positions: Indices) -> tuple[Indices, Indices]:
            begun = turn - (first_places(positions) + turn) % run_length
            row_ends = np.where(positions < last_rows, played_turns, turns - 1)
            return earlier_turns + np.maximum(begun, 0), earlier_turns + np.minimum(begun + run_length, row_ends)

        runs = PlannedRuns(number, earlier_turns + turn, bounds, indices_at)
        rows = last_rows if turn == turns - 1 else shape.rows
        return PlannedBatch(shape, rows, lambda positions: plain_rows(indices_at(positions, runs.turn)), runs)
