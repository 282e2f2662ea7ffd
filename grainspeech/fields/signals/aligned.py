"""The `Aligned` field."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import pydantic
from numpy.typing import NDArray

from grainspeech.base.buffers import BufferPool
from grainspeech.base.errors import GrainspeechError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.base.options import Count, Name, NonNegative
from grainspeech.clock.pieces import Pieces, whole_if_near
from grainspeech.clock.reading import read_converted
from grainspeech.clock.timeline import Timeline
from grainspeech.fields.examples import Examples
from grainspeech.fields.field import Field
from grainspeech.fields.partners import key_of
from grainspeech.fields.placement import Placement
from grainspeech.fields.rows import Rows, Timed
from grainspeech.fields.signals.audio_format import formats_of, output_format
from grainspeech.fields.signals.cropping import FieldCrop
from grainspeech.fields.specs import Spec
from grainspeech.store.layout import AUDIO
from grainspeech.store.stores import Indices

_UNNOTICED_SECONDS = 0.045  # two frames at 50 Hz: extractors differ by that much at the ends


@dataclasses.dataclass(frozen=True)
class Aligned(Field):
    """Stored arrays, and the audio, fitted to the frames of the first and cropped together.

    Each becomes float32 (rows, steps, ...), zero-padded, with `<name>_lengths` in its own steps, which are exactly a
    whole number of times the first's. An array that is too long loses its end, and one that is too short is
    extended by a copy of the steps before its last. Audio is mono, and is extended by zeros.

    Args:
      arrays: Their names, the one with the lowest frame rate first. `audio` may be among the others. They may all
        be one partner's, as `partner.name`.
      stride: Extend every example to a multiple of this many frames.
      crop: Take a random part of this many frames, anew each epoch. Only that part is read.
      tolerance: Seconds by which an array may differ from the first, and that from the audio. More is an error.

    >>> crops = gs.Corpus("corpora/meetings").crop(1)
    >>> batch = gs.Loader(crops, gs.Fixed(1), [gs.Aligned(["codes", "audio"])]).batches[0]
    >>> batch["codes"].shape, batch["audio"].shape
    ((1, 50, 2), (1, 8000))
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
        return self.batch_key(self.arrays[0])

    def reads_from(self) -> str:
        return self.arrays[0]

    def reading_from(self, source: str) -> Field:
        partner = self.arrays[0].removesuffix(source)
        if others := [name for name in self.arrays if not name.startswith(partner)]:
            raise GrainspeechError(f"{self.describe()}: {others[0]!r} is not on the clock of {self.arrays[0]!r}.")
        names = tuple(name.removeprefix(partner) for name in self.arrays)
        options: dict[str, Any] = {"stride": self.stride, "crop": self.crop, "tolerance": self.tolerance}
        return _AlignedOfPartner(names, prefix=self.batch_key(key_of(partner)), **options)

    def batch_key(self, array: str) -> str:
        return array

    def bind(self, examples: Examples) -> "BoundAligned":
        return BoundAligned(self, examples)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _AlignedOfPartner(Aligned):
    """An `Aligned` field whose arrays have a partner's name before their own in the batch."""

    prefix: str

    def batch_key(self, array: str) -> str:
        return self.prefix + array


