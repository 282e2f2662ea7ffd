"""Puts the shards of a new array into a finished corpus. A kill at any moment leaves the corpus whole."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydantic
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError
from grainspeech.conversion.arrays import store_array
from grainspeech.conversion.run_writer import Span
from grainspeech.conversion.workspace import Workspace
from grainspeech.features.rates import warn_of_wrong_rate
from grainspeech.store import layout
from grainspeech.store.files import file_checksum, sync
from grainspeech.store.metadata import Earlier, ShardInfo, StreamInfo, StreamName, stream_fingerprint, write_metadata
from grainspeech.store.shard_writer import ShardWriter
from grainspeech.store.shards import save_shard_table
from grainspeech.store.store import Store
from grainspeech.store.tables import describe_tables

SHARD = "shard"
_ROWS, _SPANS, _BLOCKS = "rows.npy", "spans.npy", "blocks.npy"


def check_name(store: Store, name: str, replace: bool) -> None:
    try:
        pydantic.TypeAdapter(StreamName).validate_python(name)
    except pydantic.ValidationError:
        raise GrainspeechError(
            f"An array cannot be called {name!r}: use up to 64 letters, digits and _, from a letter."
        ) from None
    alike = [other for other in store.streams if other.lower() == name.lower() and other != name]
    if name in store.index.fields or alike:  # names that differ in case are one file on some disks
        raise GrainspeechError(f"{store.folder} already has a column or array like {name!r}. Choose another name.")
    if name in store.streams and store.streams[name].info.is_audio and not replace:
        raise GrainspeechError(f"{name!r} is a recording of {store.folder}. Choose another name.")


class WrittenShard(NamedTuple):
    """A finished shard of an array, with the tables of the rows that it holds."""

    rows: NDArray[np.int64]
    spans: layout.Table
    blocks: layout.Table


class ArrayShard:
    """Writes one shard of a new array, for a corpus or for a layer."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._shard = ShardWriter(path)
        self._rows: list[int] = []
        self._spans: list[Span] = []
        self.bytes = 0

    def add(self, row: int, parts: Iterable[NDArray[Any]], rate: float) -> None:
        self._rows.append(row)
        span = store_array(parts, rate, self._shard)
        self._spans.append(span)
        self.bytes += span[2] * span[5] * layout.RAW_TYPES[span[6]].itemsize

    def close(self) -> WrittenShard:
        written = WrittenShard(np.array(self._rows, np.int64), np.array(self._spans, layout.SPAN), self._shard.close())
        self._rows, self._spans = [], []
        return written


def describe_shard(path: Path, blocks: layout.Table) -> ShardInfo:
    return ShardInfo(file=path.name, records=len(blocks), size=path.stat().st_size, checksum=file_checksum(path))


class ShardFolder(ArrayShard):
    """One shard of a new array, which waits with its tables in a folder of its own."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / SHARD)
        self.folder = folder

    def close(self) -> WrittenShard:
        written = super().close()
        for name, table in zip((_ROWS, _SPANS, _BLOCKS), written, strict=True):
            np.save(self.folder / name, table)
        for path in self.folder.iterdir():
            sync(path)
        return written


def publish_stream(store: Store, name: str, folders: list[Path], frame_shape: Any, replace: bool) -> int:
    """Returns how many examples got the array. Only new files are written until `corpus.json` changes."""
    home = Path(str(store.folder))
    old = store.streams.get(name)
    metadata = store.metadata.model_copy(deep=True)
    kept = None if replace else old
    revision = old.info.revision + 1 if old else 0
    spans = kept.spans[:] if kept else np.zeros(len(store), layout.SPAN)
    tables = [kept.blocks[:] if kept else np.zeros(0, layout.BLOCK)]
    shards = list(kept.info.shards if kept else ())
    rows = [np.load(folder / _ROWS) for folder in folders]
    table_names = [layout.spans_file(name, revision), layout.blocks_file(name, revision)]
    shard_names = [layout.shard_file(name, len(shards) + number, revision) for number in range(len(folders))]
    Workspace(home).expect(
        [*table_names, *map(layout.pages_file, table_names), layout.shards_file(name, revision), *shard_names]
    )
    for folder, places in zip(folders, rows, strict=True):
        added = np.load(folder / _SPANS)
        blocks = np.load(folder / _BLOCKS)
        added["block"] += sum(map(len, tables))
        spans[places] = added
        blocks["shard"] = len(shards)
        tables.append(blocks)
        path = (folder / SHARD).replace(home / layout.shard_file(name, len(shards), revision))
        shards.append(describe_shard(path, blocks))
    blocks = np.concatenate(tables)
    paths = [home / table for table in table_names]
    for path, table in zip(paths, (spans, blocks), strict=True):
        np.save(path, table)
        sync(path)
    for file in (layout.spans_file(name, revision - 1), layout.blocks_file(name, revision - 1)) if old else ():
        del metadata.tables[file]
        metadata.tables.pop(layout.pages_file(file), None)
    metadata.tables.pop(layout.shards_file(name, revision - 1), None)
    for path in save_shard_table(home, name, revision, shards):
        sync(path)
        paths.append(path)
    metadata.tables |= describe_tables(paths)
    metadata.streams[name] = StreamInfo(
        fingerprint=stream_fingerprint(spans, blocks), frame_shape=frame_shape, shards=shards, revision=revision
    )
    if kept and metadata.earlier:
        _keep_earlier_checksum(metadata.earlier[-1], name, kept.info, metadata.streams[name], np.concatenate(rows))
    write_metadata(home, metadata)
    _check_rate(store, name, np.concatenate(rows), spans)
    return sum(map(len, rows))


def _keep_earlier_checksum(
    earlier: Earlier, name: str, old: StreamInfo, new: StreamInfo, rows: NDArray[np.int64]
) -> None:
    """Giving an array to appended examples alone leaves the corpus as it was before them, and its checkpoints valid."""
    change = earlier.streams.get(name)
    if change and change.after == old.fingerprint and rows.min() >= earlier.examples:
        earlier.streams[name] = change._replace(after=new.fingerprint)


def _check_rate(store: Store, name: str, rows: NDArray[np.int64], spans: layout.Table) -> None:
    audio = store.streams[layout.AUDIO].spans[rows]

    def describe(place: int) -> str:
        return f"The array {name!r} of example {store.index.take('id', rows[[place]])[0].as_py()!r}"

    warn_of_wrong_rate(spans["frames"][rows], spans["rate"][rows], audio["frames"] / audio["rate"], describe)
