"""Objects inside Kaldi archives. kaldiio decodes matrices, but is never handed a path or a pickle."""

import re
import struct
from typing import IO, Any

from numpy.typing import NDArray

from grainspeech.base.errors import BadEntryError, brief, import_extra
from grainspeech.formats.entries.entry import ArraySource, Source
from grainspeech.formats.entries.paths import Finder
from grainspeech.remote.mirror import open_file

_RANGE = r"(?:\d{1,12}:\d{1,12}|:)?"
_SPECIFIER = re.compile(rf"(.+?)(?::(\d{{1,18}}))?(?:\[({_RANGE}(?:,{_RANGE})?)\])?")
_TYPICAL_SIZE = 1 << 17


def audio_at(path: str, start: int, limit: int) -> Source:
    """The audio file that starts at `start` and ends no later than `limit`."""
    with open_file(path) as file:
        file.seek(min(start, limit))
        head = file.read(16)
    size = limit - start
    if head.startswith(b"RIFF") and len(head) >= 8:
        size = min(size, 8 + struct.unpack_from("<I", head, 4)[0])
    elif head.startswith(b"AUDIO") and len(head) > 5:
        start = start + 6 + head[5]
        size = min(size, int.from_bytes(head[6 : 6 + head[5]], "little"))
    elif not head.startswith(b"fLaC"):
        raise BadEntryError(f"byte {start} of {path} starts no WAV, FLAC or AUDIO object, but {brief(head[:5])}")
    return Source("range", path, start, size, f"byte {start}")


def array_at(specifier: str, finder: Finder, rate: float) -> ArraySource:
    """From `path:offset`, with an optional `[rows,columns]` whose ends are included."""
    match = _SPECIFIER.fullmatch(specifier)
    if not match or specifier.endswith("|"):
        raise BadEntryError(f"{brief(specifier)} is not path:offset; write features that a command makes to an archive")
    return ArraySource(
        "ark",
        Source("range", finder.require(match[1], "archive"), int(match[2] or 0), _TYPICAL_SIZE, match[3] or ""),
        rate,
    )


def read_array(file: IO[bytes], ranges: str) -> NDArray[Any]:
    """Reads the object at the file's position."""
    matio = import_extra("kaldiio.matio", "kaldi", "Reading Kaldi features")
    head = file.read(5)
    file.seek(-len(head), 1)
    if head.startswith(b"PKL"):
        raise BadEntryError("it is a pickle, which could run code; write it again as a plain matrix")
    if not head.lstrip().startswith((b"\0B", b"[", b"NPY")):
        raise BadEntryError(f"no matrix or vector starts there, but {brief(head)}")
    array = matio.read_kaldi(file)
    ends = [part.split(":") if part.strip(":") else None for part in ranges.split(",")]
    for axis, end in enumerate(ends):
        if end and not int(end[0]) <= int(end[1]) < array.shape[axis] + 3:  # Kaldi forgives two rows
            raise BadEntryError(f"the range [{ranges}] does not fit its shape {array.shape}")
    return array[tuple(slice(int(end[0]), int(end[1]) + 1) if end else slice(None) for end in ends)]
