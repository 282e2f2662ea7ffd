"""Kaldi and ESPnet data directories, and the loose `wav.scp` and `text` files of FunASR and WeNet."""

import bisect
import math
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from grainspeech.base.errors import BadEntryError, GrainspeechError
from grainspeech.formats.entries.entry import (
    ArraySource,
    Entry,
    Item,
    ReadOptions,
    Rejected,
    Rule,
    Source,
    SourceRange,
    attempt,
    command_source,
    parse_number,
)
from grainspeech.formats.entries.paths import Finder, is_audio_name
from grainspeech.formats.parsing.kaldi_archives import array_at, audio_at
from grainspeech.formats.parsing.text_files import read_lines

_TABLES = re.compile(r"wav\.scp|feats\.scp|vad\.scp|segments|text([._]\w+)?|(utt|spk)2\w+")
_RECORDINGS = re.compile(r"(spk|noise|dereverb)\d+\.scp")  # ESPnet's, for enhancement and separation
_LEFT_OVERS = re.compile(r"spk2utt|.*[._](bak|old|orig|tmp)")
_ARRAYS = {"feats.scp": "features", "vad.scp": "vad"}
_COLUMNS = {"utt2spk": "speaker", "text.txt": "text", "utt2dur": "source_duration", "utt2lang": "language"}
_NUMERIC = ("utt2dur", "utt2num_frames", "utt2num_samples")
_IN_ARCHIVE = re.compile(r"(.+):(\d{1,18})")


def is_kaldi_folder(path: Path) -> bool:
    return (path / "wav.scp").is_file() or (path / "feats.scp").is_file()


class KeyedTable:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        self.rows: dict[str, tuple[int, str]] = {}
        self.repeats: dict[str, int] = {}
        for number, line in read_lines(path, encoding):
            key, *value = line.strip().split(maxsplit=1) or [""]
            if key in self.rows:
                self.repeats.setdefault(key, number)
            else:
                self.rows[key] = number, "".join(value)

    def __getitem__(self, key: str) -> str:
        if key not in self.rows:
            raise BadEntryError(f"{self.path} has no line for {key!r}")
        if key in self.repeats:
            raise BadEntryError(f"{self.path} has {key!r} twice, on lines {self.rows[key][0]} and {self.repeats[key]}")
        return self.rows[key][1]


def read_kaldi(paths: list[Path], options: ReadOptions) -> Iterator[Item]:
    """Each of `paths` is a directory or a `.scp`; any other file is a further table for the one before."""
    groups: list[list[Path]] = []
    for path in paths:
        if path.is_dir() or path.suffix == ".scp" or not groups:
            groups.append([])
        groups[-1].append(path)
    for main, *extras in groups:
        yield from _Directory(_find_tables(main, extras, options.streams.values()), options).items()


def _is_recordings(table: str, streams: Collection[str]) -> bool:
    is_asked_for = table.endswith(".scp") and table != "wav.scp" and (table in streams or table[:-4] in streams)
    return is_asked_for or bool(_RECORDINGS.fullmatch(table))


def _find_tables(main: Path, extras: list[Path], streams: Collection[str]) -> dict[str, Path]:
    """By Kaldi's names. `train_wav.scp` goes with `train_text.txt` and `train_emo.txt`."""
    folder = main if main.is_dir() else main.parent
    is_standard = main.is_dir() or main.name.endswith(("wav.scp", "feats.scp"))
    prefix = "" if main.is_dir() else main.name.removesuffix("wav.scp").removesuffix("feats.scp")
    siblings = (path.name.removesuffix("wav.scp") for path in folder.glob("*wav.scp"))
    longer = tuple(other for other in siblings if len(other) > len(prefix))  # `train_small_` beside `train_`
    tables = {} if is_standard else {"wav.scp": main}
    for path in sorted(folder.iterdir()) if is_standard else ():
        name = path.name.removeprefix(prefix)
        is_table = _TABLES.fullmatch(name) or (prefix and name.endswith(".txt")) or _is_recordings(name, streams)
        is_other_set = path.name.startswith(longer)
        if (
            path.name.startswith(prefix)
            and not is_other_set
            and is_table
            and not _LEFT_OVERS.fullmatch(name)
            and path.is_file()
        ):
            tables[name] = path
    for path in extras:
        if not any(map(path.samefile, tables.values())):
            tables["text" if "text" in path.name and not {"text", "text.txt"} & set(tables) else path.name] = path
    if "wav.scp" not in tables and "feats.scp" not in tables:
        raise GrainspeechError(f"{main} has neither wav.scp nor feats.scp, so it does not say where its audio is.")
    return tables


