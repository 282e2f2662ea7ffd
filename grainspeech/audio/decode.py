"""Opens an audio file of any supported format."""

import contextlib
import io
import os
import threading
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import soundfile

from grainspeech.audio import ffmpeg, headers
from grainspeech.audio.decoder import LOSSY_SLACK, Decoder
from grainspeech.audio.samples import Signal
from grainspeech.base.errors import BadEntryError

_FITS_INT16 = {"PCM_S8", "PCM_U8", "PCM_16", "ULAW", "ALAW", "DPCM_8", "DPCM_16", "ALAC_16", "GSM610"}
_LOSSY = {"VORBIS", "OPUS", "MPEG_LAYER_I", "MPEG_LAYER_II", "MPEG_LAYER_III"}


class _ForwardFile(soundfile.SoundFile):
    def seekable(self) -> bool:
        # soundfile otherwise seeks after every read, which fails on a FLAC of unknown length.
        return False


class _LibsndfileDecoder(Decoder):
    def __init__(self, sound: soundfile.SoundFile, check_length: bool, holds_floats: bool) -> None:
        self._sound = sound
        self._is_misread = holds_floats and sound.subtype == "PCM_32"
        self.rate, self.channels = sound.samplerate, sound.channels
        subtype = sound.subtype
        self.lossy = subtype in _LOSSY
        self.dtype = np.int16 if subtype in _FITS_INT16 or "ADPCM" in subtype else np.float32
        self.declared = sound.frames if check_length and sound.frames < 2**48 else None
        self._seeks_exactly = self.declared is not None and subtype.startswith(("PCM", "FLOAT", "DOUBLE"))

    def read(self, samples: int) -> Signal:
        wanted = samples if self.declared is None else min(samples, self.declared - self.position)
        piece = np.empty((wanted, self.channels), self.dtype)
        try:
            count = (
                self._sound.buffer_read_into(piece, "int32" if self._is_misread else piece.dtype.name) if wanted else 0
            )
        except soundfile.LibsndfileError as error:
            raise BadEntryError(f"the file is damaged or truncated ({error.error_string})") from None
        self.position += count
        if count < wanted:
            self.refuse_early_end(LOSSY_SLACK if self.lossy else 0)
        return piece[:count]

    def skip_to(self, position: int) -> None:
        if not self._seeks_exactly or self.declared is None or position >= self.declared:
            super().skip_to(position)
        elif position > self.position:
            try:
                self.position = self._sound.seek(position)
            except soundfile.LibsndfileError as error:
                raise BadEntryError(f"the file is damaged or truncated ({error.error_string})") from None


@contextlib.contextmanager
def _piped(file: BinaryIO, end: int) -> Iterator[int]:
    """`file` up to `end`, as a pipe."""
    source, sink = os.pipe()

    def feed() -> None:
        with contextlib.suppress(BrokenPipeError), open(sink, "wb") as pipe:
            while piece := file.read(max(min(end - file.tell(), 1 << 16), 0)):
                pipe.write(piece)

    feeder = threading.Thread(target=feed, daemon=True)
    feeder.start()
    try:
        yield source
    finally:
        os.close(source)
        feeder.join()


@contextlib.contextmanager
def open_decoder(file: BinaryIO, *, trust_header: bool = True) -> Iterator[Decoder]:
    """Opens audio by its content, whatever its name. Raises `BadEntryError` with the cause alone.

    `trust_header` is off for the output of a command, which cannot know its length when it starts.
    """
    head = file.read(1024)
    headers.refuse_non_audio(head)
    if trust_header:
        headers.refuse_truncated(file, head)
    start, head = headers.skip_tags(file, head)
    headers.refuse_joined(file, start, head)
    is_unmeasured = headers.is_mp3_without_length(head)
    is_unfinished = headers.is_unfinished_ogg(file, head)
    end = headers.end_of_mp3(file) if is_unmeasured else 0
    file.seek(start if is_unmeasured else 0)
    if container := ffmpeg.find_container(head):
        with ffmpeg.open_container(file, container) as decoder:
            yield decoder
        return
    with contextlib.ExitStack() as stack:
        source: BinaryIO | int = file
        if is_unmeasured:
            # libsndfile would guess the length from the first frame and stop there; on a pipe it cannot.
            source = os.dup(stack.enter_context(_piped(file, end)))
        elif type(file) is io.FileIO:
            source = os.dup(file.fileno())  # spares a Python callback for every read
        try:
            sound = stack.enter_context(_ForwardFile(source))
        except soundfile.LibsndfileError as error:
            raise BadEntryError(f"it cannot be decoded as audio ({error.error_string})") from None
        decoder = _LibsndfileDecoder(sound, trust_header and not is_unmeasured, headers.is_float_wave64(head))
        decoder.is_unfinished = is_unfinished
        yield decoder


def decode(data: bytes | memoryview, start: int, samples: int) -> Signal:
    """Part of an audio file that is held in memory."""
    with open_decoder(io.BytesIO(data)) as decoder:
        decoder.skip_to(start)
        return decoder.read(samples)
