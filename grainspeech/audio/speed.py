"""Plays audio at another speed through a short polyphase filter, which is about four times as fast as soxr.

Up to 0.42 of the sample rate, aliases and images are below -70 dB.
"""

import ctypes
import fractions
import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.audio.kernels import Indices, SomeRows, call, check_one_each, check_ranges
from grainspeech.native.library import native, pointer
from grainspeech.native.structs import Polyphase

_TAPS = 32  # up to a speed of 1.1
_KAISER_BETA = 7.2
_LANES = 8  # as in signals.h
_AT_ONCE = 1 << 14  # samples, without the native library


class SpeedFilter:
    """The filter for one speed: a windowed sinc for each place between two samples at which an output can fall."""

    def __init__(self, speed: float) -> None:
        self._step, self._phases = fractions.Fraction(speed).limit_denominator(10_000).as_integer_ratio()
        self._taps = math.ceil(_TAPS * max(speed / 1.1, 1) / _LANES - 1e-6) * _LANES
        distances = np.arange(self._taps) - (self._taps // 2 - 1) - np.arange(self._phases)[:, None] / self._phases
        window = np.i0(_KAISER_BETA * np.sqrt(1 - (2 * distances / self._taps) ** 2))
        weights = np.sinc(distances / max(speed, 1)) * window if speed != 1 else distances == 0
        self._weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)

    def source_ranges(self, starts: Indices, counts: Indices) -> tuple[Indices, Indices]:
        """The first stored sample, which may be negative, and how many, for these stretches as played."""
        firsts, lasts = (at * self._step // self._phases for at in (starts, starts + counts + _LANES))
        return firsts - (self._taps // 2 - 1), lasts - firsts + self._taps

    def play(self, source: SomeRows, starts: Indices, target: SomeRows, places: Indices) -> None:
        """Writes `target.lengths` samples at each of `places`, from a `source` that holds their `source_ranges`."""
        phases = starts * self._step % self._phases
        self._check_bounds(source, phases, target, places)
        for channel in range(source.values.shape[2]):
            mono = source._replace(values=np.ascontiguousarray(source.values[..., channel : channel + 1]))
            if native().library:
                weights = ctypes.byref(Polyphase(self._weights.ctypes.data, self._phases, self._step, self._taps))
                call(
                    "filter_rows", weights, mono, pointer(phases, np.int64), target, pointer(places, np.int64), channel
                )
                continue
            for signal, phase, row, count, place in zip(mono.each(), phases, *target[1:], places, strict=True):
                self._play_in_numpy(signal[:, 0], phase, target.values[row, place : place + count, channel])

    def _check_bounds(self, source: SomeRows, phases: Indices, target: SomeRows, places: Indices) -> None:
        """Refuses what would make the C read past the source or write past the target."""
        check_one_each(source, starts=phases, targets=target.numbers, places=places)
        source.check_channels(target.values)
        check_ranges("output", places, target.lengths, target.values.shape[1])
        # The C works out whole groups of lanes, so it may go on for `_LANES - 1` outputs after the last.
        last_outputs = target.lengths - 1 + (_LANES - 1)
        last_windows = (phases + last_outputs * self._step) // self._phases
        check_ranges("last window of the filter", last_windows, self._taps, source.lengths)

    def _play_in_numpy(self, signal: NDArray[Any], phase: int, target: NDArray[Any]) -> None:
        windows = np.lib.stride_tricks.sliding_window_view(signal, self._taps)
        for first in range(0, len(target), _AT_ONCE):
            part = target[first : first + _AT_ONCE]
            firsts, phases = np.divmod(phase + (first + np.arange(len(part))) * self._step, self._phases)
            part[:] = np.einsum("ij,ij->i", windows[firsts], self._weights[phases])


speed_filter = functools.lru_cache(64)(SpeedFilter)
