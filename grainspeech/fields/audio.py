"""The `Audio` field."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from grainspeech.audio.resample import resample_within, resampled_length
from grainspeech.audio.samples import Signal, adapt_channels, repeat_into, to_int16, to_samples
from grainspeech.buffers import BufferPool
from grainspeech.corpus.pieces import Floats, Pieces
from grainspeech.corpus.reading import can_copy, copy_rows, signals
from grainspeech.corpus.stores import Indices
from grainspeech.corpus.views import SECOND, View
from grainspeech.errors import GrainspeechError
from grainspeech.fields.audio_format import formats_of, output_format
from grainspeech.fields.examples import Examples
from grainspeech.fields.field import Field
from grainspeech.fields.rows import Rows, Timed
from grainspeech.fields.specs import Placement, Spec, Timing, Track
from grainspeech.fields.timeline import Movement, Timeline
from grainspeech.keyed import Draws, subkey
from grainspeech.options import Channels, Count, Name, Positive
from grainspeech.store.layout import AUDIO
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
      crop: As `seconds`, but the part is chosen at random, anew each epoch. It is this field's own, as for two views
        of an example. For a part that every field shows, use `Corpus.crop`.
      crop_key: Fields with the same key and `crop` get the same part. By default, the field's name.
      transforms: Steps from `grainspeech.transforms`.
      dtype: float32 is scaled to [-1, 1]. int16 halves the bytes to transfer, and saturates.
      side: 1 is `stream="audio2"`, the second recording of a pair.
      stream: Which recording: a second one of the example, a partner's name, or `partner.name`.

    >>> gs.Loader(corpus, gs.Fixed(4), [gs.Audio(sample_rate=16000, seconds=1)]).batches[0]["audio"].shape
    (4, 16000)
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
    stream: Name = AUDIO

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.seconds and self.crop:
            raise GrainspeechError("Audio takes seconds or crop, not both: a crop is already that long.")
        if self.crop_key and not self.crop:
            raise GrainspeechError("Audio: crop_key needs crop.")

    def _source(self) -> str:
        return f"{SECOND}.{self.stream}" if self.side else self.stream

    def _reading(self, source: str) -> "Audio":
        return dataclasses.replace(self, stream=source, side=0)

    def bind(self, examples: Examples) -> "BoundAudio":
        if self.side:
            raise GrainspeechError("Audio(side=1) is for the second recording of a pair: use corpus.pairs(...).")
        return BoundAudio(self, examples.view)


class BoundAudio:
    """What `loader.fields[name]` gives for an `Audio`: its `sample_rate` and `channels`."""

    def __init__(self, field: Audio, view: View) -> None:
        self.field, self._pool, formats = field, BufferPool(), formats_of(view, field.stream)
        self.sample_rate, self.channels = output_format(view, formats, field.sample_rate, field.channels)
        self.checksum = "" if field.stream == AUDIO else view.stores.array_checksum(field.stream)
        rate, seconds = self.sample_rate, field.seconds or field.crop
        self._steps = [transform.bind(rate, self.channels) for transform in field.transforms]
        self._fixed = max(to_samples(seconds, rate), 1) if seconds else None
        self._shrinkage = math.prod(transform.shrinkage() for transform in field.transforms)
        if formats.is_off_clock and (view.time_edits or field.crop):
            warnings.warn(
                f"Some {field.stream!r} of {view} are not as long as their main audio, whose clock they follow. "
                "The two are taken to start together, and what lies past the main audio's end is left out.",
                stacklevel=1,
            )
        longest = self._longest(view, sorted(formats.rates))
        sizes, shown = np.maximum.accumulate(self._longest_outcome(longest)), field.crop or math.inf
        track = Track(view, "sample", Timing(sizes, rate), shown * self._shrinkage, field.pad == "zeros")
        self.spec = Spec(
            (None, self.channels) if self.channels > 1 else (None,),
            field.dtype,
            max_length=sizes,
            track=track._replace(shown_seconds=self.shown_seconds),
            placement=self._placement(longest),
        )

    def _longest(self, view: View, stored_rates: list[int]) -> Indices:
        """Of each kind of example, before transforms."""
        stream, rate = self.field.stream, self.sample_rate

        def stored_lengths(indices: Indices) -> Indices:
            spans = view.stores.spans(view.rows(indices), stream)
            return resampled_length(spans["frames"], spans["rate"], rate)

        if stream != AUDIO and not view.time_edits:
            return view.greatest(stored_lengths)
        longest = resampled_length(view.lengths["frames"], view.lengths["rate"], rate)
        if stream != AUDIO and {*stored_rates, *view.lengths["rate"].tolist()} != {stored_rates[0]}:
            return longest + math.ceil(rate / stored_rates[0])  # rounded to its own samples, and then to ours
        # The shorter recording of a pair may round up past the longer.
        return longest + 1 if SECOND in view.partners and len(stored_rates) > 1 else longest

    def _longest_outcome(self, lengths: Indices) -> Indices:
        for transform in self.field.transforms:
            made = transform.longest(lengths, self.sample_rate)
            lengths = made if transform.p == 1 else np.maximum(made, lengths)
        return np.full_like(lengths, self._fixed) if self._fixed else lengths

    def _placement(self, lengths: Indices) -> Placement:
        field, is_cut = self.field, False
        transforms = [transform for transform in field.transforms if transform.p]
        for transform in transforms:
            made = transform.longest(lengths, self.sample_rate)
            is_cut |= isinstance(transform, Segment) and bool((made < lengths).any())
            lengths = made if transform.p == 1 else np.maximum(made, lengths)
        return Placement(
            "audio",
            field.crop,
            crop_key=field.crop_key or field.name,
            asks_to_share=field.crop_key not in (None, field.name),
            moves=tuple(transform.describe() for transform in transforms if transform.moves_time()),
            draws_key=field.name,
            stream=field.stream,
            transforms=field.transforms,
            is_cut=is_cut or bool(self._fixed and self._fixed < lengths.max()),
        )

    def specs(self, examples: Examples) -> Mapping[str, Spec]:
        return {self.field.name: self.spec}

    def _needed(self, rows: Rows) -> Pieces:
        """The part of each example to read. It is chosen on the clock, so one `crop_key` suits any recordings."""
        field, clock = self.field, rows.clock
        if self._fixed and not (field.seconds and field.transforms):  # a transform may look at the whole signal
            clock = clock if field.crop else clock.on(field.stream)
            size = np.ceil(self._fixed * (clock.rates / self.sample_rate)).astype(np.int64)
            if not field.crop:
                return clock.part(0, size)
            starts = rows.below(field.crop_key or field.name, clock.lengths - size + 1)
            clock = clock.part(starts, np.ceil(size * self._shrinkage).astype(np.int64))
        return clock.on(field.stream)

    def _chosen_steps(self, key: int) -> Iterator[tuple[int, Draws]]:
        for number, transform in enumerate(self.field.transforms):
            draws = Draws(subkey(key, number))
            if draws.uniform() < transform.p:
                yield number, draws

    def shown_seconds(self, rows: Rows) -> Floats:
        audio = self._needed(rows)
        lengths = resampled_length(audio.lengths, audio.rates, self.sample_rate)
        for row, key in enumerate(rows.keys("transforms", self.field.name).tolist()):
            for number, draws in self._chosen_steps(key):
                lengths[row] = self.field.transforms[number].length_after(int(lengths[row]), draws, self.sample_rate)
        return np.minimum(lengths, self._fixed or np.inf) / self.sample_rate

    def load(self, rows: Rows) -> Mapping[str, Any]:
        audio, lengths = self.read(rows, rows.static_width(self.field.name))
        return {self.field.name: audio, f"{self.field.name}_lengths": lengths}

    def read(self, rows: Rows, static_width: int | None) -> tuple[Timed, NDArray[np.int32]]:
        field, pieces = self.field, self._needed(rows)
        lengths, movements = pieces.lengths.astype(np.int32), dict[int, Movement]()
        width = static_width or max(
            int(self._longest_outcome(resampled_length(pieces.lengths, pieces.rates, self.sample_rate)).max()), 1
        )
        audio = self._pool.empty((len(lengths), width, self.channels), field.dtype)
        is_copied = (pieces.rates == self.sample_rate) & (pieces.widths == self.channels) & can_copy(pieces)
        is_unscaled = audio.dtype == np.int16 and (
            pieces.scaling is not None or pieces.stream not in pieces.stores.recordings
        )
        if self._steps or isinstance(field.channels, tuple) or is_unscaled or (pieces.lengths > width).any():
            is_copied[:] = False
        if is_copied.any():
            copy_rows(pieces, is_copied, audio, 0, rows.raise_if_cancelled)
        if not is_copied.all():
            keys = rows.keys("transforms", field.name).tolist()
            for row, signal in signals(pieces, ~is_copied, rows.raise_if_cancelled):
                if len(signal):
                    signal, movements[row] = self._process(signal, pieces.rates[row], keys[row])
                lengths[row] = length = len(signal := signal[: self._fixed])
                if length:
                    audio[row, :length] = to_int16(signal) if audio.dtype == np.int16 else signal
                audio[row, length:] = 0
        if not static_width and not self._fixed and 0 < lengths.max() < width:  # transforms made less than they might
            width = int(lengths.max())
            audio = np.ascontiguousarray(audio[:, :width])
        if field.pad == "repeat":
            for row in np.flatnonzero((lengths > 0) & (lengths < width)).tolist():
                repeat_into(audio[row], lengths[row])
        timeline = functools.partial(Timeline.of_audio, rows.clock, pieces, movements, lengths, self.sample_rate, width)
        return Timed(audio[..., 0] if self.channels == 1 else audio, timeline), lengths

    def _process(self, signal: Signal, rate: float, key: int) -> tuple[Signal, Movement]:
        is_upmixed = signal.shape[1] == 1 and isinstance(self.field.channels, int)
        signal = adapt_channels(signal, self.field.channels)
        if is_upmixed and self.field.upmix == "zeros":
            signal[:, 1:] = 0
        signal = resample_within(signal, rate, self.sample_rate)
        movement = Movement(1.0, 0.0, 0.0, len(signal))
        for number, draws in self._chosen_steps(key):
            made = self._steps[number](signal, draws)
            signal, scale, shift = made if isinstance(made, Moved) else Moved(made)
            movement = movement.then(scale, shift, len(signal))
        return signal, movement
