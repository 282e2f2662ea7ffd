"""A column as numbers, worked out once for a whole table and kept where later runs find it."""

import contextlib
import fcntl
import io
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.corpus.stores import Indices
from grainspeech.store.files import default_cache, locked, sync

Chunks = Iterable[tuple[NDArray[Any], NDArray[np.integer]]]  # for consecutive rows: their items, and how many each has
_PARTS = ("values", "starts", "lengths")
_CHUNK = 1 << 14


class Encoded(NamedTuple):
    """Row `r` holds `values[starts[r] : starts[r] + lengths[r]]`. A length of -1 marks a row that has no encoding."""

    values: NDArray[Any]
    starts: NDArray[np.integer]
    lengths: NDArray[np.integer]

    def items(self, rows: Indices) -> tuple[Indices, Indices, NDArray[Any]]:
        """Every item of these rows: which of them it is in, its place there, and its value."""
        lengths = self.lengths[rows]
        row = np.repeat(np.arange(len(rows)), lengths)
        place = np.arange(len(row)) - (np.cumsum(lengths) - lengths)[row]
        return row, place, self.values[self.starts[rows][row] + place]

    def padded(self, rows: Indices, width: int, fill: int = 0) -> NDArray[Any]:
        padded, (row, place, items) = np.full((len(rows), width), fill, self.values.dtype), self.items(rows)
        padded[row, place] = items
        return padded


def row_chunks(count: int) -> Iterator[Indices]:
    for start in range(0, count, _CHUNK):
        yield np.arange(start, min(start + _CHUNK, count))


def encode(chunks: Callable[[], Chunks], dtype: Any, cache_name: str | None) -> Encoded:
    """With a name that covers everything the result depends on, it is cached on disk and memory-mapped."""
    dtypes = (np.dtype(dtype), np.dtype("<i8"), np.dtype("<i4"))
    if cache_name is not None:
        folder = default_cache() / "columns" / cache_name
        try:
            return _mapped(folder, dtypes) or _make_cached(folder, chunks, dtypes)
        except OSError as error:
            warnings.warn(f"Nothing is cached, since {folder} cannot be written ({error.strerror}).", stacklevel=1)
    files = [io.BytesIO() for _ in _PARTS]
    _write(chunks(), dtypes, files)
    return Encoded(*(np.frombuffer(file.getvalue(), kind) for file, kind in zip(files, dtypes, strict=True)))


def _write(chunks: Chunks, dtypes: tuple[np.dtype[Any], ...], files: Iterable[BinaryIO]) -> None:
    done = 0
    for values, lengths in chunks:
        counts = np.maximum(lengths, 0)
        for file, part, dtype in zip(files, (values, done + np.cumsum(counts) - counts, lengths), dtypes, strict=True):
            file.write(np.asarray(part, dtype).tobytes())
        done += len(values)


def _make_cached(folder: Path, chunks: Callable[[], Chunks], dtypes: tuple[np.dtype[Any], ...]) -> Encoded:
    with locked(folder.with_suffix(".lock"), fcntl.LOCK_EX):  # the other ranks of this machine wait for the first
        if found := _mapped(folder, dtypes):
            return found
        partial = Path(tempfile.mkdtemp(prefix=f".{folder.name}-", dir=folder.parent))
        try:
            with contextlib.ExitStack() as stack:
                _write(chunks(), dtypes, [stack.enter_context(open(partial / name, "wb")) for name in _PARTS])
            for name in _PARTS:
                sync(partial / name)
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return Encoded(*map(_map, (folder / name for name in _PARTS), dtypes))


def _map(path: Path, dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.memmap(path, dtype, "r").view(np.ndarray) if path.stat().st_size else np.zeros(0, dtype)


def _mapped(folder: Path, dtypes: tuple[np.dtype[Any], ...]) -> Encoded | None:
    """None unless it is there and whole."""
    with contextlib.suppress(OSError, ValueError, IndexError):
        found = Encoded(*map(_map, (folder / name for name in _PARTS), dtypes))
        if len(found.starts) == len(found.lengths) and found.starts[-1] + max(found.lengths[-1], 0) == len(
            found.values
        ):
            return found
    return None
