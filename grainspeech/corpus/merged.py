"""The order by length of several sets of examples, from the order of each. It holds nothing for each example."""

from collections.abc import Callable, Sequence

import numpy as np

from grainspeech.corpus.stores import Indices
from grainspeech.store.layout import Table


class MergedOrder:
    """A kind of audio that two sets have gets a row of `lengths` for each."""

    def __init__(self, tables: Sequence[Table], by_length: Callable[[int, Indices], Indices]) -> None:
        """`by_length` gives the examples at some ranks of one set."""
        self._by_length, self._is_single = by_length, len(tables) == 1
        if self._is_single:
            self.lengths, self.owners = tables[0], np.zeros(len(tables[0]), np.int64)
            return
        joined = np.concatenate(tables)
        order = np.lexsort((joined["channels"], joined["rate"], joined["frames"] / joined["rate"]))
        self.lengths, self.owners = joined[order], np.repeat(np.arange(len(tables)), list(map(len, tables)))[order]
        self._ends = np.cumsum(self.lengths["count"])
        self._shifts = np.concatenate([np.cumsum(table["count"]) for table in tables])[order] - self._ends

    def __getitem__(self, ranks: Indices) -> Indices:
        if self._is_single:
            return self._by_length(0, ranks)
        kinds = np.searchsorted(self._ends, ranks, side="right")
        owners, found = self.owners[kinds], ranks + self._shifts[kinds]
        for owner in np.flatnonzero(np.bincount(owners)).tolist():
            found[owners == owner] = self._by_length(owner, found[owners == owner])
        return found
