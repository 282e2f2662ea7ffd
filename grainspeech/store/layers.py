"""Layers in storage. A layer is a corpus without audio, whose rows describe the examples of another.

It has one part for each time that `annotate` found new examples. The first is the layer's folder itself.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pydantic

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.store.column_tables import Indices, split_by_part
from grainspeech.store.folders import Location, read_file
from grainspeech.store.layout import BLOCK, SPAN, Encoding, Table
from grainspeech.store.overlays import RowPlaces
from grainspeech.store.shards import ShardPaths
from grainspeech.store.store import Store
from grainspeech.store.stream import Stream

LAYER_FILE = "layer.json"
VERSION = 1


class LayerJob(pydantic.BaseModel):
    """What one part of a layer is made from. docs/format.md describes the keys."""

    first: int
    stop: int
    corpus: str
    view: str
    examples: str
    settings: dict[str, str]
    code: str
    inputs: str
    tasks: int


class LayerInfo(pydantic.BaseModel):
    """The content of `layer.json`, which is written last."""

    format: str = "grainspeech layer"
    version: int = VERSION
    job: LayerJob
    outputs: dict[str, str | None]


class LayerPart(NamedTuple):
    """A finished part of a layer."""

    folder: Location
    info: LayerInfo


def part_folder(layer: Location, number: int) -> Location:
    return layer / f"appended-{number}" if number else layer


def read_layer_info(folder: Location) -> LayerInfo | None:
    """None if this part of a layer is not finished."""
    try:
        info = LayerInfo.model_validate_json(read_file(folder / LAYER_FILE))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError as error:
        raise GrainspeechError(f"{folder / LAYER_FILE} is damaged or is not a grainspeech file: {error!r}") from None
    if info.version != VERSION:
        raise GrainspeechError(
            f"{folder} has version {info.version}, and this grainspeech reads {VERSION}. Upgrade it."
        )
    return info


def read_parts(layer: Location, examples: int) -> list[LayerPart]:
    """The finished parts of a layer, up to the one that reaches this many examples."""
    parts: list[LayerPart] = []
    while not parts or parts[-1].info.job.stop < examples:
        folder = part_folder(layer, len(parts))
        info = read_layer_info(folder)
        if info is None:
            break
        parts.append(LayerPart(folder, info))
    return parts


class _JoinedBlocks:
    """The block tables of several streams, as one."""

    def __init__(self, streams: list[Stream | None]) -> None:
        self._streams = streams
        self.firsts = np.cumsum([0, *(len(stream.blocks) if stream else 0 for stream in streams)])
        self._first_shards = np.cumsum([0, *(len(stream.paths) if stream else 0 for stream in streams)]).tolist()

    def take(self, numbers: Indices) -> Table:
        blocks = np.zeros(len(numbers), BLOCK)
        for part, positions, own in split_by_part(self.firsts, numbers):
            if stream := self._streams[part]:
                blocks[positions] = stream.blocks.take(own)
                blocks["shard"][positions] += self._first_shards[part]
        return blocks


class _PlacedSpans:
    """The spans of a layer's array, by the rows of the corpus folder that it describes."""

    def __init__(self, streams: list[Stream | None], firsts: Indices, blocks: _JoinedBlocks, rows: RowPlaces) -> None:
        self._streams = streams
        self._firsts = firsts
        self._first_blocks = blocks.firsts
        self._rows = rows

    def take(self, rows: Indices) -> Table:
        spans = np.zeros(len(rows), SPAN)
        places = self._rows.find(rows)
        found = np.flatnonzero(places >= 0)
        for part, positions, own in split_by_part(self._firsts, places[found]):
            if stream := self._streams[part]:
                taken = stream.spans.take(own)
                taken["block"][taken["encoding"] != Encoding.ABSENT] += self._first_blocks[part]
                spans[found[positions]] = taken
        return spans

    __getitem__ = take


class LayerStream(Stream):
    """An array of a layer, which is read as if it were a stream of the corpus folder that it describes."""

    def __init__(self, parts: Sequence[Store], name: str, rows: RowPlaces) -> None:
        self._arguments = parts, name, rows
        streams = [part.streams.get(name) for part in parts]
        present = [stream for stream in streams if stream]
        fingerprint = hash_texts(*(stream.info.fingerprint for stream in present), rows.describe())
        self.info = present[0].info.model_copy(update={"fingerprint": fingerprint})
        self.paths = ShardPaths([shards for stream in present for shards in stream.paths.streams])
        blocks = _JoinedBlocks(streams)
        tables: Any = blocks, _PlacedSpans(streams, np.cumsum([0, *map(len, parts)]), blocks, rows)
        self.blocks, self.spans = tables

    def __reduce__(self) -> tuple[Any, ...]:
        return LayerStream, self._arguments


class LayeredStore(Store):
    """A corpus folder, with the arrays of a layer among its streams."""

    def __init__(self, store: Store, added: Mapping[str, LayerStream]) -> None:
        vars(self).update(vars(store))
        self.streams = {**store.streams, **added}
        self._arguments = store, added

    def __reduce__(self) -> tuple[Any, ...]:
        return LayeredStore, self._arguments
