"""One example's audio, read a part at a time, so that memory does not grow with its length."""

from collections.abc import Iterator

import numpy as np

from grainspeech.audio.resample import fit_length, resample, resample_within, resampled_length, source_range
from grainspeech.audio.samples import Signal, adapt_channels
from grainspeech.clock.pieces import Pieces
from grainspeech.clock.reading import signals

_PART_SAMPLES = 1 << 20


class Recording:
    """One example's audio, at any rate and channels, that is read a part at a time.

    `len` and all positions are in samples at `rate`, which by default is the stored one.
    """

    def __init__(self, audio: Pieces, rate: int | None = None, channels: int | tuple[int, ...] | None = None) -> None:
        self._audio, self._channels = audio, channels
        self.stored_rate = int(audio.rates[0])
        self.stored_channels = int(audio.widths[0])
        self.rate = rate or self.stored_rate
        self._length = int(resampled_length(np.int64(audio.lengths[0]), self.stored_rate, self.rate))

    def __len__(self) -> int:
        return self._length

    def _stored(self, start: int, stop: int) -> Signal:
        return adapt_channels(next(signals(self._audio.part(start, stop - start)))[1], self._channels)

    def read(self, start: int = 0, samples: int | None = None, clip: bool = False) -> Signal:
        """float32 (samples, channels), up to the end at most. `clip` takes off what resampling overshoots by."""
        stop = len(self) if samples is None else min(start + samples, len(self))
        if self.rate == self.stored_rate:
            return self._stored(start, stop)
        first, last, skipped = source_range(self.stored_rate, self.rate, start, stop - start)
        resampled = (resample_within if clip else resample)(self._stored(first, last), self.stored_rate, self.rate)
        return fit_length(resampled[skipped:], stop - start)

    def parts(self) -> Iterator[Signal]:
        return (self.read(start, _PART_SAMPLES) for start in range(0, len(self), _PART_SAMPLES))
