"""A view of long recordings as runs of whole supervisions. It holds a few numbers for each run."""

import functools
import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from grainspeech.corpus.columns import ColumnTable, values_or_none
from grainspeech.corpus.parts import PartsView
from grainspeech.corpus.stores import Indices
from grainspeech.corpus.supervisions import supervisions_on
from grainspeech.corpus.views import View
from grainspeech.errors import GrainspeechError
from grainspeech.fingerprints import hash_texts
from grainspeech.formats.supervisions import SUMMARY_KEYS, Supervision, summary_columns
from grainspeech.store.column_types import arrow_field, like_column, to_arrow

_AT_ONCE = 256  # recordings whose supervisions are in memory together
SUPERVISIONS = arrow_field("supervisions", "json")  # as the views that make them hold them


def previous_texts(view: View, indices: Indices, has_previous: Any) -> pa.Array:
    """The text of the example before each, or an empty one."""
    texts = values_or_none(view, "text", np.maximum(indices - 1, 0))
    return pa.array([text if has else "" for text, has in zip(texts, has_previous.tolist(), strict=True)], pa.string())


def _runs(turns: list[Supervision], length: int, rate: float, limit: int) -> Iterator[tuple[int, int]]:
    """First and end samples. They are rounded inwards, so that no run touches a neighbour's supervision."""
    spans = sorted(
        (
            max(math.ceil(turn["start"] * rate - 1e-6), 0),
            min(math.floor((turn["start"] + turn["duration"]) * rate + 1e-6), length),
        )
        for turn in turns
        if 0 <= (turn["start"] + turn["duration"] / 2) * rate <= length
    )
    overlapping: list[list[int]] = []  # no cut can go between these
    for start, end in (span for span in spans if span[0] < span[1]):
        if overlapping and start < overlapping[-1][1]:
            overlapping[-1][1] = max(overlapping[-1][1], end)
        else:
            overlapping.append([start, end])
    if not overlapping:
        return
    first, last = overlapping[0]
    for start, end in overlapping[1:]:
        if end - first > limit:
            yield first, last
            first = start
        last = end
    yield first, last


class SegmentView(PartsView):
    noun, edits_time = "segment", "segments"
    is_released = False

    def __init__(self, parent: View, max_seconds: float, first_example: int) -> None:
        labels = [name for name in SUMMARY_KEYS if name in parent.columns or name == "text"]
        self.made_columns = dict.fromkeys((*labels, "previous_text", "supervisions"), pa.string())
        super().__init__(parent, first_example, max_seconds=max_seconds)
        self.columns["supervisions"], self.has_exact_lengths = SUPERVISIONS, True
        if parent.is_random:
            raise GrainspeechError("segments() cannot follow crop(), whose supervisions change every epoch.")
        if "windows" in parent.time_edits:
            raise GrainspeechError(
                "segments() cannot follow windows(), which cut supervisions. Call it in their place."
            )
        if lost := parent.unstored_columns & {"supervisions", *labels}:
            raise GrainspeechError(f"segments() cannot share out {min(lost)!r}. Call with_column on whole examples.")
        runs = [(index, *run) for index, listed in self._listed_runs(max_seconds) for run in listed]
        self._examples, self._starts, ends = np.array(runs, np.int64).reshape(-1, 3).T
        self._lengths = ends - self._starts
        without = len(parent) - len(np.unique(self._examples))
        self._note(f"segments({max_seconds:g})" + (f", with {without:,} examples that have none," if without else ""))
        warn_of_overlong(self, max_seconds, "segments", "one supervision, or several that overlap")

    def _listed_runs(self, max_seconds: float) -> Iterator[tuple[int, Iterator[tuple[int, int]]]]:
        for first in range(0, len(self.parent), _AT_ONCE):
            clock = self.parent.clock(np.arange(first, min(first + _AT_ONCE, len(self.parent))), None)
            listed = zip(supervisions_on(clock), clock.lengths.tolist(), clock.rates.tolist(), strict=True)
            for index, (turns, length, rate) in enumerate(listed, first):
                yield index, _runs(turns, length, rate, math.floor(max_seconds * rate + 1e-6))

    def __len__(self) -> int:
        return len(self._examples)

    @functools.cached_property
    def fingerprint(self) -> str:
        runs = np.concatenate([self._examples, self._starts, self._lengths])
        return hash_texts(self.parent.fingerprint, "segments", xxhash.xxh3_64_hexdigest(runs))

    def locate(self, indices: Indices) -> tuple[Indices, Indices, Indices]:
        return self._examples[indices], self._starts[indices], self._lengths[indices]

    def make_column(self, name: str, indices: Indices) -> pa.Array:
        if name == "previous_text":
            is_same = (indices > 0) & (self._examples[indices] == self._examples[indices - 1])
            return previous_texts(self, indices, is_same)
        if name not in ("supervisions", *SUMMARY_KEYS):
            return super().make_column(name, indices)
        listed = supervisions_on(self.clock(indices, None))
        if name == "supervisions":
            return like_column(listed, SUPERVISIONS)
        # A label that no supervision has is the recording's. Its text is not a segment's.
        inherited = (
            [None] * len(indices) if name == "text" else values_or_none(self.parent, name, self.in_parent(indices))
        )
        values = [
            summary_columns(turns).get(name) if any(turn.get(name) is not None for turn in turns) else label
            for turns, label in zip(listed, inherited, strict=True)
        ]
        return to_arrow(values, "mixed")

    def column_checksum(self, name: str) -> str:
        if name not in ("previous_text", "supervisions", *SUMMARY_KEYS):
            return super().column_checksum(name)
        return hash_texts(*map(self.stores.column_checksum, ("supervisions", *SUMMARY_KEYS)))

    def text_tables(self, name: str) -> list[tuple[ColumnTable, str]]:
        return self.text_tables("text") if name == "previous_text" else super().text_tables(name)


def warn_of_overlong(view: View, max_seconds: float, method: str, cause: str) -> None:
    if len(overlong := np.flatnonzero(view.each(view.durations) > max_seconds + 1e-6)):
        warnings.warn(
            f"{method}({max_seconds:g}) gives {len(overlong):,} longer examples, such as {view.id_of(overlong[0])!r}: "
            f"each is {cause}, and is kept whole. filter(max_duration={max_seconds:g}) drops them.",
            stacklevel=1,
        )
