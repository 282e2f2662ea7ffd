"""Adds or replaces columns from a manifest, joined on id. Only the index is rewritten."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from grainspeech.conversion.scan import short_name
from grainspeech.conversion.workspace import Workspace
from grainspeech.errors import BadEntryError, GrainspeechError
from grainspeech.formats.csv_rows import CsvFile
from grainspeech.formats.entry import Rejected, name_from_path, parse_id, parse_number
from grainspeech.formats.json_objects import first_character, read_objects
from grainspeech.formats.records import SYNONYMS, ColumnMap
from grainspeech.store.column_types import Kind, arrow_field, kind_of, merge_kinds, to_arrow, to_python
from grainspeech.store.files import replacing
from grainspeech.store.index import RESERVED_COLUMNS, Index, write_index
from grainspeech.store.layout import INDEX_FILE
from grainspeech.store.store import Store

Changes = dict[str, dict[int, Any]]  # by column, then by row


def relabel(corpus: str, manifest: Path, encoding: str | None, skip_unknown: bool) -> dict[str, Any]:
    """Examples that the manifest leaves out keep their values. Either every change is made or none is."""
    folder = Store(corpus).folder
    with Workspace(folder).claim_to_edit():
        store = Store(folder)
        changes, matched, unknown = _read_changes(store, manifest, encoding, skip_unknown)
        index = store.index
        kinds = {name: _final_kind(index, name, values) for name, values in changes.items()}
        fields = {field.name: field for field in index.schema} | {
            name: arrow_field(name, kind) for name, kind in kinds.items()
        }
        with replacing(folder / INDEX_FILE) as temporary:
            write_index(temporary, pa.schema(fields.values()), _groups(index, list(fields), changes, kinds))
    return {
        "examples": len(store),
        "matched": matched,
        "unknown": unknown,
        "added": [name for name in changes if name not in index.schema.names],
        "replaced": [name for name in changes if name in index.schema.names],
    }


def _rows(manifest: Path, encoding: str | None) -> Iterator[tuple[str, dict[str, Any]] | Rejected]:
    if first_character(manifest, encoding) in ("{", "["):
        return read_objects(manifest, encoding)
    return iter(CsvFile(manifest, encoding, SYNONYMS["id"] + SYNONYMS["audio"]))


def _names_of(row: dict[str, Any], columns: ColumnMap) -> list[str]:
    """The row's id or, failing that, the ones that conversion would have made from its path."""
    if given := parse_id(columns.get(row, "id")):
        return [given]
    if not isinstance(path := columns.get(row, "audio"), str):
        raise BadEntryError("it has neither an id nor an audio path")
    name = name_from_path(path, parse_number("offset", columns.get(row, "start")) or 0.0)
    return [name, short_name(name)]


def _read_changes(store: Store, manifest: Path, encoding: str | None, skip_unknown: bool) -> tuple[Changes, int, int]:
    index = store.index
    ids = (name for group in range(len(index.starts) - 1) for name in index.read_group(group, ["id"])["id"].to_pylist())
    row_of = {name: row for row, name in enumerate(ids)}
    changes: Changes = {}
    places: dict[int, str] = {}
    unknown = 0
    for item in _rows(manifest, encoding):
        try:
            if isinstance(item, Rejected):
                raise BadEntryError(item.cause)
            place, fields = item
            columns = ColumnMap(fields, {})
            names = _names_of(fields, columns)
            row = next((row_of[name] for name in names if name in row_of), None)
            if row is None and skip_unknown:
                unknown += 1
                continue
            if row is None:
                raise BadEntryError(f"the corpus has no example {names[0]!r}; --on-error skip passes over such rows")
            if places.setdefault(row, place) != place:
                raise BadEntryError(f"{names[0]!r} is already given at {places[row]}")
            joins = {columns.found.get(role) for role in ("id", "audio", "start")}
            for name, value in columns.columns(fields).items():
                if name in store.streams.keys() - RESERVED_COLUMNS:
                    raise BadEntryError(f"{name!r} is the name of an array")
                if name not in RESERVED_COLUMNS and name not in joins:
                    kind_of(value)
                    json.dumps([name, value], ensure_ascii=False).encode()
                    changes.setdefault(name, {})[row] = value
        except (BadEntryError, UnicodeEncodeError) as error:
            raise GrainspeechError(f"{item[0]}: {error}. Nothing was changed.") from None
    if not changes:
        raise GrainspeechError(f"{manifest} has no column for any example of {store.folder}.")
    return changes, len(places), unknown


def _final_values(index: Index, group: int, name: str, changed: dict[int, Any]) -> list[Any]:
    rows = range(index.starts[group], index.starts[group + 1])
    old = [None] * len(rows)
    if name in index.schema.names:
        old = to_python(index.read_group(group, [name])[name], index.schema.field(name))
    return [changed.get(row, value) for row, value in zip(rows, old, strict=True)]


def _final_kind(index: Index, name: str, changed: dict[int, Any]) -> Kind:
    kind: Kind = "null"
    for group in range(len(index.starts) - 1):
        for value in _final_values(index, group, name, changed):
            kind = merge_kinds(kind, kind_of(value))
    return kind


def _groups(index: Index, names: list[str], changes: Changes, kinds: dict[str, Kind]) -> Iterator[list[pa.Array]]:
    for group in range(len(index.starts) - 1):
        old = index.read_group(group)
        yield [
            to_arrow(_final_values(index, group, name, changes[name]), kinds[name]) if name in changes else old[name]
            for name in names
        ]
