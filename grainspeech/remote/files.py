"""An object in a bucket as a file to read."""

import dataclasses
import io
from collections.abc import Sequence
from typing import Any

from grainspeech.remote.paths import RemotePath, read_ranges

_FIRST_READ, _PART, _MOST_AHEAD = 1 << 16, 2 << 20, 32 << 20


class RemoteFile(io.RawIOBase):
    """Reads further ahead, in parallel parts, the longer the reading goes forwards.

    Unless it is given the size, it asks for it, and from then on reads only the version of the object that it found.
    """

    def __init__(self, path: RemotePath, size: int | None = None) -> None:
        if size is None:
            size, version = path.state()
            path = dataclasses.replace(path, version=version)
        self._path = path
        self.size = size
        self._position, self._ahead = 0, _FIRST_READ
        self._held: list[tuple[int, bytes]] = []  # with their starts

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self.size)[whence], 0)
        return self._position

    def hold(self, ranges: Sequence[tuple[int, int]]) -> None:
        """Fetches these at once, in place of what was held."""
        parts = [(self._path, at, min(at + _PART, stop)) for start, stop in ranges for at in range(start, stop, _PART)]
        self._held = []
        for (_, start, _), data in zip(parts, read_ranges(parts), strict=True):
            if isinstance(data, OSError):
                raise data
            self._held.append((start, data))

    def holds(self, position: int) -> bool:
        return bool(self._take(position, 1))

    def _take(self, position: int, count: int) -> bytes:
        return next(
            (data[position - at : position - at + count] for at, data in self._held if at <= position < at + len(data)),
            b"",
        )

    def read(self, count: int | None = -1) -> bytes:
        stop = self.size if count is None or count < 0 else min(self._position + count, self.size)
        pieces = []
        while (wanted := stop - self._position) > 0:
            if not self.holds(self._position):
                end = self._held[-1][0] + len(self._held[-1][1]) if self._held else -_MOST_AHEAD
                self._ahead = min(4 * self._ahead, _MOST_AHEAD) if 0 <= self._position - end < _PART else _FIRST_READ
                self.hold([(self._position, min(self._position + max(wanted, self._ahead), self.size))])
            if not (piece := self._take(self._position, wanted)):
                break
            pieces.append(piece)
            self._position += len(piece)
        return b"".join(pieces)

    def readinto(self, target: Any) -> int:
        data = self.read(len(target))
        target[: len(data)] = data
        return len(data)
