"""`Encoded`: a column as numbers, with any number of them in a row."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.passes import chunks
from grainspeech.store.cache.entries import Entry
from grainspeech.store.cache.parts import PART_ROWS
from grainspeech.store.cache.writer import Writer
from grainspeech.store.column_tables import Indices
from grainspeech.store.layout import Table
from grainspeech.store.tables import take_runs

# Where a row's items are. Both are in one record, so that a row is one read. A length of -1 marks a row with no value.
PLACE = np.dtype([("start", "<i8"), ("length", "<i4")])


class Encoded(NamedTuple):
    """The items of all rows end to end, and a `PLACE` for each row. Either may be a table of the cache."""

    values: Any
    places: Any

    @classmethod
    def of(cls, entry: Entry) -> "Encoded":
        """From an entry that `add_rows` wrote."""
        return cls(entry.tables["values"], entry.tables["places"])

    def lengths(self, rows: Indices) -> NDArray[np.int32]:
        return self.places[rows]["length"]

    def read(self, rows: Indices) -> tuple[NDArray[np.int32], NDArray[Any]]:
        """The lengths of these rows, and their items end to end."""
        places = self.places[rows]
        lengths = np.ascontiguousarray(places["length"])
        return lengths, take_runs(self.values, places["start"], lengths)

    def items(self, rows: Indices) -> tuple[Indices, Indices, NDArray[Any]]:
        """Every item of these rows: which of them it is in, its place there, and its value."""
        lengths, values = self.read(rows)
        row = np.repeat(np.arange(len(rows)), lengths)
        return row, np.arange(len(row)) - (np.cumsum(lengths) - lengths)[row], values


def places_of(lengths: Table, first: int) -> Table:
    """The places of consecutive rows whose items start at `first`."""
    sizes = np.maximum(lengths, 0)
    places = np.empty(len(lengths), PLACE)
    places["start"] = first + np.cumsum(sizes) - sizes
    places["length"] = lengths
    return places


def add_rows(writer: Writer, values: Table, lengths: Table) -> None:
    """Writes the next rows of an `Encoded`."""
    writer.add("places", places_of(lengths, writer.count("values")))
    writer.add("values", values)


def row_chunks(count: int) -> Iterator[Indices]:
    """The rows of a table, as many at a time as their Python values can be held for."""
    return chunks(count, PART_ROWS)
