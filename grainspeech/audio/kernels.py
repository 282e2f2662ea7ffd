"""Work on some rows of a batch of float32 audio, in place: one native call, or without that numpy on each row.

The C trusts every number that it is given, so they are checked here, with errors that `python -O` does not remove.
"""

import ctypes
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.audio.convolve import convolve
from grainspeech.audio.resample import fit_length, resample, resample_within
from grainspeech.audio.samples import Signal
from grainspeech.base.buffers import keep_freed_memory
from grainspeech.native.library import native, pointer, roots
from grainspeech.native.structs import SignalRows

Indices = NDArray[np.int64]
_CONVOLUTION_SIZE = 2048  # as in convolve.c


class SomeRows(NamedTuple):
    """Some rows of a batch of audio, and how many frames of each are in use."""

    values: NDArray[np.float32]  # the whole batch: (rows, width, channels)
    numbers: Indices
    lengths: Indices  # of those rows

    def each(self) -> Iterator[Signal]:
        return (self.values[row, :length] for row, length in zip(self.numbers, self.lengths, strict=True))

    def check_channels(self, other: NDArray[Any]) -> None:
        """Raises unless the last axis of `other` has as many channels as these rows."""
        if other.shape[-1] != self.values.shape[2]:
            raise ValueError(f"Audio with {other.shape[-1]} channels does not fit rows with {self.values.shape[2]}.")

    def described(self) -> Any:
        """A pointer to these rows as the C takes them. Raises if any of them lies outside the batch."""
        values = self.values
        if values.dtype != np.float32 or not values.flags.c_contiguous:
            raise ValueError(f"A batch must be contiguous float32, not {values.dtype} with strides {values.strides}.")
        batch_size, width, channels = values.shape
        tables = np.array([self.numbers, self.lengths], np.int64)
        # As unsigned, a negative number is larger than any limit, so one pass checks both ends.
        last_row, longest = tables.view(np.uint64).max(axis=1, initial=0).tolist()
        if len(self.numbers) and last_row >= batch_size:
            raise ValueError(f"The rows {self.numbers} are not all in a batch of {batch_size}.")
        if longest > width:
            raise ValueError(f"The lengths {self.lengths} are not all from 0 to the batch's width, {width}.")
        numbers_at = tables.ctypes.data
        lengths_at = numbers_at + tables.strides[0]
        rows: Any = SignalRows(values.ctypes.data, width, channels, len(self.numbers), numbers_at, lengths_at)
        rows.tables = tables  # keeps them alive
        return ctypes.pointer(rows)


class Excerpts(NamedTuple):
    """Stretches of other recordings, one for each row."""

    values: Signal  # (frames, channels)
    starts: Indices
    lengths: Indices

    def each(self) -> Iterator[Signal]:
        return (self.values[start:][:length] for start, length in zip(self.starts, self.lengths, strict=True))

    def check(self, rows: SomeRows) -> None:
        """Raises unless there is one for each of `rows`, with their channels, and within `values`."""
        if self.values.ndim != 2:
            raise ValueError(f"Excerpts must be cut from (frames, channels), not from the shape {self.values.shape}.")
        rows.check_channels(self.values)
        check_one_each(rows, starts=self.starts, lengths=self.lengths)
        check_ranges("excerpt", self.starts, self.lengths, len(self.values))

    def pointers(self) -> tuple[Any, ...]:
        return pointer(self.values, np.float32), pointer(self.starts, np.int64), pointer(self.lengths, np.int64)


def check_one_each(rows: SomeRows, **tables: NDArray[Any]) -> None:
    """Raises unless each table has one value for each row."""
    for name, table in tables.items():
        if table.shape != rows.numbers.shape:
            raise ValueError(f"There are {len(rows.numbers)} rows, but their {name} have the shape {table.shape}.")


def check_ranges(what: str, starts: Indices, counts: Indices | int, limits: Indices | int) -> None:
    """Raises unless each range of `counts` frames from `starts` lies between 0 and its limit."""
    is_outside = (np.minimum(starts, counts) < 0) | (counts > limits - starts)  # a sum could overflow
    if np.count_nonzero(is_outside):
        row = is_outside.argmax()
        start, count, limit = (table[row] for table in np.broadcast_arrays(starts, counts, limits))
        raise ValueError(f"In row {row}, the {what} has {count} frames from {start}, which is outside 0 to {limit}.")


