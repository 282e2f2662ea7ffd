"""The `Label` field."""

import dataclasses
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from grainspeech.batching.base import Indices
from grainspeech.corpus.views import View
from grainspeech.errors import GrainspeechError
from grainspeech.fields.base import Batch, BoundField, Field, Placement, Request, Room, Spec, spec
from grainspeech.fields.classes import ColumnReader
from grainspeech.options import Name

_NUMERIC = ("regression", "float_sequence")
_SEQUENCES = ("class_sequence", "float_sequence")


@dataclasses.dataclass(frozen=True)
class Label(Field):
    """A column as a training target. A missing or unknown value is an error before the first batch.

    Args:
      column: The column to read.
      name: The batch key; by default the column's name.
      kind: `class` gives int32 (rows,) and `regression` float32 (rows,). `class_sequence` and
        `float_sequence` give those types as zero-padded (rows, items), with `<name>_lengths`.
        `multi_hot` gives float32 (rows, classes).
      vocabulary: The classes, in the order of their ids. By default the corpus's own, sorted.
      delimiter: What separates the items of a text value; by default, whitespace.
    """

    column: Name = "label"
    _: dataclasses.KW_ONLY
    name: Name | None = None
    kind: Literal["class", "regression", "class_sequence", "float_sequence", "multi_hot"] = "class"
    vocabulary: tuple[str | int | float | bool, ...] | None = None
    delimiter: Name | None = None

    def __post_init__(self) -> None:
        if isinstance(self.vocabulary, set | frozenset):
            raise GrainspeechError("Label: a set has no fixed order. Pass the vocabulary as a list.")
        super().__post_init__()
        if self.vocabulary and self.kind in _NUMERIC:
            raise GrainspeechError(f"Label: kind={self.kind!r} takes no vocabulary.")
        if self.delimiter and self.kind in ("class", "regression"):
            raise GrainspeechError("Label: a delimiter needs the kind class_sequence, float_sequence or multi_hot.")

    @property
    def key(self) -> str:
        return self.name or self.column

    def preferred_columns(self) -> tuple[str, ...]:
        return ()

    def bind(self, view: View, seed: int) -> "BoundLabel":
        if self.kind in _SEQUENCES and not view.has_whole_examples:
            raise GrainspeechError(f"{self.describe()} spans a whole example, so it would not line up with a window.")
        return BoundLabel(self, view)


class BoundLabel(BoundField):
    """What `loader.fields[name]` gives for a `Label`.

    Attributes:
      vocabulary: From id to class. Pass it to a validation set's `Label`.
      ids: From class to id.
      num_classes: 1 for the numeric kinds.
      counts: Each class's occurrences in the corpus, by id.
    """

    def __init__(self, field: Label, view: View) -> None:
        self._field = field
        reader = ColumnReader(
            view, field.column, field.kind not in ("class", "regression"), field.delimiter, field.preferred_columns()
        )
        self._table_rows = reader.table_rows
        self.vocabulary: list[Any] = []
        self.counts: Indices = np.zeros(0, np.int64)
        if field.kind in _NUMERIC:
            self._encoded = reader.numbers()
        else:
            self._encoded, self.vocabulary, self.counts = reader.classes(field.vocabulary)
        self.ids = {label: number for number, label in enumerate(self.vocabulary)}
        self.num_classes = 1 if field.kind in _NUMERIC else len(self.vocabulary)
        self.data_checksum = reader.checksum
        if field.kind in _SEQUENCES:
            self.placement = Placement(field.key, "labels")
            self._sizes = view.greatest(lambda indices: self._encoded.lengths[self._table_rows(indices)])

    @property
    def weights(self) -> NDArray[np.float32]:
        """Loss weights that balance the classes: total / (classes * count), and 0 for an unseen class."""
        weights = self.counts.sum() / (self.num_classes * np.maximum(self.counts, 1))
        return np.where(self.counts > 0, weights, 0).astype(np.float32)

    def specs(self, room: Room) -> dict[str, Spec]:
        key, kind, dtype = self._field.key, self._field.kind, self._encoded.values.dtype.type
        if kind in _SEQUENCES:
            return {key: spec(dtype, room.most(self._sizes)), f"{key}_lengths": spec(np.int32)}
        return {key: spec(np.float32, self.num_classes) if kind == "multi_hot" else spec(dtype)}

    def load(self, request: Request) -> Batch:
        key, kind, rows = self._field.key, self._field.kind, self._table_rows(request.indices)
        if kind in ("class", "regression"):
            return {key: self._encoded.values[rows]}
        if kind == "multi_hot":
            hot, (row, _, items) = np.zeros((len(rows), self.num_classes), np.float32), self._encoded.items(rows)
            hot[row, items] = 1
            return {key: hot}
        lengths = self._encoded.lengths[rows]
        return {key: self._encoded.padded(rows, request.width(self._sizes, lengths)), f"{key}_lengths": lengths}
