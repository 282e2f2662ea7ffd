"""Columns that are laid over a corpus folder's own: those of `with_column`, and those of a layer."""

from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from grainspeech.store.column_tables import ColumnTable, Indices


class RowPlaces(Protocol):
    """Says where the rows of one folder are in another table."""

    def find(self, rows: Indices) -> Indices:
        """Each row's place in the table, or -1."""

    def describe(self) -> str:
        """Text that differs for any other places, to be hashed."""


class EveryRow(NamedTuple):
    """The places of a folder's rows in a table that has them all, in order, from `first`."""

    first: int

    def find(self, rows: Indices) -> Indices:
        return self.first + rows

    def describe(self) -> str:
        return str(self.first)


class ListedRows(NamedTuple):
    """The places of some of a folder's rows."""

    rows: Indices  # ascending
    places: Indices

    def find(self, rows: Indices) -> Indices:
        if not len(self.rows):
            return np.full(len(rows), -1)
        at = np.minimum(np.searchsorted(self.rows, rows), len(self.rows) - 1)
        return np.where(self.rows[at] == rows, self.places[at], -1)

    def describe(self) -> str:
        return np.append(self.rows, self.places).tobytes().hex()


class Overlay(NamedTuple):
    """A column of another table, in place of any that a folder has. It is null for the rows that the table lacks."""

    table: ColumnTable
    rows: RowPlaces

    def take(self, name: str, rows: Indices) -> pa.Array:
        places = self.rows.find(rows)
        is_found = places >= 0
        values = self.table.column(name, places[is_found])
        return values if is_found.all() else values.take(pa.array(np.cumsum(is_found) - 1, mask=~is_found))
