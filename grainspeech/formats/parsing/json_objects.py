"""Streams the objects of a manifest: JSON Lines, a JSON array, a JSON object keyed by id, or a YAML list."""

import itertools
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from grainspeech.base.errors import BadEntryError, GrainspeechError, brief
from grainspeech.formats.entries.entry import Rejected
from grainspeech.formats.parsing.text_files import MAX_LINE, check_text, open_text, read_lines
from grainspeech.formats.parsing.yaml_files import load_yaml

Object = dict[str, Any]
_READ_AHEAD = 1 << 20
_SPACE = re.compile(r"\s*")
_KEYED = re.compile(r'\{\s*"[^"]*"\s*:\s*\{')
_INDENTED = re.compile(r'\{[ \t]*\n\s*"')
_DECODER = json.JSONDecoder(strict=False)  # a raw tab in a transcript is not worth a refusal


def parse_json(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise BadEntryError(_describe(error)) from None


def _describe(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "the JSON is nested too deeply"
    if isinstance(error, json.JSONDecodeError):
        return f"broken JSON ({error.msg.removesuffix(' at')} near {brief(error.doc[error.pos : error.pos + 30])})"
    return f"broken JSON ({error})"


def looks_like_json(path: Path, encoding: str | None) -> bool:
    with open_text(path, encoding) as file:
        return file.read(1 << 16).lstrip().startswith(("{", "["))


def is_yaml(path: Path) -> bool:
    return path.name.removesuffix(".gz").endswith((".yaml", ".yml"))


def first_object(path: Path, encoding: str | None) -> Object:
    """The first good one of the first few, or an empty one."""
    items = itertools.islice(read_objects(path, encoding), 20)
    return next((item[1] for item in items if not isinstance(item, Rejected)), {})


def _choose_reader(path: Path, encoding: str | None) -> Callable[[Path, str | None], Iterator[tuple[int, Any]]]:
    if is_yaml(path):
        return _yaml_items
    with open_text(path, encoding) as file:
        head = file.read(1 << 16).lstrip()
        if _KEYED.match(head):
            line, _, rest = (head + file.readline(MAX_LINE) + file.read(100)).partition("\n")
            if line.strip() == "{" or (not rest.strip() and _holds_only_objects(line)):
                return _keyed_items
    if _INDENTED.match(head):
        return _indented_items
    return _array_items if head.startswith("[") else _line_items


def _holds_only_objects(line: str) -> bool:
    try:
        return len(line) > MAX_LINE or all(isinstance(value, dict) for value in parse_json(line).values())
    except BadEntryError:
        return False


def read_objects(path: Path, encoding: str | None) -> Iterator[tuple[str, Object] | Rejected]:
    """Yields (place, object), or what is wrong with that line."""
    read = _choose_reader(path, encoding)
    for line, value in read(path, encoding):
        place = f"{path}:{line}"
        if isinstance(value, dict):
            yield place, value
        elif isinstance(value, BadEntryError):
            yield Rejected(place, str(value))
        else:
            yield Rejected(place, f"expected a JSON object and found {brief(value)}")


def _line_items(path: Path, encoding: str | None) -> Iterator[tuple[int, Any]]:
    for number, line in read_lines(path, encoding):
        try:
            value = parse_json(line)
        except BadEntryError as error:
            value = error
        yield number, value


def _array_items(path: Path, encoding: str | None) -> Iterator[tuple[int, Any]]:
    with open_text(path, encoding) as file:
        cursor = _Cursor(file, path, encoding)
        for line in cursor.elements("[", "]"):
            yield line, cursor.value()
        cursor.require_end()


def _indented_items(path: Path, encoding: str | None) -> Iterator[tuple[int, Any]]:
    """Objects that each take several lines, as jq writes them."""
    with open_text(path, encoding) as file:
        cursor = _Cursor(file, path, encoding)
        while cursor.peek():
            yield cursor.line, cursor.value()


def read_member(path: Path, encoding: str | None, key: str, only_near_start: bool = False) -> Iterator[tuple[int, Any]]:
    """The elements, with their lines, of the array that a document's one object has under `key`."""
    with open_text(path, encoding) as file:
        if only_near_start and not re.match(rf'\s*\{{[^{{]*"{key}"\s*:\s*\[\s*\{{', file.read(1 << 16)):
            return
    with open_text(path, encoding) as file:
        cursor = _Cursor(file, path, encoding)
        for _ in cursor.elements("{", "}"):
            if cursor.key() == key and cursor.peek() == "[":
                yield from ((line, cursor.value()) for line in cursor.elements("[", "]"))
            else:
                cursor.value()
        cursor.require_end()


def _keyed_items(path: Path, encoding: str | None) -> Iterator[tuple[int, Any]]:
    with open_text(path, encoding) as file:
        cursor = _Cursor(file, path, encoding)
        for line in cursor.elements("{", "}"):
            key = cursor.key()
            value = cursor.value()
            yield line, {"id": key, **value} if isinstance(value, dict) else value
        cursor.require_end()


def _yaml_items(path: Path, encoding: str | None) -> Iterator[tuple[int, Any]]:
    """Numbered by item, as YAML loses the lines."""
    items = load_yaml(path, encoding)
    yield from enumerate(items if isinstance(items, list) else [items], start=1)


class _Cursor:
    """Walks a JSON document of any size, holding one value at a time."""

    def __init__(self, file: IO[str], path: Path, encoding: str | None) -> None:
        self._file, self._path, self._encoding = file, path, encoding
        self._text, self._at = "", 0
        self.line = 1

    def _read_more(self) -> bool:
        more = self._file.read(_READ_AHEAD)
        self._text, self._at = self._text[self._at :] + more, 0
        check_text(self._text, self._path, self.line, self._encoding)
        return bool(more)

    def _advance(self, end: int) -> None:
        self.line += self._text.count("\n", self._at, end)
        self._at = end

    def peek(self) -> str:
        while True:
            self._advance(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def take(self, mark: str) -> bool:
        is_next = self.peek() == mark
        if is_next:
            self._at += 1
        return is_next

    def elements(self, opening: str, closing: str) -> Iterator[int]:
        """Yields the line of each element of the document, for the caller to take."""
        self.take(opening)
        while not self.take(closing):
            yield self.line
            if not self.take(",") and self.peek() != closing:
                raise GrainspeechError(f"{self._path}:{self.line}: broken JSON (expected ',' or '{closing}').")

    def require_end(self) -> None:
        if self.peek():
            raise GrainspeechError(f"{self._path}:{self.line}: broken JSON (text follows the closing bracket).")

    def key(self) -> Any:
        key = self.value()
        if not self.take(":"):
            raise GrainspeechError(f"{self._path}:{self.line}: broken JSON (expected ':').")
        return key

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except (ValueError, RecursionError) as error:
                if len(self._text) - self._at > MAX_LINE or not self._read_more():
                    raise GrainspeechError(
                        f"{self._path}:{self.line}: {_describe(error)}, or an entry longer than the limit of "
                        f"{MAX_LINE:,} characters."
                    ) from None
            else:
                self._advance(end)
                return value
