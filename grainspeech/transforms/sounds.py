"""The corpus that a transform draws its noises or impulse responses from."""

from typing import Any

import numpy as np

from grainspeech.audio.kernels import Excerpts, Indices
from grainspeech.audio.levels import power
from grainspeech.audio.resample import resampled_length
from grainspeech.audio.samples import Signal
from grainspeech.base.buffers import scratch
from grainspeech.base.errors import DamageError, GrainspeechError
from grainspeech.clock.reading import read_converted
from grainspeech.clock.recording import Recording
from grainspeech.corpus.corpus import Corpus, view_of
from grainspeech.store.layout import Table
from grainspeech.transforms.signals import RowDraws

_HELD_BYTES = 256 << 20
_PART_SAMPLES = 1 << 20
# Of a whole recording. The two places are of its greatest sample, and of that once the mean is taken off.
_MEASURES = np.dtype(
    [
        *((name, "<f8") for name in ("power", "mean", "low", "high")),
        *((name, "<i8") for name in ("length", "peak_at", "centred_peak_at")),
    ]
)


class Sounds:
    """At the signal's rate and channel count. Thread-safe."""

    def __init__(self, corpus: Corpus, rate: int, channels: int, user: str) -> None:
        self._view = view_of(corpus)
        self._rate = rate
        self._channels = channels
        if not len(corpus):
            raise GrainspeechError(f"{user} has no examples to draw from: {self._view.history()}.")
        if self._view.time.is_random:
            raise GrainspeechError(f"{user} chooses its own stretch of a recording. Give it the corpus without crop().")
        for have in np.unique(self._view.recordings.order.lengths["channels"]).tolist():
            if not have or (channels != 1 and have not in (1, channels)):
                raise GrainspeechError(
                    f"{user}: {self._view.stores} has audio with {have} channels, and the signal has {channels}."
                )
        self._sizes, self._chances = _weights(corpus, user)
        self._start_afresh()

    def _start_afresh(self) -> None:
        """A recording is measured, and held if all of them can be, when it is first drawn."""
        self._measures = np.zeros(len(self._view), _MEASURES)
        self._is_measured = np.zeros(len(self._view), bool)
        self._held: Signal | None = None
        if self._view.seconds() * self._rate * self._channels * 4 <= _HELD_BYTES:
            self._starts = np.append(0, np.cumsum(self._view.each(self.lengths)))
            self._held = np.empty((self._starts[-1], self._channels), np.float32)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_held": None, "_measures": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ |= state
        self._start_afresh()

    def draw(self, draws: RowDraws) -> Indices:
        if self._chances is None:
            indices = draws.below(len(self._view))
        else:
            ends = np.cumsum(self._chances)
            sizes = np.array(self._sizes)
            parts = np.searchsorted(ends, draws.uniform() * ends[-1], side="right")
            indices = (np.cumsum(sizes) - sizes)[parts] + draws.below(sizes[parts])
        draws.note("index", indices)
        return indices

    def lengths(self, indices: Indices) -> Indices:
        clock = self._view.preview(indices)
        return resampled_length(clock.lengths, clock.rates, self._rate)

    def _read(self, index: int, start: int, samples: int) -> Signal:
        try:
            return Recording(self._view.preview(np.array([index])), self._rate, self._channels).read(start, samples)
        except DamageError as error:  # not the row's own damage, so it must not be skipped as such
            raise self._view.named(error, index) from None

    def measure(self, indices: Indices) -> Table:
        for index in set(indices[~self._is_measured[indices]].tolist()):
            self._measures[index] = self._measure(index)
            self._is_measured[index] = True
        return self._measures[indices]

    def _measure(self, index: int) -> tuple[float, ...]:
        length = int(self.lengths(np.array([index]))[0])
        squares = 0.0
        total = 0.0
        extremes = []
        for start in range(0, length, _PART_SAMPLES):
            part = self._read(index, start, _PART_SAMPLES)
            if self._held is not None:
                self._held[self._starts[index] + start :][: len(part)] = part
            squares = squares + power(part).mean() * len(part)
            total = total + part.mean(dtype=float) * len(part)
            places = part.argmin(), part.argmax()
            extremes += [(start + int(place) // self._channels, float(part.flat[place])) for place in places]
        (places, values) = np.array(sorted(extremes)).T
        mean = total / length
        peaks = places[np.abs(values).argmax()], places[np.abs(values - mean).argmax()]
        return squares / length, mean, values.min(), values.max(), length, *peaks

    def excerpts(self, indices: Indices, starts: Indices, lengths: Indices) -> Excerpts:
        """A resampled part differs from a slice of the whole in its last bits. So that the order of the threads
        cannot show, which of the two is given never depends on what happens to be held."""
        if self._held is not None:
            self.measure(indices)
            return Excerpts(self._held, self._starts[indices] + starts, lengths)
        values = scratch((len(indices), width := int(lengths.max(initial=1)), self._channels))
        if not self._read_together(indices, starts, lengths, values):
            for row, excerpt in zip(values, np.stack([indices, starts, lengths], axis=1).tolist(), strict=True):
                row[: excerpt[2]] = self._read(*excerpt)
        return Excerpts(values.reshape(-1, self._channels), np.arange(len(indices)) * width, lengths)

    def _read_together(self, indices: Indices, starts: Indices, lengths: Indices, values: Any) -> bool:
        if not len(indices) or ((clock := self._view.preview(indices)).rates != self._rate).any():
            return False
        try:
            read_converted(clock.part(starts, lengths), values, None, self._channels, is_read_next=True)
        except DamageError:  # reading them one by one says which
            return False
        return True


def _weights(corpus: Corpus, user: str) -> tuple[list[int], tuple[float, ...] | None]:
    """The sizes of a Mix's parts and their chances, or no chances if every example is as likely."""
    view = view_of(corpus)
    weighting = view.weighting
    if not weighting:
        return [len(view)], None
    chances = weighting.chances[0]
    if len(set(weighting.chances.values())) > 1:
        raise GrainspeechError(f"{user} cannot follow a Mix's schedule: its draws are keyed by example, not by step.")
    if not any(chances):
        raise GrainspeechError(f"{user}: every corpus of its Mix that has a weight has no examples to draw from.")
    sizes = list(map(len, weighting.parts))
    return sizes, None if np.allclose(chances, np.divide(sizes, len(view)), atol=0) else chances
