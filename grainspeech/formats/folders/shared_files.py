"""Files that describe many recordings by id: tables of id and text, STM, CTM and UEM."""

import itertools
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from grainspeech.base.errors import BadEntryError
from grainspeech.formats.entries.column_meanings import SYNONYMS
from grainspeech.formats.entries.entry import Rejected, Unread
from grainspeech.formats.entries.paths import is_audio_name
from grainspeech.formats.parsing.line_splitting import Delimited, Record
from grainspeech.formats.parsing.text_files import read_lines
from grainspeech.formats.parsing.timed_transcripts import counted_from_zero, ctm_turn, stm_turn, uem_region
from grainspeech.supervisions.supervision import names_channels

TURN_READERS = {"stm": stm_turn, "ctm": ctm_turn, "uem": uem_region}
_SAMPLE = 50
_NAMED = re.compile(r"transcrip|(^|[^a-z])trans([^a-z]|$)|^text(\.txt)?$")
_OTHER_THINGS = re.compile("transl|spk|speaker|label|phon|note")


def _key(written: str) -> str:
    name = written.strip().replace("\\", "/")
    return posixpath.splitext(posixpath.basename(name))[0] if is_audio_name(name) else name


def _records(path: Path, encoding: str | None) -> Iterator[Record]:
    first = next(read_lines(path, encoding), (0, ""))[1].strip()
    marks = ",;|\t" if path.suffix.lower() == ".csv" else "|\t"
    if mark := re.match(rf"[^{marks} ]+([{marks}])", first):
        return iter(Delimited(path, encoding, mark[1], first))
    return ((number, line.split(maxsplit=1)) for number, line in read_lines(path, encoding))


def _is_header(fields: list[str] | str) -> bool:
    names = [field.strip().lower() for field in fields]
    return len(names) == 2 and names[0] in (*SYNONYMS["id"], *SYNONYMS["audio"]) and names[1] in SYNONYMS["text"]


def _is_prose(text: str) -> bool:
    words = [word for word in text.split() if not re.search("[0-9]", word)]
    is_unspaced = sum(not letter.isascii() for letter in text) >= 9  # as bytes, so three Chinese characters
    return is_unspaced or (len(words) > 2 and 2 * len(words) > len(text.split()))


def is_named_as_transcripts(name: str) -> bool:
    return bool(_NAMED.search(posixpath.basename(name).lower()))


def judge_table(path: Path, name: str, encoding: str | None, stems: Mapping[str, int]) -> str | None:
    """`named` or `prose` if the name or the values show it to hold transcripts, `unsure` if it has ids and one
    value."""
    rows = [fields for _, fields in itertools.islice(_records(path, encoding), _SAMPLE)]
    pairs = [fields for fields in rows if isinstance(fields, list) and len(fields) == 2]
    if 2 * len(pairs) <= len(rows):
        return None
    has_ids = any(_key(key) in stems for key, _ in pairs)
    if _is_header(rows[0]) or is_named_as_transcripts(name):
        # A table of a whole corpus may come to the ids of this part late.
        keys = (_key(fields[0]) for _, fields in _records(path, encoding) if fields)
        return "named" if has_ids or any(key in stems for key in keys) else None
    if not has_ids:
        return None
    if _OTHER_THINGS.search(posixpath.basename(name).lower()):
        return "unsure"
    return "prose" if 2 * sum(_is_prose(value) for _, value in pairs) > len(pairs) else "unsure"


class ById:
    """`stems` counts the audio files of each name. Only what describes one of them is held."""

    def __init__(self, stems: Mapping[str, int], encoding: str | None) -> None:
        self._stems, self._encoding = stems, encoding
        self.tables_with_channels: set[str] = set()  # whose turns say which channel they are on
        self._rows: dict[
            str, tuple[tuple[str, Any, str], ...]
        ] = {}  # the table, its value, and the folder that it names

    def _add(self, key: str, table: str, value: Any, place: str, folder: str = "") -> Iterator[Unread]:
        if key in self._stems:
            self._rows[key] = *self._rows.get(key, ()), (table, value, folder)
        else:
            yield Unread("Transcripts of audio that is not there", 1, f"{key!r} at {place}")

    def read_texts(self, path: Path, table: str, place: str) -> Iterator[Rejected | Unread]:
        for position, (number, fields) in enumerate(_records(path, self._encoding)):
            if isinstance(fields, str) or len(fields) > 2:
                cause = fields if isinstance(fields, str) else f"it has {len(fields)} fields, not an id and a text"
                yield Rejected(f"{place}:{number}", cause)
            elif fields and (position or not _is_header(fields)):
                folder = posixpath.basename(posixpath.dirname(fields[0].replace("\\", "/"))).strip(".")
                yield from self._add(_key(fields[0]), table, "".join(fields[1:]).strip(), f"{place}:{number}", folder)

    def read_turns(self, path: Path, table: str, place: str, suffix: str) -> Iterator[Rejected | Unread]:
        listed = []
        lines = Counter[str]()
        for number, line in read_lines(path, self._encoding):
            try:
                if not line.lstrip().startswith((";", "#") if suffix == "uem" else ";;"):
                    listed.append(TURN_READERS[suffix](line))
                    lines.setdefault(_key(listed[-1].recording_id), number)
            except BadEntryError as error:
                yield Rejected(f"{place}:{number}", str(error))
        listed = counted_from_zero(listed)
        if names_channels(listed):
            self.tables_with_channels.add(table)
        recordings = defaultdict(list)
        for turn in listed:
            recordings[_key(turn.recording_id)].append(turn)
        own_name = posixpath.splitext(posixpath.basename(table))[0]
        for key, turns in recordings.items():
            is_renamed = len(recordings) == 1 and key not in self._stems and own_name in self._stems
            yield from self._add(own_name if is_renamed else key, table, turns, f"{place}:{lines[key]}")

    def find(self, key: str, audio: str, is_of_others: Callable[[set[str], str], bool]) -> tuple[list[str], Any]:
        """The tables nearest to the audio that have the key, and what they say."""

        def shared_folders(table: str) -> int:
            pairs = zip(table.split("/")[:-1], audio.split("/")[:-1], strict=False)
            return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))

        rows = self._rows.get(key, ())
        if self._stems[key] > 1:  # then a table in a sibling's folder may speak of the namesake
            rows = tuple(row for row in rows if shared_folders(row[0]) == row[0].count("/") or row[0].startswith("/"))
            rows = tuple(
                row for row in rows if not is_of_others({row[2], *re.split("[-_.]", posixpath.basename(row[0]))}, audio)
            )
        if not rows:
            return [], None
        nearest = max(shared_folders(table) for table, *_ in rows)
        rows = tuple(row for row in rows if shared_folders(row[0]) == nearest)
        if other := next((table for table, value, _ in rows if value != rows[0][1]), None):
            if other == rows[0][0]:
                raise BadEntryError(f"{other} has {key!r} twice, with different texts")
            raise BadEntryError(f"{rows[0][0]} and {other} differ on {key!r}; choose one with --transcripts")
        return [table for table, *_ in rows], rows[0][1]
