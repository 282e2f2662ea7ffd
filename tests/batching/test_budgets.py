"""Budgets in frames and in tokens."""

import numpy as np
import pytest

import grainspeech as gs
from helpers import RATE, check_guarantees, noise, refused


@pytest.fixture(scope="module")
def spoken(tmp_path_factory):
    """The lengths of the texts have nothing to do with those of the audio."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("budgets")
    examples = [
        {
            "audio": noise(frames * 160, i),
            "sample_rate": RATE,
            "codes": 1000 * i + np.arange(frames),
            "text": "abc"[i % 3] * int(rng.integers(1, 40)),
        }
        for i, frames in enumerate(rng.integers(5, 100, 80))
    ]
    gs.write_corpus(examples, folder, frame_rates={"codes": 50}, workers=1)
    return gs.Corpus(folder), examples


FIELDS = [gs.Audio(), gs.Array("codes"), gs.Tokens()]


@pytest.mark.parametrize(("budget", "key"), [({"frames": 400}, "codes"), ({"tokens": 150}, "text")])
def test_buckets_keep_to_the_budget_and_fill_it(spoken, budget, key):
    corpus, examples = spoken
    batches, (limit,) = check_guarantees(corpus, gs.Buckets(shapes=4, **budget), FIELDS), budget.values()
    assert max(batch[key].size for batch in batches) <= limit
    assert sum(batch[f"{key}_lengths"][batch["valid"]].sum() for batch in batches) > 0.6 * limit * len(batches)
    for batch in batches:
        assert batch[f"{key}_lengths"].tolist() == [len(examples[index][key]) for index in batch["index"]]


@pytest.mark.parametrize(("budget", "key"), [({"frames": 200}, "codes"), ({"tokens": 64}, "text")])
def test_packed_rows_have_that_length(spoken, budget, key):
    corpus, examples = spoken
    for batch in check_guarantees(corpus, gs.Packed(rows=3, **budget), FIELDS):
        assert batch[key].shape == (3, *budget.values())
        for row, segment in np.argwhere(batch["valid"]):
            index, values = (
                batch["index"][row, segment],
                batch[key][row, batch[f"{key}_segment_ids"][row] == segment + 1],
            )
            expected = examples[index]["codes"] if key == "codes" else [index % 3] * len(examples[index]["text"])
            assert (values - values[0] * (key == "text") + (index % 3) * (key == "text")).tolist() == list(expected)


def test_a_budget_of_computed_features(corpus):
    loader = gs.Loader(corpus, gs.Buckets(frames=2000), [gs.Features(gs.features.Fbank(num_filters=8))])
    assert 1800 < max(spec["features"].shape[0] * spec["features"].shape[1] for spec in loader.specs()) <= 2000


def test_mistakes_are_named(spoken):
    corpus, _ = spoken
    for batching, fields, patterns in [
        (gs.Buckets(frames=50), FIELDS, ("do not fit", "frames")),
        (gs.Buckets(tokens=500), [gs.Audio()], ("Tokens",)),
        (gs.Packed(frames=500, rows=1), [gs.Array("codes"), gs.Array("codes", name="again")], ("of=",)),
    ]:
        with refused(*patterns):
            gs.Loader(corpus, batching, fields)
    with refused("one of"):
        gs.Packed(3, 2, frames=9)
