"""The `Audio` field."""

import dataclasses
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from grainspeech.audio.resample import resample, resampled_length
from grainspeech.audio.samples import Signal, adapt_channels, count_channels, to_float
from grainspeech.batching.base import Indices, Shape
from grainspeech.corpus.views import View
from grainspeech.errors import BadEntryError, GrainspeechError
from grainspeech.fields.base import Batch, BoundField, Field, Request, Spec, Timing, spec
from grainspeech.fields.buffers import BufferPool
from grainspeech.options import Channels, Count, Name
from grainspeech.store.layout import Encoding, Table


@dataclasses.dataclass(frozen=True, kw_only=True)
class Audio(Field):
    """`audio`, float32 (rows, samples) or (rows, samples, channels), and `audio_lengths`, int32 (rows,).

    Args:
      name: The batch key, for a batch with several audio fields.
      sample_rate: Resample to this rate, in Hz. Needed if the corpus has several.
      channels: A count (1 averages; more repeats mono), or a list of the ones to keep. Needed if the
        corpus has several channel counts.
      pad: What follows a signal in its row.
    """

    name: Name = "audio"
    sample_rate: Count | None = None
    channels: Channels | None = None
    pad: Literal["zeros", "repeat"] = "zeros"

    @property
    def key(self) -> str:
        return self.name

    def bind(self, view: View, seed: int) -> "BoundAudio":
        return BoundAudio(self, view)


def _example_with(view: View, column: str, value: int) -> str:
    first = int((view.lengths[column] == value).argmax())
    return view.id_of(int(view.by_length(view.lengths["count"][:first].sum(keepdims=True))[0]))


def _only_value(view: View, column: str, what: str, option: str) -> int:
    values = np.unique(view.lengths[column]).tolist()
    if len(values) > 1:
        found = ", ".join(f"{value} (as in {_example_with(view, column, value)!r})" for value in values[:5])
        raise GrainspeechError(f"{view.stores} mixes {what}: {found}. Choose one, as in Audio({option}).")
    return values[0]


def _output_channels(view: View, wanted: int | tuple[int, ...] | None) -> int:
    if wanted is None:
        return _only_value(view, "channels", "channel counts", "channels=1")
    for have in np.unique(view.lengths["channels"]).tolist():
        try:
            count = count_channels(have, wanted)
        except BadEntryError as error:
            example = _example_with(view, "channels", have)
            raise GrainspeechError(f"Audio(channels={wanted}), example {example!r}: {error}.") from None
    return count


def repeat_into(row: Signal, length: int) -> None:
    """Fills a row after its first `length` samples: whole copies, then the signal's end, as NeMo does."""
    whole = len(row) - len(row) % length
    row[length:whole].reshape(-1, length, *row.shape[1:])[...] = row[:length]
    row[whole:] = row[length - (len(row) - whole) : length]


def _only(spans: Table, wanted: NDArray[np.bool_]) -> Table:
    """The same spans, with the unwanted ones emptied so that positions still match."""
    if not wanted.all():
        spans = spans.copy()
        spans["frames"] *= wanted
    return spans


class BoundAudio(BoundField):
    def __init__(self, field: Audio, view: View) -> None:
        self._field, self._view = field, view
        if not view.lengths["channels"].all():
            raise GrainspeechError(
                f"Example {_example_with(view, 'channels', 0)!r} of {view.stores} has arrays but no audio. "
                'Leave the Audio field out, or use filter(where="channels > 0").'
            )
        self.sample_rate = field.sample_rate or _only_value(view, "rate", "sample rates", "sample_rate=16000")
        self.channels = _output_channels(view, field.channels)
        self._lengths = resampled_length(view.lengths["frames"], view.lengths["rate"], self.sample_rate)
        self.timing = Timing(self._lengths, self.sample_rate)
        self._pool = BufferPool()

    def prepare(self, planned: Indices, shapes: list[Shape]) -> dict[Shape, dict[str, Spec]]:
        self._widths = {shape: int(self._lengths[planned <= shape.length].max()) for shape in shapes}
        name, channels = self._field.name, (self.channels,) * (self.channels > 1)
        return {
            shape: {name: spec(np.float32, width, *channels), f"{name}_lengths": spec(np.int32)}
            for shape, width in self._widths.items()
        }

    def load(self, request: Request) -> Batch:
        stores = self._view.stores
        rows, spans = self._view.rows(request.indices), self._view.spans(request.indices)
        audio = self._pool.empty((len(rows), self._widths[request.shape], self.channels), np.float32)
        lengths = resampled_length(spans["frames"], spans["rate"], self.sample_rate)
        is_direct = (spans["rate"] == self.sample_rate) & (spans["width"] == self.channels)
        is_direct &= (spans["encoding"] == Encoding.INT16) & (not isinstance(self._field.channels, tuple))
        if is_direct.any():
            stores.read_int16_rows(rows, _only(spans, is_direct), np.zeros_like(rows), audio, request.checkpoint)
        if not is_direct.all():
            for position, signal in enumerate(stores.read_each(rows, _only(spans, ~is_direct))):
                request.checkpoint()
                if len(signal):
                    signal = adapt_channels(to_float(signal), self._field.channels)
                    if spans["rate"][position] != self.sample_rate:
                        signal = np.clip(resample(signal, spans["rate"][position], self.sample_rate), -1, 1)
                    audio[position, : len(signal)] = signal
                    audio[position, len(signal) :] = 0
        if self._field.pad == "repeat":
            for row, length in zip(audio, lengths.tolist(), strict=True):
                repeat_into(row, length)
        name = self._field.name
        return {
            name: audio[..., 0] if self.channels == 1 else audio,
            f"{name}_lengths": lengths.astype(np.int32),
        }