def call(name: str, *arguments: Any) -> int:
    """Calls a function of the native library. An argument may be `SomeRows`."""
    keep_freed_memory()
    described = [given.described() if isinstance(given, SomeRows) else given for given in arguments]
    return getattr(native().library, name)(*described)


def moments(rows: SomeRows) -> NDArray[np.float64]:
    """The means and the mean squares, (2, rows, channels)."""
    sums = np.zeros((2, len(rows.numbers), rows.values.shape[2]))
    if native().library:
        call("sum_rows", rows, pointer(sums[0]), pointer(sums[1]))
    else:
        for place, signal in enumerate(rows.each()):
            sums[:, place] = signal.sum(axis=0, dtype=float), np.einsum("ij,ij->j", signal, signal, dtype=float)
    return sums / np.maximum(rows.lengths, 1)[:, None]


def rescale(rows: SomeRows, offsets: Any, gains: Any) -> None:
    """Subtracts and then multiplies. Both broadcast to (rows, channels)."""
    terms = np.empty((2, len(rows.numbers), rows.values.shape[2]), np.float32)
    terms[0], terms[1] = offsets, gains
    if native().library:
        call("rescale_rows", rows, pointer(terms[0]), pointer(terms[1]))
        return
    for signal, offset, gain in zip(rows.each(), *terms, strict=True):
        signal[:] = (signal - offset) * gain


def mix(rows: SomeRows, gains: Any, sounds: Excerpts, places: Indices, sound_gains: Any) -> None:
    """Each row times its gain, plus its sound times that one's, from a place on."""
    gains = np.float32(gains)
    sound_gains = np.float32(sound_gains)
    sounds.check(rows)
    check_one_each(rows, gains=gains, places=places, sound_gains=sound_gains)
    check_ranges("added sound", places, sounds.lengths, rows.lengths)
    if native().library:
        tables = *sounds.pointers(), pointer(places, np.int64), pointer(sound_gains)
        call("mix_rows", rows, pointer(gains), *tables)
        return
    for signal, gain, sound, place, level in zip(rows.each(), gains, sounds.each(), places, sound_gains, strict=True):
        signal *= gain
        signal[place : place + len(sound)] += sound * level


def reverberate(rows: SomeRows, responses: Excerpts, delays: Indices) -> NDArray[np.float32]:
    """Each row keeps its length, from its delay on. Gives the peaks of that and of the whole convolution, (2, rows)."""
    responses.check(rows)
    check_one_each(rows, delays=delays)
    check_ranges("response's tap at the delay", delays, 1, responses.lengths)
    peaks = np.zeros((len(delays), 2), np.float32)
    if native().library:
        tables = *responses.pointers(), pointer(delays, np.int64), pointer(roots(_CONVOLUTION_SIZE))
        if not call("convolve_rows", rows, *tables, pointer(peaks)):
            raise MemoryError
        return peaks.T
    for place, (signal, response, delay) in enumerate(zip(rows.each(), responses.each(), delays, strict=True)):
        wet = convolve(signal, response)
        signal[:] = wet[delay : delay + len(signal)]
        peaks[place] = np.abs(signal).max(), np.abs(wet).max()
    return peaks.T


def resample_rows(source: SomeRows, source_rates: Any, target: SomeRows, rates: Any, clip: bool) -> None:
    """Fills the target's rows, which may be the source's, with zeros after their lengths. See `resample_within`."""
    both = np.empty((2, len(source.numbers)))
    both[0], both[1] = source_rates, rates
    check_one_each(source, targets=target.numbers)
    source.check_channels(target.values)
    if not (np.isfinite(both) & (both > 0)).all():
        raise ValueError(f"Sample rates must be positive and finite, not {source_rates} and {rates}.")
    if native().soxr and call("resample_rows", native().soxr, source, pointer(both[0]), target, pointer(both[1]), clip):
        return
    for signal, row, length, (old, new) in zip(source.each(), *target[1:], both.T.tolist(), strict=True):
        made = (resample_within if clip else resample)(signal, old, new)[:length] if len(signal) else signal
        target.values[row] = fit_length(made, target.values.shape[1])
