"""What a loader would ask of cloud storage, and what its runs do to the shuffle. It reads no audio."""

import dataclasses
import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from grainspeech.base.errors import GrainspeechError, suggest
from grainspeech.base.keyed import Permutation, make_key
from grainspeech.batching.base import Indices, Plan, PlannedBatch, PlannedRuns
from grainspeech.corpus.views.view import View
from grainspeech.loading.assembly import Assembly, Request
from grainspeech.loading.batches import Batches
from grainspeech.loading.plan_input import mix_input
from grainspeech.loading.run_buffer import (
    HEADROOM,
    blocks_of_runs,
    buffer_limit,
    fitting_turns,
    is_own_read,
    scatter_advice,
)
from grainspeech.store.block_reader import never_cancelled
from grainspeech.store.fetching import PostponedError, batch_fetches
from grainspeech.store.layout import Table
from grainspeech.store.remote_blocks import find_blocks, join_blocks
from grainspeech.store.stores import Stores

_SAMPLED_STEPS, _SAMPLED_ROWS = 32, 2000
_CLUMPING_STEPS, _CLUMPING_EPOCHS = 100, 8
_USUAL_COLUMNS = ("speaker", "label", "language")


class _Read(NamedTuple):
    """A read that a field would make."""

    stores: Stores
    rows: Indices
    spans: Table
    stream: str


def _first_reads(batches: Batches, indices: Indices, draws: Indices) -> list[_Read]:
    """Runs each built-in field until it wants to read, and stops it there."""
    reads: list[_Read] = []

    def note(stores: Stores, rows: Indices, spans: Table, stream: str) -> Any:
        reads.append(_Read(stores, rows, spans, stream))
        raise PostponedError

    request = Request(indices, draws, np.arange(len(indices)), None, 0, never_cancelled)
    with batch_fetches(note) as fetches:
        Assembly(batches.binding, batches.seed, request).begin_reads(fetches)
    return reads


class _Tally:
    """Adds up the requests and bytes of some batches."""

    def __init__(self, batches: Batches) -> None:
        self._batches = batches
        self.examples = self.steps = 0
        self.requests = self.bytes_read = self.bytes_needed = self.bytes_held = 0.0
        self.by_stream: dict[str, Counter[str]] = {}  # examples, runs and requests

    def add(self, batch: PlannedBatch) -> None:
        view = self._batches.binding.view
        _, rows = batch.examples()
        self.examples += len(rows.indices)
        self.steps += 1
        reads = _first_reads(self._batches, rows.indices, rows.draws)
        for stores, stream in {(read.stores, read.stream): None for read in reads}:
            alike = [read for read in reads if read.stores is stores and read.stream == stream]
            blocks = np.concatenate([stores.blocks(read.rows, read.spans, stream)[1] for read in alike])
            blocks = blocks[np.unique(blocks[["shard", "offset"]], return_index=True)[1]]
            self.bytes_needed += int(blocks["size"].sum())
            if batch.runs and any(is_own_read(view, rows.indices, stores, read.rows) for read in alike):
                blocks = blocks[find_blocks(blocks, *self._add_runs(batch, batch.runs, stores, stream)) < 0]
            starts, stops = join_blocks(blocks)
            self.requests += len(starts)
            self.bytes_read += int((stops - starts).sum())

    def _add_runs(self, batch: PlannedBatch, runs: PlannedRuns, stores: Stores, stream: str) -> tuple[Indices, Indices]:
        """Counts this batch's share of the requests for its rows' runs, and returns their ranges."""
        positions = np.arange(batch.size)
        firsts, stops = runs.bounds(positions)
        _, blocks, owners = blocks_of_runs(self._batches.binding.view, stores, stream, runs, positions, firsts, stops)
        counts = self.by_stream.setdefault(stream, Counter())
        ranges = []
        for turns in np.unique(stops - firsts).tolist():
            is_alike = (stops - firsts)[owners] == turns
            starts, ends = join_blocks(blocks[is_alike], owners[is_alike])
            ranges.append(np.stack([starts, ends]))
            self.requests += len(starts) / turns
            self.bytes_read += int((ends - starts).sum()) / turns
            self.bytes_held += int((ends - starts).sum()) / turns
            counts["requests"] += len(starts)
        counts.update(examples=int((stops - firsts).sum()), runs=len(positions))
        all_starts, all_ends = np.concatenate(ranges, axis=1)
        return all_starts, all_ends


