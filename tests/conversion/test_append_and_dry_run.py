import itertools
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import grainspeech as gs
from grainspeech.conversion import dry_run
from helpers import (
    RATE,
    assert_audio,
    assert_same_batches,
    command,
    folder_bytes,
    make_clips,
    noise,
    pcm,
    refused,
    write_jsonl,
    write_wav,
)

pytestmark = pytest.mark.usefixtures("here")
SIGNALS = [noise(900 + 100 * (i % 3), i) for i in range(6)]


def manifest(numbers, **columns):
    rows = [{"audio_filepath": str(write_wav(f"{i}.wav", SIGNALS[i])), "text": f"t{i}", **columns} for i in numbers]
    return write_jsonl(f"m{numbers[0]}.jsonl", rows)


def test_appending_keeps_the_old_audio_files_and_joins_the_columns():
    gs.convert(manifest([0, 1], score=1, old="x"), "out")
    gs.add_arrays("out", "codes", {"1": np.arange(3)})
    shards = {path: path.stat()[:3] for path in Path("out").glob("*.array_record")}
    assert "Added examples without 'codes': 2" in command(
        "convert", manifest([2, 3], score=0.5, new=[1]), "out", "--append"
    )
    gs.convert(manifest([4, 5], clean="0.wav"), "out", append=True, codec="fastflac", streams={"clean": "clean"})
    assert {path: path.stat()[:3] for path in shards} == shards
    assert_audio(corpus := gs.Corpus("out"), SIGNALS)
    found = [(each["id"], each["text"], each["score"], each["old"], each["new"]) for each in corpus]
    assert found[1:5:2] == [("1", "t1", 1.0, "x", None), ("3", "t3", 0.5, None, [1])]
    assert corpus[1]["codes"].tolist() == [0, 1, 2]
    np.testing.assert_array_equal(pcm(corpus[5]["clean"]), SIGNALS[0])
    assert sorted(i for batch in gs.Loader(corpus, gs.Buckets(1)) for i in batch["index"][batch["valid"]]) == list(
        range(6)
    )
    gs.relabel("out", {"5": {"text": "five"}})
    assert gs.Corpus("out")[5]["text"] == "five"
    command("verify", "out")
    assert [path.name for path in Path("out").glob("*.parquet")] == ["index.2.parquet"]


def test_a_checkpoint_and_a_saved_view_of_the_earlier_examples_outlive_appends():
    def loader(corpus):
        return gs.Loader(corpus, gs.Buckets(0.3, shapes=2), [gs.Audio(), gs.Tokens(), gs.Array("codes")], epochs=3)

    def assert_continues(corpus):
        resumed = iter(loader(corpus))
        resumed.set_state(state)
        assert_same_batches(resumed, rest)

    gs.convert(manifest([0, 1, 2]), "out")
    gs.add_arrays("out", "codes", {str(i): np.arange(i + 1) for i in range(3)})
    before = gs.Corpus("out")
    before.save("all.view")
    before.filter(min_duration=0.12).save("long.view")
    pickled, examples = pickle.dumps(before), before.to_arrow()
    batches = iter(loader(before))
    next(batches)
    state, rest = batches.get_state(), list(batches)
    gs.convert(manifest([3, 4], new=1), "out", append=True)
    gs.add_arrays("out", "codes", {"3": np.arange(3), "4": np.arange(4)})
    gs.convert(manifest([5]), "out", append=True)
    gs.add_arrays("out", "codes", {"5": np.arange(5)})

    with refused("had 3 and then 5 examples", "as_of"):
        assert_continues(gs.Corpus("out"))
    config = {"corpus": {"path": "out", "as_of": 3}, "batching": {"fixed": {"size": 1}}}
    for earlier in (gs.load_view("all.view"), pickle.loads(pickled), gs.Loader.from_config(config).corpus):
        assert earlier.to_arrow() == examples
        assert_continues(earlier)
    assert_audio(gs.load_view("long.view", folders=[shutil.copytree("out", "moved")]), SIGNALS[1:3])
    assert gs.Corpus("out", as_of=5).column("new") == [None, None, None, 1, 1]
    with refused("never had 4 examples", "3, 5, 6"):
        gs.Corpus("out", as_of=4)
    with refused("for each folder"):
        gs.Corpus(["out", "moved"], as_of=3)
    gs.relabel("out", {"0": {"text": "t1"}})
    with refused("the data of a column"):
        assert_continues(gs.Corpus("out", as_of=3))


