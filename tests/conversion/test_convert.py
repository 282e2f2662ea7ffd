"""Conversion itself, from NeMo manifests."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soxr

import grainspeech as gs
from helpers import (
    RATE,
    assert_audio,
    converted,
    corpus_of_signals,
    folder_bytes,
    make_clips,
    noise,
    pcm,
    refused,
    run_python,
    tone,
    write,
    write_jsonl,
    write_wav,
)


def test_any_worker_count_gives_the_same_bytes_even_from_an_unguarded_script(here):
    clips = make_clips(here, 40, longest=30, shortest=10)
    assert gs.convert(clips.manifest, "one", workers=1).shards > 2
    run_python(write("script.py", "import grainspeech as gs\ngs.convert('train.jsonl', 'three', workers=3)"))
    assert folder_bytes("one") == folder_bytes("three")
    assert_audio(gs.Corpus("three"), clips.signals)


def test_several_manifests_join_in_order(here):
    first, second = make_clips(here / "a", 2), make_clips(here / "b", 3)
    for inputs in (["b/train.jsonl", first.manifest], "b/train.jsonl, a/train.jsonl", "{b,a}/train.jsonl"):
        corpus = converted(inputs)
        assert_audio(corpus, second.signals + first.signals)
    assert corpus.column("id") == ["clip0", "clip1", "clip2", "clip0#2", "clip1#2"]


def test_every_key_is_kept(here):
    values = {
        "tags": [["a"], []],
        "meta": [{"x": 1}, {"y": [None]}],
        "big": [2**60, 1],
        "ok": [True, None],
        "a.b": [1, 2],
    }
    corpus = corpus_of_signals([noise(9)] * 2, id=["u", 7], sample_rate=[1, 2], **values)
    assert {name: corpus.column(name) for name in values} == values
    assert corpus.column("id") == ["u", "7"]
    assert (corpus[1]["source_sample_rate"], corpus[1]["sample_rate"]) == (2, RATE)


def test_lengths_are_measured_and_a_rounded_duration_loses_no_sample(here):
    write_wav("a.wav", signal := noise(2384))
    rows = [{"audio_filepath": "a.wav", "duration": seconds} for seconds in (0.29, 0.3, 60, None, 0.1)]
    summary = gs.convert(write_jsonl("m.jsonl", rows), "corpus")
    assert_audio(gs.Corpus("corpus"), [signal] * 4 + [signal[:800]])
    assert summary.notes == {"overstated": 1, "understated": 1}


@pytest.mark.parametrize("codec", ["pcm", "flac"])
def test_segments_in_any_order_share_their_overlaps_and_leave_gaps_out(here, codec):
    write_wav("long.wav", signal := noise(600 * RATE))
    times = [(300, 40), (10, 20), (20, 20), (310.5, 0.001), (40, 5), (599, 1), (10, 20)]
    rows = [{"audio_filepath": "long.wav", "offset": start, "duration": length} for start, length in times]
    gs.convert(write_jsonl("m.jsonl", rows), "corpus", codec=codec)
    corpus = gs.Corpus("corpus")
    expected = [signal[round(start * RATE) :][: round(length * RATE)] for start, length in times]
    assert_audio(corpus, expected)
    (batch,) = gs.Loader(corpus, gs.Fixed(7), shuffle=False)
    for row, segment in zip(batch["audio"], expected, strict=True):
        np.testing.assert_array_equal(pcm(row), np.pad(segment, (0, len(row) - len(segment))))
    assert np.load("corpus/audio.blocks.npy")["size"].sum() <= (40 + 30 + 5 + 1) * RATE * 2
    assert corpus.column("id")[:2] == ["long@300", "long@10"]


@pytest.mark.parametrize("float32", [False, True])
def test_resampling_in_pieces_equals_resampling_whole(here, float32):
    write_wav("a.wav", tone(700_001, 44100), 44100)
    manifest = write_jsonl("m.jsonl", [{"audio_filepath": "a.wav"}])
    example = converted(manifest, sample_rate=16000, float32=float32)[0]
    expected = soxr.resample(converted(manifest)[0]["audio"], 44100, 16000)
    assert (example["sample_rate"], len(example["audio"])) == (16000, 253_969)
    np.testing.assert_allclose(example["audio"][: len(expected)], expected, atol=1e-6 if float32 else 2e-5)


def test_an_existing_corpus_is_replaced_only_on_request_and_only_by_a_whole_one(here):
    old, new = make_clips(here / "old", 3), make_clips(here / "new", 2)
    gs.convert(old.manifest, "corpus")
    write("corpus/notes.txt", "mine")
    before = folder_bytes("corpus")
    with refused("already holds a corpus", "--overwrite"):
        gs.convert(new.manifest, "corpus")
    with refused("gone.wav"):
        gs.convert(write_jsonl("bad.jsonl", [{"audio_filepath": "gone.wav"}]), "corpus", overwrite=True)
    assert folder_bytes("corpus") == before
    gs.convert(new.manifest, "corpus", overwrite=True)
    assert_audio(gs.Corpus("corpus"), new.signals)
    assert Path("corpus/notes.txt").read_text() == "mine"
    write("other/index.parquet", "not ours")
    with refused("index.parquet would be replaced"):
        gs.convert(new.manifest, "other")


def test_a_bad_entry_stops_it_or_is_listed(here):
    clips = make_clips(here, 5)
    Path("wavs/clip3.wav").unlink()
    write("wavs/clip1.wav", "not audio at all")
    with refused(r"train.jsonl:4", "clip3.wav was not found", "--on-error skip"):
        gs.convert("train.jsonl", "corpus")
    assert not Path("corpus").exists()
    summary = gs.convert("train.jsonl", "corpus", on_error="skip")
    report = [json.loads(line) for line in summary.report.read_text().splitlines()]
    assert [entry["place"] for entry in report] == ["train.jsonl:2", "train.jsonl:4"] and summary.skipped == 2
    assert_audio(gs.Corpus("corpus"), clips.signals[::2])
    write_wav("wavs/clip3.wav", clips.signals[3])
    with refused(r"train.jsonl:2", "clip1.wav", "cannot be decoded"):
        gs.convert("train.jsonl", "again")


def test_a_disk_too_small_for_the_estimate_stops_it_before_any_audio(here, monkeypatch):
    import soundfile

    soundfile.write("a.mp3", tone(60 * 16000, 16000), 16000)
    for i in range(5):
        shutil.copy("a.mp3", f"{i}.mp3")
    manifest = write_jsonl("m.jsonl", [{"audio_filepath": f"{i}.mp3"} for i in range(5)])
    size, usage = gs.convert(manifest, "fits").bytes, shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=size * 0.9))
    with refused(r"needs about 9\.\d+ MB", "--codec fastflac", "--sample-rate"):
        gs.convert(manifest, "corpus")
    assert not Path("corpus").exists()
    assert gs.convert(manifest, "corpus", sample_rate=8000).examples == 5
