"""Views that take some of another view's examples."""

import functools
from collections.abc import Callable

import numpy as np
import xxhash
from numpy.typing import NDArray

from grainspeech.base.bitmap import Bitmap
from grainspeech.base.fingerprints import hash_texts
from grainspeech.corpus.views.derived import Derived
from grainspeech.corpus.views.order import LengthOrder, SortedOrder
from grainspeech.corpus.views.view import View
from grainspeech.store.cache.writer import Writer
from grainspeech.store.stores import Indices

_SCATTERED = 1 << 22  # examples at a time


class Selection(Derived):
    """Some examples, in the parent's order. It holds about a byte for each of the parent's."""

    stored_kind = "selection"

    def __init__(
        self, parent: View, bits: NDArray[np.uint8], description: str, kept_classes: NDArray[np.bool_] | None = None
    ) -> None:
        """`kept_classes` marks the parent's length classes that are kept, if they are consecutive and kept whole."""
        super().__init__(parent, bits, description, kept_classes)
        self._kept = Bitmap(bits)
        self._kept_classes = kept_classes
        self.has_exact_lengths = True
        self._add_stage(description)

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
        """The examples of `low` to `high` seconds.

        They are a range of the order by length, so only that range is looked at, or the rest if that is less.
        """

        def is_kept(seconds: NDArray[np.float64]) -> NDArray[np.bool_]:
            return (low <= seconds) & (seconds <= high)

        if not parent.has_exact_lengths or (np.diff(parent.order.seconds) < 0).any():
            return cls.where(parent, lambda indices: is_kept(parent.durations(indices)), description)
        order = parent.order
        kept_classes = is_kept(order.seconds)
        counts = order.lengths["count"]
        first = int(counts[order.seconds < low].sum())
        stop = first + int(counts[kept_classes].sum())
        keeps_most = 2 * (stop - first) > len(parent)
        mask = np.full(len(parent), keeps_most)
        exceptions = [(0, first), (stop, len(parent))] if keeps_most else [(first, stop)]
        for begin, end in exceptions:
            for start in range(begin, end, _SCATTERED):
                mask[order.at_ranks(np.arange(start, min(start + _SCATTERED, end)))] = not keeps_most
        return cls(parent, Bitmap.pack([mask]), description, kept_classes)

    def __len__(self) -> int:
        return len(self._kept)

    def in_parent(self, indices: Indices) -> Indices:
        return self._kept.select(indices)

    def without_choices(self, indices: Indices) -> tuple[View, Indices]:
        return self.parent.without_choices(self.in_parent(indices))

    @functools.cached_property
    def fingerprint(self) -> str:
        if len(self) == len(self.parent):
            return self.parent.fingerprint
        return hash_texts(self.parent.fingerprint, xxhash.xxh3_64_hexdigest(self._kept.bits))

    @functools.cached_property
    def order(self) -> LengthOrder:
        if self.time.cuts_on_a_grid:  # the parent's lengths are only bounds
            return SortedOrder(self)
        return _KeptOrder(self, self._kept, self._kept_classes)


class _KeptOrder(LengthOrder):
    """The parent's order without the examples that were left out. It holds a bit for each rank at most."""

    def __init__(self, view: Selection, kept: Bitmap, kept_classes: NDArray[np.bool_] | None) -> None:
        parent = view.parent
        self._parent_order = parent.order
        self._kept = kept
        self._kept_ranks: Bitmap | None = None  # None if they are consecutive
        self._first_rank = 0
        lengths = np.array(parent.order.lengths)
        if not len(kept):
            self.lengths = lengths[:0]
        elif kept_classes is not None:
            self.lengths = lengths[kept_classes]
            self._first_rank = int(lengths["count"][: kept_classes.argmax()].sum())
        else:

            def make(writer: Writer) -> None:
                writer.add("bits", Bitmap.pack(kept.has(parent.order.at_ranks(ranks)) for ranks in parent.chunks()))

            self._kept_ranks = Bitmap(parent.cached("order of a selection", view.fingerprint, make).tables["bits"][:])
            lengths["count"] = np.diff(self._kept_ranks.rank(np.cumsum(lengths["count"])), prepend=0)
            self.lengths = lengths[lengths["count"] > 0]

    def at_ranks(self, ranks: Indices) -> Indices:
        parent_ranks = ranks + self._first_rank if self._kept_ranks is None else self._kept_ranks.select(ranks)
        return self._kept.rank(self._parent_order.at_ranks(parent_ranks))


class Picked(Derived):
    """Any examples, in any order. It holds a few numbers for each."""

    stored_kind = "picked"

    def __init__(self, parent: View, indices: Indices, description: str | None, is_released: bool = False) -> None:
        super().__init__(parent, indices, description, is_released)
        self.is_released = is_released and parent.is_released
        self._indices, self.has_exact_lengths = indices, True
        if description:
            self._add_stage(description)

    def __len__(self) -> int:
        return len(self._indices)

    def in_parent(self, indices: Indices) -> Indices:
        return self._indices[indices]

    def without_choices(self, indices: Indices) -> tuple[View, Indices]:
        return self.parent.without_choices(self.in_parent(indices))

    def follows_previous(self, indices: Indices) -> NDArray[np.bool_]:
        """An order that the user chose is taken for the true one, unless it steps over examples that it leaves out."""
        own, previous = self._indices[indices], self._indices[indices - 1]
        steps_over = (own > previous + 1) & ~np.isin(previous + 1, self._indices)
        return (indices > 0) & np.where(own == previous + 1, self.parent.follows_previous(own), ~steps_over)

    @functools.cached_property
    def fingerprint(self) -> str:
        return hash_texts(self.parent.fingerprint, "order", xxhash.xxh3_64_hexdigest(self._indices.tobytes()))
