"""Lays out the reads of one batch of raw frames, a tile of rows at a time."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from grainspeech.store.layout import Table

_TILE_BYTES = 1 << 21


class Tiles:
    """Byte positions in `memory`, which is reused for each tile.

    A block that is needed whole lands in its row. One that is needed in part lands after the rows, once
    however many rows want it, to be checked whole and then copied from.
    """

    def __init__(self, pieces: Table, leads: Table, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        rows, frames, width = shape
        frame_bytes, self.row_bytes = dtype.itemsize * width, dtype.itemsize * width * frames
        self.rows = min(rows, max(1, _TILE_BYTES // self.row_bytes))
        tile, row = np.divmod(pieces["span"], self.rows)
        sizes, lengths = pieces["size"].astype(np.int64), pieces["count"] * frame_bytes
        places = row * self.row_bytes + (leads[pieces["span"]] + pieces["done"]) * frame_bytes
        is_partial, reader = lengths != sizes, np.arange(len(pieces))
        if is_partial.any():
            partial = np.flatnonzero(is_partial)
            keys = (tile * (int(pieces["shard"].max()) + 1) + pieces["shard"]) * (int(pieces["record"].max()) + 1)
            _, firsts, same = np.unique((keys + pieces["record"])[partial], return_index=True, return_inverse=True)
            reader[partial] = partial[firsts][same]
        is_read = reader == np.arange(len(pieces))
        aside = np.concatenate([[0], np.cumsum(sizes * (is_partial & is_read))])
        self._edges = np.searchsorted(tile, np.arange(-(-rows // self.rows) + 1))
        after_rows = self.rows * self.row_bytes + aside[:-1] - aside[self._edges[tile]]
        landings = np.where(is_partial, after_rows[reader], places)

        self.memory = np.empty(self.rows * self.row_bytes + np.diff(aside[self._edges]).max(), np.uint8)
        self.frames = self.memory[: self.rows * self.row_bytes].view(dtype).reshape(self.rows, frames, width)
        self.blocks, self.landings = pieces[is_read], landings[is_read]
        self._read_edges = np.concatenate([[0], np.cumsum(is_read)])[self._edges]
        self._checks = _listed(
            np.arange(len(self.blocks)), self.landings, (landings + sizes)[is_read], self.blocks["checksum"]
        )
        self._copies = _listed(landings + pieces["start"] * frame_bytes, places, lengths)

    def __iter__(self) -> Iterator[tuple[int, slice, list[tuple[int, ...]], list[tuple[int, ...]]]]:
        """Yields a tile's first row, its `blocks`, their (number, start, stop, checksum), and (from, to, bytes)."""
        reads, copies = (
            itertools.starmap(slice, itertools.pairwise(edges.tolist())) for edges in (self._read_edges, self._edges)
        )
        for number, (own_reads, own_copies) in enumerate(zip(reads, copies, strict=True)):
            yield number * self.rows, own_reads, self._checks[own_reads], self._copies[own_copies]


def _listed(*columns: Table) -> list[tuple[int, ...]]:
    return list(zip(*(column.tolist() for column in columns), strict=True))
