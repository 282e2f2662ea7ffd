"""`View`: which examples exist. `Corpus` is the public face of one.

A view has three jobs, each in a file of its own: `example_map.py` says where an example lies in storage,
`view_columns.py` gives its columns, and `order.py` orders the examples by length. To add a view, see `derived.py`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from grainspeech.base import frozen
from grainspeech.base.errors import DamageError, GrainspeechError
from grainspeech.clock.pieces import Floats, Pieces
from grainspeech.corpus.views.example_map import Draw
from grainspeech.corpus.views.order import LengthOrder, MergedOrder, SortedOrder, StoredOrder
from grainspeech.corpus.views.view_columns import ViewColumns
from grainspeech.store.cache.writer import Writer
from grainspeech.store.column_tables import ColumnTable, Indices
from grainspeech.store.layout import Table
from grainspeech.store.stores import Stores

SECOND = "audio2"  # the partner that is the other recording of a pair
Chances = dict[int, tuple[float, ...]]  # from a first step, each part's share of the examples


class Stage(NamedTuple):
    """One step from the stored corpus to a view, with the examples before and after it, for reports."""

    description: str
    before: int
    after: int


class Weighting(NamedTuple):
    """How a plan draws from a view that is several parts in a row, each with a weight."""

    parts: "list[View]"
    firsts: Indices  # each part's first index, and last the end
    chances: Chances
    is_by_hours: bool
    order: str | None  # as `Mix` takes it
    class_places: Callable[[int], Indices]  # where a part's length classes are among the view's


class View(ViewColumns):
    """Examples, with their columns, their order by length, and their partners.

    Attributes:
      stages: How it came about.
      partners: The names of other examples that come with each, on clocks of their own.
      extra_keys: The names of int32 arrays that it adds to every batch.
      has_exact_lengths: If False, the lengths of `order` are only bounds.
      is_released: Whether release 0.1.0 could make it, in which case plans keep that release's order.
      corrections: Those that change what it gives.
      draw_names: The names that key its crops.
    """

    stages: tuple[Stage, ...] = ()
    partners: tuple[str, ...] = ()
    extra_keys: tuple[str, ...] = ()
    has_exact_lengths = True
    is_released = True
    corrections: frozenset[frozen.Correction] = frozenset()
    draw_names: tuple[str, ...] = ()

    def with_parents(self, change: Callable[["View"], "View"]) -> "View":
        """A copy on other parents, which must have the same examples."""
        return self

    # What a plan needs.

    @functools.cached_property
    def order(self) -> LengthOrder:
        """Its examples by length. A view overrides this where it can avoid sorting them all."""
        return SortedOrder(self)

    def greatest(self, key: str | None, sizes_of: Callable[[Indices], Any]) -> tuple[Indices, str]:
        """What `order.greatest` gives, from the cache if it is there, and a hash of all the sizes.

        `key` must cover what the sizes depend on besides the view, and None keeps nothing.
        """

        def make(writer: Writer) -> str:
            digest = xxhash.xxh3_64()

            def hashed_sizes(indices: Indices) -> Indices:
                sizes = np.ascontiguousarray(sizes_of(indices), np.int64)
                digest.update(sizes)
                return sizes

            writer.add("greatest", self.order.greatest(hashed_sizes))
            return digest.hexdigest()

        entry = self.cached("greatest lengths", key, make)
        return entry.tables["greatest"][:], entry.facts

    def without_choices(self, indices: Indices) -> tuple["View", Indices]:
        """The view before its last filters and other choices of examples, and these examples' indices there."""
        return self, indices

    def planned_durations(self, indices: Indices) -> Floats:
        """The seconds that `order` has for each example."""
        return self.durations(indices)

    def seconds(self) -> float:
        """The duration of all its examples."""
        if not self.has_exact_lengths:
            return float(sum(self.durations(indices).sum() for indices in self.chunks()))
        return float((self.order.seconds * self.order.lengths["count"]).sum())

    @property
    def weighting(self) -> Weighting | None:
        """The weights of its parts, or None if a plan takes every example once in an epoch."""
        return None

    @property
    def grid_counts(self) -> Indices:
        """How many examples it cuts from each of its parent's, if it cuts them on a grid. Otherwise it is empty."""
        return np.zeros(0, np.int64)

    # What comes with each example.

    def extra_arrays(self, indices: Indices) -> dict[str, NDArray[np.int32]]:
        """The arrays of `extra_keys`."""
        return {}

    def partner_view(self, name: str) -> "View":
        """The view that a partner is an example of."""
        raise NotImplementedError

    def partner_indices(self, name: str, indices: Indices, draw: Draw) -> Indices:
        """Each example's partner, as an index into that view."""
        raise NotImplementedError

    def partner_numbers(self, indices: Indices) -> Indices:
        """The numbers that a batch has for these examples, where they are the partners of others."""
        return indices

    @property
    def partner_number_count(self) -> int:
        return len(self)

    @property
    def recordings(self) -> "View":
        """A view whose length classes have every rate and channel count that this one can read."""
        return self

    # For messages.

    def require_same_in_every_epoch(self, job: str) -> None:
        if self.time.is_random or set(self.partners) - {SECOND}:
            method = "crop" if self.time.is_random else "with_partner"
            raise GrainspeechError(
                f"{job} needs examples that are the same in every epoch, and {method}() draws anew in each. "
                f"Call {method}() afterwards."
            )

    def history(self) -> str:
        """How the view came about."""
        steps = "".join(f"; {stage.description} left {stage.after:,}" for stage in self.stages)
        return f"{self.stores} has {len(self.stores):,} examples{steps}"

    def named(self, error: DamageError, index: int) -> DamageError:
        """The error, with the example that it costs."""
        return DamageError(f"Example {self.id_of(index)!r}: {error}. Run `grainspeech verify`.")


class Everything(View):
    """Every stored row of some folders, as it is. All other views are built on one."""

    def __init__(self, stores: Stores) -> None:
        self.stores = stores
        self.columns = stores.columns

    def __len__(self) -> int:
        return len(self.stores)

    @property
    def fingerprint(self) -> str:
        return ""

    @functools.cached_property
    def order(self) -> LengthOrder:
        return MergedOrder([StoredOrder(part) for part in self.stores.parts])

    def rows(self, indices: Indices) -> Indices:
        return indices

    def clock(self, indices: Indices, draw: Draw | None) -> Pieces:
        return Pieces.whole(self.stores, indices)

    def spans(self, indices: Indices) -> Table:
        return self.stores.spans(indices)

    def follows_previous(self, indices: Indices) -> NDArray[np.bool_]:
        return self.stores.folder_numbers(indices) == self.stores.folder_numbers(indices - 1)

    def table(self, name: str) -> ColumnTable:
        return self.stores

    def table_rows(self, name: str, indices: Indices) -> Indices:
        return indices

    def column(self, name: str, indices: Indices) -> pa.Array:
        return self.stores.column(name, indices)

    def column_checksum(self, name: str) -> str:
        return self.stores.column_checksum(name)
