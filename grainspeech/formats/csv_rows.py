"""Splits CSV and TSV files into rows, whichever program saved them."""

import collections
import csv
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from grainspeech.errors import GrainspeechError
from grainspeech.formats.entry import Rejected
from grainspeech.formats.records import KNOWN_NAMES, SYNONYMS
from grainspeech.formats.text import MAX_LINE, read_lines

_TITLE_LINES = 20
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+([eE][-+]?[0-9]{1,2})?)?")
_ALWAYS_TEXT = {name for ours in ("audio", "id", "text", "speaker") for name in SYNONYMS[ours]}

Row = tuple[str, dict[str, Any]]


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return [name.strip() for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:
        return []


def find_header(path: Path, encoding: str | None, wanted: Collection[str]) -> tuple[int, str, list[str], bool]:
    """The header's line, delimiter and names, and whether it has a wanted name. A title may lie above it."""
    lines = list(itertools.islice(read_lines(path, encoding), _TITLE_LINES))
    if not lines:
        raise GrainspeechError(f"{path}: there are no entries.")
    splits = []
    for number, line in lines:
        delimiter = max("\t,;|", key=lambda delimiter: len(_split(line, delimiter)))
        names = _split(line, delimiter)
        if any(name.lower() in wanted for name in names) and not (len(names) == 1 and delimiter in lines[-1][1]):
            return number, delimiter, names, True
        splits.append((number, delimiter, names, False))
    return max(splits, key=lambda split: sum(map(bool, split[2])))


class CsvFile:
    """A column whose values are all plain numbers is numeric. Paths, ids, texts and speakers never are."""

    def __init__(
        self, path: Path, encoding: str | None, wanted: Collection[str], text_columns: Collection[str] = ()
    ) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        self._path, self._encoding = path, encoding
        self.line, self._delimiter, names, _ = find_header(path, encoding, {name.lower() for name in wanted})
        self._blank = {i for i, name in enumerate(names) if not name}
        self.names = [
            name.lower() if name.lower() in KNOWN_NAMES else name or f"column_{i + 1}" for i, name in enumerate(names)
        ]
        if twice := [name for name, count in collections.Counter(self.names).items() if count > 1]:
            raise GrainspeechError(f"{path}:{self.line}: two columns are called {twice[0]!r}. Rename one.")
        header = next(line for number, line in read_lines(path, encoding) if number == self.line)
        self._is_spaced = f"{self._delimiter} " in header
        self._is_quoted = self._delimiter in ",;" or header.startswith('"') or self._uses_quotes()
        text = {name.lower() for name in (*_ALWAYS_TEXT, *text_columns)}
        self._numeric = self._find_numeric({i for i, name in enumerate(self.names) if name.lower() not in text})

    def _lines(self) -> Iterator[tuple[int, str]]:
        return (item for item in read_lines(self._path, self._encoding, keep_blank=True) if item[0] > self.line)

    def _uses_quotes(self) -> bool:
        """In a TSV a quote is text, as in Common Voice, unless the whole file reads well as quoted."""
        if "sentence" in self.names or "client_id" in self.names:
            return False
        rows = [0, 0]  # whole lines, and whole records when quotes are honoured
        for _, line in self._lines():
            rows[0] += line.count(self._delimiter) == len(self.names) - 1
        for _, fields in self._quoted_records():
            if isinstance(fields, str):
                return False
            rows[1] += len(fields) == len(self.names)
        return rows[1] >= rows[0]

    def _quoted_records(self) -> Iterator[tuple[int, list[str] | str]]:
        """Yields (first line, fields or what is wrong). After a bad quote, it goes on from the next line."""
        lines = self._lines()
        again: collections.deque[tuple[int, str]] = collections.deque()
        taken: list[tuple[int, str]] = []

        def feed() -> Iterator[str]:
            while item := again.popleft() if again else next(lines, None):
                taken.append(item)
                yield item[1] + "\n"

        while True:
            try:
                for fields in csv.reader(
                    feed(), delimiter=self._delimiter, strict=True, skipinitialspace=self._is_spaced
                ):
                    yield taken[0][0], fields
                    taken.clear()
                return
            except csv.Error as error:
                yield taken[0][0], f"a quote on this line is not closed, or text follows it ({error})"
                again.extendleft(reversed(taken[1:]))
                taken.clear()

    def _records(self) -> Iterator[tuple[int, list[str] | str]]:
        split = ((number, line.split(self._delimiter)) for number, line in self._lines())
        for number, fields in self._quoted_records() if self._is_quoted else split:
            if isinstance(fields, str) or (len(fields) == len(self.names) and any(map(str.strip, fields))):
                yield number, fields
            elif any(map(str.strip, fields)):
                yield number, f"the row has {len(fields)} fields, and the header has {len(self.names)}"

    def _number_text(self, field: str) -> str:
        return field.strip().replace(",", ".") if self._delimiter == ";" else field.strip()

    def _find_numeric(self, candidates: set[int]) -> set[int]:
        used = set()
        for _, fields in self._records():
            if not isinstance(fields, str):
                filled = {i for i in candidates | self._blank if fields[i].strip()}
                used |= filled
                texts = ((i, self._number_text(fields[i])) for i in filled)
                candidates -= {i for i, text in texts if not (_INTEGER.fullmatch(text) or _DECIMAL.fullmatch(text))}
        self._blank -= used  # what is left is a spreadsheet's empty margin
        return candidates & used

    def _value(self, column: int, field: str) -> Any:
        if column not in self._numeric:
            return field
        text = self._number_text(field)
        return None if not text else int(text) if _INTEGER.fullmatch(text) else float(text)

    def __iter__(self) -> Iterator[Row | Rejected]:
        for number, fields in self._records():
            place = f"{self._path}:{number}"
            if isinstance(fields, str):
                yield Rejected(place, fields)
            else:
                yield (
                    place,
                    {self.names[i]: self._value(i, field) for i, field in enumerate(fields) if i not in self._blank},
                )
