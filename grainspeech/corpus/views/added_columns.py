"""A view with a column that is held in memory."""

import functools
import warnings
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa

from grainspeech.base import frozen
from grainspeech.base.errors import BadEntryError, GrainspeechError, brief
from grainspeech.base.fingerprints import hash_texts
from grainspeech.clock.pieces import Pieces
from grainspeech.clock.stored_turns import stored_turns
from grainspeech.corpus.views.derived import OneToOne
from grainspeech.corpus.views.example_map import Draw
from grainspeech.corpus.views.view import SECOND, View
from grainspeech.store.column_tables import ColumnTable, MemoryTable, python_values, values_or_none
from grainspeech.store.column_types import plain_value
from grainspeech.store.encoded import row_chunks
from grainspeech.store.index import RESERVED_COLUMNS
from grainspeech.store.stores import Indices
from grainspeech.supervisions.labels import SUMMARY_COLUMNS, changed_summary, with_words_following
from grainspeech.supervisions.supervision import SUPERVISIONS, as_dicts, parse_supervisions


def _is_indexed_by_id(values: Any, view: View, name: str) -> bool:
    """Whether it is a pandas Series whose index holds ids, and not the numbers of a table's rows."""
    if type(values).__name__ != "Series" or list(getattr(values, "index", ())) in ([], list(range(len(values)))):
        return False
    labels = set(map(str, values.index))
    ids = set(view.whole_column("id").to_pylist())
    is_numbered = values.index.dtype.kind in "iu"
    if not (ids <= labels if is_numbered else ids & labels):
        if not is_numbered:
            warnings.warn(f"with_column({name!r}): the Series' index has no ids, so it is read in order.", stacklevel=1)
        return False
    if not values.index.is_unique:
        twice = values.index[values.index.duplicated()][0]
        raise GrainspeechError(f"with_column({name!r}): the Series has the id {twice!r} twice.")
    return True


def column_of(view: View, name: str, values: Any) -> MemoryTable:
    """The values that a user gave to `with_column`, as a table of one column in the order of the view."""
    if name in (*RESERVED_COLUMNS, *view.stores.arrays, *view.partners, *view.extra_keys):
        raise GrainspeechError(f"with_column: {name!r} is measured, or is the name of an array or a partner.")
    if _is_indexed_by_id(values, view, name):
        values = values.to_dict()
    if isinstance(values, Mapping):
        ids = view.whole_column("id").to_pylist()
        values = {str(key): value for key, value in values.items()}
        if missing := [example for example in ids if example not in values]:
            raise GrainspeechError(
                f"with_column({name!r}): {len(missing):,} ids have no value, such as {missing[0]!r}."
            )
        values = [values[example] for example in ids]
    if isinstance(values, str | bytes | Set) or not isinstance(values, Iterable):
        raise GrainspeechError(f"with_column({name!r}) takes a value for each example, and got {brief(values)}.")
    listed = values.to_pylist() if isinstance(values, pa.Array | pa.ChunkedArray) else plain_value(values)
    listed = plain_value(list(listed))
    if len(listed) != len(view):
        raise GrainspeechError(f"with_column({name!r}) got {len(listed):,} values for {len(view):,} examples.")
    try:
        return MemoryTable.of({name: listed}, f"with_column({name!r})")
    except (BadEntryError, UnicodeEncodeError) as error:
        raise GrainspeechError(f"with_column({name!r}): {error}.") from None


def with_column(view: View, values: MemoryTable) -> View:
    """A view with the table's one column.

    New supervisions also change the columns that sum them up, as they do in `relabel`.
    """
    changed: View = WithColumn(view, values)
    if SUPERVISIONS not in values.columns or SUPERVISIONS in changed.unstored_columns:
        return changed
    indices = np.arange(len(view))
    for name, column in following_columns(view, indices, python_values(values, SUPERVISIONS, indices)).items():
        changed = WithColumn(changed, MemoryTable.of({name: column}, f"with_column({SUPERVISIONS!r})"))
        changed.corrections |= {frozen.NEW_SUPERVISIONS}
    return changed


def following_columns(view: View, indices: Indices, given: list[Any]) -> dict[str, list[Any]]:
    """The columns of some examples that change when those are given new supervisions.

    They are the ones that sum the supervisions up, and the supervisions' own aligned words.
    """
    old = {name: values_or_none(view, name, indices) for name in ("id", "duration", *SUMMARY_COLUMNS)}
    stored = (row for some in row_chunks(len(indices)) for row in stored_turns(view.stores, view.rows(indices[some])))
    changed: dict[str, list[Any]] = {}
    for index, before in enumerate(stored):
        try:
            turns = parse_supervisions(given[index])
        except BadEntryError:  # None, or the user's own data
            continue
        followed = with_words_following(before.labelled.turns, turns)
        if followed != turns:
            changed.setdefault(SUPERVISIONS, given)[index] = as_dicts(followed)
        columns = {name: values[index] for name, values in old.items()}
        for name, label in changed_summary(before.labelled, turns, columns).items():
            if name in view.columns:
                if name not in changed:
                    changed[name] = list(old[name])
                changed[name][index] = label
    return changed


class WithColumn(OneToOne):
    """A view with one more column, or with new values in one.

    Where the examples are distinct stored rows, `stores` has the column too, so that it can follow time edits.
    """

    stored_kind = "column"

    def __init__(self, parent: View, values: MemoryTable) -> None:
        ((self._name, field),) = values.columns.items()
        self.made_columns = {self._name: field.type}
        super().__init__(parent, values)
        self._values, self.columns[self._name] = values, field
        rows = None if parent.time.is_edited or SECOND in parent.partners else parent.each(parent.rows)
        if rows is not None and len(np.unique(rows)) == len(rows):
            self.stores = parent.stores.overlaid(values, [self._name], parent.stores.places_of(rows))
            self.unstored_columns -= {self._name}
        else:
            self.unstored_columns |= {self._name}

    @functools.cached_property
    def fingerprint(self) -> str:
        return hash_texts(self.parent.fingerprint, "column", self._name, self._values.column_checksum(self._name))

    def clock(self, indices: Indices, draw: Draw | None) -> Pieces:
        return self.parent.clock(indices, draw)._replace(stores=self.stores)

    def seconds(self) -> float:
        return self.parent.seconds()

    def table(self, name: str) -> ColumnTable:
        table = self._values if name == self._name else self.parent.table(name)
        return self.stores if table is self.parent.stores else table

    def make_column(self, name: str, indices: Indices) -> pa.Array:
        return self._values.column(name, indices)

    def column_checksum(self, name: str) -> str:
        return self._values.column_checksum(name) if name == self._name else self.parent.column_checksum(name)

    def text_tables(self, name: str) -> list[tuple[ColumnTable, str]]:
        return [(self._values, name)] if name == self._name else self.parent.text_tables(name)
