"""The `Audio` field."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from grainspeech.audio.resample import resampled_length
from grainspeech.audio.samples import repeat_into, to_int16, to_samples
from grainspeech.base.buffers import BufferPool, scratch
from grainspeech.base.errors import GrainspeechError
from grainspeech.base.options import Channels, Count, Name, Positive
from grainspeech.clock.pieces import Floats, Pieces
from grainspeech.clock.reading import WORKING_VALUES, can_copy, is_as_stored, read_converted, read_played
from grainspeech.clock.timeline import Timeline, unmoved
from grainspeech.corpus.views.view import SECOND, View
from grainspeech.fields.examples import Examples
from grainspeech.fields.field import Batch, Field
from grainspeech.fields.placement import Placement
from grainspeech.fields.rows import Rows, Timed
from grainspeech.fields.signals.audio_format import formats_of, output_format
from grainspeech.fields.signals.cropping import FieldCrop
from grainspeech.fields.specs import Spec
from grainspeech.store.layout import AUDIO, Encoding
from grainspeech.store.stores import Indices
from grainspeech.transforms.base import Chain, Transform, with_members
from grainspeech.transforms.signals import Signals
from grainspeech.transforms.simple import Segment, Standardize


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
        `tile` is the same, and `<name>_lengths` counts the copies, so that a front end or a model uses them. It needs
        `seconds` or `crop`.
      seconds: Make every row this long, not as long as its bucket. Longer audio loses its end.
      crop: As `seconds`, but the part is chosen at random, anew each epoch. It is this field's own, as for two views
        of an example. For a part that every field shows, use `Corpus.crop`.
      crop_key: Fields with the same key and `crop` get the same part. By default, the field's name.
      transforms: Steps from `grainspeech.transforms`.
      dtype: float32 is scaled to [-1, 1]. int16 halves the bytes to transfer, and saturates.
      side: 1 is `stream="audio2"`, the second recording of a pair.
      stream: Which recording: a second one of the example, a partner's name, or `partner.name`.
      optional: An example that lacks the recording gets length 0. Otherwise it is an error.
      report: Adds what the transforms drew, (rows,): bool `audio_gain` for whether a `Gain` happened, `audio_gain_db`
        (0 if it did not), and so on. A second `Gain` is `audio_gain2`.
      draws_key: Fields with the same key get the same draws for the transforms at the same places in their lists, such
        as one gain, room or speed. By default, the field's name.

    >>> gs.Loader(corpus, gs.Fixed(4), [gs.Audio(sample_rate=16000, seconds=1)]).batches[0]["audio"].shape
    (4, 16000)
    """

    name: Name = "audio"
    sample_rate: Count | None = None
    channels: Channels | None = None
    upmix: Literal["repeat", "zeros"] = "repeat"
    pad: Literal["zeros", "repeat", "tile"] = "zeros"
    seconds: Positive | None = None
    crop: Positive | None = None
    crop_key: Name | None = None
    transforms: tuple[Transform, ...] = ()
    dtype: Literal["float32", "int16"] = "float32"
    side: Literal[0, 1] = 0
    stream: Name = AUDIO
    optional: bool = False
    report: bool = False
    draws_key: Name | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.seconds and self.crop:
            raise GrainspeechError("Audio takes seconds or crop, not both: a crop is already that long.")
        if self.crop_key and not self.crop:
            raise GrainspeechError("Audio: crop_key needs crop.")
        if self.pad == "tile" and not (self.seconds or self.crop):
            raise GrainspeechError("Audio: pad='tile' needs seconds or crop, to say how long the rows are.")
        if self.dtype == "int16" and any(isinstance(step, Standardize) for _, step in with_members(self.transforms)):
            raise GrainspeechError("Audio: int16 would clip what Standardize gives. Use float32.")

    @property
    def chosen_channels(self) -> tuple[int, ...] | None:
        """The channels of the main audio that it keeps, if it lists them. They choose the supervisions too."""
        return self.channels if isinstance(self.channels, tuple) and self.stream == AUDIO else None

    def reads_from(self) -> str:
        return f"{SECOND}.{self.stream}" if self.side else self.stream

    def reading_from(self, source: str) -> "Audio":
        return dataclasses.replace(self, stream=source, side=0)

    def bind(self, examples: Examples, is_in_batch: bool = True) -> "BoundAudio":
        """Audio that is not in the batch, as that of `Features`, takes none of the memory pinned for a device."""
        if self.side:
            raise GrainspeechError("Audio(side=1) is for the second recording of a pair: use corpus.pairs(...).")
        return BoundAudio(self, examples.view, is_in_batch)


