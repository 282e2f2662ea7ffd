"""Reads the inputs once, spooling entries to disk and keeping a few numbers for each."""

import array
import json
import os
import re
import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Annotated, Any, NamedTuple

import numpy as np
import pydantic
import xxhash

from grainspeech.base.errors import BadEntryError, GrainspeechError
from grainspeech.conversion.recipe import Recipe
from grainspeech.conversion.summary import tally
from grainspeech.conversion.task import RECIPES_FILE
from grainspeech.formats.entries.entry import ArraySource, Entry, Item, Rejected, Source, Unread
from grainspeech.store.column_types import ValueType, merge_types, type_of
from grainspeech.store.index import RESERVED_COLUMNS
from grainspeech.store.layout import Table

LABELS_FILE = "labels.jsonl"
MAX_COLUMNS = 1000
SCANNED = np.dtype(
    [
        (name, "<u8")
        for name in (
            "label",  # offsets in the two spool files
            "recipe",
            "content",  # hashes: of all that decides the stored audio,
            "recording",  # of the recording,
            "container",  # of the file that holds it,
            "name",  # of the id or the name to make one from,
            "short_name",  # and of that name without its folders
            "has_id",
            "is_packed",
            "member",  # where the recording starts in its container
            "size",  # of the recording, and of the arrays
            "array_size",
            "start",  # of the segment: the bits of a float, which sort as it does
        )
    ]
)
_encode_label = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def _unreserved(name: str) -> str:
    if name.lower() in RESERVED_COLUMNS:
        raise ValueError("a corpus needs that name for itself")
    return name


SecondName = Annotated[
    str, pydantic.Field(pattern="^[A-Za-z][A-Za-z0-9_]{0,47}$"), pydantic.AfterValidator(_unreserved)
]


class SpooledColumns(NamedTuple):
    """An entry's place, id and columns, as they wait on disk until the index is written."""

    place: str
    id: str | None
    name: str
    columns: dict[str, Any]


class Scan(NamedTuple):
    """What one pass over the inputs found: a `SCANNED` record for each entry, and what was left out."""

    entries: Table
    column_types: dict[str, ValueType]
    rejected: list[tuple[int, str, str]]  # entries before it, place, cause
    notes: dict[str, int]
    unread: list[Unread]


def stop_at(place: str, cause: str) -> GrainspeechError:
    return GrainspeechError(f"{place}: {cause}. Fix it, or pass --on-error skip to leave such entries out.")


def short_name(name: str) -> str:
    return name.rpartition("/")[2] or name


def read_label(folder: Path, offset: int) -> SpooledColumns:
    with open(folder / LABELS_FILE, "rb") as file:
        file.seek(offset)
        return SpooledColumns(*json.loads(file.readline()))


def read_labels(folder: Path) -> Iterator[SpooledColumns]:
    with open(folder / LABELS_FILE, "rb") as file:
        for line in file:
            yield SpooledColumns(*json.loads(line))


