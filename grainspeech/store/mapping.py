"""A file in memory that holds no descriptor, so that a process can have thousands of corpora open.

Python's own `mmap` keeps a descriptor for each mapping.
"""

import ctypes
import mmap
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import ReplacedError, StorageError

_COPIED_BYTES = 1 << 20  # a file up to this size is read, and then nothing that happens to it matters
_LIBC = ctypes.PyDLL(None, use_errno=True)  # keeps the GIL, which could take milliseconds to get back
_LIBC.mmap.restype = ctypes.c_void_p
_LIBC.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_LIBC.pread.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int64]
_LIBC.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_LIBC.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def _map(descriptor: int, size: int) -> NDArray[np.uint8]:
    address = _LIBC.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if address == ctypes.c_void_p(-1).value:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    memory = (ctypes.c_uint8 * size).from_address(address)
    weakref.finalize(memory, _LIBC.munmap, address, size).atexit = False  # threads may still read at exit
    return np.frombuffer(memoryview(memory).toreadonly(), np.uint8)


def read_at(descriptor: int, offsets: NDArray[np.integer], size: int) -> NDArray[np.uint8]:
    """So many bytes from each offset, end to end. What lies past the file's end is left as it happens to be."""
    data = np.empty(len(offsets) * size, np.uint8)
    first = data.ctypes.data
    for address, offset in zip(range(first, first + len(data), size), offsets.tolist(), strict=True):
        if _LIBC.pread(descriptor, address, size, offset) < 0:
            raise StorageError(f"A table cannot be read: {os.strerror(ctypes.get_errno())}.")
    return data


class MappedFile:
    """A file's content, in `bytes`.

    `bytes` is read-only, and stays as it is when the file is deleted or another is moved to its name.
    """

    def __init__(self, path: Path, is_written_to: bool = False) -> None:
        """With `is_written_to`, even a small file is mapped, so that `bytes` shows what is written later."""
        self._path = path
        with open(path, "rb") as file:
            self._status = os.fstat(file.fileno())
            self._is_mapped = is_written_to or self._status.st_size > _COPIED_BYTES
            self.bytes = (
                _map(file.fileno(), self._status.st_size) if self._is_mapped else np.frombuffer(file.read(), np.uint8)
            )

    def __reduce__(self) -> NoReturn:
        raise TypeError("A mapped file cannot be pickled. Pickle its Store, which checks what it opens again.")

    def raise_if_rewritten(self, has_same_content: Callable[[], bool]) -> None:
        """Raises if the file has been written to since it was mapped.

        `cp` writes into the file itself, which would give other bytes, or a SIGBUS past its new end.

        `has_same_content` is asked only if the file has a new time, which a mere `touch` gives it too.
        """
        if not self._is_mapped:
            return
        try:
            status = os.stat(self._path)
        except FileNotFoundError:
            return
        if os.path.samestat(status, self._status):
            is_touched = status.st_mtime_ns != self._status.st_mtime_ns
            if status.st_size != len(self.bytes) or (is_touched and not has_same_content()):
                raise ReplacedError.of(self._path.parent)
            self._status = status

    def release_pages(self) -> None:
        """Unmaps the pages that were read. They are only the page cache's, but count as the process's memory."""
        if self._is_mapped:
            _LIBC.madvise(self.bytes.ctypes.data, len(self.bytes), mmap.MADV_DONTNEED)
