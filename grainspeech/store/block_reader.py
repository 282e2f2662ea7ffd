"""Reads blocks by byte range, and checks every one."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from grainspeech.audio.decode import decode
from grainspeech.audio.samples import INT16_STEP
from grainspeech.errors import BadEntryError, DamageError
from grainspeech.store.bulk_read import BulkRead
from grainspeech.store.files import ShardFile
from grainspeech.store.layout import RAW_TYPES, Encoding, Table
from grainspeech.store.tiles import Tiles

MAX_OPEN_SHARDS = 128
_FILES_HELD = 48  # by one thread at a time, beyond those
_ZEROS = memoryview(bytes(1 << 16))


class DamagedSpanError(DamageError):
    """A block cannot be read. `position` says which of the requested spans needed it."""

    def __init__(self, cause: str, position: int = 0) -> None:
        super().__init__(cause)
        self.position = position


class BlockReader:
    """Thread-safe. A piece's `shard` is a position in `paths`."""

    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths
        self._shard: Callable[[int], ShardFile] = functools.lru_cache(MAX_OPEN_SHARDS)(lambda i: ShardFile(paths[i]))

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockReader, (self._paths,)

    def read_block(
        self, target: memoryview, shard: int, record: int, offset: int, checksum: int, span: int = 0
    ) -> None:
        try:
            self._shard(shard).read_into(offset, target)
        except OSError as error:
            raise DamagedSpanError(f"{self._paths[shard]} cannot be read ({error.strerror})", span) from None
        if xxh3_64_intdigest(target) != checksum:
            raise DamagedSpanError(f"record {record} of {self._paths[shard]} fails its checksum", span)

    def read_frames(self, pieces: Iterable[tuple[int, ...]], encoding: int, target: NDArray[Any]) -> None:
        """Fills `target`, (frames, width), from one span's pieces. Audio files need it to be float32."""
        for shard, record, offset, size, checksum, span, start, count, done in pieces:
            payload = np.empty(size, np.uint8)
            self.read_block(payload.data, shard, record, offset, checksum, span)
            part = target[done : done + count]
            if encoding == Encoding.FILE:
                part[...] = signal = _decode_block(payload.data, start, count, span)
                if signal.dtype == np.int16:
                    part *= INT16_STEP
            else:
                part[...] = payload.view(RAW_TYPES[encoding]).reshape(-1, target.shape[1])[start : start + count]

    def read_rows(
        self,
        pieces: Table,
        leads: Table,
        stored: np.dtype[Any],
        scale: Any,
        target: NDArray[Any],
        checkpoint: Callable[[], None],
    ) -> None:
        """Fills `target`, (rows, frames, width): in each row, `lead` zeros, its pieces times `scale`, and zeros.

        This is the hot path. Every call that lets go of the GIL is a chance to wait for it, so blocks go
        straight into a tile of rows that fits the CPU's cache, and the whole tile is converted at once.
        """
        tiles = Tiles(pieces, leads, target.shape, stored)
        bulk, memory, shards = (
            BulkRead(tiles.blocks, tiles.landings, tiles.memory),
            tiles.memory.data,
            tiles.blocks["shard"].tolist(),
        )
        for first, reads, checks, copies in tiles:
            checkpoint()
            self._try_bulk(bulk, shards, reads.start, reads.stop)
            for number, start, stop, checksum in checks:
                if xxh3_64_intdigest(memory[start:stop]) != checksum:
                    shard, record, offset, _, _, span, *_ = tiles.blocks[number].item()
                    self.read_block(memory[start:stop], shard, record, offset, checksum, span)
            filled = 0
            for source, place, size in copies:
                if place != filled:
                    _clear(memory[filled:place])
                filled = place + size
                if source != place:
                    memory[place:filled] = memory[source : source + size]
            result = target[first : first + tiles.rows]
            _clear(memory[filled : len(result) * tiles.row_bytes])
            if scale == 1:
                result[...] = tiles.frames[: len(result)]
            else:
                np.multiply(tiles.frames[: len(result)], scale, out=result)

    def _try_bulk(self, bulk: BulkRead, shards: list[int], begin: int, end: int) -> None:
        with contextlib.suppress(OSError):  # `read_block` will say which shard, and for which example
            for first in range(begin, end, _FILES_HELD):
                files = list(map(self._shard, shards[first : min(first + _FILES_HELD, end)]))
                bulk.run(first, [file.descriptor for file in files])


def _clear(target: memoryview) -> None:
    """Unlike numpy, a memoryview does not let go of the GIL."""
    while len(target) > len(_ZEROS):
        target[: len(_ZEROS)] = _ZEROS
        target = target[len(_ZEROS) :]
    target[:] = _ZEROS[: len(target)]


def _decode_block(payload: memoryview, start: int, count: int, span: int) -> NDArray[Any]:
    try:
        signal = decode(payload, start, count)
    except BadEntryError as error:
        raise DamagedSpanError(f"its stored audio does not decode: {error}", span) from None
    if len(signal) != count:
        raise DamagedSpanError(f"its stored audio decodes to {count - len(signal)} samples too few", span)
    return signal if signal.dtype == np.int16 else np.clip(signal, -1, 1, out=signal)  # lossy codecs overshoot
