"""Where the moments of each example ended up in its row, after windows, crops and transforms."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.batching.base import Indices

Floats = NDArray[np.float64]


class Path(NamedTuple):
    """Sample `i` of what was read is now at `i * scale + shift`, and still there if that is from `begin` to `end`."""

    scale: float
    shift: float
    begin: float
    end: float

    def then(self, scale: float, shift: float, length: int) -> "Path":
        begin, end = (min(max(edge * scale + shift, 0), length) for edge in (self.begin, self.end))
        return Path(self.scale * scale, self.shift * scale + shift, begin, end)


def whole_if_near(values: Any) -> Floats:
    return np.where(np.abs(values - np.rint(values)) < 1e-6, np.rint(values), values)


def count_samples(seconds: Any, rate: Any) -> Indices:
    """Lhotse's rule: halves go away from zero."""
    exact = np.round(seconds * rate, 8)
    return (np.sign(exact) * np.floor(np.abs(exact) + 0.5)).astype(np.int64)


def count_frames(seconds: Any, rate: Any, hop: Any) -> Indices:
    """Lhotse's rule, also for a hop that is not a whole number of samples."""
    return ((np.rint(seconds * rate) + np.where(hop % 1, hop / 2, hop // 2)) // hop).astype(np.int64)


class Timeline(NamedTuple):
    """A value for each row. Times are seconds, and a step is a sample or a frame."""

    scale: Floats
    shift: Floats
    begin: Floats  # the part of the row that shows the example
    end: Floats
    seconds: Floats  # the row's own duration
    rate: Floats
    hop: Floats | None  # samples from one frame to the next; None if the steps are samples
    lengths: NDArray[np.integer]  # steps before the padding
    leads: NDArray[np.integer]  # steps of padding that come first
    width: int

    @classmethod
    def of_audio(
        cls, starts: Floats, paths: Mapping[int, Path], lengths: NDArray[Any], rate: Any, width: int
    ) -> "Timeline":
        """Rows were read from `starts`, and those in `paths` then went through transforms."""
        moves = np.array([paths.get(row, (1, 0, 0, length)) for row, length in enumerate(lengths.tolist())], float)
        scale, (shift, begin, end), seconds = moves[:, 0], moves[:, 1:].T / rate, lengths / rate
        rates, leads = np.full(len(lengths), rate, float), np.zeros_like(lengths)
        return cls(
            scale, shift - starts * scale, begin, np.minimum(end, seconds), seconds, rates, None, lengths, leads, width
        )

    def place(self, row: Indices, starts: Floats, durations: Floats) -> tuple[Floats, Floats]:
        """The starts and durations of stretches of the examples, in the time of their rows."""
        return starts * self.scale[row] + self.shift[row], durations * self.scale[row]

    def shown_span(self) -> tuple[Floats, Floats]:
        """The first and last second of each example that its row shows."""
        return (self.begin - self.shift) / self.scale, (self.end - self.shift) / self.scale

    def shows(self, row: Indices, starts: Floats, durations: Floats) -> NDArray[np.bool_]:
        """Of placed stretches. One that only touches an end is not shown, unless it has no duration."""
        margin = np.where(durations > 0, 1e-8, -1e-8)
        return (starts < self.end[row] - margin) & (starts + durations > self.begin[row] + margin)

    def _count(self, row: Indices, seconds: Floats) -> Indices:
        if self.hop is None:
            return count_samples(seconds, self.rate[row])
        return count_frames(seconds, self.rate[row], self.hop[row])

    def _nearest(self, row: Indices, seconds: Floats) -> Indices:
        steps = seconds * self.rate[row] if self.hop is None else seconds / (self.hop[row] / self.rate[row])
        return np.rint(steps).astype(np.int64)

    def _clamp(self, row: Indices, steps: Indices) -> Indices:
        lengths = self.lengths[row]
        last = np.where(
            self.end[row] < self.seconds[row], np.minimum(self._nearest(row, self.end[row]), lengths), lengths
        )
        return np.clip(steps, self._nearest(row, self.begin[row]), last) + self.leads[row]

    def step_at(self, row: Indices, seconds: Floats) -> Indices:
        return self._clamp(row, self._count(row, seconds))

    def intervals(self, row: Indices, starts: Floats, durations: Floats) -> tuple[Indices, Indices]:
        """First steps and step counts. As in Lhotse, start and duration are rounded separately."""
        first = self._count(row, starts)
        begin, end = self._clamp(row, first), self._clamp(row, first + self._count(row, durations))
        return begin, np.maximum(end - begin, 0)

    def ranges(self, row: Indices, starts: Floats, durations: Floats) -> tuple[Indices, Indices]:
        """First and end steps for masks. As in Lhotse, both ends are rounded."""
        ends = np.round(starts + durations, 8)
        stops = np.where(ends < self.seconds[row], self._nearest(row, ends), self.lengths[row])
        return self._clamp(row, self._nearest(row, starts)), self._clamp(row, stops)
