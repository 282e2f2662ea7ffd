"""Splits the lines of any delimited file into fields, honouring quotes only where a program wrote them.

Fields have no names here. `csv_file` adds a header, and lists that have none use this directly.
"""

import collections
import csv
from collections.abc import Iterator
from pathlib import Path

from grainspeech.formats.parsing.text_files import MAX_LINE, read_lines

DELIMITERS = "\t,;|"
Record = tuple[int, list[str] | str]  # the first line, and the fields or what is wrong


def split_line(line: str, delimiter: str) -> list[str]:
    """A lenient split, for guessing a layout."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    return [field.strip() for field in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


class Delimited:
    """The records after line `after`, without the empty ones. `model` is the header, or a typical line."""

    def __init__(self, path: Path, encoding: str | None, delimiter: str, model: str, after: int = 0) -> None:
        self._path, self._encoding, self._after = path, encoding, after
        self.delimiter = delimiter
        self._width = len(split_line(model, delimiter))
        self._is_spaced = delimiter in ",;" and f"{delimiter} " in model
        self._is_quoted = delimiter in ",;" or model.startswith('"') or self._was_quoted()

    def _lines(self) -> Iterator[tuple[int, str]]:
        return (item for item in read_lines(self._path, self._encoding, keep_blank=True) if item[0] > self._after)

    def _was_quoted(self) -> bool:
        """Between tabs or pipes a quote is usually text, as in Common Voice and LJSpeech.

        It is not if a spreadsheet saved the file. Then every quote is in a well-formed quoted field, some
        field needed its quotes, and no two whole rows were joined.
        """
        whole_lines = 0
        for _, line in self._lines():
            fields = line.split(self.delimiter)
            if len(fields) == self._width:
                whole_lines += 1
                if any('"' in field and not field.startswith('"') for field in fields[1:]) and line.count('"') % 2 == 0:
                    return False
        whole_records, was_needed = 0, False
        for _, record in self._quoted_records():
            if isinstance(record, str):
                return False
            if len(record) == self._width:
                whole_records += 1
            was_needed = was_needed or any(mark in field for field in record for mark in ('"', "\n", self.delimiter))
        return was_needed and whole_records >= whole_lines

    def _quoted_records(self) -> Iterator[Record]:
        """After a bad quote, it goes on from the next line."""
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
                    feed(), delimiter=self.delimiter, strict=True, skipinitialspace=self._is_spaced
                ):
                    yield taken[0][0], fields
                    taken.clear()
                return
            except csv.Error as error:
                yield taken[0][0], f"a quote on this line is not closed, or text follows it ({error})"
                again.extendleft(reversed(taken[1:]))
                taken.clear()

    def __iter__(self) -> Iterator[Record]:
        split = ((number, line.split(self.delimiter)) for number, line in self._lines())
        records: Iterator[Record] = self._quoted_records() if self._is_quoted else split
        return (record for record in records if isinstance(record[1], str) or any(map(str.strip, record[1])))
