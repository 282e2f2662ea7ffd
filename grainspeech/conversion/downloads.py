"""Fetches a task's small files from buckets many at a time, since each request is mostly waiting."""

import io
import os
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from grainspeech.formats.entries.entry import Source
from grainspeech.remote.mirror import open_file, remote_of
from grainspeech.remote.paths import read_ranges

_FILES_AHEAD, _BYTES_AHEAD = 64, 64 << 20


def _is_small(path: str) -> bool:
    return os.path.isfile(path) and 0 < os.path.getsize(path) <= _BYTES_AHEAD // 4


class Downloads:
    """Opens a task's files, and fetches the small ones in buckets before they are asked for."""

    def __init__(self, upcoming: Iterable[Source] = ()) -> None:
        """`upcoming` is the order in which sources are likely to be opened."""
        self._upcoming: Iterator[Source] = iter(upcoming)
        self._held: dict[str, bytes | OSError] = {}

    def open(self, path: str) -> BinaryIO:
        if not remote_of(path):
            return io.FileIO(path)
        if not _is_small(path):
            return open_file(path)
        if path not in self._held:
            self._fetch_from(path)
        if isinstance(data := self._held[path], OSError):
            raise data
        return io.BytesIO(data)

    def _fetch_from(self, first: str) -> None:
        sizes = {first: os.path.getsize(first)}
        for source in self._upcoming:
            if (
                source.access == "file"
                and source.path not in self._held
                and remote_of(source.path)
                and _is_small(source.path)
            ):
                sizes[source.path] = os.path.getsize(source.path)
                if len(sizes) == _FILES_AHEAD or sum(sizes.values()) > _BYTES_AHEAD:
                    break
        ranges = [(remote, 0, size) for path, size in sizes.items() if (remote := remote_of(path))]
        self._held = dict(zip(sizes, read_ranges(ranges), strict=True))