def test_a_column_whose_earlier_values_an_append_changed_counts_as_changed():
    def loader(corpus):
        return iter(gs.Loader(corpus, gs.Fixed(1), [gs.Label("score")]))

    gs.convert(manifest([0, 1], score=1), "out")
    state = loader(gs.Corpus("out")).get_state()
    gs.convert(manifest([2], score=0.5), "out", append=True)
    with refused("the data of a column"):
        loader(gs.Corpus("out", as_of=2)).set_state(state)


def test_the_same_examples_are_not_added_twice():
    gs.convert(manifest([0, 1]), "out")
    before = folder_bytes("out")
    with refused("m1.jsonl:1: the corpus already has the id '1'"):
        gs.convert(manifest([1, 2]), "out", append=True)
    assert folder_bytes("out") == before
    assert gs.convert("m1.jsonl", "out", append=True, on_error="skip").skipped == 1
    assert_audio(gs.Corpus("out"), SIGNALS[:3])
    with refused("not a corpus"):
        gs.convert("m1.jsonl", "typo", append=True)


def test_at_every_moment_of_an_append_the_folder_is_a_whole_corpus(monkeypatch):
    """A copy of the folder before each change to it is what a kill would leave."""
    gs.convert(manifest([0, 1]), "out")
    added, moments = manifest([2, 3]), []

    def watched(change):
        def call(*arguments, **options):
            moments.append(shutil.copytree("out", f"moment{len(moments)}"))
            return change(*arguments, **options)

        return call

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink", "rmdir", "fsync"):
            patch.setattr(os, name, watched(getattr(os, name)))
        gs.convert(added, "out", append=True, workers=1)
    sizes = [len(gs.Corpus(moment)) for moment in moments]
    assert [size for size, _ in itertools.groupby(sizes)] == [2, 4]
    for moment, size in zip(moments, sizes, strict=True):
        assert_audio(gs.Corpus(moment), SIGNALS[:size])
        if size == 2:
            gs.convert(added, moment, append=True, workers=1)
            assert folder_bytes(moment) == folder_bytes("out")


def test_a_dry_run_says_what_a_conversion_would_make_and_writes_nothing(here):
    clips = make_clips(here, 30, longest=20)
    (here / "m.csv").write_text("wav,sentence\n" + "".join(f"wavs/clip{i}.wav,said {i}\n" for i in range(30)))
    before = sorted(here.rglob("*"))
    output, report = command("convert", "m.csv", "--dry-run"), command("convert", "m.csv", "out", "--dry-run", "--json")
    assert sorted(here.rglob("*")) == before
    assert "Format: csv" in output and "text (from sentence)" in output and "audio (from wav)" in output
    assert [row["text"] for row in report["rows"]] == ["said 0", "said 1", "said 2"]
    assert report["examples"] == 30 and report["seconds"] == pytest.approx(sum(map(len, clips.signals)) / RATE)
    assert list(report["bytes"]) == ["pcm", "fastflac", "flac", "opus", "original"]
    assert report["bytes"]["pcm"] == pytest.approx(2 * sum(map(len, clips.signals)), rel=0.01)


def test_a_dry_run_of_a_long_input_stops_and_estimates_the_rest(monkeypatch):
    monkeypatch.setattr(dry_run, "_READING_SECONDS", 0)
    write_wav("a.wav", noise(RATE))
    report = gs.convert(write_jsonl("m.jsonl", [{"audio_filepath": "a.wav"}] * 5000), "out", dry_run=True)
    assert report.read < 300 and report.examples == 5000 and report.seconds == pytest.approx(5000)
    assert "About 5,000 examples" in str(report)


def test_a_folder_that_grew_adds_its_new_files_even_of_old_names():
    gs.convert(write_wav("in/s1/1.wav", SIGNALS[0]).parents[1], "out")
    write_wav("in/s2/1.wav", SIGNALS[1])
    assert gs.convert("in", "out", append=True, on_error="skip").skipped == 1
    assert_audio(gs.Corpus("out"), SIGNALS[:2])
    with refused("every entry is bad"):
        gs.convert("in", "out", append=True, on_error="skip")
