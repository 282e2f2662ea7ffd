"""Access to the files of a local corpus."""

import contextlib
import fcntl
import os
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path

import xxhash

from grainspeech.base.errors import GrainspeechError, StorageError
from grainspeech.store import framing

_MAX_BUFFERS = 1000  # preadv takes at most 1,024


class ShardFile:
    """An open shard, safe to share between threads. It closes when the last user lets go."""

    descriptor = -1

    def __init__(self, path: str | Path) -> None:
        self.descriptor = os.open(path, os.O_RDONLY)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:  # `os` may be gone at exit
        if self.descriptor >= 0:
            close(self.descriptor)

    def read_into(self, offset: int, target: memoryview) -> None:
        """Fills `target` from a logical offset. A short read is left for the checksum to find."""
        position, buffers = framing.scatter(offset, target)
        while len(buffers) > _MAX_BUFFERS:
            position += os.preadv(self.descriptor, buffers[:_MAX_BUFFERS], position)
            del buffers[:_MAX_BUFFERS]
        os.preadv(self.descriptor, buffers, position)


def unreadable(path: object, error: OSError, if_missing: GrainspeechError) -> GrainspeechError:
    """The error for a file that cannot be read.

    Only a missing file is damage. Other failures, such as too many open files, say nothing about the data.
    """
    if isinstance(error, FileNotFoundError):
        return if_missing
    return StorageError(f"{path} cannot be read: {error.strerror or error}.")


def file_checksum(path: Path) -> str:
    digest = xxhash.xxh3_64()
    with open(path, "rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()


def sync(path: Path) -> None:
    """Waits until a file, or a folder's list of names, would survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a temporary path that becomes `path`, whole, if the block succeeds."""
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        yield temporary
        sync(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(path: Path, mode: int) -> Iterator[None]:
    """The system drops the lock when its holder dies, so a kill leaves nothing stale."""
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "a+") as file:
            fcntl.flock(file, mode)
            # The last holder may have removed the file between our open and our lock.
            if path.exists() and os.path.samestat(os.fstat(file.fileno()), path.stat()):
                yield
                return
