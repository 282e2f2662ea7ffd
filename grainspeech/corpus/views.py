"""Which examples exist. A view maps its own indices to stored rows, and reads no audio to do it."""

import abc
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from grainspeech.corpus.merged import MergedOrder
from grainspeech.corpus.stores import Indices, Stores
from grainspeech.corpus.stretches import Stretches
from grainspeech.errors import DamageError, GrainspeechError, suggest
from grainspeech.store.layout import Table, sort_by_length

_CHUNK = 1 << 16


class Stage(NamedTuple):
    """One step from the stored corpus to a view, for reports."""

    description: str
    before: int
    after: int


class ColumnTable(Protocol):
    """Where a view's labels are. Many examples may share a row, so a field prepares each row only once."""

    @property
    def columns(self) -> dict[str, pa.Field]: ...
    def __len__(self) -> int: ...
    def field(self, name: str) -> pa.Field: ...
    def column(self, name: str, rows: Indices) -> pa.Array: ...
    def column_checksum(self, name: str) -> str: ...
    def cache_key(self, name: str) -> str: ...


class View(abc.ABC):
    stores: Stores
    stages: tuple[Stage, ...] = ()
    sides = 1  # recordings in an example
    has_whole_examples = True
    extra_keys: tuple[str, ...] = ()  # int32 arrays that every batch gets
    own_columns: frozenset[str] = frozenset()  # whose values are not those of `table`

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def rows(self, indices: Indices) -> Indices:
        """The stored rows that these examples come from."""

    @property
    @abc.abstractmethod
    def fingerprint(self) -> str:
        """Of what the view takes from the stored rows; empty if it takes them all."""

    def spans(self, indices: Indices) -> Table:
        """For lengths, rates and channels. Reading goes through `stretches`."""
        return self.stores.spans(self.rows(indices))

    def stretches(self, indices: Indices, side: int = 0) -> Stretches:
        rows = self.rows(indices)
        spans = self.stores.spans(rows)
        return Stretches(self.stores, rows, spans, np.zeros(len(rows), np.int64), spans["frames"])

    def extra_arrays(self, indices: Indices) -> dict[str, NDArray[np.int32]]:
        return {}

    @property
    def recordings(self) -> "View":
        """A view whose `lengths` has every rate and channel count that this one can read."""
        return self

    @property
    def table(self) -> ColumnTable:
        return self.stores

    def table_rows(self, indices: Indices) -> Indices:
        return self.rows(indices)

    @property
    def columns(self) -> dict[str, pa.Field]:
        return self.stores.columns

    def field(self, name: str) -> pa.Field:
        if name not in self.columns:
            raise GrainspeechError(f"{self.stores} has no column {name!r}. {suggest(name, self.columns)}")
        return self.columns[name]

    def column(self, name: str, indices: Indices) -> pa.Array:
        return self.stores.column(name, self.rows(indices))

    def chunks(self) -> Iterator[Indices]:
        """Every index, in pieces small enough to hold."""
        for start in range(0, len(self), _CHUNK):
            yield np.arange(start, min(start + _CHUNK, len(self)))

    def table_uses(self) -> Iterator[tuple[Indices, Indices]]:
        """Yields (rows of `table`, how many examples come from each)."""
        for indices in self.chunks():
            yield self.table_rows(indices), np.ones(len(indices), np.int64)

    def durations(self, indices: Indices) -> NDArray[np.float64]:
        spans = self.spans(indices)
        return spans["frames"] / spans["rate"]

    def planned_durations(self, indices: Indices) -> NDArray[np.float64]:
        """As `lengths` has them."""
        return self.durations(indices)

    def id_of(self, index: int) -> str:
        return self.column("id", np.array([index]))[0].as_py()

    def named(self, error: DamageError, index: int) -> DamageError:
        return DamageError(f"Example {self.id_of(index)!r}: {error}. Run `grainspeech verify`.")

    @functools.cached_property
    def _sorted(self) -> tuple[Table, NDArray[np.integer] | MergedOrder]:
        return sort_by_length(np.concatenate([self.spans(indices) for indices in self.chunks()]))

    @property
    def lengths(self) -> Table:
        """The `layout.LENGTH` table of this view."""
        return self._sorted[0]

    def by_length(self, ranks: Indices) -> Indices:
        """The examples at these places in the order of `lengths`."""
        return self._sorted[1][ranks].astype(np.int64)

    def greatest(self, sizes_of: Callable[[Indices], NDArray[np.integer]]) -> Indices:
        """For each row of `lengths`, the greatest size of an example in that row or an earlier one."""
        ends, found = np.cumsum(self.lengths["count"]), np.zeros(len(self.lengths), np.int64)
        for ranks in self.chunks():
            first, last = np.searchsorted(ends, ranks[[0, -1]], side="right")
            most = np.maximum.reduceat(sizes_of(self.by_length(ranks)), np.append(0, ends[first:last] - ranks[0]))
            found[first : last + 1] = np.maximum(found[first : last + 1], most)
        return np.maximum.accumulate(found)

    def seconds(self) -> float:
        return (
            float((self.lengths["frames"] / self.lengths["rate"] * self.lengths["count"]).sum()) if len(self) else 0.0
        )

    def history(self) -> str:
        """How the view came about, for messages."""
        steps = "".join(f"; {stage.description} left {stage.after:,}" for stage in self.stages)
        return f"{self.stores} has {len(self.stores):,} examples{steps}"


class Everything(View):
    def __init__(self, stores: Stores) -> None:
        self.stores = stores
        order = MergedOrder([part.lengths for part in stores.parts], stores.by_length)
        self._sorted = order.lengths, order

    def __len__(self) -> int:
        return len(self.stores)

    def rows(self, indices: Indices) -> Indices:
        return indices

    @property
    def fingerprint(self) -> str:
        return ""
