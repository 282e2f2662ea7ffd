"""Writes a corpus of any size quickly: a true index over a few real shards, whose audio the examples share."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import grainspeech as gs
from benchmarks.data import RATE, speech_like
from grainspeech.store import index, layout
from grainspeech.store.metadata import read_metadata, write_metadata
from grainspeech.store.shards import save_shard_table
from grainspeech.store.store import corpus_fingerprint
from grainspeech.store.tables import describe_tables

_CHUNK = 1 << 22
_LINKS = 50_000  # to one file, which a file system limits


def write_index_only(
    folder: Path,
    samples: np.ndarray,
    shards: int = 1,
    labels: int = 1000,
    own_blocks: bool = False,
    columns: pa.Table | None = None,
    version: int = 3,
) -> Path:
    """Example i is the first `samples[i]` of one recording, in shard `i % shards`. The shards are hard links.

    With `own_blocks`, each example has its own rows in the table of blocks, which so has its true size. The rows of
    `columns` are repeated for as many examples as there are. With `version` 1, the first release opens the corpus.
    """
    gs.write_corpus([{"audio": speech_like(int(samples.max())), "sample_rate": RATE}], folder)
    metadata, span, blocks = (
        read_metadata(folder),
        np.load(folder / "audio.spans.npy"),
        np.load(folder / "audio.blocks.npy"),
    )
    stream = metadata.streams["audio"]
    for number in range(1, shards):
        stream.shards.append(stream.shards[0].model_copy(update={"file": layout.shard_file("audio", number)}))
        source = stream.shards[(number - 1) // _LINKS * _LINKS]
        link = os.link if number % _LINKS else shutil.copyfile
        link(folder / source.file, folder / stream.shards[-1].file)
    tables = [folder / name for name in metadata.tables]
    if version > 2:
        tables += save_shard_table(folder, "audio", 0, stream.shards)
    copies = len(samples) if own_blocks else shards
    every = np.tile(blocks, copies)
    every["shard"] = np.repeat(np.arange(copies) % shards, len(blocks))
    np.save(folder / "audio.blocks.npy", every)
    with open(folder / "audio.spans.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": layout.SPAN.descr, "fortran_order": False, "shape": samples.shape}
        )
        for start in range(0, len(samples), _CHUNK):
            own = np.repeat(span, len(samples[start : start + _CHUNK]))
            own["frames"], own["block"] = (
                samples[start : start + _CHUNK],
                (start + np.arange(len(own))) % copies * len(blocks),
            )
            own.tofile(file)
    counts = np.bincount(samples)
    lengths = np.zeros(np.count_nonzero(counts), layout.LENGTH)
    lengths["frames"], lengths["rate"], lengths["channels"], lengths["count"] = (
        np.flatnonzero(counts),
        RATE,
        1,
        counts[counts > 0],
    )
    np.save(folder / layout.LENGTHS_FILE, lengths)
    keys = samples.astype(np.int64) << 32 | np.arange(len(samples))
    keys.sort()
    np.save(folder / layout.BY_LENGTH_FILE, keys.astype(np.int32))
    _write_columns(folder, every, labels, columns)
    metadata.examples, metadata.seconds = len(samples), float(samples.sum(dtype=np.int64) / RATE)
    metadata.tables = describe_tables(tables)
    metadata.fingerprint = corpus_fingerprint(stream.fingerprint, f"{len(samples)} ids")
    write_metadata(folder, metadata)
    return folder


def _write_columns(folder: Path, blocks: np.ndarray, labels: int, repeated: pa.Table | None) -> None:
    """Hashing every value would take longer than all the rest, so the checksums are names, and `verify` fails."""
    spans = np.load(folder / "audio.spans.npy", mmap_mode="r")
    schema = pa.schema(
        [("id", pa.string()), *index.MEASURED_FIELDS, ("label", pa.int64()), *(repeated.schema if repeated else ())]
    )
    with pq.ParquetWriter(folder / layout.INDEX_FILE, schema, compression="zstd", write_page_checksum=True) as writer:
        for start in range(0, len(spans), index.GROUP_ROWS):
            own = np.array(spans[start : start + index.GROUP_ROWS])
            numbers = start + np.arange(len(own))
            columns = [
                pc.cast(pa.array(numbers), pa.string()),
                *index.measured_columns(own, blocks),
                pa.array(numbers % labels),
                *(repeated.take(numbers % len(repeated)).columns if repeated else ()),
            ]
            writer.write_table(pa.Table.from_arrays(columns, schema=schema))
        checksums = {"id": f"{len(spans)} ids", "label": f"{len(spans)} by {labels}"}
        checksums |= {name: f"{len(spans)} of {name}" for name in (repeated.column_names if repeated else ())}
        writer.add_key_value_metadata({"grainspeech.checksums": json.dumps(checksums)})
