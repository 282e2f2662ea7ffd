"""Views that take some of another view's examples."""

import functools
from collections.abc import Callable

import numpy as np
import xxhash
from numpy.typing import NDArray

from grainspeech.base.bitmap import Bitmap
from grainspeech.base.fingerprints import hash_texts
from grainspeech.corpus.views.view import Derived, View
from grainspeech.store.layout import Table
from grainspeech.store.stores import Indices

_SCATTERED = 1 << 22  # examples at a time


class Selection(Derived):
    """Some examples, in the parent's order. It holds about a byte for each of the parent's."""

    stored_kind = "selection"

    def __init__(
        self, parent: View, bits: NDArray[np.uint8], description: str, kinds: NDArray[np.bool_] | None = None
    ) -> None:
        """`kinds` says which of the parent's kinds are kept, if they are consecutive and each is kept whole."""
        super().__init__(parent, bits, description, kinds)
        self._kept, self._kinds = Bitmap(bits), kinds
        self.has_exact_lengths = True
        self._note(description)

    @classmethod
    def where(cls, parent: View, is_kept: Callable[[Indices], NDArray[np.bool_]], description: str) -> "Selection":
        return cls(parent, Bitmap.pack(map(is_kept, parent.chunks())), description)

    @classmethod
    def of(cls, parent: View, indices: NDArray[np.integer], description: str) -> "Selection":
        mask = np.zeros(len(parent), bool)
        mask[indices] = True
        return cls(parent, Bitmap.pack([mask]), description)

    @classmethod
    def between(cls, parent: View, low: float, high: float, description: str) -> "Selection":
        """By seconds. That is a range of the order by length, so only what is outside it is looked at, or inside."""

        def is_kept(seconds: NDArray[np.float64]) -> NDArray[np.bool_]:
            return (low <= seconds) & (seconds <= high)

        if not parent.has_exact_lengths or (np.diff(seconds := parent.kind_seconds()) < 0).any():
            return cls.where(parent, lambda indices: is_kept(parent.durations(indices)), description)
        kinds, counts = is_kept(seconds), parent.lengths["count"]
        first = int(counts[seconds < low].sum())
        stop = first + int(counts[kinds].sum())
        is_most = 2 * (stop - first) > len(parent)
        mask = np.full(len(parent), is_most)
        for begin, end in [(0, first), (stop, len(parent))] if is_most else [(first, stop)]:
            for start in range(begin, end, _SCATTERED):
                mask[parent.by_length(np.arange(start, min(start + _SCATTERED, end)))] = not is_most
        return cls(parent, Bitmap.pack([mask]), description, kinds)

    def __len__(self) -> int:
        return len(self._kept)

    def in_parent(self, indices: Indices) -> Indices:
        return self._kept.select(indices)

    @functools.cached_property
    def fingerprint(self) -> str:
        if len(self) == len(self.parent):
            return self.parent.fingerprint
        return hash_texts(self.parent.fingerprint, xxhash.xxh3_64_hexdigest(self._kept.bits))

    @functools.cached_property
    def _ranks(self) -> tuple[Table, Bitmap | int]:
        """`lengths`, and the parent's ranks that are kept, or the first of them if they are consecutive."""
        parent, lengths = self.parent, np.array(self.parent.lengths)
        if not len(self):
            return lengths[:0], 0
        if self._kinds is not None:
            return lengths[self._kinds], int(lengths["count"][: self._kinds.argmax()].sum())
        kept = Bitmap(Bitmap.pack(self._kept.has(parent.by_length(ranks)) for ranks in parent.chunks()))
        lengths["count"] = np.diff(kept.rank(np.cumsum(lengths["count"])), prepend=0)
        return lengths[lengths["count"] > 0], kept

    @property
    def _sorts_itself(self) -> bool:
        """The `lengths` of windows are only bounds."""
        return "windows" in self.time_edits

    @property
    def lengths(self) -> Table:
        return super().lengths if self._sorts_itself else self._ranks[0]

    def by_length(self, ranks: Indices) -> Indices:
        if self._sorts_itself:
            return super().by_length(ranks)
        kept = self._ranks[1]
        return self._kept.rank(self.parent.by_length(ranks + kept if isinstance(kept, int) else kept.select(ranks)))


class Picked(Derived):
    """Any examples, in any order. It holds a few numbers for each."""

    stored_kind = "picked"

    def __init__(self, parent: View, indices: Indices, description: str | None, is_released: bool = False) -> None:
        super().__init__(parent, indices, description, is_released)
        self.is_released = is_released and parent.is_released
        self._indices, self.has_exact_lengths = indices, True
        if description:
            self._note(description)

    def __len__(self) -> int:
        return len(self._indices)

    def in_parent(self, indices: Indices) -> Indices:
        return self._indices[indices]

    def follows_previous(self, indices: Indices) -> NDArray[np.bool_]:
        """An order that the user chose is taken for the true one, unless it steps over examples that it leaves out."""
        own, previous = self._indices[indices], self._indices[indices - 1]
        steps_over = (own > previous + 1) & ~np.isin(previous + 1, self._indices)
        return (indices > 0) & np.where(own == previous + 1, self.parent.follows_previous(own), ~steps_over)

    @functools.cached_property
    def fingerprint(self) -> str:
        return hash_texts(self.parent.fingerprint, "order", xxhash.xxh3_64_hexdigest(self._indices.tobytes()))
