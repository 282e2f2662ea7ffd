"""Loudness and silence, by NeMo's definitions. Silence never gives NaN."""

import math
from typing import Any

import numpy as np

from grainspeech.audio.samples import Signal

QUIETEST_POWER = 1e-60  # below which no gain would raise a signal


def gain_of(decibels: Any) -> Any:
    return np.float32(10 ** (decibels / 20))


def power(signal: Signal) -> Signal:
    """The mean square of each channel."""
    return np.einsum("ij,ij->j", signal, signal, dtype=np.float64) / max(len(signal), 1)


def to_decibels(mean_square: float) -> float:
    return 10 * math.log10(mean_square) if mean_square > 0 else -math.inf


def level(signal: Signal) -> float:
    """In dB, over all channels; minus infinity for silence."""
    return to_decibels(float(power(signal).mean()))


def change_level(signal: Signal, now: float, target: float) -> Signal:
    """From `now` dB to `target` dB. Silence is left as it is: no gain would raise it."""
    return signal * gain_of(target - now) if now > -600 else signal


def centre_and_scale(low: float, mean: float, high: float) -> tuple[float, float]:
    """What to subtract and then multiply by for mean 0 and peak 1. A constant signal becomes zeros."""
    return mean, 1 / max(high - mean, mean - low) if high > low else 0.0


def loud_part(signal: Signal, top_db: float, frame: int, hop: int) -> slice:
    """From the first to the last frame that is within `top_db` of the loudest. Pure silence is kept whole."""
    sums = np.cumsum(np.pad(np.square(signal, dtype=np.float64), ((frame // 2 + 1, frame // 2), (0, 0))), axis=0)
    starts = np.arange(0, len(sums) - frame, hop)
    if not len(starts):
        return slice(None)
    powers = np.maximum((sums[starts + frame] - sums[starts]) / frame, 1e-10).max(axis=1)
    loud = np.flatnonzero(powers > powers.max() * 10 ** (-top_db / 10))
    return slice(min(int(loud[0]) * hop, len(signal) - 1), (int(loud[-1]) + 1) * hop)
