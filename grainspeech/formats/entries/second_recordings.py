"""Adds to the entries of any format the second recordings that one of their columns names, or a parallel folder."""

import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from grainspeech.base.errors import BadEntryError, GrainspeechError, suggest
from grainspeech.formats.entries.column_meanings import FILE_NAME, SYNONYMS, without_placeholder
from grainspeech.formats.entries.entry import Entry, Item, ReadOptions, Source, Unread, attempt, name_from_path
from grainspeech.formats.entries.paths import AUDIO_SUFFIXES, Finder, is_audio_name, walk_names

_SUFFIXES = (*AUDIO_SUFFIXES, *map(str.upper, AUDIO_SUFFIXES))


class _ParallelFolder:
    """A folder that has a second recording for each file of the input, at the same path within it."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._is_used = dict.fromkeys(filter(is_audio_name, walk_names(root)), False)

    def source(self, entry: Entry) -> Source:
        name = entry.columns["path"]
        if name == entry.place:  # an input of its own, and so not within any folder
            name = os.path.basename(name)
        if name not in self._is_used:
            raise BadEntryError(f"{self._root} has no {name}; --stream takes a folder that is laid out as the input is")
        self._is_used[name] = True
        return Source("file", os.path.abspath(os.path.join(self._root, name)))

    def unread(self) -> Iterator[Unread]:
        if left := [name for name, is_used in self._is_used.items() if not is_used]:
            yield Unread(f"Files of {self._root} that the input lacks", len(left), os.path.join(self._root, left[0]))


def with_streams(items: Iterator[Item], options: ReadOptions, is_from_folders: bool) -> Iterator[Item]:
    """Adds the recordings of `options.streams`, and notes the columns of audio paths that are left as text."""
    folders = {
        given: _ParallelFolder(given) for given in options.streams.values() if is_from_folders and os.path.isdir(given)
    }

    @functools.lru_cache(16)
    def finder_of(manifest: str) -> Finder:
        return Finder(Path(manifest), options)

    keys = set[str]()
    for item in items:
        if isinstance(item, Entry):
            if options.streams:
                keys.update(item.columns, item.arrays)
            item = attempt(item.place, _add_streams, item, options, finder_of, folders)
        yield item
    for folder in folders.values():
        yield from folder.unread()
    for name, column in options.streams.items():
        if keys and column not in keys and column not in folders:
            hint = "A parallel folder goes with a folder of audio." if os.path.isdir(column) else suggest(column, keys)
            missing = "no column, and no local folder" if is_from_folders else "no column"
            raise GrainspeechError(f"--stream {name}={column} names {missing}. {hint}")


def _add_streams(
    entry: Entry, options: ReadOptions, finder_of: Callable[[str], Finder], folders: dict[str, _ParallelFolder]
) -> Entry:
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
        elif column in folders:
            recordings[name] = entry.recording_beside(folders[column].source(entry))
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
