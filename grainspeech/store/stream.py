"""Reads the frames of one stream, audio or a named array, checking every block."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from grainspeech.audio.decode import decode
from grainspeech.audio.samples import INT16_STEP, to_float, to_int16
from grainspeech.errors import BadEntryError, DamageError
from grainspeech.store.files import ShardFile, map_table
from grainspeech.store.layout import RAW_TYPES, Encoding, Table, blocks_file, spans_file
from grainspeech.store.metadata import StreamInfo

MAX_OPEN_SHARDS = 128


class DamagedSpanError(DamageError):
    """A block cannot be read. `position` says which of the requested spans needed it."""

    def __init__(self, cause: str, position: int = 0) -> None:
        super().__init__(cause)
        self.position = position


class Stream:
    """Thread-safe. Spans are passed in, so a view or a crop can narrow them first."""

    def __init__(self, folder: Path, name: str, info: StreamInfo) -> None:
        self.info = info
        self.spans = map_table(folder / spans_file(name))
        self.blocks = map_table(folder / blocks_file(name))
        self._paths = paths = [folder / shard.file for shard in info.shards]
        self._shard: Callable[[int], ShardFile] = functools.lru_cache(MAX_OPEN_SHARDS)(
            lambda number: ShardFile(paths[number])
        )

    def read_block(self, block: tuple[int, ...], scratch: memoryview, position: int = 0) -> memoryview:
        """The payload of a `BLOCK` record, at the start of `scratch`."""
        shard, record, offset, size, checksum = block
        payload = scratch[:size]
        try:
            self._shard(shard).read_into(offset, payload)
        except OSError as error:
            raise DamagedSpanError(f"{self._paths[shard]} cannot be read ({error.strerror})", position) from None
        if xxhash.xxh3_64_intdigest(payload) != checksum:
            raise DamagedSpanError(f"record {record} of {self._paths[shard]} fails its checksum", position)
        return payload

    def pieces(self, spans: Table) -> Iterator[tuple[int, int, NDArray[Any]]]:
        """Yields (which span, values before this piece, flat values), each valid until the next.

        Only the blocks that a span overlaps are read.
        """
        first, skip = np.divmod(spans["skip"], spans["block_frames"])
        counts = -(-(skip + spans["frames"]) // spans["block_frames"]) * (spans["frames"] > 0)
        numbers = np.repeat(spans["block"] + first - (np.cumsum(counts) - counts), counts)
        blocks = self.blocks[numbers + np.arange(len(numbers))]
        buffer = np.empty(-(-int(blocks["size"].max(initial=0)) // 8) * 8, np.uint8)
        scratch = buffer.data
        typed = {encoding: buffer.view(dtype) for encoding, dtype in RAW_TYPES.items()}
        next_block = iter(blocks.tolist()).__next__
        for position, (span, start) in enumerate(zip(spans.tolist(), skip.tolist(), strict=True)):
            _, _, frames, _, block_frames, width, encoding = span
            done = 0
            while done < frames:
                count = min(block_frames - start, frames - done)
                payload = self.read_block(next_block(), scratch, position)
                if encoding == Encoding.FILE:
                    values = _decode_block(payload, start, count, position)
                else:
                    values = typed[encoding][start * width : (start + count) * width]
                yield position, done * width, values
                done += count
                start = 0

    def read(self, span: Table) -> NDArray[Any]:
        """One span, given as a table of one row, as (frames, width). Audio files decode to float32."""
        _, _, frames, _, _, width, encoding = span.item()
        flat = np.empty(frames * width, RAW_TYPES.get(encoding, np.float32))
        for _, start, values in self.pieces(span):
            flat[start : start + len(values)] = to_float(values) if encoding == Encoding.FILE else values
        return flat.reshape(frames, width)

    def read_audio_into(self, spans: Table, rows: list[NDArray[Any]], checkpoint: Callable[[], None]) -> None:
        """Writes each span at the start of its flat float32 or int16 row. `checkpoint` may raise to stop."""
        for position, start, values in self.pieces(spans):
            checkpoint()
            target = rows[position][start : start + len(values)]
            if target.dtype == values.dtype:
                target[...] = values
            elif values.dtype == np.int16:
                target[...] = values  # a cast and a multiply in place beat numpy's buffered, fused loop
                target *= INT16_STEP
            else:
                target[...] = to_int16(values)


def _decode_block(payload: memoryview, start: int, count: int, position: int) -> NDArray[Any]:
    try:
        signal = decode(payload, start, count)
    except BadEntryError as error:
        raise DamagedSpanError(f"its stored audio does not decode: {error}", position) from None
    if len(signal) != count:
        raise DamagedSpanError(f"its stored audio decodes to {count - len(signal)} samples too few", position)
    if signal.dtype == np.float32:
        np.clip(signal, -1, 1, out=signal)  # lossy codecs overshoot
    return signal.reshape(-1)
