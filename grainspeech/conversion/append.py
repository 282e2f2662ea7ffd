"""What adding to a corpus needs beyond converting: one index of the old rows and the new."""

import functools
from collections.abc import Iterator

import pyarrow as pa

from grainspeech.store.column_types import ValueType, arrow_field, merge_types, to_arrow, to_python, type_of
from grainspeech.store.index import RESERVED_COLUMNS, Index


def _groups(index: Index, names: list[str] | None = None) -> Iterator[pa.Table]:
    return (index.read_group(group, names) for group in range(len(index.starts) - 1))


def joined_types(index: Index, added: dict[str, ValueType]) -> dict[str, ValueType]:
    """Of every column, as if the old rows and the new had been converted together."""
    types: dict[str, ValueType] = {}
    for name, field in index.fields.items():
        if name not in RESERVED_COLUMNS:
            values = (value for group in _groups(index, [name]) for value in to_python(group[name], field))
            types[name] = functools.reduce(merge_types, map(type_of, values), type_of(None))
    return types | {name: merge_types(types.get(name, "null"), value_type) for name, value_type in added.items()}


def old_groups(index: Index, types: dict[str, ValueType]) -> Iterator[list[pa.Array]]:
    for group in _groups(index):
        columns = [group[name].combine_chunks() for name in index.fields if name in RESERVED_COLUMNS]
        for name, value_type in types.items():
            if name not in index.fields:
                columns.append(pa.nulls(len(group), arrow_field(name, value_type).type))
            elif index.fields[name].equals(arrow_field(name, value_type), check_metadata=True):
                columns.append(group[name].combine_chunks())
            else:
                columns.append(to_arrow(to_python(group[name], index.fields[name]), value_type))
        yield columns
