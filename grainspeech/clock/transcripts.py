"""Which turns, words and text some examples show. Every field, column, filter, export and page asks here."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.clock.doubts import warn_of_flag
from grainspeech.clock.pieces import Floats
from grainspeech.clock.stored_turns import refuse_unreadable
from grainspeech.clock.timeline import Timeline
from grainspeech.clock.turn_index import TurnIndex, index_of_rows, is_on_channels, whole_index
from grainspeech.clock.turn_tables import Role, RowFlag
from grainspeech.clock.turns import ShownText, Stretch, Turn, show_turn, text_of_turns, with_labels
from grainspeech.store.column_tables import values_or_none
from grainspeech.store.layout import Table
from grainspeech.store.stores import Indices
from grainspeech.supervisions.spacing import join_texts
from grainspeech.supervisions.supervision import TEXT, Supervision


class Marks(NamedTuple):
    """The stretches that some examples show, in the order of the examples and then as they are listed."""

    examples: Indices
    pieces: Indices  # of the timeline
    stretches: Table  # as `turn_tables.STRETCH`, in the stored row's time
    starts: Floats  # in the example's time. They are clipped where another piece begins, and not at its ends
    durations: Floats


class Transcripts:
    """What some examples show of their stored rows' supervisions, on the channels that are heard.

    Nothing is read until it is asked for.

    Args:
      timeline: Where the stored rows are in the examples, or in a field's array after its own crop and transforms.
      given: Summary columns whose values were given for these very examples, and so win over the supervisions'.
      is_repeated: Whether such calls go on all over the corpus, which makes its whole index worth building.
    """

    def __init__(
        self, timeline: Timeline, given: Mapping[str, list[Any]] | None = None, is_repeated: bool = False
    ) -> None:
        self._timeline, self._given, self._stores = timeline, given or {}, timeline.clock.stores
        self._needs_whole_index = is_repeated or timeline.channels is not None

    def __len__(self) -> int:
        return len(self._timeline.lengths)

    def _index(self, alignment: str | None = None) -> TurnIndex:
        if self._needs_whole_index or alignment:
            return whole_index(self._stores, alignment)
        return index_of_rows(self._stores, self._timeline.rows)

    def marks(self, alignment: str | None = None) -> Marks:
        """The stretches in which there is speech. With `alignment`, a supervision that has that kind stands as its
        items.
        """
        return self._marks(self._index(alignment), is_unannotated=False)

    def unannotated(self) -> list[list[Supervision]]:
        """The stretches of each example that nobody has labelled, in its own time and clipped to it."""
        self.warn_of(RowFlag.UNREADABLE_GAPS)
        marks = self._marks(self._index(), is_unannotated=True)
        seconds = self._timeline.seconds
        starts = np.maximum(marks.starts, 0)
        ends = np.minimum(marks.starts + marks.durations, seconds[marks.examples])
        listed: list[list[Supervision]] = [[] for _ in range(len(self))]
        columns = marks.examples, starts, ends, marks.stretches["channels"]
        for example, start, end, bits in zip(*(values.tolist() for values in columns), strict=True):
            channels = tuple(channel for channel in range(bits.bit_length()) if bits >> channel & 1)
            listed[example].append(Supervision(round(start, 8), round(end - start, 8), channel=channels or None))
        return listed

    def _marks(self, index: TurnIndex, is_unannotated: bool) -> Marks:
        timeline = self._timeline
        if not is_unannotated and (is_unreadable := index.has_flag(timeline.rows, RowFlag.UNREADABLE)).any():
            refuse_unreadable(self._stores, timeline.rows[is_unreadable])
        pieces, stretches = index.near(timeline.rows, *timeline.shown_spans())
        starts, durations, is_kept = timeline.place(pieces, stretches["start"], stretches["duration"])
        is_kept &= (stretches["role"] == Role.UNANNOTATED) == is_unannotated
        is_kept &= is_on_channels(self._stores, timeline.rows[pieces], stretches, timeline.channels)
        pieces = pieces[is_kept]
        return Marks(timeline.owners[pieces], pieces, stretches[is_kept], starts[is_kept], durations[is_kept])

    def _stretches(self) -> list[Stretch]:
        """What each piece shows of its stored row."""
        timeline = self._timeline
        spans = self._stores.spans(self._timeline.rows)
        begins, ends = timeline.heard_spans()
        seams = (timeline.low - timeline.shift) / timeline.scale, (timeline.high - timeline.shift) / timeline.scale
        margins = timeline.margin / timeline.scale
        columns = begins, ends, *seams, margins, spans["frames"] / spans["rate"], timeline.scale, timeline.shift
        return list(itertools.starmap(Stretch, zip(*(values.tolist() for values in columns), strict=True)))

    def _turns_of_pieces(self, stretches: list[Stretch]) -> list[list[Turn]]:
        index = self._index()
        rows = self._timeline.rows
        marks = self._marks(index, is_unannotated=False)
        supervisions = index.supervisions(rows[marks.pieces], marks.stretches["number"])
        listed: list[list[Turn]] = [[] for _ in stretches]
        for piece, supervision, role in zip(marks.pieces.tolist(), supervisions, marks.stretches["role"], strict=True):
            listed[piece].append(show_turn(supervision, role == Role.OWN, stretches[piece], piece))
        return listed

    def _is_row_as_stored(self, stretches: list[Stretch]) -> NDArray[np.bool_]:
        """Whether each piece is a whole stored row with all its turns, which the row's columns then describe."""
        is_whole = np.array([stretch.is_whole_row for stretch in stretches], bool)
        if self._timeline.channels is not None:
            index = self._index()
            pieces, every = index.all_of(self._timeline.rows)
            is_heard = is_on_channels(self._stores, self._timeline.rows[pieces], every, self._timeline.channels)
            is_whole[pieces[~is_heard & (every["role"] == Role.OWN)]] = False
        return is_whole

    def _by_example(self, of_pieces: list[Any]) -> list[list[Any]]:
        listed: list[list[Any]] = [[] for _ in range(len(self))]
        for example, value in zip(self._timeline.owners.tolist(), of_pieces, strict=True):
            listed[example].append(value)
        return listed

    def turns(self, with_stored_text: bool = True) -> list[list[Turn]]:
        """The turns that each example shows any part of, as they are listed.

        Args:
          with_stored_text: Where a whole row's text is not that of its supervisions, go by the text.
        """
        stretches = self._stretches()
        rows = self._timeline.rows
        of_pieces = self._turns_of_pieces(stretches)
        is_apart = self._index().has_flag(rows, RowFlag.TEXT_APART)
        if with_stored_text and is_apart.any():
            for piece in np.flatnonzero(is_apart & self._is_row_as_stored(stretches)).tolist():
                (text,) = values_or_none(self._stores, TEXT, rows[piece : piece + 1])
                of_pieces[piece] = with_labels(of_pieces[piece], {TEXT: text}, stretches[piece])
        listed = [list(itertools.chain(*pieces)) for pieces in self._by_example(of_pieces)]
        for example, seconds in enumerate(self._timeline.seconds.tolist() if self._given else ()):
            labels = {name: values[example] for name, values in self._given.items()}
            listed[example] = with_labels(listed[example], labels, Stretch.of_whole(seconds))
        return listed

    def texts(self, with_stored_text: bool = True) -> list[ShownText]:
        """What is said in each example. `with_stored_text` is as for `turns`."""
        stretches = self._stretches()
        rows = self._timeline.rows
        stored = values_or_none(self._stores, TEXT, rows)
        texts = [ShownText(value, value) for value in stored]
        cut = np.flatnonzero(~self._is_row_as_stored(stretches)) if with_stored_text else np.arange(len(rows))
        if len(cut):
            turns = self._turns_of_pieces(stretches)
            warn_of_flag(self._stores, self._index(), rows[cut], RowFlag.TEXT_APART)
            for piece in cut.tolist():
                texts[piece] = text_of_turns(turns[piece], has_stored_text=stored[piece] is not None)
        return list(map(_joined, self._by_example(texts)))

    def other_texts(self, column: str) -> list[ShownText]:
        """Any other column of text, which is known only where an example shows whole stored rows."""
        texts = []
        stored = values_or_none(self._stores, column, self._timeline.rows)
        for stretch, value in zip(self._stretches(), stored, strict=True):
            if stretch.is_whole_row or value is None:
                texts.append(ShownText(value, value))
            else:
                texts.append(ShownText(None, None, "only `text` can be found in supervisions"))
        return list(map(_joined, self._by_example(texts)))

    def warn_of(self, flag: RowFlag) -> None:
        warn_of_flag(self._stores, self._index(), self._timeline.rows, flag)


def _joined(parts: list[ShownText]) -> ShownText:
    if len(parts) == 1:
        return parts[0]

    def join(texts: list[Any]) -> str | None:
        return None if None in texts else join_texts(map(str, texts))

    fault = next((part.fault for part in parts if part.fault), None)
    return ShownText(join([part.text for part in parts]), join([part.of_whole_turns for part in parts]), fault)
