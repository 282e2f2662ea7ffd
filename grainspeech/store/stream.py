"""One stream of a corpus, audio or a named array: which blocks hold which frames."""

from collections.abc import Callable

import numpy as np

from grainspeech.store.folders import Location
from grainspeech.store.layout import BLOCK, Table, blocks_file, spans_file
from grainspeech.store.metadata import StreamInfo
from grainspeech.store.shards import ShardPaths

# The part of one block that one span needs: `count` frames from `start`, after `done` from earlier blocks.
EXTENT = np.dtype([*BLOCK.descr, ("span", "<i8"), ("start", "<i8"), ("count", "<i8"), ("done", "<i8")])
# An extent begins with its block's record, and numpy copies that faster as bytes than by fields.
_BLOCK_AS_BYTES = np.dtype({"names": ["block"], "formats": [f"V{BLOCK.itemsize}"], "itemsize": EXTENT.itemsize})


class Stream:
    """The tables of one stream: a span for each example, and a record for each block."""

    def __init__(self, folder: Location, name: str, info: StreamInfo, open_table: Callable[[str], Table]) -> None:
        self.info = info
        self.spans = open_table(spans_file(name, info.revision))
        self.blocks = open_table(blocks_file(name, info.revision))
        self.paths = ShardPaths([(folder, info.shards)])

    def extents(self, spans: Table) -> Table:
        """The parts of blocks that these spans cover. Spans are passed in, so that a view or a crop can narrow them."""
        size = np.maximum(spans["block_frames"], 1)
        frames = spans["frames"] * (spans["width"] > 0)
        first, skip = np.divmod(spans["skip"], size)
        counts = -(-(skip + frames) // size) * (frames > 0)
        span = np.arange(len(spans)).repeat(counts)
        nth = np.arange(len(span)) - (counts.cumsum() - counts)[span]
        size = size[span]
        begins = nth * size - skip[span]  # where each block starts, counted in its span
        done = np.maximum(begins, 0)
        extents = np.empty(len(span), EXTENT)
        blocks = self.blocks.take((spans["block"] + first)[span] + nth)
        extents.view(_BLOCK_AS_BYTES)["block"] = blocks.view(_BLOCK_AS_BYTES["block"])
        extents["span"], extents["start"], extents["done"] = span, done - begins, done
        extents["count"] = np.minimum(begins + size, frames[span]) - done
        return extents
