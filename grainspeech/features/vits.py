"""The spectrograms of VITS and HiFi-GAN."""

import dataclasses
import functools
from typing import Any

import numpy as np

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.options import Count, NonNegative, Positive
from grainspeech.features.base import Framing, FrontEnd, mirror
from grainspeech.features.filters import Matrix, check_band, periodic_hann, slaney_filters
from grainspeech.features.ops import Array, Ops, Projection


@dataclasses.dataclass(frozen=True, kw_only=True)
class VitsSpectrogram(FrontEnd):
    """Linear magnitudes, or with `mels` their log mel, padded with 0. Frame t belongs to the t-th hop of samples.

    >>> features = gs.Features(gs.features.VitsSpectrogram())
    >>> gs.Loader(corpus.crop(0.5), gs.Fixed(4), [features]).batches[0]["features"].shape
    (4, 43, 513)
    """

    sample_rate: Count = 22050
    n_fft: Count = 1024
    hop_length: Count = 256
    win_length: Count | None = None
    mels: Count | None = None
    fmin: NonNegative = 0
    fmax: Positive | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_band(self.fmin, self.fmax or self.sample_rate / 2, self.sample_rate, self.describe())
        if max(self.win_length or 0, self.hop_length) > self.n_fft:
            raise GrainspeechError(f"{self.describe()}: n_fft cannot be shorter than the window or the hop.")
        self._build_tables()

    @property
    def framing(self) -> Framing:
        return Framing(self.sample_rate, self.n_fft, self.hop_length, self.mels or self.n_fft // 2 + 1)

    @property
    def padding(self) -> float:
        return 0.0

    @functools.cached_property
    def _window(self) -> Matrix:
        spare = self.n_fft - (self.win_length or self.n_fft)
        return np.pad(periodic_hann(self.n_fft - spare), (spare // 2, spare - spare // 2))

    @functools.cached_property
    def _filters(self) -> Projection | None:
        rate, size, _, bins = self.framing
        return slaney_filters(rate, size, bins, self.fmin, self.fmax or rate / 2) if self.mels else None

    def count(self, samples: Any) -> Any:
        return samples // self.hop_length

    def _extend(self, ops: Ops, audio: Array, lengths: Array) -> Array:
        return mirror(ops, audio, lengths, (self.n_fft - self.hop_length) // 2, self.n_fft, repeat_edge=False)

    def _bins(self, ops: Ops, signal: Array) -> Array:
        _, size, hop, _ = self.framing
        magnitudes = ops.xp.sqrt(ops.power(ops.frames(signal, size, hop), self._window, size) + 1e-6)
        if self._filters is None:
            return magnitudes
        mel = ops.project(magnitudes, self._filters)
        return ops.xp.log(ops.xp.clip(mel, 1e-5, None))
