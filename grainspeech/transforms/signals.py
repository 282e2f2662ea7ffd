"""A batch's audio while transforms work on it, and their random numbers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.audio import kernels
from grainspeech.audio.kernels import Indices, SomeRows
from grainspeech.audio.samples import Signal
from grainspeech.base.keyed import Draws, fraction, subkey
from grainspeech.clock.timeline import unmoved

Place = tuple[int, ...]  # of a transform in its list, and in any `OneOf`s
Notes = list[tuple[Place, str, Any, Any]]  # what was drawn: its name, the rows and their values


class Signals:
    """`values` is float32 (rows, width, channels), with zeros after each row's length.

    Attributes:
      gains: Not yet applied, so that a change of level needs no pass of its own.
      movements: For each row `scale`, `shift`, `begin` and `end`. Sample `i` of what was read is now at
        `i * scale + shift`, and still there if that is from `begin` to `end`. NaN means that nobody knows where.
    """

    def __init__(self, values: NDArray[np.float32], lengths: Indices) -> None:
        self.values = values
        self.lengths = lengths.astype(np.int64)
        self.gains = np.ones(len(lengths))
        self.movements = unmoved(lengths)

    def unscaled(self, rows: Indices) -> SomeRows:
        return SomeRows(self.values, rows, self.lengths[rows])

    def apply_pending_gains(self, rows: Indices) -> None:
        """Multiplies these rows by their `gains`, which are then 1."""
        due = rows[self.gains[rows] != 1]
        if len(due):
            kernels.rescale(self.unscaled(due), 0, self.gains[due, None])
            self.gains[due] = 1

    def at(self, rows: Indices) -> SomeRows:
        """Returns these rows at their true level."""
        self.apply_pending_gains(rows)
        return self.unscaled(rows)

    def powers(self, rows: Indices) -> NDArray[np.float64]:
        """The mean squares, (rows, channels)."""
        return kernels.moments(self.unscaled(rows))[1] * self.gains[rows, None] ** 2

    def moved(self, rows: Any, lengths: Any, scale: Any, shift: Any) -> None:
        """Notes that sample `i` of these rows went to `i * scale + shift`."""
        before = self.movements[rows].T
        edges = np.minimum(np.maximum(before[2:] * scale + shift, 0), lengths)
        self.movements[rows] = np.array([before[0] * scale, before[1] * scale + shift, *edges]).T
        self.lengths[rows] = lengths

    def replace(self, row: int, signal: Signal, scale: float = 1.0, shift: float = 0.0) -> None:
        self.values[row, : len(signal)] = signal
        self.values[row, len(signal) : self.lengths[row]] = 0
        if (len(signal), scale, shift) != (self.lengths[row], 1, 0):
            self.moved(row, len(signal), scale, shift)


class RowDraws:
    """`keyed.Draws` for several rows at once. `notes` is shared by all the transforms of a batch."""

    def __init__(
        self, rows: Indices, keys: NDArray[np.uint64], notes: Notes, place: Place = (), count: int = 0
    ) -> None:
        self.rows = rows
        self._keys = keys
        self._notes = notes
        self._place = place
        self._count = count

    def _next(self) -> NDArray[np.uint64]:
        self._count += 1
        return subkey(self._keys, self._count)

    def uniform(self, low: float = 0.0, high: float = 1.0) -> NDArray[np.float64]:
        return low + (high - low) * fraction(self._next())

    def below(self, counts: Any) -> Indices:
        return (self._next() % np.asarray(counts, np.uint64)).astype(np.int64)

    def note(self, name: str, values: Any) -> None:
        self._notes.append((self._place, name, self.rows, values))

    def where(self, is_kept: NDArray[np.bool_]) -> "RowDraws":
        return RowDraws(self.rows[is_kept], self._keys[is_kept], self._notes, self._place, self._count)

    def for_step(self, number: int, chance: float) -> "RowDraws":
        """Those of a transform in a list, for the rows on which it happens."""
        # The first draw decides whether it happens. A transform that always does skips that draw.
        skipped = 1 if chance == 1 else 0
        draws = RowDraws(self.rows, subkey(self._keys, number), self._notes, (*self._place, number), skipped)
        if chance != 1:
            draws = draws.where(draws.uniform() < chance)
        draws.note("", True)
        return draws

    def each(self) -> Iterator["OneRowDraws"]:
        for row, key in zip(self.rows.tolist(), self._keys.tolist(), strict=True):
            yield OneRowDraws(row, key, self._notes, self._place, self._count)


class OneRowDraws(Draws):
    def __init__(self, row: int, key: int, notes: Notes, place: Place, count: int) -> None:
        super().__init__(key)
        self.row = row
        self._notes = notes
        self._place = place
        self._count = count

    def note(self, name: str, value: Any) -> None:
        self._notes.append((self._place, name, self.row, value))
