"""Where ArrayRecord puts a record's bytes, so that they can be read by range with no reader or copy.

With `WRITER_OPTIONS`, a 24-byte header interrupts the file every 64 KiB. The file without those headers
is the logical stream: a signature, then a chunk for each record. array_record does not promise this
layout, so a test compares it with the stock reader and every shard is checked as it is written.
"""

import numpy as np

from grainspeech.store.layout import Table

WRITER_OPTIONS = "group_size:1,uncompressed,max_parallelism:1"
SIGNATURE_SIZE = 40
_CHUNK_HEADER = 42
_PAGE_HEADER = 24
_PAGE_DATA = 65536 - _PAGE_HEADER
_DISCARD = memoryview(bytearray(_PAGE_HEADER))  # written by every thread, read by none
_DISCARD_ADDRESS = np.frombuffer(_DISCARD, np.uint8).ctypes.data


def payload_offset(chunk_offset: int, size: int) -> int:
    """The logical offset of a payload of `size` bytes whose chunk starts at `chunk_offset`."""
    return chunk_offset + _CHUNK_HEADER + max(1, -(-size.bit_length() // 7))


def scatter(offset: int, target: memoryview) -> tuple[int, list[memoryview]]:
    """The file offset and the buffers of one read that fills `target` from logical `offset`."""
    page, within = divmod(offset, _PAGE_DATA)
    filled = _PAGE_DATA - within
    buffers = [target[:filled]]
    while filled < len(target):
        buffers += (_DISCARD, target[filled : filled + _PAGE_DATA])
        filled += _PAGE_DATA
    return offset + _PAGE_HEADER * (page + 1), buffers


def scatter_many(offsets: Table, sizes: Table, addresses: Table) -> tuple[Table, Table, Table]:
    """`scatter` for many reads: their file offsets, how many buffers each has, and all (address, size) pairs."""
    pages, within = np.divmod(offsets.astype(np.int64) & (2**62 - 1), _PAGE_DATA)
    counts = (within + sizes + _PAGE_DATA - 1) // _PAGE_DATA
    read = np.repeat(np.arange(len(sizes)), counts)
    page_start = (np.arange(len(read)) - (np.cumsum(counts) - counts)[read]) * _PAGE_DATA - within[read]
    start, stop = np.maximum(page_start, 0), np.minimum(page_start + _PAGE_DATA, sizes[read])
    vectors = np.empty((len(read), 4), np.int64)  # a page's data, then the header that follows it
    vectors[:, 0], vectors[:, 1] = addresses[read] + start, stop - start
    vectors[:, 2], vectors[:, 3] = _DISCARD_ADDRESS, _PAGE_HEADER * (stop < sizes[read])
    return pages * (_PAGE_DATA + _PAGE_HEADER) + _PAGE_HEADER + within, 2 * counts, vectors
