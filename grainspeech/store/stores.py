"""Several corpus folders, read as one. A row is a position in their concatenation."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from grainspeech.base.errors import DamageError, GrainspeechError, suggest
from grainspeech.base.fingerprints import hash_texts
from grainspeech.store.block_reader import BlockReader, CancelCheck, never_cancelled
from grainspeech.store.cache.parts import PART_ROWS
from grainspeech.store.column_tables import ColumnTable, common_fields, converted, field_of, in_order, split_by_part
from grainspeech.store.column_tables import Indices as Indices
from grainspeech.store.layout import AUDIO, RAW_TYPES, SPAN, Encoding, Table, narrow_spans
from grainspeech.store.overlays import EveryRow, ListedRows, Overlay, RowPlaces
from grainspeech.store.shards import ShardPaths
from grainspeech.store.store import Store
from grainspeech.store.stream import EXTENT

CACHED_FROM = 10_000  # examples; a pass over fewer is done in a blink
_CACHED_FROM_SECONDS = 100 * 3600
_PART_SECONDS = 100 * 3600
_FEW_ROWS = 4096


class Stores:
    """The rows of several folders in a row, with their columns, spans and blocks.

    `arrays` has every stream but the main audio, and `recordings` those that are audio, the main one too.
    """

    def __init__(self, parts: list[Store], overlays: Sequence[Mapping[str, Overlay]] = ()) -> None:
        self.parts = parts
        self.overlays = list(overlays) or [{} for _ in parts]
        self._firsts = np.cumsum([0, *map(len, parts)])
        self._fields = [
            part.fields | {name: overlay.table.columns[name] for name, overlay in added.items()}
            for part, added in zip(parts, self.overlays, strict=True)
        ]
        self.columns = {name: field for name, field in common_fields(self._fields).items() if name != AUDIO}
        self.arrays = list(dict.fromkeys(name for part in parts for name in part.streams if name != AUDIO))
        self.recordings = {name for part in parts for name, stream in part.streams.items() if stream.info.is_audio}
        self.fingerprint = hash_texts(*(part.metadata.fingerprint for part in parts))
        streams = {(part, name): stream.paths for part in parts for name, stream in part.streams.items()}
        first_shards = itertools.accumulate(map(len, streams.values()), initial=0)
        self._first_shards = dict(zip(streams, first_shards, strict=False))
        paths = ShardPaths([shards for own in streams.values() for shards in own.streams])
        self._as_stored: Stores | None = None
        self._reader = BlockReader(paths)
        self.is_remote, self.blocks_read = self._reader.is_remote, self._reader.blocks_read

    @classmethod
    def joined(cls, listed: Sequence["Stores"]) -> "Stores":
        if len(listed) == 1:
            return listed[0]
        parts = [part for stores in listed for part in stores.parts]
        return cls(parts, [added for stores in listed for added in stores.overlays])

    def places_of(self, rows: Indices | None) -> list[RowPlaces]:
        """For each folder, where its rows are among these distinct ones. None stands for all, in order."""
        starts = self._firsts[:-1].tolist()
        if rows is None:
            return [EveryRow(start) for start in starts]
        order = np.argsort(rows)
        edges = np.searchsorted(rows[order], self._firsts).tolist()
        return [
            ListedRows(rows[order[first:stop]] - start, order[first:stop])
            for start, (first, stop) in zip(starts, itertools.pairwise(edges), strict=True)
        ]

    def overlaid(self, table: ColumnTable, names: Sequence[str], places: Sequence[RowPlaces]) -> "Stores":
        """The same folders, with some columns of a table whose rows are theirs at these places."""
        overlays = [
            {**added, **dict.fromkeys(names, Overlay(table, rows))}
            for added, rows in zip(self.overlays, places, strict=True)
        ]
        return Stores(self.parts, overlays)

    @property
    def given_columns(self) -> set[str]:
        """The names of the overlays."""
        return {name for added in self.overlays for name in added}

    @property
    def without_given_columns(self) -> "Stores":
        if self.given_columns and self._as_stored is None:
            self._as_stored = Stores(self.parts)
        return self._as_stored if self._as_stored is not None else self

    @property
    def mean_seconds(self) -> float:
        return sum(part.metadata.seconds for part in self.parts) / max(len(self), 1)

    def is_worth_caching(self, examples: int) -> bool:
        """Whether a pass over so many examples is slow enough to keep its result. Long recordings have many turns."""
        return examples >= CACHED_FROM or examples * self.mean_seconds > _CACHED_FROM_SECONDS

    @property
    def part_rows(self) -> int:
        """How many examples make one part of a pass that reads their transcripts."""
        return int(np.clip(_PART_SECONDS / max(self.mean_seconds, 1), 1, PART_ROWS))

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __str__(self) -> str:
        return " + ".join(str(part.folder) for part in self.parts)

    def folder_numbers(self, rows: Indices) -> Indices:
        return np.searchsorted(self._firsts, rows, side="right") - 1

    def origins(self, rows: Indices) -> tuple[Indices, Indices]:
        """For each row, the fingerprint that its folder had when the row came, as a number, and its row there."""
        fingerprints = np.empty(len(rows), np.uint64)
        own_rows = np.empty_like(rows)
        for number, places, local_rows in split_by_part(self._firsts, rows):
            versions = self.parts[number].versions()
            numbers = np.array([int(fingerprint, 16) for fingerprint in versions.values()], np.uint64)
            fingerprints[places] = numbers[np.searchsorted(list(versions), local_rows, side="right")]
            own_rows[places] = local_rows
        return fingerprints.view(np.int64), own_rows

    def _raise_if_replaced(self, rows: Indices, stream: str) -> None:
        for number, _, _ in split_by_part(self._firsts, rows):
            self.parts[number].raise_if_replaced(stream)

    def column_checksum(self, name: str) -> str:
        checksums = (
            added[name].table.column_checksum(name) if name in added else part.column_checksums.get(name, "")
            for part, added in zip(self.parts, self.overlays, strict=True)
        )
        return hash_texts(*checksums)

    def cache_key(self, name: str) -> str:
        placed = [added[name].rows.describe() for added in self.overlays if name in added]
        return hash_texts(self.fingerprint, self.column_checksum(name), *placed)

    def column(self, name: str, rows: Indices) -> pa.Array:
        """A column's values in some rows. They are null where a folder lacks the column."""
        field = field_of(self, name)
        if name == "duration" and len(rows) < _FEW_ROWS:  # which a batch often reads, and its spans give directly
            spans = self.spans(rows)
            return pa.array(spans["frames"] / spans["rate"])
        parts = []
        positions = []
        for number, places, local_rows in split_by_part(self._firsts, rows):
            positions.append(places)
            if name not in self._fields[number]:
                parts.append(pa.nulls(len(places), field.type))
                continue
            source = self.overlays[number].get(name) or self.parts[number].index
            try:
                parts.append(converted(source.take(name, local_rows), self._fields[number][name], field))
            except DamageError:
                self._raise_if_replaced(rows, AUDIO)
                raise
        return in_order(parts, positions)

    def spans(self, rows: Indices, stream: str = AUDIO) -> Table:
        try:
            if len(self.parts) == 1 and stream in self.parts[0].streams:
                return self.parts[0].streams[stream].spans.take(rows)
            spans = np.zeros(len(rows), SPAN)
            for number, places, local_rows in split_by_part(self._firsts, rows):
                if stream in self.parts[number].streams:
                    spans[places] = self.parts[number].streams[stream].spans[local_rows]
            return spans
        except DamageError:
            self._raise_if_replaced(rows, stream)
            raise

    def _extents(self, rows: Indices, spans: Table, stream: str) -> Table:
        if len(self.parts) == 1:
            extents = self.parts[0].streams[stream].extents(spans)
            if first_shard := self._first_shards[self.parts[0], stream]:
                extents["shard"] += first_shard
            return extents
        listed = [np.zeros(0, EXTENT)]
        for number, places, _ in split_by_part(self._firsts, rows):
            if stream in (store := self.parts[number]).streams:
                extents = store.streams[stream].extents(spans[places])
                extents["span"] = places[extents["span"]]
                extents["shard"] += self._first_shards[store, stream]
                listed.append(extents)
        extents = np.concatenate(listed)
        return extents[np.argsort(extents["span"], kind="stable")]

    def read_each(
        self, rows: Indices, spans: Table, stream: str, raise_if_cancelled: CancelCheck = never_cancelled
    ) -> Iterator[NDArray[Any]]:
        """Yields each span of an array, as (frames, width) in its stored type."""
        try:
            extents = self._extents(rows, spans, stream)
            parts = self._reader.parts(extents, spans["encoding"], spans["width"], raise_if_cancelled)
            counts = np.bincount(extents["span"], minlength=len(spans)).tolist()
            for count, (_, _, length, _, _, width, encoding) in zip(counts, spans.tolist(), strict=True):
                frames = np.empty((length, width), RAW_TYPES[encoding])
                for _, done, part in itertools.islice(parts, count):
                    frames[done : done + len(part)] = part
                yield frames
        except DamageError:
            self._raise_if_replaced(rows, stream)
            raise

    def read_rows(
        self,
        rows: Indices,
        spans: Table,
        stream: str,
        target_rows: Indices | None,
        places: Indices | None,
        target: NDArray[Any],
        fill: float,
        raise_if_cancelled: CancelCheck,
        is_read_next: bool = False,
    ) -> None:
        """Puts each span at a place in a row of `target`, in order; by default at the start of a row of its own.

        The spans of one row have one encoding.
        """
        try:
            extents = self._extents(rows, spans, stream)
            encodings = spans["encoding"]
            if places is not None:
                extents["done"] += places[extents["span"]]
            if target_rows is not None:
                extents["span"] = target_rows[extents["span"]]
                encodings = np.empty(len(target), np.int32)
                encodings[target_rows] = spans["encoding"]
            is_audio = stream in self.recordings
            self._reader.read_rows(extents, encodings, target, is_audio, fill, raise_if_cancelled, is_read_next)
        except DamageError:
            self._raise_if_replaced(rows, stream)
            raise

    def payloads(self, rows: Indices, spans: Table, stream: str) -> Iterator[NDArray[np.uint8]]:
        """The blocks that hold these spans, as they are stored."""
        return self._reader.payloads(self._extents(rows, spans, stream))

    def stored_bytes(self, rows: Indices, spans: Table, stream: str) -> NDArray[Any]:
        """About how many bytes each span has, judged by its first block."""
        extents = self._extents(rows, narrow_spans(spans, np.array(0), np.minimum(spans["frames"], 1)), stream)
        first_blocks = np.bincount(extents["span"], extents["size"], len(spans))
        return first_blocks * np.maximum(spans["frames"] / np.maximum(spans["block_frames"], 1), 1)

    def has_array(self, rows: Indices, name: str) -> NDArray[np.bool_]:
        return self.spans(rows, name)["encoding"] != Encoding.ABSENT

    def require_array(self, name: str) -> None:
        if name not in self.arrays:
            known = suggest(name, self.arrays) if self.arrays else "It has none; `grainspeech features` adds some."
            raise GrainspeechError(f"{self} has no array {name!r}. {known} Open a corpus again after adding one.")
        if len({part.streams[name].info.is_audio for part in self.parts if name in part.streams}) > 1:
            raise GrainspeechError(f"{name!r} is a recording in some of {self} and an array in others. Convert again.")

    def frame_shape(self, name: str, row: int | None = None) -> list[int]:
        """The shape of a frame of a named array, in one row's folder or in all. Its last axis is -1 if that varies."""
        self.require_array(name)
        parts = self.parts if row is None else [self.parts[int(self.folder_numbers(np.array(row)))]]
        shapes = [part.streams[name].info.frame_shape or [] for part in parts if name in part.streams]
        if any(len(shape) != len(shapes[0]) or shape[:-1] != shapes[0][:-1] for shape in shapes):
            raise GrainspeechError(f"The frames of the array {name!r} of {self} differ in shape: {shapes}.")
        return list(shapes[0]) if all(shape == shapes[0] for shape in shapes) else [*shapes[0][:-1], -1]

    def array_checksum(self, name: str) -> str:
        return hash_texts(*(part.streams[name].info.fingerprint for part in self.parts if name in part.streams))
