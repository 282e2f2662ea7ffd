"""The structs that Python hands to the C, each with the fields of its C declaration in the same order.

`library.py` compares their sizes with the C's when it loads it. A struct holds bare addresses, so whoever makes one
must keep the arrays alive until the call returns.
"""

import ctypes
from ctypes import c_double, c_float, c_int32, c_int64, c_uint32, c_uint64, c_ulong, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray


class ReadTarget(ctypes.Structure):
    """The (rows, frames, width) array that blocks are read into. `Target` in `native.h`."""

    _fields_ = (
        ("memory", c_void_p),
        ("rows", c_int64),
        ("frames", c_int64),
        ("width", c_int64),
        ("is_int16", c_int32),
        ("is_read_next", c_int32),
        ("int16_step", c_float),
        ("fill", c_float),
    )

    @classmethod
    def of(cls, target: NDArray[Any], is_read_next: bool = True, int16_step: float = 2**-15, fill: float = 0) -> Any:
        """A reference to the struct that describes `target`."""
        rows, frames, width = target.shape
        is_int16 = target.dtype == np.int16
        return ctypes.byref(cls(target.ctypes.data, rows, frames, width, is_int16, is_read_next, int16_step, fill))


class WantedFrames(ctypes.Structure):
    """Some frames of an audio file in memory, and their place in a target. `Wanted` in `native.h`."""

    _fields_ = (
        ("bytes", c_void_p),
        ("size", c_int64),
        ("start", c_int64),
        ("count", c_int64),
        ("place", c_int64),
    )


class ShardAccess(ctypes.Structure):
    """The paths and descriptors of shards, and the functions that check and decode blocks. `Reader` in `rows.c`."""

    _fields_ = (
        ("checksum", c_void_p),
        ("sndfile", c_void_p * 5),
        ("paths", c_void_p),
        ("kept", c_void_p),
        ("slots", c_void_p),
    )


class BlockExtent(ctypes.Structure):
    """The part of one block that one row needs. `Extent` in `rows.c`, which is handed a table of `stream.EXTENT`."""

    _fields_ = (
        ("shard", c_uint32),
        ("record", c_uint32),
        ("offset", c_uint64),
        ("size", c_uint64),
        ("checksum", c_uint64),
        ("span", c_int64),
        ("start", c_int64),
        ("count", c_int64),
        ("done", c_int64),
    )


class SignalRows(ctypes.Structure):
    """Some rows of a batch of float32 audio, and their lengths. `Rows` in `signals.h`."""

    _fields_ = (
        ("values", c_void_p),
        ("width", c_int64),
        ("channels", c_int64),
        ("count", c_int64),
        ("numbers", c_void_p),
        ("lengths", c_void_p),
    )


class Polyphase(ctypes.Structure):
    """The filter that changes the speed of audio. `Polyphase` in `resample.c`."""

    _fields_ = (
        ("weights", c_void_p),
        ("phases", c_int64),
        ("step", c_int64),
        ("taps", c_int64),
    )


class BankSettings(ctypes.Structure):
    """The settings and tables of a filter bank. `Banks` in `filter_banks.c`."""

    _fields_ = (
        ("size", c_int64),
        ("hop", c_int64),
        ("points", c_int64),
        ("bins", c_int64),
        ("remove_mean", c_int32),
        ("is_magnitude", c_int32),
        ("emphasis", c_float),
        ("window", c_void_p),
        ("roots", c_void_p),
        ("firsts", c_void_p),
        ("counts", c_void_p),
        ("weights", c_void_p),
    )


class SoxrQuality(ctypes.Structure):
    """libsoxr's `soxr_quality_spec_t`, which the C receives by value. `SoxrQuality` in `resample.c`."""

    _fields_ = (
        ("precision", c_double),
        ("phase_response", c_double),
        ("passband_end", c_double),
        ("stopband_begin", c_double),
        ("reserved", c_void_p),
        ("flags", c_ulong),
    )


SoxrCalls = c_void_p * 2  # `soxr_oneshot` and `soxr_quality_spec`. `Soxr` in `resample.c`

# By their names in the C, where `EXPORT_SIZE` follows each declaration.
STRUCTS: dict[str, Any] = {
    "Target": ReadTarget,
    "Wanted": WantedFrames,
    "Reader": ShardAccess,
    "Extent": BlockExtent,
    "Rows": SignalRows,
    "Polyphase": Polyphase,
    "Banks": BankSettings,
    "SoxrQuality": SoxrQuality,
    "Soxr": SoxrCalls,
}
