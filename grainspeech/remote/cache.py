"""Blocks from buckets, kept on the local disk for all the processes of a machine. The oldest go first."""

import contextlib
import functools
import os
import sqlite3
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

from xxhash import xxh3_64_intdigest

from grainspeech.remote.settings import read_settings


def default_cache() -> Path:
    """For what can be made or fetched again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "grainspeech"


class BlockCache:
    """Known by their checksums, so nothing stale or damaged is ever served. Any failure is only a miss."""

    def __init__(self, path: Path, limit: int) -> None:
        self._path = path
        self._limit = limit
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None
        self._has_warned = False

    @contextlib.contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (sqlite3.Error, OSError) as error:
            if not self._has_warned:
                warnings.warn(f"The cache {self._path} is not working ({error}); it can be deleted.", stacklevel=1)
            self._has_warned = True

    def _open(self) -> sqlite3.Connection:
        if self._database is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            database = sqlite3.connect(self._path, timeout=10, isolation_level=None, check_same_thread=False)
            database.executescript(
                "PRAGMA auto_vacuum = FULL; PRAGMA synchronous = OFF;"
                "CREATE TABLE IF NOT EXISTS blocks (checksum TEXT UNIQUE, data BLOB)"
            )
            self._database = database
        return self._database

    def get(self, checksums: list[int]) -> dict[int, bytes]:
        cached = {}
        with self._forgiving():
            for checksum in checksums:
                rows = self._open().execute("SELECT data FROM blocks WHERE checksum = ?", (str(checksum),)).fetchall()
                if rows and isinstance(rows[0][0], bytes) and xxh3_64_intdigest(rows[0][0]) == checksum:
                    cached[checksum] = rows[0][0]
        return cached

    def put(self, blocks: dict[int, bytes]) -> None:
        with self._forgiving(), self._open() as database:
            database.execute("BEGIN IMMEDIATE")
            database.executemany(
                "REPLACE INTO blocks VALUES (?, ?)", ((str(key), data) for key, data in blocks.items())
            )
            size = (
                "SELECT (page_count - freelist_count) * page_size "
                "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            )
            while database.execute(size).fetchone()[0] > self._limit:
                if not database.execute("DELETE FROM blocks WHERE rowid = (SELECT min(rowid) FROM blocks)").rowcount:
                    break


@functools.cache
def _shared(path: Path, limit: int, process: int) -> BlockCache:
    return BlockCache(path, limit)


def block_cache() -> BlockCache | None:
    limit = read_settings().cache_bytes
    return _shared(default_cache() / "blocks.sqlite", limit, os.getpid()) if limit else None
