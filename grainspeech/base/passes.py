"""A pass over a corpus, as the user sees it: a progress bar while it runs, and warnings that outlast it."""

import contextlib
import contextvars
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

T = TypeVar("T")
BAR_AFTER_SECONDS = 3.0
FILL_COMMAND = "grainspeech plan CONFIG --fill-cache"


class _Pass(NamedTuple):
    title: str | None  # None where it shows no bar
    warnings: list[str]


_RUNNING: contextvars.ContextVar[_Pass | None] = contextvars.ContextVar("pass", default=None)


@contextlib.contextmanager
def running_pass(title: str | None) -> Iterator[list[str]]:
    """Within it, `progress` shows a bar, and `warn` only adds to the list that this gives.

    A pass is done once, and its warnings are stored with its result, so that every later run gets them too.
    """
    running = _Pass(title, [])
    token = _RUNNING.set(running)
    try:
        yield running.warnings
    finally:
        _RUNNING.reset(token)


def warn(message: str) -> None:
    """Warns the user, now or whenever the result of the running pass is used."""
    running = _RUNNING.get()
    if running is None:
        warnings.warn(message, stacklevel=1)
    elif message not in running.warnings:
        running.warnings.append(message)


def progress(items: Iterable[T], count: int) -> Iterable[T]:
    """The same items, with a bar if they are those of a pass and take more than a few seconds."""
    running = _RUNNING.get()
    if running is None or running.title is None or count < 2:
        return items
    # A cluster's log gets the bar too, since that is where a slow start looks like a hang.
    seconds_apart = 0.2 if sys.stderr.isatty() else 10
    advice = f"once for all hosts: {FILL_COMMAND}"
    return tqdm(
        items, running.title, count, leave=False, mininterval=seconds_apart, delay=BAR_AFTER_SECONDS, postfix=advice
    )


def chunks(count: int, size: int) -> Iterator[NDArray[np.int64]]:
    """The numbers below `count`, in arrays of `size`."""
    starts = range(0, count, size)
    for start in progress(starts, len(starts)):
        yield np.arange(start, min(start + size, count))
