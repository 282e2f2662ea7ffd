"""Reads every byte of a corpus against its checksums, and names the examples that damage costs."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from grainspeech.base.errors import DamageError, StorageError
from grainspeech.corpus.corpus import Corpus
from grainspeech.store.block_reader import BlockReader
from grainspeech.store.folders import Location, size_and_checksum
from grainspeech.store.index import ColumnChecksums
from grainspeech.store.metadata import ShardInfo
from grainspeech.store.store import Store
from grainspeech.store.stream import Stream
from grainspeech.store.tables import check_table
from grainspeech.tools.upkeep.folders import store_of

_THREADS = 8
_CHUNK = 1 << 16


def verify(corpus: Corpus | str | Path) -> dict[str, Any]:
    """Checks every byte of a corpus folder. `ok` says whether it is whole, and `damaged` lists each bad shard with the
    examples that it costs. A damaged table or index raises, as nothing can then be said about examples.

    >>> gs.verify("corpora/train")["ok"]
    True
    """
    store = store_of(corpus, "verify")
    for name, info in store.metadata.tables.items():
        check_table(store.folder / name, info)
    _check_index(store)
    shards = [(stream, number) for stream in store.streams.values() for number in range(len(stream.paths))]
    names = {shard.checksum: shard.file for stream in store.streams.values() for shard in stream.info.shards}

    def check(item: tuple[Stream, int]) -> str | None:
        return _diagnose(item[0].paths[item[1]], item[0].info.shards[item[1]], names)

    pool = ThreadPoolExecutor(_THREADS)
    try:
        faults = list(
            tqdm(pool.map(check, shards), "Verifying", len(shards), leave=False, unit=" shards", disable=None)
        )
    finally:
        pool.shutdown(cancel_futures=True)
    damaged = []
    for stream in store.streams.values():
        by_shard = {
            number: fault for (owner, number), fault in zip(shards, faults, strict=True) if owner is stream and fault
        }
        for number, rows in _lost_rows(stream, list(by_shard)).items():
            examples = store.index.take("id", rows).to_pylist()
            damaged.append({"shard": stream.paths[number].name, "problem": by_shard[number], "examples": examples})
    return {"ok": not damaged, "examples": len(store), "shards": len(shards), "damaged": damaged}


def _check_index(store: Store) -> None:
    checksums = ColumnChecksums(store.index.schema)
    for group in range(len(store.index.starts) - 1):
        checksums.update(store.index.read_group(group))
    if checksums.result() != store.index.checksums or store.index.starts[-1] != len(store):
        raise DamageError(
            f"{store.folder / store.index_name} is not as it was written. Copy it again, or convert again."
        )


def _diagnose(path: Location, info: ShardInfo, names: dict[str, str]) -> str | None:
    try:
        size, checksum = size_and_checksum(path)
    except OSError as error:
        if isinstance(error, FileNotFoundError):
            return "is missing"
        raise StorageError(f"{path} cannot be read: {error.strerror}.") from None
    if checksum == info.checksum:
        return None
    if checksum in names:
        return f"holds what belongs in {names[checksum]}"
    return f"is truncated to {size:,} of {info.size:,} bytes" if size < info.size else "has changed bytes"


def _lost_rows(stream: Stream, shards: list[int]) -> dict[int, np.ndarray[Any, Any]]:
    """For each damaged shard, the examples that need one of its bad blocks."""
    if not shards:
        return {}
    reader = BlockReader(stream.paths)
    is_bad = np.zeros(len(stream.blocks), bool)
    firsts = np.cumsum([0, *(shard.records for shard in stream.info.shards)])
    for number in shards:
        for block in range(firsts[number], firsts[number + 1]):
            try:
                next(reader.payloads(stream.blocks[block : block + 1]))
            except DamageError:
                is_bad[block] = True
    bad_extents = []
    for start in range(0, len(stream.spans), _CHUNK):
        extents = stream.extents(stream.spans[start : start + _CHUNK])
        extents["span"] += start
        bad_extents.append(extents[is_bad[firsts[extents["shard"]] + extents["record"]]])
    lost = np.concatenate(bad_extents)
    return {number: np.unique(lost["span"][lost["shard"] == number]) for number in shards}
