"""Writes blocks to one ArrayRecord shard and notes where each went."""

import errno
import os
import threading
from collections.abc import Callable
from pathlib import Path

import numpy as np
import xxhash
from array_record.python.array_record_module import ArrayRecordWriter

from grainspeech.base.errors import GrainspeechError
from grainspeech.store import framing
from grainspeech.store.files import ShardFile, sync
from grainspeech.store.layout import BLOCK, Table

BLOCK_BYTES = 1 << 16  # of raw frames: a crop reads little else, and xxhash checks one without leaving the GIL
_FLUSH_BYTES = 4 << 20


class ShardWriter:
    """Writes one shard, a block at a time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._writer = ArrayRecordWriter(str(path), framing.WRITER_OPTIONS)
        self._blocks: list[tuple[int, int, int, int, int]] = []
        self._end = self._flushed = framing.SIGNATURE_SIZE
        self._flusher: threading.Thread | None = None
        self._flush_error: OSError | None = None

    def __len__(self) -> int:
        return len(self._blocks)

    def write(self, payload: bytes) -> None:
        _raising_os_errors(self._writer.write, payload)
        offset = framing.payload_offset(self._end, len(payload))
        self._blocks.append((0, len(self), offset, len(payload), xxhash.xxh3_64_intdigest(payload)))
        self._end = offset + len(payload)
        if self._end > self._flushed + _FLUSH_BYTES and not (self._flusher and self._flusher.is_alive()):
            # The disk works while we do, so that the sync at the end finds little left.
            self._flushed = self._end
            self._flusher = threading.Thread(target=self._flush, daemon=True)
            self._flusher.start()

    def _flush(self) -> None:
        try:
            sync(self._path)
        except OSError as error:  # the system reports a failed write only once
            self._flush_error = error

    def close(self) -> Table:
        """Finishes the file and returns its `BLOCK` table, with shard number 0."""
        _raising_os_errors(self._writer.close)
        if self._flusher:
            self._flusher.join()
        if self._flush_error:
            raise self._flush_error
        if self._blocks:
            _, _, offset, size, checksum = self._blocks[-1]
            last = memoryview(bytearray(size))
            ShardFile(self._path).read_into(offset, last)
            if xxhash.xxh3_64_intdigest(last) != checksum:
                raise GrainspeechError(
                    f"{self._path} does not read back as written: this version of array_record lays records "
                    "out in a way that grainspeech does not know. Run: pip install array_record==0.10.0"
                )
        return np.array(self._blocks, BLOCK)


def _raising_os_errors(call: Callable[..., None], *args: bytes) -> None:
    """array_record reports a full disk as RuntimeError."""
    try:
        call(*args)
    except RuntimeError as error:
        for code in (errno.ENOSPC, errno.EDQUOT):
            if os.strerror(code) in str(error):
                raise OSError(code, os.strerror(code)) from None
        raise OSError(errno.EIO, str(error)) from None
