"""NeMo manifests, plain and tarred."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from grainspeech.base.errors import BadEntryError, GrainspeechError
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
from grainspeech.formats.nemo.tarred import TARRED_MANIFEST, TarredSet, set_folder, sharded_manifest_number
from grainspeech.formats.parsing.json_objects import Object, read_objects
from grainspeech.formats.parsing.tars import is_tar_name
from grainspeech.formats.parsing.text_files import read_lines
from grainspeech.formats.parsing.timed_transcripts import outside_regions
from grainspeech.formats.rttm import stretches_of
from grainspeech.supervisions.supervision import UNANNOTATED, names_channels, overlapping

AUDIO_KEYS = ("audio_filename", "audio_filepath", "audio_file")
_ROLES = {"audio": "audio_filepath"}
_RTTM_KEYS = ("rttm_file", "rttm_filename", "rttm_filepath")
# NeMo cuts any overrun without a word, and its manifests lean on that. Five seconds is no rounding error.
_OVERRUN = 4.995


def read_nemo(paths: list[Path], options: ReadOptions) -> Iterator[Item]:
    """`paths` are manifests, with their tar shards if those lie elsewhere."""
    tars = [path for path in paths if is_tar_name(path)]
    manifests = [path for path in paths if not is_tar_name(path)]
    if not manifests:
        raise GrainspeechError(f"{tars[0]}: NeMo shards need their manifest. Give it as an input too.")
    sets = {folder: TarredSet(folder, tars) for folder in map(set_folder, manifests)}
    for path in manifests:
        manifest = _Manifest(path, sets[set_folder(path)], bool(tars), options)
        for item in read_objects(path, options.encoding):
            yield item if isinstance(item, Rejected) else skipped_row(*item) or attempt(item[0], manifest.entry, *item)
    if tars and not any(shards.was_used() for shards in sets.values()):
        raise GrainspeechError(f"{tars[0]} was given, but no row of {manifests[0]} is in a tar. Leave it out.")


def skipped_row(place: str, row: Object) -> Unread | None:
    return Unread("Rows with a true _skipme, left out as NeMo does", 1, place) if row.get("_skipme") else None


class _Manifest:
    def __init__(self, path: Path, shards: TarredSet, has_tars: bool, options: ReadOptions) -> None:
        self._finder = Finder(path, options)
        self._shards, self._has_tars, self._encoding = shards, has_tars, options.encoding
        self._shard_id = sharded_manifest_number(path)
        self._is_tarred = path.name == TARRED_MANIFEST or self._shard_id is not None

    def entry(self, place: str, row: Object) -> Entry:
        audio = next((row[key] for key in AUDIO_KEYS if row.get(key) is not None), None)
        if audio is None or audio == []:
            raise BadEntryError(f"there is no audio_filepath; the keys are {', '.join(row) or 'none'}")
        files = audio if isinstance(audio, list) else [audio]
        sources = tuple(self._source(file, row) for file in files)
        segment = _segment(row)
        self._add_standard_columns(row)
        row.pop("duration", None)  # the measured one takes its place
        name = name_from_path(files[0], segment.start)
        entry = Entry(place, sources, row, parse_id(row.pop("id", None)), name, segment)
        entry.roles = _ROLES
        self._add_turns(entry, Path(files[0]).stem)
        self._add_unannotated(entry, Path(files[0]).stem)
        return entry

    def _add_turns(self, entry: Entry, recording: str) -> None:
        written = next(filter(None, map(entry.columns.get, _RTTM_KEYS)), None)
        if isinstance(written, str) and "supervisions" not in entry.columns:
            if path := self._finder.find(written):
                turns = stretches_of(Path(path), self._encoding, recording)
                entry.columns["supervisions"] = overlapping(turns, entry.segment.start, entry.segment.extent)
                entry.has_turns_by_channel = names_channels(turns)
            else:
                entry.notes += ("no_rttm",)  # NeMo's ASR datasets never open it, so it may well be stale

    def _add_unannotated(self, entry: Entry, recording: str) -> None:
        written = entry.columns.get("uem_filepath")
        if not written or not isinstance(written, str) or UNANNOTATED in entry.columns:
            return
        if path := self._finder.find(written):
            stretches = outside_regions(stretches_of(Path(path), self._encoding, recording, is_uem=True))
            entry.columns[UNANNOTATED] = overlapping(stretches, entry.segment.start, entry.segment.extent)
        else:
            entry.notes += ("no_uem",)

    def _source(self, written: Any, row: Object) -> Source:
        if isinstance(written, str):
            is_member = self._is_tarred and "/" not in written
            may_be_member = self._has_tars or ("shard_id" in row and self._shards.tars)
            if is_member or (may_be_member and not self._finder.find(written)):
                return self._shards.find(written, row.get("shard_id", self._shard_id))
        return self._finder.source(written)

    def _add_standard_columns(self, row: Object) -> None:
        """Fills `text` and `label` from NeMo's other spellings. No given value is replaced."""
        if "text" not in row and row.get("text_filepath"):
            path = Path(self._finder.require(row["text_filepath"], "text file"))
            row["text"] = " ".join(line.strip() for _, line in read_lines(path, self._encoding))
        for column, key in (("text", "normalized_text"), ("label", "command"), ("label", "target")):
            if key in row:
                row.setdefault(column, row[key])


def _segment(row: Object) -> SourceRange:
    offset = parse_number("offset", row.get("offset"))
    duration = parse_number("duration", row.get("duration"))
    if "offset" in row:
        row["offset"] = offset
    extent = duration if duration is not None and duration > 0 else None
    if offset is None:
        return SourceRange(Rule.DECLARED, 0.0, extent, math.inf)
    return SourceRange(Rule.FLOOR, max(offset, 0.0), extent, _OVERRUN)
