"""Which examples exist. A view maps its own indices to pieces of stored rows, and reads no audio to do it."""

import abc
import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from grainspeech.base import frozen
from grainspeech.base.errors import DamageError, GrainspeechError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.base.keyed import make_key, subkey
from grainspeech.clock.pieces import Floats, Pieces
from grainspeech.corpus.views.merged import MergedOrder
from grainspeech.store.column_tables import ColumnTable, field_of
from grainspeech.store.layout import Table, sort_by_length
from grainspeech.store.stores import Indices, Stores

SECOND = "audio2"  # the other recording of a pair
_CHUNK = 1 << 16
Uses = Iterator[tuple[Indices, Indices]]  # rows of a table, and how many examples come from each


class Stage(NamedTuple):
    """One step from the stored corpus to a view, for reports."""

    description: str
    before: int
    after: int


class Draw(NamedTuple):
    """What decides the choices of random views for some examples."""

    key: int  # of the seed and the epoch
    numbers: Indices  # one for each example. They differ where an example comes twice in an epoch
    frame_rates: tuple[float, ...] = ()  # of the arrays that are read, whose grid crops keep to

    @classmethod
    def of(cls, seed: int, epoch: int, numbers: Indices, frame_rates: tuple[float, ...] = ()) -> "Draw":
        return cls(make_key(seed, epoch, "view"), numbers, frame_rates)

    def keys(self, name: str) -> NDArray[np.uint64]:
        return subkey(make_key(self.key, name), self.numbers)

    def at(self, positions: Indices) -> "Draw":
        return self._replace(numbers=self.numbers[positions])

    def for_partner(self, name: str) -> "Draw":
        return self._replace(key=make_key(self.key, "partner", name))