def scan(items: Iterable[Item], folder: Path, skip_errors: bool) -> Scan:
    rejected = []
    unread = dict[str, Unread]()
    with open(folder / LABELS_FILE, "wb") as labels, open(folder / RECIPES_FILE, "wb") as recipes:
        spool = _Spool(labels, recipes)
        for item in items:
            if isinstance(item, Unread):
                tally(unread, item)
                continue
            if isinstance(item, Entry):
                try:
                    spool.add(item)
                    continue
                except BadEntryError as error:
                    item = Rejected(item.place, str(error))
            if not skip_errors:
                raise stop_at(*item)
            rejected.append((len(spool.numbers) // len(SCANNED.descr), *item))
    return Scan(np.frombuffer(spool.numbers, SCANNED), spool.column_types, rejected, spool.notes, list(unread.values()))


def free_column_names(columns: dict[str, Any]) -> dict[str, Any]:
    """A key that the index needs for itself is kept as `source_<key>`."""
    if RESERVED_COLUMNS.isdisjoint(columns):
        return columns
    renamed = {}
    for key, value in columns.items():
        name = key
        while name in RESERVED_COLUMNS or (name != key and name in columns):
            name = f"source_{name}"
        renamed[name] = value
    return renamed


def _free_array_names(arrays: dict[str, ArraySource], columns: dict[str, Any]) -> dict[str, ArraySource]:
    """An array's name becomes a file name, and shares an example's dict with the columns."""
    renamed: dict[str, ArraySource] = {}
    for key, value in arrays.items():
        name = re.sub(r"[^A-Za-z0-9_]", "_", key)[:48]
        while not name[:1].isalpha() or name.lower() in RESERVED_COLUMNS or name in columns or name in renamed:
            name = f"array_{name}"
        renamed[name] = value
    return renamed


def _hash(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode(errors="surrogatepass"))


class _Spool:
    """Writes each entry's columns and recipe to disk, and keeps its `SCANNED` record."""

    def __init__(self, labels: IO[bytes], recipes: IO[bytes]) -> None:
        self._labels, self._recipes = labels, recipes
        self._label_end = self._recipe_end = 0
        self._last_stat: tuple[str, int, int] = ("", 0, 0)
        self.numbers = array.array("Q")
        self.column_types: dict[str, ValueType] = {}
        self.notes: Counter[str] = Counter()
        self._array_names: set[str] = set()

    def add(self, entry: Entry) -> None:
        columns = free_column_names(entry.columns)
        types = [type_of(value) for value in columns.values()]
        try:
            label = _encode_label((entry.place, entry.id, entry.name, columns)).encode() + b"\n"
        except UnicodeEncodeError:
            raise BadEntryError("a value or a file name is not valid Unicode") from None
        arrays = _free_array_names(entry.arrays, columns)
        recipe = Recipe(entry.sources, entry.channels, entry.segment, arrays, 0 if entry.sources else entry.rate)
        line = recipe.to_line()
        sources = [*entry.sources, *(each.source for each in arrays.values())]
        stats = list(map(self._stat, sources))
        first = sources[0] if sources else Source("inline", "")
        name = entry.name if entry.id is None else entry.id
        self.numbers.extend(
            (
                self._label_end,
                self._recipe_end,
                xxhash.xxh3_64_intdigest(line + repr(stats).encode()),
                _hash(repr(recipe.recording())),
                _hash(first.path),
                _hash(name),
                _hash(short_name(name) if entry.id is None else name),
                entry.id is not None,
                first.access == "packed",
                first.start,
                sum(size for size, _ in stats[: len(entry.sources)]),
                sum(size for size, _ in stats[len(entry.sources) :]),
                int.from_bytes(struct.pack(">d", abs(entry.segment.start))),
            )
        )
        self._label_end += self._labels.write(label)
        self._recipe_end += self._recipes.write(line)
        for key, value_type in zip(columns, types, strict=True):
            self.column_types[key] = merge_types(self.column_types.get(key, "null"), value_type)
        self._array_names.update(arrays)
        for note in entry.notes:
            self.notes[note] += 1
        if len(self.column_types) + len(self._array_names) > MAX_COLUMNS:
            raise GrainspeechError(
                f"{entry.place}: the entries have more than the limit of {MAX_COLUMNS} distinct keys."
            )

    def _stat(self, source: Source) -> tuple[int, int]:
        """The size to read, and the time of the last change."""
        if source.access in ("command", "inline", "view"):  # known by their `detail`
            return source.size, 0
        if source.path != self._last_stat[0]:
            try:
                status = os.stat(source.path)
            except OSError as error:
                raise BadEntryError(f"{source.path} cannot be read ({error.strerror})") from None
            self._last_stat = source.path, status.st_size, status.st_mtime_ns
        return source.size or self._last_stat[1], self._last_stat[2]
