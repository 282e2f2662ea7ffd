"""Where the instants of stored rows ended up in the rows of a batch, after views, crops and transforms."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.clock.pieces import Floats, Pieces, count_hops, whole_if_near
from grainspeech.store.stores import Indices

_PER_PIECE = ("rows", "scale", "shift", "low", "high", "margin", "heard")
_PER_ROW = ("begin", "end", "seconds", "rate", "lengths", "leads")


def unmoved(lengths: Indices) -> Floats:
    """The movements of rows that no transform has moved: a scale, a shift, and the first and end sample shown."""
    movements = np.zeros((len(lengths), 4))
    movements[:, 0], movements[:, 3] = 1, lengths
    return movements


def count_samples(seconds: Any, rate: Any) -> Indices:
    """Lhotse's rule: halves go away from zero."""
    exact = np.round(seconds * rate, 8)
    return (np.sign(exact) * np.floor(np.abs(exact) + 0.5)).astype(np.int64)


def count_frames(seconds: Any, rate: Any, hop: Any) -> Indices:
    return count_hops(np.rint(seconds * rate), hop)


class Timeline(NamedTuple):
    """A map from the seconds of stored rows to the steps of one array of a batch.

    Times are seconds, and a step is a sample or a frame.
    """

    clock: Pieces  # of the examples, before anything that the field did
    # For each piece that a batch row shows:
    owners: Indices  # that batch row
    rows: Indices  # the stored row
    scale: Floats  # from the stored row's time to the batch row's
    shift: Floats
    low: Floats  # where other pieces end and begin
    high: Floats
    margin: Floats  # by which its ends may be off
    heard: Floats  # (pieces, 2): the seconds of the stored row whose audio it stands for, if those are not its own
    # For each batch row:
    begin: Floats  # the part that shows the example
    end: Floats
    seconds: Floats  # its own duration
    rate: Floats
    hop: Floats | None  # samples from one frame to the next; None if the steps are samples
    lengths: NDArray[np.integer]  # steps before the padding
    leads: NDArray[np.integer]  # steps of padding that come first
    width: int
    channels: tuple[int, ...] | None  # of the stored audio that are heard, or None for all

    @classmethod
    def of_clock(cls, clock: Pieces) -> "Timeline":
        """The timeline of the examples themselves, before any field has changed them."""
        return cls.of_audio(clock, clock, None, clock.lengths, clock.rates, 0)

    @classmethod
    def of_audio(
        cls,
        clock: Pieces,
        read: Pieces,
        moves: Floats | None,
        lengths: NDArray[Any],
        rate: Any,
        width: int,
    ) -> "Timeline":
        """The timeline of audio that was read from the pieces `read`, and has these `lengths` at `rate`.

        `moves` are the `Signals.movements`, if the rows went through transforms after they were read.
        """
        moves = unmoved(lengths) if moves is None else moves
        (shift, begin, end), seconds, owners = moves[:, 1:].T / rate, lengths / rate, read.owners
        scale, shift, read_rates = moves[owners, 0], shift[owners], read.rates[owners]
        ends = read.offsets + read.sizes
        return cls(
            clock,
            owners,
            read.rows,
            scale / read.each_speed,
            shift - (read.starts - read.offsets) / read_rates * scale,
            np.where(read.offsets > 0, read.offsets / read_rates * scale + shift, -np.inf),
            np.where(ends < read.lengths[owners], ends / read_rates * scale + shift, np.inf),
            np.where(read.each_speed == 1, 1e-8, 2 / clock.rates[owners]),
            np.tile([-np.inf, np.inf], (len(owners), 1)),
            begin,
            np.minimum(end, seconds),
            seconds,
            np.full(len(lengths), rate, float),
            None,
            lengths,
            np.zeros_like(lengths),
            width,
            clock.channels,
        )

    @classmethod
    def of_frames(
        cls, clock: Pieces, frames: Pieces, width: int, is_cropped: bool = False, samples: Any = None
    ) -> "Timeline":
        """The timeline of frames that were read as they are.

        `samples` is how long the rows count as, if not as long as their examples.
        """
        hop = whole_if_near(clock.rates / frames.rates)
        steps = {name: getattr(frames, name) * hop[frames.owners] for name in ("starts", "sizes", "offsets")}
        steps["lengths"] = frames.lengths * hop
        read = frames._replace(rates=clock.rates, **steps)
        if samples is None:
            samples = np.minimum(read.lengths, clock.lengths) if is_cropped else clock.lengths
        timeline = cls.of_audio(clock, read, None, samples, clock.rates, width)
        if not is_cropped:
            edges = np.stack([clock.starts, clock.starts + clock.sizes]) * clock.each_speed
            timeline = timeline._replace(heard=(edges / clock.rates[clock.owners]).T)
        return timeline._replace(hop=hop, lengths=frames.lengths, leads=np.zeros_like(frames.lengths))

    @classmethod
    def gather(cls, clock: Pieces, parts: Sequence["Timeline"], places: Sequence[Indices]) -> "Timeline":
        """The timelines of several sets of rows, as one. `places` says where each set's rows go."""
        owners = np.concatenate([where[part.owners] for part, where in zip(parts, places, strict=True)])
        orders = dict.fromkeys(_PER_PIECE, np.argsort(owners, kind="stable"))
        orders |= dict.fromkeys(_PER_ROW, np.argsort(np.concatenate(places)))
        joined = {
            name: np.concatenate([getattr(part, name) for part in parts])[order] for name, order in orders.items()
        }
        return parts[0]._replace(clock=clock, owners=np.sort(owners), **joined)  # type: ignore[arg-type]

    def shown_spans(self) -> tuple[Floats, Floats]:
        """The first and last second of its stored row that each piece shows, and a little more."""
        begins = np.maximum(self.begin[self.owners], self.low)
        ends = np.minimum(self.end[self.owners], self.high)
        return (begins - self.shift) / self.scale - 1e-3, (ends - self.shift) / self.scale + 1e-3

    def heard_spans(self) -> tuple[Floats, Floats]:
        """The first and last second of its stored row that each piece stands for, whatever was rounded to frames."""
        begins = np.maximum(self.begin[self.owners], self.low)
        ends = np.minimum(self.end[self.owners], self.high)
        shown = (np.stack([begins, ends]) - self.shift) / self.scale
        # Rounding keeps a word whose middle is just on the edge between two windows in one of them.
        begins, ends = np.round(np.where(np.isfinite(self.heard.T), self.heard.T, shown), 9)
        return begins, ends

    def place(self, piece: Indices, starts: Floats, durations: Floats) -> tuple[Floats, Floats, NDArray[np.bool_]]:
        """Stretches of stored rows in the time of their batch rows, cut at other pieces, and whether each is shown.

        One that only touches an end is not, unless it has no duration.
        """
        row, low, high = self.owners[piece], self.low[piece], self.high[piece]
        (first, last), slack = self.heard[piece].T, self.margin[piece]
        # Seams are rounded to frames. What goes on right up to one must leave no frame of it out.
        from_seam = np.isfinite(low) & (starts <= first + slack) & (starts + durations > first + slack)
        to_seam = np.isfinite(high) & (starts + durations >= last - slack) & (starts < last - slack)
        starts, durations = starts * self.scale[piece] + self.shift[piece], durations * self.scale[piece]
        margin = np.where(durations > 0, self.margin[piece], -1e-8)
        ends = starts + durations
        is_shown = (starts < np.minimum(self.end[row], high) - margin) & (
            ends > np.maximum(self.begin[row], low) + margin
        )
        cut_starts = np.where(from_seam, low, np.maximum(starts, low))
        cut_ends = np.where(to_seam, high, np.minimum(ends, high))
        durations = np.where((cut_starts != starts) | (cut_ends != ends), cut_ends - cut_starts, durations)
        return cut_starts, durations, is_shown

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
        begin = self._clamp(row, first)
        end = self._clamp(row, first + self._count(row, durations))
        return begin, np.maximum(end - begin, 0)

    def ranges(self, row: Indices, starts: Floats, durations: Floats) -> tuple[Indices, Indices]:
        """First and end steps for masks. As in Lhotse, both ends are rounded."""
        ends = np.round(starts + durations, 8)
        stops = np.where(ends < self.seconds[row], self._nearest(row, ends), self.lengths[row])
        return self._clamp(row, self._nearest(row, starts)), self._clamp(row, stops)
