"""A column as numbers, worked out once for a whole table and kept where later runs find it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.store.derived import cached_arrays
from grainspeech.store.stores import Indices

Chunks = Iterable[tuple[NDArray[Any], NDArray[np.integer]]]  # for consecutive rows: their items, and how many each has
CACHED_FROM = 10_000  # examples; the columns of fewer are read in a blink
_CHUNK = 1 << 14


class Encoded(NamedTuple):
    """Row `r` holds `values[starts[r] : starts[r] + lengths[r]]`. A length of -1 marks a row that has no encoding.

    Where every row is a single value, it is `values[r]`, and the other two are empty.
    """

    values: NDArray[Any]
    starts: NDArray[np.integer]
    lengths: NDArray[np.integer]

    def items(self, rows: Indices) -> tuple[Indices, Indices, NDArray[Any]]:
        """Every item of these rows: which of them it is in, its place there, and its value."""
        lengths = self.lengths[rows]
        row = np.repeat(np.arange(len(rows)), lengths)
        place = np.arange(len(row)) - (np.cumsum(lengths) - lengths)[row]
        return row, place, self.values[self.starts[rows][row] + place]

    def padded(self, rows: Indices, width: int, fill: float = 0) -> NDArray[Any]:
        padded = np.full((len(rows), width), fill, self.values.dtype)
        (row, place, items) = self.items(rows)
        padded[row, place] = items
        return padded


def row_chunks(count: int) -> Iterator[Indices]:
    for start in range(0, count, _CHUNK):
        yield np.arange(start, min(start + _CHUNK, count))


def encode(chunks: Callable[[], Chunks], dtype: Any, cache_name: str | None) -> Encoded:
    def write(values: BinaryIO, starts: BinaryIO, lengths: BinaryIO) -> None:
        done = 0
        for items, counts in chunks():
            sizes = np.maximum(counts, 0)
            values.write(np.asarray(items, dtype).tobytes())
            starts.write((done + np.cumsum(sizes) - sizes).astype(np.int64).tobytes())
            lengths.write(counts.astype(np.int32).tobytes())
            done += len(items)

    return Encoded(*cached_arrays(write, (dtype, np.int64, np.int32), cache_name))
