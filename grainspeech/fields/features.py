"""The `Features` field."""

import abc
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from grainspeech.audio.samples import to_samples
from grainspeech.corpus.views import View
from grainspeech.errors import GrainspeechError
from grainspeech.features.base import LOG_FLOOR, FeatureTransform, FrontEnd
from grainspeech.features.own import Extractor
from grainspeech.features.rates import warn_of_wrong_rate
from grainspeech.fields.audio import Audio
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
from grainspeech.fields.seeds import row_seeds
from grainspeech.fields.stored import StoredArray, hops
from grainspeech.fields.timeline import Timeline
from grainspeech.options import Name, Positive

Made = tuple[NDArray[np.float32], NDArray[np.int32], Callable[[], Timeline], Batch]  # the last has further arrays


@dataclasses.dataclass(frozen=True)
class Features(Field):
    """`features`, float32 (rows, frames, bins), and `features_lengths`, int32 (rows,).

    Args:
      source: The name of a stored array, and then no audio is read. Or a front end or an `Extractor` from
        `grainspeech.features`, which runs on the host.
      name: The batch key; by default `features`, or the stored array's name.
      audio: What the front end is given: its crop, channel and waveform transforms. Audio is resampled to a front
        end's rate. An `Extractor` gets each example at its own rate, unless this names one.
      return_audio: Put that audio in the batch too.
      crop: For a stored array, a random part of this many seconds, anew each epoch.
      transforms: Normalisation and SpecAugment, on the host.
      pad_value: By default ln(1e-10) as in Lhotse, or what the front end or the last transform pads with.
      pad_side: Where the padding goes. Intervals and masks follow.
    """

    source: Name | FrontEnd | Extractor = "features"
    _: dataclasses.KW_ONLY
    name: Name | None = None
    audio: Audio | None = None
    return_audio: bool = False
    crop: Positive | None = None
    transforms: tuple[FeatureTransform, ...] = ()
    pad_value: float | None = None
    pad_side: Literal["right", "left"] = "right"

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.source, str) and (self.audio or self.return_audio):
            raise GrainspeechError("Features: a stored array reads no audio. For both, add an Audio field.")
        if self.return_audio and self.key == (self.audio or Audio()).name:
            raise GrainspeechError(f"Features: its audio is also called {self.key!r}. Give one of them another name=.")
        if self.crop and not isinstance(self.source, str):
            raise GrainspeechError("Features: to crop what a front end is given, pass audio=Audio(crop=...).")

    @property
    def key(self) -> str:
        return self.name or (self.source if isinstance(self.source, str) else "features")

    def bind(self, view: View, seed: int) -> "BoundFeatures":
        return self.bind_after((), view, seed)

    def bind_after(self, earlier: Sequence[Field], view: View, seed: int) -> "BoundFeatures":
        """A field that repeats an earlier one under another name is a second view, and gets draws of its own."""
        if isinstance(self.source, str):
            return _Stored(self, self.source, view, seed)
        name = (self.audio or Audio()).name
        is_twin = any(isinstance(field, Features) and field._recipe() == self._recipe() for field in earlier)
        return _Computed(self, self.source, view, seed, f"{name} of {self.key}" if is_twin else name)

    def _recipe(self) -> tuple[Any, ...]:
        return self.source, self.transforms, dataclasses.replace(self.audio or Audio(), side=0)


