"""The `Features` field."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.options import Name, Positive
from grainspeech.features.base import LOG_FLOOR, FeatureTransform, FrontEnd
from grainspeech.features.extractor import Extractor
from grainspeech.fields.examples import Examples
from grainspeech.fields.field import Field
from grainspeech.fields.partners import key_of
from grainspeech.fields.rows import Rows, Timed
from grainspeech.fields.signals.array import BoundArray
from grainspeech.fields.signals.audio import Audio
from grainspeech.fields.signals.extraction import Extraction
from grainspeech.fields.specs import Spec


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
      crop: For a stored array, a random part of this many seconds that is this field's own. See `Corpus.crop`.
      transforms: Normalisation and SpecAugment, on the host.
      pad_value: By default ln(1e-10) as in Lhotse, or what the front end or the last transform pads with.
      pad_side: Where the padding goes. Intervals and masks follow.

    >>> fbank = gs.Features(gs.features.Fbank(num_filters=40))
    >>> gs.Loader(corpus.crop(0.5), gs.Fixed(4), [fbank]).batches[0]["features"].shape
    (4, 50, 40)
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
        return self.name or (key_of(self.source) if isinstance(self.source, str) else "features")

    def reads_from(self) -> str:
        return self.source if isinstance(self.source, str) else (self.audio or Audio()).reads_from()

    def reading_from(self, source: str) -> Field:
        if isinstance(self.source, str):
            return dataclasses.replace(self, source=source, name=self.key)
        return dataclasses.replace(self, audio=(self.audio or Audio()).reading_from(source))

    def bind(self, examples: Examples) -> "BoundFeatures":
        return BoundFeatures(self, examples)


class BoundFeatures:
    """What `loader.fields[name]` gives for `Features`: its `frame_shape`, and its audio's `sample_rate` or None."""

    def __init__(self, field: Features, examples: Examples) -> None:
        self.field, source = field, field.source
        self._frames: BoundArray | Extraction
        if isinstance(source, str):
            padding = self._padding(examples.array(source).frame_shape, LOG_FLOOR)
            self._frames = BoundArray(examples, source, field.key, np.float32, padding, field.crop)
        else:
            bins, plain = (
                (source.bins, LOG_FLOOR) if isinstance(source, Extractor) else (source.framing.bins, source.padding)
            )
            padding = self._padding([bins], plain)
            self._frames = Extraction(examples, source, field.audio or Audio(), field.key, field.return_audio, padding)
        self.frame_shape, self.checksum, self._pad_value = self._frames.frame_shape, self._frames.checksum, padding
        self.heard = getattr(self._frames, "heard", None)
        self.sample_rate = self.heard and self.heard.sample_rate
        # A front end's own padding may differ from row to row, so it stays unless something asks for another.
        self._pads_anew = isinstance(source, FrontEnd) and (
            field.pad_value is not None or not math.isclose(padding, source.padding, rel_tol=1e-6)
        )

    def _padding(self, frame_shape: list[int], plain: float) -> float:
        """The value that padding has after the transforms. Running them also shows a mistake early."""
        rows = np.full((1, 2, *frame_shape), plain, np.float32)
        for transform in self.field.transforms:
            rows, _ = transform(rows, np.ones(1), np.ones(1))
        return float(rows[0, 1].flat[0]) if self.field.pad_value is None else self.field.pad_value

    def specs(self, examples: Examples) -> Mapping[str, Spec]:
        specs = dict(self._frames.specs(examples))
        key = self.field.key
        placement = specs[key].placement._replace(unit="frame", can_pack=self.field.pad_side == "right")
        return specs | {key: dataclasses.replace(specs[key], placement=placement)}

    def load(self, rows: Rows) -> Mapping[str, Any]:
        field = self.field
        arrays = self._frames.load(rows)
        (values, timeline), lengths = arrays[field.key], arrays[f"{field.key}_lengths"]
        for number, transform in enumerate(field.transforms):
            _transform_rows(transform, values, lengths, rows.seeds(f"{field.key} {number}"))
        if self._pads_anew:
            for row, length in enumerate(lengths.tolist()):
                values[row, length:] = self._pad_value
        leads = values.shape[1] - lengths if field.pad_side == "left" else np.zeros_like(lengths)
        for row in np.flatnonzero(leads).tolist():
            values[row] = np.roll(values[row], leads[row], axis=0)
        return {**arrays, field.key: Timed(values, lambda: timeline()._replace(leads=leads))}


def _transform_rows(transform: FeatureTransform, values: NDArray[Any], lengths: NDArray[Any], seeds: Any) -> None:
    """Transforms each row alone, so that not even rounding depends on the batch's shape."""
    for row, length in enumerate(lengths.tolist()):
        one = slice(row, row + 1)
        values[one, :length] = transform(values[one, : max(length, 1)], lengths[one], seeds[one])[0][:, :length]
