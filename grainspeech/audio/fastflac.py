"""Calls the native encoder and decoder of fastflac, which is standard FLAC in a form that decodes quickly."""

import ctypes

import numpy as np

from grainspeech.audio.samples import Signal, to_24_bits
from grainspeech.base.errors import GrainspeechError
from grainspeech.native.library import Target, native, pointer

_MOST_CHANNELS, _HIGHEST_RATE = 8, 655_350  # that FLAC and its readers allow
_SLACK = 64  # as in native.h


class _Wanted(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_void_p), *((name, ctypes.c_int64) for name in ("size", "start", "count", "place")))


def can_hold(channels: int, rate: int) -> bool:
    return channels <= _MOST_CHANNELS and rate <= _HIGHEST_RATE


def require_encoder() -> None:
    if native().library is None:
        raise GrainspeechError(
            "Writing fastflac needs the native library, though reading it does not. Install grainspeech again with a "
            "C compiler at hand, or use --codec flac."
        )


def encode_fastflac(signal: Signal, rate: int) -> bytes:
    """16 bits for int16, 24 bits for float32."""
    require_encoder()
    samples, depth = (signal, 16) if signal.dtype == np.int16 else (to_24_bits(signal), 24)
    file = np.empty(4 * signal.size + 256, np.uint8)
    if not (size := native().library.encode_fastflac(pointer(samples), *signal.shape, rate, depth, pointer(file))):
        raise GrainspeechError(f"A block of shape {signal.shape} at {rate} Hz could not be encoded as fastflac.")
    return file[:size].tobytes()


def decode_fastflac(file: bytes | memoryview, start: int, samples: int, channels: int) -> Signal | None:
    """As float32. None if it is some other file, or if there is no native library."""
    if native().library is None or file[:4] != b"fLaC":
        return None
    padded, signal = np.zeros(len(file) + _SLACK, np.uint8), np.empty((1, samples, channels), np.float32)
    padded[: len(file)] = np.frombuffer(file, np.uint8)
    wanted = _Wanted(padded.ctypes.data, len(file), start, samples, 0)
    return signal[0] if native().library.put_fastflac(Target.of(signal), ctypes.byref(wanted)) else None
