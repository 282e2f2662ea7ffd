"""Makes the coming steps on threads, and hands them out in order.

Threads change when a batch is ready, never what it holds. A step that fails is raised in its turn and
tried again by the next call, so none is ever skipped.
"""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from grainspeech.loading.timings import Timings

T = TypeVar("T")
Maker = Callable[[int, Callable[[], None]], T]  # (step, checkpoint) -> element

_MAX_THREADS = 16
_IDLE_SECONDS = 0.5  # then a thread ends, so that even an iterator that is kept holds none
_JOIN_SECONDS = 0.9  # a stalled read must not hold up Ctrl-C


def default_threads() -> int:
    """A core each, of those that this process has to itself if torchrun started several."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    return min(max(cores // max(int(ranks) if ranks.isdecimal() else 1, 1), 2), _MAX_THREADS)


class _CancelledError(BaseException):
    """The batch is no longer wanted. It is no `Exception`, so that a user's field cannot swallow it."""


class _Run(Generic[T]):
    """The threads that work ahead from one starting step. They refer to this, not to the iterator."""

    def __init__(self, make: Maker[T], start: int, stop: int, threads: int, depth: int) -> None:
        self._make = make
        self._stop = stop
        self._most_threads = threads
        self._depth = depth
        self._wanted = self._unclaimed = start
        self._ready: dict[int, tuple[T | None, BaseException | None]] = {}
        self._threads: list[threading.Thread] = []
        self._working = 0
        self._cancelled = False
        self.process = os.getpid()
        lock = threading.RLock()  # re-entrant, since the collector may run `cancel` on any thread
        self._has_result = threading.Condition(lock)
        self._has_room = threading.Condition(lock)
        _RUNS.add(self)

    def _claimable(self) -> int:
        return min(self._stop, self._wanted + self._depth) - self._unclaimed

    def wake(self) -> None:
        with self._has_room:
            for _ in range(min(self._most_threads - self._working, self._claimable())):
                thread = threading.Thread(target=self._work, name="grainspeech-prefetch", daemon=True)
                self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
                self._working += 1
                thread.start()
            self._has_room.notify()

    def take(self) -> T:
        with self._has_result:
            if self._unclaimed == self._wanted:
                self.wake()
            self._has_result.wait_for(lambda: self._cancelled or self._wanted in self._ready)
            if self._cancelled:
                raise ValueError("The iterator was closed or moved while it was being advanced.")
            element, error = self._ready.pop(self._wanted)
            if error:
                try:
                    raise error
                finally:
                    del error  # or its traceback would hold this frame in a cycle
            self._wanted += 1
            self.wake()
        return element  # type: ignore[return-value]

    def _raise_if_cancelled(self) -> None:
        if self._cancelled:
            raise _CancelledError

    def _claim(self) -> int | None:
        with self._has_room:
            self._has_room.wait_for(
                lambda: self._cancelled or self._claimable() > 0 or self._unclaimed >= self._stop,
                _IDLE_SECONDS,
            )
            if self._cancelled or self._claimable() <= 0:
                self._working -= 1
                return None
            self._unclaimed += 1
            return self._unclaimed - 1

    def _work(self) -> None:
        while (step := self._claim()) is not None:
            try:
                self._deliver(step, self._make(step, self._raise_if_cancelled), None)
            except BaseException as error:
                self._deliver(step, None, error)

    def _deliver(self, step: int, element: T | None, error: BaseException | None) -> None:
        with self._has_result:
            if not self._cancelled:
                self._ready[step] = element, error
                if step == self._wanted:
                    self._has_result.notify()

    def cancel(self) -> None:
        if self._cancelled or self.process != os.getpid():  # at exit it is cancelled, and `os` may be gone
            return
        with self._has_room:
            self._cancelled = True
            self._ready.clear()
            self._has_room.notify_all()
            self._has_result.notify_all()
        if threading.current_thread() not in self._threads:
            deadline = time.monotonic() + _JOIN_SECONDS
            for thread in filter(threading.Thread.is_alive, self._threads):
                thread.join(max(0, deadline - time.monotonic()))


_RUNS: weakref.WeakSet[_Run[Any]] = weakref.WeakSet()


@atexit.register
def _cancel_all() -> None:
    """A thread still inside a native library when the interpreter shuts down can crash it."""
    for run in list(_RUNS):
        run.cancel()


class Prefetcher(Generic[T]):
    """An iterator over steps `start` to `stop`. `step` counts what was handed out, not what was made."""

    _run: _Run[T] | None = None

    def __init__(
        self, make: Maker[T], start: int, stop: int, threads: int, depth: int, timings: Timings | None = None
    ) -> None:
        self._make = make
        self._stop = stop
        self._threads = threads
        self._depth = depth
        self.step = start
        self._timings = timings or Timings()
        self._left: float | None = None  # when the last element was handed out

    def __iter__(self) -> "Prefetcher[T]":
        return self

    def __next__(self) -> T:
        if self.has_ended():
            self.pause()
            raise StopIteration
        asked = time.perf_counter()
        try:
            run = self._running()
            element = run.take() if run else self._make(self.step, lambda: None)
        except BaseException as error:
            self.pause()
            if isinstance(error, StopIteration):  # from a user's function; it would end the loop early, unseen
                raise RuntimeError("StopIteration was raised while a batch was being made.") from error
            raise
        left = self._left
        self._left = time.perf_counter()
        self._timings.add_batch(self._left - asked, left and asked - left)
        self.step += 1
        return element

    def has_ended(self) -> bool:
        return self.step >= self._stop

    def _running(self) -> _Run[T] | None:
        if self._threads and (self._run is None or self._run.process != os.getpid()):  # a fork has no threads
            self._run = _Run(self._make, self.step, self._stop, self._threads, self._depth)
        return self._run

    def start(self) -> None:
        if run := self._running():
            run.wake()

    def seek(self, step: int) -> None:
        self.pause()
        self.step = step

    def pause(self) -> None:
        """Ends the threads and drops what they made. The next call starts them again."""
        run, self._run, self._left = self._run, None, None
        if run:
            run.cancel()

    def __del__(self) -> None:
        self.pause()
