"""Several corpus folders, read as one. A row is a position in their concatenation."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from grainspeech.audio.samples import to_float
from grainspeech.errors import DamageError, GrainspeechError, suggest
from grainspeech.fingerprints import hash_texts
from grainspeech.store.block_reader import BlockReader, Checkpoint
from grainspeech.store.column_types import arrow_field, is_json, to_arrow, to_python
from grainspeech.store.folders import Location
from grainspeech.store.layout import AUDIO, RAW_TYPES, SPAN, Encoding, Table
from grainspeech.store.store import Store
from grainspeech.store.stream import PIECE

Indices = NDArray[np.int64]


class Stores:
    def __init__(self, parts: list[Store]) -> None:
        self.parts = parts
        self._starts = np.cumsum([0, *map(len, parts)])
        names = dict.fromkeys(name for part in parts for name in part.index.fields if name != "audio")
        self.columns: dict[str, pa.Field] = {name: self._common_field(name) for name in names}
        self.arrays = list(dict.fromkeys(name for part in parts for name in part.streams if name != AUDIO))
        self.fingerprint = hash_texts(*(part.metadata.fingerprint for part in parts))
        # One reader for all, so that open files are bounded however many folders there are.
        paths: list[Location] = []
        self._first_shards = {}
        for part in parts:
            for name, stream in part.streams.items():
                self._first_shards[part, name] = len(paths)
                paths += stream.paths
        self._reader = BlockReader(paths)
        self.is_remote = self._reader.is_remote

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __str__(self) -> str:
        return " + ".join(str(part.folder) for part in self.parts)

    def _common_field(self, name: str) -> pa.Field:
        fields = [part.index.fields[name] for part in self.parts if name in part.index.fields]
        fields = [field for field in fields if field.type != pa.null()] or fields
        if len({is_json(field) for field in fields}) == 1:
            try:
                return pa.unify_schemas([pa.schema([field]) for field in fields], promote_options="permissive")[0]
            except (pa.ArrowTypeError, pa.ArrowInvalid):
                pass
        is_nested = any(is_json(field) or pa.types.is_nested(field.type) for field in fields)
        return arrow_field(name, "json" if is_nested else "mixed")

    def field(self, name: str) -> pa.Field:
        if name not in self.columns:
            raise GrainspeechError(f"{self} has no column {name!r}. {suggest(name, self.columns)}")
        return self.columns[name]

    def by_length(self, part: int, ranks: Indices) -> Indices:
        """The rows at these places in one folder's order by length."""
        return self._starts[part] + self.parts[part].by_length[ranks]

    def column_checksum(self, name: str) -> str:
        return hash_texts(*(part.index.checksums.get(name, "") for part in self.parts))

    def cache_key(self, name: str) -> str:
        """Unlike the checksum, it also covers which rows the column's values are in."""
        return hash_texts(self.fingerprint, self.column_checksum(name))

    def _by_part(self, rows: Indices) -> Iterator[tuple[Store, Indices, Indices]]:
        """Yields (store, positions in `rows`, its own row numbers)."""
        if len(self.parts) == 1:
            yield self.parts[0], np.arange(len(rows)), rows
            return
        parts = np.searchsorted(self._starts, rows, side="right") - 1
        for part in np.unique(parts).tolist():
            positions = np.flatnonzero(parts == part)
            yield self.parts[part], positions, rows[positions] - self._starts[part]

    @contextlib.contextmanager
    def _telling_replacement(self, rows: Indices, stream: str) -> Iterator[None]:
        try:
            yield
        except DamageError:
            for store, _, _ in self._by_part(rows):
                store.raise_if_replaced(stream)
            raise

    def column(self, name: str, rows: Indices) -> pa.Array:
        """Null where a folder lacks the column."""
        field = self.field(name)
        pieces, places = [pa.array([], field.type)], [np.zeros(0, np.int64)]
        for store, positions, own in self._by_part(rows):
            with self._telling_replacement(rows[positions], AUDIO):
                pieces.append(_take_as(store, field, own))
            places.append(positions)
        if len(pieces) == 2:
            return pieces[1]
        return pa.concat_arrays(pieces).take(np.argsort(np.concatenate(places)))

    def spans(self, rows: Indices, stream: str = AUDIO) -> Table:
        with self._telling_replacement(rows, stream):
            if len(self.parts) == 1 and stream in self.parts[0].streams:
                return self.parts[0].streams[stream].spans.take(rows)
            spans = np.zeros(len(rows), SPAN)
            for store, positions, own in self._by_part(rows):
                if stream in store.streams:
                    spans[positions] = store.streams[stream].spans[own]
            return spans

    def _pieces(self, rows: Indices, spans: Table, stream: str) -> Table:
        if len(self.parts) == 1:
            pieces = self.parts[0].streams[stream].pieces(spans)
            pieces["shard"] += self._first_shards[self.parts[0], stream]
            return pieces
        found = [np.zeros(0, PIECE)]
        for store, positions, _ in self._by_part(rows):
            if stream in store.streams:
                pieces = store.streams[stream].pieces(spans[positions])
                pieces["span"] = positions[pieces["span"]]
                pieces["shard"] += self._first_shards[store, stream]
                found.append(pieces)
        pieces = np.concatenate(found)
        return pieces[np.argsort(pieces["span"], kind="stable")]

    def read_each(
        self, rows: Indices, spans: Table, stream: str = AUDIO, checkpoint: Checkpoint = lambda: None
    ) -> Iterator[NDArray[Any]]:
        """Yields each span's (frames, width) in its stored type. Audio files decode to float32."""
        with self._telling_replacement(rows, stream):
            pieces = self._pieces(rows, spans, stream)
            parts = self._reader.parts(pieces, spans["encoding"], spans["width"], checkpoint)
            counts = np.bincount(pieces["span"], minlength=len(spans)).tolist()
            for count, (_, _, length, _, _, width, encoding) in zip(counts, spans.tolist(), strict=True):
                frames = np.empty((length, width), RAW_TYPES.get(encoding, np.float32))
                for _, done, part in itertools.islice(parts, count):
                    frames[done : done + len(part)] = to_float(part) if encoding == Encoding.FILE else part
                yield frames

    def read_array(self, name: str, row: Indices) -> NDArray[Any] | None:
        """The named array of one row, in its own shape, or None if the example has none."""
        span = self.spans(row, name)
        if span["encoding"][0] == Encoding.ABSENT:
            return None
        frames = next(self.read_each(row, span, name))
        *outer, last = next(self._by_part(row))[0].metadata.streams[name].frame_shape or [0]
        return frames.reshape(len(frames), *outer, frames.shape[1] // math.prod(outer)) if last else frames[:, 0]

    def read_rows(
        self,
        rows: Indices,
        spans: Table,
        stream: str,
        leads: Indices,
        target: NDArray[Any],
        fill: float,
        checkpoint: Checkpoint,
    ) -> None:
        with self._telling_replacement(rows, stream):
            pieces = self._pieces(rows, spans, stream)
            self._reader.read_rows(pieces, spans["encoding"], leads, target, stream == AUDIO, fill, checkpoint)

    def has_array(self, rows: Indices, name: str) -> NDArray[np.bool_]:
        return self.spans(rows, name)["encoding"] != Encoding.ABSENT

    def frame_shape(self, name: str) -> list[int]:
        """Of a named array, with -1 if its last axis varies."""
        shapes = [part.metadata.streams[name].frame_shape or [] for part in self.parts if name in part.streams]
        if not shapes:
            known = suggest(name, self.arrays) if self.arrays else "It has none; `grainspeech features` adds some."
            raise GrainspeechError(f"{self} has no array {name!r}. {known}")
        if any(len(shape) != len(shapes[0]) or shape[:-1] != shapes[0][:-1] for shape in shapes):
            raise GrainspeechError(f"The frames of the array {name!r} of {self} differ in shape: {shapes}.")
        return list(shapes[0]) if all(shape == shapes[0] for shape in shapes) else [*shapes[0][:-1], -1]

    def array_checksum(self, name: str) -> str:
        return hash_texts(*(part.streams[name].info.fingerprint for part in self.parts if name in part.streams))


def _take_as(store: Store, field: pa.Field, rows: Indices) -> pa.Array:
    if field.name not in store.index.fields:
        return pa.nulls(len(rows), field.type)
    own, values = store.index.fields[field.name], store.index.take(field.name, rows)
    if own.type == field.type and is_json(own) == is_json(field):
        return values
    if field.type == pa.string():
        return to_arrow(to_python(values, own), "json" if is_json(field) else "mixed")
    return pa.array(values.to_pylist(), field.type)
