"""The `Audio` field."""

import dataclasses
import math
import warnings
from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from grainspeech.audio.resample import resample_within, resampled_length
from grainspeech.audio.samples import Signal, adapt_channels, repeat_into, to_int16, to_samples
from grainspeech.batching.base import Indices
from grainspeech.corpus.stretches import Stretches
from grainspeech.corpus.views import View
from grainspeech.errors import GrainspeechError
from grainspeech.fields.audio_format import output_format
from grainspeech.fields.base import (
    Batch,
    BoundField,
    Field,
    Placement,
    Request,
    Room,
    Series,
    Spec,
    Timing,
    keyed_starts,
    spec,
)
from grainspeech.fields.buffers import BufferPool
from grainspeech.fields.timeline import Path, Timeline
from grainspeech.keyed import Draws, make_key, subkey
from grainspeech.options import Channels, Count, Name, Positive
from grainspeech.transforms.base import Moved, Transform
from grainspeech.transforms.simple import Segment


@dataclasses.dataclass(frozen=True, kw_only=True)
class Audio(Field):
    """`audio`, (rows, samples) or (rows, samples, channels), and `audio_lengths`, int32 (rows,).

    A row is cropped, brought to its channels and rate, transformed, and padded, in that order.

    Args:
      name: The batch key, for a batch with several audio fields.
      sample_rate: Resample to this rate, in Hz. Needed if the corpus has several.
      channels: A count (1 averages; more repeats mono), or a list of the ones to keep. Needed if the
        corpus has several channel counts.
      upmix: What mono audio has in the further channels: itself, or zeros as in Lhotse.
      pad: What follows a signal in its row. `repeat` is whole copies, then the signal's end, as in NeMo.
      seconds: Make every row this long, not as long as its bucket. Longer audio loses its end.
      crop: As `seconds`, but the part is chosen at random, anew each epoch. Only that part is read.
      crop_key: Fields with the same key and `crop` get the same part. By default, the field's name.
      transforms: Steps from `grainspeech.transforms`.
      dtype: float32 is scaled to [-1, 1]. int16 halves the bytes to transfer, and saturates.
      side: Which recording of a pair, 0 or 1.
    """

    name: Name = "audio"
    sample_rate: Count | None = None
    channels: Channels | None = None
    upmix: Literal["repeat", "zeros"] = "repeat"
    pad: Literal["zeros", "repeat"] = "zeros"
    seconds: Positive | None = None
    crop: Positive | None = None
    crop_key: Name | None = None
    transforms: tuple[Transform, ...] = ()
    dtype: Literal["float32", "int16"] = "float32"
    side: Literal[0, 1] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.seconds and self.crop:
            raise GrainspeechError("Audio takes seconds or crop, not both: a crop is already that long.")
        if self.crop_key and not self.crop:
            raise GrainspeechError("Audio: crop_key needs crop.")

    @property
    def key(self) -> str:
        return self.name

    def bind(self, view: View, seed: int, draws_name: str | None = None) -> "BoundAudio":
        if self.side >= view.sides:
            raise GrainspeechError("Audio(side=1) is for the second recording of a pair: use corpus.pairs(...).")
        if self.name in view.stores.arrays:
            warnings.warn(
                f"Audio(name={self.name!r}) gives the main audio under that name, and not the stored array "
                f"{self.name!r}. Read that with Features or Aligned, or choose another name.",
                stacklevel=1,
            )
        return BoundAudio(self, view, seed, draws_name or self.name)


