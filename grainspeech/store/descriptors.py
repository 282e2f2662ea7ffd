"""Bounds the shards that stay open in the whole process, however many corpora and loaders it has."""

import ctypes
from collections.abc import Sequence

from grainspeech.store.files import ShardFile

MOST_KEPT = 128  # by the native reader, and as many again by the one in Python
NATIVE_SLOTS = ctypes.c_int32(MOST_KEPT)  # changed only by atomic operations in native/rows.c
_PYTHON_SLOTS = [None] * MOST_KEPT  # a list needs no lock, which a finaliser could not take


class KeptShards:
    """The first shards that are read stay open while there are slots. Others are opened for each read. Thread-safe."""

    def __init__(self, paths: Sequence[object]) -> None:
        self._paths = paths
        self._kept = dict[int, ShardFile]()
        self._slots = _PYTHON_SLOTS

    def open(self, number: int) -> ShardFile:
        if (file := self._kept.get(number)) is None:
            file = ShardFile(str(self._paths[number]))
            try:
                slot = self._slots.pop()
            except IndexError:
                return file
            if self._kept.setdefault(number, file) is not file:  # another thread was quicker
                self._slots.append(slot)
        return file

    def __del__(self) -> None:
        self._slots.extend([None] * len(self._kept))
