"""What adding to a corpus needs beyond converting: ids that are new, and one index of the old rows and the new."""

import functools
import json
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from grainspeech.conversion.scan import short_name
from grainspeech.formats.entries.entry import Entry, Item, Rejected, name_from_path
from grainspeech.store.column_types import ValueType, arrow_field, merge_types, to_arrow, to_python, type_of
from grainspeech.store.index import RESERVED_COLUMNS, Index
from grainspeech.store.metadata import Change, Earlier, StreamInfo
from grainspeech.store.store import Store


def _groups(index: Index, names: list[str] | None = None) -> Iterator[pa.Table]:
    return (index.read_group(group, names) for group in range(len(index.starts) - 1))


def _is_namesake(name: str, stored_path: Any) -> bool:
    """Whether a file has the stem of a stored one, and is known to lie in another folder."""
    other = name_from_path(stored_path) if isinstance(stored_path, str) else ""
    return "/" in name and "/" in other and name.split("/")[-2] != other.split("/")[-2]


def only_new(items: Iterable[Item], index: Index) -> Iterator[Item]:
    """So that the same append, run twice, does not double the examples."""
    paths: dict[str, Any] = {}
    for group in _groups(index, ["id", "path"] if "path" in index.fields else ["id"]):
        paths.update(zip(group["id"].to_pylist(), group.columns[-1].to_pylist(), strict=True))
    for item in items:
        if isinstance(item, Entry) and not item.id and _is_namesake(item.name, paths.get(short_name(item.name))):
            item.id = item.name
        if isinstance(item, Entry) and (
            taken := paths.keys() & ({item.id} if item.id else {item.name, short_name(item.name)})
        ):
            item = Rejected(item.place, f"the corpus already has the id {min(taken)!r}")
        yield item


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


def _keeps_its_values(index: Index, name: str, value_type: ValueType) -> bool:
    """Whether the old rows of a column read the same in this type. They do not if, say, 1 becomes 1.0."""
    field = arrow_field(name, value_type)
    if name not in index.fields or index.fields[name].equals(field, check_metadata=True):
        return True
    for group in _groups(index, [name]):
        old = to_python(group[name], index.fields[name])
        new = to_python(to_arrow(old, value_type), field)
        if json.dumps(old, sort_keys=True) != json.dumps(new, sort_keys=True):
            return False
    return True


def describe_earlier(
    base: Store, types: dict[str, ValueType], checksums: dict[str, str], streams: dict[str, StreamInfo]
) -> Earlier:
    """What opens the corpus as it was, once it has these columns and streams."""
    kept = ["id", *(name for name, value_type in types.items() if _keeps_its_values(base.index, name, value_type))]
    old_streams = {name: stream.fingerprint for name, stream in base.metadata.streams.items()}
    return Earlier(
        examples=len(base),
        seconds=base.metadata.seconds,
        fingerprint=base.metadata.fingerprint,
        columns={name: Change(base.index.checksums.get(name), checksums[name]) for name in kept},
        streams={name: Change(old_streams.get(name), stream.fingerprint) for name, stream in streams.items()},
    )
