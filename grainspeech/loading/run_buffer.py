"""Fetches each run of a plan with one request, and holds it until its last example has been read.

It changes only what is asked of a bucket, never a batch. Whatever it does not hold is fetched when it is read.
"""

import contextlib
import dataclasses
import os
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from grainspeech.base.locks import ForkSafeLock
from grainspeech.batching.base import Indices, PlannedBatch, PlannedRuns, ceil_div
from grainspeech.corpus.views.view import View
from grainspeech.remote.settings import read_number
from grainspeech.store.fetching import Listener
from grainspeech.store.layout import Table, narrow_spans
from grainspeech.store.remote_blocks import Download
from grainspeech.store.shards import ShardPaths
from grainspeech.store.stores import Stores

_LONGEST_SECONDS = 60  # of a piece that is fetched with its run. A longer one is a large request by itself
_SPARE_STEPS = 64  # on each side of a piece, for rounding and for the filter that changes its speed
HEADROOM = 2  # for the next runs, which come while the last examples of the present ones are read
_OUT_OF_ORDER = 64  # turns; a thread is seldom so far behind the others


def buffer_limit() -> int:
    """The most bytes of runs that one loader holds."""
    return int(read_number("BUFFER_GB", 4, 0) * 1e9)


def fitting_turns(run_length: int, limit: int, buckets: int, batch_bytes: float) -> int:
    """How many examples of a run are fetched together: all, or an even part of them if all would not fit the limit."""
    most = int(limit / (HEADROOM * buckets * max(batch_bytes, 1)))
    return ceil_div(run_length, ceil_div(run_length, max(most, 1)))


def scatter_advice(stream: str, examples: float, runs: float, requests: float) -> str | None:
    """What to tell a user whose runs do not lie together in storage, or None if they do or are too few to say."""
    if examples < max(8 * runs, 32) or examples >= 3 * requests:
        return None
    return (
        f"run_length saves little: a request for {stream!r} brings {examples / requests:.1f} examples, since those of "
        'one bucket are not stored side by side. Convert with layout="runs". If this view drops, cuts or joins '
        'examples, or the array was added later, store it with corpus.write(folder, layout="runs"). Batch by seconds, '
        "not by tokens."
    )


def blocks_of_runs(
    view: View, stores: Stores, stream: str, runs: PlannedRuns, positions: Indices, firsts: Indices, stops: Indices
) -> tuple[ShardPaths, Table, Indices]:
    """All that any crop could read of what these rows play between their turns.

    Returns the paths of the shards, the blocks, and for each block its place in `positions`.
    """
    counts = stops - firsts
    owners = np.repeat(np.arange(len(positions)), counts)
    turns = firsts[owners] + np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    clock = view.clock(runs.indices_at(positions[owners], turns), None)
    spans = stores.spans(clock.rows, stream)
    seconds_per_step = clock.each_speed / clock.rates[clock.owners]
    ratios = seconds_per_step * spans["rate"]
    begins = np.clip(clock.starts * ratios - _SPARE_STEPS, 0, spans["frames"]).astype(np.int64)
    ends = np.clip((clock.starts + clock.sizes) * ratios + _SPARE_STEPS, 0, spans["frames"]).astype(np.int64)
    ends = np.where(spans["rate"] > 0, ends, spans["frames"])
    is_short = clock.sizes * seconds_per_step <= _LONGEST_SECONDS
    paths, blocks = stores.blocks(clock.rows, narrow_spans(spans, begins, (ends - begins) * is_short), stream)
    return paths, blocks, owners[clock.owners[blocks["span"]]]


def is_own_read(view: View, indices: Indices, stores: Stores, rows: Indices) -> bool:
    """Whether a read is of these examples, and not of their partners or of another corpus, such as one of noise."""
    return stores.parts == view.stores.parts and bool(len(rows)) and rows[0] in view.rows(indices)


@dataclasses.dataclass(eq=False)
class _Held:
    """One download of runs, and the rows and turns that it is for."""

    stream: str
    keys: set[tuple[int, int]]  # each row's position, with the turn at which its part of a run stops
    stop: int  # the last of those turns
    download: Download | None = None  # None while its blocks are being looked up, and if there was no room for it
    is_settled: threading.Event = dataclasses.field(default_factory=threading.Event)

    def has_failed(self) -> bool:
        return bool(self.download and self.download.answers.error)


@dataclasses.dataclass
class _BucketRuns:
    """What is held for one bucket of the plan, and how far its turns have got."""

    first_unread: int  # all earlier turns have been read
    read: set[int] = dataclasses.field(default_factory=set)  # later ones that have
    held: list[_Held] = dataclasses.field(default_factory=list)
    batch_bytes: dict[str, int] = dataclasses.field(default_factory=dict)  # by stream
    part_turns: dict[str, int] = dataclasses.field(default_factory=dict)  # by stream, from `fitting_turns`


