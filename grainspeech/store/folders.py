"""The files of a corpus folder, on a disk or in a bucket, behind one interface."""

import io
import os
import threading
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from grainspeech.errors import DamageError, GrainspeechError
from grainspeech.remote.files import RemoteFile
from grainspeech.remote.paths import RemotePath, is_url, read_ranges
from grainspeech.store.files import HugeTable, file_checksum, map_table
from grainspeech.store.layout import Table
from grainspeech.store.metadata import TableInfo

Location = Path | RemotePath
WHOLE_BYTES = 64 << 20  # tables up to this size are checked when they are opened, and from a bucket fetched whole
_HUGE_BYTES = 512 << 20
_PAGE_BYTES = 1 << 12
_HELD_PAGES = 1 << 14


def locate(path: str | os.PathLike[str] | RemotePath) -> Location:
    if isinstance(path, RemotePath):
        return path
    return RemotePath.parse(os.fspath(path)) if is_url(os.fspath(path)) else Path(os.path.expanduser(path))


def require_local(folder: Location, purpose: str) -> Path:
    if isinstance(folder, RemotePath):
        raise GrainspeechError(
            f"{purpose} changes a corpus in place, and {folder} is in a bucket. Work on a local copy."
        )
    return folder


def size_and_checksum(path: Location) -> tuple[int, str]:
    if isinstance(path, Path):
        return path.stat().st_size, file_checksum(path)
    digest, file = xxhash.xxh3_64(), RemoteFile(path)
    while piece := file.read(WHOLE_BYTES):
        digest.update(piece)
    return file.size, digest.hexdigest()


def _damaged(path: Location) -> DamageError:
    return DamageError(f"{path} is missing or damaged. Copy it again, or convert again.")


def check_table(path: Location, info: TableInfo) -> None:
    try:
        if size_and_checksum(path) != (info.size, info.checksum):
            raise _damaged(path)
    except OSError:
        raise _damaged(path) from None


def open_table(path: Location, info: TableInfo | None) -> Any:
    """Rows are read when they are asked for, by a slice or an array of positions."""
    try:
        if info is None or ((info.size > WHOLE_BYTES or isinstance(path, Path)) and _size(path) != info.size):
            raise _damaged(path)
        if isinstance(path, Path):
            if info.size <= WHOLE_BYTES:
                check_table(path, info)
            return HugeTable(path) if info.size > _HUGE_BYTES else map_table(path)
        if info.size > WHOLE_BYTES:
            return RemoteTable(path)
        data = RemoteFile(path, info.size).read()
        if xxhash.xxh3_64_hexdigest(data) != info.checksum:
            raise _damaged(path)
        return np.load(io.BytesIO(data), allow_pickle=False)
    except (OSError, ValueError):
        raise _damaged(path) from None


def _size(path: Location) -> int:
    return path.stat().st_size if isinstance(path, Path) else path.size()


class RemoteTable:
    """A large `.npy` file in a bucket, fetched in small pages, of which the latest are held. Thread-safe."""

    def __init__(self, path: RemotePath) -> None:
        header = io.BytesIO(RemoteFile(path).read(_PAGE_BYTES))
        np.lib.format.read_magic(header)
        (self._count,), _, self.dtype = np.lib.format.read_array_header_1_0(header)
        if self.dtype.hasobject:
            raise ValueError("it holds objects")
        self._path, self._start, self._page_rows = path, header.tell(), _PAGE_BYTES // self.dtype.itemsize
        self._pages: OrderedDict[int, bytes] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteTable, (self._path,)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, rows: Any) -> Table:
        rows = np.arange(*rows.indices(self._count)) if isinstance(rows, slice) else np.asarray(rows)
        wanted, places = np.unique(rows // self._page_rows, return_inverse=True)
        with self._lock:
            pages = {number: self._pages[number] for number in wanted.tolist() if number in self._pages}
        pages |= self._fetch(np.array([number for number in wanted.tolist() if number not in pages], np.int64))
        with self._lock:
            self._pages |= pages
            while len(self._pages) > _HELD_PAGES:
                self._pages.popitem(last=False)
        joined = np.frombuffer(b"".join(pages[number] for number in wanted.tolist()), self.dtype)
        return joined[places * self._page_rows + rows % self._page_rows]

    take = __getitem__

    def _fetch(self, numbers: Table) -> dict[int, bytes]:
        size, end = self._page_rows * self.dtype.itemsize, self._start + self._count * self.dtype.itemsize
        runs = (
            np.split(numbers, np.flatnonzero((np.diff(numbers) > 1) | (numbers[1:] % 1024 == 0)) + 1)
            if len(numbers)
            else []
        )
        ranges = [
            (self._path, self._start + int(run[0]) * size, min(self._start + int(run[-1] + 1) * size, end))
            for run in runs
        ]
        pages: dict[int, bytes] = {}
        for run, (_, start, stop), data in zip(runs, ranges, read_ranges(ranges), strict=True):
            if isinstance(data, OSError) or len(data) != stop - start:
                raise _damaged(self._path)
            pages |= {number: data[i * size : (i + 1) * size] for i, number in enumerate(run.tolist())}
        return pages
