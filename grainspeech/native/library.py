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

from grainspeech.native.structs import STRUCTS, SoxrCalls, SoxrQuality

_FOLDER = Path(__file__).parent
_SNDFILE_CALLS = ("sf_open_virtual", "sf_seek", "sf_readf_short", "sf_readf_float", "sf_close")
# The libsoxr whose `soxr_quality_spec_t` is `SoxrQuality`. soxr 0.5.0 to 1.2.0 all hold a fork of it.
_KNOWN_LIBSOXR = "0.1.3"
_SOXR_HQ = 4  # as in resample.c
_POINTER, _INT, _INT64 = ctypes.c_void_p, ctypes.c_int, ctypes.c_int64
_ARGUMENTS: dict[str, list[Any]] = {
    "read_fetched_rows": [_POINTER, _INT64, _POINTER, _INT64, _POINTER, _POINTER, _POINTER],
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
    """The loaded library and the functions that it borrows. What is missing is None, and `faults` says why."""

    library: Any = None
    build: str = "none"
    checksum: int | None = None
    sndfile: tuple[int, ...] | None = None
    soxr: Any = None
    faults: tuple[str, ...] = ()


class _LayoutError(Exception):
    """The two sides of a call may lay out a struct differently. The message says which."""


def _exported(module: Any, name: str) -> int | None:
    """The address of a C function in an extension module."""
    return ctypes.cast(getattr(ctypes.CDLL(module.__file__), name), _POINTER).value


def _checksum() -> int | None:
    import xxhash

    return _exported(xxhash._xxhash, "XXH3_64bits")


def _sndfile() -> tuple[int, ...]:
    import soundfile

    return tuple(int(soundfile._ffi.cast("uintptr_t", getattr(soundfile._snd, name))) for name in _SNDFILE_CALLS)


def _soxr() -> Any:
    import soxr

    oneshot = _exported(soxr.soxr_ext, "soxr_oneshot")
    quality_spec = _exported(soxr.soxr_ext, "soxr_quality_spec")
    _check_soxr_version(soxr.__libsoxr_version__)
    _check_soxr_quality(quality_spec)
    return SoxrCalls(oneshot, quality_spec)


def _check_soxr_version(version: str) -> None:
    """Refuses a libsoxr whose struct we have not seen. A version reads "0.1.3-14-ga66f3ee", or "libsoxr-0.1.3"."""
    release = version.removeprefix("libsoxr-").split("-")[0]
    if release != _KNOWN_LIBSOXR:
        raise _LayoutError(f"this soxr holds libsoxr {version}, and only {_KNOWN_LIBSOXR} is known")


def _check_soxr_quality(address: Any) -> None:
    """Refuses a `soxr_quality_spec` that puts its values in other fields. soxr's fork changes without a new version."""

    class Padded(ctypes.Structure):
        _fields_ = (("quality", SoxrQuality), ("room_for_a_larger_struct", ctypes.c_char * 1024))

    quality_spec = ctypes.CFUNCTYPE(Padded, ctypes.c_ulong, ctypes.c_ulong)(address)
    quality = quality_spec(_SOXR_HQ, 0).quality
    # What soxr.h gives as the values for high quality.
    if (quality.precision, quality.phase_response, quality.stopband_begin, quality.reserved) != (20, 50, 1, None):
        raise _LayoutError(f"this soxr's quality settings are not laid out as in libsoxr {_KNOWN_LIBSOXR}")


# For each field of `Native`: what finds it, the usual cause of a failure, and what follows from one.
_BORROWED: dict[str, tuple[Callable[[], Any], str, str]] = {
    "checksum": (_checksum, "this xxhash does not export its checksum", "blocks are read in Python"),
    "sndfile": (_sndfile, "this soundfile does not expose libsndfile", "compressed audio is decoded in Python"),
    "soxr": (_soxr, "this soxr does not export its resampler", "rows are resampled one by one"),
}


def _path() -> Path:
    """The fastest build that this CPU can run."""
    plain = _FOLDER / "libgrainspeech.so"
    fast = _FOLDER / "libgrainspeech_avx2.so"
    if ctypes.CDLL(str(plain)).has_avx2() and fast.exists():
        return fast
    return plain


def _check_sizes(library: ctypes.CDLL) -> None:
    """Refuses a library that was built from other declarations than those in `structs.py`."""
    for name, struct in STRUCTS.items():
        try:
            size_in_c = _INT64.in_dll(library, f"size_of_{name}").value
        except ValueError:
            raise _LayoutError(f"it is of another version, which does not give the size of {name}") from None
        size_in_python = ctypes.sizeof(struct)
        if size_in_c != size_in_python:
            raise _LayoutError(f"the struct {name} has {size_in_c} bytes in C and {size_in_python} in Python")


def _open(path: Path) -> ctypes.CDLL:
    """The library at `path`, checked and ready to be called."""
    library = ctypes.CDLL(str(path))
    _check_sizes(library)
    for name, arguments in _ARGUMENTS.items():
        getattr(library, name).argtypes = arguments
    library.encode_fastflac.restype = _INT64
    return library


def _load() -> Native:
    chosen = os.environ.get("GRAINSPEECH_NATIVE")
    if chosen == "0":
        return Native()
    try:
        path = Path(chosen) if chosen else _path()
        library = _open(path)
    except (OSError, AttributeError, _LayoutError) as error:
        cause = f"its native library does not load ({error}). Install it again with a C compiler at hand"
        return Native(faults=(cause,))
    found = {}
    faults = []
    for name, (find, usual_cause, effect) in _BORROWED.items():
        try:
            found[name] = find()
        except (OSError, AttributeError, TypeError, _LayoutError) as error:
            cause = str(error) if isinstance(error, _LayoutError) else usual_cause
            faults.append(f"{cause}, so {effect}. Install an earlier version of it")
    return Native(library, path.name, faults=tuple(faults), **found)


def warn_of(*faults: str) -> None:
    """Says that Python will do some of the library's work, and why."""
    warnings.warn(f"grainspeech is slower than it could be: {'; '.join(faults)}.", stacklevel=1)


@functools.cache
def native() -> Native:
    """The native library, loaded on first use. `GRAINSPEECH_NATIVE` names another build, or is 0 for none."""
    loaded = _load()
    if loaded.faults:
        warn_of(*loaded.faults)
    return loaded


def pointer(values: Any, dtype: Any = None) -> Any:
    """A pointer to the values as a C array, which it keeps alive. An array that is one already is not copied.

    Given an array's own `ctypes`, ctypes would run Python to convert it, and turn a Ctrl-C there into ArgumentError.
    """
    return np.ascontiguousarray(values, dtype).ctypes.data_as(_POINTER)


@functools.cache
def roots(size: int) -> NDArray[np.complex64]:
    """The roots of unity, or twiddle factors, of an FFT of `size` points."""
    return np.exp(-2j * np.pi / size * np.arange(size)).astype(np.complex64)
