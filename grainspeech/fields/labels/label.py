"""The `Label` field."""

import dataclasses
import functools
import warnings
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.options import Name, Positive
from grainspeech.clock.pieces import Pieces
from grainspeech.clock.timeline import Timeline
from grainspeech.corpus.columns.shown import require_stored
from grainspeech.corpus.views.view import View
from grainspeech.features.rates import warn_of_wrong_rate
from grainspeech.fields.examples import Examples
from grainspeech.fields.field import Field
from grainspeech.fields.labels.classes import ColumnReader, Combinations
from grainspeech.fields.labels.vocabularies import note_vocabulary
from grainspeech.fields.partners import key_of
from grainspeech.fields.placement import Placement
from grainspeech.fields.rows import Rows, Timed
from grainspeech.fields.signals.stored import FramesOnClock
from grainspeech.fields.specs import Spec
from grainspeech.store.column_types import class_key
from grainspeech.store.layout import SPAN
from grainspeech.store.stores import Indices

Class = str | int | float | bool
_NUMERIC = ("regression", "float_sequence")
_SEQUENCES = ("class_sequence", "float_sequence")


@dataclasses.dataclass(frozen=True)
class Label(Field):
    """A column as a training target. A missing or unknown value is an error before the first batch.

    Args:
      column: The column to read, or `partner.name`. With a list, a class is a tuple of those columns' values.
      name: The batch key; by default the column's name.
      kind: `class` gives int32 (rows,) and `regression` float32 (rows,). `class_sequence` and
        `float_sequence` give those types as zero-padded (rows, items), with `<name>_lengths`.
        `multi_hot` gives float32 (rows, classes).
      vocabulary: The classes, in the order of their ids. By default the corpus's own, sorted.
      delimiter: What separates the items of a text value; by default, whitespace.
      frame_rate: A sequence has this many items a second. It then follows crops, windows, joins and speeds.
      pad_value: After a sequence's items.

    >>> loader = gs.Loader(corpus.speeds([0.9, 1.0]), gs.Fixed(4), [gs.Label(["speaker", "speed"])])
    >>> loader.fields["speaker_speed"].vocabulary[:3]
    [('s0', 0.9), ('s0', 1.0), ('s1', 0.9)]
    """

    column: Name | Annotated[tuple[Name, ...], pydantic.Field(min_length=2)] = "label"
    _: dataclasses.KW_ONLY
    name: Name | None = None
    kind: Literal["class", "regression", "class_sequence", "float_sequence", "multi_hot"] = "class"
    vocabulary: tuple[Class | tuple[Class, ...], ...] | None = None
    delimiter: Name | None = None
    frame_rate: Positive | None = None
    pad_value: float = 0

    def __post_init__(self) -> None:
        if isinstance(self.vocabulary, set | frozenset):
            raise GrainspeechError("Label: a set has no fixed order. Pass the vocabulary as a list.")
        super().__post_init__()
        if self.vocabulary and self.kind in _NUMERIC:
            raise GrainspeechError(f"Label: kind={self.kind!r} takes no vocabulary.")
        if self.delimiter and self.kind in ("class", "regression"):
            raise GrainspeechError("Label: a delimiter needs the kind class_sequence, float_sequence or multi_hot.")
        if (self.frame_rate or self.pad_value) and self.kind not in _SEQUENCES:
            raise GrainspeechError("Label: frame_rate and pad_value need the kind class_sequence or float_sequence.")
        if isinstance(self.column, tuple) and self.kind != "class":
            raise GrainspeechError("Label: several columns make a class, so they need kind='class'.")

    @property
    def key(self) -> str:
        return self.name or ("_".join(self.column) if isinstance(self.column, tuple) else self.column)

    def reads_from(self) -> str | None:
        return self.column if isinstance(self.column, str) else None

    def reading_from(self, source: str) -> Field:
        return dataclasses.replace(self, column=source, name=self.name or key_of(self.key))

    def preferred_columns(self) -> tuple[str, ...]:
        return ()

    def bind(self, examples: Examples) -> "BoundLabel":
        self.check_clock(examples.view)
        return BoundLabel(self, examples.view)

    def check_clock(self, view: View) -> None:
        """Refuses a sequence with no frame rate on a view that cuts or joins, and warns if it only changes speed."""
        if self.kind in _SEQUENCES and not self.frame_rate and view.time.is_edited:
            message = (
                f"{self.describe()} spans a whole example, so it would not line up with a window, a crop, a join or "
                "another speed. If it has an item for each frame, give it frame_rate=."
            )
            if view.time.cuts_or_joins:
                raise GrainspeechError(message)
            warnings.warn(message, stacklevel=1)


