"""`index.parquet`: a row for each example, with a checksum for each column."""

import functools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from numpy.typing import NDArray

from grainspeech.base.errors import DamageError, ReplacedError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.base.locks import ForkSafeLock
from grainspeech.remote.files import RemoteFile
from grainspeech.remote.paths import RemotePath
from grainspeech.store.cache.parts import FILLING
from grainspeech.store.files import unreadable
from grainspeech.store.layout import Encoding, Table
from grainspeech.store.mapping import MappedFile
from grainspeech.store.row_copy import RowCopy, has_row_copy
from grainspeech.store.seal import BLANK_SEAL, check_seal, seal

GROUP_ROWS = 1 << 14
_GROUPS_AHEAD = 32
_SCAN_ROWS = 1024  # of each group that is read, from which decoding it all is as quick as reading them one by one
_MOST_JUMPS = 64
_CACHE_BYTES = 256 << 20
_CHECKSUMS_KEY = b"grainspeech.checksums"
_LOCATION = pa.struct([("shard", pa.int32()), ("record", pa.int64()), ("skip", pa.int64()), ("encoding", pa.string())])
MEASURED_FIELDS = [
    pa.field("audio", _LOCATION),
    pa.field("num_samples", pa.int64()),
    pa.field("sample_rate", pa.int32()),
    pa.field("channels", pa.int32()),
    pa.field("duration", pa.float64()),
]
RESERVED_COLUMNS = frozenset({"id", *(field.name for field in MEASURED_FIELDS)})


def measured_columns(spans: Table, blocks: Table) -> list[pa.Array]:
    """The values of `MEASURED_FIELDS` for some audio spans."""
    absent = spans["encoding"] == Encoding.ABSENT
    first = np.zeros(len(spans), blocks.dtype)
    first[~absent] = blocks[spans["block"][~absent]]
    names = pa.array([encoding.name.lower() for encoding in Encoding]).take(spans["encoding"].copy())
    parts = [first["shard"].astype(np.int32), first["record"].astype(np.int64), spans["skip"].copy(), names]
    return [
        pa.StructArray.from_arrays(parts, fields=list(_LOCATION), mask=pa.array(absent)),
        pa.array(spans["frames"]),
        pa.array(spans["rate"].astype(np.int32)),
        pa.array(spans["width"]),
        pa.array(spans["frames"] / spans["rate"]),
    ]


class ColumnChecksums:
    """Hashes the values of each column, however they are cut into groups."""

    def __init__(self, schema: pa.Schema) -> None:
        # The measured columns repeat the span table, which has its own checksum.
        names = [name for name in schema.names if name == "id" or name not in RESERVED_COLUMNS]
        self._digests = {name: xxhash.xxh3_64() for name in names}

    def update(self, group: pa.Table) -> None:
        for name, digest in self._digests.items():
            digest.update(json.dumps(group[name].to_pylist(), separators=(",", ":"))[1:-1].encode() + b",")

    def result(self) -> dict[str, str]:
        return {name: digest.hexdigest() for name, digest in self._digests.items()}


def write_index(path: Path, schema: pa.Schema, groups: Iterable[list[pa.Array]]) -> dict[str, str]:
    """Writes groups of at most `GROUP_ROWS` rows and returns the column checksums."""
    checksums = ColumnChecksums(schema)
    with pq.ParquetWriter(path, schema, compression="zstd", write_page_checksum=True) as writer:
        for columns in groups:
            group = pa.Table.from_arrays(columns, schema=schema)
            if len(group):
                checksums.update(group)
                writer.write_table(group)
        # Kept in this file, so that changing labels is one atomic rename.
        writer.add_key_value_metadata({_CHECKSUMS_KEY: json.dumps(checksums.result())} | BLANK_SEAL)
    seal(path)
    return checksums.result()


def _read_checksums(file: pq.ParquetFile) -> dict[str, str]:
    return json.loads((file.metadata.metadata or {})[_CHECKSUMS_KEY])


