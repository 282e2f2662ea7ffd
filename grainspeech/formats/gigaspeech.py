"""GigaSpeech's and WenetSpeech's JSON: one object whose `audios` each have a path and `segments`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from grainspeech.base.errors import BadEntryError, brief
from grainspeech.formats.entries.entry import (
    Entry,
    Item,
    ReadOptions,
    Rejected,
    Rule,
    Source,
    SourceRange,
    Unread,
    attempt,
    name_from_path,
    parse_id,
    parse_number,
)
from grainspeech.formats.entries.paths import Finder
from grainspeech.formats.parsing.json_objects import Object, read_member

_TEXT_KEYS = ("text", "text_tn", "text_raw")


def is_gigaspeech(path: Path, encoding: str | None) -> bool:
    first = next(read_member(path, encoding, "audios", only_near_start=True), (0, None))[1]
    return isinstance(first, dict) and "path" in first


def read_gigaspeech(paths: list[Path], options: ReadOptions) -> Iterator[Item]:
    for path in paths:
        finder = Finder(path, options)
        for line, audio in read_member(path, options.encoding, "audios"):
            place = f"{path}:{line}"
            try:
                if not isinstance(audio, dict) or not isinstance(segments := audio.pop("segments", None) or [], list):
                    raise BadEntryError("expected an object with a path and a list of segments")
                source = finder.source(audio.get("path")) if segments else None
            except BadEntryError as error:
                yield Rejected(place, str(error))
                continue
            if source is None:
                yield Unread("Recordings without segments, left out", 1, place)
                continue
            shared = {f"recording_{key}" if key in ("duration", "subsets") else key: audio[key] for key in audio}
            yield from (attempt(place, _entry, place, source, shared, segment) for segment in segments)


def _entry(place: str, source: Source, shared: Object, segment: Any) -> Entry:
    if not isinstance(segment, dict):
        raise BadEntryError(f"a segment is {brief(segment)}; it must be an object")
    name = parse_id(segment.pop("sid", None))
    start, end = (parse_number(key, segment.pop(key, None)) for key in ("begin_time", "end_time"))
    if start is None or end is None or not 0 <= start < end:
        raise BadEntryError(f"the segment {name} has begin_time {start} and end_time {end}")
    text = next((key for key in _TEXT_KEYS if key in segment), None)
    columns = shared | {"offset": start} | ({"text": segment.pop(text)} if text else {}) | segment
    entry = Entry(
        place, (source,), columns, name, name_from_path(shared["path"], start), SourceRange(Rule.ENDS, start, end)
    )
    entry.roles = {"audio": "path", "id": "sid", "start": "begin_time", "end": "end_time", "text": text or ""}
    return entry