class BoundAligned:
    """What `loader.fields[first]` gives for `Aligned`: its `frame_rate`, and in `ratios` each array's steps a frame."""

    def __init__(self, field: Aligned, examples: Examples) -> None:
        self.field = field
        self._view = examples.view
        self._pool = BufferPool()
        self._first = field.arrays[0]
        self._arrays = {name: examples.array(name) for name in field.arrays if name != AUDIO}
        self.checksum = hash_texts(*(array.checksum for array in self._arrays.values()))
        rates = {name: self._rate_of(name) for name in field.arrays}
        self.frame_rate = rates[self._first]
        self.ratios = {name: round(rate / self.frame_rate) for name, rate in rates.items()}
        for name, rate in rates.items():
            if not math.isclose(rate, self.ratios[name] * self.frame_rate, rel_tol=1e-6):
                raise GrainspeechError(
                    f"{field.describe()}: {name!r} has {rate:g} steps a second, which is no multiple of the "
                    f"{self.frame_rate:g} of {self._first!r}. Put the slowest first, and convert audio to the "
                    "rate that the arrays were made from."
                )
        self._crop = FieldCrop(field.crop / self.frame_rate, field.key) if field.crop else None
        self._short: set[str] = set()
        for rows, _ in self._view.stored_uses():
            self._check(rows)

    def _rate_of(self, name: str) -> float:
        if name == AUDIO:
            return output_format(self._view, formats_of(self._view), None, 1)[0]
        array = self._arrays[name]
        if not array.frame_rate:
            raise GrainspeechError(array.lacks_rate("aligned arrays"))
        array.require_one_rate(tolerance=1e-6)
        return array.frame_rate

    def _to_stride(self, frames: Indices) -> Indices:
        return frames + -frames % self.field.stride

    def _lengths(self, indices: Indices) -> Indices:
        return self._to_stride(self._arrays[self._first].lengths(indices))

    def _check(self, rows: Indices) -> None:
        first = self._first
        audio = self._view.stores.spans(rows)
        first_seconds = self._arrays[first].stored_lengths(rows) / self.frame_rate
        for name, array in self._arrays.items():
            steps = array.stored_lengths(rows)
            seconds = steps / (self.frame_rate * self.ratios[name])
            expected = audio["frames"] / audio["rate"] if name == first else first_seconds
            if (is_bad := (np.abs(seconds - expected) > self.field.tolerance + 1e-9) | (steps == 0)).any():
                bad = int(is_bad.argmax())
                raise GrainspeechError(
                    f"{array.describe(rows[bad])} has {steps[bad]} steps, or {seconds[bad]:g} s, and its "
                    f"{AUDIO if name == first else repr(first)} lasts {expected[bad]:g} s. "
                    "Make it again, or raise Aligned's tolerance."
                )
            if name != first and name not in self._short and (expected - seconds).max(initial=0) > _UNNOTICED_SECONDS:
                worst = int((expected - seconds).argmax())
                self._short.add(name)
                warnings.warn(
                    f"{array.describe(rows[worst])} ends {expected[worst] - seconds[worst]:.3g} s before its "
                    f"{first!r}. Aligned fills the gap with a copy of earlier steps, which count as real. Make it "
                    "again, or lower Aligned's tolerance to refuse such examples.",
                    stacklevel=1,
                )

    def specs(self, examples: Examples) -> Mapping[str, Spec]:
        field, view, first = self.field, self._view, self._arrays[self._first]
        sizes = self._to_stride(first.sizes)
        placement = Placement.of_stored_frames(view, field.key)
        if self._crop:
            sizes = np.full_like(sizes, field.crop)
            placement = self._crop.applied_to(placement, round(self._crop.seconds * placement.sample_rate))
        specs = {
            field.key: Spec(
                (None, *first.frame_shape),
                max_length=sizes,
                lengths=None if field.crop or view.time.is_random or not view.has_exact_lengths else self._lengths,
                frame_rate=self.frame_rate,
                placement=placement,
            )
        }
        for name in field.arrays[1:]:
            key = field.batch_key(name)
            shape = () if name == AUDIO else self._arrays[name].frame_shape
            # It lines up with the first by construction, so only that is compared with other fields' arrays.
            follower = placement._replace(content=None, unit="sample" if name == AUDIO else "frame")
            specs[key] = Spec((None, *shape), like=field.key, times=self.ratios[name], placement=follower)
            specs[f"{key}_lengths"] = Spec((), np.int32)
        return specs

    def _streams(self, clock: Pieces) -> dict[str, Pieces]:
        """The pieces of each array. Where a view cuts between frames, all keep to the frames of the first."""
        if clock.is_whole:
            return {name: clock.on(name) for name in self.ratios}
        first = clock.on(self._first)
        streams = {name: first.finer(name, ratio) for name, ratio in self.ratios.items()}
        return streams | ({AUDIO: streams[AUDIO]._replace(scaling=clock.scaling)} if AUDIO in streams else {})

    def load(self, rows: Rows) -> Mapping[str, Any]:
        field = self.field
        streams = self._streams(rows.clock)
        frames = self._to_stride(streams[self._first].lengths)
        starts = np.zeros_like(frames)
        if self._crop and field.crop:  # from where every array is real, if that is long enough
            shared = np.min([streams[name].lengths // ratio for name, ratio in self.ratios.items()], axis=0)
            starts = self._crop.starts(rows, shared, field.crop)
            frames = np.minimum(frames, field.crop)
        width = rows.width(field.key, frames)
        arrays = dict[str, Any]()
        for name, ratio in self.ratios.items():
            part = streams[name].part(starts * ratio, frames * ratio)
            lengths = (frames * ratio).astype(np.int32)
            if name == AUDIO:
                values = self._read_audio(part, width * ratio, rows)
            else:
                values = self._arrays[name].read(part, width * ratio, rows.raise_if_cancelled)
                for row in np.flatnonzero(part.lengths < lengths).tolist():
                    _extend(values[row, : lengths[row]], int(part.lengths[row]))
            timeline = functools.partial(_timeline, rows.clock, part, lengths, width * ratio)
            key = field.batch_key(name)
            arrays |= {key: Timed(values, timeline), f"{key}_lengths": lengths}
        return arrays

    def _read_audio(self, part: Pieces, width: int, rows: Rows) -> NDArray[np.float32]:
        audio = self._pool.empty((len(rows), width, 1), np.float32)
        read_converted(part, audio, None, 1, rows.raise_if_cancelled)
        return audio[..., 0]


def _timeline(clock: Pieces, part: Pieces, lengths: NDArray[np.int32], width: int) -> Timeline:
    samples = lengths * whole_if_near(clock.rates / part.rates)
    timeline = Timeline.of_frames(clock, part, width, samples=samples)
    return timeline._replace(hop=None if part.stream == AUDIO else timeline.hop, lengths=lengths)


def _extend(row: NDArray[Any], length: int) -> None:
    missing = len(row) - length
    row[length:] = row[length - 1 - missing : length - 1] if missing < length else row[length - 1]
