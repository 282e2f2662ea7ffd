"""`ExampleMap`: the first job of a view, which is to say where in storage each of its examples lies."""

import abc
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.keyed import make_key, subkey
from grainspeech.base.passes import chunks
from grainspeech.clock.pieces import Floats, Pieces
from grainspeech.corpus.views.time_facts import TimeFacts
from grainspeech.store.column_tables import Indices
from grainspeech.store.layout import Table
from grainspeech.store.stores import Stores

_CHUNK = 1 << 16  # indices that are worked on at a time
Uses = Iterator[tuple[Indices, Indices]]  # rows of a table, and how many examples come from each


def index_chunks(count: int) -> Iterator[Indices]:
    """The numbers below `count`, in arrays small enough to hold."""
    return chunks(count, _CHUNK)


class Draw(NamedTuple):
    """The keys that decide the choices of random views for some examples."""

    key: int  # of the seed and the epoch
    numbers: Indices  # one for each example. They differ where an example comes twice in an epoch
    frame_rates: tuple[float, ...] = ()  # of the arrays that are read, whose grid crops keep to

    @classmethod
    def of(cls, seed: int, epoch: int, numbers: Indices, frame_rates: tuple[float, ...] = ()) -> "Draw":
        return cls(make_key(seed, epoch, "view"), numbers, frame_rates)

    def keys(self, name: str) -> NDArray[np.uint64]:
        """A key for each example, for the choice of this name."""
        return subkey(make_key(self.key, name), self.numbers)

    def at(self, positions: Indices) -> "Draw":
        return self._replace(numbers=self.numbers[positions])

    def for_partner(self, name: str) -> "Draw":
        return self._replace(key=make_key(self.key, "partner", name))


class ExampleMap(abc.ABC):
    """A map from the indices of examples to pieces of stored rows. It reads no audio.

    Attributes:
      stores: The folders that the rows are in.
      time: What it does to the time of those rows.
      channels: Those whose supervisions its examples show, or None for all.
      is_all_annotated: Whether it is known to leave out every stretch that is not annotated.
    """

    stores: Stores
    time = TimeFacts()
    channels: tuple[int, ...] | None = None
    is_all_annotated = False

    @abc.abstractmethod
    def __len__(self) -> int: ...

    def __str__(self) -> str:
        return str(self.stores)

    @property
    @abc.abstractmethod
    def fingerprint(self) -> str:
        """A hash of all that decides its examples, given the stored rows. It is empty if it takes them as they are.

        A checkpoint is refused if this changes, and cached tables are found by it.
        """

    @abc.abstractmethod
    def rows(self, indices: Indices) -> Indices:
        """The stored row that each example comes from, or the first of several."""

    @abc.abstractmethod
    def clock(self, indices: Indices, draw: Draw | None) -> Pieces:
        """The pieces of stored audio that make up each example.

        With no `draw`, random cuts are left out, which gives all that any draw could show.
        """

    @abc.abstractmethod
    def spans(self, indices: Indices) -> Table:
        """A `layout.SPAN` record for each example. Only its samples (`frames`), `rate` and channels (`width`) count."""

    def preview(self, indices: Indices) -> Pieces:
        """The clock outside a loader, where a random view shows what it would in epoch 0 of seed 0."""
        return self.clock(indices, Draw.of(0, 0, indices))

    def durations(self, indices: Indices) -> Floats:
        """Each example's seconds."""
        spans = self.spans(indices)
        return spans["frames"] / spans["rate"]

    def follows_previous(self, indices: Indices) -> NDArray[np.bool_]:
        """Whether each example comes right after the one before it, with none of the stored ones left out between."""
        return indices > 0

    def stored_uses(self) -> Uses:
        """Every stored row that an example can show, a chunk at a time. A row may come more than once."""
        for indices in self.chunks():
            rows = self.clock(indices, None).rows if self.time.joins else self.rows(indices)
            yield rows, np.ones(len(rows), np.int64)

    def chunks(self) -> Iterator[Indices]:
        """Every index, in arrays small enough to hold."""
        return index_chunks(len(self))

    def each(self, values_of: Callable[[Indices], NDArray[Any]]) -> NDArray[Any]:
        """An array with a value for every example, from a function of some indices."""
        if not len(self):
            return values_of(np.zeros(0, np.int64))
        return np.concatenate([values_of(indices) for indices in self.chunks()])
