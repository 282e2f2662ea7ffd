"""Sample types and channels. A signal is an int16 or float32 array of shape (samples, channels)."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import BadEntryError

Signal = NDArray[Any]
INT16_STEP = np.float32(1 / 32768)
TOO_LOUD = 10  # times full scale, which healthy float files pass only by a little


def to_samples(seconds: float, rate: int) -> int:
    """Rounds down, but not because of float error: 0.29 * 100 is 28.999..."""
    return math.floor(seconds * rate + 1e-6)


def to_float(signal: Signal) -> Signal:
    if signal.dtype != np.int16:
        return signal
    scaled = signal.astype(np.float32)
    scaled *= INT16_STEP
    return scaled


def to_int16(signal: Signal) -> Signal:
    """Rounds to the nearest step; what is out of range saturates and never wraps."""
    if signal.dtype == np.int16:
        return signal
    scaled = np.rint(signal * np.float32(32768))
    return np.clip(scaled, -32768, 32767, out=scaled).astype(np.int16)


def to_24_bits(signal: Signal) -> Signal:
    """float32 as int32 steps. libsndfile would multiply by 2^23 - 1, which does not give 24-bit sources back."""
    return np.clip(np.rint(signal * np.float32(2**23)), -(2**23), 2**23 - 1).astype(np.int32)


def narrowest(signal: Signal) -> Signal:
    """int16 if that loses nothing, and otherwise float32."""
    if signal.dtype == np.int16:
        return signal
    signal = signal.astype(np.float32, copy=False)
    with np.errstate(invalid="ignore", over="ignore"):
        whole = to_int16(signal)
    return whole if np.array_equal(to_float(whole), signal) else signal


def repeat_into(row: Signal, length: int) -> None:
    """Fills a row after its first `length` samples: whole copies, then the signal's end, as NeMo does."""
    whole = len(row) - len(row) % length
    row[length:whole].reshape(-1, length, *row.shape[1:])[...] = row[:length]
    row[whole:] = row[length - (len(row) - whole) : length]


def count_channels(have: int, want: int | tuple[int, ...] | None) -> int:
    """How many channels `adapt_channels` gives; raises if it cannot."""
    if want is None:
        return have
    if isinstance(want, int):
        if want not in (1, have) and have != 1:
            raise BadEntryError(f"audio with {have} channels cannot be made into {want}; list the ones to keep")
        return want
    for channel in want:
        if not -have <= channel < have:
            raise BadEntryError(f"there is no channel {channel} in audio with {have} (they count from 0)")
    return len(want)


def adapt_channels(signal: Signal, want: int | tuple[int, ...] | None) -> Signal:
    """A count of 1 takes the mean, a higher count repeats mono, and a tuple picks those channels."""
    have = signal.shape[-1]
    if want is None or want == have:
        return signal
    if isinstance(want, tuple):
        return signal.take(want, axis=-1)
    if want == 1:  # channel by channel, since numpy is slow along so short an axis
        return functools.reduce(np.add, np.moveaxis(to_float(signal), -1, 0))[..., None] / np.float32(have)
    return np.repeat(signal, want, axis=-1)
