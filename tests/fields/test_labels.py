"""Targets, and batches drawn by class."""

from collections import Counter

import numpy as np
import pytest

import grainspeech as gs
from grainspeech.fields.labels import classes
from grainspeech.store import stores
from helpers import assert_same_batches, check_guarantees, corpus_of_signals, noise, one_batch, refused

pytestmark = pytest.mark.usefixtures("here")


def labelled(values, lengths=None):
    return corpus_of_signals([noise(length) for length in lengths or [9] * len(values)], label=values)


def load(corpus, **options):
    loader = gs.Loader(corpus, gs.Fixed(len(corpus)), [gs.Label(**options)], shuffle=False)
    return loader.fields["label"], next(iter(loader))


def test_classes_their_counts_and_weights_and_a_reused_vocabulary():
    label, batch = load(labelled(["b", "10", "b", "9"]))
    assert (label.vocabulary, label.ids, label.num_classes) == (["10", "9", "b"], {"10": 0, "9": 1, "b": 2}, 3)
    assert batch["label"].tolist() == [2, 0, 2, 1] and label.counts.tolist() == [1, 1, 2]
    np.testing.assert_allclose(label.weights, [4 / 3, 4 / 3, 2 / 3])
    again, batch = load(labelled([9, 9]), vocabulary=label.vocabulary)
    assert batch["label"].tolist() == [1, 1] and again.weights[0] == 0
    assert load(labelled([10, 9]))[0].vocabulary == [9, 10]


def test_multi_hot_from_text_or_lists():
    for values in (["b, a", "", "c,c"], [["b", "a"], [], ["c", "c"]], [["b", "a"], "", "c"]):
        assert load(labelled(values), kind="multi_hot", delimiter=",")[1]["label"].tolist() == [
            [1, 1, 0],
            [0, 0, 0],
            [0, 0, 1],
        ]


@pytest.mark.parametrize("kind", ["class_sequence", "float_sequence"])
def test_sequences_are_as_wide_as_their_bucket_needs(kind):
    lengths = [80 * count for count in (1, 2, 2, 3, 30, 31, 32, 33)]
    frames = [np.arange(length // 80) % 2 for length in lengths]
    corpus = labelled([" ".join(map(str, row)) for row in frames], lengths)
    batches = check_guarantees(corpus, gs.Fixed(2, shapes=2), [gs.Audio(), gs.Label(kind=kind)])
    assert {batch["label"].shape[1] for batch in batches} == {3, 33}
    for batch in batches:
        for index, row, length in zip(batch["index"], batch["label"], batch["label_lengths"], strict=True):
            assert row[:length].tolist() == frames[index].tolist() and not row[length:].any()


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (["a", "z"], {"vocabulary": ["a"]}, "example '1' is 'z', which is not in the vocabulary"),
        (["a", None], {}, "example '1' has no value"),
        (["1", "loud"], {"kind": "regression"}, "example '1' holds 'loud'"),
        (["1 2", "3 nan"], {"kind": "float_sequence"}, "example '1' holds 'nan'"),
        ([["a"], ["b"]], {}, "holds lists"),
        (["a", "a"], {"vocabulary": ["a", "a"]}, "twice"),
        (["a", "a"], {"column": "lable"}, "Did you mean 'label'"),
    ],
)
def test_bad_labels_are_refused_before_the_first_batch(values, options, message):
    corpus = labelled(values)
    with refused(message):
        gs.Loader(corpus, gs.Fixed(2), [gs.Label(**options)])


def test_balanced_batches_give_classes_equal_turns_and_cycle_through_each():
    corpus = labelled(["common"] * 40 + ["some"] * 7 + ["rare"], list(range(100, 148)))
    batches = check_guarantees(corpus, gs.Balanced(9), [gs.Audio(crop=0.005), gs.Label()], exactly_once=False)
    assert len(batches) == 12 and all(np.bincount(batch["label"]).tolist() == [3, 3, 3] for batch in batches)
    seen = Counter(np.concatenate([batch["index"] for batch in batches]).tolist())
    assert {seen[i] for i in range(40)} == {0, 1} and {seen[i] for i in range(40, 47)} == {5, 6}
    assert len({row.tobytes() for batch in batches for row in batch["audio"][batch["index"] == 47]}) > 20
    with refused("shuffle=True"):
        gs.Loader(corpus, gs.Balanced(9), shuffle=False)


def test_groups_are_distinct_speakers_by_distinct_utterances(corpus):
    batches = check_guarantees(corpus, gs.Groups(3, 4), [gs.Label("speaker")], exactly_once=False)
    for batch in batches:
        speakers = batch["speaker"].reshape(3, 4)
        assert (speakers == speakers[:, :1]).all() and len(set(speakers[:, 0])) == 3 and len(set(batch["index"])) == 12
    assert {i for batch in gs.Loader(corpus, gs.Groups(3, 4), [], epochs=30) for i in batch["index"]} == set(range(60))
    assert len(set(next(iter(gs.Loader(corpus, gs.Groups(1, 20), [])))["index"])) in (8, 9)
    with refused("more than the 7 values"):
        gs.Loader(corpus, gs.Groups(8, 2))


def test_drop_last_leaves_out_other_examples_each_epoch(corpus):
    batches = check_guarantees(corpus, gs.Fixed(25, drop_last=True), exactly_once=False)
    epochs = [set(np.concatenate([batch["index"] for batch in batches[i : i + 2]])) for i in (0, 2)]
    assert len(batches) == 4 and len(epochs[0]) == len(epochs[1]) == 50 and epochs[0] != epochs[1]


def test_cached_labels_are_those_of_their_own_view_and_options(corpus, monkeypatch):
    def load():
        fields = [
            gs.Label("speaker"),
            gs.Label("snr", kind="regression"),
            gs.Label(kind="multi_hot", vocabulary=list("cba")),
        ]
        return [one_batch(view, *fields) for view in (corpus, corpus.filter(where="speaker != 's0'"))]

    expected = load()
    monkeypatch.setattr(stores, "CACHED_FROM", 0)
    assert_same_batches(load(), expected)
    monkeypatch.setattr(classes.ColumnReader, "_chunks", None)
    assert_same_batches(load(), expected)
