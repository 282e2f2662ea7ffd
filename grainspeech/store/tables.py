"""The `.npy` tables of a corpus, on a disk or in a bucket. Rows are read when asked for, and never unchecked.

A small table is checked whole when it is opened. A large one has a checksum for each page in a file beside it, and a
page is checked when it is first used. Large tables of release 0.1.0 lack that file, and only `verify` checks them.
"""

import errno
import io
import os
import tempfile
import weakref
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from grainspeech.base.errors import DamageError, StorageError
from grainspeech.base.locks import ForkSafeLock
from grainspeech.remote.files import RemoteFile
from grainspeech.remote.paths import RemotePath, read_ranges
from grainspeech.store.files import file_checksum, sync, unreadable
from grainspeech.store.folders import Location, size_and_checksum
from grainspeech.store.layout import Table, pages_file
from grainspeech.store.mapping import MappedFile
from grainspeech.store.metadata import TableInfo

WHOLE_BYTES = 64 << 20  # the largest table that is checked when it is opened, and from a bucket fetched whole
_PAGE_BYTES = 1 << 12  # at most; a page is a whole number of rows
_HUGE_BYTES, _ROWS_MAPPED = 512 << 20, 128
_HELD_PAGES, _PAGES_KEPT = 1 << 14, 128


def _damaged(path: Location) -> DamageError:
    return DamageError(f"{path} is missing or damaged. Copy it again, or convert again.")


