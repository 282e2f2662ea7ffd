"""Views that take some of another view's examples."""

import abc
import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from grainspeech.bitmap import Bitmap
from grainspeech.corpus.stores import Indices
from grainspeech.corpus.stretches import Stretches
from grainspeech.corpus.views import ColumnTable, Stage, View
from grainspeech.fingerprints import hash_texts
from grainspeech.store.layout import Table

_SCATTERED = 1 << 22  # examples at a time


class _Derived(View):
    def __init__(self, parent: View) -> None:
        self._parent, self.stages = parent, parent.stages
        self.stores, self.sides, self.extra_keys = parent.stores, parent.sides, parent.extra_keys
        self.has_whole_examples, self.own_columns = parent.has_whole_examples, parent.own_columns

    @abc.abstractmethod
    def _in_parent(self, indices: Indices) -> Indices: ...

    def rows(self, indices: Indices) -> Indices:
        return self._parent.rows(self._in_parent(indices))

    def spans(self, indices: Indices) -> Table:
        return self._parent.spans(self._in_parent(indices))

    def stretches(self, indices: Indices, side: int = 0) -> Stretches:
        return self._parent.stretches(self._in_parent(indices), side)

    def extra_arrays(self, indices: Indices) -> dict[str, NDArray[np.int32]]:
        return self._parent.extra_arrays(self._in_parent(indices)) if self.extra_keys else {}

    @property
    def recordings(self) -> View:
        return self._parent.recordings if self.sides > 1 else self

    @property
    def table(self) -> ColumnTable:
        return self._parent.table

    def table_rows(self, indices: Indices) -> Indices:
        return self._parent.table_rows(self._in_parent(indices))

    @property
    def columns(self) -> dict[str, pa.Field]:
        return self._parent.columns

    def column(self, name: str, indices: Indices) -> pa.Array:
        return self._parent.column(name, self._in_parent(indices))


class Selection(_Derived):
    """Some examples, in the parent's order. It holds about a byte for each of the parent's."""

    def __init__(self, parent: View, kept: Bitmap, description: str, kinds: NDArray[np.bool_] | None = None) -> None:
        """`kinds` says which rows of the parent's `lengths` are kept, if each is kept whole or not at all."""
        super().__init__(parent)
        self._kept, self._kinds = kept, kinds
        self.stages = (*parent.stages, Stage(description, len(parent), len(kept)))

    @classmethod
    def where(cls, parent: View, is_kept: Callable[[Indices], NDArray[np.bool_]], description: str) -> "Selection":
        return cls(parent, Bitmap.of_masks(map(is_kept, parent.chunks())), description)

    @classmethod
    def of(cls, parent: View, indices: NDArray[np.integer], description: str) -> "Selection":
        mask = np.zeros(len(parent), bool)
        mask[indices] = True
        return cls(parent, Bitmap.of_masks([mask]), description)

    @classmethod
    def between(cls, parent: View, low: float, high: float, description: str) -> "Selection":
        """By seconds. That is a range of the order by length, so only what is outside it is looked at, or inside."""
        if not parent.has_whole_examples or not len(parent):  # the `lengths` of windows are only bounds
            return cls.where(
                parent, lambda indices: (low <= (own := parent.durations(indices))) & (own <= high), description
            )
        seconds, counts = parent.lengths["frames"] / parent.lengths["rate"], parent.lengths["count"]
        kinds, first = (low <= seconds) & (seconds <= high), int(counts[seconds < low].sum())
        stop = first + int(counts[kinds].sum())
        is_most = 2 * (stop - first) > len(parent)
        mask = np.full(len(parent), is_most)
        for begin, end in [(0, first), (stop, len(parent))] if is_most else [(first, stop)]:
            for start in range(begin, end, _SCATTERED):
                mask[parent.by_length(np.arange(start, min(start + _SCATTERED, end)))] = not is_most
        return cls(parent, Bitmap.of_masks([mask]), description, kinds)

    def __len__(self) -> int:
        return len(self._kept)

    def _in_parent(self, indices: Indices) -> Indices:
        return self._kept.select(indices)

    @functools.cached_property
    def fingerprint(self) -> str:
        if len(self) == len(self._parent):
            return self._parent.fingerprint
        return hash_texts(self._parent.fingerprint, xxhash.xxh3_64_hexdigest(self._kept.bits))

    @functools.cached_property
    def _ranks(self) -> tuple[Table, Bitmap | int]:
        """`lengths`, and the parent's ranks that are kept, or the first of them if they are consecutive."""
        parent, lengths = self._parent, np.array(self._parent.lengths)
        if self._kinds is not None:
            return lengths[self._kinds], int(lengths["count"][: self._kinds.argmax()].sum())
        kept = Bitmap.of_masks(self._kept.has(parent.by_length(ranks)) for ranks in parent.chunks())
        lengths["count"] = np.diff(kept.rank(np.cumsum(lengths["count"])), prepend=0)
        return lengths[lengths["count"] > 0], kept

    @property
    def lengths(self) -> Table:
        return self._ranks[0] if self.has_whole_examples else super().lengths

    def by_length(self, ranks: Indices) -> Indices:
        if not self.has_whole_examples:
            return super().by_length(ranks)
        kept = self._ranks[1]
        return self._kept.rank(self._parent.by_length(ranks + kept if isinstance(kept, int) else kept.select(ranks)))


class Reordered(_Derived):
    def __init__(self, parent: View, order: Indices) -> None:
        super().__init__(parent)
        self._order = order

    def __len__(self) -> int:
        return len(self._order)

    def _in_parent(self, indices: Indices) -> Indices:
        return self._order[indices]

    @functools.cached_property
    def fingerprint(self) -> str:
        return hash_texts(self._parent.fingerprint, "order", xxhash.xxh3_64_hexdigest(self._order))


class OwnTable(_Derived):
    """A view as its own table, with a row for each example, for its `own_columns`."""

    def __len__(self) -> int:
        return len(self._parent)

    def _in_parent(self, indices: Indices) -> Indices:
        return indices

    @property
    def fingerprint(self) -> str:
        return self._parent.fingerprint

    @property
    def table(self) -> "OwnTable":
        return self

    def table_rows(self, indices: Indices) -> Indices:
        return indices

    def column_checksum(self, name: str) -> str:
        return self.stores.column_checksum(name)

    def cache_key(self, name: str) -> str:
        return hash_texts(self.stores.fingerprint, self.fingerprint)
