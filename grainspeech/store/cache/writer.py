"""`Writer`: what a pass puts its tables into."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from grainspeech.store.cache.parts import PART_ROWS, MakePart, Part, Parts
from grainspeech.store.folders import Location
from grainspeech.store.layout import Table

_READ_BYTES = 16 << 20


class _GrowingTable:
    """A `.npy` file that rows are added to. numpy leaves room in the header for any count."""

    def __init__(self, file: BinaryIO, dtype: np.dtype[Any]) -> None:
        self.file = file
        self.dtype = dtype
        self.count = 0
        self.write_header()
        self.start = file.tell()

    def write_header(self) -> None:
        self.file.seek(0)
        header = {"descr": np.lib.format.dtype_to_descr(self.dtype), "fortran_order": False, "shape": (self.count,)}
        np.lib.format.write_array_header_1_0(self.file, header)

    def add(self, rows: Table) -> None:
        self.file.seek(0, io.SEEK_END)
        self.file.write(np.ascontiguousarray(rows, self.dtype).view(np.uint8).data)
        self.count += len(rows)


class Writer:
    """Collects the tables of one entry, in files of `folder`, or in memory if that is None."""

    def __init__(self, folder: Path | None, parts_folder: Location | None = None) -> None:
        self._folder = folder
        self._parts_folder = parts_folder
        self._tables: dict[str, _GrowingTable] = {}

    def parts(self, count: int, make: MakePart, size: int = PART_ROWS) -> Iterator[Part]:
        """What `make` gives for the numbers below `count`, so many at a time, in order. A pass calls this once.

        `make` may run in another process, so it must change nothing.
        """
        return iter(Parts(self._parts_folder, count, size, make))

    def add(self, name: str, rows: Table) -> None:
        """Adds to the end of a table, which is flat and has the type of the first rows."""
        if name not in self._tables:
            file = io.BytesIO() if self._folder is None else open(self._folder / f"{name}.npy", "w+b")  # noqa: SIM115
            self._tables[name] = _GrowingTable(file, rows.dtype)
        self._tables[name].add(rows)

    def add_parts(self, count: int, make: MakePart, size: int = PART_ROWS) -> None:
        """Adds each array of each part to the table of its name."""
        for part in self.parts(count, make, size):
            for name, rows in part.items():
                self.add(name, rows)

    def count(self, name: str) -> int:
        """The rows that a table has so far."""
        return self._tables[name].count if name in self._tables else 0

    def read(self, name: str) -> Iterator[Table]:
        """A table as it is so far, some rows at a time."""
        table = self._tables[name]
        table.file.seek(table.start)
        while data := table.file.read(_READ_BYTES // table.dtype.itemsize * table.dtype.itemsize):
            yield np.frombuffer(data, table.dtype)

    def arrays(self) -> dict[str, Table]:
        """The tables of a writer that has them in memory."""
        return {
            name: np.concatenate([np.zeros(0, table.dtype), *self.read(name)]) for name, table in self._tables.items()
        }

    def finish(self) -> None:
        for table in self._tables.values():
            table.write_header()
            table.file.flush()

    def close(self) -> None:
        for table in self._tables.values():
            table.file.close()
