"""Columns whose values come from several tables, or from Python."""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError, suggest
from grainspeech.base.fingerprints import hash_texts
from grainspeech.store.column_types import arrow_field, class_key, is_json, merge_types, to_arrow, to_python, type_of

Indices = NDArray[np.int64]


class ColumnTable(Protocol):
    """Where a column's values are. Many examples may share a row, so a field prepares each row only once."""

    @property
    def columns(self) -> Mapping[str, pa.Field]: ...
    def __len__(self) -> int: ...
    def column(self, name: str, rows: Indices) -> pa.Array: ...
    def column_checksum(self, name: str) -> str: ...
    def cache_key(self, name: str) -> str:
        """A hash of a column. Unlike the checksum, it also covers which rows the values are in."""


def field_of(table: ColumnTable, name: str) -> pa.Field:
    if (field := table.columns.get(name)) is None:
        raise GrainspeechError(f"{table} has no column {name!r}. {suggest(str(name), table.columns)}")
    return field


def python_values(table: ColumnTable, name: str, rows: Indices) -> list[Any]:
    field = field_of(table, name)
    return to_python(table.column(name, rows), field)


def values_or_none(table: ColumnTable, name: str, rows: Indices) -> list[Any]:
    return python_values(table, name, rows) if name in table.columns else [None] * len(rows)


def common_fields(listed: Sequence[Mapping[str, pa.Field]]) -> dict[str, pa.Field]:
    """Each column of any of them, in a type that holds the values of all."""
    names = dict.fromkeys(name for fields in listed for name in fields)
    return {name: _common_field([fields[name] for fields in listed if name in fields]) for name in names}


def _common_field(fields: list[pa.Field]) -> pa.Field:
    fields = [field for field in fields if field.type != pa.null()] or fields
    if len({is_json(field) for field in fields}) == 1:
        try:
            return pa.unify_schemas([pa.schema([field]) for field in fields], promote_options="permissive")[0]
        except (pa.ArrowTypeError, pa.ArrowInvalid):
            pass
    is_nested = any(is_json(field) or pa.types.is_nested(field.type) for field in fields)
    return arrow_field(fields[0].name, "json" if is_nested else "mixed")


def converted(values: pa.Array, stored: pa.Field, wanted: pa.Field) -> pa.Array:
    if stored.type == wanted.type and is_json(stored) == is_json(wanted):
        return values
    if wanted.type == pa.string():
        return to_arrow(to_python(values, stored), "json" if is_json(wanted) else "mixed")
    return pa.array(values.to_pylist(), wanted.type)


def split_by_part(firsts: Indices, indices: Indices) -> Iterator[tuple[int, Indices, Indices]]:
    """Shares indices out among parts in a row, which start at `firsts`.

    It yields each part that is asked for, its positions in `indices`, and its own indices.
    """
    if len(firsts) == 2 or not len(indices):
        yield 0, np.arange(len(indices)), indices
        return
    parts = np.searchsorted(firsts, indices, side="right") - 1
    for part in sorted(set(parts.tolist())) if len(parts) < 512 else np.unique(parts).tolist():
        positions = np.flatnonzero(parts == part)
        yield part, positions, indices[positions] - firsts[part]


def in_order(parts: Sequence[pa.Array], positions: Sequence[Indices]) -> pa.Array:
    return parts[0] if len(parts) == 1 else pa.concat_arrays(parts).take(np.argsort(np.concatenate(positions)))


class MemoryTable:
    """Columns that were given in Python or read from a small file."""

    def __init__(self, table: pa.Table, title: str) -> None:
        self.arrow = table.combine_chunks()
        self._title = title
        self.columns = {field.name: field for field in table.schema}
        self._checksums = {name: hash_texts(json.dumps(table[name].to_pylist())) for name in self.columns}

    @classmethod
    def of(cls, columns: Mapping[str, list[Any]], title: str) -> "MemoryTable":
        """Raises `BadEntryError` for a value that no column can hold."""
        kinds = {name: functools.reduce(merge_types, map(type_of, values), "null") for name, values in columns.items()}  # type: ignore[arg-type]
        schema = pa.schema(arrow_field(name, kind) for name, kind in kinds.items())
        return cls(pa.table([to_arrow(columns[name], kind) for name, kind in kinds.items()], schema), title)

    def slice(self, first: int, count: int) -> "MemoryTable":
        return self if count == len(self) else MemoryTable(self.arrow.slice(first, count), self._title)

    def __str__(self) -> str:
        return self._title

    def __len__(self) -> int:
        return len(self.arrow)

    def column(self, name: str, rows: Indices) -> pa.Array:
        return self.arrow[field_of(self, name).name].take(rows).combine_chunks()

    def column_checksum(self, name: str) -> str:
        return self._checksums[name]

    def cache_key(self, name: str) -> str:
        return self._checksums[name]


def read_texts(table: ColumnTable, name: str, rows: Indices) -> list[str | None]:
    if field_of(table, name).type.num_fields:
        raise GrainspeechError(f"Tokens: the column {name!r} holds lists or objects, not text.")
    values = table.column(name, rows).to_pylist()
    return [value if value is None or isinstance(value, str) else class_key(value) for value in values]
