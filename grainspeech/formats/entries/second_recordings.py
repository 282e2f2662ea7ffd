"""Adds to the entries of any format the second recordings that one of their columns names."""

import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from grainspeech.base.errors import GrainspeechError, suggest
from grainspeech.formats.entries.column_meanings import FILE_NAME, SYNONYMS, without_placeholder
from grainspeech.formats.entries.entry import Entry, Item, ReadOptions, attempt, name_from_path
from grainspeech.formats.entries.paths import AUDIO_SUFFIXES, Finder

_SUFFIXES = (*AUDIO_SUFFIXES, *map(str.upper, AUDIO_SUFFIXES))


def with_streams(items: Iterator[Item], options: ReadOptions) -> Iterator[Item]:
    """Adds the recordings of `options.streams`, and notes the columns of audio paths that are left as text."""

    @functools.lru_cache(16)
    def finder_of(manifest: str) -> Finder:
        return Finder(Path(manifest), options)

    keys = set[str]()
    for item in items:
        if isinstance(item, Entry):
            if options.streams:
                keys.update(item.columns, item.arrays)
            item = attempt(item.place, _add_streams, item, options, finder_of)
        yield item
    for name, column in options.streams.items():
        if keys and column not in keys:
            raise GrainspeechError(f"--stream {name}={column} names no column. {suggest(column, keys)}")


def _add_streams(entry: Entry, options: ReadOptions, finder_of: Callable[[str], Finder]) -> Entry:
    known = [entry.columns.get(column) for column in options.streams.values()]
    for column, value in entry.columns.items():
        if isinstance(value, str) and value.endswith(_SUFFIXES) and value not in known:
            known.append(value)  # a reader may give one column under two names
            if not _is_stored(entry, column, value):
                entry.notes += (f"Entries whose column {column!r} names audio that was not stored (see --stream)",)
    recordings = {}
    for name, column in options.streams.items():
        if column in entry.arrays and entry.arrays[column].is_recording:
            recordings[name] = entry.arrays[column]
        elif (written := entry.columns.get(column)) not in (None, ""):
            finder = finder_of(entry.place.rpartition(":")[0])
            recordings[name] = entry.recording_beside(finder.source(without_placeholder(written)))
        else:
            entry.notes += (f"Entries with no {column!r}, stored without the recording {name!r}",)
    for name, column in options.streams.items():
        if name in recordings:
            entry.arrays.pop(column, None)
        if name in entry.columns:  # an example's dict has one place for each name
            entry.columns[f"{name}_path" if name == column else f"source_{name}"] = entry.columns.pop(name)
    entry.arrays |= recordings
    return entry


def _is_stored(entry: Entry, column: str, written: str) -> bool:
    """Whether the path is that of the main audio, or says where embedded audio came from."""
    stem = name_from_path(written)
    if entry.name.partition("@")[0] == stem or column.removesuffix("_path").removesuffix(FILE_NAME) in entry.arrays:
        return True
    if entry.sources and entry.sources[0].access == "file":
        tail = os.path.normpath(without_placeholder(written).replace("\\", "/")).lstrip("./")
        return entry.sources[0].path.endswith(f"/{tail}")
    return column.lower() in SYNONYMS["audio"] or os.path.basename(stem) == os.path.basename(entry.name)