class BoundAudio:
    """What `loader.fields[name]` gives for an `Audio`: its `sample_rate` and `channels`."""

    def __init__(self, field: Audio, view: View, is_in_batch: bool = True) -> None:
        self.field = field
        self._pool = BufferPool(is_for_batches=is_in_batch)
        self._draws_key = field.draws_key or field.name
        formats = formats_of(view, field.stream, field.optional)
        self.sample_rate, self.channels = output_format(view, formats, field.sample_rate, field.channels)
        self.checksum = "" if field.stream == AUDIO else view.stores.array_checksum(field.stream)
        rate, seconds = self.sample_rate, field.seconds or field.crop
        self._view = view
        self._stored_rates = sorted(formats.rates)
        self._chain = Chain(field.transforms, rate, self.channels)
        reported = self._chain.reported.items()
        self._reported = {draw: (f"{field.name}_{label}", dtype) for draw, (label, dtype) in reported}
        self.report_specs = {key: Spec((), dtype) for key, dtype in self._reported.values() if field.report}
        self._fixed = max(to_samples(seconds, rate), 1) if seconds else None
        self._shrinkage = math.prod(transform.shrinkage() for transform in field.transforms)
        if formats.is_off_clock and (view.time.is_edited or field.crop):
            warnings.warn(
                f"Some {field.stream!r} of {view} are not as long as their main audio, whose clock they follow. "
                "The two are taken to start together, and what lies past the main audio's end is left out.",
                stacklevel=1,
            )
        longest = self._longest()
        sizes = np.maximum.accumulate(self._longest_outcome(longest))
        self._crop = FieldCrop(field.crop, field.crop_key or field.name) if field.crop else None
        self.spec = Spec(
            (None, self.channels) if self.channels > 1 else (None,),
            field.dtype,
            max_length=sizes,
            placement=self._placement(longest, sizes),
        )

    def _longest(self) -> Indices:
        """The most samples in each length class, before transforms."""
        if self.field.stream != AUDIO and not self._view.time.is_edited:
            return self._view.order.greatest(self._stored_lengths)
        return self._on_clock(self._view.order.lengths)

    def _stored_lengths(self, indices: Indices) -> Indices:
        spans = self._view.stores.spans(self._view.rows(indices), self.field.stream)
        return resampled_length(spans["frames"] * (spans["width"] > 0), np.maximum(spans["rate"], 1), self.sample_rate)

    def _on_clock(self, spans: Any) -> Indices:
        """The most samples for examples of these frames and rates."""
        rate, stored_rates = self.sample_rate, self._stored_rates
        longest = resampled_length(spans["frames"], spans["rate"], rate)
        if self.field.stream != AUDIO and {*stored_rates, *self._view.order.lengths["rate"].tolist()} != {
            stored_rates[0]
        }:
            return longest + math.ceil(rate / stored_rates[0])  # rounded to its own samples, and then to ours
        # The shorter recording of a pair may round up past the longer.
        return longest + 1 if SECOND in self._view.partners and len(stored_rates) > 1 else longest

    def _longest_outcome(self, lengths: Indices) -> Indices:
        return np.full_like(lengths, self._fixed) if self._fixed else self._chain.longest(lengths)

    def bounds(self, indices: Indices) -> Indices:
        """The most that each example's length can be."""
        stored = self._stored_lengths(indices)
        lengths = self._on_clock(self._view.spans(indices)) if self._view.time.is_edited else stored
        if self.field.pad == "tile":
            return self._longest_outcome(lengths) * (stored > 0)
        return np.minimum(self._chain.longest(lengths), self._fixed or 2**62) * (stored > 0)

    def _samples_in(self, seconds: float) -> int:
        return 0 if self._fixed else math.ceil(seconds * self.sample_rate - 1e-6)

    def _placement(self, lengths: Indices, sizes: Indices) -> Placement:
        """The place in time of its rows.

        `lengths` are the most samples in each length class before the transforms, and `sizes` those of a row.
        """
        field, is_cut = self.field, False
        transforms = [transform for transform in field.transforms if transform.p]
        for transform in transforms:
            segments = (member for _, member in with_members([transform]) if isinstance(member, Segment))
            is_cut |= any((segment.longest(lengths, self.sample_rate) < lengths).any() for segment in segments)
            lengths = transform.longest_either_way(lengths, self.sample_rate)
        return Placement(
            "audio",
            "sample",
            self._view,
            channels=field.chosen_channels,
            planned_samples=sizes,
            sample_rate=self.sample_rate,
            most_seconds=(field.crop or math.inf) * self._shrinkage,
            shown_seconds=self.shown_seconds,
            bounds=self.bounds,
            steps_in=self._samples_in,
            can_pack=field.pad == "zeros",
            crop=field.crop,
            crop_key=field.crop_key or field.name,
            asks_to_share=field.crop_key not in (None, field.name),
            moves=tuple(transform.describe() for transform in transforms if transform.moves_time()),
            draws_key=self._draws_key,
            asks_to_share_draws=field.draws_key not in (None, field.name),
            stream=field.stream,
            transforms=field.transforms,
            is_cut=is_cut or bool(self._fixed and self._fixed < lengths.max()),
        )

    @property
    def heard(self) -> "BoundAudio":
        """What a page plays for a field."""
        return self

    def specs(self, examples: Examples) -> Mapping[str, Spec]:
        return {self.field.name: self.spec, **self.report_specs}

    def _needed(self, rows: Rows) -> Pieces:
        """The part of each example to read. It is chosen on the clock, so one `crop_key` suits any recordings."""
        field, clock = self.field, rows.clock
        if self._fixed and not (field.seconds and field.transforms):  # a transform may look at the whole signal
            clock = clock if field.crop else self._on_stream(clock)
            size = np.ceil(self._fixed * (clock.rates / self.sample_rate)).astype(np.int64)
            if not self._crop:
                return clock.part(0, size)
            starts = self._crop.starts(rows, clock.lengths, size)
            clock = clock.part(starts, np.ceil(size * self._shrinkage).astype(np.int64))
        return self._on_stream(clock)

    def _on_stream(self, clock: Pieces) -> Pieces:
        if not self.field.optional:
            return clock.on(self.field.stream)
        spans = clock.stores.spans(clock.rows, self.field.stream)
        is_absent = spans["encoding"] == Encoding.ABSENT
        spans["rate"][is_absent] = self.sample_rate
        pieces = clock.on(self.field.stream, spans)
        return pieces.part(0, pieces.lengths * ~is_absent[clock.firsts]) if is_absent.any() else pieces

    def shown_seconds(self, rows: Rows) -> Floats:
        audio = self._needed(rows)
        lengths = resampled_length(audio.lengths, audio.rates, self.sample_rate)
        lengths = self._chain.lengths_after(lengths, rows.keys("transforms", self._draws_key))
        return np.minimum(lengths, self._fixed or np.inf) / self.sample_rate

    def load(self, rows: Rows) -> Mapping[str, Any]:
        audio, lengths, drawn = self.read(rows, rows.static_width(self.field.name))
        return {self.field.name: audio, f"{self.field.name}_lengths": lengths, **drawn}

    def read(
        self, rows: Rows, static_width: int | None, report: bool = False
    ) -> tuple[Timed, NDArray[np.int32], Batch]:
        """The padded audio, its lengths, and the arrays of `report`."""
        field = self.field
        pieces = self._needed(rows)
        lengths = resampled_length(pieces.lengths, pieces.rates, self.sample_rate)
        width = static_width or max(int(self._longest_outcome(lengths).max()), 1)
        width = min(width, self._fixed or width)
        audio = self._pool.empty((len(lengths), width, self.channels), field.dtype)
        reported = self._reported.values() if report or field.report else ()
        drawn = {key: np.zeros(len(lengths), dtype) for key, dtype in reported}
        moves = None
        if self._is_plain(pieces, audio):
            read_played(pieces, audio, rows.raise_if_cancelled)
        else:
            lengths, moves = self._process(rows, pieces, lengths, audio, drawn)
        if not static_width and not self._fixed and 0 < lengths.max() < width:  # transforms made less than they might
            width = int(lengths.max())
            audio = np.ascontiguousarray(audio[:, :width])
        lengths = lengths.astype(np.int32)
        if static_width and width < static_width:  # rounded up to a multiple, beyond the field's own `seconds`
            audio = np.pad(audio, ((0, 0), (0, static_width - width), (0, 0)))
            width = static_width
        if field.pad != "zeros":
            for row in np.flatnonzero((lengths > 0) & (lengths < width)).tolist():
                repeat_into(audio[row], lengths[row])
        clock = rows.clock._replace(channels=field.chosen_channels) if field.chosen_channels else rows.clock
        timeline = functools.partial(Timeline.of_audio, clock, pieces, moves, lengths, self.sample_rate, width)
        if field.pad == "tile":
            lengths = np.where(lengths > 0, self._fixed or 0, 0).astype(np.int32)
        return Timed(audio[..., 0] if self.channels == 1 else audio, timeline), lengths, drawn

    def _is_plain(self, pieces: Pieces, audio: NDArray[Any]) -> bool:
        if self.field.transforms or not is_as_stored(pieces, audio, self.sample_rate, self.field.channels):
            return False
        return audio.dtype == np.float32 or (
            pieces.scaling is None and pieces.stream in pieces.stores.recordings and bool(can_copy(pieces).all())
        )

    def _process(
        self, rows: Rows, pieces: Pieces, lengths: Indices, audio: NDArray[Any], drawn: Batch
    ) -> tuple[Indices, Floats]:
        """Reads, converts and transforms the rows into `audio`. Gives their new lengths, and how time moved in each.

        It works in the batch itself if every stage fits, and otherwise on some rows at a time.
        """
        field = self.field
        room = max(self._chain.room_for(lengths), audio.shape[1])
        moves = unmoved(lengths)
        is_in_place = audio.dtype == np.float32 and room == audio.shape[1]
        keys = rows.keys("transforms", self._draws_key)
        step = len(audio) if is_in_place else max(WORKING_VALUES // (room * self.channels), 1)
        for first in range(0, len(audio), step):
            part = slice(first, first + step)
            some = pieces if step >= len(audio) else pieces.examples(np.arange(len(audio))[part])
            values = audio if is_in_place else scratch((len(some.lengths), room, self.channels))
            read_converted(some, values, self.sample_rate, field.channels, rows.raise_if_cancelled, is_read_next=True)
            if field.upmix == "zeros" and isinstance(field.channels, int):
                values[some.widths == 1, :, 1:] = 0
            signals = Signals(values, lengths[part])
            for place, name, noted, numbers in self._chain.run(signals, keys[part], rows.raise_if_cancelled):
                if drawn:
                    drawn[self._reported[place, name][0]][part][noted] = numbers
            lengths[part], moves[part] = signals.lengths, signals.movements
            if not is_in_place:
                kept = values[:, : audio.shape[1]]
                audio[part] = to_int16(kept) if audio.dtype == np.int16 else kept
        return np.minimum(lengths, audio.shape[1]), moves
