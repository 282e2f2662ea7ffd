"""Where ArrayRecord puts a record's bytes, so that they can be read by range with no reader or copy.

With `WRITER_OPTIONS`, a 24-byte header interrupts the file every 64 KiB. The file without those headers
is the logical stream: a signature, then a chunk for each record. array_record does not promise this
layout, so a test compares it with the stock reader and every shard is checked as it is written.
"""

import itertools
from typing import Any

WRITER_OPTIONS = "group_size:1,uncompressed,max_parallelism:1"
SIGNATURE_SIZE = 40
_CHUNK_HEADER = 42
_PAGE_HEADER = 24
_PAGE_DATA = 65536 - _PAGE_HEADER
_DISCARD = memoryview(bytearray(_PAGE_HEADER))  # written by every thread, read by none


def payload_offset(chunk_offset: int, size: int) -> int:
    """The logical offset of a payload of `size` bytes whose chunk starts at `chunk_offset`."""
    return chunk_offset + _CHUNK_HEADER + max(1, -(-size.bit_length() // 7))


def scatter(offset: int, target: memoryview) -> tuple[int, list[memoryview]]:
    """The file offset and the buffers of one read that fills `target` from logical `offset`."""
    filled = _PAGE_DATA - offset % _PAGE_DATA
    buffers = [target[:filled]]
    while filled < len(target):
        buffers += (_DISCARD, target[filled : filled + _PAGE_DATA])
        filled += _PAGE_DATA
    return file_offset(offset), buffers


def file_offset(offset: Any) -> Any:
    """Where in the file a logical offset is, or each of an array of them."""
    return offset + _PAGE_HEADER * (offset // _PAGE_DATA + 1)


def _page_parts(offset: int, size: int) -> list[tuple[int, int]]:
    """The logical start and stop of each part of a payload that lies in one page."""
    edges = [offset, *range((offset // _PAGE_DATA + 1) * _PAGE_DATA, offset + size, _PAGE_DATA), offset + size]
    return list(itertools.pairwise(edges))


def cut_out(data: bytes, start: int, offset: int, size: int) -> bytes:
    """A payload, from the bytes that the file has from `start` on."""
    parts = _page_parts(offset, size)
    return b"".join(memoryview(data)[file_offset(begin) - start :][: end - begin] for begin, end in parts)


def spread_out(payload: bytes, offset: int) -> bytes:
    """A payload as its file has it, with zeros for the headers of the pages."""
    parts = _page_parts(offset, len(payload))
    return bytes(_PAGE_HEADER).join(payload[begin - offset : end - offset] for begin, end in parts)
