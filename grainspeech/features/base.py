"""What front ends and feature transforms have in common."""

import abc
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.buffers import keep_freed_memory
from grainspeech.base.errors import GrainspeechError
from grainspeech.base.options import Options
from grainspeech.features import noise
from grainspeech.features.ops import NUMPY, Array, Ops, ops_for, shape_of

LOG_FLOOR = math.log(1e-10)  # what Lhotse pads features with
_CACHED_VALUES = 1 << 19  # of frames at once on the host, which then stay in the CPU's cache
_STORED_SAMPLES = 1 << 22  # the longest signal whose features are stored in one go


class Framing(NamedTuple):
    rate: int  # Hz
    size: int  # samples in a frame
    hop: int
    bins: int


@dataclasses.dataclass(frozen=True)
class FrontEnd(Options, abc.ABC):
    """Extends the signal, turns each frame into bins, and finishes the utterance."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.framing.size < 2 or self.framing.hop < 1:
            raise GrainspeechError(f"{self.describe()}: a frame needs two samples or more, and a hop one or more.")

    def _build_tables(self) -> None:
        """Makes the windows and filters now, since torch.compile cannot follow their making at the first call."""
        for name, member in inspect.getmembers(type(self)):
            if isinstance(member, functools.cached_property):
                getattr(self, name)

    @property
    @abc.abstractmethod
    def framing(self) -> Framing: ...

    @property
    def padding(self) -> float:
        return LOG_FLOOR

    @abc.abstractmethod
    def count(self, samples: Any) -> Any:
        """The valid frames of signals of these lengths."""

    def width(self, samples: Any) -> Any:
        """The frames returned for audio that is padded to this length."""
        return self.count(samples)

    def _reach(self, samples: int) -> int:
        """The frames that `_finish` must see."""
        return int(self.count(samples))

    def _noise_level(self, has_seeds: bool) -> float:
        return 0.0

    @abc.abstractmethod
    def _extend(self, ops: Ops, audio: Array, lengths: Array) -> Array:
        """The signal with what lies before and after it, so that frame t starts at t * hop."""

    @abc.abstractmethod
    def _bins(self, ops: Ops, signal: Array) -> Array:
        """(rows, frames, bins) for every whole frame of an extended signal."""

    def _finish(self, ops: Ops, values: Array, lengths: Array, width: int) -> Array:
        """Normalises, if it does, and pads to `width` frames."""
        return pad_frames(ops, values, self.count(lengths), width, self.padding)

    def __call__(self, audio: Array, lengths: Array, seeds: Any = None) -> tuple[Array, Array]:
        """float32 (rows, frames, bins) and int32 (rows,), from float audio in [-1, 1] or int16 audio."""
        ops = ops_for(audio, lengths)
        _check_shapes(self, audio, lengths, "mono audio", "rows", "samples")
        audio = ops.array(audio)
        lengths = ops.cast(lengths, "int32")
        audio = ops.cast(audio, "float32") * 2.0**-15 if audio.dtype == ops.xp.int16 else ops.cast(audio, "float32")
        width = self.width(audio.shape[1])
        if ops is NUMPY:
            features = np.empty((len(audio), width, self.framing.bins), np.float32)
            return self.on_host(audio, lengths, seeds, features, lambda: None)
        signal = self._extend(ops, self._dither(ops, audio, seeds), lengths)
        values = self._some(ops, signal, 0, max(self._reach(audio.shape[1]), 1))
        return self._finish(ops, values, lengths, width), self.count(lengths)

    def for_storage(self, read: Callable[[int, int], Array], samples: int) -> Iterator[NDArray[np.float32]]:
        """The valid (frames, bins) of one signal, in parts, so that memory does not grow with its length.

        `read(start, samples)` gives mono audio. Any dither that it cannot do without is seeded by the length.
        """
        lengths = np.array([samples], np.int32)
        seeds = lengths if self._noise_level(has_seeds=False) else None
        count = int(self.count(samples))
        self.width(samples)  # refuses what is too long
        if samples <= _STORED_SAMPLES:
            yield self(read(0, samples)[None], lengths, seeds)[0][0, :count]
            return
        finish = self._finish_parts(self._long_parts(read, samples, seeds, self._reach(samples)))
        yield from map(finish, self._long_parts(read, samples, seeds, count))

    def _long_parts(self, read: Callable[[int, int], Array], samples: int, seeds: Any, frames: int) -> Iterator[Array]:
        """Each is made with a margin, so that only the signal's true ends are extended."""
        _, size, hop, _ = self.framing
        margin = size // hop + 4
        step = max(1, 4 * _CACHED_VALUES // size)
        for first in range(0, frames, step):
            count = min(step, frames - first)
            start = max(first - margin, 0) * hop
            audio = read(start, min((first + count + margin) * hop + size, samples) - start)[None]
            signal = self._extend(NUMPY, self._dither(NUMPY, audio, seeds, start), np.array([audio.shape[1]], np.int32))
            yield self._some(NUMPY, signal, first - start // hop, count)[0]

    def _finish_parts(self, parts: Iterator[Array]) -> Callable[[Array], Array]:
        """What `_finish` does to each part of a long signal, found by going through all of them if need be."""
        return lambda values: values

    def _dither(self, ops: Ops, audio: Array, seeds: Any, first: int = 0) -> Array:
        if level := self._noise_level(seeds is not None):
            seeds = noise.row_seeds(ops, seeds, len(audio), self.describe())
            return audio + level * noise.normal(ops, seeds, audio.shape[1], first)
        return audio

    def _some(self, ops: Ops, signal: Array, first: int, count: int) -> Array:
        _, size, hop, _ = self.framing
        signal = signal[:, first * hop : (first + count - 1) * hop + size]
        missing = (count - 1) * hop + size - signal.shape[1]
        return self._bins(ops, ops.widen(signal, 0, missing) if missing else signal)

    def on_host(
        self,
        audio: Array,
        lengths: NDArray[np.int32],
        seeds: Any,
        features: Array,
        raise_if_cancelled: Callable[[], None],
    ) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        """Fills `features`, a row and a few frames at a time, with no work on padding."""
        width = features.shape[1]
        audio = self._dither(NUMPY, audio, seeds)
        keep_freed_memory()
        step = max(1, _CACHED_VALUES // self.framing.size)
        for row, length in enumerate(lengths.tolist()):
            raise_if_cancelled()
            row_length = lengths[row : row + 1]
            reach = max(self._reach(length), 1)
            signal = self._extend(NUMPY, audio[row : row + 1, : max(length, 1)], row_length)
            parts = [self._some(NUMPY, signal, first, min(step, reach - first)) for first in range(0, reach, step)]
            features[row] = self._finish(NUMPY, np.concatenate(parts, axis=1), row_length, width)[0]
        return features, self.count(lengths)


@dataclasses.dataclass(frozen=True)
class FeatureTransform(Options, abc.ABC):
    @abc.abstractmethod
    def _apply(self, ops: Ops, features: Array, lengths: Array, seeds: Any) -> Array: ...

    def __call__(self, features: Array, lengths: Array, seeds: Any = None) -> tuple[Array, Array]:
        ops = ops_for(features, lengths)
        _check_shapes(self, features, lengths, "features", "rows", "frames", "bins")
        lengths = ops.cast(lengths, "int32")
        return self._apply(ops, ops.cast(features, "float32"), lengths, seeds), lengths


def _check_shapes(user: Options, values: Array, lengths: Array, what: str, *axes: str) -> None:
    if len(shape_of(values)) != len(axes) or shape_of(lengths) != shape_of(values)[:1]:
        raise GrainspeechError(
            f"{user.describe()} takes {what} ({', '.join(axes)}) and lengths (rows,), "
            f"and got {shape_of(values)} and {shape_of(lengths)}."
        )


def is_within(ops: Ops, values: Array, counts: Array) -> Array:
    """Whether each place of the second axis is before the padding, in a shape that broadcasts to `values`."""
    return (ops.arange(values.shape[1]) < counts[:, None]).reshape(*values.shape[:2], *[1] * (values.ndim - 2))


def silence_padding(ops: Ops, audio: Array, lengths: Array) -> Array:
    if ops is NUMPY and lengths.min() >= audio.shape[1]:  # the host's case, in which there is none
        return audio
    return ops.xp.where(is_within(ops, audio, lengths), audio, 0.0)


def pad_frames(ops: Ops, values: Array, counts: Array, width: int, padding: Any) -> Array:
    """`width` frames, with `padding` after the first `counts`."""
    if ops is NUMPY and len(values) == 1 and 0 <= counts[0] <= values.shape[1]:  # the host's case; `where` is slower
        padded = np.empty((1, width, *values.shape[2:]), values.dtype)
        kept = min(int(counts[0]), width)
        padded[:, :kept], padded[:, kept:] = values[:, :kept], padding
        return padded
    values = ops.widen(values, 0, width - values.shape[1]) if width > values.shape[1] else values[:, :width]
    return ops.xp.where(is_within(ops, values, counts), values, padding)


def mirror(ops: Ops, audio: Array, lengths: Array, before: int, after: int, repeat_edge: bool) -> Array:
    """Mirrors each row at its own two ends, as often as it takes."""
    if ops is NUMPY and max(before, after) < audio.shape[1] == lengths.min():  # no padding, and one turn: slices do
        skip = 0 if repeat_edge else 1
        backwards = audio[:, ::-1]
        parts = [audio[:, skip : skip + before][:, ::-1], audio, backwards[:, skip : skip + after]]
        return np.concatenate(parts, axis=1)
    unrepeated_edges = 0 if repeat_edge else 2
    period = ops.xp.clip(2 * lengths[:, None] - unrepeated_edges, 1, None)

    def at(places: Array) -> Array:
        places = places % period
        return ops.take(audio, ops.xp.minimum(places, period - int(repeat_edge) - places))

    tail = lengths[:, None] + ops.arange(after)
    signal = ops.xp.concatenate([at(ops.arange(before) - before), audio, at(tail)], axis=1)
    return ops.put(signal, tail + before, at(tail))
