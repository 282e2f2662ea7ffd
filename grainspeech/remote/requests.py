"""Runs many requests at once, and sees each of them through.

A failed attempt is made again after a growing pause. A slow one gets a twin, and the first answer counts, so one
stalled connection does not hold up a batch for a whole timeout. All attempts of a process are made on one event loop,
whose daemon thread does not hold up exit.
"""

import asyncio
import atexit
import collections
import math
import os
import random
import statistics
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple

from grainspeech.base.errors import StorageError
from grainspeech.base.locks import ForkSafeLock
from grainspeech.remote.settings import CloudSettings

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 5.0
_LEAST_PATIENCE = 0.2  # seconds before a twin is sent
_PATIENCE = 4  # times the usual time of an answer
_BYTES_IN_FLIGHT = 128 << 20  # more would only make every answer later
_POLL = 0.05
_JITTER = random.SystemRandom()  # apart from every seeded generator, and different on every host


class HttpRequest(NamedTuple):
    """One thing to ask of a bucket."""

    place: object  # for messages
    call: Callable[[], Coroutine[Any, Any, Any]]  # makes one attempt
    size: int | None = None  # of the answer, if asking twice at once does no harm


class Answers:
    """The answers to some requests, which are sent as soon as this is made. Any thread may wait for them.

    Attributes:
      error: What ended the first request that could not be seen through. The others are then given up.
    """

    def __init__(self, requests: Sequence[HttpRequest], settings: CloudSettings) -> None:
        self.settings = settings
        self.error: BaseException | None = None
        self._values: list[Any] = [None] * len(requests)
        self._left = len(requests)
        self._ended = threading.Event()
        self._traffic = _traffic(settings.requests)
        self._traffic.loop.call_soon_threadsafe(self._traffic.add, self, requests)
        if not requests:
            self._ended.set()

    def has_ended(self) -> bool:
        return self._ended.is_set()

    def wait(self, raise_if_cancelled: Callable[[], None] = lambda: None) -> list[Any]:
        """Each request's answer, or its `FileNotFoundError`."""
        while not self._ended.wait(_POLL):
            raise_if_cancelled()
        if self.error:
            raise self.error
        return self._values

    def cancel(self) -> None:
        """Gives up the requests that have no answer yet."""
        if not self.has_ended():
            self._traffic.loop.call_soon_threadsafe(self.fail, StorageError("A request to a bucket was given up."))

    # These two are called on the event loop.

    def give(self, number: int, value: Any) -> None:
        self._values[number] = value
        self._left -= 1
        if not self._left:
            self._ended.set()

    def fail(self, error: BaseException) -> None:
        if not self.has_ended():
            self.error = error
            self._ended.set()
            for exchange in [exchange for exchange in self._traffic.active if exchange.answers is self]:
                exchange.end()


def run_all(
    requests: Sequence[HttpRequest], settings: CloudSettings, raise_if_cancelled: Callable[[], None] = lambda: None
) -> list[Any]:
    """Each request's answer, or its `FileNotFoundError`."""
    answers = Answers(requests, settings)
    try:
        return answers.wait(raise_if_cancelled)
    finally:
        answers.cancel()


class _Traffic:
    """The requests of a process that share one limit. They are sent in the order in which they came."""

    def __init__(self, loop: asyncio.AbstractEventLoop, most_requests: int) -> None:
        self.loop = loop
        self.active = set["_Exchange"]()
        self._most_requests = most_requests
        self._waiting = collections.deque[tuple[Answers, int, HttpRequest]]()
        self._bytes = 0
        self._times = collections.deque([_LEAST_PATIENCE / _PATIENCE], maxlen=64)  # of answers, by `_weight`
        self._is_watching = False
        self._last_answered = 0.0  # the time of the latest answer
        self._last_overtaker = 0.0  # when the latest attempt that has been answered was sent

    def add(self, answers: Answers, requests: Sequence[HttpRequest]) -> None:
        self._waiting.extend((answers, number, request) for number, request in enumerate(requests))
        self._send_more()

    def _send_more(self) -> None:
        while self._waiting and len(self.active) < self._most_requests and self._bytes < _BYTES_IN_FLIGHT:
            answers, number, request = self._waiting.popleft()
            if not answers.has_ended():
                self._bytes += request.size or 0
                self.active.add(_Exchange(self, answers, number, request))
        if self.active and not self._is_watching:
            self._is_watching = True
            self.loop.call_later(_POLL, self._watch)

    def remove(self, exchange: "_Exchange") -> None:
        self.active.remove(exchange)
        self._bytes -= exchange.request.size or 0
        self._send_more()

    def note_answer(self, sent: float, size: int) -> None:
        self._last_answered = time.monotonic()
        self._last_overtaker = max(self._last_overtaker, sent)
        self._times.append((self._last_answered - sent) / _weight(size))

    def is_stalled(self, sent: float, patience: float) -> bool:
        """Whether an attempt is late for a reason of its own. While all are slow, twins would only add to the queue."""
        now = time.monotonic()
        is_overtaken = self._last_overtaker - sent > patience / 2
        return now - sent > patience and (is_overtaken or now - self._last_answered > patience)

    def _watch(self) -> None:
        """Looks for late answers. One timer for all costs less than one for each."""
        usual_seconds = statistics.median(self._times)
        for exchange in list(self.active):
            if exchange in self.active:  # it ends with any other of its `Answers` that fails
                exchange.check(usual_seconds)
        self._is_watching = False
        self._send_more()

    def give_up(self) -> None:
        for answers in {*(answers for answers, _, _ in self._waiting), *(each.answers for each in self.active)}:
            answers.fail(StorageError("The process is ending."))