class View(abc.ABC):
    """It is also the `ColumnTable` of the columns that it makes itself."""

    stores: Stores
    columns: dict[str, pa.Field]
    stages: tuple[Stage, ...] = ()
    time_edits: frozenset[str] = frozenset()  # the kinds of view that lie between its examples and whole stored rows
    unstored_columns: frozenset[str] = frozenset()  # given for its examples, and so unknown to `stores`
    partners: tuple[str, ...] = ()  # streams on clocks of their own
    extra_keys: tuple[str, ...] = ()  # int32 arrays that every batch gets
    has_exact_lengths = True  # if not, `lengths` holds only bounds
    fastest = 1.0  # the greatest speed that an example is played at
    is_released = True  # whether 0.1.0 could make it, and so plans must keep that release's order
    corrections: frozenset[frozen.Correction] = frozenset()  # those that change what it gives
    draw_names: tuple[str, ...] = ()  # that key its crops
    channels: tuple[int, ...] | None = None  # whose supervisions its examples show, or None for all
    has_overlaps = False  # whether some examples are stretches of one recording that overlap
    is_all_annotated = False  # whether it is known to leave out every stretch that is not

    @abc.abstractmethod
    def __len__(self) -> int: ...

    def __str__(self) -> str:
        return str(self.stores)

    @property
    @abc.abstractmethod
    def fingerprint(self) -> str:
        """Of what the view takes from the stored rows; empty if it takes them all."""

    @abc.abstractmethod
    def rows(self, indices: Indices) -> Indices:
        """The stored row that each example comes from, or the first of several."""

    @abc.abstractmethod
    def clock(self, indices: Indices, draw: Draw | None) -> Pieces:
        """With no `draw`, random cuts are left out, which gives all that any draw could show."""

    @abc.abstractmethod
    def spans(self, indices: Indices) -> Table:
        """Only their `frames`, `rate` and `width` count: what each example is planned for."""

    @abc.abstractmethod
    def table(self, name: str) -> ColumnTable:
        """Where a column's values are."""

    @abc.abstractmethod
    def table_rows(self, name: str, indices: Indices) -> Indices: ...

    @abc.abstractmethod
    def column(self, name: str, indices: Indices) -> pa.Array: ...

    @abc.abstractmethod
    def column_checksum(self, name: str) -> str: ...

    def cache_key(self, name: str) -> str:
        return hash_texts(self.stores.fingerprint, self.fingerprint, name, self.column_checksum(name))

    def describes_more(self, name: str) -> bool:
        """Whether a column's value is that of a longer stretch than the example shows."""
        return False

    def text_tables(self, name: str) -> list[tuple[ColumnTable, str]]:
        """The tables and columns that a text column is made from. All the splits of a corpus share them."""
        return [(self.table(name), name)]

    def table_uses(self, name: str) -> Uses:
        for indices in self.chunks():
            yield self.table_rows(name, indices), np.ones(len(indices), np.int64)

    def stored_uses(self) -> Uses:
        """Of every stored row that an example can show."""
        for indices in self.chunks():
            rows = self.clock(indices, None).rows if "join" in self.time_edits else self.rows(indices)
            yield rows, np.ones(len(rows), np.int64)

    def extra_arrays(self, indices: Indices) -> dict[str, NDArray[np.int32]]:
        return {}

    def partner_view(self, name: str) -> "View":
        """The view that a partner is an example of."""
        raise NotImplementedError

    def partner_indices(self, name: str, indices: Indices, draw: Draw) -> Indices:
        raise NotImplementedError

    def partner_numbers(self, indices: Indices) -> Indices:
        """What a batch calls these examples of a partner view."""
        return indices

    @property
    def partner_number_count(self) -> int:
        return len(self)

    def follows_previous(self, indices: Indices) -> NDArray[np.bool_]:
        """Whether each example comes right after the one before it, with none of the stored ones left out between."""
        return indices > 0

    def with_parents(self, change: Callable[["View"], "View"]) -> "View":
        """A copy on other parents, which must have the same examples."""
        return self

    @property
    def is_random(self) -> bool:
        return "crop" in self.time_edits

    @property
    def recordings(self) -> "View":
        """A view whose `lengths` has every rate and channel count that this one can read."""
        return self

    def preview(self, indices: Indices) -> Pieces:
        """The clock outside a loader, where a random view shows what it would in epoch 0 of seed 0."""
        return self.clock(indices, Draw.of(0, 0, indices))

    def chunks(self) -> Iterator[Indices]:
        """Every index, in pieces small enough to hold."""
        for start in range(0, len(self), _CHUNK):
            yield np.arange(start, min(start + _CHUNK, len(self)))

    def each(self, values_of: Callable[[Indices], NDArray[Any]]) -> NDArray[Any]:
        """A value for every example."""
        return np.concatenate(list(map(values_of, self.chunks())) or [values_of(np.zeros(0, np.int64))])

    def whole_column(self, name: str) -> pa.Array:
        return pa.concat_arrays(
            [pa.array([], field_of(self, name).type), *(self.column(name, at) for at in self.chunks())]
        )

    def durations(self, indices: Indices) -> Floats:
        spans = self.spans(indices)
        return spans["frames"] / spans["rate"]

    def id_of(self, index: int) -> str:
        return self.column("id", np.array([index]))[0].as_py()

    def named(self, error: DamageError, index: int) -> DamageError:
        return DamageError(f"Example {self.id_of(index)!r}: {error}. Run `grainspeech verify`.")

    @functools.cached_property
    def _sorted(self) -> tuple[Table, NDArray[np.integer] | MergedOrder]:
        return sort_by_length(self.each(self.spans))

    @property
    def lengths(self) -> Table:
        """The `layout.LENGTH` table of this view. Each of its rows is a *kind* of example."""
        return self._sorted[0]

    def by_length(self, ranks: Indices) -> Indices:
        """The examples at these places in the order of `lengths`."""
        return self._sorted[1][ranks].astype(np.int64)

    def planned_durations(self, indices: Indices) -> Floats:
        """As `lengths` has them."""
        return self.durations(indices)

    def greatest(self, sizes_of: Callable[[Indices], NDArray[np.integer]]) -> Indices:
        """For each kind, the greatest size of an example of that kind or an earlier one."""
        ends, sizes = np.cumsum(self.lengths["count"]), np.zeros(len(self.lengths), np.int64)
        for ranks in self.chunks():
            first, last = np.searchsorted(ends, ranks[[0, -1]], side="right")
            most = np.maximum.reduceat(sizes_of(self.by_length(ranks)), np.append(0, ends[first:last] - ranks[0]))
            sizes[first : last + 1] = np.maximum(sizes[first : last + 1], most)
        return np.maximum.accumulate(sizes)

    def kind_seconds(self) -> Floats:
        return self.lengths["frames"] / self.lengths["rate"]

    def seconds(self) -> float:
        if not self.has_exact_lengths:
            return float(sum(self.durations(indices).sum() for indices in self.chunks()))
        return float((self.kind_seconds() * self.lengths["count"]).sum())

    def history(self) -> str:
        """How the view came about, for messages."""
        steps = "".join(f"; {stage.description} left {stage.after:,}" for stage in self.stages)
        return f"{self.stores} has {len(self.stores):,} examples{steps}"


class Everything(View):
    def __init__(self, stores: Stores) -> None:
        self.stores, self.columns = stores, stores.columns
        order = MergedOrder([part.lengths for part in stores.parts], stores.by_length)
        self._sorted = order.lengths, order

    def __len__(self) -> int:
        return len(self.stores)

    @property
    def fingerprint(self) -> str:
        return ""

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


