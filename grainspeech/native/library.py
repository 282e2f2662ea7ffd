"""Loads the native library, and finds the functions of xxhash, libsndfile and soxr that it is handed.

A thread that lets go of the GIL may wait milliseconds to get it back, so a call for each block or row would cost more
than the work. The library links to none of the three, so that it uses the very code that Python does.
"""

import ctypes
import functools
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_FOLDER = Path(__file__).parent
_SNDFILE_CALLS = ("sf_open_virtual", "sf_seek", "sf_readf_short", "sf_readf_float", "sf_close")
_POINTER, _INT, _INT64 = ctypes.c_void_p, ctypes.c_int, ctypes.c_int64
_ARGUMENTS: dict[str, list[Any]] = {
    "read_rows": [_POINTER, _INT64, _POINTER, _INT64, _POINTER, _POINTER],
    "close_shards": [_POINTER, _INT64],
    "put_fastflac": [_POINTER] * 2,
    "encode_fastflac": [_POINTER, _INT64, _INT, _INT, _INT, _POINTER],
    "sum_rows": [_POINTER] * 3,
    "rescale_rows": [_POINTER] * 3,
    "mix_rows": [_POINTER] * 7,
    "convolve_rows": [_POINTER] * 7,
    "resample_rows": [*[_POINTER] * 5, _INT],
    "filter_rows": [*[_POINTER] * 5, _INT64],
    "filter_banks": [_POINTER, _POINTER, _INT64, _POINTER],
}


class Native(NamedTuple):
    """What is missing is None, and `faults` says why."""

    library: Any = None
    build: str = "none"
    checksum: int | None = None
    sndfile: tuple[int, ...] | None = None
    soxr: Any = None
    faults: tuple[str, ...] = ()


def _exported(module: Any, name: str) -> int | None:
    return ctypes.cast(getattr(ctypes.CDLL(module.__file__), name), _POINTER).value


def _checksum() -> int | None:
    import xxhash

    return _exported(xxhash._xxhash, "XXH3_64bits")


def _sndfile() -> tuple[int, ...]:
    import soundfile

    return tuple(int(soundfile._ffi.cast("uintptr_t", getattr(soundfile._snd, name))) for name in _SNDFILE_CALLS)


def _soxr() -> Any:
    import soxr

    return (_POINTER * 2)(*(_exported(soxr.soxr_ext, name) for name in ("soxr_oneshot", "soxr_quality_spec")))


_BORROWED: dict[str, tuple[Callable[[], Any], str]] = {
    "checksum": (_checksum, "this xxhash does not export its checksum, so blocks are read in Python"),
    "sndfile": (_sndfile, "this soundfile does not expose libsndfile, so compressed audio is decoded in Python"),
    "soxr": (_soxr, "this soxr does not export its resampler, so rows are resampled one by one"),
}


def _path() -> Path:
    plain, fast = _FOLDER / "libgrainspeech.so", _FOLDER / "libgrainspeech_avx2.so"
    return fast if ctypes.CDLL(str(plain)).has_avx2() and fast.exists() else plain


def _load() -> Native:
    if (chosen := os.environ.get("GRAINSPEECH_NATIVE")) == "0":
        return Native()
    try:
        path = Path(chosen) if chosen else _path()
        library = ctypes.CDLL(str(path))
        for name, arguments in _ARGUMENTS.items():
            getattr(library, name).argtypes = arguments
    except (OSError, AttributeError) as error:
        cause = f"its native library does not load ({error}). Install it again with a C compiler at hand"
        return Native(faults=(cause,))
    library.encode_fastflac.restype = _INT64
    found, faults = {}, []
    for name, (find, fault) in _BORROWED.items():
        try:
            found[name] = find()
        except (OSError, AttributeError, TypeError):
            faults.append(f"{fault}. Install an earlier version of it")
    return Native(library, path.name, faults=tuple(faults), **found)


@functools.cache
def native() -> Native:
    """`GRAINSPEECH_NATIVE` names another build, or is 0 for none."""
    loaded = _load()
    if loaded.faults:
        warnings.warn(f"grainspeech is slower than it could be: {'; '.join(loaded.faults)}.", stacklevel=1)
    return loaded


def pointer(values: Any, dtype: Any = None) -> Any:
    """A pointer to the values as a C array, which it keeps alive. An array that is one already is not copied.

    Given an array's own `ctypes`, ctypes would run Python to convert it, and turn a Ctrl-C there into ArgumentError.
    """
    return np.ascontiguousarray(values, dtype).ctypes.data_as(_POINTER)


class Target(ctypes.Structure):
    """As in `native.h`."""

    _fields_ = (
        ("memory", _POINTER),
        *((name, _INT64) for name in ("rows", "frames", "width")),
        *((name, ctypes.c_int32) for name in ("is_int16", "is_read_next")),
        *((name, ctypes.c_float) for name in ("int16_step", "fill")),
    )

    @classmethod
    def of(cls, target: NDArray[Any], is_read_next: bool = True, int16_step: float = 2**-15, fill: float = 0) -> Any:
        described = cls(target.ctypes.data, *target.shape, target.dtype == np.int16, is_read_next, int16_step, fill)
        return ctypes.byref(described)


@functools.cache
def roots(size: int) -> NDArray[np.complex64]:
    """What the FFT turns by."""
    return np.exp(-2j * np.pi / size * np.arange(size)).astype(np.complex64)
