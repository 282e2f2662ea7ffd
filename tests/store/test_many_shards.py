"""A stream with many shards has them in a table, which is version 3 of the format."""

import json

import numpy as np
import pytest

import grainspeech as gs
from grainspeech.conversion import task_plan
from grainspeech.store import shards
from helpers import assert_audio, noise, refused, write_jsonl, write_wav


@pytest.fixture(autouse=True)
def small_shards(here, monkeypatch):
    monkeypatch.setattr(shards, "MOST_LISTED", 2)
    monkeypatch.setattr(task_plan, "_TASK_BYTES", (1, 1))


def manifest(numbers):
    rows = [{"audio_filepath": str(write_wav(f"{number}.wav", noise(400, number)))} for number in numbers]
    return write_jsonl("manifest.jsonl", rows)


def signals(numbers):
    return [noise(400, number) for number in numbers]


def test_it_is_appended_to_overwritten_given_arrays_and_verified(here):
    gs.convert(manifest(range(2)), "corpus", workers=1)
    assert json.loads((here / "corpus/corpus.json").read_text())["version"] == 1
    for stop in (4, 6):
        gs.convert(manifest(range(stop - 2, stop)), "corpus", workers=1, append=True)
        assert_audio(gs.Corpus("corpus"), signals(range(stop)))
    gs.add_features("corpus", gs.features.Fbank(), workers=1)
    metadata = json.loads((here / "corpus/corpus.json").read_text())
    assert metadata["version"] == 3 and "shards" not in metadata["streams"]["audio"]
    assert [path.name for path in here.glob("corpus/audio*.shards.npy")] == ["audio.2.shards.npy"]
    assert gs.verify("corpus")["ok"]
    gs.convert(manifest(range(10, 13)), "corpus", workers=1, overwrite=True)
    assert_audio(gs.Corpus("corpus"), signals(range(10, 13)))
    assert len(list(here.glob("corpus/*.array_record"))) == 3 and gs.verify("corpus")["ok"]


def test_opening_it_does_no_work_for_each_shard(monkeypatch):
    gs.convert(manifest(range(5)), "corpus", workers=1)
    with monkeypatch.context() as patched:
        patched.setattr(shards.ShardTable, "file", None)
        loader = gs.Loader(gs.Corpus("corpus"), gs.Fixed(5), [gs.Audio(dtype="int16")], shuffle=False)
    np.testing.assert_array_equal(loader.batches[0]["audio"], signals(range(5)))


def test_a_damaged_table_of_shards_is_named(here):
    gs.convert(manifest(range(3)), "corpus", workers=1)
    path = here / "corpus/audio.shards.npy"
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    with refused("audio.shards.npy is missing or damaged"):
        gs.Corpus("corpus")
