"""Where a loader's time goes, and how long the training loop waits for it."""

import collections
from typing import Any

from grainspeech.base.locks import ForkSafeLock


class Timings:
    """The totals behind `Loader.timings`. Thread-safe. A copy starts from nothing."""

    def __init__(self) -> None:
        self._lock = ForkSafeLock()
        self._work: collections.Counter[str] = collections.Counter()
        self._batches = 0
        self._first = 0.0
        self._waited = 0.0
        self._elsewhere = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return Timings, ()

    def add_work(self, part: str, seconds: float) -> None:
        with self._lock:
            self._work[part] += seconds  # type: ignore[assignment]

    def add_batch(self, waited: float, elsewhere: float | None) -> None:
        """Counts a batch that a loop waited for.

        `elsewhere` is the time since the batch before, or None for the first of a loop.
        """
        with self._lock:
            self._batches += 1
            if elsewhere is None:
                self._first += waited
            else:
                self._waited, self._elsewhere = self._waited + waited, self._elsewhere + elsewhere

    def report(self, reset: bool) -> dict[str, Any]:
        with self._lock:
            totals = {
                "batches": self._batches,
                "first_batch_seconds": self._first,
                "waited_seconds": self._waited,
                "waited_share": self._waited / (self._waited + self._elsewhere) if self._waited else 0.0,
                "work_seconds": dict(self._work),
            }
            if reset:
                self._work.clear()
                self._batches = 0
                self._first = 0.0
                self._waited = 0.0
                self._elsewhere = 0.0
        return totals
