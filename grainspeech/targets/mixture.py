"""The `Mixture` field."""

import dataclasses
import functools
import importlib
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import grainspeech as gs
from grainspeech.targets.common import Positive, partners_texts, require_padded
from grainspeech.targets.rooms import Rooms

Signal = NDArray[np.float32]  # (samples, channels)


@dataclasses.dataclass(frozen=True)
class Mixture(gs.Field):
    """Mixes the arrays of several `Audio` fields anew in each epoch: `mixture`, (rows, samples), is the sum of
    `mixture_sources`, (rows, sources, samples), and of `mixture_noise` if there is noise.

    With several channels, each has a last axis for them.

    Args:
      sources: The names of float32 arrays at one rate, such as the example's audio and a partner's.
      db: The range of each source's RMS level.
      peak: If the mixture would pass it, everything is scaled down together.
      noise: A corpus to add a recording from, at a ratio in `snr` to the sum of the sources.
      delay: Keeps every source whole. They start in a random order, each after the one before by a number of seconds
        in this range. Without it, the mixture is as long as the first source: a longer one is cropped at random, and a
        shorter one put at a random place.
      rooms: A corpus of impulse responses at the sources' rate. All the sources of a row are in one room. Mono
        sources get as many channels as the responses have.
      room_by: The column of `rooms` that names the room, so that each source gets a position of its own in it.
        Without it, they all get the same response.
      report: Adds `mixture_lengths`, and `mixture_offsets` and `mixture_gains`, both (rows, sources). An offset is the
        sample at which a source starts, and is negative if its start was cut off. `delay` implies it.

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
    delay: tuple[float, float] | None = None
    rooms: gs.Corpus | str | Path | None = None
    room_by: str | None = None
    report: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.sources or not -np.inf < self.db[0] <= self.db[1] < np.inf:
            raise gs.GrainspeechError(f"{self.describe()} needs some sources, and db as (low, high).")
        if self.delay and not 0 <= self.delay[0] <= self.delay[1] < np.inf:
            raise gs.GrainspeechError(f"{self.describe()} needs delay as (low, high), in seconds from 0.")
        if self.room_by and self.rooms is None:
            raise gs.GrainspeechError(f"{self.describe()}: room_by needs rooms.")
        for option in ("noise", "rooms"):  # opened, so that a checkpoint knows their content, and not their paths
            if isinstance(getattr(self, option), str | Path):
                object.__setattr__(self, option, gs.Corpus(getattr(self, option)))

    def bind(self, examples: gs.Examples) -> "BoundMixture":
        return BoundMixture(self)


class BoundMixture:
    """What `loader.fields["mixture"]` gives: its `sample_rate` and `channels`."""

    def __init__(self, field: Mixture) -> None:
        self._field = field
        self._noise = None if field.noise is None else gs.transforms.Noise(field.noise, snr=field.snr)
        self._rooms = Rooms(field.rooms, field.room_by) if isinstance(field.rooms, gs.Corpus) else None
        self.checksum = self._rooms.checksum if self._rooms else ""

    def _find_format(self, examples: gs.Examples) -> None:
        field = self._field
        specs = [require_padded(examples, name, field) for name in field.sources]
        makers = [examples.maker_of(name) for name in field.sources]
        rates = {getattr(maker, "sample_rate", None) for maker in makers}
        counts = {getattr(maker, "channels", 1) for maker in makers}
        is_audio = all(
            spec.shape == (None,) or hasattr(maker, "channels") for spec, maker in zip(specs, makers, strict=True)
        )
        is_float = all(spec.dtype == np.float32 for spec in specs)
        is_alike = None not in rates and len(rates) == len(counts) == 1
        if not (is_audio and is_float and is_alike):
            raise gs.GrainspeechError(f"{field.describe()} mixes float32 Audio fields of one rate and channel count.")
        self.sample_rate = int(rates.pop() or 0)
        self.channels: int = counts.pop()
        if rooms := self._rooms:
            if rooms.sample_rate != self.sample_rate or self.channels not in (1, rooms.channels):
                raise gs.GrainspeechError(
                    f"Mixture: the rooms have {rooms.channels} channels at {rooms.sample_rate} Hz, and the sources "
                    f"{self.channels} at {self.sample_rate} Hz. Convert the rooms with "
                    f"--sample-rate {self.sample_rate}, and make the sources mono."
                )
            self.channels = rooms.channels

    def specs(self, examples: gs.Examples) -> Mapping[str, gs.Spec]:
        field, name = self._field, self._field.name
        self._find_format(examples)
        if self._noise:  # which refuses now what it cannot use
            self._noise(np.ones((1, self.channels)), self.sample_rate, np.random.default_rng(0))
        shape = (None,) if self.channels == 1 else (None, self.channels)
        if field.delay:
            lengths = functools.partial(self._most_samples, examples)
            longest = max(int(lengths(indices).max()) for indices in examples.chunks())
            specs = {name: gs.Spec(shape, lengths=lengths, max_length=longest)}
        else:
            self._warn_of_cut_texts(examples)
            specs = {name: gs.Spec(shape, like=field.sources[0])}
        like = name if field.delay else field.sources[0]
        if self._noise:
            specs[f"{name}_noise"] = gs.Spec(shape, like=like)
        specs[f"{name}_sources"] = gs.Spec((len(field.sources), *shape), like=like)
        if field.report or field.delay:
            specs[f"{name}_lengths"] = gs.Spec((), "int32")
            specs[f"{name}_offsets"] = gs.Spec((len(field.sources),), "int32")
            specs[f"{name}_gains"] = gs.Spec((len(field.sources),), "float32")
        self._keys = list(specs)
        return specs

    def _delays(self) -> tuple[int, int]:
        """The fewest and the most samples from one source's start to the next."""
        low, high = self._field.delay or (0, 0)
        return round(low * self.sample_rate), round(high * self.sample_rate)

    def _most_samples(self, examples: gs.Examples, indices: Any) -> Any:
        longest = np.max([examples.lengths(name, indices) for name in self._field.sources], axis=0)
        return longest + (len(self._field.sources) - 1) * self._delays()[1]

    def _warn_of_cut_texts(self, examples: gs.Examples) -> None:
        first, *others = self._field.sources
        for name in others:
            texts = partners_texts(examples, getattr(examples.maker_of(name), "partner", None))
            if texts and any(
                (examples.lengths(name, some) > examples.lengths(first, some)).any() for some in examples.chunks()
            ):
                warnings.warn(
                    f"{texts[0]!r} is the whole transcript, and the Mixture crops {name!r} to the length of {first!r}. "
                    "Give it delay=(low, high) to keep whole utterances.",
                    stacklevel=1,
                )

    def load(self, rows: gs.Rows) -> Mapping[str, Any]:
        field = self._field
        arrays = [(rows.output(name), rows.output(f"{name}_lengths")) for name in field.sources]
        room_generators = rows.generators(f"{field.name} room")
        made: dict[str, list[Any]] = {key: [] for key in self._keys}
        for row, rng in enumerate(rows.generators(field.name)):
            signals = [np.atleast_3d(values)[row, : lengths[row]] for values, lengths in arrays]
            responses = self._rooms.draw(len(signals), room_generators[row]) if self._rooms else None
            mixed = self._mix(signals, responses, rng)
            for key, values in made.items():
                values.append(mixed[key.removeprefix(field.name)])
        return made

    def _mix(self, signals: list[Signal], responses: list[Signal] | None, rng: np.random.Generator) -> dict[str, Any]:
        """One row of each array, by what its name has after the field's."""
        field = self._field
        offsets, levels, length = self._lay_out(np.array(list(map(len, signals))), rng)
        sources = np.zeros((len(signals), length, self.channels), np.float32)
        gains = np.zeros(len(signals))
        for number, signal in enumerate(signals):
            response = responses[number] if responses else None
            gains[number] = _place(signal, sources[number], offsets[number], levels[number], response)
        if self.channels == 1:
            sources = sources[..., 0]
        speech = sources.sum(axis=0)
        noise = self._noise(speech, self.sample_rate, rng) - speech if self._noise else np.zeros_like(speech)
        if (peak := np.abs(speech + noise).max(initial=0)) > field.peak:
            sources *= field.peak / peak
            noise *= field.peak / peak
            gains *= field.peak / peak
        mixture = sources.sum(axis=0) + noise
        return {
            "": mixture,
            "_sources": sources,
            "_noise": noise,
            "_lengths": length,
            "_offsets": offsets,
            "_gains": gains,
        }

    def _lay_out(self, lengths: NDArray[Any], rng: np.random.Generator) -> tuple[NDArray[Any], NDArray[Any], int]:
        """Draws each source's offset and level. Returns those and the mixture's length."""
        field, count = self._field, len(lengths)
        offsets = np.zeros(count, np.int64)
        if field.delay:
            low, high = self._delays()
            offsets[1:] = np.cumsum(rng.integers(low, high + 1, count - 1))
            offsets = rng.permutation(offsets)
            return offsets, rng.uniform(*field.db, count), int((offsets + lengths).max())
        levels = np.zeros(count)
        for number, spare in enumerate((lengths[0] - lengths).tolist()):
            levels[number] = rng.uniform(*field.db)
            offsets[number] = np.sign(spare) * rng.integers(abs(spare) + 1)
        return offsets, levels, int(lengths[0])


def _place(signal: Signal, target: Signal, offset: int, db: float, response: Signal | None) -> float:
    """Writes a source into its lane of a mixture at a level, and returns the gain that gives it that level."""
    start = max(offset, 0)
    signal = signal[max(-offset, 0) :][: len(target) - start]
    spoken = len(signal)
    if response is not None and spoken:  # the echo goes on after the source, as far as the mixture does
        convolve = importlib.import_module("scipy.signal").fftconvolve
        signal = convolve(signal, response, axes=0)[: len(target) - start]
    if not signal.any():
        return 0
    power = np.square(signal, dtype=float).mean() * (len(signal) / spoken)
    gain = 10 ** (db / 20) / np.sqrt(power)
    target[start : start + len(signal)] = signal * np.float32(gain)
    return gain
