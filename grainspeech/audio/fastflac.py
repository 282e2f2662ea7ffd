"""Calls the native encoder and decoder of fastflac, which is standard FLAC in a form that decodes quickly."""

import ctypes

import numpy as np

from grainspeech.audio.samples import Signal, to_24_bits
from grainspeech.base.errors import GrainspeechError
from grainspeech.native.library import native, pointer
from grainspeech.native.structs import ReadTarget, WantedFrames

_MOST_CHANNELS, _HIGHEST_RATE = 8, 655_350  # that FLAC and its readers allow
_MOST_SAMPLES = 1 << 36  # that a FLAC header can count
_SLACK = 64  # as in native.h


def can_hold(channels: int, rate: int) -> bool:
    return channels <= _MOST_CHANNELS and rate <= _HIGHEST_RATE


def require_encoder() -> None:
    if native().library is None:
        raise GrainspeechError(
            "Writing fastflac needs the native library, though reading it does not. Install grainspeech again with a "
            "C compiler at hand, or use --codec flac."
        )


def encode_fastflac(signal: Signal, rate: int) -> bytes:
    """A whole fastflac file of a (samples, channels) signal: 16 bits deep for int16, and 24 for float32."""
    require_encoder()
    frames, channels = signal.shape
    if signal.dtype == np.int16:
        samples, depth = signal, 16
    else:
        samples, depth = to_24_bits(signal), 24
    file = np.empty(4 * signal.size + 256, np.uint8)  # the room that fastflac_encode.c asks for
    size = native().library.encode_fastflac(pointer(samples), frames, channels, rate, depth, pointer(file))
    if not size:
        raise GrainspeechError(f"A block of shape {signal.shape} at {rate} Hz could not be encoded as fastflac.")
    return file[:size].tobytes()


def decode_fastflac(file: bytes | memoryview, start: int, samples: int, channels: int) -> Signal | None:
    """Some samples of a fastflac file, as float32. None if it is some other file, or if there is no native library."""
    if native().library is None or file[:4] != b"fLaC":
        return None
    if not 0 <= start < _MOST_SAMPLES:
        raise ValueError(f"A FLAC file has no sample {start}.")
    padded = np.zeros(len(file) + _SLACK, np.uint8)
    padded[: len(file)] = np.frombuffer(file, np.uint8)
    signal = np.empty((1, samples, channels), np.float32)
    wanted = WantedFrames(padded.ctypes.data, len(file), start, samples, 0)
    is_decoded = native().library.put_fastflac(ReadTarget.of(signal), ctypes.byref(wanted))
    return signal[0] if is_decoded else None