class BoundFeatures(BoundField):
    """What `loader.fields[name]` gives for `Features`: its `frame_shape`."""

    def __init__(self, field: Features, seed: int, frame_shape: list[int], series: Series) -> None:
        self.field, self._seed, self.frame_shape = field, seed, tuple(frame_shape)
        rows = np.zeros((1, 2, *frame_shape), np.float32) + np.float32(series.padding)
        for transform in field.transforms:  # shows a mistake now, and what padding becomes
            rows, _ = transform(rows, np.ones(1), np.ones(1))
        padding = float(rows[0, 1].flat[0]) if field.pad_value is None else field.pad_value
        self._pads_anew = not math.isclose(padding, series.padding, rel_tol=1e-6)
        self._series = series._replace(padding=padding, can_pack=series.can_pack and field.pad_side == "right")
        self.series = {field.key: self._series}

    def specs(self, room: Room) -> dict[str, Spec]:
        key, frames = self.field.key, room.most(self._series.sizes)
        return {key: spec(np.float32, frames, *self.frame_shape), f"{key}_lengths": spec(np.int32)}

    @abc.abstractmethod
    def _make(self, request: Request) -> Made: ...

    def load(self, request: Request) -> Batch:
        field, (values, lengths, timeline, more) = self.field, self._make(request)
        width = values.shape[1]
        for number, transform in enumerate(field.transforms):
            seeds = row_seeds(self._seed, request, f"{field.key} {number}")
            for row, length in enumerate(lengths.tolist()):  # alone, so that not even rounding depends on the shape
                own = slice(row, row + 1)
                values[own, :length] = transform(values[own, : max(length, 1)], lengths[own], seeds[own])[0][:, :length]
        if isinstance(field.source, FrontEnd) and (self._pads_anew or field.pad_value is not None):
            for row, length in enumerate(lengths.tolist()):
                values[row, length:] = self._series.padding
        leads = (width - lengths) * (field.pad_side == "left")
        for row in np.flatnonzero(leads).tolist():
            values[row] = np.roll(values[row], leads[row], axis=0)
        request.timelines[field.key] = lambda: timeline()._replace(lengths=lengths, leads=leads, width=width)
        return {field.key: values, f"{field.key}_lengths": lengths, **more}


class _Stored(BoundFeatures):
    def __init__(self, field: Features, name: str, view: View, seed: int) -> None:
        self._view, self._array = view, StoredArray(view, name)
        self.data_checksum, sizes, self.timing = self._array.checksum, self._array.sizes, stored_timing(view)
        if len(rates := self._array.rates - {0}) > 1 and max(rates) > 1.01 * min(rates):
            raise GrainspeechError(f"The array {name!r} of {view.stores} has several frame rates: {sorted(rates)}.")
        if self._array.rates != {0}:
            self.placement = Placement(field.key, "stored", field.crop, field.key, draws=field.key)
        if field.crop:
            self._array.require_rate("crops")
            rate = int(view.lengths["rate"].max())
            sizes = np.full_like(sizes, max(round(field.crop * max(self._array.rates)), 1))
            self.timing = Timing(np.full_like(sizes, max(to_samples(field.crop, rate), 1)), rate)
        super().__init__(
            field,
            seed,
            self._array.frame_shape,
            Series("frame", sizes, LOG_FLOOR, field.crop or math.inf, is_cut=bool(field.crop)),
        )

    def _make(self, request: Request) -> Made:
        audio = self._view.stretches(request.indices)
        frames, crop = self._array.under(audio), self.field.crop
        if crop:
            size = np.maximum(np.rint(crop * frames.spans["rate"]), 1).astype(np.int64)
            frames = frames.part(keyed_starts(self._seed, request, self.field.key, frames.lengths - size + 1), size)
        values = self._array.read(
            frames, request.width(self._series.sizes, frames.lengths), request, self._series.padding
        )

        def timeline() -> Timeline:
            self._array.require_rate("intervals and masks")
            rate, hop = audio.spans["rate"], hops(audio, frames)
            samples = np.minimum(frames.lengths * hop, audio.lengths) if crop else audio.lengths
            return Timeline.of_audio(frames.starts * hop / rate, {}, samples, rate, 0)._replace(hop=hop)

        return values, frames.lengths.astype(np.int32), timeline, {}


