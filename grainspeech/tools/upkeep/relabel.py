"""Adds or replaces columns from a manifest, joined on id. Only the index is rewritten."""

import json
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from grainspeech.base.errors import BadEntryError, GrainspeechError, brief
from grainspeech.base.options import checked
from grainspeech.clock.stored_turns import stored_turns
from grainspeech.conversion.workspace import Workspace
from grainspeech.corpus.columns.lookup import ExampleFinder
from grainspeech.corpus.corpus import Corpus
from grainspeech.corpus.views.view import Everything
from grainspeech.formats.entries.column_meanings import SYNONYMS, ColumnMap
from grainspeech.formats.entries.entry import Rejected, parse_id, parse_number
from grainspeech.formats.parsing.csv_file import CsvFile
from grainspeech.formats.parsing.json_objects import looks_like_json, read_objects
from grainspeech.store.column_tables import values_or_none
from grainspeech.store.column_types import (
    ValueType,
    arrow_field,
    merge_types,
    plain_value,
    to_arrow,
    to_python,
    type_of,
)
from grainspeech.store.files import replacing
from grainspeech.store.folders import require_local
from grainspeech.store.index import RESERVED_COLUMNS, Index, write_index
from grainspeech.store.store import Store
from grainspeech.store.stores import Stores
from grainspeech.supervisions.labels import SUMMARY_COLUMNS, LabelledTurns, changed_summary, with_words_following
from grainspeech.supervisions.supervision import SUPERVISIONS, as_dicts, parse_supervisions
from grainspeech.tools.upkeep.folders import store_of

Changes = dict[str, dict[int, Any]]  # by column, then by row


@checked
def relabel(
    corpus: Corpus | str | Path, labels: Any, *, encoding: str | None = None, on_error: Literal["fail", "skip"] = "fail"
) -> dict[str, Any]:
    """Adds or replaces columns of a corpus folder, joined on id, and reports what changed. No audio is touched.

    Examples that are left out, and blank cells of a file's table, keep their values. Either every change is made or
    none is. Open the corpus again to see them.

    Args:
      labels: A JSON, CSV or TSV file; a pyarrow or pandas table with an `id` column; dicts that have an `id`; or a
        mapping from ids to dicts.
      on_error: `skip` passes over rows whose id the corpus lacks.

    >>> scored = corpus.with_column("score", range(len(corpus)))
    >>> gs.relabel("corpora/train", scored.to_arrow(["id", "score"]))["added"]
    ['score']
    """
    folder = require_local(store_of(corpus, "relabel").folder, "relabel")
    with Workspace(folder).claim_to_edit():
        store = Store(folder)
        changes, matched, unknown = _read_changes(store, labels, encoding, on_error == "skip")
        index = store.index
        unchanged_turns = _keep_supervisions_in_step(Stores([store]), changes)
        types = {name: _final_type(index, name, values) for name, values in changes.items()}
        fields = {field.name: field for field in index.schema} | {
            name: arrow_field(name, value_type) for name, value_type in types.items()
        }
        with replacing(folder / store.index_name) as temporary:
            write_index(temporary, pa.schema(fields.values()), _groups(index, list(fields), changes, types))
    return {
        "examples": len(store),
        "matched": matched,
        "unknown": unknown,
        "added": [name for name in changes if name not in index.schema.names],
        "replaced": [name for name in changes if name in index.schema.names],
    } | ({"unchanged_supervisions": unchanged_turns} if unchanged_turns else {})


def _given_rows(labels: Any) -> Iterator[tuple[str, dict[str, Any]] | Rejected]:
    if hasattr(labels, "__arrow_c_stream__"):
        table = pa.table(labels)
        table = table.drop_columns(
            [name for name in table.column_names if name.startswith("__index_level_")]
        )  # pandas'
        columns = [to_python(table[field.name], field) for field in table.schema]
        labels = (dict(zip(table.column_names, values, strict=True)) for values in zip(*columns, strict=True))
    elif isinstance(labels, Mapping):
        labels = ({**row, "id": name} if isinstance(row, Mapping) else row for name, row in labels.items())
    elif not isinstance(labels, Iterable):
        labels = [labels]
    for number, row in enumerate(labels):
        place = f"labels[{number}]"
        yield (
            (place, plain_value(row))
            if isinstance(row, Mapping)
            else Rejected(place, f"{brief(row)} is not a dict of columns")
        )


def _rows(manifest: Path, encoding: str | None) -> Iterator[tuple[str, dict[str, Any]] | Rejected]:
    if looks_like_json(manifest, encoding):
        return read_objects(manifest, encoding)
    return _table_rows(CsvFile(manifest, encoding, SYNONYMS["id"] + SYNONYMS["audio"]))


def _table_rows(table: CsvFile) -> Iterator[tuple[str, dict[str, Any]] | Rejected]:
    """Its rows, with one warning for each thing that was guessed in reading their numbers."""
    told = set[str]()
    for row, guesses in table.rows_and_guesses():
        for guess in guesses:
            if guess.what not in told:
                told.add(guess.what)
                warnings.warn(
                    f"relabel guessed that {guess.what} ({guess.example}). If that is wrong, relabel again from a "
                    "JSON file, or from a table with commas or tabs between its columns and decimal points.",
                    stacklevel=1,
                )
        yield row


