"""What the reads of one batch share, so that they wait for a bucket together and ask for nothing twice."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

from grainspeech.store.layout import Table
from grainspeech.store.remote_blocks import Download, FetchedBlocks, Positions
from grainspeech.store.shards import ShardPaths

# Is told the `Stores`, rows, spans and stream of a read before it is done. It may give downloads that could serve it.
Listener = Callable[[Any, Positions, Table, str], list[Download]]


class PostponedError(BaseException):
    """A read has sent its requests, and is to be made again later. It is no `Exception`, which a field may catch."""


class BatchFetches:
    """The downloads of the batch that this thread is making.

    Attributes:
      may_postpone: Whether a read that would have to wait raises `PostponedError` instead.
    """

    def __init__(self, listener: Listener | None) -> None:
        self.listener = listener
        self.may_postpone = False
        self.shared: list[Download] = []  # with other batches
        self.own: list[Download] = []


_CURRENT = contextvars.ContextVar[BatchFetches | None]("fetches", default=None)


@contextlib.contextmanager
def batch_fetches(listener: Listener | None = None) -> Iterator[BatchFetches]:
    """Within this, the thread's reads keep what they fetch for each other."""
    fetches = BatchFetches(listener)
    token = _CURRENT.set(fetches)
    try:
        yield fetches
    finally:
        _CURRENT.reset(token)
        for download in fetches.own:
            download.answers.cancel()


def announce_read(stores: Any, rows: Positions, spans: Table, stream: str) -> None:
    if (fetches := _CURRENT.get()) and fetches.listener:
        fetches.shared += fetches.listener(stores, rows, spans, stream)


def fetch_blocks(paths: ShardPaths, blocks: Table, raise_if_cancelled: Callable[[], None]) -> FetchedBlocks:
    """Waits until all of these blocks that are in buckets are in memory."""
    fetches = _CURRENT.get()
    if fetches is None:
        with batch_fetches():
            return fetch_blocks(paths, blocks, raise_if_cancelled)
    fetched = FetchedBlocks(paths, blocks, [*fetches.shared, *fetches.own])
    if fetched.own:
        fetches.own.append(fetched.own)
    if fetches.may_postpone and not fetched.have_arrived():
        raise PostponedError
    fetched.wait(raise_if_cancelled)
    return fetched