class Index:
    """Reads columns on demand: scans a row group at a time, and scattered rows from a `RowCopy`. Thread-safe."""

    def __init__(self, path: Path | RemotePath, key: str = "") -> None:
        """`key` must cover the columns that have no checksum, which are those that are measured."""
        self._key = key
        self._path = path
        self._remote: RemoteFile | None = None
        self._local: MappedFile | None = None
        try:
            if isinstance(path, RemotePath):
                self._remote = RemoteFile(path)
            else:
                self._local = MappedFile(path)
            self._file = self._open()
            self.checksums = _read_checksums(self._file)
            check_seal(self._source(), self._file.metadata.metadata)
            if self.checksums.keys() != {"id", *(set(self._file.schema_arrow.names) - RESERVED_COLUMNS)}:
                raise ValueError("its columns are not the ones that were written")
        except OSError as error:
            raise (unreadable(path, error, self._damaged(error)) if error.errno else self._damaged(error)) from None
        except (ValueError, KeyError, pa.ArrowNotImplementedError) as error:
            raise self._damaged(error) from None
        footer = self._file.metadata
        self.schema: pa.Schema = self._file.schema_arrow.remove_metadata()
        self.fields: dict[str, pa.Field] = {field.name: field for field in self.schema}
        self.starts = np.cumsum([0] + [footer.row_group(i).num_rows for i in range(footer.num_row_groups)])
        self._groups: dict[tuple[str, int], pa.Array] = {}  # the oldest first
        self._group_bytes = 0
        self._jumps: dict[str, int] = {}  # for each column, the groups that were read for a few rows and out of turn
        self._copies: dict[str, RowCopy] = {}
        self._last_group = -2
        self._scanned: set[str] = set()
        self._lock = ForkSafeLock()

    def _open(self) -> pq.ParquetFile:
        return pq.ParquetFile(self._source(), pre_buffer=False, page_checksum_verification=True)

    def _source(self) -> Any:
        return pa.BufferReader(self._local.bytes) if self._local else self._remote

    def _has_same_content(self) -> bool:
        try:
            return _read_checksums(self._open()) == self.checksums
        except (OSError, ValueError, KeyError):
            return False

    def _damaged(self, error: Exception) -> DamageError:
        return DamageError(f"{self._path} is missing or damaged ({error}). Copy it again, or convert again.")

    def read_group(self, group: int, names: list[str] | None = None) -> pa.Table:
        if self._local:
            self._local.raise_if_rewritten(self._has_same_content)
            self._local.release_pages()
        try:
            if self._remote and names:
                self._read_ahead(self._remote, group, names)
            table = self._file.read_row_group(group, names, use_threads=False)
            if len(table) != self.starts[group + 1] - self.starts[group]:  # no checksum covers a page's header
                raise ValueError(f"row group {group} has lost rows")
            return table
        except (OSError, ValueError, pa.ArrowNotImplementedError) as error:
            raise self._damaged(error) from None

    def _read_ahead(self, file: RemoteFile, group: int, names: list[str]) -> None:
        """A scan would otherwise wait for each row group in turn."""

        def ranges(number: int) -> list[tuple[int, int]]:
            part = self._file.metadata.row_group(number)
            chunks = [
                chunk
                for chunk in map(part.column, range(part.num_columns))
                if chunk.path_in_schema.partition(".")[0] in self._scanned
            ]
            starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
            return [(start, start + chunk.total_compressed_size) for start, chunk in zip(starts, chunks, strict=True)]

        is_next, self._last_group = group - self._last_group in (0, 1), group
        self._scanned = {*names, *(self._scanned if is_next else ())}
        if is_next and not all(file.holds(start) for start, _ in ranges(group)):
            file.hold(
                [
                    part
                    for number in range(group, min(group + _GROUPS_AHEAD, len(self.starts) - 1))
                    for part in ranges(number)
                ]
            )

    def _group(self, name: str, group: int) -> pa.Array:
        """One row group of a column. Only a thread that must decode it takes the lock."""
        if (values := self._groups.get((name, group))) is not None:
            return values
        with self._lock:
            if (values := self._groups.get((name, group))) is None:
                values = self.read_group(group, [name])[name].combine_chunks()
                self._group_bytes += values.nbytes
                while self._group_bytes > _CACHE_BYTES and self._groups:
                    self._group_bytes -= self._groups.pop(next(iter(self._groups))).nbytes
                self._groups[name, group] = values
            return values

    def take(self, name: str, rows: NDArray[np.int64]) -> pa.Array:
        """The values of any rows. Scattered ones come from a copy of the column, once that is worth making."""
        if not len(rows):
            return pa.array([], self.fields[name].type)
        if len(self.starts) == 2:
            return _values_at(self._group(name, 0), rows)
        groups = np.searchsorted(self.starts, rows, side="right") - 1
        touched = np.unique(groups).tolist()
        if len(rows) < _SCAN_ROWS * len(touched) and (copy := self._row_copy(name, touched)):
            return copy.take(rows)
        return self.scan(name, rows)

    def scan(self, name: str, rows: NDArray[np.int64]) -> pa.Array:
        """The values of some rows, by decoding every row group that has one."""
        if (rows[1:] < rows[:-1]).any():
            order = np.argsort(rows)
            return self.scan(name, rows[order]).take(np.argsort(order))
        edges = np.searchsorted(rows, self.starts)
        parts = [
            _values_at(self._group(name, group), rows[edges[group] : edges[group + 1]] - self.starts[group])
            for group in np.flatnonzero(np.diff(edges)).tolist()
        ]
        return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)

    def _row_copy(self, name: str, groups: list[int]) -> RowCopy | None:
        """The copy of a column, for a read of a few rows from each of these groups. None while Parquet does as well.

        A look at some examples, or a walk through them in order, must not wait for a pass over the corpus.
        """
        if name in self._copies:
            return self._copies[name]
        decoded = [group for group in groups if (name, group) not in self._groups]
        jumps = sum((name, group - 1) not in self._groups for group in decoded) if len(groups) == 1 else len(groups)
        if not jumps:
            return None
        is_first_time = name not in self._jumps
        self._jumps[name] = self._jumps.get(name, 0) + jumps
        key = hash_texts(self._key, name, self.checksums.get(name, ""), str(self.fields[name].type))
        if self._jumps[name] > _MOST_JUMPS or FILLING.get() or (is_first_time and has_row_copy(key)):
            scan = functools.partial(self.scan, name)
            self._copies[name] = RowCopy(key, self.fields[name].type, int(self.starts[-1]), scan)
        return self._copies.get(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._path, self._key, self.checksums)


def _values_at(values: pa.Array, rows: NDArray[np.int64]) -> pa.Array:
    """A copy of some values. `corpus[i]` reads one of every column, for which Arrow's `take` is slow to start."""
    if len(rows) == 1 and 0 <= rows[0] < len(values):
        return pa.concat_arrays([values.slice(rows[0], 1)])
    return values.take(rows)


def _reopen(path: Path | RemotePath, key: str, checksums: dict[str, str]) -> Index:
    index = Index(path, key)
    if not checksums.items() <= index.checksums.items():
        raise ReplacedError.of(str(path).rpartition("/")[0])
    return index
