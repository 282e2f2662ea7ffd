"""`RowCopy`: a column of the index in a form from which any row is read directly.

Parquet decodes 16,384 rows to give one. The copy has Arrow record batches of about a kilobyte, and lies in the cache.
"""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from grainspeech.store.cache.entries import cached, is_cached
from grainspeech.store.cache.parts import Part
from grainspeech.store.cache.writer import Writer
from grainspeech.store.column_tables import Indices
from grainspeech.store.tables import take_runs

_TITLE = "rows of a column"
_BLOCK_BYTES = 1 << 11
_MOST_BLOCK_ROWS = 256
_ROW = np.dtype([("start", "<i8"), ("size", "<u4"), ("place", "<u4")])  # of the row's block, and the row's place in it
Scan = Callable[[Indices], pa.Array]  # the values of consecutive rows


def has_row_copy(key: str) -> bool:
    return is_cached(_TITLE, key)


def _make_part(scan: Scan, rows: Indices) -> Part:
    values = scan(rows)
    block_rows = int(np.clip(_BLOCK_BYTES * len(values) // max(values.nbytes, 1), 1, _MOST_BLOCK_ROWS))
    batch = pa.record_batch([values], names=["values"])
    blocks = [batch.slice(first, block_rows).serialize() for first in range(0, len(values), block_rows)]
    sizes = np.array([block.size for block in blocks], np.int64)
    numbers, places = np.divmod(np.arange(len(values)), block_rows)
    records = np.empty(len(values), _ROW)
    records["start"] = (np.cumsum(sizes) - sizes)[numbers]
    records["size"] = sizes[numbers]
    records["place"] = places
    return {"rows": records, "blocks": np.frombuffer(b"".join(blocks), np.uint8)}


class RowCopy:
    """Making one takes a pass over the column, unless the cache has it. It holds no lock, and is thread-safe."""

    def __init__(self, key: str, value_type: pa.DataType, count: int, scan: Scan) -> None:
        def make(writer: Writer) -> None:
            for part in writer.parts(count, functools.partial(_make_part, scan)):
                records = part["rows"].copy()
                records["start"] += writer.count("blocks")
                writer.add("rows", records)
                writer.add("blocks", part["blocks"])

        self._tables = cached(_TITLE, key, make).tables
        self._schema = pa.schema([("values", value_type)])

    def take(self, rows: Indices) -> pa.Array:
        records = self._tables["rows"][rows]
        starts, blocks = np.unique(records["start"], return_inverse=True)
        sizes = np.zeros(len(starts), np.int64)
        sizes[blocks] = records["size"]
        data = pa.py_buffer(take_runs(self._tables["blocks"], starts, sizes))
        batches = list(map(self._read_block, pa.ipc.MessageReader.open_stream(data)))
        first_rows = np.cumsum([0, *map(len, batches)])
        return pa.concat_arrays(batches).take(first_rows[blocks] + records["place"])

    def _read_block(self, message: pa.Message) -> pa.Array:
        return pa.ipc.read_record_batch(message, self._schema).column(0)
