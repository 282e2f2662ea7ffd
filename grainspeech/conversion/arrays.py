"""Loads an entry's named arrays and stores them, frames first."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import BadEntryError, GrainspeechError, import_extra
from grainspeech.conversion.run_writer import Span
from grainspeech.conversion.sources import Opener
from grainspeech.conversion.through_lhotse import load_with_lhotse
from grainspeech.formats.entries.entry import ArraySource
from grainspeech.formats.parsing import kaldi_archives as ark
from grainspeech.store.layout import RAW_ENCODINGS
from grainspeech.store.shard_writer import BLOCK_BYTES, ShardWriter

_WIDENED = {"bool": "uint8", "int8": "int16", "uint16": "int32", "uint32": "int64"}


def load_array(array: ArraySource, opener: Opener) -> NDArray[Any]:
    try:
        values = np.moveaxis(np.atleast_1d(_read(array, opener)), array.axis, 0)
    except GrainspeechError:
        raise
    except Exception as error:  # numpy, kaldiio and lilcom each have their own ways to report a bad file
        raise BadEntryError(f"it is not a valid {array.format} array ({type(error).__name__}: {error})") from None
    if array.window:
        first, count = (math.floor(round(seconds * array.rate, 6) + 0.5) for seconds in array.window)
        values = values[max(first, 0) : max(first, 0) + count]
    return storable(values)


def storable(values: NDArray[Any]) -> NDArray[Any]:
    """In the nearest type of the format that holds every value."""
    dtype = np.dtype(_WIDENED.get(values.dtype.name, values.dtype.name if values.dtype.kind in "iuf" else "O"))
    if dtype not in RAW_ENCODINGS or 0 in values.shape[1:]:
        raise BadEntryError(f"an array of type {values.dtype} and shape {values.shape} cannot be stored")
    return np.ascontiguousarray(values, dtype)


def _read(array: ArraySource, opener: Opener) -> NDArray[Any]:
    if array.format == "lhotse":
        return load_with_lhotse(array.source.detail)[0]
    if array.format == "view":
        from grainspeech.conversion.view_sources import read_view_array  # views would slow the start of every worker

        return read_view_array(array.source)
    if array.format not in ("ark", "npy", "lilcom", "bytes"):
        from grainspeech.compat.megatts.sidecars import SIDECARS

        return SIDECARS[array.format](array.source)
    if array.format == "ark":
        return ark.read_array(opener.seek(array.source), array.source.detail)
    with opener.open_bytes(array.source) as file:
        if array.format == "npy":
            return np.lib.format.read_array(file, allow_pickle=False)
        if array.format == "lilcom":
            return import_extra("lilcom", "lhotse", "Reading lilcom features").decompress(file.read(), np.float32)
        return np.frombuffer(file.read(), np.uint8)


def store_array(parts: Iterable[NDArray[Any]], rate: float, shard: ShardWriter) -> Span:
    """Of an array that comes in one or more parts, of one type."""
    first = len(shard)
    frames = 0
    waiting = None
    for part in parts:
        width = math.prod(part.shape[1:])
        frames = frames + len(part)
        block_frames = max(1, BLOCK_BYTES // (width * part.itemsize))
        waiting = part if waiting is None else np.concatenate([waiting, part])
        while len(waiting) >= block_frames:
            shard.write(waiting[:block_frames].tobytes())
            waiting = waiting[block_frames:]
    assert waiting is not None
    if len(waiting):
        shard.write(waiting.tobytes())
    return first, 0, frames, rate, block_frames, width, RAW_ENCODINGS[waiting.dtype]


def merge_frame_shapes(name: str, first: list[int], second: list[int]) -> list[int]:
    """The last axis may vary between examples, and is then -1."""
    if len(first) != len(second) or first[:-1] != second[:-1]:
        raise BadEntryError(f"the array {name!r} has frames of shape {tuple(second)} here and {tuple(first)} elsewhere")
    return first if first == second else [*first[:-1], -1]


def array_and_recording_error(name: str) -> BadEntryError:
    return BadEntryError(f"{name!r} is a recording in some entries and an array in others")
