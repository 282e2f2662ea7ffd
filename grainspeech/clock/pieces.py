"""Where in storage the steps of some examples lie. Views rewrite pieces, and fields only read them.

A *step* is a sample or a frame. A *piece* is consecutive steps of one stored row, played at one speed, at one place in
an example. An example's *clock* is the pieces of its main audio. `on` carries the clock over to any other stream, so
whatever runs along time moves together.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.store.layout import AUDIO, Table
from grainspeech.store.stores import Indices, Stores

Floats = NDArray[np.float64]
_PER_PIECE = ("rows", "spans", "starts", "sizes", "offsets", "speeds", "scaling")


def whole_if_near(values: Any) -> Floats:
    return np.where(np.abs(values - np.rint(values)) < 1e-6, np.rint(values), values)


def count_hops(samples: Any, hop: Any) -> Indices:
    """Frames in so many samples by Lhotse's rule, also for a hop that is not a whole number."""
    return ((samples + np.where(hop % 1, hop / 2, hop // 2)) // hop).astype(np.int64)


def played(steps: Any, speed: Any) -> Indices:
    """How many steps they become at a speed, rounded as in Lhotse."""
    return np.floor(steps / speed + 0.5).astype(np.int64)


class Pieces(NamedTuple):
    """The stretches of stored rows that make up some examples, in one stream.

    Every example has at least one piece. Pieces are in the order of their examples, and of time.
    """

    stores: Stores
    stream: str
    is_whole: bool  # whether each example is one stored row as it is
    # For each example:
    lengths: Indices
    rates: Floats  # steps a second
    # For each piece:
    owners: Indices  # its example
    rows: Indices
    spans: Table  # of the whole stored row
    starts: Indices  # in the row as played. What lies outside the row is silence
    sizes: Indices
    offsets: Indices  # in the example
    speeds: Floats | None = None  # None if all are 1
    scaling: NDArray[np.float32] | None = None  # (pieces, 2): subtract the first, then multiply by the second
    channels: tuple[int, ...] | None = None  # of the main audio, whose supervisions count. None for all

    @classmethod
    def whole(cls, stores: Stores, rows: Indices, stream: str = AUDIO, spans: Table | None = None) -> "Pieces":
        spans = stores.spans(rows, stream) if spans is None else spans
        frames = spans["frames"]
        zeros = np.zeros(len(rows), np.int64)
        return cls(stores, stream, True, frames, spans["rate"], np.arange(len(rows)), rows, spans, zeros, frames, zeros)

    @classmethod
    def gather(cls, parts: Sequence["Pieces"], places: Sequence[Indices]) -> "Pieces":
        """The pieces of several sets of examples of one `stores`. `places` says where each set's examples go."""
        owners = np.concatenate([where[part.owners] for part, where in zip(parts, places, strict=True)])
        order = np.argsort(owners, kind="stable")
        example_order = np.argsort(np.concatenate(places))
        if any(part.speeds is not None for part in parts):
            parts = [part._replace(speeds=part.each_speed) for part in parts]
        if any(part.scaling is not None for part in parts):
            unscaled = [np.tile(np.array([0, 1], np.float32), (len(part.rows), 1)) for part in parts]
            parts = [
                part._replace(scaling=neutral) if part.scaling is None else part
                for part, neutral in zip(parts, unscaled, strict=True)
            ]
        joined = {
            name: np.concatenate([getattr(part, name) for part in parts])[
                order if name in _PER_PIECE else example_order
            ]
            for name in (*_PER_PIECE, "lengths", "rates")
            if getattr(parts[0], name) is not None
        }
        return parts[0]._replace(is_whole=False, owners=owners[order], **joined)  # type: ignore[arg-type]

    @property
    def is_single(self) -> bool:
        """Whether each example is one piece."""
        return len(self.owners) == len(self.lengths)

    @property
    def firsts(self) -> Indices:
        """Each example's first piece."""
        return self.owners if self.is_single else np.searchsorted(self.owners, np.arange(len(self.lengths)))

    @property
    def is_last(self) -> NDArray[np.bool_]:
        return np.diff(self.owners, append=len(self.lengths)) > 0

    @property
    def widths(self) -> Indices:
        """Each example's channels, or values in a frame."""
        return self.spans["width"][self.firsts]

    @property
    def each_speed(self) -> Floats:
        return np.ones(len(self.rows)) if self.speeds is None else self.speeds

    @property
    def totals(self) -> Indices:
        """The steps of each piece's whole row, as played."""
        return self.spans["frames"] if self.speeds is None else played(self.spans["frames"], self.speeds)

    def _only(self, kept: Any) -> "Pieces":
        names = [name for name in ("owners", *_PER_PIECE) if getattr(self, name) is not None]
        return self._replace(**{name: getattr(self, name)[kept] for name in names})

    def examples(self, places: Indices) -> "Pieces":
        """Some of the examples, in the same order."""
        some = self._only(np.isin(self.owners, places))
        owners = np.searchsorted(places, some.owners)
        return some._replace(owners=owners, lengths=self.lengths[places], rates=self.rates[places])

    def cut(self, starts: Indices, lengths: Indices) -> "Pieces":
        """A stretch of each example. What lies outside the example is silence."""
        if self.is_whole:
            return self._replace(is_whole=False, lengths=lengths, starts=starts, sizes=lengths)
        begins, limits = self.offsets - starts[self.owners], lengths[self.owners]
        # Where silence lies beyond a piece anyway, the piece reaches to the example's end.
        is_first = np.diff(self.owners, prepend=-1) > 0
        offsets = np.where(is_first & (self.starts <= 0), 0, np.clip(begins, 0, limits))
        is_open = self.is_last & (self.starts + self.sizes >= self.totals)
        sizes = np.where(is_open, limits, np.clip(begins + self.sizes, 0, limits)) - offsets
        pieces = self._replace(lengths=lengths, starts=self.starts + offsets - begins, sizes=sizes, offsets=offsets)
        if self.is_single:
            return pieces
        has_none = np.bincount(self.owners, sizes > 0, len(lengths)) == 0
        return pieces._only((sizes > 0) | (is_first & has_none[self.owners]))

    def part(self, starts: Any, lengths: Any) -> "Pieces":
        """A stretch of each example, as from `cut`, that stops at the example's end."""
        starts = starts + np.zeros_like(self.lengths)
        return self.cut(starts, np.maximum(np.minimum(lengths, self.lengths - starts), 0))

    def at_speed(self, factor: float) -> "Pieces":
        """The same examples, played `factor` times as fast."""
        offsets = played(self.offsets, factor)
        lengths = np.maximum(played(self.lengths, factor), 1)
        ends = self.offsets + self.sizes
        sizes = np.where(ends == self.lengths[self.owners], lengths[self.owners], played(ends, factor)) - offsets
        starts = played(self.starts, factor)
        speeds = self.each_speed * factor
        return self._replace(
            is_whole=False, lengths=lengths, starts=starts, sizes=sizes, offsets=offsets, speeds=speeds
        )

    def joined(self, counts: Indices) -> "Pieces":
        """The same pieces, with each run of so many examples as one example, end to end."""
        firsts = np.cumsum(counts) - counts
        before = np.cumsum(self.lengths) - self.lengths
        runs = np.repeat(np.arange(len(counts)), counts)
        return self._replace(
            is_whole=False,
            lengths=np.add.reduceat(self.lengths, firsts),
            rates=self.rates[firsts],
            owners=runs[self.owners],
            offsets=self.offsets + (before - before[firsts][runs])[self.owners],
        )

    def on(self, stream: str, spans: Table | None = None) -> "Pieces":
        """The same instants in another stream, to the nearest step. `spans` stands in for a stream that is no array."""
        if stream == self.stream:
            return self
        spans = self.stores.spans(self.rows, stream) if spans is None else spans
        if self.is_whole:
            return Pieces.whole(self.stores, self.rows, stream, spans)
        piece_hops = whole_if_near(self.rates[self.owners] / spans["rate"])
        rates = spans["rate"][self.firsts]
        hops = piece_hops[self.firsts]
        # Seams are rounded on the example's own grid, so errors do not add up along it.
        offsets, ends = (count_hops(at, hops[self.owners]) for at in (self.offsets, self.offsets + self.sizes))
        starts = count_hops(self.starts + (offsets * hops[self.owners] - self.offsets), piece_hops)
        starts = np.where(self.starts >= 0, np.maximum(starts, 0), starts)
        steps = {
            "starts": starts,
            "offsets": offsets,
            "sizes": ends - offsets,
            "lengths": count_hops(self.lengths, hops),
        }
        pieces = self._carried_to(stream, spans, rates, steps)
        return pieces if stream in self.stores.recordings else self._keeping_whole_rows(pieces)

    def finer(self, stream: str, ratio: int) -> "Pieces":
        """Exactly the same steps, in a stream that has `ratio` of its own for each."""
        steps = {name: getattr(self, name) * ratio for name in ("starts", "offsets", "sizes", "lengths")}
        pieces = self._carried_to(stream, self.stores.spans(self.rows, stream), self.rates * ratio, steps)
        return self._keeping_whole_rows(pieces)

    @property
    def is_whole_row(self) -> NDArray[np.bool_]:
        """Whether each piece is all of its example, and is a whole stored row as it is."""
        frames = self.spans["frames"]
        is_whole = (self.starts == 0) & (self.sizes == frames) & (self.lengths[self.owners] == frames)
        return is_whole if self.speeds is None else is_whole & (self.speeds == 1)

    def _keeping_whole_rows(self, other: "Pieces") -> "Pieces":
        """The pieces of another stream, with all its frames wherever an example is a whole stored row.

        An array may have a frame more than fits its audio. An example that no view has changed keeps that too.
        """
        is_whole = self.is_whole_row
        if is_whole.any():
            other.sizes[is_whole] = other.lengths[self.owners[is_whole]] = other.spans["frames"][is_whole]
        return other

    def _carried_to(self, stream: str, spans: Table, rates: Floats, steps: dict[str, Any]) -> "Pieces":
        """These pieces in another stream, at the given steps.

        The other stream may end a little early, and then so does an example that ends with it.
        """
        pieces = self._replace(stream=stream, spans=spans, rates=rates, scaling=None, **steps)
        can_end = self.is_last & (self.offsets + self.sizes == self.lengths[self.owners])
        can_end &= self.starts + self.sizes <= self.totals
        pieces.sizes[can_end] = np.clip(pieces.totals - pieces.starts, 0, pieces.sizes)[can_end]
        pieces.lengths[self.owners[can_end]] = (pieces.offsets + pieces.sizes)[can_end]
        return pieces

    def source_steps(self) -> tuple[Indices, Indices, Indices]:
        """For every step that shows something: its piece, its place in the example, and the nearest stored step.

        A piece that others follow repeats its last step if it runs out, so that no hole is left.
        """
        pieces = np.repeat(np.arange(len(self.sizes)), self.sizes)
        within = np.arange(len(pieces)) - (np.cumsum(self.sizes) - self.sizes)[pieces]
        steps = self.starts[pieces] + within
        is_shown = (steps >= 0) & ((steps < self.totals[pieces]) | ~self.is_last[pieces])
        is_shown &= self.spans["frames"][pieces] > 0
        sources = np.minimum(
            ((steps + 0.5) * self.each_speed[pieces]).astype(np.int64), self.spans["frames"][pieces] - 1
        )
        return pieces[is_shown], (self.offsets[pieces] + within)[is_shown], sources[is_shown]
