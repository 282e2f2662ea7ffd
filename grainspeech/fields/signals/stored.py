"""One named array of a corpus, checked for a view and read into padded rows."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.buffers import BufferPool
from grainspeech.base.errors import DamageError, GrainspeechError
from grainspeech.clock.pieces import Pieces
from grainspeech.clock.reading import read_frames
from grainspeech.corpus.example import NoFrameRateError
from grainspeech.corpus.views.view import View
from grainspeech.features.rates import warn_of_wrong_rate
from grainspeech.store.block_reader import CancelCheck, never_cancelled
from grainspeech.store.layout import RAW_TYPES, Encoding, Table
from grainspeech.store.stores import Indices


def most_frames(view: View, frame_rate: float) -> Indices:
    """The most frames in each length class, where frames follow the clock."""
    return np.maximum.accumulate(np.ceil(view.order.seconds * frame_rate - 1e-6).astype(np.int64))


class FramesOnClock:
    """The most frames of an array in each length class, in a view that changes the clock.

    Attributes:
      has_spare: Whether an example that the view leaves whole can have more frames than fit its audio.
    """

    def __init__(self, view: View) -> None:
        self._view, self.has_spare = view, False
        self._class_seconds = np.maximum.accumulate(view.order.seconds)
        self._whole_rows = np.zeros(len(view.order.lengths), np.int64)

    def add(self, rows: Indices, frames: NDArray[np.integer], frame_rates: Any) -> None:
        """Takes note of some stored rows that the view uses, and how many frames each has."""
        audio = self._view.stores.spans(rows)
        seconds = audio["frames"] / audio["rate"]
        classes = np.minimum(np.searchsorted(self._class_seconds, seconds - 1e-9), len(self._class_seconds) - 1)
        room = self._class_seconds[classes] - seconds
        can_be_whole = np.abs(room) < 1e-9 if self._view.has_exact_lengths else room > -1e-9
        np.maximum.at(self._whole_rows, classes[can_be_whole], frames[can_be_whole])
        self.has_spare |= bool((frames > np.floor(seconds * frame_rates + 0.5))[can_be_whole].any())

    def sizes(self, frame_rate: float) -> Indices:
        return np.maximum(most_frames(self._view, frame_rate), np.maximum.accumulate(self._whole_rows))


class StoredArray:
    """What `Examples.array` gives. Its methods take indices into `Examples.stored`, apart from `lengths`.

    Attributes:
      frame_shape: After the first axis.
      frame_rate: Frames a second, or None.
      dtype: One that holds every example's values.
      checksum: Of its values, for a field's fingerprint.

    >>> class Second(gs.Field):
    ...     def specs(self, examples):
    ...         return {"second": gs.Spec(examples.array("codes").frame_shape, "int16")}
    ...     def load(self, rows):
    ...         return {"second": [example["codes"][1] for example in rows]}
    >>> gs.Loader(gs.Corpus("corpora/meetings"), gs.Fixed(1), [Second()]).batches[0]["second"].tolist()
    [[2, 3]]
    """

    def __init__(self, view: View, name: str) -> None:
        self._view = view
        self.name = name
        self._pool = BufferPool()
        self.frame_shape = view.stores.frame_shape(name)
        self.checksum = view.stores.array_checksum(name)
        self._rates = set[float]()
        self._encodings = set[int]()
        self._has_warned = False
        self.has_spare_frames = False
        if view.time.is_edited:
            on_clock = FramesOnClock(view)
            for rows, _ in view.stored_uses():
                spans = self.check(rows)
                on_clock.add(rows, spans["frames"], spans["rate"])
            if 0 in self._rates:
                raise NoFrameRateError.of(name, view)
            self.sizes = on_clock.sizes(max(self._rates))
            self.has_spare_frames = on_clock.has_spare
        else:
            self.sizes = view.order.greatest(lambda indices: self.check(view.rows(indices))["frames"])
        self.frame_rate = None if 0 in self._rates else max(self._rates)
        is_audio = name in view.stores.recordings
        self.dtype = np.dtype(np.float32) if is_audio else np.result_type(*map(RAW_TYPES.get, self._encodings))

    def describe(self, index: int) -> str:
        """Names the array and the example for a message, with its file if the corpus has `<name>_file`."""
        stores = self._view.stores
        rows = np.array([index])
        column = f"{self.name}_file"
        file = stores.column(column, rows)[0].as_py() if column in stores.columns else None
        origin = f" (from {file})" if file else ""
        return f"The array {self.name!r} of example {stores.column('id', rows)[0].as_py()!r}{origin}"

    def stored_lengths(self, indices: Indices) -> Indices:
        """Frames, and -1 for an example that lacks the array."""
        spans = self._view.stores.spans(indices, self.name)
        return np.where(spans["encoding"] == Encoding.ABSENT, -1, spans["frames"])

    def check(self, indices: Indices) -> Table:
        """Raises unless each of these has the array, at its frame shape."""
        spans = self._view.stores.spans(indices, self.name)
        if (is_absent := spans["encoding"] == Encoding.ABSENT).any():
            raise GrainspeechError(
                f"{self.describe(indices[is_absent][0])} is missing from {self._view.stores}. "
                f"Compute it, or use filter(arrays=[{self.name!r}])."
            )
        if -1 in self.frame_shape and len(indices):  # the usual size is taken for the right one
            widths, counts = np.unique(spans["width"], return_counts=True)
            self.frame_shape[-1] = int(widths[counts.argmax()]) // math.prod(self.frame_shape[:-1])
        elif self.name in self._view.stores.recordings and not self._rates and spans["width"].max(initial=0) > 1:
            self.frame_shape = [int(spans["width"].max())]
        if (is_odd := spans["width"] != (width := math.prod(self.frame_shape))).any():
            raise GrainspeechError(
                f"{self.describe(indices[is_odd][0])} has {spans['width'][is_odd][0]} values in a frame, "
                f"and others have {width}."
            )
        self._rates.update(np.unique(spans["rate"]).tolist())
        self._encodings.update(np.flatnonzero(np.bincount(spans["encoding"])).tolist())
        if not self._has_warned and spans["rate"].any():
            audio = self._view.stores.spans(indices)
            self._has_warned = warn_of_wrong_rate(
                spans["frames"], spans["rate"], audio["frames"] / audio["rate"], lambda at: self.describe(indices[at])
            )
        return spans

    def require_one_rate(self, tolerance: float) -> None:
        if len(rates := self._rates - {0}) > 1 and max(rates) > (1 + tolerance) * min(rates):
            raise GrainspeechError(f"The array {self.name!r} of {self._view} has several frame rates: {sorted(rates)}.")

    def lacks_rate(self, purpose: str) -> str | None:
        """The message, if it has no frame rate."""
        if self.frame_rate:
            return None
        return (
            f"The array {self.name!r} of {self._view} has no frame rate, which {purpose} need. "
            "Give it one with frame_rates= when writing the corpus."
        )

    def lengths(self, indices: Indices) -> Indices:
        """The frames of the view's own examples, by their indices. For crops, it is a bound."""
        uncut = self._view.clock(indices, None)
        lengths = uncut.on(self.name).lengths
        if not self._view.time.is_random:
            return lengths
        seconds = self._view.durations(indices)
        is_left_whole = uncut.is_whole_row[uncut.firsts] & (uncut.lengths / uncut.rates <= seconds)
        fitting = np.ceil(seconds * max(self._rates) - 1e-6).astype(np.int64)
        return np.where(is_left_whole, lengths, np.minimum(lengths, fitting))

    def read_stored(self, indices: Indices, starts: Any, lengths: Any, dtype: Any = None) -> list[NDArray[Any]]:
        """A stretch of frames of each, up to its end at most."""
        frames = Pieces.whole(self._view.stores, indices, self.name).part(starts, lengths)
        try:
            padded = self.read(frames, max(int(frames.lengths.max()), 1), dtype=dtype or self.dtype)
        except DamageError as error:
            raise type(error)(f"the array {self.name!r}: {error}") from None
        return [values[:length] for values, length in zip(padded, frames.lengths.tolist(), strict=True)]

    def read(
        self,
        frames: Pieces,
        width: int,
        raise_if_cancelled: CancelCheck = never_cancelled,
        fill: float = 0.0,
        dtype: Any = np.float32,
    ) -> NDArray[Any]:
        """(rows, width, ...), with `fill` after each row's frames."""
        values = self._pool.empty((len(frames.lengths), width, math.prod(self.frame_shape)), dtype)
        read_frames(frames, values, fill, raise_if_cancelled)
        return values.reshape(len(values), width, *self.frame_shape)
