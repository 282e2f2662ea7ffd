"""Lhotse Shar: shards of cuts, each with a tar or a JSONL file for every field."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from grainspeech.base.errors import BadEntryError, GrainspeechError
from grainspeech.formats.entries.entry import ArraySource, Entry, Item, ReadOptions, Rejected, attempt
from grainspeech.formats.entries.paths import Finder
from grainspeech.formats.lhotse.cuts import CutReader
from grainspeech.formats.parsing.json_objects import Object, parse_json, read_objects
from grainspeech.formats.parsing.tars import Member, list_tar

_CUTS = re.compile(r"cuts(\.\d+)?\.jsonl\.gz")
_FIELD = re.compile(r"([^.]+)(\.\d+)?\.(tar|jsonl\.gz)")
_ARRAY_FORMATS = {"npy": "npy", "llc": "lilcom"}


def _fields(folder: Path) -> dict[str, dict[str, Path]]:
    """Each field's files, by shard number."""
    fields: dict[str, dict[str, Path]] = {}
    for path in sorted(folder.iterdir()):
        if match := _FIELD.fullmatch(path.name):
            fields.setdefault(match[1], {})[match[2] or ""] = path
    return fields


def is_shar(path: Path) -> bool:
    """A Shar folder, or one of its cuts files."""
    if not path.is_dir() and not _CUTS.fullmatch(path.name):
        return False
    fields = _fields(path if path.is_dir() else path.parent)
    has_tars = any(file.suffix == ".tar" for files in fields.values() for file in files.values())
    return "cuts" in fields and has_tars


def read_shar(paths: list[Path], options: ReadOptions) -> Iterator[Item]:
    for path in paths:
        fields = _fields(path if path.is_dir() else path.parent)
        numbers = sorted({number for files in fields.values() for number in files})
        numbers = [number for number in numbers if path.is_dir() or path.name == f"cuts{number}.jsonl.gz"]
        if "cuts" not in fields or not numbers:
            raise GrainspeechError(f"{path} is not a Shar folder or one of its cuts files.")
        for name, files in fields.items():
            if missing := [number for number in numbers if number not in files]:
                raise GrainspeechError(f"{path}: the shard {name}{missing[0]} is missing.")
        for number in numbers:
            yield from _read_shard({name: files[number] for name, files in fields.items()}, options)


def _read_shard(files: dict[str, Path], options: ReadOptions) -> Iterator[Item]:
    cuts = files.pop("cuts")
    reader = CutReader(Finder(cuts, options, cwd_first=True), options)
    fields = {name: _FieldShard(path, options) for name, path in files.items()}
    for item in read_objects(cuts, options.encoding):
        yield item if isinstance(item, Rejected) else attempt(item[0], _entry, *item, fields, reader)


class _FieldShard:
    """One shard of one field, by cut id: members by their extension, or a JSON line."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.is_tar, self._path, self._damage = path.suffix == ".tar", path, None
        self._items: dict[str, Any] = {}
        if self.is_tar:
            members, self._damage = list_tar(path, lambda name: name.endswith(".json"))
            for name, member in members:
                key, _, extension = name.rpartition(".")
                self._items.setdefault(key, {})[extension] = member
        else:
            rows = [item[1] for item in read_objects(path, options.encoding) if not isinstance(item, Rejected)]
            self._items = {posixpath.normpath(str(row.get("cut_id"))): row for row in rows}

    def __getitem__(self, cut_id: Any) -> Any:
        if (item := self._items.get(posixpath.normpath(str(cut_id)))) is None:
            raise BadEntryError(
                f"{self._path} has nothing for cut {cut_id!r}" + (f": {self._damage}" if self._damage else "")
            )
        return item


def _entry(place: str, cut: Object, fields: dict[str, _FieldShard], reader: CutReader) -> Entry:
    audio, arrays = None, {}
    custom = cut["custom"] = dict(cut["custom"]) if isinstance(cut.get("custom"), dict) else {}
    for name, field in fields.items():
        item = field[cut.get("id")]
        if not field.is_tar:
            custom |= {name: item[name]} if name in item else {}
            continue
        data = [
            (extension, member) for extension, member in item.items() if extension not in ("json", "nodata", "nometa")
        ]
        if not data:
            (cut if name in ("recording", "features") else custom).pop(name, None)
        elif name == "recording":
            audio = data[0][1].source
        else:
            arrays[name] = _array(*data[0], item.get("json"))
    return reader.entry(place, cut, audio, arrays)


def _array(extension: str, data: Member, manifest: Member | None) -> ArraySource:
    about = parse_json(manifest.content.decode(errors="replace")) if manifest and manifest.content else {}
    about = about if isinstance(about, dict) else {}
    shift = about.get("frame_shift")
    axis = about.get("temporal_dim")
    rate = 1 / shift if isinstance(shift, int | float) and shift > 0 else 0.0
    return ArraySource(
        _ARRAY_FORMATS.get(extension, "framed recording"), data.source, rate, axis if isinstance(axis, int) else 0
    )
