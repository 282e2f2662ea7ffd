"""Kaldi's filter banks and cepstra, with Lhotse's names and defaults."""

import dataclasses
import functools
import math
from typing import Any, Literal

import numpy as np

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.options import Count, NonNegative, Positive
from grainspeech.features.base import Framing, FrontEnd, mirror
from grainspeech.features.filter_banks import FilterBanks
from grainspeech.features.filters import Matrix, check_band, kaldi_filters
from grainspeech.features.ops import Array, Ops, Projection


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Kaldi(FrontEnd):
    sampling_rate: Count = 16000
    frame_length: Positive = 0.025
    frame_shift: Positive = 0.01
    dither: NonNegative = 0.0
    snip_edges: bool = False
    remove_dc_offset: bool = True
    preemph_coeff: NonNegative = 0.97
    window_type: Literal["povey", "hanning", "hamming", "rectangular", "blackman"] = "povey"
    round_to_power_of_two: bool = True
    use_fft_mag: bool = False
    low_freq: NonNegative = 20.0
    high_freq: float = -400.0
    use_energy: bool = False
    raw_energy: bool = True
    energy_floor: NonNegative = 1e-10
    num_filters: Count = 80

    def __post_init__(self) -> None:
        super().__post_init__()
        check_band(self.low_freq, self._top, self.sampling_rate, self.describe())
        self._build_tables()

    @property
    def _top(self) -> float:
        if self.high_freq <= 0:  # an offset from the Nyquist frequency
            return self.sampling_rate / 2 + self.high_freq
        return float(self.high_freq)

    def _framing(self, bins: int) -> Framing:
        rate = self.sampling_rate
        return Framing(rate, math.floor(self.frame_length * rate), math.floor(self.frame_shift * rate), bins)

    @functools.cached_property
    def _window(self) -> Matrix:
        size = self.framing.size
        windows = {
            "povey": np.hanning(size) ** 0.85,
            "hanning": np.hanning(size),
            "hamming": np.hamming(size),
            "rectangular": np.ones(size),
            "blackman": np.blackman(size + 1)[:-1],  # periodic in Lhotse, unlike Kaldi
        }
        return windows[self.window_type].astype(np.float32)

    def count(self, samples: Any) -> Any:
        _, size, hop, _ = self.framing
        return (1 + (samples - size) // hop) * (samples >= size) if self.snip_edges else (samples + hop // 2) // hop

    def _noise_level(self, has_seeds: bool) -> float:
        return self.dither

    def _extend(self, ops: Ops, audio: Array, lengths: Array) -> Array:
        _, size, hop, _ = self.framing
        if self.snip_edges:
            return audio
        before = (size - hop) // 2
        return mirror(ops, audio, lengths, max(before, 0), size, repeat_edge=True)[:, max(-before, 0) :]

    @functools.cached_property
    def _banks(self) -> FilterBanks:
        rate, size, hop, _ = self.framing
        points = 1 << (size - 1).bit_length() if self.round_to_power_of_two else size
        filters = kaldi_filters(rate, points, self.num_filters, self.low_freq, self._top)
        exponent = 1 if self.use_fft_mag else 2
        return FilterBanks(self._window, hop, points, filters, exponent, self.remove_dc_offset, self.preemph_coeff)

    def _log_mel(self, ops: Ops, signal: Array) -> tuple[Array, Array | None]:
        """With the log energy, if that is wanted."""
        mel = ops.xp.log(ops.xp.clip(self._banks(ops, signal), 2.0**-23, None))
        return mel, self._log_energy(ops, signal) if self.use_energy else None

    @functools.cached_property
    def _energy_banks(self) -> FilterBanks:
        return dataclasses.replace(self._banks, emphasis=0) if self.raw_energy else self._banks

    def _log_energy(self, ops: Ops, signal: Array) -> Array:
        frames, offset = self._energy_banks.frames(ops, signal)
        measured = frames - offset if self.raw_energy else (frames - offset) * ops.constant(self._window)
        return ops.xp.log(ops.xp.clip(ops.xp.sum(measured**2, axis=2, keepdims=True) + 1e-15, self.energy_floor, None))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fbank(_Kaldi):
    """Log mel filter banks, padded with ln(1e-10). The options are those of Lhotse's `FbankConfig`.

    With `use_energy` the log energy comes first, as one more bin. `dither` needs seeds.

    >>> features = gs.Features(gs.features.Fbank(num_filters=40))
    >>> gs.Loader(corpus.crop(0.5), gs.Fixed(4), [features]).batches[0]["features"].shape
    (4, 50, 40)
    """

    @functools.cached_property
    def framing(self) -> Framing:
        return self._framing(self.num_filters + self.use_energy)

    def _bins(self, ops: Ops, signal: Array) -> Array:
        mel, energy = self._log_mel(ops, signal)
        return mel if energy is None else ops.xp.concatenate([energy, mel], axis=2)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mfcc(_Kaldi):
    """Mel cepstra, padded with ln(1e-10). The options are those of Lhotse's `MfccConfig`.

    With `use_energy` the log energy replaces coefficient 0. A `cepstral_lifter` of 0 means none.

    >>> features = gs.Features(gs.features.Mfcc())
    >>> gs.Loader(corpus.crop(0.5), gs.Fixed(4), [features]).batches[0]["features"].shape
    (4, 50, 13)
    """

    num_filters: Count = 23
    num_ceps: Count = 13
    cepstral_lifter: NonNegative = 22

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_ceps > self.num_filters:
            raise GrainspeechError(f"{self.describe()}: num_ceps cannot exceed the {self.num_filters} filters.")

    @functools.cached_property
    def framing(self) -> Framing:
        return self._framing(self.num_ceps)

    @functools.cached_property
    def _cosines(self) -> Projection:
        count = self.num_filters
        terms = np.arange(self.num_ceps)
        lifter = self.cepstral_lifter
        norms = np.sqrt(np.where(terms > 0, 2, 1) / count)
        cosines = np.cos(np.pi / count * (np.arange(count)[:, None] + 0.5) * terms) * norms
        return Projection(cosines * (1 + lifter / 2 * np.sin(np.pi * terms / lifter) if lifter else 1))

    def _bins(self, ops: Ops, signal: Array) -> Array:
        mel, energy = self._log_mel(ops, signal)
        cepstra = ops.project(mel, self._cosines)
        return cepstra if energy is None else ops.xp.concatenate([energy, cepstra[..., 1:]], axis=2)
