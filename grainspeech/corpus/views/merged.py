"""The order by length of several sets of examples, from the order of each. It holds nothing for each example."""

from collections.abc import Callable, Sequence

import numpy as np

from grainspeech.store.layout import Table
from grainspeech.store.stores import Indices


class MergedOrder:
    """A kind of audio that two sets have gets a row of `lengths` for each. `places` has each set's rows."""

    def __init__(self, tables: Sequence[Table], by_length: Callable[[int, Indices], Indices]) -> None:
        """`by_length` gives the examples at some ranks of one set."""
        self._by_length = by_length
        if len(tables) == 1:
            self.lengths, self.places = tables[0], [np.arange(len(tables[0]))]
            return
        joined, sizes = np.concatenate(tables), list(map(len, tables))
        order = np.lexsort((joined["channels"], joined["rate"], joined["frames"] / joined["rate"]))
        self.lengths, self._owners = joined[order], np.repeat(np.arange(len(tables)), sizes)[order]
        self.places = np.split(np.argsort(order), np.cumsum(sizes)[:-1])
        self._ends = np.cumsum(self.lengths["count"])
        self._shifts = np.concatenate([np.cumsum(table["count"]) for table in tables])[order] - self._ends

    def __getitem__(self, ranks: Indices) -> Indices:
        if len(self.places) == 1:
            return self._by_length(0, ranks)
        kinds = np.searchsorted(self._ends, ranks, side="right")
        owners, indices = self._owners[kinds], ranks + self._shifts[kinds]
        for owner in np.flatnonzero(np.bincount(owners)).tolist():
            indices[owners == owner] = self._by_length(owner, indices[owners == owner])
        return indices
