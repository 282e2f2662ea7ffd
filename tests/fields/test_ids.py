"""A class, a character or a stored number keeps its id, or the user is told."""

import numpy as np
import pytest

import grainspeech as gs
from helpers import RATE, ROOT, converted, noise, one_batch, refused, write, write_wav, written

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("error::UserWarning")]


def with_values(column, values):
    return written({"audio": noise(RATE), "sample_rate": RATE, column: value} for value in values)


@pytest.mark.parametrize("is_one_field", [True, False])
@pytest.mark.parametrize("make", [gs.Label, gs.Tokens])
def test_one_class_or_character_with_two_ids_is_told(make, is_one_field):
    train, valid = with_values("animal", ["bird", "cat", "dog"]), with_values("animal", ["cat", "dog"])
    field = make("animal")
    loader = gs.Loader(train, gs.Fixed(1), [field])
    gs.Loader(valid, gs.Fixed(1), [make("animal", vocabulary=loader.fields["animal"].vocabulary)])
    with pytest.warns(UserWarning, match=r"gives '(cat|c)' the id.*vocabulary="):
        gs.Loader(valid, gs.Fixed(1), [field if is_one_field else make("animal")])


def test_a_loader_that_is_gone_does_not_count():
    for values in (["bird", "cat"], ["cat", "dog"]):
        gs.Loader(with_values("pet", values), gs.Fixed(1), [gs.Label("pet")])


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([[7, 499, 42]], "class_sequence"),
        (["7 499 42"], "class_sequence"),
        ([0, 1, 3], "class"),
        (["0", "1", "2", "10"], "class"),
    ],
)
def test_ids_that_would_be_numbered_anew_are_told(values, kind):
    corpus = with_values("km", values)
    with pytest.warns(UserWarning, match="vocabulary=range"):
        one_batch(corpus, gs.Label("km", kind=kind))
    expected = [7, 499, 42] if kind == "class_sequence" else list(map(int, values))
    assert one_batch(corpus, gs.Label("km", kind=kind, vocabulary=range(500)))["km"].ravel().tolist() == expected


@pytest.mark.parametrize("given", [None, "labels", "labels/train.km"])
def test_the_pretraining_config_works_on_fairseq_s_clusters(given):
    clusters = [(7 * np.arange(frames) % 500).tolist() for frames in (99, 74)]
    for number, samples in enumerate([32000, 24000]):
        write_wav(f"wavs/{number}.wav", noise(samples), 16000)
    write("lists/train.tsv", "../wavs\n0.wav\t32000\n1.wav\t24000\n")
    write(f"{'labels' if given else 'lists'}/train.km", "".join(" ".join(map(str, row)) + "\n" for row in clusters))
    corpus = converted("lists/train.tsv", transcripts=given or ())
    loader = gs.Loader.from_config(ROOT / "configs/pretraining.yaml", corpus=corpus._view.stores.parts[0].folder)
    rows = {index: batch["km"][row] for batch in loader for row, index in enumerate(batch["index"].tolist())}
    assert [rows[index][rows[index] != -100].tolist() for index in (0, 1)] == clusters and rows[0].dtype == np.int32


@pytest.mark.parametrize(("value", "stored", "dtype"), [(4095, "int16", "float16"), (2**24 + 1, "int32", "float32")])
def test_a_whole_number_that_a_float_cannot_hold_is_an_error(value, stored, dtype):
    corpus = written(
        {"audio": noise(RATE), "sample_rate": RATE, "codes": np.array(row, stored)} for row in ([5], [1, value])
    )
    with refused(str(value), "cannot hold", "example '1'"):
        one_batch(corpus, gs.Array("codes", dtype=dtype))
    assert one_batch(corpus[:1], gs.Array("codes", dtype=dtype, pad_value=0.1))["codes"].tolist() == [[5]]
