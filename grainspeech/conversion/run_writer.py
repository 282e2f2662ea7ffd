"""Stores a run, an unbroken stretch of one recording, as blocks."""

from typing import Any

import numpy as np

from grainspeech.audio import fastflac
from grainspeech.audio.decoder import Decoder
from grainspeech.audio.encode import encode_flac, encode_opus
from grainspeech.audio.resample import Resampler, resampled_length
from grainspeech.audio.samples import TOO_LOUD, Signal, adapt_channels, count_channels, to_float, to_int16
from grainspeech.base.errors import BadEntryError
from grainspeech.conversion.recipe import Settings
from grainspeech.store.layout import RAW_ENCODINGS, Encoding
from grainspeech.store.shard_writer import BLOCK_BYTES, ShardWriter

Span = tuple[int, int, int, float, int, int, int]  # a `layout.SPAN` record
# Raw bytes that go into one block. Each encoded block is a file to open, so these are larger.
_BLOCK_BYTES = {"pcm": BLOCK_BYTES, "fastflac": 2 * BLOCK_BYTES, "flac": 6 * BLOCK_BYTES, "opus": 16 * BLOCK_BYTES}
_ENCODERS = {"fastflac": fastflac.encode_fastflac, "flac": encode_flac, "opus": encode_opus}


class StoredFormat:
    """The rate, channels and sample type in which a recording is stored."""

    def __init__(self, decoder: Decoder, picked: tuple[int, ...] | None, settings: Settings) -> None:
        self.source_rate = decoder.rate
        self.rate = settings.sample_rate or decoder.rate
        self.channel_steps = picked, settings.channels
        before = count_channels(decoder.channels, picked)
        self.channels = count_channels(before, settings.channels)
        is_averaged = settings.channels == 1 and before > 1
        # Computed samples have no exact type, so they take the small one unless float32 is asked for.
        self.is_computed = decoder.lossy or is_averaged or self.rate != decoder.rate
        self.dtype: Any = (np.float32 if settings.float32 else np.int16) if self.is_computed else decoder.dtype
        everything = (None, decoder.channels, tuple(range(decoder.channels)))
        self.is_unchanged = self.rate == decoder.rate and all(step in everything for step in self.channel_steps)
        self.codec = "flac" if settings.codec == "original" else settings.codec
        if self.codec == "fastflac" and not fastflac.can_hold(self.channels, self.rate):
            self.codec = "pcm"
        self.frame_bytes = self.channels * np.dtype(self.dtype).itemsize
        self.block_frames = max(1, _BLOCK_BYTES[self.codec] // self.frame_bytes)
        self.encoding = RAW_ENCODINGS[np.dtype(self.dtype)] if self.codec == "pcm" else Encoding.FILE


def is_too_loud(piece: Signal) -> bool:
    """It also refuses samples that are no numbers."""
    peak = 0 if piece.dtype == np.int16 else np.abs(piece).max(initial=0)
    if not np.isfinite(peak):
        raise BadEntryError("it holds NaN or infinite samples")
    return bool(peak > TOO_LOUD)


class RunWriter:
    """Writes one run to a shard. Positions are in the source's samples, from the start of the recording."""

    def __init__(self, shard: ShardWriter, stored_format: StoredFormat, start: int) -> None:
        self._shard, self._format = shard, stored_format
        self._first_block = len(shard)
        self.start = self.end = start
        self.clipped = self.too_loud = False
        is_resampled = stored_format.rate != stored_format.source_rate
        self._resampler = (
            Resampler(stored_format.source_rate, stored_format.rate, stored_format.channels) if is_resampled else None
        )
        self._pending = np.zeros((0, stored_format.channels), stored_format.dtype)
        self._stored = self._promised = 0

    def write(self, piece: Signal) -> None:
        self.too_loud |= is_too_loud(piece)
        self.end += len(piece)
        for step in self._format.channel_steps:
            piece = adapt_channels(piece, step)
        self._store(self._resampler.push(piece) if self._resampler else piece)

    def span(self, start: int, stop: int) -> Span:
        stored_format = self._format
        skip, frames = start - self.start, stop - start
        if self._resampler:
            skip = round(skip * stored_format.rate / stored_format.source_rate)
            frames = int(resampled_length(np.int64(frames), stored_format.source_rate, stored_format.rate))
        self._promised = max(self._promised, skip + frames)
        block, skip = divmod(skip, stored_format.block_frames)
        return (
            self._first_block + block,
            skip,
            frames,
            stored_format.rate,
            stored_format.block_frames,
            stored_format.channels,
            stored_format.encoding,
        )

    def close(self) -> None:
        if self._resampler:
            self._store(self._resampler.flush())
        if self._promised > self._stored:  # a resampled length is rounded up
            self._store(np.zeros((self._promised - self._stored, self._format.channels), self._format.dtype))
        if len(self._pending):
            self._write_block(self._pending)

    def _store(self, piece: Signal) -> None:
        stored_format = self._format
        is_bounded = stored_format.is_computed or stored_format.codec != "pcm"
        if piece.dtype != np.int16 and is_bounded and np.abs(piece).max(initial=0) > 1:
            piece = np.clip(piece, -1, 1)
            self.clipped = True
        piece = to_int16(piece) if stored_format.dtype == np.int16 else to_float(piece)
        self._stored += len(piece)
        if len(self._pending):
            piece = np.concatenate([self._pending, piece])
        whole = len(piece) - len(piece) % stored_format.block_frames
        for start in range(0, whole, stored_format.block_frames):
            self._write_block(piece[start : start + stored_format.block_frames])
        self._pending = piece[whole:]

    def _write_block(self, frames: Signal) -> None:
        if self._format.codec == "pcm":
            self._shard.write(frames.tobytes())
        else:
            self._shard.write(_ENCODERS[self._format.codec](frames, self._format.rate))