class Derived(View):
    """Each example comes from one of a parent's, and has its columns, apart from those in `made_columns`.

    `arguments` are those of the constructor after the parent, in their order. `view_files.py` stores them.
    """

    stored_kind: ClassVar[str | None] = None  # its name in a view file, if it can be in one

    edits_time: ClassVar[str | None] = None  # its name in `time_edits`
    made_columns: Mapping[str, pa.DataType] = {}

    def __init__(self, parent: View, *arguments: Any) -> None:
        self.parent, self.arguments, self.stores, self.stages = parent, arguments, parent.stores, parent.stages
        self.time_edits = parent.time_edits | ({self.edits_time} if self.edits_time else set())
        self.unstored_columns, self.partners = parent.unstored_columns, parent.partners
        self.extra_keys, self.has_exact_lengths = parent.extra_keys, parent.has_exact_lengths
        could_make = frozen.could_make_in_first_release(self.stored_kind, bool(parent.time_edits))
        self.is_released, self.fastest = could_make and parent.is_released, parent.fastest
        self.corrections, self.draw_names = parent.corrections, parent.draw_names
        self.channels, self.is_all_annotated = parent.channels, parent.is_all_annotated
        self.has_overlaps = parent.has_overlaps
        self.columns = parent.columns | {name: pa.field(name, kind) for name, kind in self.made_columns.items()}

    def _note(self, description: str) -> None:
        self.stages = (*self.parent.stages, Stage(description, len(self.parent), len(self)))

    def _refuse_pairs(self, description: str) -> None:
        if SECOND in self.partners:
            raise GrainspeechError(f"{description} has no meaning for pairs, whose two recordings share no clock.")

    def __len__(self) -> int:
        return len(self.parent)

    def in_parent(self, indices: Indices) -> Indices:
        return indices

    def make_column(self, name: str, indices: Indices) -> pa.Array:
        """This makes those that every view has which changes lengths."""
        spans = self.spans(indices)
        return pa.array(spans["frames"] if name == "num_samples" else spans["frames"] / spans["rate"])

    def rows(self, indices: Indices) -> Indices:
        return self.parent.rows(self.in_parent(indices))

    def clock(self, indices: Indices, draw: Draw | None) -> Pieces:
        return self.parent.clock(self.in_parent(indices), draw)

    def spans(self, indices: Indices) -> Table:
        return self.parent.spans(self.in_parent(indices))

    def table(self, name: str) -> ColumnTable:
        return self if name in self.made_columns else self.parent.table(name)

    def table_rows(self, name: str, indices: Indices) -> Indices:
        return indices if name in self.made_columns else self.parent.table_rows(name, self.in_parent(indices))

    def column(self, name: str, indices: Indices) -> pa.Array:
        if name in self.made_columns:
            return self.make_column(name, indices)
        return self.parent.column(name, self.in_parent(indices))

    def column_checksum(self, name: str) -> str:
        return self.parent.column_checksum(name)

    def describes_more(self, name: str) -> bool:
        return name not in self.made_columns and self.parent.describes_more(name)

    def text_tables(self, name: str) -> list[tuple[ColumnTable, str]]:
        return self.parent.text_tables(name) if name in self.parent.columns else [(self, name)]

    def extra_arrays(self, indices: Indices) -> dict[str, NDArray[np.int32]]:
        return self.parent.extra_arrays(self.in_parent(indices)) if self.parent.extra_keys else {}

    def partner_view(self, name: str) -> View:
        if name != SECOND:
            return self.parent.partner_view(name)
        # The same examples with their sides swapped, so that whatever is done to a pair is done to both.
        return self.with_parents(lambda parent: parent.partner_view(name))

    def with_parents(self, change: Callable[[View], View]) -> View:
        copied = copy.copy(self)
        copied.parent = change(self.parent)
        copied.channels = copied.parent.channels
        vars(copied).pop("fingerprint", None)  # it keys the cache of columns, which may now differ
        return copied

    def follows_previous(self, indices: Indices) -> NDArray[np.bool_]:
        own, previous = self.in_parent(indices), self.in_parent(np.maximum(indices - 1, 0))
        return (indices > 0) & ((own == previous) | ((own == previous + 1) & self.parent.follows_previous(own)))

    def partner_indices(self, name: str, indices: Indices, draw: Draw) -> Indices:
        return indices if name == SECOND else self.parent.partner_indices(name, self.in_parent(indices), draw)

    @property
    def recordings(self) -> View:
        return self.parent.recordings if SECOND in self.partners else self


class OneToOne(Derived):
    """It has its parent's examples, in the same order by length."""

    @property
    def lengths(self) -> Table:
        return self.parent.lengths

    def by_length(self, ranks: Indices) -> Indices:
        return self.parent.by_length(ranks)

    def planned_durations(self, indices: Indices) -> Floats:
        return self.parent.planned_durations(indices)

    def table_uses(self, name: str) -> Uses:
        return super().table_uses(name) if name in self.made_columns else self.parent.table_uses(name)

    def stored_uses(self) -> Uses:
        return self.parent.stored_uses()