class BoundAudio(BoundField):
    """What `loader.fields[name]` gives for an `Audio`: its `sample_rate` and `channels`."""

    def __init__(self, field: Audio, view: View, seed: int, draws_name: str) -> None:
        self.field, self._view, self._seed, self._draws_name = field, view, seed, draws_name
        self.sample_rate, self.channels = output_format(view.recordings, field.sample_rate, field.channels)
        rate, seconds = self.sample_rate, field.seconds or field.crop
        self._steps = [transform.bind(rate, self.channels) for transform in field.transforms]
        self._fixed = max(to_samples(seconds, rate), 1) if seconds else None
        longest = resampled_length(view.lengths["frames"], view.lengths["rate"], rate)
        if view.sides > 1 and len(np.unique(view.recordings.lengths["rate"])) > 1:
            longest += 1  # the shorter recording of a pair may round up past the longer
        self._sizes = np.maximum.accumulate(self._longest_outcome(longest))
        self.timing = Timing(self._sizes, rate)
        shown = (field.crop or math.inf) * math.prod(transform.shrinkage() for transform in field.transforms)
        self.series = {
            field.name: Series(
                "sample",
                self._sizes,
                seconds=shown,
                can_pack=field.pad == "zeros",
                is_cut=self._is_cut(longest),
            )
        }
        self.placement = Placement(
            field.name,
            "audio",
            field.crop,
            field.crop_key or draws_name,
            field.crop_key not in (None, field.name),
            tuple(transform.describe() for transform in field.transforms if transform.p and transform.moves_time()),
            draws_name,
            field.transforms,
        )
        self._pool = BufferPool()

    def _is_cut(self, lengths: Indices) -> bool:
        for transform in (transform for transform in self.field.transforms if transform.p):
            made = transform.longest(lengths, self.sample_rate)
            if isinstance(transform, Segment) and (made < lengths).any():
                return True
            lengths = made if transform.p == 1 else np.maximum(made, lengths)
        return bool(self._fixed and self._fixed < lengths.max())

    def _transform_keys(self, request: Request) -> list[int]:
        return subkey(make_key(self._seed, request.epoch, "transforms", self._draws_name), request.draws).tolist()

    def _chosen_steps(self, key: int) -> Iterator[tuple[int, Draws]]:
        for number, transform in enumerate(self.field.transforms):
            draws = Draws(subkey(key, number))
            if draws.uniform() < transform.p:
                yield number, draws

    def shown_seconds(self, request: Request, stored: NDArray[np.float64]) -> NDArray[np.float64]:
        stretches = self._needed(request)
        lengths = resampled_length(stretches.lengths, stretches.spans["rate"], self.sample_rate)
        for row, key in enumerate(self._transform_keys(request)):
            for number, draws in self._chosen_steps(key):
                lengths[row] = self.field.transforms[number].length_after(int(lengths[row]), draws, self.sample_rate)
        return np.minimum(lengths, self._fixed or np.inf) / self.sample_rate

    def _longest_outcome(self, lengths: Indices) -> Indices:
        for transform in self.field.transforms:
            made = transform.longest(lengths, self.sample_rate)
            lengths = made if transform.p == 1 else np.maximum(made, lengths)
        return np.full_like(lengths, self._fixed) if self._fixed else lengths

    def specs(self, room: Room) -> dict[str, Spec]:
        name, channels = self.field.name, (self.channels,) * (self.channels > 1)
        audio = spec(np.dtype(self.field.dtype).type, room.most(self._sizes), *channels)
        return {name: audio, f"{name}_lengths": spec(np.int32)}

    def _needed(self, request: Request) -> Stretches:
        """The part of each example to read."""
        field, stretches = self.field, self._view.stretches(request.indices, self.field.side)
        if not self._fixed or (field.seconds and field.transforms):  # a transform may look at the whole signal
            return stretches
        size = np.ceil(self._fixed * (stretches.spans["rate"] / self.sample_rate)).astype(np.int64)
        if not field.crop:
            return stretches.part(0, size)
        starts = keyed_starts(self._seed, request, field.crop_key or self._draws_name, stretches.lengths - size + 1)
        shrinkage = math.prod(transform.shrinkage() for transform in field.transforms)
        return stretches.part(starts, np.ceil(size * shrinkage).astype(np.int64))

    def load(self, request: Request) -> Batch:
        field, stretches = self.field, self._needed(request)
        spans, lengths = stretches.spans, stretches.lengths.astype(np.int32)
        if request.room:
            width = request.room.most(self._sizes)
        else:
            longest = resampled_length(stretches.lengths, spans["rate"], self.sample_rate)
            width = int(self._longest_outcome(longest).max())
        paths: dict[int, Path] = {}
        audio = self._pool.empty((len(spans), width, self.channels), field.dtype)
        is_direct = (spans["rate"] == self.sample_rate) & (spans["width"] == self.channels)
        if (
            self._steps
            or isinstance(field.channels, tuple)
            or (stretches.scaling is not None and audio.dtype == np.int16)
        ):
            is_direct[:] = False
        if is_direct.any():
            stretches.read_rows(is_direct, audio, request.checkpoint)
        if not is_direct.all():
            keys = self._transform_keys(request)
            for row, signal in stretches.signals(~is_direct, request.checkpoint):
                signal, paths[row] = self._process(signal, spans["rate"][row], keys[row])
                signal = signal[: self._fixed]
                lengths[row] = len(signal)
                audio[row, : len(signal)] = to_int16(signal) if audio.dtype == np.int16 else signal
                audio[row, len(signal) :] = 0
        if not request.room and not self._fixed and lengths.max() < width:  # transforms made less than they might
            width = int(lengths.max())
            audio = np.ascontiguousarray(audio[:, :width])
        request.timelines[field.name] = lambda: Timeline.of_audio(
            stretches.starts / spans["rate"], paths, lengths, self.sample_rate, width
        )
        if field.pad == "repeat":
            for row in np.flatnonzero(lengths < audio.shape[1]).tolist():
                repeat_into(audio[row], lengths[row])
        return {field.name: audio[..., 0] if self.channels == 1 else audio, f"{field.name}_lengths": lengths}

    def _process(self, signal: Signal, rate: float, key: int) -> tuple[Signal, Path]:
        is_upmixed = signal.shape[1] == 1 and isinstance(self.field.channels, int)
        signal = adapt_channels(signal, self.field.channels)
        if is_upmixed and self.field.upmix == "zeros":
            signal[:, 1:] = 0
        signal = resample_within(signal, rate, self.sample_rate)
        path = Path(1.0, 0.0, 0.0, len(signal))
        for number, draws in self._chosen_steps(key):
            made = self._steps[number](signal, draws)
            signal, scale, shift = made if isinstance(made, Moved) else Moved(made)
            path = path.then(scale, shift, len(signal))
        return signal, path
