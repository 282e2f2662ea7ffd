"""Resampling with soxr at high quality, to a length that is known beforehand."""

import math
from typing import Any

import numpy as np
import soxr

from grainspeech.audio.samples import Signal, to_float

_FILTER_REACH = 256  # samples at the lower rate, beyond which soxr's filter has no effect


def resampled_length(samples: Any, source_rate: Any, rate: Any) -> Any:
    """The length after resampling, of one signal or an array of them. Equal to NeMo's and librosa's."""
    return np.ceil(samples * (rate / source_rate)).astype(np.int64)


def fit_length(signal: Signal, samples: int) -> Signal:
    """Cuts the end, or adds zeros there."""
    if len(signal) >= samples:
        return signal[:samples]
    return np.concatenate([signal, np.zeros((samples - len(signal), *signal.shape[1:]), signal.dtype)])


def resample(signal: Signal, source_rate: float, rate: float) -> Signal:
    if source_rate == rate:
        return signal
    length = int(resampled_length(np.int64(len(signal)), source_rate, rate))
    return fit_length(soxr.resample(to_float(signal), source_rate, rate, quality="HQ"), length)


def source_range(source_rate: int, rate: int, start: int, samples: int) -> tuple[int, int, int]:
    """For a slice of what `resample` gives: the first and end sample of the source to resample in place of all of it,
    and how many of the result to pass over. The two agree to within rounding."""
    # Only at whole periods do the samples of the two rates fall together.
    source_period, period = (value // math.gcd(source_rate, rate) for value in (source_rate, rate))
    margin = _FILTER_REACH * max(source_rate / rate, 1)
    periods = max(int(start * source_rate / rate - margin), 0) // source_period
    return periods * source_period, math.ceil((start + samples) * source_rate / rate + margin), start - periods * period


def resample_within(signal: Signal, source_rate: float, rate: float) -> Signal:
    """Clips what resampling overshoots by, but not a float source that was already loud."""
    if source_rate == rate:
        return signal
    limit = max(1.0, float(np.abs(signal).max()))
    return np.clip(resample(signal, source_rate, rate), -limit, limit)


class Resampler:
    """`resample` for a signal that arrives in pieces. The caller fits the total length."""

    def __init__(self, source_rate: int, rate: int, channels: int) -> None:
        self._stream = soxr.ResampleStream(source_rate, rate, channels, dtype="float32", quality="HQ")
        self._channels = channels

    def push(self, signal: Signal) -> Signal:
        return self._stream.resample_chunk(np.ascontiguousarray(to_float(signal)))

    def flush(self) -> Signal:
        return self._stream.resample_chunk(np.zeros((0, self._channels), np.float32), last=True)
