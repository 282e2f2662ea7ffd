"""A view of long recordings as runs of whole supervisions. It holds a few numbers for each run."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.base.passes import warn
from grainspeech.clock.pieces import Floats
from grainspeech.clock.transcripts import Transcripts
from grainspeech.clock.turn_tables import RowFlag
from grainspeech.corpus.columns.shown import shown_supervisions, shown_values, transcripts_of, warn_of_unknown_words
from grainspeech.corpus.views.parts import ListedPart, ListedParts
from grainspeech.corpus.views.view import View
from grainspeech.store.cache.writer import Writer
from grainspeech.store.column_tables import ColumnTable, values_or_none
from grainspeech.store.column_types import arrow_field, like_column, to_arrow
from grainspeech.store.stores import Indices
from grainspeech.supervisions.labels import SUMMARY_COLUMNS, summary_columns
from grainspeech.supervisions.supervision import SUPERVISIONS, TEXT, Supervision

PREVIOUS_TEXT = "previous_text"
SUPERVISIONS_FIELD = arrow_field(SUPERVISIONS, "json")  # as the views that make them hold them
Span = tuple[int, int]  # the first and end sample


def previous_texts(view: View, indices: Indices, has_previous: NDArray[np.bool_]) -> pa.Array:
    """The text of the example before each, or an empty one."""
    previous = np.maximum(indices - 1, 0)
    texts = shown_values(view, TEXT, previous, view.clock(previous, None)) if len(indices) else []
    return pa.array([text if has else "" for text, has in zip(texts, has_previous.tolist(), strict=True)], pa.string())


def _uncuttable_spans(turns: list[Supervision], length: int, rate: float) -> list[Span]:
    """The spans that no segment may cut: each is a supervision, or several that overlap.

    They are rounded inwards, so that none touches its neighbour.
    """
    spans = []
    for turn in turns:
        start = max(math.ceil(turn.start * rate - 1e-6), 0)
        end = min(math.floor(turn.end * rate + 1e-6), length)
        if start < end and 0 <= (turn.start + turn.duration / 2) * rate <= length:
            spans.append((start, end))
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def _runs(spans: list[Span], unannotated: list[Span], limit: int) -> Iterator[Span]:
    """Spans in a row, with their gaps. A gap that is not annotated may hold speech, and so ends a run."""
    if not spans:
        return
    first, last = spans[0]
    for start, end in spans[1:]:
        has_unknown_gap = last < start and any(low < start and high > last for low, high in unannotated)
        if end - first > limit or has_unknown_gap:
            yield first, last
            first = start
        last = end
    yield first, last


class SegmentView(ListedParts):
    """Runs of whole supervisions, with the gaps between them, of up to `max_seconds`."""

    noun = "segment"
    stored_kind = "segments"

    def __init__(self, parent: View, max_seconds: float, first_example: int) -> None:
        labels = [name for name in SUMMARY_COLUMNS if name in parent.columns or name == TEXT]
        self.made_columns = dict.fromkeys((*labels, PREVIOUS_TEXT, SUPERVISIONS), pa.string())
        super().__init__(parent, first_example, max_seconds)
        self.columns[SUPERVISIONS], self._max_seconds = SUPERVISIONS_FIELD, max_seconds
        if parent.time.is_random:
            raise GrainspeechError("segments() cannot follow crop(), whose supervisions change every epoch.")
        if parent.time.cuts_on_a_grid:
            raise GrainspeechError(
                "segments() cannot follow windows(), which cut supervisions. Call it in their place."
            )
        if lost := parent.unstored_columns & {SUPERVISIONS, *labels}:
            raise GrainspeechError(f"segments() cannot share out {min(lost)!r}. Call with_column on whole examples.")
        self._list_parts(f"segments({max_seconds:g})")
        overlong = self.cached("long segments", max_seconds, self._find_overlong).facts
        warn_of_overlong(self, overlong, max_seconds, "segments", "one supervision, or several that overlap")

    def _find_overlong(self, writer: Writer) -> list[int]:
        return find_overlong(self.each(self.durations), self._max_seconds)

    def _parts_of(self, transcripts: Transcripts, lengths: list[int], rates: list[float]) -> list[list[ListedPart]]:
        for flag in (RowFlag.PAST_THE_END, RowFlag.TEXT_APART, RowFlag.LABEL_APART):
            transcripts.warn_of(flag)
        listed = []
        examples = zip(
            transcripts.turns(with_stored_text=False), transcripts.unannotated(), lengths, rates, strict=True
        )
        for turns, stretches, length, rate in examples:
            spans = _uncuttable_spans([turn.as_supervision(with_alignment=False) for turn in turns], length, rate)
            unannotated = [(round(stretch.start * rate), round(stretch.end * rate)) for stretch in stretches]
            runs = list(_runs(spans, unannotated, math.floor(self._max_seconds * rate + 1e-6)))
            parts = []
            for (_, last), (first, end) in zip([(0, 0), *runs], runs, strict=False):
                is_after_gap = any(low < first and high > last for low, high in unannotated)
                parts.append(ListedPart(first, end, is_after_gap))
            listed.append(parts)
        return listed

    def make_column(self, name: str, indices: Indices) -> pa.Array:
        if name == PREVIOUS_TEXT:
            is_same_recording = self.in_parent(indices) == self.in_parent(np.maximum(indices - 1, 0))
            return previous_texts(self, indices, is_same_recording & self.follows_previous(indices))
        if name not in (SUPERVISIONS, *SUMMARY_COLUMNS):
            return super().make_column(name, indices)
        transcripts = transcripts_of(self, indices, self.clock(indices, None))
        if name == SUPERVISIONS:
            return like_column(shown_supervisions(transcripts), SUPERVISIONS_FIELD)
        if name == TEXT:
            return pa.array(self._texts(transcripts), pa.string())
        # A label that no supervision has is the recording's.
        values = values_or_none(self.parent, name, self.in_parent(indices))
        is_overruled = False
        for place, turns in enumerate(transcripts.turns(with_stored_text=False)):
            own = [turn.stored for turn in turns if turn.is_own]
            if any(getattr(turn, name) is not None for turn in own):
                inherited = values[place]
                values[place] = summary_columns(own).get(name)
                is_overruled |= None not in (inherited, values[place]) and str(inherited) != str(values[place])
        if is_overruled:
            warn(f"Some examples of {self} have another {name} than their supervisions. Segments go by those.")
        return to_arrow(values, "mixed")

    def _texts(self, transcripts: Transcripts) -> list[str | None]:
        texts = transcripts.texts(with_stored_text=False)
        if unknown := next((text for text in texts if text.text is None and text.of_whole_turns), None):
            cause = unknown.fault or "one of its supervisions has no text"
            warn_of_unknown_words(self, cause, "the whole text of the supervisions that have one")
        return [text.of_whole_turns if text.text is None else text.text for text in texts]

    def column_checksum(self, name: str) -> str:
        if name not in (PREVIOUS_TEXT, SUPERVISIONS, *SUMMARY_COLUMNS):
            return super().column_checksum(name)
        return hash_texts(*map(self.stores.column_checksum, (SUPERVISIONS, *SUMMARY_COLUMNS)))

    def text_tables(self, name: str) -> list[tuple[ColumnTable, str]]:
        return self.text_tables(TEXT) if name == PREVIOUS_TEXT else super().text_tables(name)


def find_overlong(seconds: Floats, max_seconds: float) -> list[int]:
    """How many examples are longer than a limit, and the first of those. It is empty if none is."""
    overlong = np.flatnonzero(seconds > max_seconds + 1e-6)
    return [len(overlong), int(overlong[0])] if len(overlong) else []


def warn_of_overlong(view: View, overlong: list[int], max_seconds: float, method: str, cause: str) -> None:
    if overlong:
        count, first = overlong
        warn(
            f"{method}({max_seconds:g}) gives {count:,} longer examples, such as {view.id_of(first)!r}: "
            f"each is {cause}, and is kept whole. filter(max_duration={max_seconds:g}) drops them."
        )
