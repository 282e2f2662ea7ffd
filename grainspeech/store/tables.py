"""The `.npy` tables of a corpus or the cache, on a disk or in a bucket. Rows are read on demand, and checked.

A small table is checked whole when it is opened. A large one has a checksum for each page in a file beside it, and a
page is checked when it is first used. Large tables of release 0.1.0 lack that file, and only `verify` checks them.
"""

import abc
import contextlib
import errno
import io
import os
import weakref
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
from xxhash import xxh3_64_hexdigest

from grainspeech.base.errors import DamageError, StorageError
from grainspeech.base.locks import ForkSafeLock
from grainspeech.remote.files import RemoteFile
from grainspeech.remote.paths import RemotePath, read_ranges
from grainspeech.store.cache.folders import mirror_file
from grainspeech.store.files import ShardFile, file_checksum, replacing, sync, unreadable
from grainspeech.store.folders import Location, size_and_checksum
from grainspeech.store.layout import Table, pages_file
from grainspeech.store.mapping import MappedFile, read_at
from grainspeech.store.pages import HEADER_LOCK, PAGE_BYTES, Pages, damaged, page_checksums

WHOLE_BYTES = 64 << 20  # the largest table that is checked when it is opened, and from a bucket fetched whole
_PRIVATE_BYTES = 1 << 20  # of a bucket's table that is too small to be worth sharing between processes
_HUGE_BYTES = 512 << 20  # of a table that is unmapped again as it is read
_VAST_BYTES = 2 << 30
_PAGES_MAPPED = 128  # before that happens
_MOST_COPIED = 1024  # pages of such a table. More are those of a scan
_HELD_PAGES = 1 << 14
_PAGES_IN_PART = 128
_PAGES_IN_REQUEST = 1024
_PAGES_AT_ONCE = 1 << 14  # that are in memory on their way to the disk
_LONG_RUN = 100  # rows, from which a slice for each run beats an index for each row


class TableInfo(pydantic.BaseModel):
    """One `.npy` file of a corpus or of the cache."""

    size: int
    checksum: str


def describe_tables(paths: Iterable[Path]) -> dict[str, TableInfo]:
    """What `corpus.json` lists for these finished tables. It writes the page checksums of the large ones."""
    listed = []
    for path in paths:
        listed.append(path)
        if path.stat().st_size > WHOLE_BYTES:
            listed.append(path.with_name(pages_file(path.name)))
            np.save(listed[-1], page_checksums(path))
            sync(listed[-1])
    return {path.name: TableInfo(size=path.stat().st_size, checksum=file_checksum(path)) for path in listed}


def check_table(path: Location, info: TableInfo) -> None:
    """Reads all of it."""
    try:
        if size_and_checksum(path) != (info.size, info.checksum):
            raise damaged(path)
    except OSError as error:
        raise unreadable(path, error, damaged(path)) from None


def open_table(folder: Location, name: str, listed: Mapping[str, TableInfo]) -> Any:
    """An array, or something that gives rows as an array does: by a slice, by an array of indices, or by `take`."""
    path = folder / name
    info = listed.get(name)
    if info is None:
        raise damaged(path)
    checksums = open_table(folder, pages_file(name), listed)[:] if pages_file(name) in listed else None
    try:
        if isinstance(path, Path):
            return (HugeTable if info.size > _HUGE_BYTES else LocalTable)(path, info, checksums)
        if info.size <= WHOLE_BYTES:
            return _fetch_whole(path, info)
        # Every example needs a row of each table. The blocks' is too large to keep, and costs the one request.
        return (RemoteTable if name.endswith("blocks.npy") else MirroredTable)(path, info, checksums)
    except OSError as error:
        raise unreadable(path, error, damaged(path)) from None
    except ValueError:
        raise damaged(path) from None


def _fetch_whole(path: RemotePath, info: TableInfo) -> Any:
    def fetch() -> bytes:
        data = RemoteFile(path, info.size).read()
        if xxh3_64_hexdigest(data) != info.checksum:
            raise damaged(path)
        return data

    if info.size <= _PRIVATE_BYTES:
        file = io.BytesIO(fetch())
        with HEADER_LOCK:
            return np.load(file, allow_pickle=False)
    with mirror_file(info.checksum) as mirror:
        with contextlib.suppress(FileNotFoundError, DamageError):
            return LocalTable(mirror, info, None)
        with replacing(mirror) as temporary:
            temporary.write_bytes(fetch())
        return LocalTable(mirror, info, None)


def _positions(rows: Any, count: int) -> Table:
    return np.arange(*rows.indices(count)) if isinstance(rows, slice) else np.asarray(rows)


