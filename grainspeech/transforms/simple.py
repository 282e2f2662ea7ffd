"""Transforms of one signal on its own."""

import dataclasses
import math
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

import numpy as np
import pydantic

from grainspeech.audio import kernels
from grainspeech.audio.kernels import Indices
from grainspeech.audio.levels import QUIETEST_POWER, gain_of, level, loud_part
from grainspeech.audio.resample import fit_length, resampled_length
from grainspeech.audio.samples import Signal, to_samples
from grainspeech.base.errors import GrainspeechError
from grainspeech.base.options import Count, Factor, Natural, NonNegative, Positive
from grainspeech.transforms.base import Finite, Moved, Range, Step, Transform, bounds
from grainspeech.transforms.signals import OneRowDraws, RowDraws, Signals


@dataclasses.dataclass(frozen=True)
class Trim(Transform):
    """Cuts leading and trailing silence: frames more than `db` below the loudest. Sizes are in samples.

    >>> augmented = gs.Audio(transforms=[gs.transforms.Trim(db=30)])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [augmented]).batches[0]
    """

    db: Positive = 60
    frame: Count = 2048
    hop: Count = 512

    def _on_row(self, signal: Signal, draws: OneRowDraws, rate: int) -> Moved:
        kept = loud_part(signal, self.db, self.frame, self.hop)
        return Moved(signal[kept], shift=-(kept.start or 0))

    def moves_time(self) -> bool:
        return True


@dataclasses.dataclass(frozen=True)
class Normalize(Transform):
    """Brings the loudest channel, or `channel`, to an RMS level of `db`. Silence stays silence.

    >>> augmented = gs.Audio(transforms=[gs.transforms.Normalize(db=-20)])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [augmented]).batches[0]
    """

    db: Finite = -25
    channel: Natural | None = None

    def bind(self, rate: int, channels: int) -> Step:
        if self.channel is not None and self.channel >= channels:
            raise GrainspeechError(f"{self.describe()}: the audio has {channels} channels, which count from 0.")
        return super().bind(rate, channels)

    def _on_batch(self, signals: Signals, draws: RowDraws, rate: int) -> None:
        powers = signals.powers(draws.rows)
        now = powers.max(axis=1) if self.channel is None else powers[:, self.channel]
        is_heard = now > QUIETEST_POWER
        signals.gains[draws.rows[is_heard]] *= gain_of(self.db) / np.sqrt(now[is_heard])


@dataclasses.dataclass(frozen=True)
class Standardize(Transform):
    """Gives each channel mean 0 and variance 1, as the feature extractors of wav2vec2, HuBERT and WavLM do.

    >>> standardized = gs.Audio(transforms=[gs.transforms.Standardize()])
    >>> gs.Loader(corpus.crop(0.5), gs.Fixed(2), [standardized]).batches[0]["audio"].std(axis=1).round(3).tolist()
    [1.0, 1.0]
    """

    def _on_batch(self, signals: Signals, draws: RowDraws, rate: int) -> None:
        rows = signals.at(draws.rows)
        means, powers = kernels.moments(rows)
        if (is_offset := (means**2 > powers / 2).any(axis=1)).any():  # their variances would be lost in rounding
            offset = signals.at(draws.rows[is_offset])
            kernels.rescale(offset, means[is_offset], 1)
            means[is_offset], powers[is_offset] = kernels.moments(offset)
        kernels.rescale(rows, means, (np.maximum(powers - means**2, 0) + 1e-7) ** -0.5)


@dataclasses.dataclass(frozen=True)
class Gain(Transform):
    """Makes the signal louder by `db`.

    >>> augmented = gs.Audio(transforms=[gs.transforms.Gain(db=(-6, 6))])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [augmented]).batches[0]
    """

    db: Range = (-10, 10)
    drawn: ClassVar[tuple[str, ...]] = ("db",)

    def _on_batch(self, signals: Signals, draws: RowDraws, rate: int) -> None:
        db = draws.uniform(*bounds(self.db))
        draws.note("db", db)
        signals.gains[draws.rows] *= gain_of(db)


