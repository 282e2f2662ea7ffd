"""A view in which each window of an example is an example. It holds a few numbers for each source example."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from grainspeech.audio.levels import centre_and_scale
from grainspeech.corpus.stores import Indices
from grainspeech.corpus.stretches import Stretches
from grainspeech.corpus.views import Stage, View
from grainspeech.errors import GrainspeechError
from grainspeech.fingerprints import hash_texts
from grainspeech.store.layout import MAX_EXAMPLES, SPAN, Table, sort_by_length

_STATISTICS_PIECE = 1 << 20
_OWN_COLUMNS = {"window_example": pa.int32(), "window_start": pa.int32()}


def _samples(seconds: float, rates: Table) -> Indices:
    return np.floor(seconds * rates + 1e-6).astype(np.int64)


class WindowView(View):
    """`last` is `pad`, `align`, `drop` or `centered`."""

    has_whole_examples = False
    extra_keys = tuple(_OWN_COLUMNS)
    own_columns = frozenset({"id", "num_samples", "duration", *_OWN_COLUMNS})
    first_example = 0  # the index that the parent's first example has in a Mix that was windowed as a whole

    def __init__(self, parent: View, seconds: float, hop: float, last: str, normalize: bool, description: str) -> None:
        if not parent.has_whole_examples or parent.sides > 1:
            raise GrainspeechError("windows() needs whole examples, not windows or pairs.")
        self._parent, self._last, self.stores = parent, last, parent.stores
        self._hop_seconds = hop
        self._settings = repr((seconds, hop, last, normalize))
        spans = np.concatenate([np.zeros(0, SPAN), *map(parent.spans, parent.chunks())])
        self._totals, self._rates, self._channels = spans["frames"].copy(), spans["rate"].copy(), spans["width"].copy()
        self._sizes, self.hops = _samples(seconds, self._rates), _samples(hop, self._rates)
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
        self.stages = (*parent.stages, Stage(description, len(parent), len(self)))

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
        return hash_texts(self._parent.fingerprint, self._settings)

    def locate(self, indices: Indices) -> tuple[Indices, Indices, Indices]:
        """Each window's example, first sample and length."""
        examples = np.searchsorted(self._firsts, indices, side="right") - 1
        starts = (indices - self._firsts[examples]) * self.hops[examples]
        sizes, totals = self._sizes[examples], self._totals[examples]
        if self._last == "centered":
            return examples, starts - sizes // 2, sizes
        if self._last == "align":
            starts = np.minimum(starts, np.maximum(totals - sizes, 0))
        return examples, starts, np.minimum(sizes, totals - starts)

    def rows(self, indices: Indices) -> Indices:
        return self._parent.rows(self.locate(indices)[0])

    def spans(self, indices: Indices) -> Table:
        examples, _, lengths = self.locate(indices)
        spans = self._parent.spans(examples)
        spans["frames"] = lengths
        return spans

    def stretches(self, indices: Indices, side: int = 0) -> Stretches:
        examples, starts, lengths = self.locate(indices)
        scaling = None if self._scaling is None else self._scaling_of(examples, self._scaling)
        return self._parent.stretches(examples)._replace(starts=starts, lengths=lengths, scaling=scaling)

    def _scaling_of(self, examples: Indices, known: NDArray[np.float32]) -> NDArray[np.float32]:
        """An example is read whole, once, when its first window is wanted. Racing threads find the same."""
        for example in np.unique(examples[np.isnan(known[examples]).any(axis=1)]).tolist():
            starts = np.arange(0, self._totals[example], _STATISTICS_PIECE)
            pieces = self._parent.stretches(np.full(len(starts), example)).part(starts, _STATISTICS_PIECE)
            found = np.array([(x.min(), x.sum(dtype=np.float64), x.size, x.max()) for _, x in pieces.signals()])
            known[example] = centre_and_scale(
                found[:, 0].min(), found[:, 1].sum() / found[:, 2].sum(), found[:, 3].max()
            )
        return known[examples]

    def extra_arrays(self, indices: Indices) -> dict[str, NDArray[np.int32]]:
        examples, starts, _ = self.locate(indices)
        return {
            "window_example": (self.first_example + examples).astype(np.int32),
            "window_start": starts.astype(np.int32),
        }

    def planned_durations(self, indices: Indices) -> NDArray[np.float64]:
        examples = self.locate(indices)[0]
        return self._sizes[examples] / self._rates[examples]

    def seconds(self) -> float:
        """Only an example's last window can be short."""
        used = np.flatnonzero(self.counts)
        samples = (self.counts[used] - 1) * self._sizes[used] + self.locate(self._firsts[used + 1] - 1)[2]
        return float((samples / self._rates[used]).sum())

    @property
    def columns(self) -> dict[str, pa.Field]:
        return self._parent.columns | {name: pa.field(name, type) for name, type in _OWN_COLUMNS.items()}

    def column(self, name: str, indices: Indices) -> pa.Array:
        examples, starts, lengths = self.locate(indices)
        if name in _OWN_COLUMNS:
            return pa.array(self.extra_arrays(indices)[name])
        if name in ("num_samples", "duration"):
            return pa.array(lengths if name == "num_samples" else lengths / self._rates[examples])
        values = self._parent.column(name, examples)
        if name == "id":
            named = zip(values.to_pylist(), (starts / self._rates[examples]).tolist(), strict=True)
            return pa.array([f"{example}[{start:.10g}]" for example, start in named], pa.string())
        return values

    def table_uses(self) -> Iterator[tuple[Indices, Indices]]:
        for examples in self._parent.chunks():
            examples = examples[self.counts[examples] > 0]
            yield self._parent.rows(examples), self.counts[examples]

    @functools.cached_property
    def _kinds(self) -> tuple[Table, Indices, Indices]:
        """Every window is planned at the full size, so there is one kind for each rate and channel count."""
        used = np.flatnonzero(self.counts)
        spans = np.zeros(len(used), SPAN)
        spans["frames"], spans["rate"], spans["width"] = self._sizes[used], self._rates[used], self._channels[used]
        lengths, order = sort_by_length(spans)
        before = np.concatenate([[0], np.cumsum(self.counts[used[order]])])
        lengths["count"] = np.diff(before[np.concatenate([[0], np.cumsum(lengths["count"])])])
        return lengths, used[order], before

    @property
    def lengths(self) -> Table:
        return self._kinds[0]

    def by_length(self, ranks: Indices) -> Indices:
        _, examples, before = self._kinds
        places = np.searchsorted(before, ranks, side="right") - 1
        return self._firsts[examples[places]] + ranks - before[places]

    def timeline(self, indices: Indices, scores: NDArray[Any]) -> dict[int, NDArray[np.float32]]:
        indices, first = np.unique(indices, return_index=True)  # filler rows are copies, and count once
        scores = scores[first].astype(np.float64)
        examples, starts, lengths = self.locate(indices)
        edges = np.flatnonzero(np.diff(examples, prepend=-1, append=-1))
        found = {}
        for own in map(slice, edges[:-1], edges[1:]):
            example = int(examples[own.start])
            hop = self._hop_seconds * self._rates[example]  # not rounded to samples, or the timeline would drift
            steps = math.ceil(self._totals[example] / hop - 1e-6)
            ends = (np.ceil(at / hop - 1e-6).astype(np.int64) for at in (starts[own], starts[own] + lengths[own]))
            begin, end = (np.clip(at, 0, steps) for at in ends)
            sums, cover = np.zeros((steps + 1, *scores.shape[1:])), np.zeros((steps + 1, *[1] * (scores.ndim - 1)))
            for totals, added in ((sums, scores[own]), (cover, 1)):
                np.add.at(totals, begin, added)
                np.subtract.at(totals, end, added)
            cover = np.cumsum(cover[:-1], axis=0)
            found[example] = (np.cumsum(sums[:-1], axis=0) / np.where(cover > 0, cover, np.nan)).astype(np.float32)
        return found