def _weight(size: int) -> float:
    return 1 + size / (1 << 20)


class _Exchange:
    """One request, from its first attempt to its answer."""

    def __init__(self, traffic: _Traffic, answers: Answers, number: int, request: HttpRequest) -> None:
        self.answers = answers
        self.request = request
        self._traffic = traffic
        self._number = number
        self._started = self._last_sent = time.monotonic()
        self._attempts = 0
        self._running = set[asyncio.Task[None]]()
        self._retry: asyncio.TimerHandle | None = None
        self._cause = "no answer came"
        self._send()

    def _send(self) -> None:
        self._retry = None
        self._attempts += 1
        self._last_sent = time.monotonic()
        self._running.add(self._traffic.loop.create_task(self._attempt()))

    async def _attempt(self) -> None:
        started = time.monotonic()
        try:
            try:
                value = await self.request.call()
            finally:
                self._running.discard(asyncio.current_task())
        except asyncio.CancelledError:
            raise
        except FileNotFoundError as error:
            value = error
        except BaseException as error:  # a panic in the client is no `Exception`
            self._note_failure(error)
            return
        if self.request.size is not None:
            self._traffic.note_answer(started, self.request.size)
        self.answers.give(self._number, value)
        self.end()

    def _note_failure(self, error: BaseException) -> None:
        if isinstance(error, PermissionError):
            error = StorageError(
                f"{self.request.place} was refused: {error}. Check the credentials and the region; for a public "
                "bucket, set GRAINSPEECH_ANONYMOUS=1."
            )
        if not isinstance(error, OSError):
            self.answers.fail(error)
            return
        self._cause = str(error)
        if time.monotonic() - self._started > self.answers.settings.retry_seconds:
            if not self._running:
                self._give_up()
        elif not self._retry:
            pause = min(_FIRST_PAUSE * 2 ** min(self._attempts, 20), _LONGEST_PAUSE) * _JITTER.uniform(0.5, 1)
            self._retry = self._traffic.loop.call_later(pause, self._send)

    def check(self, usual_seconds: float) -> None:
        """Sends a twin if the answer is late, and gives up if time has run out."""
        size, settings = self.request.size, self.answers.settings
        now = time.monotonic()
        # An attempt that is under way may use up its timeout, and an upload takes as long as it takes.
        grace = 0.0
        if self._running:
            grace = math.inf if size is None else settings.timeout
        if now - self._started > settings.retry_seconds + grace:
            self._give_up()
        elif size is not None and not self._retry:
            patience = max(_LEAST_PATIENCE, _PATIENCE * usual_seconds * _weight(size))
            if self._traffic.is_stalled(self._last_sent, patience * 2 ** (len(self._running) - 1)):
                self._send()

    def _give_up(self) -> None:
        seconds = time.monotonic() - self._started
        self.answers.fail(
            StorageError(
                f"{self.request.place} could not be reached in {self._attempts} attempts over {seconds:.0f} s: "
                f"{self._cause}. A loader's saved state still resumes; GRAINSPEECH_RETRY_SECONDS sets how long to try."
            )
        )

    def end(self) -> None:
        for attempt in self._running:
            attempt.cancel()
        if self._retry:
            self._retry.cancel()
        self._traffic.remove(self)


_LOOPS: dict[int, asyncio.AbstractEventLoop] = {}  # by process
_TRAFFIC: dict[tuple[int, int], _Traffic] = {}  # by process and limit
_LOCK = ForkSafeLock()


def _traffic(most_requests: int) -> _Traffic:
    process = os.getpid()
    with _LOCK:
        if process not in _LOOPS:
            _LOOPS[process] = asyncio.new_event_loop()
            threading.Thread(target=_LOOPS[process].run_forever, name="bucket-requests", daemon=True).start()
        if (process, most_requests) not in _TRAFFIC:
            _TRAFFIC[process, most_requests] = _Traffic(_LOOPS[process], most_requests)
        return _TRAFFIC[process, most_requests]


@atexit.register
def _give_up_all() -> None:
    """The client's threads call into Python with each answer, which would crash an interpreter that is ending."""
    busy = [traffic for (process, _), traffic in _TRAFFIC.items() if process == os.getpid() and traffic.active]
    for traffic in busy:
        traffic.loop.call_soon_threadsafe(traffic.give_up)
    if os.getpid() in _LOOPS:
        time.sleep(2 * _POLL)  # for the client to drop what was cancelled, just now or by a loader's end
