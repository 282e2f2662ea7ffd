"""`layout="runs"`: puts the blocks of a finished shard in the order of its examples' lengths.

Lengths are known only once the audio is decoded, and some inputs can only be read forwards. So a shard is written in
the order of its input, and then copied. Nothing is encoded again.
"""

from pathlib import Path

import numpy as np

from grainspeech.store.files import ShardFile
from grainspeech.store.layout import Encoding, Table
from grainspeech.store.shard_writer import ShardWriter


def sort_shard(path: Path, blocks: Table, spans: Table, audio_spans: Table) -> Table:
    """Rewrites a shard of any stream, corrects its `spans` in place, and returns its new `BLOCK` table."""
    if not len(blocks):
        return blocks
    is_stored = (spans["encoding"] != Encoding.ABSENT) & (spans["frames"] * spans["width"] > 0)
    is_stored &= spans["block"] < len(blocks)  # the block of an entry that failed may not have been written
    seconds = audio_spans["frames"] / np.maximum(audio_spans["rate"], 1)  # a failed entry has no rate
    order = _block_order(len(blocks), spans[is_stored], seconds[is_stored])
    unsorted = path.replace(path.with_suffix(".unsorted"))
    source = ShardFile(unsorted)
    writer = ShardWriter(path)
    for offset, size in blocks[["offset", "size"]][order].tolist():
        payload = bytearray(size)
        source.read_into(offset, memoryview(payload))
        writer.write(bytes(payload))
    sorted_blocks = writer.close()
    unsorted.unlink()
    if (sorted_blocks["checksum"] != blocks["checksum"][order]).any():
        raise OSError(f"{unsorted} does not read back as it was written")
    spans["block"][is_stored] = np.argsort(order)[spans["block"][is_stored]]
    return sorted_blocks


def _block_order(count: int, spans: Table, seconds: Table) -> Table:
    """The blocks in their new order. Segments that share a block stay together, and go by the shortest of them."""
    lasts = spans["block"] + (spans["skip"] + spans["frames"] - 1) // spans["block_frames"]
    reach = np.full(count, -1)
    np.maximum.at(reach, spans["block"], lasts)
    is_continued = np.maximum.accumulate(reach)[:-1] >= np.arange(1, count)
    groups = np.append(0, np.cumsum(~is_continued))
    shortest = np.full(count, np.inf)  # blocks that no example uses go last
    np.minimum.at(shortest, groups[spans["block"]], seconds)
    return np.argsort(shortest[groups], kind="stable")
