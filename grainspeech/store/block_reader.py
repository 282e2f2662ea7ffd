"""Reads blocks by byte range, and checks every one."""

import contextlib
import functools
import itertools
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

MAX_OPEN_SHARDS = 128
_FILES_HELD = 48  # by one thread at a time, beyond those
_TILE_BYTES = 1 << 21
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

    def read_int16_rows(self, pieces: Table, leads: Table, audio: NDArray[Any], checkpoint: Callable[[], None]) -> None:
        """Fills `audio`, (rows, samples, channels): in each row, `lead` zeros, that span's pieces, and zeros.

        This is the hot path. Every call that lets go of the GIL is a chance to wait for it, so blocks go
        straight into a tile of rows that fits the CPU's cache, and the whole tile is converted at once.
        """
        rows, samples, channels = audio.shape
        frame_bytes, row_bytes = 2 * channels, 2 * channels * samples
        tile_rows = min(rows, max(1, _TILE_BYTES // row_bytes))
        spans, sizes, lengths = pieces["span"], pieces["size"].astype(np.int64), pieces["count"] * frame_bytes
        edges = np.searchsorted(spans, np.arange(0, rows + tile_rows, tile_rows))
        places = spans % tile_rows * row_bytes + (leads[spans] + pieces["done"]) * frame_bytes
        # A block that is needed only in part is read, to be checked whole, into the space after the tile.
        aside = np.concatenate([[0], np.cumsum(sizes * (lengths != sizes))])
        landings = np.where(
            lengths == sizes, places, tile_rows * row_bytes + aside[:-1] - aside[edges[spans // tile_rows]]
        )
        memory = np.empty(tile_rows * row_bytes + np.diff(aside[edges]).max(), np.uint8)
        tile, data = memory[: tile_rows * row_bytes].view(np.int16).reshape(tile_rows, samples, channels), memory.data
        bulk = BulkRead(pieces, landings, memory)
        columns = (
            landings,
            landings + sizes,
            pieces["checksum"],
            landings + pieces["start"] * frame_bytes,
            places,
            lengths,
        )
        work = list(zip(range(len(pieces)), *(column.tolist() for column in columns), strict=True))
        shards = pieces["shard"].tolist()
        for first, (begin, end) in zip(range(0, rows, tile_rows), itertools.pairwise(edges.tolist()), strict=True):
            checkpoint()
            self._try_bulk(bulk, shards, begin, end)
            filled = 0
            for number, landing, stop, checksum, wanted, place, length in work[begin:end]:
                if xxh3_64_intdigest(data[landing:stop]) != checksum:
                    shard, record, offset, _, _, span, *_ = pieces[number].item()
                    self.read_block(data[landing:stop], shard, record, offset, checksum, span)
                if place != filled:
                    _clear(data[filled:place])
                filled = place + length
                if wanted != place:
                    data[place:filled] = data[wanted : wanted + length]
            result = audio[first : first + tile_rows]
            _clear(data[filled : len(result) * row_bytes])
            if audio.dtype == np.int16:
                result[...] = tile[: len(result)]
            else:
                np.multiply(tile[: len(result)], INT16_STEP, out=result)

    def _try_bulk(self, bulk: BulkRead, shards: list[int], begin: int, end: int) -> None:
        with contextlib.suppress(OSError):  # `read_block` will say which shard, and for which example
            for first in range(begin, end, _FILES_HELD):
                files = list(map(self._shard, shards[first : min(first + _FILES_HELD, end)]))
                bulk.run(first, [file.descriptor for file in files])


def _clear(target: memoryview) -> None:
    """Unlike numpy, a memoryview does not let go of the GIL."""
    for start in range(0, len(target), len(_ZEROS)):
        part = target[start : start + len(_ZEROS)]
        part[:] = _ZEROS[: len(part)]


def _decode_block(payload: memoryview, start: int, count: int, span: int) -> NDArray[Any]:
    try:
        signal = decode(payload, start, count)
    except BadEntryError as error:
        raise DamagedSpanError(f"its stored audio does not decode: {error}", span) from None
    if len(signal) != count:
        raise DamagedSpanError(f"its stored audio decodes to {count - len(signal)} samples too few", span)
    return signal if signal.dtype == np.int16 else np.clip(signal, -1, 1, out=signal)  # lossy codecs overshoot
