"""Runs many requests at once, and sees each of them through.

A failed attempt is made again after a growing pause. A slow one gets a twin, and the first answer counts, so one
stalled connection does not hold up a batch for a whole timeout. Attempts run on daemon threads, so none holds up exit.
"""

import collections
import dataclasses
import functools
import math
import os
import queue
import random
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from grainspeech.base.errors import StorageError
from grainspeech.remote.settings import CloudSettings

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 5.0
_LEAST_PATIENCE = 0.2  # seconds before a twin is sent
_PATIENCE = 4  # times the usual time of an answer
_POLL = 0.05
_JITTER = random.SystemRandom()  # apart from every seeded generator, and different on every host


class HttpRequest(NamedTuple):
    place: str
    call: Callable[[], Any]
    size: int | None = None  # of the answer, if asking twice at once does no harm


class _Traffic:
    """What all the threads of a process share."""

    def __init__(self, requests: int) -> None:
        self.slots = threading.Semaphore(requests)
        self.times: collections.deque[float] = collections.deque([_LEAST_PATIENCE / _PATIENCE], maxlen=64)

    def patience(self, size: int) -> float:
        times = sorted(self.times.copy())
        return max(_LEAST_PATIENCE, _PATIENCE * times[len(times) // 2] * _weight(size))


def _weight(size: int) -> float:
    return 1 + size / (1 << 20)


@functools.cache
def _traffic(requests: int, process: int) -> _Traffic:
    return _Traffic(requests)


@dataclasses.dataclass
class _Progress:
    started: float
    due: float = 0.0  # of the next attempt
    attempts: int = 0
    running: int = 0
    cause: str = "no answer came"


def run_all(
    requests: Sequence[HttpRequest], settings: CloudSettings, raise_if_cancelled: Callable[[], None] = lambda: None
) -> list[Any]:
    """Each request's answer, or its `FileNotFoundError`."""
    traffic = _traffic(settings.requests, os.getpid())
    outcomes = queue.SimpleQueue[tuple[int, Any, BaseException | None, float]]()
    waiting = collections.deque(range(len(requests)))
    answers: list[Any] = [None] * len(requests)
    active: dict[int, _Progress] = {}

    def attempt(number: int) -> None:
        started = time.monotonic()
        try:
            outcomes.put((number, requests[number].call(), None, time.monotonic() - started))
        except BaseException as error:
            outcomes.put((number, None, error, 0.0))

    def tend(number: int, progress: _Progress, now: float) -> None:
        place, _, size = requests[number]
        # An attempt that is under way may use up its timeout, and an upload takes as long as it takes.
        grace = 0.0
        if progress.running:
            grace = math.inf if size is None else settings.timeout
        if progress.attempts and now - progress.started > settings.retry_seconds + grace:
            raise StorageError(
                f"{place} could not be reached in {progress.attempts} attempts over {now - progress.started:.0f} s: "
                f"{progress.cause}. A loader's saved state still resumes; "
                "GRAINSPEECH_RETRY_SECONDS sets how long to try."
            )
        if now >= progress.due:
            progress.attempts, progress.running = progress.attempts + 1, progress.running + 1
            progress.due = math.inf if size is None else now + traffic.patience(size) * 2 ** (progress.running - 1)
            threading.Thread(target=attempt, args=(number,), name="bucket-request", daemon=True).start()

    try:
        while waiting or active:
            raise_if_cancelled()
            while waiting and traffic.slots.acquire(timeout=0 if active else _POLL):
                active[waiting.popleft()] = _Progress(time.monotonic())
            for number, progress in active.items():
                tend(number, progress, time.monotonic())
            pause = min((progress.due - time.monotonic() for progress in active.values()), default=0)
            try:
                number, answer, error, seconds = outcomes.get(timeout=min(max(pause, 0), _POLL))
            except queue.Empty:
                continue
            if number not in active:  # its twin was quicker
                continue
            if error is None or isinstance(error, FileNotFoundError):
                answers[number] = error or answer
                del active[number]
                traffic.slots.release()
                if error is None and (size := requests[number].size) is not None:
                    traffic.times.append(seconds / _weight(size))
            else:
                _note_failure(requests[number], active[number], error)
    finally:
        for _ in active:
            traffic.slots.release()
    return answers


def _note_failure(request: HttpRequest, progress: _Progress, error: BaseException) -> None:
    if isinstance(error, PermissionError):
        raise StorageError(
            f"{request.place} was refused: {error}. Check the credentials and the region; for a public bucket, set "
            "GRAINSPEECH_ANONYMOUS=1."
        ) from None
    if not isinstance(error, OSError):
        raise error
    pause = min(_FIRST_PAUSE * 2 ** min(progress.attempts, 20), _LONGEST_PAUSE) * _JITTER.uniform(0.5, 1)
    progress.running = progress.running - 1
    progress.cause = str(error)
    progress.due = time.monotonic() + pause
