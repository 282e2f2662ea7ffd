"""Transforms that draw a recording from another corpus: noise, and room impulse responses."""

import abc
import dataclasses
import functools
import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pydantic

from grainspeech.audio.convolve import convolve
from grainspeech.audio.levels import centre_and_scale, change_level, gain_of, level
from grainspeech.audio.resample import fit_length, resample
from grainspeech.audio.samples import Signal, adapt_channels
from grainspeech.corpus.corpus import Corpus, view_of
from grainspeech.errors import DamageError, GrainspeechError
from grainspeech.keyed import Draws
from grainspeech.transforms.base import Finite, Range, Step, Transform, bounds

_CACHE_BYTES = 256 << 20


class _Sounds:
    """Another corpus at the signal's rate and channel count. Thread-safe."""

    def __init__(self, corpus: Corpus, rate: int, channels: int, user: str) -> None:
        self._view, self._rate, self._channels = view_of(corpus), rate, channels
        if not len(corpus):
            raise GrainspeechError(f"{user} has no examples to draw from: {self._view.history()}.")
        for have in np.unique(self._view.recordings.lengths["channels"]).tolist():
            if not have or (channels != 1 and have not in (1, channels)):
                raise GrainspeechError(
                    f"{user}: {self._view.stores} has audio with {have} channels, and the signal has {channels}."
                )
        self._levels: dict[int, tuple[int, float]] = {}
        self._held: dict[int, Signal] = {}
        self._held_bytes = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_held": {}, "_held_bytes": 0}

    def draw(self, draws: Draws) -> int:
        return draws.below(len(self._view))

    def _read(self, index: int, start: int = 0, samples: int = 2**62) -> Signal:
        stretch = self._view.stretches(np.array([index]))
        try:
            signal = stretch.part(start, samples).signal()
        except DamageError as error:  # not the row's own damage, so it must not be skipped as such
            raise DamageError(f"Example {self._view.id_of(index)!r}: {error}. Run `grainspeech verify`.") from None
        return resample(adapt_channels(signal, self._channels), stretch.spans["rate"][0], self._rate)

    def whole(self, index: int) -> Signal:
        """Not to be written to. The first ones are kept, up to a budget."""
        if (signal := self._held.get(index)) is None:
            signal = self._read(index)
            if self._held_bytes + signal.nbytes <= _CACHE_BYTES:
                self._held[index] = signal
                self._held_bytes += signal.nbytes
        return signal

    def measure(self, index: int) -> tuple[int, float]:
        """The length and level of a whole recording."""
        if index not in self._levels:
            signal = self.whole(index)
            self._levels[index] = len(signal), level(signal)
        return self._levels[index]

    def part(self, index: int, start: int, samples: int) -> Signal:
        """Equal to a slice of `whole`, whether or not that is held."""
        if index in self._held or self._view.spans(np.array([index]))["rate"][0] != self._rate:
            return self.whole(index)[start : start + samples]
        return self._read(index, start, samples)


@dataclasses.dataclass(frozen=True)
class _FromCorpus(Transform):
    corpus: Corpus | str | Path

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.corpus, Corpus):
            object.__setattr__(self, "corpus", Corpus(self.corpus))

    def _pool(self) -> Corpus:
        assert isinstance(self.corpus, Corpus)
        return self.corpus

    def bind(self, rate: int, channels: int) -> Step:
        sounds = _Sounds(self._pool(), rate, channels, type(self).__name__)
        return functools.partial(self.apply, rate=rate, sounds=sounds)

    @abc.abstractmethod
    def apply(self, signal: Signal, draws: Draws, rate: int, sounds: _Sounds) -> Signal: ...


@dataclasses.dataclass(frozen=True)
class Noise(_FromCorpus):
    """Adds a recording from `corpus` at a signal-to-noise ratio in dB, measured on the whole recording.

    Longer noise is cropped at random, and shorter noise is added once at a random place. If either is
    silent, nothing changes.
    """

    snr: Range = (10, 50)
    max_gain_db: Finite = 300

    def apply(self, signal: Signal, draws: Draws, rate: int, sounds: _Sounds) -> Signal:
        index = sounds.draw(draws)
        (length, noise_level), signal_level = sounds.measure(index), level(signal)
        if -math.inf in (noise_level, signal_level):
            return signal
        gain = gain_of(min(signal_level - noise_level - draws.uniform(*bounds(self.snr)), self.max_gain_db))
        place = draws.below(abs(length - len(signal)) + 1)
        if length > len(signal):
            signal += sounds.part(index, place, len(signal)) * gain
        else:
            signal[place : place + length] += sounds.whole(index) * gain
        return signal


@dataclasses.dataclass(frozen=True)
class TiledNoise(_FromCorpus):
    """NeMo's `noise_norm`: noise of 1 s or more, repeated with gaps of 0.25 s over the whole signal.

    Both are first brought to `db`, by default the signal's level. `snr_choices` replaces the range `snr`.
    """

    snr: Range = (10, 50)
    snr_choices: Annotated[tuple[Finite, ...], pydantic.Field(min_length=1)] | None = None
    db: Finite | None = None

    def _pool(self) -> Corpus:
        return super()._pool().filter(min_duration=1)

    def apply(self, signal: Signal, draws: Draws, rate: int, sounds: _Sounds) -> Signal:
        noise = sounds.part(sounds.draw(draws), 0, len(signal))
        if len(noise) < len(signal):
            noise = np.resize(fit_length(noise, len(noise) + rate // 4), signal.shape)
        choices = self.snr_choices
        snr = choices[draws.below(len(choices))] if choices else draws.uniform(*bounds(self.snr))
        target = level(signal) if self.db is None else self.db
        return _at_level(signal, target) + _at_level(noise, target - snr)


def _at_level(signal: Signal, decibels: float) -> Signal:
    return change_level(signal, level(signal), decibels)


@dataclasses.dataclass(frozen=True)
class Impulse(_FromCorpus):
    """Convolves with a room impulse response from `corpus`, keeps the length, and scales to a peak of 1.

    `normalize` first gives the response mean 0 and peak 1. `shift` removes the delay up to its peak.
    """

    normalize: bool = False
    shift: bool = False

    def apply(self, signal: Signal, draws: Draws, rate: int, sounds: _Sounds) -> Signal:
        response = sounds.whole(sounds.draw(draws))
        if self.normalize:
            mean, scale = centre_and_scale(response.min(), response.mean(), response.max())
            response = (response - np.float32(mean)) * np.float32(scale)
        if not signal.any() or not response.any():
            return signal
        delay = int(np.abs(response).max(axis=1).argmax()) if self.shift else 0
        response = response[: delay + len(signal)]  # the rest cannot reach what is kept
        wet = convolve(signal, response)
        kept = wet[delay : delay + len(signal)]
        peak = np.abs(kept).max()
        # If the sound has not yet arrived, only rounding error is left, and must not be blown up.
        return kept / peak if peak > 1e-5 * np.abs(wet).max() else np.zeros_like(signal)
