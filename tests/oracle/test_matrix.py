"""Every view with every batching and set of fields is right, or is refused before the first batch."""

import itertools
import math
import warnings
from pathlib import Path

import numpy as np
import pytest

import grainspeech as gs
from grainspeech import transforms as tf
from grainspeech.features import Extractor
from grainspeech.samplers import ESPnet
from oracle import checks, model, sources
from oracle.sources import FRAME_RATE, PITCH_RATE, RATE

LOG_FLOOR = math.log(1e-10)
TRIALS = [(first, (3 * first + 1) % 10) for first in range(10)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("oracle")
    for name, listed in sources.FOLDERS.items():
        examples = (source.as_example(name in sources.WITH_TEXT) for source in listed)
        gs.write_corpus(examples, root / name, frame_rates=sources.FRAME_RATES, workers=1)
    (root / "trials.txt").write_text("".join(f"{first % 2} e{first} e{second}\n" for first, second in TRIALS))
    return root


def a():
    return gs.Corpus("a")


def b():
    return gs.Corpus("b")


A, B = model.stored("a"), model.stored("b")


def chosen(corpus):
    return corpus, model.with_ids(A + B, corpus.column("id"))


def in_both_orders():
    """One after the other, so that the second meets what the first left in the cache."""
    return [(gs.Corpus(list(order)).filter(where="text is not None"), A) for order in ("xay", "yax")]


# Each gives one or more corpora, with what they should hold.
VIEWS = {
    "stored": lambda: [(a(), A)],
    "folders": lambda: [(gs.Corpus(["b", "a"]), B + A)],
    "folders reordered": in_both_orders,
    "filter": lambda: [(a().filter(min_duration=0.5), [example for example in A if example.length >= 500])],
    "subset": lambda: [chosen(gs.Corpus(["a", "b"]).subset(examples=11))],
    "split": lambda: [chosen(gs.Corpus(["a", "b"]).split([0.7, 0.3], seed=1)[0])],
    "windows": lambda: [(a().windows(0.5, 0.37), model.windows(A, 0.5, 0.37))],
    "windows aligned": lambda: [(a().windows(0.45, last="align"), model.windows(A, 0.45, 0.45, "align"))],
    "windows centered": lambda: [(a().windows(0.4, 0.3, centered=True), model.windows(A, 0.4, 0.3, "centered"))],
    "windows filtered": lambda: [
        (a().windows(0.5).filter(min_duration=0.2), [one for one in model.windows(A, 0.5, 0.5) if one.length >= 200])
    ],
    "pairs": lambda: [(a().pairs("trials.txt"), model.pairs(A, TRIALS))],
    "mix": lambda: [(gs.Mix([a(), b()], [1, 2]), model.mix(A, B))],
    "mix then windows": lambda: [(gs.Mix([a(), b()]).windows(0.6), model.windows(model.mix(A, B), 0.6, 0.6))],
    "mix of windows and whole": lambda: [
        (gs.Mix([b(), a().windows(0.6)]), model.mix(B, [one._replace(extras={}) for one in model.windows(A, 0.6, 0.6)]))
    ],
}
BATCHINGS = {
    "fixed": gs.Fixed(6),
    "buckets": gs.Buckets(6, shapes=3),
    "packed": gs.Packed(3, 2),
    "balanced": gs.Balanced(6, by="speaker"),
    "groups": gs.Groups(2, 3),
    "espnet": ESPnet("sorted", batch_size=6),
}
COVERS = ("fixed", "buckets", "packed", "espnet")


def heard(row, example, name="audio", crop=None):
    return checks.audio(checks.unpadded(row, name), example, crop)


def check_marks(row, example, crop=None):
    shown = heard(row, example, crop=crop)
    checks.mask(row["mask"], row["audio_lengths"], shown, RATE)
    checks.mask(row["words"], row["audio_lengths"], shown, RATE, words=True)
    checks.intervals(row, "sample", row["audio_lengths"], shown, RATE)


def check_stored(row, example):
    shown, values = heard(row, example), checks.unpadded(row, "feats", LOG_FLOOR)
    checks.frames(values[:, 0], shown)
    checks.mask(row["mask"], len(values), shown, FRAME_RATE)
    checks.intervals(row, "frame", len(values), shown, FRAME_RATE)


def check_stored_crop(row, example):
    values = checks.unpadded(row, "feats", LOG_FLOOR)[:, 0]
    checks.mask(row["mask"], len(values), checks.cropped_frames(values, example, 0.2), FRAME_RATE)


def check_aligned(row, example, crop=None):
    values, pitch = checks.unpadded(row, "feats")[:, 0], checks.unpadded(row, "pitch")
    assert 20 * len(values) == 5 * len(pitch) == row["audio_lengths"]
    shown = heard(row, example, crop=crop)
    checks.frames(values, shown, slack=0)
    checks.frames(pitch, shown, PITCH_RATE, slack=0)


def check_two_views(row, example):
    for name in ("one", "two"):
        checks.audio(checks.unpadded(row, name, LOG_FLOOR)[:, 0], example, crop=0.15)
    return not np.array_equal(row["one"], row["two"])


def check_shared_crop(row, example):
    heard(row, example, "clean", crop=0.2)
    np.testing.assert_allclose(row["loud"], row["clean"] * 10, rtol=1e-5)


def check_second(row, example):
    heard(row, example)
    heard(row, example.second, "audio2")


def as_frames(audio, sample_rate):
    return audio[:, None]


MARKS = [gs.Mask(), gs.Mask(name="words", alignment="word"), gs.Intervals()]
SAMPLES = Extractor(as_frames, 1 / RATE, 1)
# The fields, and the check of one row. A check that returns something must return True for some row.
FIELDS = {
    "labels": (
        [gs.Audio(), gs.Label("speaker", vocabulary=sources.SPEAKERS), gs.Label("duration", kind="regression")],
        lambda row, example: heard(row, example) and checks.labels(row, example),
    ),
    "tokens": (
        [gs.Audio(), gs.Tokens(vocabulary=sources.ALPHABET, pad_id=-1)],
        lambda row, example: checks.tokens(checks.unpadded(row, "text", -1), heard(row, example)),
    ),
    "label sequence": (
        [gs.Audio(), gs.Label("marks", kind="float_sequence")],
        lambda row, example: checks.frames(checks.unpadded(row, "marks"), heard(row, example), slack=0),
    ),
    "marks": ([gs.Audio(), *MARKS], check_marks),
    "marks on a crop": ([gs.Audio(crop=0.25), *MARKS], lambda row, example: check_marks(row, example, 0.25)),
    "stored": ([gs.Audio(), gs.Features("feats"), gs.Mask(), gs.Intervals()], check_stored),
    "stored crop": ([gs.Features("feats", crop=0.2), gs.Mask()], check_stored_crop),
    "aligned": ([gs.Aligned(["feats", "pitch", "audio"])], check_aligned),
    "aligned crop": (
        [gs.Aligned(["feats", "pitch", "audio"], crop=10)],
        lambda row, example: check_aligned(row, example, 0.2),
    ),
    "two views": (
        [gs.Features(SAMPLES, name=name, audio=gs.Audio(crop=0.15)) for name in ("one", "two")],
        check_two_views,
    ),
    "shared crop": (
        [gs.Audio(name="clean", crop=0.2), gs.Audio(name="loud", crop=0.2, crop_key="clean", transforms=[tf.Gain(20)])],
        check_shared_crop,
    ),
    "second of a pair": ([gs.Audio(), gs.Audio(name="audio2", side=1)], check_second),
}


def listed_as_refused():
    """Lines of `view | batching | fields`, where a cell may list several names, or be `*` for all."""
    lines = [line for line in Path(__file__).with_name("refused.txt").read_text().splitlines() if line[:1] not in "#"]
    refused = set()
    for line in lines:
        cells = zip(line.split("|"), (VIEWS, BATCHINGS, FIELDS), strict=True)
        names = [known if cell.strip() == "*" else [name.strip() for name in cell.split(",")] for cell, known in cells]
        refused.update(itertools.product(*names))
    return refused


def is_refused(corpus, examples, batching, fields):
    """A warning counts as a refusal. Any error after the loader is made fails the test."""
    listed, check = FIELDS[fields]
    with warnings.catch_warnings(action="error", category=UserWarning):
        try:
            loader = gs.Loader(corpus, BATCHINGS[batching], listed, threads=0, seed=3)
        except (gs.GrainspeechError, UserWarning):
            return True
        rows = [row for batch in loader for row in checks.valid_rows(batch)]
    if batching in COVERS and not isinstance(corpus, gs.Mix):
        assert sorted(row["index"] for row in rows) == list(range(len(examples)))
    outcomes = set()
    for row in rows:
        example = examples[row["index"]]
        assert {key: row[key] for key in example.extras} == example.extras
        outcomes.add(check(row, example))
    assert outcomes == {None} or True in outcomes
    return False


@pytest.mark.parametrize("fields", FIELDS)
@pytest.mark.parametrize("view", VIEWS)
def test_right_or_refused(folder, monkeypatch, view, fields):
    monkeypatch.chdir(folder)
    expected = {batching for batching in BATCHINGS if (view, batching, fields) in listed_as_refused()}
    for corpus, examples in VIEWS[view]():
        assert len(corpus) == len(examples)
        assert {batching for batching in BATCHINGS if is_refused(corpus, examples, batching, fields)} == expected