class _Pages:
    """Where a table's rows lie in its file, and whether they are the ones that were written."""

    def __init__(self, path: Location, head: bytes, checksums: Table | None) -> None:
        header = io.BytesIO(head)
        np.lib.format.read_magic(header)
        (self.rows,), _, self.dtype = np.lib.format.read_array_header_1_0(header)
        if self.dtype.hasobject:
            raise ValueError("it holds objects")
        self.start = header.tell()
        self.rows_in_page = _PAGE_BYTES // self.dtype.itemsize
        self.size, self.end = self.rows_in_page * self.dtype.itemsize, self.start + self.rows * self.dtype.itemsize
        self.count = -(-self.rows // self.rows_in_page)
        self._path, self._checksums = path, checksums
        if checksums is not None and xxh3_64_intdigest(head[: self.start]) != checksums[-1]:
            raise _damaged(path)

    def around(self, rows: Table) -> Table:
        """Pages that hold these rows, some perhaps twice. For a dense scan, all from the first to the last."""
        if rows.size > self.rows_in_page:
            first = rows.min() // self.rows_in_page
            last = rows.max() // self.rows_in_page
            if (last - first) * self.rows_in_page < 2 * rows.size:
                return np.arange(first, last + 1)
        return rows // self.rows_in_page

    def hash(self, data: memoryview, numbers: Iterable[int]) -> Table:
        """The checksums of these pages. `data` starts with page 0."""
        size = self.size
        return np.array([xxh3_64_intdigest(data[number * size : (number + 1) * size]) for number in numbers], np.uint64)

    def check(self, data: memoryview, numbers: Table, first: int = 0) -> None:
        """Raises unless these pages have their checksums. `data` starts with page `first`."""
        if (
            self._checksums is not None
            and (self.hash(data, (numbers - first).tolist()) != self._checksums[numbers]).any()
        ):
            raise _damaged(self._path)


def describe_tables(paths: Iterable[Path]) -> dict[str, TableInfo]:
    """What `corpus.json` lists for these finished tables. It writes the page checksums of the large ones."""
    listed = []
    for path in paths:
        listed.append(path)
        if path.stat().st_size > WHOLE_BYTES:
            listed.append(path.with_name(pages_file(path.name)))
            np.save(listed[-1], _page_checksums(path))
            sync(listed[-1])
    return {path.name: TableInfo(size=path.stat().st_size, checksum=file_checksum(path)) for path in listed}


def _page_checksums(path: Path) -> Table:
    """The checksum of each page of a table, and last that of its header."""
    with open(path, "rb") as file:
        head = file.read(_PAGE_BYTES)
        pages = _Pages(path, head, None)
        checksums = []
        file.seek(pages.start)
        while data := file.read(1024 * pages.size):
            checksums.append(pages.hash(memoryview(data), range(-(-len(data) // pages.size))))
    return np.concatenate([*checksums, np.array([xxh3_64_intdigest(head[: pages.start])], np.uint64)])


def check_table(path: Location, info: TableInfo) -> None:
    """Reads all of it."""
    try:
        if size_and_checksum(path) != (info.size, info.checksum):
            raise _damaged(path)
    except OSError as error:
        raise unreadable(path, error, _damaged(path)) from None


def open_table(folder: Location, name: str, listed: Mapping[str, TableInfo]) -> Any:
    """An array, or something that gives rows as an array does, by a slice or by `take`."""
    path = folder / name
    info = listed.get(name)
    if info is None:
        raise _damaged(path)
    checksums = open_table(folder, pages_file(name), listed)[:] if pages_file(name) in listed else None
    try:
        if isinstance(path, Path):
            return LocalTable(path, info, checksums)
        if info.size > WHOLE_BYTES:
            # Every example needs a row of each table. The blocks' is too large to keep, and costs the one request.
            return (RemoteTable if name.endswith("blocks.npy") else KeptTable)(path, info, checksums)
        data = RemoteFile(path, info.size).read()
        if xxh3_64_hexdigest(data) != info.checksum:
            raise _damaged(path)
        return np.load(io.BytesIO(data), allow_pickle=False)
    except OSError as error:
        raise unreadable(path, error, _damaged(path)) from None
    except ValueError:
        raise _damaged(path) from None


def _positions(rows: Any, count: int) -> Table:
    return np.arange(*rows.indices(count)) if isinstance(rows, slice) else np.asarray(rows)


class LocalTable:
    """A table on a disk, which is mapped into memory. Thread-safe."""

    def __init__(self, path: Path, info: TableInfo, checksums: Table | None) -> None:
        self._path = path
        self._info = info
        self._file = MappedFile(path)
        if len(self._file.bytes) != info.size or (info.size <= WHOLE_BYTES and not self._has_same_content()):
            raise _damaged(path)
        self._pages = pages = _Pages(path, self._file.bytes[:_PAGE_BYTES].tobytes(), checksums)
        self._bytes = self._file.bytes[pages.start : pages.end]
        self._rows = self._bytes.view(pages.dtype)
        self._is_checked = None if checksums is None else np.zeros(pages.count, bool)
        self._rows_mapped = 0

    def _has_same_content(self) -> bool:
        return file_checksum(self._path) == self._info.checksum

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: Any) -> Table:
        self._file.raise_if_rewritten(self._has_same_content)
        rows = _positions(rows, len(self))
        if self._is_checked is not None:
            pages = self._pages.around(rows)
            if len(unchecked := pages[~self._is_checked[pages]]):
                self._pages.check(self._bytes.data, np.unique(unchecked))
                self._is_checked[unchecked] = True
        values = self._rows.take(rows)
        self._rows_mapped = self._rows_mapped + len(rows)
        if self._info.size > _HUGE_BYTES and self._rows_mapped > _ROWS_MAPPED:  # one row can map megabytes
            self._rows_mapped = 0
            self._file.release_pages()
        return values

    take = __getitem__


class RemoteTable:
    """A large table in a bucket, fetched by the page. The latest pages are held. Thread-safe."""

    def __init__(self, path: RemotePath, info: TableInfo, checksums: Table | None) -> None:
        file = RemoteFile(path)
        if file.size != info.size:
            raise _damaged(path)
        self._path = path
        self._pages = _Pages(path, file.read(_PAGE_BYTES), checksums)
        self._held: OrderedDict[int, bytes] = OrderedDict()
        self._lock = ForkSafeLock()

    def __len__(self) -> int:
        return self._pages.rows

    def __getitem__(self, rows: Any) -> Table:
        rows = _positions(rows, len(self))
        rows_in_page = self._pages.rows_in_page
        wanted, places = np.unique(rows // rows_in_page, return_inverse=True)
        with self._lock:
            pages = {number: self._held[number] for number in wanted.tolist() if number in self._held}
        pages |= self._fetch(np.array([number for number in wanted.tolist() if number not in pages], np.int64))
        with self._lock:
            self._held |= pages
            while len(self._held) > _HELD_PAGES:
                self._held.popitem(last=False)
        joined = np.frombuffer(b"".join(pages[number] for number in wanted.tolist()), self._pages.dtype)
        return joined[places * rows_in_page + rows % rows_in_page]

    take = __getitem__

    def _fetch(self, numbers: Table) -> dict[int, bytes]:
        if not len(numbers):
            return {}
        first, size, end = self._pages.start, self._pages.size, self._pages.end
        runs = np.split(numbers, np.flatnonzero((np.diff(numbers) > 1) | (numbers[1:] % 1024 == 0)) + 1)
        ranges = [(self._path, first + int(run[0]) * size, min(first + int(run[-1] + 1) * size, end)) for run in runs]
        pages: dict[int, bytes] = {}
        for run, (_, start, stop), data in zip(runs, ranges, read_ranges(ranges), strict=True):
            if isinstance(data, OSError) or len(data) != stop - start:
                raise _damaged(self._path)
            self._pages.check(memoryview(data), run, first=int(run[0]))
            pages |= {number: data[i * size : (i + 1) * size] for i, number in enumerate(run.tolist())}
        return pages


class KeptTable(RemoteTable):
    """Fetched many pages at a time into a temporary file, so that each part is asked for once. Thread-safe."""

    def __init__(self, path: RemotePath, info: TableInfo, checksums: Table | None) -> None:
        super().__init__(path, info, checksums)
        self._is_kept = np.zeros(-(-self._pages.count // _PAGES_KEPT), bool)
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lives as long as the table
        weakref.finalize(self, self._file.close)

    def _fetch(self, numbers: Table) -> dict[int, bytes]:
        parts = np.unique(numbers // _PAGES_KEPT)
        size = self._pages.size
        descriptor = self._file.fileno()
        parts = parts[~self._is_kept[parts]]
        wanted = (parts[:, None] * _PAGES_KEPT + np.arange(_PAGES_KEPT)).ravel()
        try:
            for number, page in super()._fetch(wanted[wanted < self._pages.count]).items():
                if os.pwrite(descriptor, page, number * size) < len(page):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError as error:
            raise StorageError(
                f"{self._path} cannot be kept in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR."
            ) from None
        self._is_kept[parts] = True
        return {number: os.pread(descriptor, size, number * size) for number in numbers.tolist()}