class _Computed(BoundFeatures):
    def __init__(self, field: Features, source: FrontEnd | Extractor, view: View, seed: int, draws_name: str) -> None:
        self._view, self._source, audio = view, source, field.audio or Audio()
        self._name, self._has_warned = audio.name, False
        if isinstance(source, FrontEnd):
            rates = [source.framing.rate]
            if audio.sample_rate not in (None, *rates):
                raise GrainspeechError(f"{source.describe()} is for {rates[0]} Hz, and is given {audio.describe()}.")
        else:
            rates = [audio.sample_rate] if audio.sample_rate else np.unique(view.recordings.lengths["rate"]).tolist()
        if len(rates) > 1 and field.return_audio:
            raise GrainspeechError("Features: return_audio needs one rate, as in audio=Audio(sample_rate=16000).")
        self._audio = {
            rate: dataclasses.replace(audio, sample_rate=rate).bind(view, seed, draws_name) for rate in rates
        }
        fastest = self._audio[max(rates)]
        if fastest.channels > 1 or audio.pad != "zeros" or audio.dtype != "float32":
            raise GrainspeechError("Features are made of zero-padded float32 mono audio: pass audio=Audio(channels=1).")
        self.timing, heard = fastest.timing, fastest.series[audio.name]
        assert fastest.placement
        self.placement = fastest.placement._replace(name=field.key, is_hidden=True)
        filled = None
        if isinstance(source, FrontEnd):
            filled = source.count(heard.sizes)
            sizes, bins, padding = source.width(heard.sizes), source.framing.bins, source.padding
        else:
            most = [source.most_frames(made.series[audio.name].sizes, rate) for rate, made in self._audio.items()]
            sizes, bins, padding = np.max(most, axis=0), source.bins, LOG_FLOOR
        super().__init__(
            field, seed, [bins], Series("frame", sizes, padding, heard.seconds, is_cut=heard.is_cut, filled=filled)
        )
        self.series = {**self.series, **(fastest.series if field.return_audio else {})}

    def shown_seconds(self, request: Request, stored: NDArray[np.float64]) -> NDArray[np.float64]:
        return self._audio[max(self._audio)].shown_seconds(request, stored)

    def specs(self, room: Room) -> dict[str, Spec]:
        (audio, *_) = self._audio.values()
        return super().specs(room) | (audio.specs(room) if self.field.return_audio else {})

    def _make(self, request: Request) -> Made:
        if isinstance(self._source, Extractor):
            return self._extract(self._source, request)
        source, (audio,) = self._source, self._audio.values()
        heard, timeline = self._hear(audio, request)
        samples = heard[f"{self._name}_lengths"]
        width = request.width(self._series.sizes, source.width(samples))
        seeds = row_seeds(self._seed, request, self.field.key)
        values, lengths = source.on_host(heard[self._name], samples, seeds, width, request.checkpoint)
        hop = np.full(len(lengths), float(source.framing.hop))
        return values, lengths, lambda: timeline()._replace(hop=hop), heard if self.field.return_audio else {}

    def _hear(self, audio: BoundField, request: Request) -> tuple[Batch, Callable[[], Timeline]]:
        own = request if self.field.return_audio else request._replace(room=None, timelines={})
        return audio.load(own), own.timelines[self._name]

    def _extract(self, source: Extractor, request: Request) -> Made:
        side = self.field.audio.side if self.field.audio else 0
        rates = self._view.stretches(request.indices, side).spans["rate"]
        rates = rates if len(self._audio) > 1 else np.full(len(rates), min(self._audio))
        made: dict[int, NDArray[np.float32]] = {}
        timelines, seconds = [], np.zeros(len(rates))
        for rate in np.unique(rates).astype(int).tolist():
            rows = np.flatnonzero(rates == rate)
            heard, timeline = self._hear(self._audio[rate], request if len(self._audio) == 1 else request.only(rows))
            timelines.append(timeline)
            seconds[rows] = heard[f"{self._name}_lengths"] / rate
            for row, signal, length in zip(rows.tolist(), *heard.values(), strict=True):
                request.checkpoint()
                made[row] = source.extract(signal[:length].copy(), rate)
        lengths = np.array([len(made[row]) for row in range(len(rates))], np.int32)
        self._has_warned = self._has_warned or warn_of_wrong_rate(
            lengths, rates / source.hop(rates), seconds, lambda row: f"What {source.describe()} gives"
        )
        shape = len(rates), request.width(self._series.sizes, lengths), source.bins
        values = np.full(shape, self._series.padding, np.float32)
        for row, frames in made.items():
            values[row, : len(frames)] = frames

        def joined() -> Timeline:
            parts: list[Any] = [timeline() for timeline in timelines]
            order = np.argsort(list(made))
            columns = {
                key: np.concatenate([getattr(part, key) for part in parts])[order] for key in Timeline._fields[:6]
            }
            return parts[0]._replace(**columns, hop=source.hop(rates))

        return values, lengths, joined, heard if self.field.return_audio else {}
