"""Reads what pieces point to. Audio changes speed by resampling, and frames by taking the nearest."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.audio.kernels import SomeRows, resample_rows
from grainspeech.audio.resample import resampled_length
from grainspeech.audio.samples import Signal, adapt_channels
from grainspeech.audio.speed import speed_filter
from grainspeech.base.buffers import scratch
from grainspeech.base.errors import GrainspeechError
from grainspeech.clock.pieces import Pieces
from grainspeech.store.block_reader import CancelCheck, never_cancelled
from grainspeech.store.layout import Encoding, narrow_spans
from grainspeech.store.stores import Indices

Flags = NDArray[np.bool_]
WORKING_VALUES = 1 << 23  # of audio that is held on its way into a batch


def _inside(pieces: Pieces) -> tuple[Indices, Indices, Indices]:
    """The part of each piece that lies in its row: its first step there, its steps, and its place in the example."""
    firsts: Indices = np.maximum(pieces.starts, 0)
    counts = np.maximum(np.minimum(pieces.starts + pieces.sizes, pieces.totals) - firsts, 0)
    return firsts, counts, pieces.offsets + (firsts - pieces.starts)


def can_copy(pieces: Pieces) -> Flags:
    """Whether each example is stored just as it is played, so that reading it is a copy."""
    if pieces.is_single:
        return np.ones(len(pieces.lengths), bool) if pieces.speeds is None else pieces.speeds == 1
    encodings = pieces.spans["encoding"]
    is_odd = (pieces.each_speed != 1) | (encodings != encodings[pieces.firsts][pieces.owners])
    is_odd |= (pieces.starts + pieces.sizes > pieces.totals) & ~pieces.is_last
    return np.bincount(pieces.owners, is_odd, len(pieces.lengths)) == 0


def _copy_rows(
    pieces: Pieces,
    wanted: Flags,
    target: NDArray[Any],
    fill: float,
    raise_if_cancelled: CancelCheck,
    is_read_next: bool = False,
) -> None:
    """Fills all of `target`, (examples, steps, width), in one call. Unwanted examples get only `fill`."""
    filling = target, fill, raise_if_cancelled, is_read_next
    if pieces.is_whole and wanted.all():  # the usual case, in which there is nothing to work out
        pieces.stores.read_rows(pieces.rows, pieces.spans, pieces.stream, None, None, *filling)
        return
    firsts, counts, places = _inside(pieces)
    spans = narrow_spans(pieces.spans, firsts, counts * wanted[pieces.owners])
    pieces.stores.read_rows(
        pieces.rows, spans, pieces.stream, None if pieces.is_single else pieces.owners, places, *filling
    )


def read_played(
    pieces: Pieces, target: NDArray[Any], raise_if_cancelled: CancelCheck = never_cancelled, is_read_next: bool = False
) -> None:
    """Fills all of `target`, (examples, samples, channels), with audio at its stored rate and then zeros.

    It may be int16 only if the audio is unscaled and `can_copy`.
    """
    is_copied = can_copy(pieces)
    _copy_rows(pieces, is_copied, target, 0, raise_if_cancelled, is_read_next)
    if is_copied.all() and pieces.scaling is None:
        return
    firsts, counts, places = _inside(pieces)
    is_left = ~is_copied[pieces.owners] & (counts > 0)
    for speed in np.unique(pieces.each_speed[is_left]).tolist():
        some = np.flatnonzero(is_left & (pieces.each_speed == speed))
        playing = speed_filter(speed)
        starts, sizes = playing.source_ranges(firsts[some], counts[some])
        spans = pieces.spans[some]
        begins = np.maximum(starts, 0)
        spans = narrow_spans(spans, begins, np.maximum(np.minimum(starts + sizes, spans["frames"]) - begins, 0))
        stored = scratch((len(some), int(sizes.max()), target.shape[2]))
        filling = stored, 0, raise_if_cancelled, True
        pieces.stores.read_rows(pieces.rows[some], spans, pieces.stream, None, begins - starts, *filling)
        played = SomeRows(target, pieces.owners[some], counts[some])
        playing.play(SomeRows(stored, np.arange(len(some)), sizes), firsts[some], played, places[some])
    if pieces.scaling is not None:
        listed = zip(pieces.owners.tolist(), places.tolist(), counts.tolist(), pieces.scaling, strict=True)
        for example, place, count, (mean, scale) in listed:
            values = target[example, place : place + count]
            values -= mean
            values *= scale


def _alike(pieces: Pieces, raise_if_cancelled: CancelCheck) -> Iterator[tuple[Indices, Pieces, NDArray[np.float32]]]:
    """Groups of examples of one rate and channel count, each with its padded audio."""
    for rate, channels in set(zip(pieces.rates.tolist(), pieces.widths.tolist(), strict=True)):
        places = np.flatnonzero((pieces.rates == rate) & (pieces.widths == channels) & (pieces.lengths > 0))
        step = max(WORKING_VALUES // max(int(pieces.lengths[places].max(initial=0)) * channels, 1), 1)
        for first in range(0, len(places), step):
            some = places[first : first + step]
            group = pieces if len(some) == len(pieces.lengths) else pieces.examples(some)
            audio = scratch((len(some), int(group.lengths.max()), channels))
            read_played(group, audio, raise_if_cancelled, is_read_next=True)
            yield some, group, audio


def signals(pieces: Pieces, raise_if_cancelled: CancelCheck = never_cancelled) -> Iterator[tuple[int, Signal]]:
    """Yields each example, and a new float32 (samples, channels) array of it. Those of one format come in order."""
    for example in np.flatnonzero(pieces.lengths == 0).tolist():
        yield example, np.zeros((0, pieces.widths[example]), np.float32)
    for places, group, audio in _alike(pieces, raise_if_cancelled):
        for example, signal, length in zip(places.tolist(), audio, group.lengths.tolist(), strict=True):
            yield example, signal[:length].copy()


def read_converted(
    pieces: Pieces,
    target: NDArray[np.float32],
    rate: int | None,
    channels: int | tuple[int, ...] | None,
    raise_if_cancelled: CancelCheck = never_cancelled,
    is_read_next: bool = False,
    clip: bool = True,
) -> None:
    """Fills `target` as `read_played` does, at any rate and channels. What is longer than the target loses its end."""
    if is_as_stored(pieces, target, rate, channels):
        read_played(pieces, target, raise_if_cancelled, is_read_next)
        return
    target[pieces.lengths == 0] = 0
    for places, group, audio in _alike(pieces, raise_if_cancelled):
        audio = adapt_channels(audio, channels)
        stored_rate = float(group.rates[0])
        if rate in (None, stored_rate):
            kept = min(audio.shape[1], target.shape[1])
            target[places, :kept], target[places, kept:] = audio[:, :kept], 0
            continue
        lengths = np.minimum(resampled_length(group.lengths, stored_rate, rate or 0), target.shape[1])
        source = SomeRows(np.ascontiguousarray(audio), np.arange(len(places)), group.lengths)
        resample_rows(source, stored_rate, SomeRows(target, places, lengths), rate, clip)


def is_as_stored(pieces: Pieces, target: NDArray[Any], rate: int | None, channels: Any) -> bool:
    is_same = (pieces.widths == target.shape[2]) & (pieces.lengths <= target.shape[1])
    is_same &= rate is None or pieces.rates == rate
    return not isinstance(channels, tuple) and bool((is_same | (pieces.lengths == 0)).all())


def read_frames(
    pieces: Pieces, target: NDArray[Any], fill: float = 0, raise_if_cancelled: CancelCheck = never_cancelled
) -> None:
    """Fills all of `target`, (examples, frames, width), with `fill` where there is nothing."""
    if (is_absent := pieces.spans["encoding"] == Encoding.ABSENT).any():
        example = pieces.stores.column("id", pieces.rows[is_absent][:1])[0].as_py()
        raise GrainspeechError(f"Example {example!r} of {pieces.stores} has no array {pieces.stream!r}.")
    is_copied = can_copy(pieces)
    if pieces.stream in pieces.stores.recordings and not (is_copied.all() and pieces.scaling is None):
        target[:] = fill
        for example, signal in signals(pieces, raise_if_cancelled):
            target[example, : len(signal)] = signal
        return
    _copy_rows(pieces, is_copied, target, fill, raise_if_cancelled)
    if is_copied.all():
        return
    examples = np.flatnonzero(~is_copied)
    rest = pieces.examples(examples)
    shown, places, sources = rest.source_steps()
    used, firsts, counts = np.unique(shown, return_index=True, return_counts=True)
    spans = narrow_spans(rest.spans[used], sources[firsts], sources[firsts + counts - 1] + 1 - sources[firsts])
    stored = rest.stores.read_each(rest.rows[used], spans, rest.stream, raise_if_cancelled)
    for piece, first, count, values in zip(used.tolist(), firsts.tolist(), counts.tolist(), stored, strict=True):
        steps = slice(first, first + count)
        target[examples[rest.owners[piece]], places[steps]] = values[sources[steps] - sources[first]]