def describe_requests(batches: Batches, hosts: int, column: str | None) -> dict[str, Any]:
    """An estimate from some steps of the first epoch. It leaves out tables, and what a user's own fields read."""
    plan, view = batches.plan, batches.view
    if column is not None and column not in view.columns:
        raise GrainspeechError(f"--clumping: there is no column {column!r}. {suggest(column, view.columns)}")
    tally = _Tally(batches)
    for step in Permutation(plan.steps, make_key("report")).take(np.arange(min(plan.steps, _SAMPLED_STEPS))).tolist():
        if tally.examples < _SAMPLED_ROWS:
            tally.add(plan.batch(0, step))
    report: dict[str, Any] = {
        "is_remote": view.stores.is_remote,
        "run_length": plan.run_length,
        "requests_per_example": tally.requests / tally.examples,
        "bytes_per_example": tally.bytes_read / tally.examples,
        "bytes_read_ratio": tally.bytes_read / tally.bytes_needed if tally.bytes_needed else 1.0,
        "advice": _advice(batches, tally),
    }
    if not plan.run_length:
        return report
    buckets = len(plan.steps_by_shape)
    batch_bytes = tally.bytes_held / tally.steps / hosts
    report["buffer"] = {
        "hosts": hosts,
        "bytes_wanted": math.ceil(HEADROOM * buckets * plan.run_length * batch_bytes),
        "limit": buffer_limit(),
        "fetched_together": fitting_turns(plan.run_length, buffer_limit(), buckets, batch_bytes),
    }
    column = column or next((name for name in _USUAL_COLUMNS if name in view.columns), None)
    if column is not None:
        shuffled = _variance(view, _without_runs(batches), column)
        report["clumping"] = {
            "column": column,
            "steps": _stretch(plan),
            "ratio": _variance(view, plan, column) / shuffled if shuffled else None,
        }
    return report


def _advice(batches: Batches, tally: _Tally) -> list[str]:
    if not batches.plan.run_length:
        if hasattr(batches.batching, "run_length"):
            return ['For fewer requests, convert with layout="runs" and give the batching run_length=32.']
        return [f"{type(batches.batching).__name__} cannot read runs. For fewer requests, use Buckets or Fixed."]
    advice = [scatter_advice(stream, **counts) for stream, counts in tally.by_stream.items()]
    if batches.view.partners:
        advice.append(
            "Partners are not part of a run, so each costs a request. A local copy of the corpus avoids that."
        )
    return [text for text in advice if text]


def _without_runs(batches: Batches) -> Plan:
    batching: Any = dataclasses.replace(batches.batching, run_length=None)  # type: ignore[call-arg]
    if weighting := batches.view.weighting:
        mix = mix_input(batches.binding, batches.measure, weighting, None)
        return batching.plan_mix(batches.examples, mix, batches.seed)
    return batching.plan(batches.examples, batches.seed, True)


def _stretch(plan: Plan) -> int:
    """The steps over which clumping is measured. Over most of an epoch, any order has the same counts."""
    return min(_CLUMPING_STEPS, max(plan.steps // 4, 1))


def _variance(view: View, plan: Plan, column: str) -> float:
    """How much the shares of a column's values in a stretch of steps vary between epochs, for each example."""
    counted = []
    for epoch in range(_CLUMPING_EPOCHS):
        indices = np.concatenate([plan.batch(epoch, step).examples()[1].indices for step in range(_stretch(plan))])
        counted.append(Counter(map(repr, view.column(column, indices).to_pylist())))
    values = set[str]().union(*counted)
    counts = np.array([[each[value] for value in values] for each in counted])
    totals = counts.sum(axis=1, keepdims=True)
    return float((counts / totals).var(axis=0).sum() * totals.mean())
