"""Adds to an entry the files that share its audio's name, in a tar or a folder: `a.txt`, `a.json`, `a.mel.npy`."""

import posixpath
import re

from grainspeech.base.errors import BadEntryError
from grainspeech.formats.entries.entry import ArraySource, Entry, Source, parse_id
from grainspeech.formats.parsing.json_objects import parse_json
from grainspeech.formats.parsing.text_files import MAX_LINE, decode_text

_COLUMNS = {"txt": "text", "lab": "text", "text": "text", "transcript": "text", "cls": "label", "spk": "speaker"}
_TEXT_SUFFIXES = {*_COLUMNS, "json", "label", "speaker", "lang", "language", "id", "index", "duration"}


def is_text_name(name: str) -> bool:
    return posixpath.splitext(name)[1][1:].lower() in _TEXT_SUFFIXES


def attach(entry: Entry, suffix: str, source: Source, content: bytes | None, encoding: str | None) -> None:
    """Adds the file `<name>.<suffix>` to an entry. What is neither text nor `.npy` is kept as bytes."""
    middle, _, extension = suffix.rpartition(".")
    extension = extension.lower()
    if extension not in _TEXT_SUFFIXES:
        if extension == "npy":
            entry.arrays[middle or "array"] = ArraySource("npy", source)
        else:
            entry.arrays[suffix] = ArraySource("bytes", source)
        return
    if content is None:
        raise BadEntryError(f"its .{suffix} file is unreadable, or larger than the limit of {MAX_LINE:,} bytes")
    text = decode_text(content, f"its .{suffix} file", encoding).strip()
    if extension == "json":
        try:
            value = parse_json(text)
        except BadEntryError as error:
            raise BadEntryError(f"its .{suffix} file holds {error}") from None
        for key, item in (value if isinstance(value, dict) and not middle else {middle or "json": value}).items():
            _add(entry, key, item)
    elif extension == "cls":
        _add(entry, middle or "label", int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else text)
    else:
        _add(entry, middle or _COLUMNS.get(extension, extension), text)


def _add(entry: Entry, name: str, value: object) -> None:
    if name == "id" and entry.id is None:
        entry.id = parse_id(value)
        return
    while entry.columns.get(name, value) != value and name in entry.columns:  # two files give it: keep both
        name = f"source_{name}"
    entry.columns[name] = value
