import grain
import numpy as np
import pandas
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import grainspeech as gs
from grainspeech.base.bitmap import Bitmap
from helpers import RATE, assert_audio, check_guarantees, corpus_of_signals, noise, pcm, refused


def test_examples_are_the_source_samples_and_every_key(clips, corpus):
    assert_audio(corpus, clips.signals)
    example = corpus[-1]
    assert example.pop("audio").dtype == np.float32
    measured = {"sample_rate": RATE, "channels": 1, "num_samples": len(clips.signals[-1])}
    assert example == {"id": "clip59", **measured, **clips.rows[-1]}
    assert corpus.column("label", np.array([4, 0], np.int32)) == ["b", "a"]
    with pytest.raises(IndexError):
        corpus[60]


def test_it_is_a_grain_source(corpus):
    ids = grain.MapDataset.source(corpus).shuffle(0).map(lambda example: example["id"])
    assert sorted(ids) == sorted(corpus.column("id"))


def test_duration_bounds_are_included(corpus):
    low, high = sorted(corpus.column("duration"))[10:31:20]
    kept = corpus.filter(min_duration=low, max_duration=high)
    assert kept.column("duration") == [seconds for seconds in corpus.column("duration") if low <= seconds <= high]
    assert len(kept) == 21


@pytest.mark.parametrize(
    ("where", "keeps"),
    [
        ("label == 'a'", lambda row: row["label"] == "a"),
        ("3 < snr <= 10 or not label != 'b'", lambda row: 3 < row["snr"] <= 10 or row["label"] == "b"),
        (
            "speaker not in ['s1', 's2'] and duration > 2",
            lambda row: row["speaker"] not in ("s1", "s2") and row["duration"] > 2,
        ),
        ("'clip1' in audio_filepath", lambda row: "clip1" in row["audio_filepath"]),
        ("snr > duration", lambda row: row["snr"] > row["duration"]),
        ("snr == 2", lambda row: row["snr"] == 2),
        ({"label": ["a", "c"], "speaker": "s0"}, lambda row: row["label"] != "b" and row["speaker"] == "s0"),
    ],
)
def test_where(clips, corpus, where, keeps):
    expected = [f"clip{i}" for i, row in enumerate(clips.rows) if keeps(row)]
    assert corpus.filter(where=where).column("id") == expected != []


def test_nulls_in_where(here):
    corpus = corpus_of_signals([noise(9)] * 3, age=[20, None, 40])
    for where, ids in [("age is None", "1"), ("age != 20", "12"), ("age < 50", "02"), ({"age": [None, 40]}, "12")]:
        assert corpus.filter(where=where).column("id") == list(ids)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("speakr == 's1'", "Did you mean 'speaker'"),
        ("speaker == 1", "different types"),
        ({"snr": "1"}, "different types"),
        ("label = 'a'", "not understood"),
        ("open('ran', 'w') == 1", "neither a column nor a value"),
        ("'label' == 'a'", "no quotes"),
        (7, "where is"),
    ],
)
def test_bad_where(corpus, here, where, message):
    with refused(message):
        corpus.filter(where=where)
    assert not list(here.iterdir())


def test_subsets_are_seeded_and_nested(corpus):
    small, large = (set(corpus.subset(examples=count, seed=1).column("id")) for count in (10, 30))
    assert (len(small), len(large)) == (10, 30) and small < large
    assert small != set(corpus.subset(examples=10, seed=2).column("id"))
    assert 72 - 6 < sum(corpus.subset(hours=0.02).column("duration")) <= 72
    for bad in ({"examples": 61}, {"hours": 1}, {}):
        with refused("subset"):
            corpus.subset(**bad)


def test_splits_cover_the_corpus_and_can_keep_speakers_apart(corpus):
    parts = corpus.split([0.8, 0.1, 0.1], seed=3)
    assert [len(part) for part in parts] == [48, 6, 6]
    assert sorted(name for part in parts for name in part.column("id")) == sorted(corpus.column("id"))
    train, test = corpus.split([0.99, 0.01], by="speaker")
    assert len(train) + len(test) == 60 and len(set(test.column("speaker"))) == 1
    assert not set(train.column("speaker")) & set(test.column("speaker"))
    with refused("add up to 1"):
        corpus.split([0.5, 0.2])
    with refused("3 distinct values of 'label'"):
        corpus.split([0.25] * 4, by="label")


def test_several_folders_read_as_one_whatever_their_columns(here):
    signals = [noise(100 * (i + 1), i) for i in range(4)]
    corpus_of_signals(signals[:2], speaker=[7, 8], score=[1, 2], tags=[["x"], []])
    (first,) = here.glob("corpus-*")
    corpus_of_signals(signals[2:], speaker=["7", "p9"], score=[0.5, None], tags=["y", {"z": 1}], lang=["en", "de"])
    both = gs.Corpus([first, *set(here.glob("corpus-*")) - {first}])
    assert both.column("speaker", [3, 0, 2]) == ["p9", "7", "7"]
    assert both.column("score") == [1.0, 2.0, 0.5, None]
    assert both.column("lang") == [None, None, "en", "de"]
    assert both.column("tags") == [["x"], [], "y", {"z": 1}]
    for batch in check_guarantees(both, gs.Fixed(3), [gs.Audio(), gs.Label("speaker")]):
        for index, row in zip(batch["index"], batch["audio"], strict=True):
            np.testing.assert_array_equal(pcm(row[: len(signals[index])]), signals[index])


def test_what_is_not_a_corpus(tmp_path):
    with refused("no corpus.json", "grainspeech convert"):
        gs.Corpus(tmp_path)
    with refused("no such folder"):
        gs.Corpus(tmp_path / "absent")


@given(st.lists(st.booleans(), min_size=1, max_size=200))
def test_a_bitmap_selects_and_ranks_as_a_list_does(mask):
    bitmap, members = Bitmap(Bitmap.pack([np.array(mask)])), np.flatnonzero(mask)
    assert bitmap.select(np.arange(len(bitmap))).tolist() == members.tolist()
    assert bitmap.select(np.arange(3, len(bitmap) - 2)).tolist() == members[3:-2].tolist()
    assert bitmap.rank(np.arange(len(mask) + 1)).tolist() == [0, *np.cumsum(mask)]
    assert bitmap.has(np.arange(len(mask))).tolist() == mask


@pytest.mark.parametrize("kind", [pandas.Series, pandas.Index, np.array, pa.array, frozenset])
def test_where_takes_any_collection_of_values(corpus, kind):
    assert corpus.filter(where={"id": kind(["clip7", "clip3"])}).column("id") == ["clip3", "clip7"]
