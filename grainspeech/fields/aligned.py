"""The `Aligned` field."""

import dataclasses
import functools
import math
import warnings
from typing import Annotated, Any

import numpy as np
import pydantic
from numpy.typing import NDArray

from grainspeech.audio.samples import adapt_channels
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
    stored_timing,
)
from grainspeech.fields.buffers import BufferPool
from grainspeech.fields.stored import StoredArray
from grainspeech.fields.timeline import Timeline, whole_if_near
from grainspeech.fingerprints import hash_texts
from grainspeech.options import Count, Name, NonNegative
from grainspeech.store.layout import AUDIO

_UNNOTICED_SECONDS = 0.045  # two frames at 50 Hz: extractors differ by that much at the ends


@dataclasses.dataclass(frozen=True)
class Aligned(Field):
    """Stored arrays, and the audio, fitted to the frames of the first and cropped together.

    Each becomes float32 (rows, steps, ...), zero-padded, with `<name>_lengths` in its own steps, which are exactly a
    whole number of times the first's. An array that is too long loses its end, and one that is too short is
    extended by a copy of the steps before its last. Audio is mono, and is extended by zeros.

    Args:
      arrays: Their names, the one with the lowest frame rate first. `audio` may be among the others.
      stride: Extend every example to a multiple of this many frames.
      crop: Take a random part of this many frames, anew each epoch. Only that part is read.
      tolerance: Seconds by which an array may differ from the first, and that from the audio. More is an error.
    """

    arrays: Annotated[tuple[Name, ...], pydantic.Field(min_length=1)]
    _: dataclasses.KW_ONLY
    stride: Count = 1
    crop: Count | None = None
    tolerance: NonNegative = 0.15

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.arrays[0] == AUDIO or len(set(self.arrays)) < len(self.arrays):
            raise GrainspeechError(f"{self.describe()}: name each once, and the array with the lowest rate first.")
        if self.crop and self.crop % self.stride:
            raise GrainspeechError(f"{self.describe()}: crop must be a multiple of stride.")

    @property
    def key(self) -> str:
        return self.arrays[0]

    def bind(self, view: View, seed: int) -> "BoundAligned":
        if not view.has_whole_examples:
            raise GrainspeechError(f"{self.describe()} takes whole examples, not windows. For parts, pass crop=.")
        return BoundAligned(self, view, seed)


