"""Transforms that draw a recording from another corpus: noise, and room impulse responses."""

import dataclasses
import functools
import warnings
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
import pydantic

from grainspeech.audio import kernels
from grainspeech.audio.levels import change_level, gain_of, level
from grainspeech.audio.resample import fit_length
from grainspeech.audio.samples import Signal
from grainspeech.base.errors import GrainspeechError
from grainspeech.corpus.corpus import Corpus, view_of
from grainspeech.transforms.base import Finite, Range, Step, Transform, bounds
from grainspeech.transforms.signals import RowDraws, Signals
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
        return functools.partial(self._mix, rate=rate, sounds=sounds)

    def _mix(self, signals: Signals, draws: RowDraws, rate: int, sounds: Sounds) -> None:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Noise(_FromCorpus):
    """Adds a recording from `corpus` at a signal-to-noise ratio in dB.

    The ratio is of the whole signal's mean power to the whole recording's. Longer noise is cropped at random. Shorter
    noise is added once at a random place, so the ratio holds while it sounds, and is higher over the whole row. If
    either is silent, nothing changes.

    >>> augmented = gs.Audio(transforms=[gs.transforms.Noise(corpus[:5], snr=(5, 20))])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [augmented]).batches[0]
    """

    snr: Range = (10, 50)
    max_gain_db: Finite = 300
    drawn: ClassVar[tuple[str, ...]] = ("index", "snr")

    def _mix(self, signals: Signals, draws: RowDraws, rate: int, sounds: Sounds) -> None:
        indices = sounds.draw(draws)
        snrs = draws.uniform(*bounds(self.snr))
        draws.note("snr", snrs)
        measures = sounds.measure(indices)
        powers = signals.powers(draws.rows).mean(axis=1)
        rows = signals.unscaled(draws.rows)
        lengths = measures["length"]
        gains = np.sqrt(powers / np.where(measures["power"] > 0, measures["power"], np.inf)) * gain_of(-snrs)
        places = draws.below(abs(lengths - rows.lengths) + 1)
        is_longer = lengths > rows.lengths
        noises = sounds.excerpts(indices, np.where(is_longer, places, 0), np.minimum(lengths, rows.lengths))
        gains = np.minimum(gains, 10 ** (self.max_gain_db / 20))
        kernels.mix(rows, signals.gains[draws.rows], noises, np.where(is_longer, 0, places), gains)
        signals.gains[draws.rows] = 1


@dataclasses.dataclass(frozen=True)
class TiledNoise(_FromCorpus):
    """NeMo's `noise_norm`: noise of 1 s or more, repeated with gaps of 0.25 s over the whole signal.

    Both are first brought to `db`, by default the signal's level. `snr_choices` replaces the range `snr`. With
    `random_offset`, as in Lhotse, noise of any length is used, and longer noise from a random place.

    >>> augmented = gs.Audio(transforms=[gs.transforms.TiledNoise(corpus.filter(min_duration=1))])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [augmented]).batches[0]
    """

    snr: Range = (10, 50)
    snr_choices: Annotated[tuple[Finite, ...], pydantic.Field(min_length=1)] | None = None
    db: Finite | None = None
    random_offset: bool = False
    drawn: ClassVar[tuple[str, ...]] = ("index", "snr")

    def _pool(self) -> Corpus:
        return super()._pool() if self.random_offset else super()._pool().filter(min_duration=1)

    def _mix(self, signals: Signals, draws: RowDraws, rate: int, sounds: Sounds) -> None:
        indices = sounds.draw(draws)
        rows = signals.at(draws.rows)
        choices = self.snr_choices
        snrs = np.array(choices)[draws.below(len(choices))] if choices else draws.uniform(*bounds(self.snr))
        draws.note("snr", snrs)
        lengths = sounds.lengths(indices)
        spare = np.maximum(lengths - rows.lengths, 0)
        noises = sounds.excerpts(indices, draws.below(spare + 1) if self.random_offset else 0 * spare, lengths - spare)
        for signal, noise, snr in zip(rows.each(), noises.each(), snrs.tolist(), strict=True):
            if len(noise) < len(signal):
                noise = np.resize(fit_length(noise, len(noise) + rate // 4), signal.shape)
            target = level(signal) if self.db is None else self.db
            signal[:] = _at_level(signal, target) + _at_level(noise, target - snr)


def _at_level(signal: Signal, decibels: float) -> Signal:
    return change_level(signal, level(signal), decibels)


@dataclasses.dataclass(frozen=True)
class Impulse(_FromCorpus):
    """Convolves with a room impulse response from `corpus`, keeps the length, and scales to a peak of 1.

    `normalize` first gives the response mean 0 and peak 1. `shift` removes the delay up to its peak.
    `keep_level` gives the result the signal's own level, as Lhotse does, in place of a peak of 1.
    `rescale=False` leaves the convolution unscaled, so that two fields with one `draws_key` keep their ratio.

    >>> augmented = gs.Audio(transforms=[gs.transforms.Impulse(corpus[:5], p=0.3)])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [augmented]).batches[0]
    """

    normalize: bool = False
    shift: bool = False
    keep_level: bool = False
    rescale: bool = True
    drawn: ClassVar[tuple[str, ...]] = ("index",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.rescale and (self.keep_level or self.normalize):
            raise GrainspeechError("Impulse: rescale=False takes the response as it is, so no keep_level or normalize.")

    def bind(self, rate: int, channels: int) -> Step:
        step = super().bind(rate, channels)
        microphones = int(view_of(self._pool()).recordings.order.lengths["channels"].max())
        if channels == 1 and microphones > 1:
            warnings.warn(
                f"Impulse: responses with {microphones} channels are averaged for mono audio, which then has the "
                f"echoes of all those microphones. Convert them with --channel 0, or use "
                f"Audio(channels={microphones}).",
                stacklevel=1,
            )
        return step

    def _mix(self, signals: Signals, draws: RowDraws, rate: int, sounds: Sounds) -> None:
        indices = sounds.draw(draws)
        measures = sounds.measure(indices)
        powers = signals.powers(draws.rows).mean(axis=1)
        is_heard = (powers > 0) & (measures["high"] > measures["low"] if self.normalize else measures["power"] > 0)
        rows = signals.at(draws.rows[is_heard])
        indices = indices[is_heard]
        measures = measures[is_heard]
        delays = measures["centred_peak_at" if self.normalize else "peak_at"] * self.shift
        # The rest of a response cannot reach what is kept.
        responses = sounds.excerpts(indices, 0 * indices, np.minimum(measures["length"], delays + rows.lengths))
        if self.normalize and len(indices):  # its scale makes no difference
            centred = [one - np.float32(mean) for one, mean in zip(responses.each(), measures["mean"], strict=True)]
            starts = np.cumsum(responses.lengths) - responses.lengths
            responses = responses._replace(values=np.concatenate(centred), starts=starts)
        kept, whole = kernels.reverberate(rows, responses, delays)
        if not self.rescale:
            return
        sizes = np.sqrt(signals.powers(rows.numbers).mean(axis=1) / powers[is_heard]) if self.keep_level else kept
        # If the sound has not yet arrived, only rounding error is left, and must not be blown up.
        signals.gains[rows.numbers] = 1 / np.where(kept > 1e-5 * whole, sizes, np.inf)
