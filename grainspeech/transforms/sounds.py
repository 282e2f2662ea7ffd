"""The corpus that a transform draws its noises or impulse responses from."""

from typing import Any

import numpy as np

from grainspeech.audio.levels import power, to_decibels
from grainspeech.audio.samples import Signal
from grainspeech.corpus.corpus import Corpus, view_of
from grainspeech.corpus.mix import MixView
from grainspeech.corpus.recording import Recording
from grainspeech.errors import DamageError, GrainspeechError
from grainspeech.keyed import Draws

_HELD_BYTES = 256 << 20
_PART_SAMPLES = 1 << 20


class Sounds:
    """At the signal's rate and channel count. Thread-safe."""

    def __init__(self, corpus: Corpus, rate: int, channels: int, user: str) -> None:
        self._view, self._rate, self._channels = view_of(corpus), rate, channels
        if not len(corpus):
            raise GrainspeechError(f"{user} has no examples to draw from: {self._view.history()}.")
        if self._view.is_random:
            raise GrainspeechError(f"{user} chooses its own stretch of a recording. Give it the corpus without crop().")
        for have in np.unique(self._view.recordings.lengths["channels"]).tolist():
            if not have or (channels != 1 and have not in (1, channels)):
                raise GrainspeechError(
                    f"{user}: {self._view.stores} has audio with {have} channels, and the signal has {channels}."
                )
        self._sizes, self._chances = _weights(corpus, user)
        self._is_all_held = self._view.seconds() * rate * channels * 4 <= _HELD_BYTES
        self._levels: dict[int, tuple[int, float]] = {}
        self._held: dict[int, Signal] = {}
        self._held_bytes = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_held": {}, "_held_bytes": 0}

    def draw(self, draws: Draws) -> int:
        if self._chances is None:
            return draws.below(len(self._view))
        ends = np.cumsum(self._chances)
        part = int(np.searchsorted(ends, draws.uniform() * ends[-1], side="right"))
        return sum(self._sizes[:part]) + draws.below(self._sizes[part])

    def _recording(self, index: int) -> Recording:
        return Recording(self._view.preview(np.array([index])), self._rate, self._channels)

    def _read(self, index: int, start: int = 0, samples: int | None = None) -> Signal:
        try:
            return self._recording(index).read(start, samples)
        except DamageError as error:  # not the row's own damage, so it must not be skipped as such
            raise self._view.named(error, index) from None

    def whole(self, index: int) -> Signal:
        """Not to be written to. The first ones are kept, up to a budget."""
        if (signal := self._held.get(index)) is None:
            signal = self._read(index)
            if self._held_bytes + signal.nbytes <= _HELD_BYTES:
                self._held[index] = signal
                self._held_bytes += signal.nbytes
        return signal

    def measure(self, index: int) -> tuple[int, float]:
        """The length and level of a whole recording."""
        if index not in self._levels:
            length = len(self._recording(index))
            parts = (self.part(index, start, _PART_SAMPLES) for start in range(0, length, _PART_SAMPLES))
            self._levels[index] = length, to_decibels(sum(power(part).mean() * (len(part) / length) for part in parts))
        return self._levels[index]

    def part(self, index: int, start: int, samples: int) -> Signal:
        """A resampled part differs from a slice of the whole in its last bits. So that the order of the threads
        cannot show, which of the two is given never depends on what happens to be held."""
        if self._is_all_held:
            return self.whole(index)[start : start + samples]
        return self._read(index, start, samples)


def _weights(corpus: Corpus, user: str) -> tuple[list[int], tuple[float, ...] | None]:
    """The sizes of a Mix's parts and their chances, or no chances if every example is as likely."""
    view = view_of(corpus)
    if not isinstance(view, MixView):
        return [len(view)], None
    if len(set(view.chances.values())) > 1:
        raise GrainspeechError(f"{user} cannot follow a Mix's schedule: its draws are keyed by example, not by step.")
    if not any(view.chances[0]):
        raise GrainspeechError(f"{user}: every corpus of its Mix that has a weight has no examples to draw from.")
    sizes = list(map(len, view.parts))
    return sizes, None if np.allclose(view.chances[0], np.divide(sizes, len(view)), atol=0) else view.chances[0]
