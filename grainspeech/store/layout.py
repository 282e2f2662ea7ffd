"""Names and fixed-width records of the corpus format."""

import enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

VERSION = 3  # the newest that is read
METADATA_FILE = "corpus.json"
INDEX_FILE = "index.parquet"
LENGTHS_FILE = "lengths.npy"
BY_LENGTH_FILE = "by_length.npy"
AUDIO = "audio"  # the stream that every corpus has
MAX_EXAMPLES = 2**31 - 1  # a batch's `index` is int32

Table = NDArray[Any]


class Encoding(enum.IntEnum):
    """How a block holds its frames."""

    ABSENT = 0  # the example has nothing in this stream
    FILE = 1  # a whole audio file
    INT16 = 2
    FLOAT32 = 3
    FLOAT16 = 4
    FLOAT64 = 5
    INT32 = 6
    INT64 = 7
    UINT8 = 8


RAW_TYPES: dict[int, np.dtype[Any]] = {
    encoding: np.dtype(encoding.name.lower()) for encoding in Encoding if encoding > Encoding.FILE
}
RAW_ENCODINGS = {dtype: Encoding(encoding) for encoding, dtype in RAW_TYPES.items()}

# One per example and stream: `frames` frames, from `skip` frames after the start of block `block`.
SPAN = np.dtype(
    [
        ("block", "<i8"),
        ("skip", "<i8"),
        ("frames", "<i8"),
        ("rate", "<f8"),
        ("block_frames", "<i8"),
        ("width", "<i4"),
        ("encoding", "<i4"),
    ]
)
# One per ArrayRecord record. `offset` is the payload's place in the shard's logical stream.
BLOCK = np.dtype([("shard", "<u4"), ("record", "<u4"), ("offset", "<u8"), ("size", "<u8"), ("checksum", "<u8")])
# One per shard of a stream that has many. `age` is how many revisions of the stream ago it was added, and `number`
# is the one in its name, where a conversion into a bucket may leave gaps.
SHARD = np.dtype([("records", "<u4"), ("age", "<u4"), ("number", "<u8"), ("size", "<u8"), ("checksum", "<u8")])
# One per length class, which is the audio of one length, rate and channel count; shortest first.
LENGTH = np.dtype([("frames", "<i8"), ("rate", "<i4"), ("channels", "<i4"), ("count", "<i8")])


def _stem(stream: str, revision: int) -> str:
    return f"{stream}.{revision}" if revision else stream


def shard_file(stream: str, number: int, revision: int = 0) -> str:
    return f"{_stem(stream, revision)}-{number:05d}.array_record"


def spans_file(stream: str, revision: int = 0) -> str:
    return f"{_stem(stream, revision)}.spans.npy"


def blocks_file(stream: str, revision: int = 0) -> str:
    return f"{_stem(stream, revision)}.blocks.npy"


def shards_file(stream: str, revision: int = 0) -> str:
    return f"{_stem(stream, revision)}.shards.npy"


def revised(name: str, revision: int) -> str:
    """The index and the two tables of lengths take the revision of the audio, which each append raises."""
    stem, _, suffix = name.partition(".")
    return f"{_stem(stem, revision)}.{suffix}"


def pages_file(table: str) -> str:
    return f"{table.removesuffix('.npy')}.pages.npy"


def narrow_spans(spans: Table, starts: Table, frames: Table) -> Table:
    """A part of each span."""
    spans = spans.view(f"V{SPAN.itemsize}").copy().view(SPAN)  # as bytes, which is faster than by fields
    spans["skip"] += starts
    spans["frames"] = frames
    return spans


def sort_by_length(spans: Table) -> tuple[Table, NDArray[np.int32]]:
    """The `LENGTH` table of audio spans, and their positions in that order."""
    frames, rate, channels = spans["frames"], spans["rate"], spans["width"]
    order = np.lexsort((channels, rate, frames / rate))
    frames, rate, channels = frames[order], rate[order], channels[order]
    is_new = np.ones(len(order), bool)
    is_new[1:] = (frames[1:] != frames[:-1]) | (rate[1:] != rate[:-1]) | (channels[1:] != channels[:-1])
    first = np.flatnonzero(is_new)
    lengths = np.zeros(len(first), LENGTH)
    lengths["frames"], lengths["rate"], lengths["channels"] = frames[first], rate[first], channels[first]
    lengths["count"] = np.diff(first, append=len(order))
    return lengths, order.astype(np.int32)
