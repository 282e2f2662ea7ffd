"""One example's audio, read a part at a time, so that memory does not grow with its length."""

from collections.abc import Iterator

import numpy as np

from grainspeech.audio.resample import resample_part, resampled_length
from grainspeech.audio.samples import Signal, adapt_channels
from grainspeech.corpus.views import View

_PART_SAMPLES = 1 << 20


class Recording:
    """`len` and all positions are in samples at `rate`, which by default is the stored one."""

    def __init__(
        self, view: View, index: int, rate: int | None = None, channels: int | tuple[int, ...] | None = None
    ) -> None:
        self._audio, self._channels = view.stretches(np.array([index])), channels
        self.stored_rate, self.stored_channels = int(self._audio.spans["rate"][0]), int(self._audio.spans["width"][0])
        self.rate = rate or self.stored_rate

    def __len__(self) -> int:
        return int(resampled_length(self._audio.lengths[0], self.stored_rate, self.rate))

    def _stored(self, start: int, samples: int) -> Signal:
        return adapt_channels(self._audio.part(start, samples).signal(), self._channels)

    def read(self, start: int = 0, samples: int | None = None, clip: bool = False) -> Signal:
        """float32 (samples, channels), up to the end at most. `clip` takes off what resampling overshoots by."""
        stop = len(self) if samples is None else min(start + samples, len(self))
        return resample_part(self._stored, self.stored_rate, self.rate, start, stop - start, clip)

    def parts(self) -> Iterator[Signal]:
        return (self.read(start, _PART_SAMPLES) for start in range(0, len(self), _PART_SAMPLES))
