"""Parquet manifests, with Hugging Face's embedded audio or with paths."""

import base64
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from grainspeech.base.errors import BadEntryError, GrainspeechError
from grainspeech.formats.entries.column_meanings import ColumnMap, column_guess
from grainspeech.formats.entries.entry import ArraySource, Entry, Item, ReadOptions, Source, attempt
from grainspeech.formats.entries.paths import Finder
from grainspeech.remote.mirror import open_file, remote_of

_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


def _holds_files(arrow_type: pa.DataType) -> bool:
    names = {child.name for child in arrow_type} if pa.types.is_struct(arrow_type) else set()
    return "bytes" in names or {"array", "sampling_rate"} <= names


def _is_list(arrow_type: pa.DataType) -> bool:
    return pa.types.is_list(arrow_type) or pa.types.is_large_list(arrow_type)


def read_parquet(paths: list[Path], options: ReadOptions) -> Iterator[Item]:
    for path in paths:
        try:
            with pq.ParquetFile(open_file(path) if remote_of(path) else path) as file:
                yield from _File(path, file, options).items()
        except (pa.ArrowException, OSError, ValueError) as error:
            raise GrainspeechError(f"{path} cannot be read as Parquet: {error}") from None
        except BadEntryError as error:
            raise GrainspeechError(f"{path}: {error}.") from None


class _File:
    def __init__(self, path: Path, file: pq.ParquetFile, options: ReadOptions) -> None:
        self._path = path
        self._file = file
        self._finder = Finder(path, options)
        schema = file.schema_arrow
        leaves = [file.schema.column(i).path for i in range(len(file.schema))]
        paths = {leaf.partition(".")[0]: leaf for leaf in reversed(leaves) if leaf.endswith(".path")}
        self._lists = [
            field.name
            for field in schema
            if _is_list(field.type) and _holds_files(field.type.value_type) and field.name in paths
        ]
        self._embedded = [field.name for field in schema if _holds_files(field.type)] + self._lists
        self._pictures = {
            name for name, about in _features(schema).items() if re.search("'(Image|Video|Pdf)'", str(about))
        }
        binary = [
            field.name for field in schema if pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type)
        ]
        guess = [name for name in self._embedded if name not in self._pictures] or [
            name for name in binary if name.lower().startswith(("audio", "wav", "bytes"))
        ]
        guessed = {"audio": "audio" if "audio" in guess else guess[0]} if guess else {}
        is_in_doubt = len(guess) > 1 and "audio" not in guess and "audio" not in options.columns
        self._guesses = (column_guess("audio", guess, f"{path}, which has {', '.join(guess)}"),) if is_in_doubt else ()
        # Embedded audio is already cut: its `start` and `end` say where it came from.
        uncut = dict.fromkeys(("start", "end", "stop"), "") if guess else {}
        self._columns = ColumnMap(schema.names, {**guessed, **uncut, **options.columns})
        self._audio = self._columns.require("audio")
        if self._audio in binary:
            self._embedded.append(self._audio)
        self._read = [name for name in schema.names if name not in self._embedded]
        self._read += [paths[name] for name in self._embedded if name in paths]
        self._class_names = _class_names(schema)
        self._row_bytes = max(1, os.path.getsize(path) // max(1, file.metadata.num_rows))

    def items(self) -> Iterator[Item]:
        batches = self._file.iter_batches(4096, columns=self._read, use_threads=False) if self._read else ()
        rows = (row for batch in batches for row in _times_as_text(batch).to_pylist())
        for number in range(self._file.metadata.num_rows):
            place = f"{self._path}:row {number + 1}"
            yield attempt(place, self._entry, place, number, _plain(next(rows, {})))

    def _entry(self, place: str, number: int, row: dict[str, Any]) -> Entry:
        for column, names in self._class_names.items():
            if isinstance(value := row.get(column), int) and 0 <= value < len(names):
                row.setdefault(f"{column}_name", names[value])
        sources, written, arrays = {}, {}, {}
        for column in self._embedded:
            cell = row.pop(column, {})
            parts = (
                {f"{column}[{i}]": part for i, part in enumerate(cell or ())}
                if column in self._lists
                else {column: cell}
            )
            for i, (detail, part) in enumerate(parts.items()):
                name = f"{column}_{i}" if i else column
                source = Source("parquet", os.path.abspath(self._path), number, self._row_bytes, detail)
                if path := (part or {}).get("path"):
                    written[name] = row.setdefault(f"{name}_path", path)
                if name == self._audio:
                    sources[name] = source
                elif part is not None:
                    is_picture = column in self._pictures or str(path).lower().endswith(_PICTURE_SUFFIXES)
                    arrays[name] = ArraySource("bytes" if is_picture else "framed recording", source)
        if self._audio in sources:
            name = str(written.get(self._audio) or f"{self._path.stem}-{number}.wav")
            entry = self._columns.entry(place, row, (sources[self._audio],), name)
        elif self._audio in self._lists:
            raise BadEntryError(f"its list {self._audio} is empty")
        else:
            entry = self._columns.file_entry(place, row, self._finder)
        entry.arrays |= arrays
        entry.guesses += self._guesses
        return entry


def _times_as_text(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Python's own types cannot hold nanoseconds."""
    for i, field in enumerate(batch.schema):
        if pa.types.is_temporal(field.type):
            batch = batch.set_column(i, field.name, batch.column(i).cast(pa.string()))
    return batch


def _features(schema: pa.Schema) -> dict[str, Any]:
    """Hugging Face's description of the columns."""
    try:
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (TypeError, KeyError, ValueError):
        return {}


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Hugging Face stores a class as a number, and the names in the file's metadata."""
    described = ((name, about) for name, about in _features(schema).items() if isinstance(about, dict))
    return {name: about["names"] for name, about in described if isinstance(about.get("names"), list)}


def _plain(value: Any) -> Any:
    """As JSON can hold it: bytes become base64, and dates and decimals become text."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value if value is None or isinstance(value, str | int | float) else str(value)


class CellReader:
    """Reads one column's cells in ascending rows, holding a few at a time."""

    def __init__(self, path: str, column: str) -> None:
        self._file = pq.ParquetFile(open_file(path) if remote_of(path) else path, buffer_size=1 << 20, pre_buffer=False)
        self._column = column
        self._first = self._group_end = 0
        self._cells: pa.Array = pa.nulls(0)

    def close(self) -> None:
        self._file.close()

    def read(self, row: int) -> Any:
        if not self._first <= row < self._group_end:
            self._group_end = 0
            self._cells = pa.nulls(0)
            for group in range(self._file.num_row_groups):
                self._first = self._group_end
                self._group_end = self._group_end + self._file.metadata.row_group(group).num_rows
                if row < self._group_end:
                    self._batches = self._file.iter_batches(16, [group], [self._column], use_threads=False)
                    break
        while row >= self._first + len(self._cells):
            self._first += len(self._cells)
            self._cells = next(self._batches).column(0)
        return self._cells[row - self._first].as_py()
