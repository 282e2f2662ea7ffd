"""Memory for large batch arrays.

Fresh memory costs a page fault for every page, which is as slow as reading the audio. So a buffer comes
back here once nothing refers to it any more, as it would to malloc: not while the user, a view, a tensor
or a device transfer can still see it.
"""

import collections
import contextlib
import contextvars
import functools
import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ALIGNMENT = 64  # lets JAX on a CPU use the array where it is
# A loop that catches up hands back all the batches that were made ahead at once, and they are soon needed again.
_SPARE_BYTES = 256 << 20
_FEWEST_SPARES = 4
_MOST_SPARES = 40

Allocator = Callable[[int], NDArray[np.uint8]]
_ALLOCATOR = contextvars.ContextVar[Allocator | None]("allocator", default=None)


@contextlib.contextmanager
def allocating_with(allocate: Allocator) -> Iterator[None]:
    """On this thread, every pool takes its memory from `allocate`, which keeps its own spares."""
    token = _ALLOCATOR.set(allocate)
    try:
        yield
    finally:
        _ALLOCATOR.reset(token)


@functools.cache
def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system until it has seen a larger one freed. Page faults would then
    take a third of the time."""
    np.empty(30 << 20, np.uint8)


class _Return(weakref.ref[Any]):
    """Its callback is a C function, since a Ctrl-C that came during a Python one would be lost."""

    buffer: NDArray[np.uint8]


class _Lender(np.ndarray[Any, Any]):
    """What a lent array is based on. It keeps the weak reference alive for as long as that lives."""

    on_return: _Return


class BufferPool:
    """Thread-safe without a lock, which a finaliser could not take."""

    def __init__(self, is_for_batches: bool = True) -> None:
        self._is_for_batches = is_for_batches
        self._spares: collections.deque[_Return] = collections.deque(maxlen=_FEWEST_SPARES)
        self._size = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return BufferPool, (self._is_for_batches,)

    def _grow(self, size: int) -> None:
        """Makes larger buffers from now on, since one size suits every shape, and lets the smaller ones go."""
        self._size = size
        count = min(max(_SPARE_BYTES // size, _FEWEST_SPARES), _MOST_SPARES)
        self._spares = collections.deque(maxlen=count)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        needed = math.prod(shape) * np.dtype(dtype).itemsize
        if self._is_for_batches and (allocate := _ALLOCATOR.get()):
            return allocate(needed).view(dtype).reshape(shape)
        if needed > self._size:
            self._grow(needed)
        try:
            buffer = self._spares.pop().buffer
        except IndexError:
            buffer = None
        if buffer is None or len(buffer) < needed:
            raw = np.empty(max(self._size, needed) + _ALIGNMENT, np.uint8)
            start = -raw.ctypes.data % _ALIGNMENT
            buffer = raw[start : start - _ALIGNMENT]
        # Through a memoryview, so that numpy makes `lease`, not `buffer`, the base of every view.
        lender = buffer.view(_Lender)
        lease = np.frombuffer(lender.data, dtype, math.prod(shape))
        lender.on_return = _Return(lease, self._spares.append)
        lender.on_return.buffer = buffer
        return lease.reshape(shape)


_SCRATCH = BufferPool(is_for_batches=False)
_POOLED_VALUES = range(1 << 15, 1 << 24)  # malloc does as well with fewer, and more should not be kept


def scratch(shape: tuple[int, ...]) -> NDArray[np.float32]:
    """For audio on its way into a batch."""
    return _SCRATCH.empty(shape, np.float32) if math.prod(shape) in _POOLED_VALUES else np.empty(shape, np.float32)
