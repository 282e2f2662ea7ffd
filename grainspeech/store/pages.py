"""The pages of a `.npy` table, each with a checksum, so that a row is checked without reading the whole table."""

import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from grainspeech.base.errors import DamageError
from grainspeech.base.locks import ForkSafeLock
from grainspeech.store.folders import Location
from grainspeech.store.layout import Table

PAGE_BYTES = 1 << 12  # at most; a page is a whole number of rows
# numpy reads the header of a `.npy` file with Python's parser, which in 3.11.7 can fail if two threads are in it.
HEADER_LOCK = ForkSafeLock()


def damaged(path: Location) -> DamageError:
    return DamageError(f"{path} is missing or damaged. Copy it again, or convert again.")


class Pages:
    """Where a table's rows lie in its file, and whether they are the ones that were written."""

    def __init__(self, path: Location, head: bytes, checksums: Table | None) -> None:
        header = io.BytesIO(head)
        np.lib.format.read_magic(header)
        with HEADER_LOCK:
            (self.rows,), _, self.dtype = np.lib.format.read_array_header_1_0(header)
        if self.dtype.hasobject:
            raise ValueError("it holds objects")
        self.start = header.tell()
        self.rows_in_page = PAGE_BYTES // self.dtype.itemsize
        self.size, self.end = self.rows_in_page * self.dtype.itemsize, self.start + self.rows * self.dtype.itemsize
        self.count = -(-self.rows // self.rows_in_page)
        self._path, self._checksums = path, checksums
        if checksums is not None and xxh3_64_intdigest(head[: self.start]) != checksums[-1]:
            raise damaged(path)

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

    def of_runs(self, starts: Table, lengths: Table) -> tuple[Table, Table]:
        """The first page of each run of rows, and how many pages it has."""
        firsts = starts // self.rows_in_page
        return firsts, np.where(lengths > 0, (starts + lengths - 1) // self.rows_in_page - firsts + 1, 0)

    def check_copies(self, data: memoryview, numbers: Table) -> None:
        """Raises unless `data` is these pages, one after another, each in the room of a whole one."""
        if self._checksums is None:
            return
        size = self.size
        last_size = self.end - self.start - (self.count - 1) * size
        expected = zip(numbers.tolist(), self._checksums[numbers].tolist(), strict=True)
        for place, (number, checksum) in enumerate(expected):
            start = place * size
            if xxh3_64_intdigest(data[start : start + (size if number < self.count - 1 else last_size)]) != checksum:
                raise damaged(self._path)

    def are_there(self, data: memoryview, numbers: Table) -> NDArray[np.bool_]:
        """Whether each of these pages is in a copy of the table that has zeros elsewhere."""
        if self._checksums is not None:
            return self.hash(data, numbers.tolist()) == self._checksums[numbers]
        pages = (np.frombuffer(data[number * self.size : (number + 1) * self.size], np.uint8) for number in numbers)
        return np.array([page.any() for page in pages], bool)

    def check(self, data: memoryview, numbers: Table, first: int = 0) -> None:
        """Raises unless these pages have their checksums. `data` starts with page `first`."""
        if (
            self._checksums is not None
            and (self.hash(data, (numbers - first).tolist()) != self._checksums[numbers]).any()
        ):
            raise damaged(self._path)


def page_checksums(path: Path) -> Table:
    """The checksum of each page of a table, and last that of its header."""
    with open(path, "rb") as file:
        head = file.read(PAGE_BYTES)
        pages = Pages(path, head, None)
        checksums = []
        file.seek(pages.start)
        while data := file.read(1024 * pages.size):
            checksums.append(pages.hash(memoryview(data), range(-(-len(data) // pages.size))))
    return np.concatenate([*checksums, np.array([xxh3_64_intdigest(head[: pages.start])], np.uint64)])