@dataclasses.dataclass(frozen=True)
class Shift(Transform):
    """Moves the signal earlier by `ms`, or later if that is negative, and keeps its length.

    >>> augmented = gs.Audio(transforms=[gs.transforms.Shift(ms=(-50, 50))])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [augmented]).batches[0]
    """

    ms: Range = (-5, 5)
    drawn: ClassVar[tuple[str, ...]] = ("ms",)

    def _on_row(self, signal: Signal, draws: OneRowDraws, rate: int) -> Moved:
        shift = to_samples(draws.uniform(*bounds(self.ms)) / 1000, rate)
        draws.note("ms", shift / rate * 1000)
        lead = min(max(-shift, 0), len(signal))
        return Moved(fit_length(np.pad(signal[max(shift, 0) :], ((lead, 0), (0, 0))), len(signal)), shift=-shift)

    def moves_time(self) -> bool:
        return any(bounds(self.ms))


@dataclasses.dataclass(frozen=True)
class Silence(Transform):
    """Adds seconds of `value` at the start and at the end.

    >>> augmented = gs.Audio(transforms=[gs.transforms.Silence(start=(0, 0.5))])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [augmented]).batches[0]
    """

    start: Range = (0, 0)
    end: Range = (0, 0)
    value: Finite = 0
    drawn: ClassVar[tuple[str, ...]] = ("start", "end")

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(*bounds(self.start), *bounds(self.end)) < 0:
            raise GrainspeechError(f"{self.describe()}: seconds cannot be negative.")

    def _added(self, draws: OneRowDraws, rate: int) -> tuple[int, ...]:
        return tuple(to_samples(draws.uniform(*bounds(seconds)), rate) for seconds in (self.start, self.end))

    def _on_row(self, signal: Signal, draws: OneRowDraws, rate: int) -> Moved:
        added = self._added(draws, rate)
        for name, samples in zip(self.drawn, added, strict=True):
            draws.note(name, samples / rate)
        return Moved(np.pad(signal, (added, (0, 0)), constant_values=self.value), shift=added[0])

    def lengths_after(self, lengths: Indices, draws: RowDraws, rate: int) -> None:
        for own in draws.each():
            lengths[own.row] += sum(self._added(own, rate))

    def moves_time(self) -> bool:
        return any(bounds(self.start))

    def longest(self, lengths: Indices, rate: int) -> Indices:
        return lengths + sum(to_samples(bounds(seconds)[1], rate) for seconds in (self.start, self.end))


@dataclasses.dataclass(frozen=True)
class WhiteNoise(Transform):
    """Adds Gaussian noise at a level in whole dB; the top of the range is left out, as in NeMo.

    >>> augmented = gs.Audio(transforms=[gs.transforms.WhiteNoise(db=(-70, -50))])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [augmented]).batches[0]
    """

    db: Range = (-90, -46)
    drawn: ClassVar[tuple[str, ...]] = ("db",)

    def _on_row(self, signal: Signal, draws: OneRowDraws, rate: int) -> Moved:
        db = math.floor(draws.uniform(*bounds(self.db)))
        draws.note("db", db)
        return Moved(signal + draws.generator().standard_normal(signal.shape, np.float32) * gain_of(db))