class _Directory:
    def __init__(self, paths: dict[str, Path], options: ReadOptions) -> None:
        self._options = options
        self._tables = {name: KeyedTable(path, options.encoding) for name, path in paths.items()}
        self._audio = self._tables.pop("wav.scp", None)
        self._segments = self._tables.pop("segments", None)
        names = [name for name in self._tables if _is_recordings(name, options.streams.values())]
        self._recordings = {name: self._tables.pop(name) for name in names}
        self._leader = self._segments or self._audio or self._tables["feats.scp"]
        self._finder = Finder(self._leader.path, options, cwd_first=True)
        self._frame_rate = self._read_frame_rate()
        self._offsets: dict[str, list[int]] = defaultdict(list)
        for table in filter(None, [self._audio, *self._recordings.values()]):
            for _, value in table.rows.values():
                if match := _IN_ARCHIVE.fullmatch(value):
                    bisect.insort(self._offsets[match[1]], int(match[2]))

    def _read_frame_rate(self) -> float:
        path = self._leader.path.with_name("frame_shift")
        try:
            return 1 / float(next(read_lines(path, self._options.encoding))[1]) if path.exists() else 100.0
        except (ValueError, ZeroDivisionError, StopIteration):
            raise GrainspeechError(f"{path} must hold one number: the seconds from frame to frame.") from None

    def items(self) -> Iterator[Item]:
        for key, (number, _) in self._leader.rows.items():
            place = f"{self._leader.path}:{number}"
            yield attempt(place, self._entry, place, key)
        reported = set()
        for name, table in self._tables.items():
            for key, (number, _) in () if name.startswith("spk2") else table.rows.items():
                if key not in self._leader.rows and key not in reported:
                    reported.add(key)
                    yield Rejected(f"{table.path}:{number}", f"{self._leader.path} has no line for {key!r}")

    def _entry(self, place: str, key: str) -> Entry:
        entry = Entry(place, (), {}, key, segment=SourceRange(Rule.ENDS))
        recording = self._apply_segment(entry, self._segments[key]) if self._segments else key
        if self._audio:
            entry.sources = self._channels(self._audio[recording])
        for name, table in self._tables.items():
            if name in _ARRAYS:
                entry.arrays[_ARRAYS[name]] = array_at(table[key], self._finder, self._frame_rate)
            elif not name.startswith("spk2"):
                column = _COLUMNS.get(name) or name.removeprefix("utt2").removesuffix(".txt")
                entry.columns[column] = parse_number(name, table[key]) if name in _NUMERIC else table[key]
        for name, table in self._tables.items():
            if name.startswith("spk2") and entry.columns.get("speaker") in table.rows:
                entry.columns.setdefault(name.removeprefix("spk2"), table[entry.columns["speaker"]])
        for name, table in self._recordings.items():
            self._add_recording(entry, name, table, recording)
        return entry

    def _add_recording(self, entry: Entry, name: str, table: KeyedTable, recording: str) -> None:
        """A table is keyed as `wav.scp` is, or else holds files that are already cut."""
        asked_as = {name, name[:-4]} & set(self._options.streams.values())
        try:
            second = entry.recording_beside(
                self._source(table[recording if recording in table.rows else entry.id or ""])
            )
        except BadEntryError:
            if asked_as:
                raise
            entry.notes += (f"Entries stored without {name}, whose line or file was not found or is a command",)
            return
        entry.arrays[min(asked_as, default=name[:-4])] = (
            second if recording in table.rows else ArraySource("recording", second.source)
        )

    def _apply_segment(self, entry: Entry, line: str) -> str:
        fields = line.split()
        if len(fields) not in (3, 4) or not all(map(str.isdecimal, fields[3:])):
            raise BadEntryError(
                "a segment is an utterance, a recording, a start, an end, and optionally a channel number"
            )
        start = parse_number("the start", fields[1]) or 0.0
        end = parse_number("the end", fields[2]) or 0.0
        if start < 0 or (end != -1 and end <= start):
            raise BadEntryError(f"the segment starts at {start:g} s and ends at {end:g} s")
        # Kaldi recipes write ends far past the audio to mean "to the end". They are cut, and counted.
        entry.segment = SourceRange(Rule.ENDS, start, None if end == -1 else end, math.inf)
        entry.channels = tuple(int(field[:9]) for field in fields[3:]) or None
        entry.columns |= {"recording_id": fields[0], "offset": start}
        return fields[0]

    def _channels(self, value: str) -> tuple[Source, ...]:
        """ESPnet lists a file for each channel on one line."""
        files = value.split()
        is_list = len(files) > 1 and all(map(is_audio_name, files)) and not self._finder.find(value)
        return tuple(map(self._source, files if is_list else [value]))

    def _source(self, value: str) -> Source:
        if value.endswith("|"):
            return command_source(value[:-1].strip(), self._options)
        if (match := _IN_ARCHIVE.fullmatch(value)) and not self._finder.find(value):
            path = self._finder.require(match[1], "archive")
            start = int(match[2])
            offsets = self._offsets[match[1]]
            following = bisect.bisect_right(offsets, start)
            return audio_at(path, start, offsets[following] if following < len(offsets) else os.path.getsize(path))
        return self._finder.source(value)
