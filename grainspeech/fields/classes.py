"""Turns a column into numbers once, for every row of the table that a view uses."""

import json
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from grainspeech.batching.base import Indices
from grainspeech.corpus.encoded import CACHED_FROM, Encoded, row_chunks
from grainspeech.corpus.selection import OwnTable
from grainspeech.corpus.views import View
from grainspeech.errors import GrainspeechError, brief
from grainspeech.fingerprints import hash_texts
from grainspeech.store.column_types import is_json, to_arrow, to_python
from grainspeech.store.derived import cached_arrays


class Items(NamedTuple):
    """The values of some rows, end to end."""

    rows: Indices
    uses: Indices  # examples that come from each row
    lengths: Indices
    values: pa.Array

    def row_of(self, position: int) -> int:
        return int(self.rows[np.searchsorted(np.cumsum(self.lengths), position, side="right")])


def class_key(value: Any) -> str:
    """3, 3.0 and "3" are one class, and so are the two ways to write an accented letter."""
    return unicodedata.normalize("NFC", str(int(value) if isinstance(value, float) and value.is_integer() else value))


class ColumnReader:
    def __init__(
        self, view: View, column: str, is_sequence: bool, delimiter: str | None = None, preferred: Sequence[str] = ()
    ) -> None:
        """Where a `preferred` column has a value, the first such one wins."""
        view = OwnTable(view) if column in view.own_columns else view
        self.table_rows = view.table_rows
        self._view, self._column, self._is_sequence, self._delimiter = view, column, is_sequence, delimiter
        self._field = view.table.field(column)
        self._columns = [*(name for name in preferred if name in view.table.columns), column]
        self.checksum = "".join(map(view.table.column_checksum, self._columns))

    def _read(self, rows: Indices) -> pa.Array:
        found = [self._view.table.column(name, rows) for name in self._columns]
        if len({values.type for values in found}) > 1:
            found = [to_arrow(values.to_pylist(), "mixed") for values in found]
        return found[0] if len(found) == 1 else pc.coalesce(*found)

    def _error(self, row: int, cause: str) -> GrainspeechError:
        example = self._view.table.column("id", np.array([row]))[0].as_py()
        return GrainspeechError(f"Column {self._column!r} of example {example!r} {cause}")

    def _chunks(self) -> Iterator[Items]:
        for rows, uses in self._view.table_uses():
            values = self._read(rows)
            if (missing := values.is_null(nan_is_null=True)).true_count:
                cure = f'Fill it in, or use filter(where="{self._column} is not None").'
                raise self._error(rows[pc.index(missing, True).as_py()], f"has no value. {cure}")
            if self._is_sequence:
                lists = self._split(values)
                items = Items(rows, uses, pc.list_value_length(lists).to_numpy().astype(np.int64), lists.flatten())
            else:
                items = Items(rows, uses, np.ones(len(rows), np.int64), values)
            if pa.types.is_nested(items.values.type) or (is_json(self._field) and not self._is_sequence):
                raise self._error(
                    rows[0], "holds lists or objects. For a list, give Label a sequence or multi_hot kind."
                )
            if items.values.null_count:
                raise self._error(
                    items.row_of(pc.index(items.values.is_null(), True).as_py()), "has a null in its list."
                )
            yield items

    def _split(self, values: pa.Array) -> pa.Array:
        if pa.types.is_list(values.type):
            return values
        return pa.array(map(self._tokens, to_python(values, self._field)), pa.list_(pa.string()))

    def _tokens(self, value: Any) -> list[str]:
        parts = value if isinstance(value, list) else class_key(value).split(self._delimiter)
        return [token for part in parts if (token := class_key(part).strip())]

    def _encode(self, convert: Any, dtype: type[np.generic]) -> list[NDArray[Any]]:
        """The values, and for sequences the starts and lengths."""
        size = len(self._view.table)
        if not self._is_sequence:
            values = np.zeros(size, dtype)
            for items in self._chunks():
                values[items.rows] = convert(items)
            return [values]
        starts, lengths, parts, done = np.zeros(size, np.int64), np.zeros(size, np.int32), [np.zeros(0, dtype)], 0
        for items in self._chunks():
            starts[items.rows], lengths[items.rows] = done + np.cumsum(items.lengths) - items.lengths, items.lengths
            parts.append(convert(items).astype(dtype))
            done += len(parts[-1])
        return [np.concatenate(parts), starts, lengths]

    def _cached(
        self, make: Callable[[], tuple[list[NDArray[Any]], Any]], dtype: Any, *settings: Any
    ) -> tuple[Encoded, Any]:
        """`make` gives what `_encode` does, and anything more as JSON."""

        def write(*files: BinaryIO) -> None:
            arrays, more = make()
            files[0].write(json.dumps(more).encode())
            for file, array in zip(files[1:], arrays, strict=False):
                file.write(array.data)

        view, own = (
            self._view,
            ascii((self._columns, is_json(self._field), self._is_sequence, self._delimiter, dtype, settings)),
        )
        name = f"label-{hash_texts(view.stores.fingerprint, view.fingerprint, self.checksum, own)}"
        is_kept = len(view.table) >= CACHED_FROM and not isinstance(view, OwnTable)
        more, *arrays = cached_arrays(write, (np.uint8, dtype, np.int64, np.int32), name if is_kept else None)
        return Encoded(*arrays), json.loads(more.tobytes())

    def numbers(self, dtype: type[np.floating] = np.float32) -> Encoded:
        def convert(items: Items) -> NDArray[np.floating]:
            is_text = items.values.type == pa.string()
            found = (
                list(map(_to_number, items.values.to_pylist()))
                if is_text
                else items.values.to_numpy(zero_copy_only=False)
            )
            with np.errstate(over="ignore"):
                numbers = np.array(found, dtype)
            if not np.isfinite(numbers).all():
                bad = int(np.isfinite(numbers).argmin())
                raise self._error(items.row_of(bad), f"holds {brief(items.values[bad].as_py())}, not a finite number.")
            return numbers

        return self._cached(lambda: (self._encode(convert, dtype), None), dtype)[0]

    def classes(self, vocabulary: Sequence[Any] | None = None) -> tuple[Encoded, list[Any], Indices]:
        """Class ids, the vocabulary, and each class's occurrences among the view's examples."""
        encoded, (labels, counts) = self._cached(lambda: self._number_classes(vocabulary), np.int32, vocabulary)
        return encoded, labels, np.array(counts, np.int64)

    def _number_classes(self, vocabulary: Sequence[Any] | None) -> tuple[list[NDArray[Any]], Any]:
        labels = list(vocabulary or ())
        ids = {class_key(label): number for number, label in enumerate(labels)}
        if len(ids) < len(labels):
            twice = next(label for i, label in enumerate(labels) if ids[class_key(label)] != i)
            raise GrainspeechError(f"The vocabulary of {self._column!r} has {twice!r} twice.")
        counts, seen = np.zeros(0, np.int64), dict[Any, int]()

        def convert(items: Items) -> Indices:
            nonlocal counts
            coded = items.values.cast(pa.string()) if items.values.type == pa.null() else items.values
            coded = coded.dictionary_encode()
            distinct = coded.dictionary.to_pylist()
            for label in (label for label in distinct if label not in seen):
                if class_key(label) not in ids:
                    if vocabulary:
                        row = items.row_of(pc.index(items.values, label).as_py())
                        cure = "Add it, or filter such examples out."
                        raise self._error(row, f"is {label!r}, which is not in the vocabulary {brief(labels)}. {cure}")
                    ids[class_key(label)] = len(labels)
                    labels.append(label)
                seen[label] = ids[class_key(label)]
            found = np.array([seen[label] for label in distinct], np.int64)[coded.indices.to_numpy()]
            added = np.bincount(found, np.repeat(items.uses, items.lengths), len(labels)).astype(np.int64)
            counts = added + np.pad(counts, (0, len(labels) - len(counts)))
            return found

        arrays = self._encode(convert, np.int32)
        order = list(range(len(labels))) if vocabulary else sorted(range(len(labels)), key=labels.__getitem__)
        sorted_ids = np.argsort(order)
        for places in () if vocabulary else row_chunks(len(arrays[0])):
            arrays[0][places] = sorted_ids[arrays[0][places]]
        return arrays, ([labels[i] for i in order], counts[order].tolist())


def _to_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def class_ids(view: View, column: str) -> NDArray[np.int32]:
    """Each example's class."""
    reader = ColumnReader(view, column, is_sequence=False)
    values = reader.classes()[0].values
    return np.concatenate([values[reader.table_rows(indices)] for indices in view.chunks()])
