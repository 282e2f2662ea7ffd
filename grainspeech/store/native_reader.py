"""Reads the blocks of a whole batch in one call of `native/rows.c`."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.locks import ForkSafeLock
from grainspeech.native.library import native, pointer, warn_of
from grainspeech.native.structs import BlockExtent, ReadTarget, ShardAccess
from grainspeech.store.descriptors import NATIVE_SLOTS
from grainspeech.store.layout import Table
from grainspeech.store.remote_blocks import FetchedBlocks
from grainspeech.store.shards import ShardPaths

_EXTENT_IN_C = np.dtype(BlockExtent)


class NativeReader:
    """Reads blocks from local shards, and those that were fetched from buckets. Thread-safe.

    It keeps shards open as `descriptors.KeptShards` does.
    """

    _library: Any = None

    def __init__(self, paths: ShardPaths) -> None:
        self._lock = ForkSafeLock()
        self._kept = np.full(len(paths), -1, np.int32)
        self._shard_paths = paths
        self._paths = (ctypes.c_char_p * len(paths))()  # each is filled in when its shard is first read
        self._names: dict[int, bytes] = {}  # what those point to
        self._is_named = np.zeros(len(paths) + 1, bool)
        self._is_named[-1] = True  # stands for any shard past the end, which the C refuses
        tables = ctypes.addressof(self._paths), self._kept.ctypes.data, ctypes.addressof(NATIVE_SLOTS)
        self._reader = ctypes.pointer(ShardAccess(native().checksum, native().sndfile or (), *tables))
        self._library = native().library if native().checksum else None

    def __del__(self) -> None:
        if self._library:
            self._library.close_shards(self._reader, len(self._kept))

    def _name_shards(self, extents: Table) -> None:
        shards = extents["shard"]
        is_named = self._is_named.take(shards, mode="clip")
        if not is_named.all():
            for shard in set(shards[~is_named].tolist()):
                self._name_shard(shard)

    def _name_shard(self, shard: int) -> None:
        # A racing thread may be in the C with the first name that was given, so that one stays.
        with self._lock:
            if shard not in self._names:
                self._paths[shard] = name = self._shard_paths.encoded(shard)
                self._names[shard] = name
                self._is_named[shard] = True

    def read_rows(
        self,
        extents: Table,
        encodings: Table,
        target: NDArray[Any],
        is_audio: bool,
        fill: float,
        is_read_next: bool,
        fetched: FetchedBlocks | None = None,
    ) -> bool:
        """As `BlockReader.read_rows`. False means that the target must be filled the ordinary way."""
        if self._library is None or target.dtype not in (np.float32, np.int16) or not target.flags.c_contiguous:
            return False
        if target.dtype == np.int16 and fill:
            return False
        if extents.dtype != _EXTENT_IN_C:  # the loader cannot see `stream.EXTENT`, which is of a higher layer
            warn_of("the record EXTENT is not laid out as Extent is in C, so blocks are read in Python")
            return False
        # The C checks each extent against the target itself, but it cannot see where the encodings end.
        if len(encodings) < len(target):
            raise ValueError(f"{len(target)} rows are to be read, but only {len(encodings)} have an encoding.")
        addresses = fetched.addresses() if fetched else None
        if fetched and addresses is None:
            return False
        self._name_shards(extents if addresses is None else extents[addresses == 0])
        int16_step = 2.0**-15 if is_audio else 1
        described = ReadTarget.of(target, is_read_next, int16_step, fill)
        tables = pointer(extents), len(extents), pointer(encodings, np.int32)
        in_memory = None if addresses is None else pointer(addresses, np.uintp)
        return bool(self._library.read_fetched_rows(self._reader, len(self._kept), *tables, described, in_memory))
