"""The log-mel front ends of NeMo and of Whisper."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.options import Count, Natural, NonNegative, Positive
from grainspeech.features.base import Framing, FrontEnd, mirror, pad_frames, silence_padding
from grainspeech.features.filter_banks import FilterBanks
from grainspeech.features.filters import Matrix, check_band, periodic_hann, slaney_filters
from grainspeech.features.normalize import moments
from grainspeech.features.ops import Array, Ops

_WINDOWS = {"hann": np.hanning, "hamming": np.hamming, "blackman": np.blackman, "bartlett": np.bartlett}


@dataclasses.dataclass(frozen=True, kw_only=True)
class NemoLogMel(FrontEnd):
    """NeMo's `AudioToMelSpectrogramPreprocessor`, with its options, but as (rows, frames, bins).

    It dithers only when it is given seeds, as NeMo does only in training. `exact_pad` keeps every sample.

    >>> features = gs.Features(gs.features.NemoLogMel(features=80))
    >>> gs.Loader(corpus.crop(0.5), gs.Fixed(4), [features]).batches[0]["features"].shape
    (4, 64, 80)
    """

    sample_rate: Count = 16000
    window_size: Positive | None = 0.02
    window_stride: Positive | None = 0.01
    n_window_size: Count | None = None
    n_window_stride: Count | None = None
    n_fft: Count | None = None
    window: Literal["hann", "hamming", "blackman", "bartlett"] = "hann"
    dither: NonNegative = 1e-5
    preemph: NonNegative | None = 0.97
    exact_pad: bool = False
    mag_power: Positive = 2.0
    features: Count = 64
    lowfreq: NonNegative = 0
    highfreq: Positive | None = None
    mel_norm: Literal["slaney"] | None = "slaney"
    log: bool = True
    log_zero_guard_type: Literal["add", "clamp"] = "add"
    log_zero_guard_value: Positive = 2.0**-24
    normalize: Literal["per_feature", "all_features"] | None = "per_feature"
    pad_value: float = 0.0
    pad_to: Natural = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        check_band(self.lowfreq, self.highfreq or self.sample_rate / 2, self.sample_rate, self.describe())
        if not max(self._span, self.framing.hop * self.exact_pad) <= self.framing.size:
            raise GrainspeechError(f"{self.describe()}: n_fft cannot be shorter than the window.")
        self._build_tables()

    @property
    def _span(self) -> int:
        return self.n_window_size or math.floor((self.window_size or 0) * self.sample_rate)

    @functools.cached_property
    def framing(self) -> Framing:
        hop = self.n_window_stride or math.floor((self.window_stride or 0) * self.sample_rate)
        return Framing(self.sample_rate, self.n_fft or 1 << max(self._span - 1, 0).bit_length(), hop, self.features)

    @functools.cached_property
    def _window(self) -> Matrix:
        spare = self.framing.size - self._span
        return np.pad(_WINDOWS[self.window](self._span), (spare // 2, spare - spare // 2)).astype(np.float32)

    @property
    def padding(self) -> float:
        return self.pad_value

    def count(self, samples: Any) -> Any:
        return samples // self.framing.hop

    def width(self, samples: Any) -> Any:
        frames = self.count(samples) + (0 if self.exact_pad else 1)
        multiple = self.pad_to or 1
        return -(-frames // multiple) * multiple

    def _noise_level(self, has_seeds: bool) -> float:
        return self.dither if has_seeds else 0.0

    def _extend(self, ops: Ops, audio: Array, lengths: Array) -> Array:
        _, size, hop, _ = self.framing
        before = (size - hop * self.exact_pad) // 2
        if self.preemph:
            audio = ops.xp.concatenate([audio[:, :1], audio[:, 1:] - self.preemph * audio[:, :-1]], axis=1)
        return ops.widen(silence_padding(ops, audio, lengths), before, 0)

    @functools.cached_property
    def _banks(self) -> FilterBanks:
        rate, size, hop, bins = self.framing
        filters = slaney_filters(rate, size, bins, self.lowfreq, self.highfreq or rate / 2, bool(self.mel_norm))
        return FilterBanks(self._window, hop, size, filters, self.mag_power)

    def _bins(self, ops: Ops, signal: Array) -> Array:
        mel = self._banks(ops, signal)
        if not self.log:
            return mel
        guard = self.log_zero_guard_value
        return ops.xp.log(mel + guard if self.log_zero_guard_type == "add" else ops.xp.clip(mel, guard, None))

    def _finish(self, ops: Ops, values: Array, lengths: Array, width: int) -> Array:
        counts = self.count(lengths)
        if self.normalize:
            mean, variance = moments(ops, values, counts, self.normalize == "per_feature", correction=1)
            values = (values - mean) / (ops.xp.sqrt(variance) + 1e-5)
        return pad_frames(ops, values, counts, width, self.pad_value)

    def _finish_parts(self, parts: Iterator[Array]) -> Callable[[Array], Array]:
        if not self.normalize:
            return super()._finish_parts(parts)
        axis = 0 if self.normalize == "per_feature" else None
        count = 0
        total = 0.0
        squares = 0.0
        for values in (part.astype(np.float64) for part in parts):
            count += len(values) if axis == 0 else values.size
            total = total + values.sum(axis)
            squares = squares + np.square(values).sum(axis)
        mean = total / count
        variance = np.maximum(squares - total**2 / count, 0) / (count - 1)
        return lambda values: ((values - mean) / (np.sqrt(variance) + 1e-5)).astype(np.float32)


@dataclasses.dataclass(frozen=True, kw_only=True)
class WhisperLogMel(FrontEnd):
    """Whisper's input from 16 kHz audio, as (rows, frames, bins). Padding is what Whisper makes of silence.

    Args:
      features: 80, or 128 for large-v3.
      seconds: Every row is padded to this, as the models need, and longer audio is an error. With None the
        output is only as long as the audio.

    >>> features = gs.Features(gs.features.WhisperLogMel())
    >>> gs.Loader(corpus.crop(0.5), gs.Fixed(4), [features]).batches[0]["features"].shape
    (4, 3000, 80)
    """

    features: Count = 80
    seconds: Count | None = 30

    def __post_init__(self) -> None:
        super().__post_init__()
        self._build_tables()

    @property
    def framing(self) -> Framing:
        return Framing(16000, 400, 160, self.features)

    @property
    def padding(self) -> float:
        """Digital silence, where a row's own floor cannot be used."""
        return -1.5

    def count(self, samples: Any) -> Any:
        return -(-samples // self.framing.hop)

    def width(self, samples: Any) -> Any:
        longest = samples if isinstance(samples, int) else np.max(samples)  # torch.compile would trace numpy's
        if self.seconds and longest > self.seconds * self.framing.rate:
            raise GrainspeechError(
                f"{self.describe()} takes up to {self.seconds} s, and the audio has {longest / self.framing.rate:g} s. "
                "Filter or window the corpus, or pass seconds=None."
            )
        return self.count(0 * samples + self.seconds * self.framing.rate if self.seconds else samples)

    def _reach(self, samples: int) -> int:
        """Two frames past the last valid one still overlap the signal."""
        return min(self.count(samples) + 2, self.width(samples)) if self.seconds else self.count(samples) + 2

    def _extend(self, ops: Ops, audio: Array, lengths: Array) -> Array:
        rate, size, _, _ = self.framing
        audio = ops.widen(silence_padding(ops, audio, lengths), 0, 2 * size)
        ends = ops.xp.clip(lengths + 2 * size, None, self.seconds * rate if self.seconds else audio.shape[1])
        return mirror(ops, audio, ends, size // 2, size // 2, repeat_edge=False)

    @functools.cached_property
    def _banks(self) -> FilterBanks:
        rate, size, hop, bins = self.framing
        return FilterBanks(periodic_hann(size), hop, size, slaney_filters(rate, size, bins, 0, rate / 2))

    def _bins(self, ops: Ops, signal: Array) -> Array:
        # numpy's log is several times as fast as its log10.
        return ops.xp.log(ops.xp.clip(self._banks(ops, signal), 1e-10, None)) * (1 / math.log(10))

    def _finish(self, ops: Ops, values: Array, lengths: Array, width: int) -> Array:
        floor = ops.xp.clip(ops.xp.amax(values, axis=(1, 2), keepdims=True) - 8, -10, None)
        reached = ops.xp.clip(self.count(lengths) + 2, None, values.shape[1])
        return pad_frames(ops, (ops.xp.maximum(values, floor) + 4) / 4, reached, width, (floor + 4) / 4)

    def _finish_parts(self, parts: Iterator[Array]) -> Callable[[Array], Array]:
        floor = max(max(float(values.max()) for values in parts) - 8, -10)
        return lambda values: (np.maximum(values, floor) + 4) / 4
