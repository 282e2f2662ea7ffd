"""Selecting, adding columns, splitting, concatenating and saving."""

import shutil
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import grainspeech as gs
from benchmarks.index_only import write_index_only
from helpers import (
    RATE,
    assert_audio,
    assert_same_batches,
    check_guarantees,
    noise,
    one_batch,
    refused,
    run_python,
    write,
    written,
)


@given(st.lists(st.one_of(st.slices(60), st.lists(st.integers(0, 10**6), max_size=70)), max_size=3))
def test_selections_do_what_a_list_does(clips, steps):
    corpus, numbers = gs.Corpus(clips.corpus), list(range(60))
    for step in steps:
        if isinstance(step, slice):
            corpus, numbers = corpus[step], numbers[step]
        elif numbers:
            places = [place % (2 * len(numbers)) - len(numbers) for place in step]
            corpus, numbers = corpus.select(places), [numbers[place] for place in places]
    assert corpus.column("id") == [f"clip{number}" for number in numbers]
    if numbers:
        lengths = [batch["audio_lengths"][batch["valid"]] for batch in gs.Loader(corpus, gs.Buckets(40), threads=0)]
        assert sorted(np.concatenate(lengths)) == sorted(len(clips.signals[number]) for number in numbers)


def test_masks_and_functions_select(clips, corpus):
    assert_audio(corpus.select(np.arange(60) % 20 == 3), clips.signals[3::20])
    assert_audio(
        corpus.filter(where=lambda example: example["label"] == "b" and example["snr"] < 4), clips.signals[1:8:3]
    )
    with refused("mask has shape"):
        corpus.select([True, False])
    with refused("'clip0'", "no 'audio'"):
        corpus.filter(where=lambda example: example["audio"].any())
    with refused("'clip4'", "ZeroDivisionError"):
        corpus.filter(where=lambda example: 1 / (example["snr"] - 2))
    with pytest.raises(IndexError):
        corpus.select([60])


def test_a_column_in_memory_serves_filters_labels_and_texts(corpus):
    view = (
        corpus[::-1]
        .with_column("rank", np.arange(60))
        .with_column("text", {f"clip{i}": "ab"[i % 2] * i for i in range(60)})
    )
    batch = one_batch(view.filter(where="rank < 3"), gs.Label("rank", kind="regression"), gs.Tokens())
    assert batch["rank"].tolist() == [0, 1, 2] and batch["text_lengths"].tolist() == [59, 58, 57]
    assert "rank" not in corpus.columns and view.with_column("label", ["z"] * 60)[0]["label"] == "z"
    assert view.to_arrow(["id", "rank"]).slice(0, 1).to_pylist() == [{"id": "clip59", "rank": 0}]
    for name, values, message in [("x", [1], "60"), ("duration", [1] * 60, "duration"), ("x", {"clip0": 1}, "clip1")]:
        with refused(message):
            corpus.with_column(name, values)


def test_to_arrow_has_the_manifest_s_values(clips, corpus):
    table = corpus.to_arrow()
    assert "audio" not in table.column_names
    assert table.select(["speaker", "snr"]).to_pylist() == [
        {key: row[key] for key in ("speaker", "snr")} for row in clips.rows
    ]


def test_partition(clips, corpus):
    parts = corpus.partition("label")
    assert list(parts) == ["a", "b", "c"]
    assert_audio(parts["c"], clips.signals[2::3])


@pytest.mark.parametrize("by", [None, "speaker"])
def test_a_stable_split_moves_no_example_when_others_go(here, by):
    corpus = written({"id": i, "audio": noise(9), "sample_rate": RATE, "speaker": i // 2} for i in range(1000))

    def held_out(view, seed=0):
        train, valid = view.split([0.9, 0.1], by=by, stable=True, seed=seed)
        assert len(train) + len(valid) == len(view)
        return set(valid.column("id"))

    valid = held_out(corpus)
    assert 60 < len(valid) < 140 and len(valid & held_out(corpus, seed=1)) < 30
    assert held_out(corpus[:0:-1]) == valid - {"0"}
    assert not by or {str(int(name) ^ 1) for name in valid} == valid


def test_a_concatenation_of_views_and_folders(clips, corpus, here):
    other = written([{"id": "x", "audio": noise(500), "sample_rate": RATE, "mood": "calm"}])
    joined = gs.Corpus([corpus[5:8], other, clips.corpus, corpus.filter(where="snr < 1")])
    assert_audio(joined, [*clips.signals[5:8], noise(500), *clips.signals, *clips.signals[:2]])
    assert joined.column("mood")[2:5] == [None, "calm", None]
    check_guarantees(joined, gs.Buckets(20))


def test_crops_speeds_and_concatenations_hold_nothing_for_each_example(here):
    write_index_only(here / "corpus", np.random.default_rng(0).integers(100, 200, 2_000_000, dtype=np.int32))
    corpus = gs.Corpus("corpus")
    tracemalloc.start()
    view = gs.Corpus([corpus.speeds([0.9, 1.0, 1.1]).crop(0.01), corpus])
    batch = gs.Loader(view, gs.Buckets(1), [], threads=0).batches[10]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(view) == 8_000_000 and batch["valid"].all() and peak < 2_000_000


VIEWS = {
    "choices": lambda corpus: corpus.filter(where=lambda example: example["snr"] > 3).subset(examples=30)[::-2],
    "column": lambda corpus: corpus.with_column("tags", [[i, "a"] for i in range(60)]).filter(max_duration=4),
    "time": lambda corpus: corpus.join(12).windows(2, 1).speeds([0.9, 1.1]).crop(1),
    "segments": lambda corpus: corpus.segments(9).with_partner("prompt", same="label"),
    "pairs": lambda corpus: corpus.pairs(write("trials.txt", "1 clip0 clip7\n0 clip3 clip1\n")),
    "mix": lambda corpus: gs.Mix([gs.Mix(list(corpus.partition("label").values())), corpus[:9]], schedule={2: [1, 9]}),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_saved_view_opens_the_same_after_a_move(clips, here, name):
    shutil.copytree(clips.corpus, "mine/corpus")
    view = VIEWS[name](gs.Corpus("mine/corpus"))
    view.save("mine/train.view")
    loader = gs.Loader(view, gs.Buckets(20))
    batches, state, table = list(loader), iter(loader).get_state(), view.to_arrow()
    shutil.move("mine", "yours")
    opened = gs.load_view("yours/train.view")
    assert opened.to_arrow() == table and type(opened) is type(view)
    resumed = iter(
        gs.Loader.from_config({"corpus": {"view": "yours/train.view"}, "batching": {"buckets": {"seconds": 20}}})
    )
    resumed.set_state(state)
    assert_same_batches(resumed, batches)


def test_a_view_is_refused_on_other_data_or_when_damaged(clips, here):
    shutil.copytree(clips.corpus, "corpus")
    gs.Corpus("corpus")[:5].save("a.view")
    shutil.move("corpus", "moved")
    with refused("folders="):
        gs.load_view("a.view")
    assert run_python("-c", "import grainspeech as gs; print(len(gs.load_view('a.view', folders=['moved'])))") == "5\n"
    gs.write_corpus([{"audio": noise(9), "sample_rate": RATE}], "corpus", workers=1)
    with refused("corpus"):
        gs.load_view("a.view")
    with zipfile.ZipFile("empty.view", "w"), refused("empty.view"):
        gs.load_view("empty.view")
    with refused("cut.view"):
        gs.load_view(write("cut.view", (here / "a.view").read_bytes()[:-30]), folders=["moved"])
