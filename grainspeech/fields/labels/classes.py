"""Turns a column into numbers once, for every row of the table that a view uses."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError, brief
from grainspeech.base.fingerprints import hash_texts
from grainspeech.corpus.views.view import View
from grainspeech.store.cache.entries import cached
from grainspeech.store.cache.writer import Writer
from grainspeech.store.column_tables import field_of
from grainspeech.store.column_types import class_key, is_json, to_arrow, to_python
from grainspeech.store.encoded import PLACE, Encoded, places_of, row_chunks
from grainspeech.store.stores import Indices


class Items(NamedTuple):
    """The values of some rows, end to end."""

    rows: Indices
    uses: Indices  # examples that come from each row
    lengths: Indices
    values: pa.Array

    def row_of(self, position: int) -> int:
        return int(self.rows[np.searchsorted(np.cumsum(self.lengths), position, side="right")])


class ColumnReader:
    """Turns one column of a view into class ids or numbers, and names the example of any value that will not do."""

    def __init__(
        self,
        view: View,
        column: str,
        is_sequence: bool,
        delimiter: str | None = None,
        preferred: Sequence[str] = (),
        of_stored_rows: bool = False,
    ) -> None:
        """Where a `preferred` column has a value, the first such one wins.

        With `of_stored_rows` the table is `view.stores`, whatever the view makes of the column.
        """
        field_of(view, column)
        self._view = view
        self._column = column
        self._is_sequence = is_sequence
        self._delimiter = delimiter
        self._table = view.stores if of_stored_rows else view.table(column)
        self._of_stored_rows = of_stored_rows
        self._field = field_of(self._table, column)
        self._columns = [*(name for name in preferred if name in self._table.columns), column]
        self.checksum = "".join(map(self._table.column_checksum, self._columns))

    def table_rows(self, indices: Indices) -> Indices:
        return self._view.table_rows(self._column, indices)

    def _read(self, rows: Indices) -> pa.Array:
        columns = [self._table.column(name, rows) for name in self._columns]
        if len({values.type for values in columns}) > 1:
            columns = [to_arrow(values.to_pylist(), "mixed") for values in columns]
        return columns[0] if len(columns) == 1 else pc.coalesce(*columns)

    def _error(self, row: int, cause: str) -> GrainspeechError:
        if "id" in self._table.columns:
            example = self._table.column("id", np.array([row]))[0].as_py()
        else:
            example = self._view.id_of(int((self._view.each(self.table_rows) == row).argmax()))
        return GrainspeechError(f"Column {self._column!r} of example {example!r} {cause}")

    def _chunks(self) -> Iterator[Items]:
        for rows, uses in self._view.stored_uses() if self._of_stored_rows else self._view.table_uses(self._column):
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
        """The values, and for sequences the place of each row's."""
        size = len(self._table)
        if not self._is_sequence:
            values = np.zeros(size, dtype)
            for items in self._chunks():
                values[items.rows] = convert(items)
            return [values]
        places = np.zeros(size, PLACE)
        parts = [np.zeros(0, dtype)]
        done = 0
        for items in self._chunks():
            places[items.rows] = places_of(items.lengths, done)
            parts.append(convert(items).astype(dtype))
            done += len(parts[-1])
        return [np.concatenate(parts), places]

    def _cached(
        self, make: Callable[[], tuple[list[NDArray[Any]], Any]], dtype: Any, *settings: Any
    ) -> tuple[Encoded, Any]:
        """The encoded column, from the cache if it is there.

        `make` gives what `_encode` does, and anything more as JSON.
        """

        def write(writer: Writer) -> Any:
            (values, *places), more = make()
            writer.add("values", values)
            writer.add("places", places[0] if places else np.zeros(0, PLACE))
            return more

        options = self._columns, is_json(self._field), self._is_sequence, self._delimiter, self._of_stored_rows
        keys = self._view.stores.fingerprint, self._view.fingerprint, *map(self._table.cache_key, self._columns)
        key = hash_texts(*keys, ascii((options, dtype, settings)))
        entry = cached("labels", key if self._view.stores.is_worth_caching(len(self._table)) else None, write)
        return Encoded.of(entry), entry.facts

    def numbers(self, dtype: type[np.floating] = np.float32) -> Encoded:
        def convert(items: Items) -> NDArray[np.floating]:
            is_text = items.values.type == pa.string()
            given = (
                list(map(_to_number, items.values.to_pylist()))
                if is_text
                else items.values.to_numpy(zero_copy_only=False)
            )
            with np.errstate(over="ignore"):
                numbers = np.array(given, dtype)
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
        counts = np.zeros(0, np.int64)
        seen = dict[Any, int]()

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
            class_ids = np.array([seen[label] for label in distinct], np.int64)[coded.indices.to_numpy()]
            added = np.bincount(class_ids, np.repeat(items.uses, items.lengths), len(labels)).astype(np.int64)
            counts = added + np.pad(counts, (0, len(labels) - len(counts)))
            return class_ids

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
    return view.each(lambda indices: values[reader.table_rows(indices)])


class Combinations:
    """Classes that are the values of several columns together. It holds nothing more for each example."""

    def __init__(self, view: View, columns: Sequence[str], vocabulary: Sequence[Any] | None) -> None:
        self._readers = [ColumnReader(view, column, is_sequence=False) for column in columns]
        self.checksum = "".join(reader.checksum for reader in self._readers)
        self._encoded, labels, _ = zip(*(reader.classes() for reader in self._readers), strict=True)
        self._sizes = list(map(len, labels))

        def make(writer: Writer) -> None:
            tallies = [np.unique(self._codes(indices), return_counts=True) for indices in view.chunks()]
            seen, places = np.unique(np.concatenate([codes for codes, _ in tallies]), return_inverse=True)
            writer.add("seen", seen)
            writer.add(
                "counts", np.bincount(places, np.concatenate([counts for _, counts in tallies])).astype(np.int64)
            )

        tables = view.cached("combined classes", list(columns), make).tables
        self._seen = tables["seen"][:]
        counts = tables["counts"][:]
        seen = [
            tuple(values[place] for values, place in zip(labels, places, strict=True))
            for places in zip(*np.unravel_index(self._seen, self._sizes), strict=True)
        ]
        self.vocabulary = list(vocabulary or seen)
        if not all(isinstance(label, tuple) and len(label) == len(columns) for label in self.vocabulary):
            raise GrainspeechError(f"Label: each class of {list(columns)} must be a list of {len(columns)} values.")
        ids = {tuple(map(class_key, label)): number for number, label in enumerate(self.vocabulary)}
        if len(ids) < len(self.vocabulary):
            raise GrainspeechError(f"The vocabulary of {list(columns)} has a class twice.")
        self._ids = np.array([ids.get(tuple(map(class_key, label)), -1) for label in seen], np.int32)
        if (self._ids < 0).any():
            example = view.id_of(int((view.each(self.ids) < 0).argmax()))
            raise GrainspeechError(
                f"Columns {list(columns)} of example {example!r} are not in "
                f"the vocabulary {brief(self.vocabulary)}. Add them, or filter such examples out."
            )
        self.counts = np.bincount(self._ids, counts, len(ids)).astype(np.int64)

    def _codes(self, indices: Indices) -> Indices:
        ids = [one.values[reader.table_rows(indices)] for one, reader in zip(self._encoded, self._readers, strict=True)]
        return np.ravel_multi_index(ids, self._sizes)

    def ids(self, indices: Indices) -> NDArray[np.int32]:
        return self._ids[np.searchsorted(self._seen, self._codes(indices))]