class BoundAligned(BoundField):
    """What `loader.fields[first]` gives for `Aligned`: its `frame_rate`, and in `ratios` each array's steps a frame."""

    def __init__(self, field: Aligned, view: View, seed: int) -> None:
        self.field, self._view, self._seed, self._pool = field, view, seed, BufferPool()
        self._arrays = {name: StoredArray(view, name) for name in field.arrays if name != AUDIO}
        self._short: set[str] = set()
        self.data_checksum = hash_texts(*(array.checksum for array in self._arrays.values()))
        rates = {name: self._rate_of(name) for name in field.arrays}
        self.frame_rate = rates[field.key]
        self.ratios = {name: round(rate / self.frame_rate) for name, rate in rates.items()}
        for name, rate in rates.items():
            if not math.isclose(rate, self.ratios[name] * self.frame_rate, rel_tol=1e-6):
                raise GrainspeechError(
                    f"{field.describe()}: {name!r} has {rate:g} steps a second, which is no multiple of the "
                    f"{self.frame_rate:g} of {field.key!r}. Put the slowest first, and convert audio to the "
                    "rate that the arrays were made from."
                )
        sizes, self.timing = view.greatest(self._checked_frames), stored_timing(view)
        if field.crop:
            sizes, rate = np.full_like(sizes, field.crop), int(view.lengths["rate"].max())
            self.timing = Timing(np.full_like(sizes, round(field.crop / self.frame_rate * rate)), rate)
        seconds = field.crop / self.frame_rate if field.crop else math.inf
        self.placement = Placement(field.key, "stored", seconds if field.crop else None, field.key, draws=field.key)
        self.series = {
            name: Series("sample" if name == AUDIO else "frame", sizes * ratio, 0.0, seconds, False, bool(field.crop))
            for name, ratio in self.ratios.items()
        }

    def _rate_of(self, name: str) -> float:
        if name == AUDIO:
            return output_format(self._view, None, 1)[0]
        array = self._arrays[name]
        array.require_rate("aligned arrays")
        if not math.isclose(min(array.rates), max(array.rates), rel_tol=1e-6):
            raise GrainspeechError(
                f"The array {name!r} of {self._view.stores} has several frame rates: {sorted(array.rates)}."
            )
        return max(array.rates)

    def stored_frames(self, rows: Indices) -> Indices:
        return self._view.stores.spans(rows, self.field.key)["frames"]

    def to_stride(self, frames: Indices) -> Indices:
        return frames + -frames % self.field.stride

    def _checked_frames(self, indices: Indices) -> Indices:
        rows, first = self._view.rows(indices), self.field.key
        frames, audio = self.stored_frames(rows), self._view.durations(indices)
        for name, array in self._arrays.items():
            steps = self._view.stores.spans(rows, name)["frames"]
            seconds, expected = (
                steps / (self.frame_rate * self.ratios[name]),
                audio if name == first else frames / self.frame_rate,
            )
            if (is_bad := (np.abs(seconds - expected) > self.field.tolerance + 1e-9) | (steps == 0)).any():
                bad = int(is_bad.argmax())
                raise GrainspeechError(
                    f"{array.describe(rows[bad])} has {steps[bad]} steps, or {seconds[bad]:g} s, and its "
                    f"{AUDIO if name == first else repr(first)} lasts {expected[bad]:g} s. "
                    "Make it again, or raise Aligned's tolerance."
                )
            if name != first and name not in self._short and (expected - seconds).max() > _UNNOTICED_SECONDS:
                worst = int((expected - seconds).argmax())
                self._short.add(name)
                warnings.warn(
                    f"{array.describe(rows[worst])} ends {expected[worst] - seconds[worst]:.3g} s before its "
                    f"{first!r}. Aligned fills the gap with a copy of earlier steps, which count as real. Make it "
                    "again, or lower Aligned's tolerance to refuse such examples.",
                    stacklevel=1,
                )
        return self.to_stride(frames)

    def specs(self, room: Room) -> dict[str, Spec]:
        specs = {}
        for name, ratio in self.ratios.items():
            shape = self._arrays[name].frame_shape if name != AUDIO else ()
            specs[name] = spec(np.float32, room.most(self.series[self.field.key].sizes) * ratio, *shape)
            specs[f"{name}_lengths"] = spec(np.int32)
        return specs

    def load(self, request: Request) -> Batch:
        field, audio = self.field, self._view.stretches(request.indices)
        whole = {name: audio if name == AUDIO else self._arrays[name].whole(audio.rows) for name in field.arrays}
        frames = self.to_stride(whole[field.key].lengths)
        starts = np.zeros_like(frames)
        if field.crop:  # from where every array is real, if that is long enough
            shared = np.min([whole[name].lengths // ratio for name, ratio in self.ratios.items()], axis=0)
            starts, frames = (
                keyed_starts(self._seed, request, field.key, shared - field.crop + 1),
                np.minimum(frames, field.crop),
            )
        width = request.width(self.series[field.key].sizes, frames)
        batch: Batch = {}
        for name, ratio in self.ratios.items():
            part, lengths = whole[name].part(starts * ratio, frames * ratio), (frames * ratio).astype(np.int32)
            if name == AUDIO:
                batch[name] = self._read_audio(part, width * ratio, request)
            else:
                batch[name] = self._arrays[name].read(part, width * ratio, request)
                for row in np.flatnonzero(part.lengths < lengths).tolist():
                    _extend(batch[name][row, : lengths[row]], int(part.lengths[row]))
            batch[f"{name}_lengths"] = lengths
            request.timelines[name] = functools.partial(self._timeline, name, audio, starts, lengths, width * ratio)
        return batch

    def _read_audio(self, part: Stretches, width: int, request: Request) -> NDArray[np.float32]:
        audio = self._pool.empty((len(part.rows), width, 1), np.float32)
        is_direct = part.spans["width"] == 1
        part.read_rows(is_direct, audio, request.checkpoint)
        for row, signal in part.signals(~is_direct) if not is_direct.all() else ():
            audio[row, : len(signal)] = adapt_channels(signal, 1)
        return audio[..., 0]

    def _timeline(
        self, name: str, audio: Stretches, starts: Indices, lengths: NDArray[np.int32], width: int
    ) -> Timeline:
        rate = audio.spans["rate"]
        hop = whole_if_near(rate / (self.frame_rate * self.ratios[name]))
        made = Timeline.of_audio(starts / self.frame_rate, {}, lengths * hop, rate, width)
        return made._replace(hop=None if name == AUDIO else hop, lengths=lengths, leads=np.zeros_like(lengths))


def _extend(row: NDArray[Any], length: int) -> None:
    missing = len(row) - length
    row[length:] = row[length - 1 - missing : length - 1] if missing < length else row[length - 1]
