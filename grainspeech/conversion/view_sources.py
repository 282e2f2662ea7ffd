"""The examples of a view as the sources of a conversion. Workers open the view from a file."""

import functools
import io
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.audio.decode import open_decoder
from grainspeech.audio.decoder import Decoder
from grainspeech.audio.fastflac import decode_fastflac
from grainspeech.audio.samples import Signal, to_int16
from grainspeech.base.errors import BadEntryError, DamageError
from grainspeech.clock.pieces import Pieces
from grainspeech.clock.reading import signals
from grainspeech.conversion.run_writer import Span
from grainspeech.corpus.corpus import view_of
from grainspeech.corpus.example import ExampleList
from grainspeech.corpus.load_view import load_view
from grainspeech.corpus.views.example_map import Draw
from grainspeech.corpus.views.view import View
from grainspeech.formats.entries.entry import Source
from grainspeech.store.layout import Encoding, Table, narrow_spans
from grainspeech.store.shard_writer import ShardWriter


def view_source(view_file: str, index: int, size: int, stream: str, identity: str) -> Source:
    """One stream of one example. `identity` covers the view's content, so that finished tasks are recognised."""
    return Source("view", view_file, index, size, f"{stream} {identity}")


@functools.lru_cache(1)
def open_view(path: str, changed: int) -> View:
    """The view in a file. It is opened once in a process, unless the file's time has `changed`."""
    return view_of(load_view(path))


def _example(source: Source) -> tuple[ExampleList, str]:
    view = open_view(source.path, os.stat(source.path).st_mtime_ns)
    indices = np.array([source.start])
    draw = Draw.of(0, 0, indices)  # any will do. Without one, windows are not normalised
    return ExampleList(view, indices, draw), source.detail.partition(" ")[0]


def read_view_array(source: Source) -> NDArray[Any]:
    example, stream = _example(source)
    try:
        values = example.stream(stream, 0)
    except DamageError as error:
        raise BadEntryError(str(error)) from None
    assert values is not None
    return values


class ViewDecoder(Decoder):
    """One recording of one example of a view, as the view plays it.

    Attributes:
      codec: The lossless one that is nearest to how it is stored.
    """

    def __init__(self, source: Source) -> None:
        example, stream = _example(source)
        self._pieces: Pieces = example.clock.on(stream)
        pieces = self._pieces
        self.rate = int(pieces.rates[0])
        self.channels = int(pieces.widths[0])
        self.declared = self._length = int(pieces.lengths[0])
        self._is_changed = bool((pieces.each_speed != 1).any()) or pieces.scaling is not None
        self.codec = "pcm"
        is_int16 = pieces.spans["encoding"] == Encoding.INT16
        for piece in np.flatnonzero(pieces.spans["encoding"] == Encoding.FILE):
            (block,) = self._blocks(piece, narrow_spans(pieces.spans[[piece]], np.array(0), np.array(1)))
            with open_decoder(io.BytesIO(block)) as decoder:
                self.lossy |= decoder.lossy
                is_int16[piece] = decoder.dtype == np.int16
            is_fastflac = decode_fastflac(memoryview(block), 0, 1, self.channels) is not None
            self.codec = "fastflac" if is_fastflac else "flac"
        if is_int16.all() and self._is_changed:
            self.lossy = True  # computed samples, which are stored as 16 bits again
        elif is_int16.all():
            self.dtype = np.int16

    def _blocks(self, piece: Any, spans: Table) -> list[bytes]:
        pieces = self._pieces
        try:
            return [block.tobytes() for block in pieces.stores.payloads(pieces.rows[[piece]], spans, pieces.stream)]
        except DamageError as error:
            raise BadEntryError(str(error)) from None

    def read(self, samples: int) -> Signal:
        samples = min(samples, self._length - self.position)
        if not samples:
            return np.zeros((0, self.channels), self.dtype)
        try:
            _, signal = next(signals(self._pieces.part(self.position, samples)))
        except DamageError as error:
            raise BadEntryError(str(error)) from None
        self.position += samples
        return to_int16(signal) if self.dtype == np.int16 else signal

    def copy_blocks(self, shard: ShardWriter) -> Span | None:
        """Copies encoded blocks as they are, or returns None if they hold anything but just this example.

        Audio that a view leaves out must not travel along in the unused part of a block.
        """
        pieces = self._pieces
        if self.codec == "pcm" or self._is_changed or not pieces.is_single or not pieces.is_whole_row[0]:
            return None
        _, skip, frames, rate, block_frames, width, encoding = pieces.spans[0].tolist()
        if skip:
            return None
        starts = range(0, frames, block_frames)

        def block_at(start: int) -> bytes:
            return self._blocks(0, narrow_spans(pieces.spans, np.array(start), np.array(1)))[0]

        if frames % block_frames:
            with open_decoder(io.BytesIO(block_at(starts[-1]))) as last:
                if last.declared != frames % block_frames:
                    return None
        first = len(shard)
        for start in starts:
            shard.write(block_at(start))
        return first, 0, frames, rate, block_frames, width, encoding
