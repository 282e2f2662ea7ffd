"""A view with a column that is held in memory."""

import functools
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa

from grainspeech.corpus.columns import ColumnTable, MemoryTable
from grainspeech.corpus.pieces import Pieces
from grainspeech.corpus.stores import Indices
from grainspeech.corpus.views import SECOND, Draw, OneToOne, View
from grainspeech.errors import BadEntryError, GrainspeechError, brief
from grainspeech.fingerprints import hash_texts
from grainspeech.store.column_types import plain_value
from grainspeech.store.index import RESERVED_COLUMNS


def column_of(view: View, name: str, values: Any) -> MemoryTable:
    if name in (*RESERVED_COLUMNS, *view.stores.arrays, *view.partners, *view.extra_keys):
        raise GrainspeechError(f"with_column: {name!r} is measured, or is the name of an array or a partner.")
    if isinstance(values, Mapping):
        ids = view.whole_column("id").to_pylist()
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


class WithColumn(OneToOne):
    """Where the examples are distinct stored rows, `stores` has the column too, so that it can follow time edits."""

    is_released = False

    def __init__(self, parent: View, values: MemoryTable) -> None:
        ((self._name, field),) = values.columns.items()
        self.made_columns = {self._name: field.type}
        super().__init__(parent, values=values)
        self._values, self.columns[self._name] = values, field
        rows = None if parent.time_edits or SECOND in parent.partners else parent.each(parent.rows)
        if rows is not None and len(np.unique(rows)) == len(rows):
            self.stores = parent.stores.overlaid(values, rows)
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
