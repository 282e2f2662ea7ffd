"""A checksum of a Parquet file's footer, which holds the names, types and places of its columns.

Parquet checks only its pages. The checksum is kept in the footer itself, so that the index stays one file. It is that
of the footer with zeros in its own place.
"""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

_KEY = b"grainspeech.footer"
_BLANK = b"0" * 16
BLANK_SEAL = {_KEY: _BLANK}
_TAIL_BYTES = 8  # the footer's length, and Parquet's magic


def _read_footer(file: Any) -> tuple[int, bytes]:
    """Where it starts, and its bytes."""
    end = file.seek(-_TAIL_BYTES, io.SEEK_END)
    size = int.from_bytes(file.read(4), "little")
    return file.seek(end - size), file.read(size)


def _place_of_checksum(footer: bytes) -> int:
    """Thrift writes the key, a byte for the next field, and a byte for the value's length."""
    return footer.rindex(_KEY) + len(_KEY) + 2


def seal(path: Path) -> None:
    """Fills in the checksum of a finished file that was written with `BLANK_SEAL` in its metadata."""
    with open(path, "r+b") as file:
        start, footer = _read_footer(file)
        file.seek(start + _place_of_checksum(footer))
        file.write(xxh3_64_hexdigest(footer).encode())


def check_seal(file: Any, metadata: Mapping[bytes, bytes]) -> None:
    """Raises ValueError if the footer has changed. Corpora of releases up to 0.2.0 have no checksum to go by."""
    if _KEY in metadata:
        _, footer = _read_footer(file)
        place = _place_of_checksum(footer)
        if xxh3_64_hexdigest(footer[:place] + _BLANK + footer[place + len(_BLANK) :]).encode() != metadata[_KEY]:
            raise ValueError("its footer fails its checksum")