def _new_values(row: dict[str, Any], columns: ColumnMap, existing: list[str], is_table: bool) -> dict[str, Any]:
    """Without what the join used. A synonym such as `sentence` updates `text` only if the corpus has both."""
    joins = ("id",) if columns.get(row, "id") is not None else ("id", "audio", "start")
    used = {columns.theirs.get(role) for role in joins} | RESERVED_COLUMNS
    values = {name: value for name, value in row.items() if name not in used}
    for ours in ("text", "speaker"):
        theirs = columns.theirs.get(ours)
        if theirs in values and ours not in values and (theirs in existing or ours not in existing):
            values[ours] = values[theirs]
    return {name: value for name, value in values.items() if not (is_table and value in (None, ""))}


def _read_changes(store: Store, labels: Any, encoding: str | None, skip_unknown: bool) -> tuple[Changes, int, int]:
    find = ExampleFinder(Everything(Stores([store])))
    manifest = Path(labels) if isinstance(labels, str | Path) else None
    is_table = manifest is not None and not looks_like_json(manifest, encoding)
    changes: Changes = {}
    places: dict[int, str] = {}
    unknown = 0
    for item in _rows(manifest, encoding) if manifest else _given_rows(labels):
        try:
            if isinstance(item, Rejected):
                raise BadEntryError(item.cause)
            place, fields = item
            columns = ColumnMap(fields, {})
            key = parse_id(columns.get(fields, "id"))
            if key is not None:
                row = find.by_id(key)
            elif isinstance(key := columns.get(fields, "audio"), str):
                row = find.by_path(key, parse_number("offset", columns.get(fields, "start")) or 0.0)
            else:
                raise BadEntryError("it has neither an id nor an audio path")
            if row is None and skip_unknown:
                unknown += 1
                continue
            if row is None:
                raise BadEntryError(f"the corpus has no example {key!r}; --on-error skip passes over such rows")
            if places.setdefault(row, place) != place:
                raise BadEntryError(f"{key!r} is already given at {places[row]}")
            for name, value in _new_values(fields, columns, store.index.schema.names, is_table).items():
                if name in store.streams:
                    raise BadEntryError(f"{name!r} is the name of an array")
                type_of(value)
                json.dumps([name, value], ensure_ascii=False).encode()
                changes.setdefault(name, {})[row] = value
        except (BadEntryError, UnicodeEncodeError) as error:
            raise GrainspeechError(f"{item[0]}: {error}. Nothing was changed.") from None
    if not changes:
        raise GrainspeechError(f"{manifest or 'labels'} has no column for any example of {store.folder}.")
    return changes, len(places), unknown


def _keep_supervisions_in_step(stores: Stores, changes: Changes) -> int:
    """`text`, `speaker` and their kin sum up an example's supervisions, so a change to either side is made to both.

    Returns how many examples got a label that cannot be shared out among their supervisions.
    """
    if SUPERVISIONS not in (*stores.columns, *changes):
        return 0
    rows = np.array(
        sorted({row for name in (SUPERVISIONS, *SUMMARY_COLUMNS) for row in changes.get(name, ())}), np.int64
    )
    names, undivided = ["id", "duration", *SUMMARY_COLUMNS], 0
    old_columns = zip(*(values_or_none(stores, name, rows) for name in names), strict=True)
    for row, stored, values in zip(rows.tolist(), stored_turns(stores, rows), old_columns, strict=True):
        labels = {name: changes[name][row] for name in SUMMARY_COLUMNS if row in changes.get(name, ())}
        if row in changes.get(SUPERVISIONS, ()):
            _take_new_supervisions(changes, row, stored.labelled, dict(zip(names, values, strict=True)))
        elif not stored.is_assumed:
            relabelled = stored.labelled.relabelled(labels)
            if relabelled.unplaced & labels.keys():
                undivided += 1
            if relabelled.turns != stored.labelled.turns:
                changes.setdefault(SUPERVISIONS, {})[row] = as_dicts(relabelled.turns)
    return undivided


def _take_new_supervisions(changes: Changes, row: int, old: LabelledTurns, columns: dict[str, Any]) -> None:
    try:
        turns = parse_supervisions(changes[SUPERVISIONS][row])
    except BadEntryError:  # None, or a column of the user's own under that name
        return
    changes[SUPERVISIONS][row] = as_dicts(with_words_following(old.turns, turns))
    for name, value in changed_summary(old, turns, columns).items():
        changes.setdefault(name, {}).setdefault(row, value)


def _final_values(index: Index, group: int, name: str, changed: dict[int, Any]) -> list[Any]:
    rows = range(index.starts[group], index.starts[group + 1])
    old = [None] * len(rows)
    if name in index.schema.names:
        old = to_python(index.read_group(group, [name])[name], index.schema.field(name))
    return [changed.get(row, value) for row, value in zip(rows, old, strict=True)]


def _final_type(index: Index, name: str, changed: dict[int, Any]) -> ValueType:
    value_type: ValueType = "null"
    for group in range(len(index.starts) - 1):
        for value in _final_values(index, group, name, changed):
            value_type = merge_types(value_type, type_of(value))
    return value_type


def _groups(index: Index, names: list[str], changes: Changes, types: dict[str, ValueType]) -> Iterator[list[pa.Array]]:
    for group in range(len(index.starts) - 1):
        old = index.read_group(group)
        yield [
            to_arrow(_final_values(index, group, name, changes[name]), types[name]) if name in changes else old[name]
            for name in names
        ]
