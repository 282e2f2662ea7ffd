"""Decides which column of a table is the audio, the text or a time, and makes an entry of each row.

It parses no file. The rows come from the CSV, JSON and Parquet formats.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from grainspeech.base.errors import BadEntryError, GrainspeechError, brief
from grainspeech.formats.entries.entry import Entry, Rule, Source, SourceRange, name_from_path, parse_id, parse_number
from grainspeech.formats.entries.guesses import Guess, repeated, show_values
from grainspeech.formats.entries.paths import Finder, is_audio_name

# Our name for a column, and what others call it, likeliest first.
SYNONYMS = {
    "audio": (
        *("audio_filepath", "audio_filename", "wav", "audio", "audio_file", "audio_path", "path", "file_name"),
        *("filename", "filepath", "file_path", "wav_filename", "wav_path", "file", "source"),
    ),
    "id": ("id", "key", "utt_id", "uttid", "utterance_id"),
    "text": ("text", "sentence", "transcript", "transcription", "txt", "wrd", "words", "tgt_text"),
    "speaker": ("speaker", "client_id", "spk_id", "speaker_id", "speaker_name", "spk"),
    "label": ("label", "category"),
    "start": ("start", "offset", "start_time"),
    "end": ("end", "end_time"),
    "stop": ("stop",),  # SpeechBrain's, in samples
    "duration": ("duration",),
}
KNOWN_NAMES = frozenset(name for names in SYNONYMS.values() for name in names)
FILE_NAME = "_file_name"  # ends the name of a column of paths, in Hugging Face's metadata
_ROLES = ("audio", "id", "start", "end", "stop", "duration")
_SHORTEST_IN_SAMPLES = 100
STOP_IS_SAMPLES = repeated("--column", "stop=stop")
STOP_IS_SECONDS = repeated("--column", "end=stop")
_PLACEHOLDER = re.compile(r"^(\$\w+|\$?\{\w+\})/")  # SpeechBrain's `{data_root}/`


def without_placeholder(written: Any) -> Any:
    return _PLACEHOLDER.sub("", written) if isinstance(written, str) else written


def column_guess(ours: str, names: list[str], example: str) -> Guess:
    """The guess that the first of these columns has this meaning, and none of the others."""
    others = tuple((f"it is {name!r}", ("--column", f"{ours}={name}")) for name in names[1:])
    return Guess(f"the {ours} is the column {names[0]!r}", example, ("--column", f"{ours}={names[0]}"), others)


class ColumnMap:
    """`given` maps our names to theirs, and overrides the guesses. An empty name turns a guess off."""

    def __init__(self, names: Iterable[str], given: Mapping[str, str]) -> None:
        self.names = list(names)
        spelled = {name.lower(): name for name in reversed(self.names)} | {name: name for name in self.names}
        self._files = [name for name in self.names if name.endswith(FILE_NAME)]
        fitting = {ours: [spelled[name] for name in names if name in spelled] for ours, names in SYNONYMS.items()}
        fitting["audio"] = fitting["audio"] or sorted(self._files, key=lambda name: not name.startswith("audio"))
        self.theirs = {ours: names[0] for ours, names in fitting.items() if names}
        self._rivals = {  # the other columns that fit, where neither the user nor our own name has decided
            ours: names[1:]
            for ours, names in fitting.items()
            if len(names) > 1 and ours not in given and names[0].lower() != ours
        }
        self._is_stop_given = "stop" in given
        for ours, theirs in given.items():
            self.theirs.pop(ours, None)
            if theirs:
                if (name := spelled.get(theirs, spelled.get(theirs.lower()))) is None:
                    raise BadEntryError(f"--column {ours}={theirs} names no column; the columns are {self._listed()}")
                self.theirs[ours] = name
        if given.get("stop") and "end" not in given:
            self.theirs.pop("end", None)

    def _listed(self) -> str:
        return brief(", ".join(self.names), 400)[1:-1]

    def require(self, ours: str) -> str:
        if ours not in self.theirs:
            raise BadEntryError(
                f"no column holds the {ours}; name it with --column {ours}=NAME, one of: {self._listed()}"
            )
        return self.theirs[ours]

    def get(self, row: Mapping[str, Any], ours: str) -> Any:
        return row.get(self.theirs[ours]) if ours in self.theirs else None

    def columns(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """The row without its id, and with our names beside theirs."""
        columns = {name: value for name, value in row.items() if name != self.theirs.get("id") or name.lower() != "id"}
        for ours, theirs in self.theirs.items():
            if ours not in _ROLES and ours != theirs:
                if ours in columns:
                    columns[f"source_{ours}"] = columns[ours]
                columns[ours] = row.get(theirs)
        return columns

    def segment(self, row: Mapping[str, Any]) -> SourceRange:
        start, end, stop = (
            parse_number(self.theirs.get(ours, ""), self.get(row, ours)) for ours in ("start", "end", "stop")
        )
        if start is not None and start < 0:
            raise BadEntryError(f"{self.theirs['start']} is {start:g}; it cannot be negative")
        last = stop if end is None else end
        if last is None:
            duration = None if start is None else parse_number("duration", self.get(row, "duration"))
            return SourceRange(Rule.FLOOR, start or 0.0, duration if duration and duration > 0 else None)
        if 0 <= last <= (start or 0):
            raise BadEntryError(f"the segment ends at {last:g}, and starts at {start or 0:g}")
        in_samples = end is None and "." not in f"{self.get(row, 'start')}{self.get(row, 'stop')}"
        return SourceRange(Rule.SAMPLES if in_samples else Rule.ENDS, start or 0.0, last if last > 0 else None)

    def _guesses(self, place: str, row: Mapping[str, Any], segment: SourceRange) -> Iterator[Guess]:
        for ours, rivals in self._rivals.items():
            chosen = self.theirs.get(ours, "")
            differing = [name for name in rivals if row.get(name) not in (row.get(chosen), None, "")]
            if ours == "audio":  # FunASR's `source` is a path, and GigaSpeech's is a word such as `podcast`
                differing = [name for name in differing if is_audio_name(str(row[name]))]
            if chosen and differing:
                values = {name: row.get(name) for name in (chosen, *differing)}
                yield column_guess(ours, list(values), f"{place}: {show_values(values)}")
        if segment.rule == Rule.SAMPLES and not self._is_stop_given:
            example = f"{place}: {show_values({ours: self.get(row, ours) for ours in ('start', 'stop')})}"
            yield Guess(
                "start and stop count samples", example, STOP_IS_SAMPLES, (("they are seconds", STOP_IS_SECONDS),)
            )

    def entry(self, place: str, row: Mapping[str, Any], sources: tuple[Source, ...], name: str) -> Entry:
        segment = self.segment(row)
        return Entry(
            place,
            sources,
            self.columns(row),
            parse_id(self.get(row, "id")),
            name_from_path(name, segment.start),
            segment,
            guesses=tuple(self._guesses(place, row, segment)),
            roles=self.theirs,
        )

    def file_entry(self, place: str, row: Mapping[str, Any], finder: Finder) -> Entry:
        """For a row whose audio column holds a path."""
        path = without_placeholder(row.get(self.require("audio")))
        entry = self.entry(place, row, (finder.clip(path),), str(path))
        for name in self._files:
            if name != self.theirs["audio"] and is_audio_name(str(row.get(name))):
                with contextlib.suppress(BadEntryError):  # it is then counted as audio that was not stored
                    entry.arrays[name.removesuffix(FILE_NAME)] = entry.recording_beside(finder.source(row[name]))
        return entry


def meaning_of_stop(path: Path, bounds: Iterable[tuple[Any, Any]], zero_starts_cut: bool) -> dict[str, str]:
    """Whether `start` and `stop` are seconds, decided for a whole file, since 3.0 is often saved as 3."""
    has_later_start, longest = False, 0
    for start, stop in bounds:
        if isinstance(start, float) or isinstance(stop, float):
            return {"end": "stop", "stop": ""}
        if not isinstance(start, int) or not isinstance(stop, int):
            return {}  # the row will be rejected
        has_later_start = has_later_start or start > 0
        longest = max(longest, stop - start)
    if not has_later_start and not zero_starts_cut:  # SpeechBrain recipes that load whole files carry these columns too
        return {"start": "", "stop": ""}
    if 0 < longest < _SHORTEST_IN_SAMPLES:
        raise GrainspeechError(
            f"{path}: start and stop could be seconds (pass --column end=stop) or samples (--column stop=stop)."
        )
    return {}
