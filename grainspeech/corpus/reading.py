"""Reads what pieces point to. Audio changes speed by resampling, and frames by taking the nearest."""

import fractions
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.audio.resample import fit_length, resample, source_range
from grainspeech.audio.samples import Signal, to_float
from grainspeech.corpus.pieces import Pieces
from grainspeech.corpus.stores import Indices
from grainspeech.errors import GrainspeechError
from grainspeech.store.block_reader import CancelCheck, never_cancelled
from grainspeech.store.layout import Encoding, narrow_spans

Flags = NDArray[np.bool_]


def _inside(pieces: Pieces) -> tuple[Indices, Indices, Indices]:
    """The part of each piece that lies in its row: its first step there, its steps, and its place in the example."""
    firsts: Indices = np.maximum(pieces.starts, 0)
    counts = np.maximum(np.minimum(pieces.starts + pieces.sizes, pieces.totals) - firsts, 0)
    return firsts, counts, pieces.offsets + (firsts - pieces.starts)


def can_copy(pieces: Pieces) -> Flags:
    """Whether each example is stored just as it is played, so that `copy_rows` can read it."""
    if pieces.is_single:
        return np.ones(len(pieces.lengths), bool) if pieces.speeds is None else pieces.speeds == 1
    encodings = pieces.spans["encoding"]
    is_odd = (pieces.each_speed != 1) | (encodings != encodings[pieces.firsts][pieces.owners])
    is_odd |= (pieces.starts + pieces.sizes > pieces.totals) & ~pieces.is_last
    return np.bincount(pieces.owners, is_odd, len(pieces.lengths)) == 0


def copy_rows(
    pieces: Pieces, wanted: Flags, target: NDArray[Any], fill: float, raise_if_cancelled: CancelCheck
) -> None:
    """Fills all of `target`, (examples, steps, width), in one call. Unwanted examples get only `fill`."""
    if pieces.is_whole and wanted.all():  # the usual case, in which there is nothing to work out
        pieces.stores.read_rows(pieces.rows, pieces.spans, pieces.stream, None, None, target, fill, raise_if_cancelled)
        return
    firsts, counts, places = _inside(pieces)
    counts *= wanted[pieces.owners]
    spans, owners = narrow_spans(pieces.spans, firsts, counts), None if pieces.is_single else pieces.owners
    pieces.stores.read_rows(pieces.rows, spans, pieces.stream, owners, places, target, fill, raise_if_cancelled)
    if pieces.scaling is not None:
        listed = zip(pieces.owners.tolist(), places.tolist(), counts.tolist(), pieces.scaling, strict=True)
        for example, place, count, (mean, scale) in listed:
            values = target[example, place : place + count]
            values -= mean
            values *= scale


def signals(
    pieces: Pieces, wanted: Flags | None = None, raise_if_cancelled: CancelCheck = never_cancelled
) -> Iterator[tuple[int, Signal]]:
    """Yields each wanted example, and a new float32 (samples, channels) array of it."""
    places = np.arange(len(pieces.lengths)) if wanted is None else np.flatnonzero(wanted)
    pieces = pieces if len(places) == len(pieces.lengths) else pieces.examples(places)
    parts, offsets = _played_parts(pieces, raise_if_cancelled), _inside(pieces)[2].tolist()
    edges = [*pieces.firsts.tolist(), len(pieces.rows)]
    for example, length, first, stop in zip(places.tolist(), pieces.lengths.tolist(), edges, edges[1:], strict=False):
        played = [next(parts) for _ in range(first, stop)]
        if len(played) == 1 and len(played[0]) == length:
            yield example, played[0]
            continue
        signal = np.zeros((length, played[0].shape[1]), np.float32)
        for offset, part in zip(offsets[first:stop], played, strict=True):
            signal[offset : offset + len(part)] = part
        yield example, signal


def _played_parts(pieces: Pieces, raise_if_cancelled: CancelCheck) -> Iterator[Signal]:
    firsts, counts, _ = _inside(pieces)
    sizes, changes = counts.tolist(), {}
    for piece in np.flatnonzero((pieces.each_speed != 1) & (counts > 0)).tolist():
        speed = fractions.Fraction(pieces.each_speed[piece]).limit_denominator(10_000)
        firsts[piece], stop, skipped = source_range(*speed.as_integer_ratio(), int(firsts[piece]), sizes[piece])
        counts[piece], changes[piece] = min(stop, pieces.spans["frames"][piece]) - firsts[piece], (speed, skipped)
    spans = narrow_spans(pieces.spans, firsts, counts)
    for piece, stored in enumerate(pieces.stores.read_each(pieces.rows, spans, pieces.stream, raise_if_cancelled)):
        signal = to_float(stored).astype(np.float32, copy=False)
        if piece in changes:
            speed, skipped = changes[piece]
            signal = fit_length(resample(signal, *speed.as_integer_ratio())[skipped:], sizes[piece])
        yield signal if pieces.scaling is None else (signal - pieces.scaling[piece, 0]) * pieces.scaling[piece, 1]


def read_frames(
    pieces: Pieces, target: NDArray[Any], fill: float = 0, raise_if_cancelled: CancelCheck = never_cancelled
) -> None:
    """Fills all of `target`, (examples, frames, width), with `fill` where there is nothing."""
    if (is_absent := pieces.spans["encoding"] == Encoding.ABSENT).any():
        example = pieces.stores.column("id", pieces.rows[is_absent][:1])[0].as_py()
        raise GrainspeechError(f"Example {example!r} of {pieces.stores} has no array {pieces.stream!r}.")
    is_copied = can_copy(pieces)
    copy_rows(pieces, is_copied, target, fill, raise_if_cancelled)
    if is_copied.all():
        return
    if pieces.stream in pieces.stores.recordings:
        for example, signal in signals(pieces, ~is_copied, raise_if_cancelled):
            target[example, : len(signal)] = signal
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
