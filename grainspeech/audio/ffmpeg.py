"""Containers that libsndfile does not read: m4a, aac and webm, through PyAV."""

import contextlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from grainspeech.audio.decoder import LOSSY_SLACK, Decoder
from grainspeech.audio.samples import Signal
from grainspeech.base.errors import BadEntryError, import_extra


def find_container(head: bytes) -> str | None:
    """FFmpeg's name for it. Naming it keeps FFmpeg from taking a file for a playlist and opening others."""
    if head[4:8] == b"ftyp":
        return "mp4"
    if head.startswith(b"\x1a\x45\xdf\xa3"):
        return "matroska"
    return "aac" if len(head) > 1 and head[0] == 0xFF and head[1] & 0xF6 == 0xF0 else None


@contextlib.contextmanager
def open_container(file: BinaryIO, name: str) -> Iterator[Decoder]:
    av = import_extra("av", "ffmpeg", "Decoding m4a, aac and webm")
    try:
        with av.open(file, "r", format=name, metadata_errors="ignore") as container:
            if not container.streams.audio:
                raise BadEntryError("it has no audio stream")
            yield _FfmpegDecoder(av, container, has_length=name != "aac")
    except av.FFmpegError as error:
        raise BadEntryError(f"the file is damaged or truncated ({error.strerror})") from None


class _FfmpegDecoder(Decoder):
    def __init__(self, av: Any, container: Any, has_length: bool) -> None:
        stream = container.streams.audio[0]
        self._frames = container.decode(stream)
        first = next(self._frames, None)
        if first is None:
            raise BadEntryError("it holds no samples")
        self.rate = first.sample_rate
        self.start_seconds = first.time or 0.0
        self.channels = len(first.layout.channels)
        self.lossy = stream.codec_context.name not in ("alac", "flac") and "pcm" not in stream.codec_context.name
        is_int16 = first.format.name.startswith("s16")
        self.dtype = np.int16 if is_int16 else np.float32
        self._interleave = av.AudioResampler("s16" if is_int16 else "flt", first.layout, self.rate)
        self._pending = self._samples(first)
        if has_length and stream.duration:
            self.declared = round(stream.duration * stream.time_base * self.rate)
        elif has_length and container.duration and len(container.streams) == 1:
            self.declared = round(container.duration / av.time_base * self.rate)

    def _samples(self, frame: Any) -> list[Signal]:
        if (frame.sample_rate, len(frame.layout.channels)) != (self.rate, self.channels):
            raise BadEntryError("its sample rate or channel count changes midway")
        return [part.to_ndarray().reshape(-1, self.channels) for part in self._interleave.resample(frame)]

    def read(self, samples: int) -> Signal:
        held = sum(map(len, self._pending))
        while held < samples and (frame := next(self._frames, None)) is not None:
            self._pending += (more := self._samples(frame))
            held += sum(map(len, more))
        joined = np.concatenate(self._pending)
        self._pending = [joined[samples:]]
        self.position += min(held, samples)
        if held < samples:
            self.refuse_early_end(LOSSY_SLACK)
        return joined[:samples]
