"""JSON manifests other than NeMo's and Lhotse's: FunASR, WeNet, SpeechBrain, or any with a path column."""

import dataclasses
import functools
import re
from collections.abc import Iterator
from pathlib import Path

from grainspeech.base.errors import BadEntryError
from grainspeech.formats.entries.column_meanings import ColumnMap, meaning_of_stop
from grainspeech.formats.entries.entry import Entry, Item, ReadOptions, Rejected, Rule, SourceRange, attempt
from grainspeech.formats.entries.paths import Finder
from grainspeech.formats.nemo.manifests import skipped_row
from grainspeech.formats.parsing.json_objects import Object, read_objects

_SPEECH = re.compile(r"<\|startofspeech\|>!(.*?)<\|endofspeech\|>")


def read_json(paths: list[Path], options: ReadOptions) -> Iterator[Item]:
    @functools.lru_cache(64)
    def column_map(names: tuple[str, ...], unit: str | None = None) -> ColumnMap:
        is_funasr = "source" in names and "target" in names
        known = {"audio": "source", "text": "target"} if is_funasr else {}
        known |= {"end": "stop", "stop": ""} if unit == "seconds" else {}
        known |= {"stop": "stop"} if unit == "samples" and "stop" in names else {}
        if "audio_filepath" in names:  # NeMo's, read here for --column; only its own keys select audio
            known |= {"start": "offset" if "offset" in names else "", "end": "", "stop": ""}
        # A key may be absent from some lines; only the audio must be in each.
        given = {ours: theirs if theirs in names or ours == "audio" else "" for ours, theirs in options.columns.items()}
        return ColumnMap(names, known | given)

    @functools.cache
    def stops_in_seconds(path: Path) -> bool:
        rows = (item[1] for item in read_objects(path, options.encoding) if not isinstance(item, Rejected))
        bounds = ((row.get("start") or 0, row["stop"] or 0) for row in rows if "stop" in row)
        return "end" in meaning_of_stop(path, bounds, zero_starts_cut=True)

    def entry(place: str, row: Object, path: Path, finder: Finder) -> Entry:
        row = _unpack_chat(row) if "messages" in row and "source" not in row else row
        columns = column_map(tuple(row))
        if columns.theirs.get("stop") == "stop" and "end" not in columns.theirs and "stop" not in options.columns:
            columns = column_map(tuple(row), "seconds" if stops_in_seconds(path) else None)
        written = columns.get(row, "audio")
        if isinstance(written, dict) and "file" in written:  # SpeechBrain's {"file", "start", "stop"}
            row = {
                **row,
                **{key: written[key] for key in written if key != "file"},
                columns.theirs["audio"]: written["file"],
            }
            columns = column_map(tuple(row), "samples")
            if isinstance(start := written.get("start"), int) and columns.get(row, "stop") is None:
                return dataclasses.replace(
                    columns.file_entry(place, row, finder), segment=SourceRange(Rule.SAMPLES, start)
                )
        return columns.file_entry(place, row, finder)

    for path in paths:
        finder = Finder(path, options)
        for item in read_objects(path, options.encoding):
            yield (
                item
                if isinstance(item, Rejected)
                else skipped_row(*item) or attempt(item[0], entry, *item, path, finder)
            )


def _unpack_chat(row: Object) -> Object:
    """FunASR's chat form: the path is in the user's turn, and the transcript is the assistant's."""
    turns = [turn for turn in row["messages"] if isinstance(turn, dict)] if isinstance(row["messages"], list) else []
    paths = [path for turn in turns for path in _SPEECH.findall(str(turn.get("content")))]
    if len(paths) != 1:
        raise BadEntryError(f"its messages name {len(paths)} recordings, and an example holds one")
    answers = [turn.get("content") for turn in turns if turn.get("role") == "assistant"]
    return {**row, "source": paths[0], "target": answers[-1] if answers else None}
