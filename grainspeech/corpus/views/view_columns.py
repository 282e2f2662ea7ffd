"""`ViewColumns`: the second job of a view, which is to give each of its examples a value in each column."""

import abc

import numpy as np
import pyarrow as pa

from grainspeech.base.fingerprints import hash_texts
from grainspeech.corpus.views.example_map import ExampleMap, Uses
from grainspeech.store.cache.entries import Entry, Make, cached
from grainspeech.store.column_tables import ColumnTable, Indices, field_of


class ViewColumns(ExampleMap):
    """The columns of a view's examples. It is also the `ColumnTable` of those that the view makes itself.

    Most columns lie in another table, such as the stored index, and many examples may share a row of it. A field asks
    for that table, and so prepares each row only once. For the text and the supervisions that a cut example shows, see
    `corpus/columns/shown.py`.

    Attributes:
      columns: The Arrow field of each.
      unstored_columns: Those that were given for these very examples, and so are unknown to `stores`.
    """

    columns: dict[str, pa.Field]
    unstored_columns: frozenset[str] = frozenset()

    @abc.abstractmethod
    def column(self, name: str, indices: Indices) -> pa.Array:
        """The values of some examples."""

    @abc.abstractmethod
    def column_checksum(self, name: str) -> str:
        """A hash of the values that a column is made from."""

    @abc.abstractmethod
    def table(self, name: str) -> ColumnTable:
        """The table that holds a column's values."""

    @abc.abstractmethod
    def table_rows(self, name: str, indices: Indices) -> Indices:
        """Each example's row in that table."""

    def table_uses(self, name: str) -> Uses:
        """Every row of that table that an example has, a chunk at a time."""
        for indices in self.chunks():
            yield self.table_rows(name, indices), np.ones(len(indices), np.int64)

    def text_tables(self, name: str) -> list[tuple[ColumnTable, str]]:
        """The tables and columns that a text column is made from. All the splits of a corpus share them."""
        return [(self.table(name), name)]

    def is_cut_from_longer(self, name: str) -> bool:
        """Whether the examples are cut from longer ones, whose value of this column they still have."""
        return False

    def cache_key(self, name: str) -> str:
        """A hash of a column's values, and of which examples have them."""
        return hash_texts(self.stores.fingerprint, self.fingerprint, name, self.column_checksum(name))

    def cached(self, title: str, settings: object, make: Make) -> Entry:
        """The result of a pass over these examples, which is done once for all runs and hosts if they are many.

        `settings` must cover all that it depends on besides the examples and their columns, and None keeps nothing.
        """
        if settings is None or not self.stores.is_worth_caching(len(self)):
            return cached(title, None, make)
        stored = map(self.stores.cache_key, self.stores.columns)
        own = map(self.column_checksum, self.columns)
        names = ascii([*self.columns, *self.stores.columns])
        key = hash_texts(self.stores.fingerprint, self.fingerprint, names, *stored, *own, ascii(settings))
        return cached(title, key, make)

    def whole_column(self, name: str) -> pa.Array:
        no_values = pa.array([], field_of(self, name).type)
        return pa.concat_arrays([no_values, *(self.column(name, indices) for indices in self.chunks())])

    def id_of(self, index: int) -> str:
        return self.column("id", np.array([index]))[0].as_py()
