"""The `Durations` field. It is written on public names only."""

import dataclasses
import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import numpy as np
import pydantic
from numpy.typing import NDArray

import grainspeech as gs

Indices = NDArray[np.int64]
_REPORTED_GAP = 0.1  # seconds
_AT_ONCE = 1 << 12  # examples


@dataclasses.dataclass(frozen=True)
class Durations(gs.Field):
    """`dur`, int32 (rows, symbols): each symbol's ticks, which sum to exactly the length of the `Aligned` arrays.

    Ticks that are missing are shared between the first and the last symbol, and those of the stride go to the last,
    which also gives up any excess. A gap above 0.1 s is reported in a warning.

    Args:
      array: Holds the seconds of each symbol of the loader's `Phonemes` or `Tokens`.
      tick: In seconds; a frame must be a whole number of them. None makes it a frame.
      tolerance: The greatest gap, in seconds. More is an error.

    >>> fields = [gs.tts.Phonemes(), gs.Aligned(["mel"]), gs.tts.Durations()]
    >>> gs.Loader(gs.Corpus("corpora/voice"), gs.Fixed(1), fields).batches[0]["dur"].tolist()
    [[40, 60, 100]]
    """

    array: Annotated[str, pydantic.Field(min_length=1)] = "dur"
    _: dataclasses.KW_ONLY
    tick: Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)] | None = 0.01
    tolerance: Annotated[float, pydantic.Field(ge=0)] = 0.5

    @property
    def key(self) -> str:
        return self.array

    def bind(self, examples: gs.Examples) -> "_BoundDurations":
        return _BoundDurations(self, examples)


class StoredSeconds:
    """The durations of every stored example, read once and then kept in the cache."""

    def __init__(self, examples: gs.Examples, name: str) -> None:
        self.array = array = examples.array(name)
        if array.frame_shape:
            raise gs.GrainspeechError(f"{array.describe(0)} must have one number for each symbol.")
        self.counts = np.maximum(array.stored_lengths(np.arange(len(examples.stored))), 0)
        self._firsts = np.cumsum(self.counts) - self.counts

        def read() -> Iterator[Any]:
            present = np.flatnonzero(self.counts)
            for some in np.split(present, range(_AT_ONCE, len(present), _AT_ONCE)) if len(present) else ():
                yield np.concatenate(array.read_stored(some, 0, self.counts[some], np.float64))

        self._seconds = examples.cached(f"durations {array.checksum}", np.float64, read)

    def of(self, stored: Indices) -> tuple[Indices, Indices, NDArray[np.float64]]:
        """Every symbol of these examples: which of them it is in, its place there, and its seconds."""
        counts = self.counts[stored]
        owners = np.repeat(np.arange(len(stored)), counts)
        places = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
        return owners, places, self._seconds[self._firsts[stored][owners] + places]


class _BoundDurations:
    def __init__(self, field: Durations, examples: gs.Examples) -> None:
        self._field = field
        self._examples = examples
        self._seconds = StoredSeconds(examples, field.array)
        self.checksum = self._seconds.array.checksum

    def specs(self, examples: gs.Examples) -> Mapping[str, gs.Spec]:
        measured = {name: examples.maker_of(name) for name, spec in examples.specs.items() if spec.lengths}
        texts = [name for name, maker in measured.items() if hasattr(maker, "symbol_counts")]
        framed = [name for name, maker in measured.items() if hasattr(maker, "ratios")]
        if len(texts) != 1 or len(framed) != 1:
            raise gs.GrainspeechError(
                "Durations needs one Aligned field that has no crop, and one Phonemes or Tokens field."
            )
        self._text = measured[texts[0]]
        self._frames = examples.array(framed[0])
        frame_rate = measured[framed[0]].frame_rate
        self._tick = self._field.tick or 1 / frame_rate
        self._per_frame = round(1 / (frame_rate * self._tick))
        if not math.isclose(self._per_frame * frame_rate * self._tick, 1, rel_tol=1e-6):
            raise gs.GrainspeechError(
                f"Durations: a frame is not a whole number of ticks of {self._tick:g} s. Pass tick=None."
            )
        large = np.concatenate([self._check(indices) for indices in examples.chunks()])
        if len(large):
            warnings.warn(
                f"The durations of {len(large):,} examples are more than {_REPORTED_GAP} s off their frames, and were "
                f"stretched or cut at the ends. The first: {self._seconds.array.describe(large[0])}.",
                stacklevel=1,
            )
        return {self._field.key: gs.Spec((None,), np.int32, like=texts[0])}

    def _fit(self, stored: Indices) -> tuple[Indices, Indices, Indices, Indices]:
        """Each symbol's example, place and ticks before the stride is made up; and each example's gap."""
        owners, places, seconds = self._seconds.of(stored)
        ticks = np.rint(seconds / self._tick).astype(np.int64)
        counts = self._seconds.counts[stored]
        firsts = np.cumsum(counts) - counts
        gaps = self._frames.stored_lengths(stored) * self._per_frame - np.add.reduceat(ticks, firsts)
        ticks[firsts] += np.maximum(gaps, 0) // 2
        spoken = np.maximum.reduceat(places * (ticks > 0), firsts)  # a closing mark has no ticks to give up
        ticks[firsts + np.where(gaps < 0, spoken, counts - 1)] += gaps - np.maximum(gaps, 0) // 2
        return owners, places, ticks, gaps

    def _check(self, indices: Indices) -> Indices:
        """Returns the stored examples that have a large gap."""
        stored = self._examples.stored_indices(indices)
        describe = self._seconds.array.describe
        counts = self._seconds.counts[stored]
        symbols = self._text.symbol_counts(indices)
        if (is_bad := (counts != symbols) | (counts == 0)).any():
            bad = is_bad.argmax()
            raise gs.GrainspeechError(
                f"{describe(stored[bad])} has {counts[bad]} durations for {symbols[bad]} symbols."
            )
        owners, _, ticks, gaps = self._fit(stored)
        if (is_bad := np.abs(gaps) * self._tick > self._field.tolerance + 1e-9).any() or (ticks < 0).any():
            bad = is_bad.argmax() if is_bad.any() else owners[(ticks < 0).argmax()]
            cause = "beyond the tolerance" if is_bad.any() else "so a duration would be negative"
            raise gs.GrainspeechError(
                f"{describe(stored[bad])} is {abs(gaps[bad]) * self._tick:g} s "
                f"{'shorter' if gaps[bad] > 0 else 'longer'} than its frames, {cause}. "
                "Align it again, or filter it out."
            )
        return stored[np.abs(gaps) * self._tick > _REPORTED_GAP + 1e-9]

    def load(self, rows: gs.Rows) -> Mapping[str, Any]:
        stored = self._examples.stored_indices(rows.indices)
        owners, places, ticks, _ = self._fit(stored)
        added_frames = rows.output(f"{self._frames.name}_lengths") - self._frames.stored_lengths(stored)
        ticks[np.cumsum(self._seconds.counts[stored]) - 1] += added_frames * self._per_frame
        durations = np.zeros((len(rows), rows.width(self._field.key)), np.int32)
        durations[owners, self._text.places(places)] = ticks
        return {self._field.key: durations}
