"""Reads one named array of a corpus into padded rows."""

import math

import numpy as np
from numpy.typing import NDArray

from grainspeech.batching.base import Indices
from grainspeech.corpus.stretches import Stretches
from grainspeech.corpus.views import View
from grainspeech.errors import GrainspeechError
from grainspeech.features.rates import warn_of_wrong_rate
from grainspeech.fields.base import Request
from grainspeech.fields.buffers import BufferPool
from grainspeech.fields.timeline import Floats, count_frames, whole_if_near
from grainspeech.store.layout import Encoding, Table


class StoredArray:
    """Checks, when it is made, that every example has the array."""

    def __init__(self, view: View, name: str) -> None:
        if view.sides > 1:
            raise GrainspeechError(f"The array {name!r} belongs to one recording, and these examples are pairs.")
        self._view, self.name, self._pool = view, name, BufferPool()
        self.frame_shape, self.checksum = view.stores.frame_shape(name), view.stores.array_checksum(name)
        self.rates: set[float] = set()
        self._has_warned = False
        if view.has_whole_examples:
            self.sizes = view.greatest(lambda indices: self.check(view.rows(indices))["frames"])
        else:
            for rows, _ in view.table_uses():
                self.check(rows)
            self.require_rate("windows")
            self.sizes = np.ceil(view.lengths["frames"] / view.lengths["rate"] * max(self.rates) - 1e-6).astype(
                np.int64
            )
            self.sizes = np.maximum.accumulate(self.sizes)

    def describe(self, row: int) -> str:
        """With the file that it came from, where the corpus has that as `<name>_file`."""
        stores, rows, column = self._view.stores, np.array([row]), f"{self.name}_file"
        file = stores.column(column, rows)[0].as_py() if column in stores.columns else None
        return (
            f"The array {self.name!r} of example {stores.column('id', rows)[0].as_py()!r}"
            + f" (from {file})" * bool(file)
        )

    def check(self, rows: Indices) -> Table:
        spans = self._view.stores.spans(rows, self.name)
        if (is_absent := spans["encoding"] == Encoding.ABSENT).any():
            raise GrainspeechError(
                f"{self.describe(rows[is_absent][0])} is missing from {self._view.stores}. "
                f"Compute it, or use filter(arrays=[{self.name!r}])."
            )
        if -1 in self.frame_shape and len(rows):  # the usual size is taken for the right one
            widths, counts = np.unique(spans["width"], return_counts=True)
            self.frame_shape[-1] = int(widths[counts.argmax()]) // math.prod(self.frame_shape[:-1])
        if (is_odd := spans["width"] != (width := math.prod(self.frame_shape))).any():
            raise GrainspeechError(
                f"{self.describe(rows[is_odd][0])} has {spans['width'][is_odd][0]} values in a frame, "
                f"and others have {width}."
            )
        self.rates.update(np.unique(spans["rate"]).tolist())
        if not self._has_warned and spans["rate"].any():
            audio = self._view.stores.spans(rows)
            self._has_warned = warn_of_wrong_rate(
                spans["frames"], spans["rate"], audio["frames"] / audio["rate"], lambda at: self.describe(rows[at])
            )
        return spans

    def require_rate(self, purpose: str) -> None:
        if 0 in self.rates:
            raise GrainspeechError(
                f"The array {self.name!r} of {self._view.stores} has no frame rate, which {purpose} need. "
                "Give it one with frame_rates= when writing the corpus."
            )

    def whole(self, rows: Indices) -> Stretches:
        spans = self._view.stores.spans(rows, self.name)
        return Stretches(
            self._view.stores, rows, spans, np.zeros(len(rows), np.int64), spans["frames"], None, self.name
        )

    def under(self, audio: Stretches) -> Stretches:
        """The frames that go with these examples or windows."""
        whole = self.whole(audio.rows)
        if self._view.has_whole_examples:
            return whole
        rate = audio.spans["rate"]
        starts, lengths = (count_frames(samples / rate, rate, hops(audio, whole)) for samples in audio[3:5])
        is_inside = audio.starts + audio.lengths <= audio.spans["frames"]
        stops = np.where(is_inside, np.minimum(starts + lengths, whole.lengths), starts + lengths)
        return whole._replace(starts=starts, lengths=np.maximum(stops - starts, 0))

    def read(self, frames: Stretches, width: int, request: Request, fill: float = 0.0) -> NDArray[np.float32]:
        """(rows, width, ...), with `fill` after each row's frames."""
        values = self._pool.empty((len(frames.rows), width, math.prod(self.frame_shape)), np.float32)
        frames.read_rows(True, values, request.checkpoint, fill)
        return values.reshape(len(values), width, *self.frame_shape)


def hops(audio: Stretches, frames: Stretches) -> Floats:
    """Samples from one frame to the next."""
    return whole_if_near(audio.spans["rate"] / frames.spans["rate"])
