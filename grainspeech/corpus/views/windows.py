"""A view in which each window of an example is an example. It holds a few numbers for each source example."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.audio.levels import centre_and_scale
from grainspeech.base.errors import GrainspeechError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.clock.pieces import Floats, Pieces
from grainspeech.clock.recording import Recording
from grainspeech.corpus.views.example_map import Draw, Uses
from grainspeech.corpus.views.order import LengthOrder
from grainspeech.corpus.views.parts import PartsView
from grainspeech.corpus.views.time_facts import TimeFacts
from grainspeech.corpus.views.view import View
from grainspeech.store.layout import MAX_EXAMPLES, SPAN, Table, sort_by_length
from grainspeech.store.stores import Indices


def _samples(seconds: float, rates: Table) -> Indices:
    return np.floor(seconds * rates + 1e-6).astype(np.int64)


class _WindowOrder(LengthOrder):
    """Every window is planned at the full size, so there is one length class for each rate and channel count."""

    def __init__(self, spans: Table, first_windows: Indices, window_counts: Indices) -> None:
        """Each argument has a value for each source example that has windows. A span is that of a full window."""
        self.lengths, sorting = sort_by_length(spans)
        self._first_windows = first_windows[sorting]
        self._first_ranks = np.append(0, np.cumsum(window_counts[sorting]))
        class_edges = np.append(0, np.cumsum(self.lengths["count"]))
        self.lengths["count"] = np.diff(self._first_ranks[class_edges])

    def at_ranks(self, ranks: Indices) -> Indices:
        sources = np.searchsorted(self._first_ranks, ranks, side="right") - 1
        return self._first_windows[sources] + ranks - self._first_ranks[sources]


class WindowView(PartsView):
    """Windows of `seconds`, one at every `hop`. `last` is `pad`, `align`, `drop` or `centered`."""

    noun = "window"
    stored_kind = "windows"

    def __init__(
        self, parent: View, seconds: float, hop: float, last: str, normalize: bool, description: str, first_example: int
    ) -> None:
        self.own_time = TimeFacts(cuts=True, cuts_on_a_grid=True, has_overlaps=hop < seconds or last == "align")
        super().__init__(parent, first_example, seconds, hop, last, normalize, description)
        if normalize and parent.time.is_random:
            raise GrainspeechError("windows(normalize=True) cannot follow crop(), whose examples change every epoch.")
        self._last, self._hop_seconds, self.has_exact_lengths = last, hop, False
        self._settings = repr((seconds, hop, last, normalize))
        spans = parent.each(parent.spans)
        self._totals = spans["frames"].copy()
        self._rates = spans["rate"].copy()
        self._channels = spans["width"].copy()
        self._sizes = _samples(seconds, self._rates)
        self.hops = _samples(hop, self._rates)
        if len(spans) and min(self._sizes.min(), self.hops.min()) < 1:
            raise GrainspeechError(f"{description}: a window and a hop must each last at least one sample.")
        self.counts = self._count()
        self._firsts = np.concatenate([[0], np.cumsum(self.counts)])
        if max(self._firsts[-1], self._totals.max(initial=0)) > MAX_EXAMPLES:
            raise GrainspeechError(
                f"{description} makes {self._firsts[-1]:,} windows of examples of up to {self._totals.max():,} "
                f"samples, and each is limited to {MAX_EXAMPLES:,}. Use a longer hop, a subset, or shorter examples."
            )
        self._scaling = np.full((len(spans), 2), np.nan, np.float32) if normalize else None
        if without := int((self.counts == 0).sum()):
            description += f", with {without:,} examples too short for any,"
        self._add_stage(description)

    def _count(self) -> Indices:
        if self._last == "centered":
            return self._totals // self.hops
        spare = self._totals - self._sizes
        if self._last == "drop":
            return np.maximum(spare // self.hops + 1, 0)
        return np.minimum(-(-np.maximum(spare, 0) // self.hops) + 1, -(-self._totals // self.hops))

    def __len__(self) -> int:
        return int(self._firsts[-1])

    @property
    def fingerprint(self) -> str:
        return hash_texts(self.parent.fingerprint, self._settings)

    def locate(self, indices: Indices) -> tuple[Indices, Indices, Indices]:
        examples = np.searchsorted(self._firsts, indices, side="right") - 1
        starts = (indices - self._firsts[examples]) * self.hops[examples]
        sizes, totals = self._sizes[examples], self._totals[examples]
        if self._last == "centered":
            return examples, starts - sizes // 2, sizes
        if self._last == "align":
            starts = np.minimum(starts, np.maximum(totals - sizes, 0))
        return examples, starts, np.minimum(sizes, totals - starts)

    def clock(self, indices: Indices, draw: Draw | None) -> Pieces:
        clock = super().clock(indices, draw)
        if self._scaling is None or draw is None:
            return clock
        return clock._replace(scaling=self._scaling_of(self.in_parent(indices), self._scaling)[clock.owners])

    def _scaling_of(self, examples: Indices, known: NDArray[np.float32]) -> NDArray[np.float32]:
        """The mean and the scale that normalise each of these source examples.

        An example is read whole, once, when its first window is wanted. Racing threads find the same.
        """
        for example in np.unique(examples[np.isnan(known[examples]).any(axis=1)]).tolist():
            parts = Recording(self.parent.clock(np.array([example]), None)).parts()
            lows, sums, sizes, highs = np.array([(x.min(), x.sum(dtype=float), x.size, x.max()) for x in parts]).T
            known[example] = centre_and_scale(lows.min(), sums.sum() / sizes.sum(), highs.max())
        return known[examples]

    def planned_durations(self, indices: Indices) -> Floats:
        examples = self.in_parent(indices)
        return self._sizes[examples] / self._rates[examples]

    def seconds(self) -> float:
        """The duration of all windows. Only an example's last window can be short."""
        used = np.flatnonzero(self.counts)
        samples = (self.counts[used] - 1) * self._sizes[used] + self.locate(self._firsts[used + 1] - 1)[2]
        return float((samples / self._rates[used]).sum())

    def _sources(self) -> Iterator[Indices]:
        return (examples[self.counts[examples] > 0] for examples in self.parent.chunks())

    def table_uses(self, name: str) -> Uses:
        if name in self.made_columns:
            return super().table_uses(name)
        return ((self.parent.table_rows(name, examples), self.counts[examples]) for examples in self._sources())

    def stored_uses(self) -> Uses:
        for examples in self._sources():
            clock = self.parent.clock(examples, None)
            yield clock.rows, self.counts[examples][clock.owners]

    @functools.cached_property
    def order(self) -> LengthOrder:
        sources = np.flatnonzero(self.counts)
        spans = np.zeros(len(sources), SPAN)
        spans["frames"] = self._sizes[sources]
        spans["rate"] = self._rates[sources]
        spans["width"] = self._channels[sources]
        return _WindowOrder(spans, self._firsts[sources], self.counts[sources])

    @property
    def grid_counts(self) -> Indices:
        return self.counts

    def frame_timeline(
        self, indices: Indices, scores: NDArray[Any], frame_rate: float
    ) -> dict[int, NDArray[np.float32]]:
        """The mean score of each frame of each source example.

        `scores` is (windows, frames, ...). Frames of a window's padding are left out.
        """
        indices, first = np.unique(indices, return_index=True)  # filler rows are copies, and count once
        examples, starts, lengths = self.locate(indices)
        frames_per_sample = frame_rate / self._rates[examples]
        first_frames = np.floor(starts * frames_per_sample + 0.5).astype(np.int64)
        counts = np.minimum(np.ceil(lengths * frames_per_sample - 1e-6), scores.shape[1]).astype(np.int64)
        timelines = {}
        edges = np.flatnonzero(np.diff(examples, prepend=-1, append=-1))
        for run in map(range, edges[:-1], edges[1:]):
            example = int(examples[run.start])
            steps = math.ceil(self._totals[example] * frames_per_sample[run.start] - 1e-6)
            sums = np.zeros((steps, *scores.shape[2:]))
            cover = np.zeros((steps, *[1] * (scores.ndim - 2)))
            for window in run:
                offset = first_frames[window]
                begin, end = np.clip([offset, offset + counts[window]], 0, steps)
                sums[begin:end] += scores[first[window], begin - offset : end - offset]
                cover[begin:end] += 1
            timelines[example] = (sums / np.where(cover > 0, cover, np.nan)).astype(np.float32)
        return timelines

    def timeline(self, indices: Indices, scores: NDArray[Any]) -> dict[int, NDArray[np.float32]]:
        """The mean score at each hop of each source example. `scores` is (windows, ...)."""
        indices, first = np.unique(indices, return_index=True)  # filler rows are copies, and count once
        scores = scores[first].astype(np.float64)
        examples, starts, lengths = self.locate(indices)
        edges = np.flatnonzero(np.diff(examples, prepend=-1, append=-1))
        timelines = {}
        for run in map(slice, edges[:-1], edges[1:]):
            example = int(examples[run.start])
            hop = self._hop_seconds * self._rates[example]  # not rounded to samples, or the timeline would drift
            steps = math.ceil(self._totals[example] / hop - 1e-6)
            ends = (np.ceil(at / hop - 1e-6).astype(np.int64) for at in (starts[run], starts[run] + lengths[run]))
            begin, end = (np.clip(at, 0, steps) for at in ends)
            sums = np.zeros((steps + 1, *scores.shape[1:]))
            cover = np.zeros((steps + 1, *[1] * (scores.ndim - 1)))
            for totals, added in ((sums, scores[run]), (cover, 1)):
                np.add.at(totals, begin, added)
                np.subtract.at(totals, end, added)
            cover = np.cumsum(cover[:-1], axis=0)
            timelines[example] = (np.cumsum(sums[:-1], axis=0) / np.where(cover > 0, cover, np.nan)).astype(np.float32)
        return timelines
