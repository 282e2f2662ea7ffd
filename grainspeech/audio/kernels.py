"""Work on some rows of a batch of float32 audio, in place: one native call, or without that numpy on each row."""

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

Indices = NDArray[np.int64]
_CONVOLUTION_SIZE = 2048  # as in convolve.c


class _Rows(ctypes.Structure):
    _fields_ = (
        ("values", ctypes.c_void_p),
        *((name, ctypes.c_int64) for name in ("width", "channels", "count")),
        *((name, ctypes.c_void_p) for name in ("numbers", "lengths")),
    )


class SomeRows(NamedTuple):
    values: NDArray[np.float32]  # the whole batch: (rows, width, channels)
    numbers: Indices
    lengths: Indices  # of those rows

    def each(self) -> Iterator[Signal]:
        return (self.values[row, :length] for row, length in zip(self.numbers, self.lengths, strict=True))

    def described(self) -> Any:
        values, tables = self.values, np.array([self.numbers, self.lengths], np.int64)
        assert values.flags.c_contiguous and values.dtype == np.float32 and tables[1].max(initial=0) <= values.shape[1]
        start = tables.ctypes.data
        rows: Any = _Rows(values.ctypes.data, *values.shape[1:], len(self.numbers), start, start + tables.strides[0])
        rows.tables = tables
        return ctypes.pointer(rows)


class Excerpts(NamedTuple):
    """Stretches of other recordings, one for each row."""

    values: Signal  # (frames, channels)
    starts: Indices
    lengths: Indices

    def each(self) -> Iterator[Signal]:
        return (self.values[start:][:length] for start, length in zip(self.starts, self.lengths, strict=True))

    def pointers(self) -> tuple[Any, ...]:
        return pointer(self.values, np.float32), pointer(self.starts, np.int64), pointer(self.lengths, np.int64)


def call(name: str, *arguments: Any) -> int:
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
    gains, sound_gains = np.float32(gains), np.float32(sound_gains)
    assert (places + sounds.lengths <= rows.lengths).all()
    if native().library:
        tables = *sounds.pointers(), pointer(places, np.int64), pointer(sound_gains)
        call("mix_rows", rows, pointer(gains), *tables)
        return
    for signal, gain, sound, place, level in zip(rows.each(), gains, sounds.each(), places, sound_gains, strict=True):
        signal *= gain
        signal[place : place + len(sound)] += sound * level


def reverberate(rows: SomeRows, responses: Excerpts, delays: Indices) -> NDArray[np.float32]:
    """Each row keeps its length, from its delay on. Gives the peaks of that and of the whole convolution, (2, rows)."""
    peaks = np.zeros((len(delays), 2), np.float32)
    assert (delays < responses.lengths).all()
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
    if native().soxr and call("resample_rows", native().soxr, source, pointer(both[0]), target, pointer(both[1]), clip):
        return
    for signal, row, length, (old, new) in zip(source.each(), *target[1:], both.T.tolist(), strict=True):
        made = (resample_within if clip else resample)(signal, old, new)[:length] if len(signal) else signal
        target.values[row] = fit_length(made, target.values.shape[1])
