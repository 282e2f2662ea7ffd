"""Mel filter banks, as float32 (FFT bins, filters)."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError
from grainspeech.features.ops import Projection

Matrix = NDArray[np.float32]


def _htk_mel(hertz: Any) -> Any:
    return 1127 * np.log1p(hertz / 700)


def _slaney_mel(hertz: float) -> float:
    return 3 * hertz / 200 if hertz < 1000 else 15 + 27 * np.log(hertz / 1000) / np.log(6.4)


def _triangles(places: Any, corners: Any) -> Any:
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    rising, falling = (places[:, None] - left) / (centre - left), (right - places[:, None]) / (right - centre)
    return np.maximum(0, np.minimum(rising, falling))


def check_band(low: float, high: float, rate: int, user: str) -> None:
    if not 0 <= low < high <= rate / 2:
        raise GrainspeechError(f"{user}: the band from {low:g} to {high:g} Hz must rise, within 0 to {rate / 2:g} Hz.")


@functools.cache
def kaldi_filters(rate: int, size: int, count: int, low: float, high: float) -> Projection:
    """Linear in mel, and without the last bin."""
    corners = np.linspace(_htk_mel(low), _htk_mel(high), count + 2)
    weights = _triangles(_htk_mel(np.fft.rfftfreq(size, 1 / rate)), corners)
    weights[size // 2 :] = 0
    return Projection(weights)


@functools.cache
def htk_filters(rate: int, size: int, count: int, low: float, high: float) -> Projection:
    """Linear in Hz, as in torchaudio."""
    corners = 700 * np.expm1(np.linspace(_htk_mel(low), _htk_mel(high), count + 2) / 1127)
    return Projection(_triangles(np.fft.rfftfreq(size, 1 / rate), corners))


@functools.cache
def slaney_filters(rate: int, size: int, count: int, low: float, high: float, equal_area: bool = True) -> Projection:
    """As in librosa."""
    mels = np.linspace(_slaney_mel(low), _slaney_mel(high), count + 2)
    corners = np.where(mels < 15, 200 * mels / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    weights = _triangles(np.fft.rfftfreq(size, 1 / rate), corners)
    return Projection(weights * (2 / (corners[2:] - corners[:-2]) if equal_area else 1))


@functools.cache
def periodic_hann(size: int) -> Matrix:
    return np.hanning(size + 1)[:-1].astype(np.float32)
