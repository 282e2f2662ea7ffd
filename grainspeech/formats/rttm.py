"""RTTM speaker turns: one example for each recording, with its turns as supervisions. A UEM says what is annotated."""

import functools
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from grainspeech.base.errors import BadEntryError
from grainspeech.formats.entries.entry import Entry, Item, ReadOptions, Rejected, Source, attempt, parse_number
from grainspeech.formats.entries.paths import is_audio_name, walk_files
from grainspeech.formats.parsing.text_files import read_lines
from grainspeech.formats.parsing.timed_transcripts import counted_from_zero, nist_channel, outside_regions, uem_region
from grainspeech.supervisions.supervision import SUPERVISIONS, UNANNOTATED, Supervision, names_channels

_OTHER_TYPES = {
    *("SPKR-INFO", "SEGMENT", "NOSCORE", "NO_RT_METADATA", "LEXEME", "NON-LEX", "NON-SPEECH", "FILLER", "EDIT"),
    *("IP", "SU", "CB", "A/P"),
}


def is_rttm_line(line: str) -> bool:
    return line.startswith(";;") or line.split()[0] in ("SPEAKER", *_OTHER_TYPES)


def _read_turns(path: Path, encoding: str | None) -> Iterator[tuple[str, Supervision] | Rejected]:
    for number, line in read_lines(path, encoding):
        fields = line.split()
        place = f"{path}:{number}"
        if line.lstrip().startswith((";", "#")) or fields[0] in _OTHER_TYPES:
            continue
        try:
            if fields[0] != "SPEAKER" or not 8 <= len(fields) <= 10:
                raise BadEntryError(
                    "expected SPEAKER, recording, channel, start, duration, two <NA>, speaker, and up to two more"
                )
            start = parse_number("the start", fields[3]) or 0.0
            duration = parse_number("the duration", fields[4]) or 0.0
            if start < 0 or duration < 0:
                raise BadEntryError(f"the turn starts at {start:g} s and lasts {duration:g} s")
        except BadEntryError as error:
            yield Rejected(place, str(error))
            continue
        channel = nist_channel(fields[2])
        yield place, Supervision(start, duration, speaker=fields[7], channel=channel, recording_id=fields[1])


def _is_uem(path: Path) -> bool:
    return path.suffix.lower() == ".uem"


def _read_regions(path: Path, encoding: str | None) -> Iterator[tuple[str, Supervision] | Rejected]:
    for number, line in read_lines(path, encoding):
        try:
            if not line.lstrip().startswith((";", "#")):
                yield f"{path}:{number}", uem_region(line)
        except BadEntryError as error:
            yield Rejected(f"{path}:{number}", str(error))


def _read_file(path: Path, encoding: str | None, is_uem: bool) -> Iterator[tuple[str, Supervision] | Rejected]:
    """Each turn of an RTTM file or each region of a UEM file, with its place."""
    places = []
    stretches = []
    for item in (_read_regions if is_uem else _read_turns)(path, encoding):
        if isinstance(item, Rejected):
            yield item
        else:
            places.append(item[0])
            stretches.append(item[1])
    yield from zip(places, counted_from_zero(stretches), strict=True)


@functools.lru_cache(8)  # many lines of a manifest may name one file
def _read_whole(path: Path, changed: int, encoding: str | None, is_uem: bool) -> dict[str, list[Supervision]]:
    stretches = defaultdict(list)
    for item in _read_file(path, encoding, is_uem):
        if isinstance(item, Rejected):
            raise BadEntryError(f"{item.place}: {item.cause}")
        stretches[item[1].recording_id].append(item[1])
    return dict(stretches)


def by_recording(path: Path, encoding: str | None, is_uem: bool = False) -> dict[str, list[Supervision]]:
    """An RTTM file's turns, or a UEM file's regions. They are not to be changed."""
    return _read_whole(path.absolute(), path.stat().st_mtime_ns, encoding, is_uem)


def stretches_of(path: Path, encoding: str | None, recording: str, is_uem: bool = False) -> list[Supervision]:
    """Those in a file that goes with one recording. If it holds several, the name decides."""
    listed = by_recording(path, encoding, is_uem)
    if len(listed) > 1 and recording not in listed:
        raise BadEntryError(f"{path} describes {len(listed)} recordings, and {recording!r} is not one of them")
    return list(listed.get(recording) or next(iter(listed.values()), []))


def read_rttm(paths: list[Path], options: ReadOptions) -> Iterator[Item]:
    """`paths` are RTTM files, and optionally UEM files and the audio files or folders that they describe."""
    places = [path for path in paths if path.is_dir() or is_audio_name(path.name)]
    files = [path for path in paths if path not in places]
    in_folders = [file for place in places if place.is_dir() for file in walk_files(place)]
    uem_files = [file for file in files if _is_uem(file)]
    files = [file for file in files if not _is_uem(file)] or [file for file in in_folders if file.suffix == ".rttm"]
    if not uem_files:  # then those that lie with the audio or beside an RTTM file
        beside = [file for folder in dict.fromkeys(file.parent for file in files) for file in sorted(folder.iterdir())]
        uem_files = list(dict.fromkeys(file.absolute() for file in (*in_folders, *beside) if _is_uem(file)))
    places += [options.audio_root] if options.audio_root else []
    audio: dict[str, dict[str, None]] = defaultdict(dict)
    for place in places or dict.fromkeys(file.parent for file in files):
        for file in walk_files(place) if place.is_dir() else [place]:
            for key in (file.stem, f"{file.name.partition('.')[0]}.") if is_audio_name(file.name) else ():
                audio[key][os.path.abspath(file)] = None
    recordings: dict[str, tuple[str, list[Supervision]]] = {}
    for file in files:
        for item in _read_file(file, options.encoding, is_uem=False):
            if isinstance(item, Rejected):
                yield item
            else:
                recordings.setdefault(item[1].recording_id, (item[0], []))[1].append(item[1])
    regions: dict[str, list[Supervision]] = defaultdict(list)
    for file in uem_files:
        for item in _read_file(file, options.encoding, is_uem=True):
            if isinstance(item, Rejected):
                yield item
            else:
                regions[item[1].recording_id].append(item[1])
    has_channels = any(names_channels(turns) for _, turns in recordings.values())
    for name, (first_line, turns) in recordings.items():
        # AMI's ES2011a is in ES2011a.Mix-Headset.wav.
        entry = attempt(first_line, _entry, first_line, name, list(audio.get(name) or audio[f"{name}."]), turns)
        if isinstance(entry, Entry):
            entry.has_turns_by_channel = has_channels
        if isinstance(entry, Entry) and name in regions:
            entry.columns[UNANNOTATED] = outside_regions(regions[name])
        elif isinstance(entry, Entry) and uem_files:
            entry.notes += ("Recordings that no UEM file names, stored as if all were annotated",)
        yield entry


def _entry(place: str, name: str, files: list[str], turns: list[Supervision]) -> Entry:
    if not files:
        raise BadEntryError(f"no audio file is named {name}; give its folder as an input too, or as --audio-root")
    if len(files) > 1:
        raise BadEntryError(f"{name} could be {files[0]} or {files[1]}; give only the right files as inputs")
    return Entry(place, (Source("file", files[0]),), {"recording_id": name, SUPERVISIONS: turns}, name)