class _MappedTable(abc.ABC):
    """A table whose file is mapped into memory. Each page is seen to when it is first used. Thread-safe."""

    def __init__(self, file: MappedFile, pages: Pages, has_unchecked_pages: bool) -> None:
        self._file = file
        self._pages = pages
        self._bytes = file.bytes[pages.start : pages.end]
        self._rows = self._bytes.view(pages.dtype)
        self._is_checked = np.zeros(pages.count, bool) if has_unchecked_pages else None
        self._pages_mapped = 0

    @abc.abstractmethod
    def _check(self, numbers: Table) -> None:
        """Makes sure that these pages, which ascend, are the ones that were written."""

    def _before_reading(self) -> None:  # noqa: B027 - there may be nothing to do
        pass

    def __len__(self) -> int:
        return len(self._rows)

    def _use(self, pages: Table) -> None:
        if self._is_checked is not None and len(unchecked := pages[~self._is_checked[pages]]):
            self._check(np.unique(unchecked))
            self._is_checked[unchecked] = True

    def _release(self, pages: int) -> None:
        """One page that is read can map megabytes, which would soon be all of a huge table."""
        self._pages_mapped += pages
        if len(self._bytes) > _HUGE_BYTES and self._pages_mapped > _PAGES_MAPPED:
            self._pages_mapped = 0
            self._file.release_pages()

    def __getitem__(self, rows: Any) -> Table:
        self._before_reading()
        if isinstance(rows, slice) and rows.step is None:
            start, stop, _ = rows.indices(len(self))
            pages = np.arange(start // self._pages.rows_in_page, -(-stop // self._pages.rows_in_page))
            self._use(pages)
            values = self._rows[start:stop].copy()
            self._release(len(pages))
            return values
        return self._take(_positions(rows, len(self)))

    take = __getitem__

    def _take(self, rows: Table) -> Table:
        if self._is_checked is not None:
            self._use(self._pages.around(rows))
        values = self._rows.take(rows)
        self._release(rows.size)
        return values

    def runs(self, starts: Table, lengths: Table) -> Table:
        """The rows from each start on, so many of them, end to end."""
        self._before_reading()
        if self._is_checked is not None:
            self._use(run_places(*self._pages.of_runs(starts, lengths)))
        values = take_runs(self._rows, starts, lengths)
        self._release(len(starts))
        return values


class LocalTable(_MappedTable):
    """A table on a disk."""

    def __init__(self, path: Path, info: TableInfo, checksums: Table | None) -> None:
        self._path = path
        self._info = info
        file = MappedFile(path)
        if len(file.bytes) != info.size or (info.size <= WHOLE_BYTES and not self._has_same_content()):
            raise damaged(path)
        pages = Pages(path, file.bytes[:PAGE_BYTES].tobytes(), checksums)
        super().__init__(file, pages, has_unchecked_pages=checksums is not None)

    def _has_same_content(self) -> bool:
        return file_checksum(self._path) == self._info.checksum

    def _before_reading(self) -> None:
        self._file.raise_if_rewritten(self._has_same_content)

    def _check(self, numbers: Table) -> None:
        self._pages.check(self._bytes.data, numbers)

    def as_array(self) -> Table | None:
        """All of it without a copy, if it was checked whole."""
        return self._rows if self._info.size <= WHOLE_BYTES else None


class HugeTable(LocalTable):
    """A table on a disk of which a batch reads rows far apart.

    Those pages are copied, which is quicker than mapping and unmapping them, and leaves nothing in memory.
    """

    def __init__(self, path: Path, info: TableInfo, checksums: Table | None) -> None:
        self._reader = ShardFile(path)
        super().__init__(path, info, checksums)

    def _copy_pages(self, numbers: Table) -> Table:
        """The rows of these pages, one page after another."""
        pages = self._pages
        data = read_at(self._reader.descriptor, pages.start + numbers * pages.size, pages.size)
        pages.check_copies(data.data, numbers)
        return data.view(pages.dtype)

    def _take(self, rows: Table) -> Table:
        is_a_batch = rows.ndim == 1 and 0 < len(rows) <= _MOST_COPIED
        if not is_a_batch or rows.min() < 0 or rows.max() >= len(self):
            return super()._take(rows)
        numbers, places = np.divmod(rows, self._pages.rows_in_page)
        places += np.arange(0, len(rows) * self._pages.rows_in_page, self._pages.rows_in_page)
        return self._copy_pages(numbers).take(places)

    def runs(self, starts: Table, lengths: Table) -> Table:
        firsts, counts = self._pages.of_runs(starts, lengths)
        if counts.sum() > _MOST_COPIED:
            return super().runs(starts, lengths)
        self._before_reading()
        rows_in_page = self._pages.rows_in_page
        starts_in_copy = (np.cumsum(counts) - counts) * rows_in_page + starts % rows_in_page
        return take_runs(self._copy_pages(run_places(firsts, counts)), starts_in_copy, lengths)


def run_places(starts: Table, lengths: Table) -> Table:
    """The numbers from each start on, so many of them, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


def take_runs(table: Any, starts: Table, lengths: Table) -> Table:
    """The rows of an array or a table from each start on, so many of them, end to end."""
    if isinstance(table, np.ndarray):
        if lengths.sum() > _LONG_RUN * len(lengths):
            bounds = zip(starts.tolist(), lengths.tolist(), strict=True)
            return np.concatenate([table[start : start + length] for start, length in bounds])
        return table.take(run_places(starts, lengths))
    return table.runs(starts, lengths)


def _remote_pages(path: RemotePath, info: TableInfo, checksums: Table | None) -> Pages:
    file = RemoteFile(path)
    if file.size != info.size:
        raise damaged(path)
    return Pages(path, file.read(PAGE_BYTES), checksums)


def _fetch_runs(path: RemotePath, pages: Pages, numbers: Table) -> Iterator[tuple[Table, bytes]]:
    """These pages, which ascend, in checked runs of consecutive ones."""
    if not len(numbers):
        return
    is_break = (np.diff(numbers) > 1) | (numbers[1:] % _PAGES_IN_REQUEST == 0)
    runs = np.split(numbers, np.flatnonzero(is_break) + 1)
    ranges = [
        (path, pages.start + int(run[0]) * pages.size, min(pages.start + int(run[-1] + 1) * pages.size, pages.end))
        for run in runs
    ]
    for run, (_, start, stop), data in zip(runs, ranges, read_ranges(ranges), strict=True):
        if isinstance(data, OSError) or len(data) != stop - start:
            raise damaged(path)
        pages.check(memoryview(data), run, first=int(run[0]))
        yield run, data


class RemoteTable:
    """A large table in a bucket, fetched by the page. The latest pages are held. Thread-safe."""

    def __init__(self, path: RemotePath, info: TableInfo, checksums: Table | None) -> None:
        self._path = path
        self._pages = _remote_pages(path, info, checksums)
        self._held: OrderedDict[int, bytes] = OrderedDict()
        self._lock = ForkSafeLock()

    def __len__(self) -> int:
        return self._pages.rows

    def __getitem__(self, rows: Any) -> Table:
        rows = _positions(rows, len(self))
        rows_in_page = self._pages.rows_in_page
        size = self._pages.size
        wanted, places = np.unique(rows // rows_in_page, return_inverse=True)
        with self._lock:
            pages = {number: self._held[number] for number in wanted.tolist() if number in self._held}
        missing = np.array([number for number in wanted.tolist() if number not in pages], np.int64)
        for run, data in _fetch_runs(self._path, self._pages, missing):
            pages |= {number: data[i * size : (i + 1) * size] for i, number in enumerate(run.tolist())}
        with self._lock:
            self._held |= pages
            while len(self._held) > _HELD_PAGES:
                self._held.popitem(last=False)
        joined = np.frombuffer(b"".join(pages[number] for number in wanted.tolist()), self._pages.dtype)
        return joined[places * rows_in_page + rows % rows_in_page]

    take = __getitem__


class MirroredTable(_MappedTable):
    """A large table in a bucket, copied as it is used into one sparse file that the processes of a machine share.

    A page counts as copied if it has its checksum there. So nothing else need be kept, and a kill leaves no harm.
    """

    def __init__(self, path: RemotePath, info: TableInfo, checksums: Table | None) -> None:
        self._path = path
        pages = _remote_pages(path, info, checksums)
        with mirror_file(info.checksum) as self._mirror:
            self._descriptor = os.open(self._mirror, os.O_RDWR | os.O_CREAT, 0o666)
            weakref.finalize(self, os.close, self._descriptor)
            os.ftruncate(self._descriptor, info.size)
            super().__init__(MappedFile(self._mirror, is_written_to=True), pages, has_unchecked_pages=True)
        # Neighbours are fetched too, since a run will come to them. Of a vast table, that would take too long.
        self._part_pages = _PAGES_IN_PART if info.size < _VAST_BYTES else _PAGES_IN_PART // 16

    def _check(self, numbers: Table) -> None:
        pages = self._pages
        parts = np.unique(numbers[~pages.are_there(self._bytes.data, numbers)] // self._part_pages)
        wanted = run_places(parts * self._part_pages, np.full(len(parts), self._part_pages))
        wanted = wanted[wanted < pages.count]
        for first in range(0, len(wanted), _PAGES_AT_ONCE):
            for run, data in _fetch_runs(self._path, pages, wanted[first : first + _PAGES_AT_ONCE]):
                self._keep(data, pages.start + int(run[0]) * pages.size)

    def _keep(self, data: bytes, offset: int) -> None:
        try:
            if os.pwrite(self._descriptor, data, offset) < len(data):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError as error:
            raise StorageError(
                f"{self._path} cannot be kept in {self._mirror.parent}: {error.strerror}. Set XDG_CACHE_HOME."
            ) from None
