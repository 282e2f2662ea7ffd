"""Transforms that draw a recording from another corpus: noise, and room impulse responses."""

import abc
import dataclasses
import functools
import math
from pathlib import Path
from typing import Annotated

import numpy as np
import pydantic

from grainspeech.audio.convolve import convolve
from grainspeech.audio.levels import centre_and_scale, change_level, gain_of, level
from grainspeech.audio.resample import fit_length
from grainspeech.audio.samples import Signal
from grainspeech.corpus.corpus import Corpus
from grainspeech.keyed import Draws
from grainspeech.transforms.base import Finite, Range, Step, Transform, bounds
from grainspeech.transforms.sounds import Sounds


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
        sounds = Sounds(self._pool(), rate, channels, type(self).__name__)
        return functools.partial(self.apply, rate=rate, sounds=sounds)

    @abc.abstractmethod
    def apply(self, signal: Signal, draws: Draws, rate: int, sounds: Sounds) -> Signal: ...


@dataclasses.dataclass(frozen=True)
class Noise(_FromCorpus):
    """Adds a recording from `corpus` at a signal-to-noise ratio in dB, measured on the whole recording.

    Longer noise is cropped at random, and shorter noise is added once at a random place. If either is
    silent, nothing changes.

    >>> augmented = gs.Audio(transforms=[gs.transforms.Noise(corpus[:5], snr=(5, 20))])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [augmented]).batches[0]
    """

    snr: Range = (10, 50)
    max_gain_db: Finite = 300

    def apply(self, signal: Signal, draws: Draws, rate: int, sounds: Sounds) -> Signal:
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

    >>> augmented = gs.Audio(transforms=[gs.transforms.TiledNoise(corpus.filter(min_duration=1))])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [augmented]).batches[0]
    """

    snr: Range = (10, 50)
    snr_choices: Annotated[tuple[Finite, ...], pydantic.Field(min_length=1)] | None = None
    db: Finite | None = None

    def _pool(self) -> Corpus:
        return super()._pool().filter(min_duration=1)

    def apply(self, signal: Signal, draws: Draws, rate: int, sounds: Sounds) -> Signal:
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

    >>> augmented = gs.Audio(transforms=[gs.transforms.Impulse(corpus[:5], p=0.3)])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [augmented]).batches[0]
    """

    normalize: bool = False
    shift: bool = False

    def apply(self, signal: Signal, draws: Draws, rate: int, sounds: Sounds) -> Signal:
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
