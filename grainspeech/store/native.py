"""Calls `rows.c`, if it was compiled when the package was installed.

A thread that lets go of the GIL may wait milliseconds to get it back, so a call for each block would cost more than
the reading. The library is given the checksum and FLAC functions of xxhash and libsndfile, and links to neither.
"""

import contextlib
import ctypes
import functools
import os
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import xxhash
from numpy.typing import NDArray

from grainspeech.store.descriptors import NATIVE_SLOTS
from grainspeech.store.layout import Table

_SOUND_CALLS = ("sf_open_virtual", "sf_seek", "sf_readf_short", "sf_close")


class _Reader(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_void_p) for name in ("checksum", *_SOUND_CALLS, "paths", "kept", "slots"))


class _Target(ctypes.Structure):
    _fields_ = (
        ("memory", ctypes.c_void_p),
        *((name, ctypes.c_int64) for name in ("rows", "frames", "width")),
        ("is_int16", ctypes.c_int32),
        ("int16_step", ctypes.c_float),
        ("fill", ctypes.c_float),
    )


@functools.cache
def _library() -> tuple[Any, list[Any]] | None:
    try:
        library: Any = ctypes.CDLL(str(Path(__file__).with_name("librows.so")))
        library.read_rows.argtypes = [ctypes.c_void_p, ctypes.c_int64] * 2 + [ctypes.c_void_p] * 2
        library.close_shards.argtypes = [ctypes.c_void_p, ctypes.c_int64]
        checksum = ctypes.cast(ctypes.CDLL(xxhash._xxhash.__file__).XXH3_64bits, ctypes.c_void_p).value
    except (OSError, AttributeError):
        return None
    with contextlib.suppress(AttributeError, TypeError):
        return library, [
            checksum,
            *(int(soundfile._ffi.cast("uintptr_t", getattr(soundfile._snd, name))) for name in _SOUND_CALLS),
        ]
    return library, [checksum, *[None] * len(_SOUND_CALLS)]


def is_available() -> bool:
    return _library() is not None


class NativeReader:
    """Thread-safe. It keeps shards open as `descriptors.KeptShards` does."""

    def __init__(self, paths: list[str]) -> None:
        self._kept = np.full(len(paths), -1, np.int32)
        self._paths = (ctypes.c_char_p * len(paths))(*map(os.fsencode, paths))
        self._library: Any
        self._library, functions = _library() or (None, [None] * (1 + len(_SOUND_CALLS)))
        tables = ctypes.addressof(self._paths), self._kept.ctypes.data, ctypes.addressof(NATIVE_SLOTS)
        self._reader = ctypes.pointer(_Reader(*functions, *tables))

    def __del__(self) -> None:
        if self._library:
            self._library.close_shards(self._reader, len(self._kept))

    def read_rows(self, extents: Table, encodings: Table, target: NDArray[Any], int16_step: float, fill: float) -> bool:
        """As `BlockReader.read_rows`. False means that the target must be filled the ordinary way."""
        if self._library is None or target.dtype not in (np.float32, np.int16) or not target.flags.c_contiguous:
            return False
        if target.dtype == np.int16 and fill:
            return False
        extents, encodings = np.ascontiguousarray(extents), np.ascontiguousarray(encodings, np.int32)
        described = _Target(target.ctypes.data, *target.shape, target.dtype == np.int16, int16_step, fill)
        tables = extents.ctypes.data, len(extents), encodings.ctypes.data
        return bool(self._library.read_rows(self._reader, len(self._kept), *tables, ctypes.byref(described)))