class RunBuffer:
    """The runs that a loader has fetched and not yet played, in at most `limit` bytes. Thread-safe."""

    def __init__(self, view: View, run_length: int, buckets: int) -> None:
        self._view = view
        self._run_length = run_length
        self._bucket_count = buckets
        self.limit = buffer_limit()
        self._buckets: dict[int, _BucketRuns] = {}
        self._lock = ForkSafeLock()
        self._process = os.getpid()
        self._warned = set[str]()

    def __reduce__(self) -> tuple[Any, ...]:
        return RunBuffer, (self._view, self._run_length, self._bucket_count)

    @property
    def size(self) -> int:
        """The bytes that it holds or has asked for."""
        with self._lock:
            return sum(held.download.size for state in self._buckets.values() for held in state.held if held.download)

    @contextlib.contextmanager
    def serving(self, batch: PlannedBatch, positions: Indices, indices: Indices) -> Iterator[Listener]:
        """Gives a listener for the reads of these rows, which have these examples. It fetches their runs."""
        runs = batch.runs
        assert runs
        positions = np.unique(positions % batch.size)  # a filler row is a copy of an earlier one
        served = set[str]()
        with self._lock:
            state = self._begin(runs)

        def listen(stores: Stores, rows: Indices, spans: Table, stream: str) -> list[Download]:
            if stream in served or not is_own_read(self._view, indices, stores, rows):
                return []
            served.add(stream)
            return self._downloads(state, runs, positions, stores, stream)

        yield listen
        with self._lock:
            self._end(state, runs.turn)

    def _begin(self, runs: PlannedRuns) -> _BucketRuns:
        if self._process != os.getpid():  # what was on its way to the parent would never come
            self._buckets = {}
            self._process = os.getpid()
        state = self._buckets.setdefault(runs.bucket, _BucketRuns(runs.turn))
        is_elsewhere = abs(runs.turn - state.first_unread) > 2 * _OUT_OF_ORDER
        if is_elsewhere:
            state.held = []
        if is_elsewhere or runs.turn in state.read:  # the iterator was moved
            state.first_unread = runs.turn
            state.read.clear()
        state.first_unread = min(state.first_unread, runs.turn)
        return state

    def _end(self, state: _BucketRuns, turn: int) -> None:
        state.first_unread = max(state.first_unread, turn - _OUT_OF_ORDER)  # a turn that never comes must hold nothing
        state.read = {each for each in (*state.read, turn) if each >= state.first_unread}
        while state.first_unread in state.read:
            state.read.remove(state.first_unread)
            state.first_unread += 1
        state.held = [held for held in state.held if held.stop > state.first_unread]

    def _downloads(
        self, state: _BucketRuns, runs: PlannedRuns, positions: Indices, stores: Stores, stream: str
    ) -> list[Download]:
        """Those that have these rows' present runs. It sends for the runs that none has yet."""
        part_turns = self._part_turns(state, runs, positions, stores, stream)
        firsts, stops = runs.bounds(positions)
        firsts = runs.turn - (runs.turn - firsts) % part_turns
        stops = np.minimum(firsts + part_turns, stops)
        keys = list(zip(positions.tolist(), stops.tolist(), strict=True))
        with self._lock:
            firsts = np.clip(state.first_unread, firsts, runs.turn)  # after a resume, the earlier turns are past
            state.held = [held for held in state.held if not held.has_failed()]
            missing = set(keys)
            found = []
            for held in state.held:
                if held.stream == stream and not missing.isdisjoint(held.keys):
                    missing -= held.keys
                    found.append(held)
            if missing:
                found.append(_Held(stream, missing, max(stop for _, stop in missing)))
                state.held.append(found[-1])
        if missing:  # outside the lock, since the tables may have to be fetched too
            is_new = np.array([key in missing for key in keys])
            self._send(found[-1], stores, runs, positions[is_new], firsts[is_new], stops[is_new])
        for held in found:
            held.is_settled.wait()
        return [held.download for held in found if held.download]

    def _send(
        self, held: _Held, stores: Stores, runs: PlannedRuns, positions: Indices, firsts: Indices, stops: Indices
    ) -> None:
        try:
            download = Download(*blocks_of_runs(self._view, stores, held.stream, runs, positions, firsts, stops))
            self._warn_if_scattered(held.stream, int((stops - firsts).sum()), len(stops), download.requests)
            with self._lock:
                if self.size + download.size <= self.limit:
                    download.send()
                    held.download = download
        finally:
            held.is_settled.set()

    def _part_turns(
        self, state: _BucketRuns, runs: PlannedRuns, positions: Indices, stores: Stores, stream: str
    ) -> int:
        if stream not in state.part_turns:
            turns = np.full(len(positions), runs.turn)
            _, blocks, _ = blocks_of_runs(self._view, stores, stream, runs, positions, turns, turns + 1)
            state.batch_bytes[stream] = int(blocks["size"].sum())
            batch_bytes = sum(state.batch_bytes.copy().values())
            turns_that_fit = fitting_turns(self._run_length, self.limit, self._bucket_count, batch_bytes)
            state.part_turns.setdefault(stream, turns_that_fit)
        return state.part_turns[stream]

    def _warn_if_scattered(self, stream: str, examples: int, runs: int, requests: int) -> None:
        if stream not in self._warned and (advice := scatter_advice(stream, examples, runs, requests)):
            self._warned.add(stream)
            warnings.warn(advice, stacklevel=1)
