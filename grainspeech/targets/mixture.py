"""The `Mixture` field."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import grainspeech as gs
from grainspeech.targets.common import Positive, require_padded


@dataclasses.dataclass(frozen=True)
class Mixture(gs.Field):
    """Mixes the arrays of several `Audio` fields anew in each epoch: `mixture`, (rows, samples), is the sum of
    `mixture_sources`, (rows, sources, samples), and of `mixture_noise` if there is noise.

    All are as long as the first source. A longer one is cropped at random, and a shorter one put at a random place.

    Args:
      sources: The names of mono float32 arrays at one rate, such as the example's audio and a partner's.
      db: The range of each source's RMS level.
      peak: If the mixture would pass it, everything is scaled down together.
      noise: A corpus to add a recording from, at a ratio in `snr` to the sum of the sources.

    >>> fields = [gs.Audio(), gs.Audio(name="other", stream="other"), gs.targets.Mixture(["audio", "other"])]
    >>> batch = gs.Loader(corpus.crop(0.5).with_partner("other", different="speaker"), gs.Fixed(4), fields).batches[0]
    >>> bool((batch["mixture"] == batch["mixture_sources"].sum(axis=1)).all())
    True
    """

    sources: tuple[str, ...]
    _: dataclasses.KW_ONLY
    db: tuple[float, float] = (-33, -25)
    peak: Positive = 0.9
    noise: gs.Corpus | str | Path | None = None
    snr: tuple[float, float] = (0, 10)
    name: str = "mixture"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.sources or not -np.inf < self.db[0] <= self.db[1] < np.inf:
            raise gs.GrainspeechError(f"{self.describe()} needs some sources, and db as (low, high).")
        if isinstance(self.noise, str | Path):  # so that a checkpoint knows its content, and not its path
            object.__setattr__(self, "noise", gs.Corpus(self.noise))

    def bind(self, examples: gs.Examples) -> "BoundMixture":
        return BoundMixture(self)


class BoundMixture:
    checksum = ""

    def __init__(self, field: Mixture) -> None:
        self._field = field
        self._noise = None if field.noise is None else gs.transforms.Noise(field.noise, snr=field.snr)

    def specs(self, examples: gs.Examples) -> Mapping[str, gs.Spec]:
        field, first = self._field, self._field.sources[0]
        specs = [require_padded(examples, name, field) for name in field.sources]
        rates = {getattr(examples.maker_of(name), "sample_rate", None) for name in field.sources}
        if len(rates) > 1 or None in rates or any((one.shape, one.dtype) != ((None,), np.float32) for one in specs):
            raise gs.GrainspeechError(f"{field.describe()} mixes Audio fields of one rate, mono and float32.")
        self.sample_rate = int(rates.pop() or 0)
        if self._noise:  # which refuses now what it cannot use
            self._noise(np.ones(1), self.sample_rate, np.random.default_rng(0))
        names = [field.name]
        if self._noise:
            names.append(f"{field.name}_noise")
        sources = gs.Spec((len(field.sources), None), like=first)
        return {name: gs.Spec((None,), like=first) for name in names} | {f"{field.name}_sources": sources}

    def load(self, rows: gs.Rows) -> Mapping[str, Any]:
        field = self._field
        arrays = [(rows.output(name), rows.output(f"{name}_lengths")) for name in field.sources]
        sources = np.zeros((len(rows), len(arrays), arrays[0][0].shape[1]), np.float32)
        noises = np.zeros_like(sources[:, 0])
        for row, rng in enumerate(rows.generators(field.name)):
            parts, noise = sources[row, :, : arrays[0][1][row]], noises[row, : arrays[0][1][row]]
            for part, (values, lengths) in zip(parts, arrays, strict=True):
                _place(values[row, : lengths[row]], part, rng.uniform(*field.db), rng)
            speech = parts.sum(axis=0)
            if self._noise:
                noise[:] = self._noise(speech, self.sample_rate, rng) - speech
            if (peak := np.abs(speech + noise).max(initial=0)) > field.peak:
                parts *= field.peak / peak
                noise *= field.peak / peak
        made = {field.name: sources.sum(axis=1) + noises, f"{field.name}_sources": sources}
        return made | ({f"{field.name}_noise": noises} if self._noise else {})


def _place(signal: NDArray[np.float32], target: NDArray[np.float32], db: float, rng: np.random.Generator) -> None:
    offset = int(rng.integers(abs(len(signal) - len(target)) + 1))
    if len(signal) > len(target):
        signal = signal[offset : offset + len(target)]
        offset = 0
    if signal.any():
        gain = 10 ** (db / 20) / np.sqrt(np.square(signal, dtype=float).mean())
        target[offset : offset + len(signal)] = signal * np.float32(gain)