def _warn_of_renumbering(field: Label, vocabulary: list[Any]) -> None:
    """Whole numbers in a sequence, or classes that count from 0, are most likely ids already, as cluster ids are."""
    written = [class_key(label) for label in vocabulary]
    if not all(label.isascii() and label.isdecimal() for label in written):
        return
    moved = [(int(label), number) for number, label in enumerate(written) if int(label) != number]
    if moved and (field.kind == "class_sequence" or "0" in written):
        warnings.warn(
            f"{field.describe()} numbers the values that occur, and so gives {moved[0][0]} the id {moved[0][1]}. If "
            f"they are ids already, pass vocabulary=range({max(map(int, written)) + 1}) or as many as there are.",
            stacklevel=1,
        )


class BoundLabel:
    """What `loader.fields[name]` gives for a `Label`.

    Attributes:
      vocabulary: From id to class. Pass it to a validation set's `Label`.
      ids: From class to id.
      num_classes: 1 for the numeric kinds.
      counts: Each class's occurrences in the corpus, by id.
    """

    def __init__(self, field: Label, view: View, number_type: np.dtype[Any] | None = None) -> None:
        """`number_type` takes the place of float32 in a `float_sequence`."""
        self._field, self._view, self._number_type = field, view, number_type
        self.has_spare_frames = False
        self._follows_clock = bool(field.frame_rate and view.time.is_edited)
        self.vocabulary: list[Any] = []
        self.counts: Indices = np.zeros(0, np.int64)
        if isinstance(field.column, tuple):
            self._combinations = combinations = Combinations(view, field.column, field.vocabulary)
            self.vocabulary, self.counts, self.checksum = (
                combinations.vocabulary,
                combinations.counts,
                combinations.checksum,
            )
        else:
            if self._follows_clock:
                require_stored(view, field.column, field.describe())
            is_list = field.kind not in ("class", "regression")
            reader = ColumnReader(
                view, field.column, is_list, field.delimiter, field.preferred_columns(), self._follows_clock
            )
            self._table_rows, self.checksum = reader.table_rows, reader.checksum
            if field.kind in _NUMERIC:
                self._encoded = reader.numbers(np.float32 if number_type is None else np.float64)
            else:
                self._encoded, self.vocabulary, self.counts = reader.classes(field.vocabulary)
                if field.kind == "class" and not field.vocabulary and len(self.vocabulary) == 1 < len(view.stores):
                    warnings.warn(f"{field.describe()} has only the class {self.vocabulary[0]!r}.", stacklevel=1)
        if self.vocabulary:
            note_vocabulary(field, self, f"the classes of {field.column}", not field.vocabulary)
        if self.vocabulary and not field.vocabulary:
            _warn_of_renumbering(field, self.vocabulary)
        self.ids = {label: number for number, label in enumerate(self.vocabulary)}
        self.num_classes = 1 if field.kind in _NUMERIC else len(self.vocabulary)

    @property
    def weights(self) -> NDArray[np.float32]:
        """Loss weights that balance the classes: total / (classes * count), and 0 for an unseen class."""
        weights = self.counts.sum() / (self.num_classes * np.maximum(self.counts, 1))
        return np.where(self.counts > 0, weights, 0).astype(np.float32)

    def specs(self, examples: Examples) -> Mapping[str, Spec]:
        field, view = self._field, self._view
        dtype = np.float32 if field.kind in (*_NUMERIC, "multi_hot") else np.int32
        if field.kind not in _SEQUENCES:
            return {field.key: Spec((self.num_classes,) if field.kind == "multi_hot" else (), dtype)}
        if field.frame_rate:
            self._check_rate(field.frame_rate)
            placement = Placement("stored", "frame", view, crop_key=field.key)
        else:
            placement = Placement("labels", crop_key=field.key)
        spec = Spec(
            (None,),
            self._number_type or dtype,
            max_length=self._sizes(),
            lengths=None if self._follows_clock else self._lengths,
            frame_rate=field.frame_rate,
            pad_value=field.pad_value,
            placement=placement,
        )
        return {field.key: spec}

    def _sizes(self) -> Indices:
        if not (self._follows_clock and self._field.frame_rate):
            return self._view.greatest(self._field.describe(), self._lengths)[0]
        on_clock = FramesOnClock(self._view)
        for rows, _ in self._view.stored_uses():
            on_clock.add(rows, self._encoded.lengths(rows), self._field.frame_rate)
        self.has_spare_frames = on_clock.has_spare
        return on_clock.sizes(self._field.frame_rate)

    def _lengths(self, indices: Indices) -> Indices:
        return self._encoded.lengths(self._table_rows(indices)).astype(np.int64)

    def _check_rate(self, rate: float) -> None:
        view = self._view
        for at in (rows for rows, _ in view.stored_uses()) if self._follows_clock else view.chunks():
            clock = Pieces.whole(view.stores, at) if self._follows_clock else view.clock(at, None)
            lengths = self._encoded.lengths(at) if self._follows_clock else self._lengths(at)

            def describe(place: int, rows: Indices = clock.rows) -> str:
                return (
                    f"Column {self._field.column!r} of example {view.stores.column('id', rows[[place]])[0].as_py()!r}"
                )

            if warn_of_wrong_rate(lengths, np.full(len(at), rate), clock.lengths / clock.rates, describe):
                return

    def load(self, rows: Rows) -> Mapping[str, Any]:
        field = self._field
        if isinstance(field.column, tuple):
            return {field.key: self._combinations.ids(rows.indices)}
        table_rows = rows.clock.rows if self._follows_clock else self._table_rows(rows.indices)
        if field.kind in ("class", "regression"):
            return {field.key: self._encoded.values[table_rows]}
        if field.kind == "multi_hot":
            hot = np.zeros((len(rows), self.num_classes), np.float32)
            (row, _, items) = self._encoded.items(table_rows)
            hot[row, items] = 1
            return {field.key: hot}
        lengths = self._encoded.lengths(table_rows)
        if not field.frame_rate:
            row, place, items = self._encoded.items(table_rows)
            padded = np.full((len(rows), rows.width(field.key, lengths)), field.pad_value, items.dtype)
            padded[row, place] = items
            return {field.key: padded, f"{field.key}_lengths": lengths}
        spans = np.zeros(len(table_rows), SPAN)
        spans["frames"], spans["rate"] = lengths, field.frame_rate
        frames = rows.clock.on(f"the column {field.column}", spans)
        (pieces, places, sources) = frames.source_steps()
        width = rows.width(field.key, frames.lengths)
        items = self._encoded.values[self._encoded.places[table_rows]["start"][pieces] + sources]
        padded = np.full((len(rows), width), field.pad_value, items.dtype)
        padded[frames.owners[pieces], places] = items
        timeline = functools.partial(Timeline.of_frames, rows.clock, frames, width)
        return {field.key: Timed(padded, timeline), f"{field.key}_lengths": frames.lengths.astype(np.int32)}
