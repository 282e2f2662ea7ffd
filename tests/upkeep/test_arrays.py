"""Stored integers, and upkeep from Python."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import grainspeech as gs
from helpers import RATE, check_guarantees, folder_bytes, one_batch, pcm, refused


@pytest.fixture
def folder(clips, here):
    return Path(shutil.copytree(clips.corpus, "corpus"))


def codes_of(clips, dtype):
    first = np.iinfo(dtype).max - 250 if np.dtype(dtype).kind in "iu" else 0
    frames = (round(len(signal) / 160) for signal in clips.signals)
    return {
        f"clip{i}": (first + np.arange(2 * count) % 250).astype(dtype).reshape(-1, 2) for i, count in enumerate(frames)
    }


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64", "float16"])
def test_an_array_keeps_its_dtype_and_no_audio_is_rewritten(clips, folder, dtype):
    before, codes = folder_bytes(folder), codes_of(clips, dtype)
    assert gs.add_arrays(folder, "km", reversed(codes.items()), frame_rate=50) == 60
    after = folder_bytes(folder)
    assert [name for name in before if before[name] != after[name]] == ["corpus.json"]
    assert json.loads(after["corpus.json"])["version"] == 1 and gs.verify(folder)["ok"]
    for batch in check_guarantees(gs.Corpus(folder), gs.Buckets(30), [gs.Array("km", pad_value=7)]):
        for index, values, length in zip(batch["index"], batch["km"], batch["km_lengths"], strict=True):
            np.testing.assert_array_equal(values[:length], codes[f"clip{index}"], strict=True)
            assert (values[length:] == 7).all()


def test_arrays_can_come_in_parts_and_a_mistake_changes_nothing(clips, folder):
    codes = list(codes_of(clips, "uint8").items())
    gs.add_arrays(folder, "km", codes[:50], frame_rate=50)
    with refused(r"'clip5\d'", "missing"):
        one_batch(gs.Corpus(folder), gs.Array("km"))
    before = folder_bytes(folder)
    for name, given, message in [
        ("km", [codes[50], codes[0]], "already has one"),
        ("km", [codes[50], ("lost", codes[0][1])], "no example 'lost'"),
        ("km", [("clip50", np.zeros((2, 9)))], "frames first"),
        ("km", [("clip50", ["a"])], "cannot be stored"),
        ("label", codes, "label"),
    ]:
        with refused(message):
            gs.add_arrays(folder, name, given, frame_rate=50)
    assert folder_bytes(folder) == before
    gs.add_arrays(gs.Corpus(folder), "km", dict(codes[50:]), frame_rate=50)
    batch = one_batch(gs.Corpus(folder), gs.Array("km", dtype="int32", pad_value=-100))
    assert (batch["km"] >= 0).sum() == sum(values.size for _, values in codes)
    with refused("pad_value=-100 does not fit uint8"):
        one_batch(gs.Corpus(folder), gs.Array("km", pad_value=-100))


def loud_frames(audio, sample_rate):
    return (np.abs(audio[::160, None]) * 32768).astype(np.int32) + 2**24


def test_add_features_keeps_integers(clips, folder):
    gs.add_features(folder, gs.features.Extractor(loud_frames, 0.02, 1), name="units", workers=1)
    expected = np.abs(clips.signals[3][::160, None]).astype(np.int32) + 2**24
    np.testing.assert_array_equal(gs.Corpus(folder)[3]["units"], expected, strict=True)


def test_relabel_stores_a_column(folder):
    scored = gs.Corpus(folder)[:2].with_column("score", [0.5, 1.5])
    assert gs.relabel(folder, scored.to_arrow(["id", "score"]))["added"] == ["score"]
    gs.relabel(folder, {"clip2": {"score": np.float32(2.5), "label": "z"}})
    assert gs.Corpus(folder)[:4].to_arrow(["score", "label"]).to_pydict() == {
        "score": [0.5, 1.5, 2.5, None],
        "label": list("abza"),
    }
    with refused(r"labels\[0\]", "no example 'lost'"):
        gs.relabel(folder, [{"id": "lost", "score": 1}])


def test_verify_names_the_examples_that_damage_costs(folder):
    (shard,) = folder.glob("audio-*.array*")
    data = bytearray(shard.read_bytes())
    data[2000] ^= 1
    shard.write_bytes(data)
    report = gs.verify(gs.Corpus(folder))
    assert not report["ok"] and len(report["damaged"][0]["examples"]) == 1


def test_export_writes_what_a_view_shows(clips, corpus, here):
    manifest = gs.export(corpus[:2].join(30), "out")
    (line,) = map(json.loads, manifest.read_text().splitlines())
    audio, rate = soundfile.read(manifest.parent / line["audio_filepath"])
    np.testing.assert_array_equal(pcm(audio), np.concatenate(clips.signals[:2]))
    assert (rate, line["id"]) == (RATE, "clip0+clip1")