@dataclasses.dataclass(frozen=True)
class Speed(Transform):
    """Plays faster or slower, pitch included, by one of `factors`. Above 1 shortens.

    With `continuous`, any factor from the least to the greatest.

    >>> augmented = gs.Audio(transforms=[gs.transforms.Speed([0.9, 1.1], continuous=True)])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [augmented]).batches[0]
    """

    factors: Annotated[tuple[Factor, ...], pydantic.Field(min_length=1)] = (0.9, 1.0, 1.1)
    continuous: bool = False
    drawn: ClassVar[tuple[str, ...]] = ("factor",)

    def _played_at(self, draws: RowDraws, rate: int) -> Indices:
        if self.continuous:
            factors = draws.uniform(min(self.factors), max(self.factors))
        else:
            factors = np.array(self.factors)[draws.below(len(self.factors))]
        draws.note("factor", factors)
        return np.maximum(np.floor(1 / factors * rate + 1e-6), 1).astype(np.int64)

    def _on_batch(self, signals: Signals, draws: RowDraws, rate: int) -> None:
        played_at = self._played_at(draws, rate)
        rows, played_at = draws.rows[played_at != rate], played_at[played_at != rate]
        before = signals.unscaled(rows)
        after = before._replace(lengths=resampled_length(before.lengths, rate, played_at))
        kernels.resample_rows(before, rate, after, played_at, clip=False)
        signals.moved(rows, after.lengths, played_at / rate, 0)

    def lengths_after(self, lengths: Indices, draws: RowDraws, rate: int) -> None:
        lengths[draws.rows] = resampled_length(lengths[draws.rows], rate, self._played_at(draws, rate))

    def moves_time(self) -> bool:
        return set(self.factors) != {1}

    def longest(self, lengths: Indices, rate: int) -> Indices:
        return resampled_length(lengths, rate, max(to_samples(1 / min(self.factors), rate), 1))

    def shrinkage(self) -> float:
        return max(1.0, *self.factors) * 1.001


@dataclasses.dataclass(frozen=True)
class Segment(Transform):
    """NeMo's `random_segment`: a crop after the steps before it, drawn up to `trials` times until it reaches `min_db`.

    `Audio(crop=...)` reads less. With `pad`, a shorter signal gets zeros up to `seconds`.

    >>> augmented = gs.Audio(transforms=[gs.transforms.Segment(0.5, min_db=-40)])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [augmented]).batches[0]
    """

    seconds: Positive = 32
    pad: bool = False
    min_db: Finite | None = None
    trials: Count = 10

    def _samples(self, rate: int) -> int:
        return max(round(self.seconds * rate), 1)

    def _on_row(self, signal: Signal, draws: OneRowDraws, rate: int) -> Moved:
        size = self._samples(rate)
        if len(signal) <= size:
            return Moved(fit_length(signal, size) if self.pad else signal)
        for _ in range(self.trials):
            start = draws.below(len(signal) - size + 1)
            part = signal[start : start + size]
            if self.min_db is None or level(part) >= self.min_db:
                break
        return Moved(part, shift=-start)

    def lengths_after(self, lengths: Indices, draws: RowDraws, rate: int) -> None:
        lengths[draws.rows] = self.longest(lengths[draws.rows], rate)

    def moves_time(self) -> bool:
        return True

    def longest(self, lengths: Indices, rate: int) -> Indices:
        return np.clip(lengths, self._samples(rate) * self.pad, self._samples(rate))


@dataclasses.dataclass(frozen=True)
class Custom(Transform):
    """Calls `function(audio, sample_rate, generator)` on many threads at once, and takes the audio it returns.

    Audio is float32, (samples,) or (samples, channels). The function must draw only from the numpy
    `generator`, and may lengthen the audio by at most `extra_seconds`.

    >>> augmented = gs.Audio(transforms=[gs.transforms.Custom(lambda audio, rate, rng: -audio, p=0.5)])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [augmented]).batches[0]
    """

    function: Callable[[Any, int, np.random.Generator], Any]
    extra_seconds: NonNegative = 0

    def _on_row(self, signal: Signal, draws: OneRowDraws, rate: int) -> Moved:
        given = (signal[:, 0] if signal.shape[1] == 1 else signal).copy()  # it may be kept
        made = np.array(self.function(given, rate, draws.generator()), np.float32)
        most = len(signal) + math.ceil(self.extra_seconds * rate)
        if made.ndim != given.ndim or made.shape[1:] != given.shape[1:] or not 0 < len(made) <= most:
            raise GrainspeechError(
                f"{self.describe()} turned shape {given.shape} into {made.shape}. It must keep the channels and "
                f"return 1 to {most} samples; extra_seconds allows more."
            )
        return Moved(made.reshape(len(made), -1), scale=1.0 if len(made) == len(signal) else math.nan)

    def longest(self, lengths: Indices, rate: int) -> Indices:
        return lengths + math.ceil(self.extra_seconds * rate)
