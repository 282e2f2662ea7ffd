"""`LengthOrder`: the third job of a view, which is to list its examples from the shortest to the longest.

A *length class* is the examples of one length, rate and channel count. A *rank* is a place in the order. Plans work on
length classes and ranks, so their cost does not grow with the number of examples.
"""

import abc
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from grainspeech.clock.pieces import Floats
from grainspeech.corpus.views.example_map import index_chunks
from grainspeech.corpus.views.view_columns import ViewColumns
from grainspeech.store.cache.writer import Writer
from grainspeech.store.column_tables import Indices
from grainspeech.store.layout import Table, sort_by_length
from grainspeech.store.store import Store


class LengthOrder(abc.ABC):
    """Examples from the shortest to the longest.

    Attributes:
      lengths: A `layout.LENGTH` record for each length class, in that order.
    """

    lengths: Table

    @abc.abstractmethod
    def at_ranks(self, ranks: Indices) -> Indices:
        """The indices of the examples at these places in the order."""

    @property
    def seconds(self) -> Floats:
        """The duration of each length class."""
        return self.lengths["frames"] / self.lengths["rate"]

    def greatest(self, sizes_of: Callable[[Indices], NDArray[np.integer]]) -> Indices:
        """For each length class, the greatest size of an example of that class or an earlier one."""
        counts = self.lengths["count"]
        class_ends = np.cumsum(counts)
        greatest = np.zeros(len(counts), np.int64)
        for ranks in index_chunks(int(counts.sum())):
            first, last = np.searchsorted(class_ends, ranks[[0, -1]], side="right")
            class_starts = np.append(0, class_ends[first:last] - ranks[0])
            in_chunk = np.maximum.reduceat(sizes_of(self.at_ranks(ranks)), class_starts)
            greatest[first : last + 1] = np.maximum(greatest[first : last + 1], in_chunk)
        return np.maximum.accumulate(greatest)


class StoredOrder(LengthOrder):
    """The order that a corpus folder has in its tables."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.lengths = store.lengths

    def at_ranks(self, ranks: Indices) -> Indices:
        return self._store.by_length[ranks].astype(np.int64)


class SortedOrder(LengthOrder):
    """An order that is found by sorting the spans of all examples. It holds an index for each."""

    def __init__(self, view: ViewColumns) -> None:
        def make(writer: Writer) -> None:
            lengths, indices = sort_by_length(view.each(view.spans))
            writer.add("lengths", lengths)
            writer.add("indices", indices)

        tables = view.cached("order by length", (), make).tables
        self.lengths = tables["lengths"][:]
        self._indices = tables["indices"]

    def at_ranks(self, ranks: Indices) -> Indices:
        return self._indices[ranks].astype(np.int64)


class ResizedOrder(LengthOrder):
    """Another order, after a change of the lengths that lets no example pass another."""

    def __init__(self, order: LengthOrder, samples: Indices) -> None:
        """`samples` is the new length of each length class."""
        self._order = order
        self.lengths = np.array(order.lengths)
        self.lengths["frames"] = samples

    def at_ranks(self, ranks: Indices) -> Indices:
        return self._order.at_ranks(ranks)


class MergedOrder(LengthOrder):
    """The order of several sets of examples in a row, from the order of each. It holds nothing for each example.

    A length class that two sets have gets a record of `lengths` for each.

    Attributes:
      places: For each set, where its length classes are in `lengths`.
    """

    def __init__(self, orders: Sequence[LengthOrder]) -> None:
        self._orders = orders
        tables = [order.lengths for order in orders]
        if len(orders) == 1:
            self.lengths = tables[0]
            self.places = [np.arange(len(self.lengths))]
            return
        joined = np.concatenate(tables)
        sizes = [len(table) for table in tables]
        sorting = np.lexsort((joined["channels"], joined["rate"], joined["frames"] / joined["rate"]))
        self.lengths = joined[sorting]
        self.places = np.split(np.argsort(sorting), np.cumsum(sizes)[:-1])
        self._first_indices = np.cumsum([0, *(table["count"].sum() for table in tables)])
        self._owners = np.repeat(np.arange(len(tables)), sizes)[sorting]
        self._class_ends = np.cumsum(self.lengths["count"])
        own_class_ends = np.concatenate([np.cumsum(table["count"]) for table in tables])[sorting]
        self._to_own_rank = own_class_ends - self._class_ends

    def at_ranks(self, ranks: Indices) -> Indices:
        if len(self._orders) == 1:
            return self._orders[0].at_ranks(ranks)
        classes = np.searchsorted(self._class_ends, ranks, side="right")
        owners = self._owners[classes]
        own_ranks = ranks + self._to_own_rank[classes]
        indices = np.empty(len(ranks), np.int64)
        for owner in np.flatnonzero(np.bincount(owners)).tolist():
            is_own = owners == owner
            indices[is_own] = self._first_indices[owner] + self._orders[owner].at_ranks(own_ranks[is_own])
        return indices
