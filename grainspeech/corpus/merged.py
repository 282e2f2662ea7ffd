"""The order by length of several sets of examples, from the order of each. It holds nothing for each example."""

from collections.abc import Callable, Sequence

import numpy as np

from grainspeech.corpus.stores import Indices
from grainspeech.store.layout import Table


class MergedOrder:
    """A kind of audio that two sets have gets a row of `lengths` for each."""

    def __init__(self, tables: Sequence[Table], by_length: Callable[[int, Indices], Indices]) -> None:
        """`by_length` gives the examples at some ranks of one set."""
        joined, self._by_length = np.concatenate(tables), by_length
        order = np.lexsort((joined["channels"], joined["rate"], joined["frames"] / joined["rate"]))
        self.lengths, self.owners = joined[order], np.repeat(np.arange(len(tables)), list(map(len, tables)))[order]
        self._ends = np.cumsum(self.lengths["count"])
        self._shifts = np.concatenate([np.cumsum(table["count"]) for table in tables])[order] - self._ends

    def __getitem__(self, ranks: Indices) -> Indices:
        kinds = np.searchsorted(self._ends, ranks, side="right")
        owners, found = self.owners[kinds], ranks + self._shifts[kinds]
        for owner in np.flatnonzero(np.bincount(owners)).tolist():
            found[owners == owner] = self._by_length(owner, found[owners == owner])
        return found
