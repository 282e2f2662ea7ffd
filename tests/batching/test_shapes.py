"""Caps on rows, multiples of lengths, edges that are kept, and classes of several columns."""

import collections

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import grainspeech as gs
from helpers import RATE, check_guarantees, noise, one_batch, refused, written


def by_example(loader, key):
    """Each example's row without its padding, which must be the only thing that a shape changes."""
    return {
        int(index): row[:length].tolist()
        for batch in loader
        for index, row, length, valid in zip(
            batch["index"], batch[key], batch[f"{key}_lengths"], batch["valid"], strict=True
        )
        if valid
    }


@pytest.fixture(scope="module")
def spoken(tmp_path_factory):
    examples = (
        {
            "audio": noise(900 + 517 * i, i),
            "sample_rate": RATE,
            "text": "ab" * (1 + i % 5),
            "codes": np.arange(6 + 3 * i),
        }
        for i in range(14)
    )
    rates = {"codes": 50}
    return gs.Corpus(
        gs.write_corpus(examples, tmp_path_factory.mktemp("shapes") / "c", frame_rates=rates, workers=1).output
    )


@settings(max_examples=15)
@given(multiple=st.integers(1, 3000), most=st.integers(2, 9), shapes=st.integers(1, 4))
def test_a_budget_and_a_cap_hold_with_lengths_rounded_up(spoken, multiple, most, shapes):
    loader = gs.Loader(spoken, gs.Buckets(3, shapes, 2, max_rows=most, length_multiple=multiple), threads=0)
    for rows, samples in (spec["audio"].shape for spec in loader.specs()):
        assert rows <= most and rows % 2 == 0 and samples % multiple == 0 and rows * samples <= 3 * RATE
    assert by_example(loader, "audio") == {i: example["audio"].tolist() for i, example in enumerate(spoken)}


def test_each_array_has_its_own_multiple_and_only_its_padding_changes(spoken):
    speed = gs.transforms.Speed([0.9])
    fields = [
        gs.Audio(),
        gs.Tokens(),
        gs.Array("codes"),
        gs.Features(gs.features.Fbank(), audio=gs.Audio(name="heard")),
    ]
    fields += [gs.Audio(name="first", seconds=0.3, transforms=[speed]), gs.Mask(of="features")]
    multiples = {"audio": 320, "text": 8, "codes": 7, "features": 16, "first": 1000}
    with pytest.warns(UserWarning, match="do not line up"):
        plain = gs.Loader(spoken, gs.Fixed(4), fields)
        rounded = check_guarantees(spoken, gs.Fixed(4, shapes=2, length_multiple=multiples), fields)[:4]
        rounded = gs.Loader(spoken, gs.Fixed(4, shapes=2, length_multiple=multiples), fields)
    for key, multiple in multiples.items():
        assert all(batch[key].shape[1] % multiple == 0 for batch in rounded)
        assert by_example(rounded, key) == by_example(plain, key)
    with refused("'txt'", "'text'"):
        gs.Loader(spoken, gs.Fixed(4, length_multiple={"txt": 8}), [gs.Tokens()])


def test_a_budget_in_tokens_counts_the_rounded_lengths(spoken):
    loader = gs.Loader(spoken, gs.Buckets(tokens=30, length_multiple=4), [gs.Tokens()])
    shapes = [spec["text"].shape for spec in loader.specs()]
    assert [width for _, width in shapes] == [4, 8, 12] and all(rows * width <= 30 for rows, width in shapes)


@pytest.mark.parametrize("is_mixed", [False, True])
def test_kept_edges_give_two_corpora_the_same_shapes(spoken, is_mixed):
    fields = [gs.Audio(), gs.Array("codes"), gs.Features(gs.features.Fbank())]
    batching = gs.Buckets(4, edges=[0.5, 1], keep_edges=True)
    for view in (spoken, spoken[1:9]):
        view = gs.Mix([view[:3], view[3:]]) if is_mixed else view
        batches = check_guarantees(view, batching, fields, exactly_once=not is_mixed)
        shapes = {tuple(batch[key].shape[:2] for key in ("audio", "codes", "features")) for batch in batches}
        assert shapes == {((8, 4000), (8, 27), (8, 50)), ((4, 8000), (4, 52), (4, 100))}
    in_tokens = gs.Loader(spoken, gs.Buckets(tokens=32, edges=[5, 16], keep_edges=True), [gs.Tokens()])
    assert [spec["text"].shape for spec in in_tokens.specs()] == [(6, 5), (2, 16)]
    with refused("no room"):
        gs.Loader(spoken, gs.Buckets(4, edges=[5], keep_edges=True))
    with refused("needs edges"):
        gs.Buckets(4, keep_edges=True)


def test_classes_may_be_of_several_columns(corpus):
    fields = [gs.Label(["speaker", "label"], name="pair")]
    batch = gs.Loader(corpus, gs.Balanced(42, by=["speaker", "label"]), fields).batches[0]
    assert np.bincount(batch["pair"]).tolist() == [2] * 21
    batch = gs.Loader(corpus, gs.Groups(10, 2, by=["speaker", "label"]), fields).batches[0]
    assert list(collections.Counter(batch["pair"].tolist()).values()) == [2] * 10


@pytest.mark.parametrize("where", ["view", "field", "both"])
def test_a_batch_says_where_its_crop_starts(spoken, where):
    view = spoken if where == "field" else spoken.crop(0.4)
    batch = one_batch(view, gs.Audio(crop=None if where == "view" else 0.1), gs.CropStart())
    assert len(set(batch["audio_crop_start"].tolist())) > 5
    for example, row, start, length in zip(
        spoken, batch["audio"], batch["audio_crop_start"], batch["audio_lengths"], strict=True
    ):
        assert (example["audio"][start : start + length] == row[:length]).all()


def test_the_crop_of_an_array_starts_at_a_frame(spoken):
    batch = one_batch(spoken.crop(0.1), gs.Array("codes"), gs.CropStart("codes"))
    assert batch["codes_crop_start"].any() and (batch["codes_crop_start"] == batch["codes"][:, 0]).all()
    with refused("no array that runs along time"):
        one_batch(spoken, gs.Audio(), gs.Tokens(), gs.CropStart("text"))


def test_tiled_audio_counts_its_repeats(here):
    short = written([{"audio": noise(3000), "sample_rate": 16000}])
    tiled = gs.Audio(seconds=1, pad="tile")
    batch = one_batch(short, gs.Features(gs.features.Fbank(), audio=tiled, return_audio=True))
    assert (
        batch["audio_lengths"] == 16000
        and (batch["audio"] == one_batch(short, gs.Audio(seconds=1, pad="repeat"))["audio"]).all()
    )
    assert batch["features_lengths"] == 100 and batch["features"][0, -5].max() > -10
