"""Encodes a signal as a whole FLAC or Opus file. The same signal always gives the same bytes."""

import io
import os
import tempfile
import zlib

import numpy as np
import soundfile

from grainspeech.audio.samples import Signal, to_24_bits, to_float
from grainspeech.base.errors import BadEntryError

OPUS_RATES = (8000, 12000, 16000, 24000, 48000)
_FLAC_LEVEL = 2 / 8  # on speech, 2 % larger than libFLAC's default of 5, and 1.4 times as fast both ways
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def encode_flac(signal: Signal, rate: int) -> bytes:
    """16 bits for int16, 24 bits for float32."""
    if signal.dtype == np.int16:
        return _encode(signal, rate, "FLAC", "PCM_16")
    return _encode(to_24_bits(signal) << 8, rate, "FLAC", "PCM_24")


def encode_opus(signal: Signal, rate: int) -> bytes:
    if rate not in OPUS_RATES:
        raise BadEntryError(f"Opus cannot hold {rate} Hz; pass --sample-rate with one of {OPUS_RATES}")
    return _with_fixed_serial(_encode(to_float(signal), rate, "OGG", "OPUS"))


def _encode(signal: Signal, rate: int, container: str, subtype: str) -> bytes:
    level = _FLAC_LEVEL if container == "FLAC" else None
    # A descriptor, because a BytesIO would cost a Python callback for each of the encoder's small frames.
    in_memory = hasattr(os, "memfd_create")
    with io.FileIO(os.memfd_create("block"), "r+") if in_memory else tempfile.TemporaryFile(buffering=0) as file:
        try:
            with soundfile.SoundFile(
                os.dup(file.fileno()), "w", rate, signal.shape[1], subtype, format=container, compression_level=level
            ) as sound:
                sound.buffer_write(np.ascontiguousarray(signal), signal.dtype.name)
        except soundfile.LibsndfileError as error:
            raise BadEntryError(
                f"{signal.shape[1]} channels at {rate} Hz cannot be stored as {container} {subtype} "
                f"({error.error_string}); use --codec pcm"
            ) from None
        file.seek(0)
        return file.read()


def _with_fixed_serial(ogg: bytes) -> bytes:
    """Replaces the random stream number in each Ogg page, and mends the page's checksum."""
    pages = bytearray(ogg)
    start = 0
    while start < len(pages):
        body = start + 27 + pages[start + 26]
        end = body + sum(pages[start + 27 : body])
        pages[start + 14 : start + 18] = b"\1\0\0\0"
        pages[start + 22 : start + 26] = bytes(4)
        # Ogg's CRC is zlib's with every bit order reversed and no inversion.
        crc = zlib.crc32(pages[start:end].translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
        pages[start + 22 : start + 26] = crc.to_bytes(4, "big").translate(_REVERSED_BITS)
        start = end
    return bytes(pages)
