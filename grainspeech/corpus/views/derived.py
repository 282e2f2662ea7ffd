"""`Derived`: a view that is made from another one. docs/architecture.md has the steps for adding one."""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from grainspeech.base import frozen
from grainspeech.base.errors import GrainspeechError
from grainspeech.clock.pieces import Floats, Pieces
from grainspeech.corpus.views.example_map import Draw, Uses
from grainspeech.corpus.views.order import LengthOrder
from grainspeech.corpus.views.time_facts import TimeFacts
from grainspeech.corpus.views.view import SECOND, Stage, View
from grainspeech.store.column_tables import ColumnTable, Indices
from grainspeech.store.layout import Table


class Derived(View):
    """A view in which each example comes from one of a parent's. By default it changes nothing about the example.

    A subclass defines `fingerprint`, and overrides only what it changes: `__len__` and `in_parent` for which examples
    there are, `clock` and `spans` for their time, and `make_column` for their columns.

    Attributes:
      stored_kind: Its name in a view file and in `frozen.VIEW_ARGUMENTS`, if a user can make it.
      own_time: What it does to time, on top of what its parent does.
      made_columns: The Arrow types of the columns that `make_column` gives. All others are the parent's.
      arguments: Those of the constructor after the parent, in their order. A view file stores them.
    """

    stored_kind: ClassVar[str | None] = None
    own_time = TimeFacts()
    made_columns: Mapping[str, pa.DataType] = {}

    def __init__(self, parent: View, *arguments: Any) -> None:
        self.parent = parent
        self.arguments = arguments
        self.time = parent.time.then(self.own_time)
        self.columns = parent.columns | {name: pa.field(name, type_) for name, type_ in self.made_columns.items()}
        could_make = frozen.could_make_in_first_release(self.stored_kind, parent.time.is_edited)
        self.is_released = could_make and parent.is_released
        self.stores = parent.stores
        self.stages = parent.stages
        self.channels = parent.channels
        self.is_all_annotated = parent.is_all_annotated
        self.unstored_columns = parent.unstored_columns
        self.partners = parent.partners
        self.extra_keys = parent.extra_keys
        self.has_exact_lengths = parent.has_exact_lengths
        self.corrections = parent.corrections
        self.draw_names = parent.draw_names

    def _add_stage(self, description: str) -> None:
        """Lists this view in reports and messages. It is called once the view knows its length."""
        self.stages = (*self.parent.stages, Stage(description, len(self.parent), len(self)))

    def _refuse_pairs(self, description: str) -> None:
        if SECOND in self.partners:
            raise GrainspeechError(f"{description} has no meaning for pairs, whose two recordings share no clock.")

    def with_parents(self, change: Callable[[View], View]) -> View:
        copied = copy.copy(self)
        copied.parent = change(self.parent)
        copied.channels = copied.parent.channels
        vars(copied).pop("fingerprint", None)  # it keys the cache of columns, which may now differ
        return copied

    # The map.

    def __len__(self) -> int:
        return len(self.parent)

    def in_parent(self, indices: Indices) -> Indices:
        """The example of the parent that each comes from."""
        return indices

    def rows(self, indices: Indices) -> Indices:
        return self.parent.rows(self.in_parent(indices))

    def clock(self, indices: Indices, draw: Draw | None) -> Pieces:
        return self.parent.clock(self.in_parent(indices), draw)

    def spans(self, indices: Indices) -> Table:
        return self.parent.spans(self.in_parent(indices))

    def follows_previous(self, indices: Indices) -> NDArray[np.bool_]:
        own = self.in_parent(indices)
        previous = self.in_parent(np.maximum(indices - 1, 0))
        is_next_in_parent = (own == previous + 1) & self.parent.follows_previous(own)
        return (indices > 0) & ((own == previous) | is_next_in_parent)

    # The columns.

    def make_column(self, name: str, indices: Indices) -> pa.Array:
        """One of `made_columns`. This makes `num_samples` and `duration`, for a view that changes lengths."""
        spans = self.spans(indices)
        return pa.array(spans["frames"] if name == "num_samples" else spans["frames"] / spans["rate"])

    def column(self, name: str, indices: Indices) -> pa.Array:
        if name in self.made_columns:
            return self.make_column(name, indices)
        return self.parent.column(name, self.in_parent(indices))

    def column_checksum(self, name: str) -> str:
        return self.parent.column_checksum(name)

    def table(self, name: str) -> ColumnTable:
        return self if name in self.made_columns else self.parent.table(name)

    def table_rows(self, name: str, indices: Indices) -> Indices:
        return indices if name in self.made_columns else self.parent.table_rows(name, self.in_parent(indices))

    def text_tables(self, name: str) -> list[tuple[ColumnTable, str]]:
        return self.parent.text_tables(name) if name in self.parent.columns else [(self, name)]

    def is_cut_from_longer(self, name: str) -> bool:
        if name in self.made_columns:
            return False
        return self.own_time.cuts or self.parent.is_cut_from_longer(name)

    # What comes with each example.

    def extra_arrays(self, indices: Indices) -> dict[str, NDArray[np.int32]]:
        return self.parent.extra_arrays(self.in_parent(indices)) if self.parent.extra_keys else {}

    def partner_view(self, name: str) -> View:
        if name != SECOND:
            return self.parent.partner_view(name)
        # The same examples with their sides swapped, so that whatever is done to a pair is done to both.
        return self.with_parents(lambda parent: parent.partner_view(name))

    def partner_indices(self, name: str, indices: Indices, draw: Draw) -> Indices:
        return indices if name == SECOND else self.parent.partner_indices(name, self.in_parent(indices), draw)

    @property
    def recordings(self) -> View:
        return self.parent.recordings if SECOND in self.partners else self


class OneToOne(Derived):
    """A view that has its parent's examples, in the same order by length, and so need not sort them again."""

    @functools.cached_property
    def order(self) -> LengthOrder:
        return self.parent.order

    def planned_durations(self, indices: Indices) -> Floats:
        return self.parent.planned_durations(indices)

    def table_uses(self, name: str) -> Uses:
        return super().table_uses(name) if name in self.made_columns else self.parent.table_uses(name)

    def stored_uses(self) -> Uses:
        return self.parent.stored_uses()
