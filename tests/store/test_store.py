"""The format on disk, read by stock libraries and by our byte ranges."""

import json
import os
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from array_record.python.array_record_module import ArrayRecordReader
from hypothesis import given
from hypothesis import strategies as st

import grainspeech as gs
from grainspeech.store import framing, mapping, tables
from grainspeech.store.column_types import arrow_field, merge_types, to_arrow, to_python, type_of
from grainspeech.store.files import ShardFile
from grainspeech.store.shard_writer import ShardWriter
from helpers import assert_audio, assert_same_batches, refused

AROUND_EDGES = st.sampled_from([127, 128, 16383, 16384, *range(65380, 65560)])


@given(st.lists(st.integers(1, 200_000) | AROUND_EDGES, min_size=1, max_size=8))
def test_byte_ranges_give_what_the_stock_reader_gives(sizes):
    records = [np.random.default_rng(size).bytes(size) for size in sizes]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "shard"
        writer = ShardWriter(path)
        for record in records:
            writer.write(record)
        blocks, file = writer.close(), ShardFile(path)
        assert ArrayRecordReader(str(path)).read_all() == records
        for record, offset in zip(records, blocks["offset"].tolist(), strict=True):
            target = bytearray(len(record))
            file.read_into(offset, memoryview(target))
            assert target == record
            assert framing.cut_out(path.read_bytes()[9:], 9, offset, len(record)) == record


def test_stock_libraries_read_the_audio_from_the_index(clips):
    shards = json.loads((clips.corpus / "corpus.json").read_text())["streams"]["audio"]["shards"]
    for row, signal in zip(pq.read_table(clips.corpus / "index.parquet").to_pylist(), clips.signals, strict=True):
        shard = shards[row["audio"]["shard"]]
        reader = ArrayRecordReader(str(clips.corpus / shard["file"]))
        assert reader.num_records() == shard["records"]
        samples = np.frombuffer(b"".join(reader.read_all()[row["audio"]["record"] :][:3]), "<i2")
        np.testing.assert_array_equal(samples[row["audio"]["skip"] :][: row["num_samples"]], signal)


def json_values(leaves):
    return st.recursive(
        leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner)
    )


@given(
    st.lists(
        json_values(st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()),
        min_size=1,
        max_size=4,
    )
)
def test_any_json_values_survive_a_column_in_any_order(values):
    forward = backward = "null"
    for first, last in zip(values, reversed(values), strict=True):
        forward, backward = merge_types(forward, type_of(first)), merge_types(backward, type_of(last))
    assert forward == backward
    found = to_python(to_arrow(values, forward), arrow_field("x", forward))
    if forward == "mixed":
        values = [value if value is None or isinstance(value, str) else json.dumps(value) for value in values]
    assert found == values


def test_a_moved_corpus_keeps_its_checkpoints(clips, corpus, tmp_path):
    batches = iter(gs.Loader(corpus, gs.Fixed(8)))
    next(batches)
    moved = iter(gs.Loader(gs.Corpus(shutil.copytree(clips.corpus, tmp_path / "moved")), gs.Fixed(8)))
    moved.set_state(batches.get_state())
    assert_same_batches(moved, batches)


def test_corpus_and_loader_pickle_small_for_worker_processes(clips, corpus):
    assert_audio(pickle.loads(pickle.dumps(gs.Corpus([clips.corpus] * 2))), clips.signals * 2)
    loader = gs.Loader(corpus.filter(max_duration=3), gs.Buckets(30), [gs.Audio(), gs.Label()])
    assert len(pickle.dumps(loader)) < 20_000
    assert_same_batches(pickle.loads(pickle.dumps(loader)), loader)


@pytest.mark.parametrize(
    "name", ["audio.spans.npy", "audio.blocks.npy", "lengths.npy", "by_length.npy", "index.parquet", "corpus.json"]
)
def test_a_damaged_or_missing_table_is_refused_by_name(clips, tmp_path, name):
    folder = shutil.copytree(clips.corpus, tmp_path / "copy")
    data = bytearray((folder / name).read_bytes())
    data[-2] ^= 1
    (folder / name).write_bytes(data)
    with refused(name):
        gs.Corpus(folder)
    os.remove(folder / name)
    with refused(name):
        gs.Corpus(folder)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"version": 1', '"version": 4', "version 4.*Upgrade"), ('"audio-0', '"../audio-0', "damaged")],
)
def test_metadata_from_the_future_or_pointing_outside_is_refused(clips, tmp_path, old, new, message):
    path = shutil.copytree(clips.corpus, tmp_path / "copy") / "corpus.json"
    path.write_text(path.read_text().replace(old, new))
    with refused(message):
        gs.Corpus(path.parent)


def test_huge_tables_give_the_same_batches(clips, corpus, monkeypatch):
    expected = list(gs.Loader(corpus, gs.Buckets(30), epochs=3))
    monkeypatch.setattr(tables, "_HUGE_BYTES", 0)
    monkeypatch.setattr(mapping, "_COPIED_BYTES", 0)
    assert_same_batches(gs.Loader(gs.Corpus(clips.corpus), gs.Buckets(30), epochs=3), expected)


@given(
    starts=st.lists(st.integers(0, 4999), min_size=1, max_size=20),
    length=st.integers(0, 1500),
    damaged=st.none() | st.integers(0, 4999),
)
@pytest.mark.parametrize("huge_bytes", [0, 1 << 30])
def test_a_large_table_gives_the_rows_that_were_written_or_an_error(
    tmp_path_factory, huge_bytes, starts, length, damaged
):
    folder = tmp_path_factory.mktemp("table")
    written = np.arange(5000) * 3
    starts = np.array(starts)
    lengths = np.minimum(length, len(written) - starts)
    expected = np.concatenate([written[start : start + count] for start, count in zip(starts, lengths, strict=True)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "WHOLE_BYTES", 1000)
        patch.setattr(tables, "_HUGE_BYTES", huge_bytes)
        np.save(folder / "rows.npy", written)
        listed = tables.describe_tables([folder / "rows.npy"])
        np.save(folder / "rows.npy", written + (np.arange(5000) == damaged))
        table = tables.open_table(folder, "rows.npy", listed)
        for read, rows in ((lambda: table[starts], written[starts]), (lambda: table.runs(starts, lengths), expected)):
            if damaged is not None and damaged // 512 in rows // 3 // 512:
                with refused("damaged"):
                    read()
            else:
                np.testing.assert_array_equal(read(), rows)
