"""Parses a CSV or TSV file with a header into rows of named values, whichever program saved it.

It finds the header and reads numbers. `line_splitting` cuts the lines, and `entries/column_meanings` says what the
columns mean.
"""

import collections
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from grainspeech.base.errors import GrainspeechError
from grainspeech.formats.entries.column_meanings import FILE_NAME, KNOWN_NAMES, SYNONYMS
from grainspeech.formats.entries.entry import Rejected
from grainspeech.formats.entries.guesses import Guess
from grainspeech.formats.entries.paths import is_audio_name
from grainspeech.formats.parsing.line_splitting import DELIMITERS, Delimited, split_line
from grainspeech.formats.parsing.text_files import read_lines

_TITLE_LINES = 20
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+([eE][-+]?[0-9]{1,2})?|[eE][-+][0-9]{1,2})?")
_DECIMAL_COMMA = re.compile(r"-?[0-9]{1,15}([.\s][0-9]{3})*,[0-9]+")
_GROUPED = {  # by decimal mark. With points, `1,200` alone could be either, and stays text.
    ",": re.compile(r"-?[1-9][0-9]{0,2}([.\s][0-9]{3})+(,[0-9]+)?"),
    ".": re.compile(r"-?[1-9][0-9]{0,2}([,\s][0-9]{3})+\.[0-9]+"),
}
_EITHER_MARK = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")  # 12.500 is twelve and a half, or a German 12,500
_ALWAYS_TEXT = {name for ours in ("audio", "id", "text", "speaker") for name in SYNONYMS[ours]}

Row = tuple[str, dict[str, Any]]


class Header(NamedTuple):
    number: int
    line: str
    delimiter: str
    names: list[str]
    has_wanted: bool


def _plain_name(name: str) -> str:
    """`Speaker Id` is `speaker_id`. Names that we do not know stay as written."""
    plain = re.sub(r"[\s-]+", "_", name.lower())
    return plain if plain in KNOWN_NAMES else name


def has_values(fields: list[str]) -> bool:
    """Whether a line has what no header has: an audio file, a number, or one word twice."""
    filled = list(filter(None, fields))
    return len(set(filled)) < len(filled) or any(is_audio_name(field) or _DECIMAL.fullmatch(field) for field in filled)


def find_header(path: Path, encoding: str | None, wanted: Collection[str]) -> Header:
    """The first line with a wanted name, since a title may lie above it; failing that, the widest."""
    candidates = list[Header]()
    for number, line in itertools.islice(read_lines(path, encoding), _TITLE_LINES):
        delimiter = max(DELIMITERS, key=lambda delimiter: len(split_line(line, delimiter)))
        names = list(map(_plain_name, split_line(line, delimiter)))
        has_wanted = any(name.lower() in wanted or name.endswith(FILE_NAME) for name in names)
        is_below_its_like = any(sum(map(bool, above.names)) >= len(names) > 1 for above in candidates)
        if is_below_its_like and has_values(names):  # a row in which a value is `wav` or `file`
            has_wanted = False
        candidates.append(Header(number, line, delimiter, names, has_wanted))
    if not candidates:
        raise GrainspeechError(f"{path}: there are no entries.")
    return next(
        (header for header in candidates if header.has_wanted),
        max(candidates, key=lambda header: sum(map(bool, header.names))),
    )


class CsvFile:
    """A column whose values are all plain numbers is numeric. Paths, ids, texts and speakers never are."""

    def __init__(
        self,
        path: Path,
        encoding: str | None,
        wanted: Collection[str],
        text_columns: Collection[str] = (),
        decimal_mark: str | None = None,
    ) -> None:
        header = find_header(path, encoding, {name.lower() for name in wanted})
        self._path, self.line = path, header.number
        self.names = [name or f"column_{i + 1}" for i, name in enumerate(header.names)]
        if twice := [name for name, count in collections.Counter(self.names).items() if count > 1]:
            raise GrainspeechError(f"{path}:{self.line}: two columns are called {twice[0]!r}. Rename one.")
        self._records = Delimited(path, encoding, header.delimiter, header.line, after=self.line)
        text = {name.lower() for name in (*_ALWAYS_TEXT, *text_columns)}
        self._numeric = {i for i, name in enumerate(self.names) if name.lower() not in text}
        self._margin = {i for i, name in enumerate(header.names) if not name}  # nameless and, so far, empty
        cells = (fields[i].strip() for fields in self._whole_rows() for i in self._numeric)
        self._is_mark_guessed = header.delimiter == ";" and not decimal_mark
        has_commas = self._is_mark_guessed and any(map(_DECIMAL_COMMA.fullmatch, cells))
        self._decimal_mark = decimal_mark or ("," if has_commas else ".")
        self._survey()

    def _whole_rows(self) -> Iterator[list[str]]:
        return (fields for _, fields in self._records if isinstance(fields, list) and len(fields) == len(self.names))

    def _survey(self) -> None:
        used = set()
        for fields in self._whole_rows():
            filled = {i for i in self._numeric | self._margin if fields[i].strip()}
            used |= filled
            self._numeric -= {i for i in filled if not self._is_number(i, fields[i])}
        self._margin -= used
        self._numeric &= used

    def _is_number(self, column: int, field: str) -> bool:
        number = self._number(field)
        # As labels, 1.1 and 1.10 are two.
        return number is not None and (self.names[column] != "label" or str(number) == field.strip().replace(",", "."))

    def _number(self, field: str) -> float | None:
        text = field.strip()
        if _GROUPED[self._decimal_mark].fullmatch(text):
            text = re.sub(f"[^-0-9{self._decimal_mark}]", "", text)
        text = text.replace(self._decimal_mark, ".")
        if _INTEGER.fullmatch(text):
            return int(text)
        return float(text) if _DECIMAL.fullmatch(text) else None

    def _mark_guesses(self, place: str, fields: list[str]) -> tuple[Guess, ...]:
        for column in sorted(self._numeric) if self._is_mark_guessed else ():
            if _EITHER_MARK.fullmatch(written := fields[column].strip()):
                other = "." if self._decimal_mark == "," else ","
                example = f"{place}: {self.names[column]} {written} is read as {self._number(written)}"
                others = ((f"it is {other!r}", ("--decimal-mark", other)),)
                what = f"the decimal mark is {self._decimal_mark!r}"
                return (Guess(what, example, ("--decimal-mark", self._decimal_mark), others),)
        return ()

    def rows_and_guesses(self) -> Iterator[tuple[Row | Rejected, tuple[Guess, ...]]]:
        """Each row, with what was guessed in reading its numbers."""
        for number, fields in self._records:
            place = f"{self._path}:{number}"
            if isinstance(fields, str):
                yield Rejected(place, fields), ()
            elif len(fields) != len(self.names):
                yield Rejected(place, f"the row has {len(fields)} fields, and the header has {len(self.names)}"), ()
            else:
                values = (self._number(field) if i in self._numeric else field for i, field in enumerate(fields))
                row = {self.names[i]: value for i, value in enumerate(values) if i not in self._margin}
                yield (place, row), self._mark_guesses(place, fields)

    def __iter__(self) -> Iterator[Row | Rejected]:
        return (row for row, _ in self.rows_and_guesses())
