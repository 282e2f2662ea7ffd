"""Opens each kind of `Source` as bytes, and an entry's sources as one audio stream."""

import contextlib
import io
import os
import tempfile
from collections.abc import Iterator
from typing import IO, BinaryIO, cast

import numpy as np

from grainspeech.audio.decode import Decoder, open_decoder
from grainspeech.audio.samples import Signal, to_float
from grainspeech.errors import BadEntryError
from grainspeech.formats.entry import Source
from grainspeech.formats.text import UNPACK_ERRORS, open_unpacked

_IN_MEMORY = 64 << 20  # larger members go through a temporary file


def describe(sources: tuple[Source, ...]) -> str:
    return " + ".join(
        source.path if source.kind == "file" else f"{source.detail} in {source.path}" for source in sources
    )


class Opener(contextlib.AbstractContextManager["Opener"]):
    """Keeps the last container open, since a task reads one member after another."""

    def __init__(self) -> None:
        self._container: tuple[str, IO[bytes]] | None = None

    def __exit__(self, *_: object) -> None:
        if self._container:
            self._container[1].close()
        self._container = None

    def open_bytes(self, source: Source) -> BinaryIO:
        try:
            if source.kind == "file":
                return cast(BinaryIO, open(source.path, "rb", buffering=0))
            if source.kind in ("range", "packed"):
                return self._copy_member(source)
        except UNPACK_ERRORS as error:
            self.__exit__()
            raise BadEntryError(f"it cannot be read ({getattr(error, 'strerror', None) or error})") from None
        raise BadEntryError("it is a special file, or a link to nothing earlier in the tar")

    def _copy_member(self, source: Source) -> BinaryIO:
        if not self._container or self._container[0] != source.path:
            self.__exit__()
            file = open_unpacked(source.path) if source.kind == "packed" else open(source.path, "rb")  # noqa: SIM115
            self._container = source.path, file
        container = self._container[1]
        container.seek(source.start)
        copy = io.BytesIO() if source.size <= _IN_MEMORY else tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        while copy.tell() < source.size:
            piece = container.read(min(source.size - copy.tell(), 1 << 20))
            if not piece:
                raise EOFError("the file that holds it is truncated")
            copy.write(piece)
        copy.seek(0, os.SEEK_SET)
        return cast(BinaryIO, copy)

    @contextlib.contextmanager
    def open_audio(self, sources: tuple[Source, ...]) -> Iterator[Decoder]:
        with contextlib.ExitStack() as stack:
            decoders = [
                stack.enter_context(open_decoder(stack.enter_context(self.open_bytes(source)))) for source in sources
            ]
            yield decoders[0] if len(decoders) == 1 else _JoinedChannels(decoders)


class _JoinedChannels(Decoder):
    def __init__(self, parts: list[Decoder]) -> None:
        rates = sorted({part.rate for part in parts})
        if len(rates) > 1:
            raise BadEntryError(f"its channels have different sample rates: {rates}")
        self._parts = parts
        self.rate, self.declared = parts[0].rate, parts[0].declared
        self.channels = sum(part.channels for part in parts)
        self.lossy = any(part.lossy for part in parts)
        self.dtype = np.int16 if all(part.dtype == np.int16 for part in parts) else np.float32

    def read(self, samples: int) -> Signal:
        pieces = [part.read(samples) for part in self._parts]
        if len({len(piece) for piece in pieces}) > 1:
            raise BadEntryError("its channels differ in length")
        self.position += len(pieces[0])
        return np.hstack(pieces if self.dtype == np.int16 else [to_float(piece) for piece in pieces])
