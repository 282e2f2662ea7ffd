"""Many reads in one system call, on Linux.

A thread lets go of the GIL for each system call and may wait milliseconds to get it back, so a call for
each block would cost more than the reading. Linux's `io_submit` does buffered reads on the spot, any
number to a call. It is only a short cut: the caller checks every block, and reads again by the ordinary
route whatever did not arrive, which is everything where the call does not exist or is forbidden.
"""

import ctypes
import errno
import os
import platform
import sys

import numpy as np
from numpy.typing import NDArray

from grainspeech.store import framing
from grainspeech.store.layout import Table

_CALLS = {"x86_64": (206, 209, 208), "aarch64": (0, 2, 4)}  # io_setup, io_submit, io_getevents
_QUEUE = 128
_PREADV = 7
_REQUEST = np.dtype(  # struct iocb
    {
        "names": ["opcode", "file", "vectors", "vector_count", "offset"],
        "formats": ["<u2", "<u4", "<i8", "<i8", "<i8"],
        "offsets": [16, 20, 24, 32, 40],
        "itemsize": 64,
    }
)


class _Kernel:
    def __init__(self) -> None:
        self._setup, self._submit, self._collect = _CALLS[platform.machine()]
        self._call = ctypes.CDLL(None, use_errno=True).syscall
        self._call.restype, self._call.argtypes = ctypes.c_long, [ctypes.c_long] * 6
        self._idle: list[int] = []  # queues, which a forked child does not inherit
        self._events = np.empty(4 * _QUEUE, np.int64)  # written by every thread, read by none
        self._events_address = self._events.ctypes.data
        self._is_refused = False
        os.register_at_fork(after_in_child=self._idle.clear)

    def _borrow_queue(self) -> int | None:
        try:
            return self._idle.pop()
        except IndexError:
            queue = ctypes.c_long(0)
            self._is_refused = (
                self._is_refused or self._call(self._setup, _QUEUE, ctypes.addressof(queue), 0, 0, 0) != 0
            )
            return None if self._is_refused else queue.value

    def run(self, pointers: int, count: int) -> None:
        queue = self._borrow_queue()
        if queue is None:
            return
        while count and (pending := self._call(self._submit, queue, min(count, _QUEUE), pointers, 0, 0)) > 0:
            pointers, count = pointers + 8 * pending, count - pending
            while pending:
                ended = self._call(self._collect, queue, pending, pending, self._events_address, 0)
                if ended < 0 and ctypes.get_errno() != errno.EINTR:
                    self._is_refused = True
                    return
                pending -= max(ended, 0)
        self._idle.append(queue)


_KERNEL = _Kernel() if sys.platform == "linux" and platform.machine() in _CALLS and sys.maxsize > 2**32 else None


class BulkRead:
    """Reads of `blocks` into `memory` at `places`, prepared together and run a range at a time."""

    def __init__(self, blocks: Table, places: NDArray[np.int64], memory: NDArray[np.uint8]) -> None:
        sizes = blocks["size"].astype(np.int64)
        # The kernel is given bare addresses, so a damaged table must not get past this point.
        sizes *= (sizes > 0) & (sizes <= len(memory)) & (places >= 0) & (places <= len(memory) - sizes)
        self._memory = memory
        self._requests = np.zeros(len(blocks), _REQUEST)
        self._requests["opcode"] = _PREADV
        offsets, counts, self._vectors = framing.scatter_many(blocks["offset"], sizes, memory.ctypes.data + places)
        self._requests["offset"], self._requests["vector_count"] = offsets, counts
        self._requests["vectors"] = self._vectors.ctypes.data + 16 * (np.cumsum(counts) - counts)
        self._files = self._requests["file"]
        self._pointers = self._requests.ctypes.data + _REQUEST.itemsize * np.arange(len(blocks))
        self._address = self._pointers.ctypes.data

    def run(self, first: int, descriptors: list[int]) -> None:
        """Tries the reads from number `first` on, one from each descriptor."""
        if _KERNEL and descriptors:
            self._files[first : first + len(descriptors)] = descriptors
            _KERNEL.run(self._address + 8 * first, len(descriptors))
