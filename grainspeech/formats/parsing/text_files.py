"""Opens text files as people save them: gzipped or not, any byte-order mark, any line ending."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from grainspeech.base.errors import BadEntryError, GrainspeechError
from grainspeech.remote.mirror import open_file, remote_of

MAX_LINE = 1 << 24  # characters
UNPACK_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)
_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b\x08": gzip.open, b"BZh91AY": bz2.open, b"\xfd7zXZ\0": lzma.open}
_MARKS = {  # UTF-32 first: its little-endian mark starts with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def find_unpacker(path: str | Path) -> Any:
    """The `open` of the file's compression format, or None."""
    with open_file(path) as file:
        head = file.read(8)
    if head.startswith(b"BZh"):  # the fourth byte is the block size
        head = b"BZh9" + head[4:]
    return next((unpack for magic, unpack in _UNPACKERS.items() if head.startswith(magic)), None)


def open_unpacked(path: str | Path) -> IO[bytes]:
    unpack = find_unpacker(path)
    return unpack(open_file(path) if remote_of(path) else path, "rb") if unpack else open_file(path)


def _sniff_encoding(head: bytes, encoding: str | None) -> str:
    return next((name for mark, name in _MARKS.items() if head.startswith(mark)), encoding or "utf-8")


def _check_encoding(encoding: str | None) -> None:
    try:
        "a".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise GrainspeechError(f"There is no text encoding {encoding!r}. Try utf-8, latin-1 or gbk.") from None


def _not_text(place: str, encoding: str | None) -> GrainspeechError:
    return GrainspeechError(
        f"{place}: this is not {encoding or 'UTF-8'} text. If it is text, name its encoding with --encoding, "
        "such as latin-1, gbk or utf-16-le."
    )


@contextlib.contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    """Undecodable bytes come through as surrogates, so that `check_text` can name their line."""
    _check_encoding(encoding)
    try:
        with open_unpacked(path) as file:
            codec = _sniff_encoding(file.read(4), encoding)
            file.seek(0)
            yield io.TextIOWrapper(file, codec, errors="surrogateescape")
    except UnicodeError:
        raise _not_text(str(path), encoding) from None
    except UNPACK_ERRORS as error:
        raise GrainspeechError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def check_text(text: str, path: Path, first_line: int, encoding: str | None) -> None:
    bad = text.find("\0")
    if bad < 0 and not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            bad = error.start
    if bad >= 0:
        line = first_line + text.count("\n", 0, bad)
        raise _not_text(f"{path}:{line}" + (", at a NUL character" if text[bad] == "\0" else ""), encoding)


def read_lines(path: Path, encoding: str | None, keep_blank: bool = False) -> Iterator[tuple[int, str]]:
    """Yields (number from 1, line without its ending). Only CR and LF end a line."""
    with open_text(path, encoding) as file:
        number = 0
        while line := file.readline(MAX_LINE + 1):
            number += 1
            if len(line) > MAX_LINE:
                raise GrainspeechError(
                    f"{path}:{number}: the line is longer than the limit of {MAX_LINE:,} characters."
                )
            check_text(line, path, number, encoding)
            line = line.removesuffix("\n").lstrip("\ufeff")  # joined files have marks in the middle
            if keep_blank or (line and not line.isspace()):
                yield number, line


def decode_text(data: bytes, place: str, encoding: str | None) -> str:
    """A small text file that is held in memory."""
    _check_encoding(encoding)
    try:
        return data.decode(_sniff_encoding(data, encoding)).replace("\r\n", "\n")
    except UnicodeError:
        raise BadEntryError(str(_not_text(place, encoding)).removesuffix(".")) from None
