"""A lock that a forked process can take."""

import os
import threading
import weakref
from typing import Any


class ForkSafeLock:
    """A re-entrant lock that is free in a forked child and in a pickled copy.

    A child has none of its parent's threads. An ordinary lock that one of them held would stay held for ever.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _LOCKS.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return ForkSafeLock, ()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()


_LOCKS: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()


def _free_all() -> None:
    for lock in _LOCKS:
        lock._lock = threading.RLock()


os.register_at_fork(after_in_child=_free_all)
