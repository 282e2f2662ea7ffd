"""Every view with every batching and set of fields is right, or is refused before the first batch."""

import functools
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
SPEEDS = [0.9, 1.0, 1.1]
TRIALS = [(first, (3 * first + 1) % 10) for first in range(10)]


def write_folders(root):
    for name, listed in sources.FOLDERS.items():
        examples = (source.as_example(name in sources.WITH_TEXT) for source in listed)
        gs.write_corpus(examples, root / name, frame_rates=sources.FRAME_RATES, streams=["clean"], workers=1)
    (root / "trials.txt").write_text("".join(f"{first % 2} e{first} e{second}\n" for first, second in TRIALS))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("oracle")
    write_folders(root)
    return root


def a():
    return gs.Corpus("a")


def b():
    return gs.Corpus("b")


def both():
    return gs.Corpus(["a", "b"])


A, B = model.stored("a"), model.stored("b")


def chosen(corpus):
    return corpus, model.with_ids(A + B, corpus.column("id"))


def mixed(mix):
    return mix, model.mix(*(chosen(corpus)[1] for corpus in mix.corpora))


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
        (gs.Mix([b(), a().windows(0.6)]), model.mix(B, model.bare(model.windows(A, 0.6, 0.6))))
    ],
    "mix split": lambda: [mixed(gs.Mix([a(), b()], [1, 2]).split([0.8, 0.2])[0])],
    "mix of crops": lambda: [(gs.Mix([a(), b()]).crop(0.3), model.crop(model.mix(A, B), 0.3))],
    "select": lambda: [(a().select([7, 0, 1, 2, 9, 4, 5, 3]), [A[index] for index in (7, 0, 1, 2, 9, 4, 5, 3)])],
    "concatenation": lambda: [
        (gs.Corpus([a()[2:], "b", a().segments(0.5)]), A[2:] + B + model.bare(model.segments(A, 0.5)))
    ],
    "crop": lambda: [(a().crop(0.4), model.crop(A, 0.4))],
    "speeds": lambda: [(a().speeds(SPEEDS), model.speeds(A, SPEEDS))],
    "join": lambda: [(both().join(1.7, by="team"), model.join(A + B, 1.7))],
    "segments": lambda: [(a().segments(0.6), model.segments(A, 0.6))],
    "partner": lambda: [(a().with_partner("other", different="team"), A)],
    "speeds then crop": lambda: [(a().speeds(SPEEDS).crop(0.3), model.crop(model.speeds(A, SPEEDS), 0.3))],
    "crop then speeds": lambda: [(a().crop(0.4).speeds([1.25]), model.speeds(model.crop(A, 0.4), [1.25]))],
    "join then crop": lambda: [(both().join(1.7, by="team").crop(0.8), model.crop(model.join(A + B, 1.7), 0.8))],
    "join then windows": lambda: [(a().join(1.7, by="team").windows(0.7), model.windows(model.join(A, 1.7), 0.7, 0.7))],
    "join then speeds": lambda: [
        (both().join(1.7, by="team").speeds([0.9]), model.speeds(model.join(A + B, 1.7), [0.9]))
    ],
    "segments then join": lambda: [(a().segments(0.3).join(0.7, by="team"), model.join(model.segments(A, 0.3), 0.7))],
    "windows then speeds": lambda: [
        (a().windows(0.6, last="align").speeds([1.1]), model.speeds(model.windows(A, 0.6, 0.6, "align"), [1.1]))
    ],
    "windows twice": lambda: [
        (a().windows(0.8).windows(0.5, 0.3), model.windows(model.windows(A, 0.8, 0.8), 0.5, 0.3))
    ],
    "pairs then crop": lambda: [(a().pairs("trials.txt").crop(0.4), model.crop(model.pairs(A, TRIALS), 0.4))],
}
BATCHINGS = {
    "fixed": gs.Fixed(6),
    "buckets": gs.Buckets(6, shapes=3),
    "packed": gs.Packed(3, 2),
    "balanced": gs.Balanced(6, by="team"),
    "groups": gs.Groups(2, 3, by="team"),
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
    checks.frames(values[:, 0], shown, slack=max(checks.slack_of(example), 1))
    checks.mask(row["mask"], len(values), shown, FRAME_RATE)
    checks.intervals(row, "frame", len(values), shown, FRAME_RATE)


def check_stored_crop(row, example):
    values = checks.unpadded(row, "feats", LOG_FLOOR)[:, 0]
    checks.mask(row["mask"], len(values), checks.cropped_frames(values, example, 0.2), FRAME_RATE)


def check_aligned(row, example, crop=None):
    """Where a view cuts between frames, the audio moves to the nearest, so the three always agree exactly."""
    values, pitch = checks.unpadded(row, "feats")[:, 0], checks.unpadded(row, "pitch")
    assert 20 * len(values) == 5 * len(pitch) == row["audio_lengths"]
    shown = checks.audio(checks.unpadded(row, "audio"), example, crop, slack=0 if example.is_on_grid else 20)
    shown, slack = (shown, 1.1) if example.is_played else (checks.decoded(checks.unpadded(row, "audio")), 0)
    checks.frames(values, shown, slack=slack)
    checks.frames(pitch, shown, PITCH_RATE, slack=4 * slack)


def check_frames(row, example, name):
    checks.frames(checks.unpadded(row, name), heard(row, example), slack=checks.slack_of(example))


def check_array(row, example):
    assert row["codes"].dtype == np.int16
    check_frames(row, example, "codes")
    checks.mask(row["mask"], row["codes_lengths"], heard(row, example), FRAME_RATE)


def check_tokens(row, example):
    checks.tokens(checks.unpadded(row, "text", -1), heard(row, example), example.pieces[0].speed)


def check_clean(row, example):
    heard(row, example)
    np.testing.assert_allclose(checks.unpadded(row, "clean"), -checks.unpadded(row, "audio"), atol=1e-7)


def check_computed(row, example):
    check_frames(row, example, "copy")
    assert row["peak"] == checks.unpadded(row, "audio").max()


def check_two_views(row, example):
    for name in ("one", "two"):
        checks.audio(checks.unpadded(row, name, LOG_FLOOR)[:, 0], example, crop=0.15)
    return not np.array_equal(row["one"], row["two"])


def check_shared_crop(row, example):
    heard(row, example, "plain", crop=0.2)
    np.testing.assert_allclose(row["loud"], row["plain"] * 10, rtol=1e-5)


def check_partner(row, example):
    heard(row, example)
    shown = heard(row, example.second, "voice")
    checks.frames(checks.unpadded(row, "voice_codes"), shown, slack=checks.slack_of(example.second))


def with_partner(corpus):
    """The corpus, and the fields that read its partner: the second of a pair, or else one that is drawn."""
    name = "audio2" if "audio2" in corpus[0] else "prompt"
    fields = [gs.Audio(), gs.Audio(name="voice", stream=name), gs.Array(f"{name}.codes", name="voice_codes")]
    return corpus if name == "audio2" else corpus.with_partner(name, different="team"), fields


def as_frames(audio, sample_rate):
    return audio[:, None]


MARKS = [gs.Mask(), gs.Mask(name="words", alignment="word"), gs.Intervals()]
SAMPLES = Extractor(as_frames, 1 / RATE, 1)
# The fields, and the check of one row. A check that returns something must return True for some row.
FIELDS = {
    "labels": (
        [gs.Audio(), gs.Label("team", vocabulary=sources.SPEAKERS), gs.Label("duration", kind="regression")],
        lambda row, example: heard(row, example) and checks.labels(row, example),
    ),
    "tokens": (
        [gs.Audio(), gs.Tokens(vocabulary=sources.ALPHABET, pad_id=-1)],
        check_tokens,
    ),
    "label sequence": (
        [gs.Audio(), gs.Label("marks", kind="float_sequence")],
        lambda row, example: check_frames(row, example, "marks"),
    ),
    "frame labels": (
        [gs.Audio(), gs.Label("marks", kind="float_sequence", frame_rate=FRAME_RATE)],
        lambda row, example: check_frames(row, example, "marks"),
    ),
    "array": ([gs.Audio(), gs.Array("codes"), gs.Mask()], check_array),
    "second recording": ([gs.Audio(), gs.Audio(name="clean", stream="clean")], check_clean),
    "computed": (
        [
            gs.Audio(),
            gs.Computed("copy", lambda example, rng: example["codes"], (None,), "int16", frame_rate=FRAME_RATE),
            gs.Computed("peak", lambda example, rng: example["audio"].max()),
        ],
        check_computed,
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
        [gs.Audio(name="plain", crop=0.2), gs.Audio(name="loud", crop=0.2, crop_key="plain", transforms=[tf.Gain(20)])],
        check_shared_crop,
    ),
    "partner": (None, check_partner),
}


@functools.cache
def listed_as_refused():
    """Lines of `view | batching | fields`, where a cell may list several names, or be `*` for all."""
    lines = [line for line in Path(__file__).with_name("refused.txt").read_text().splitlines() if line[:1] not in "#"]
    refused = set()
    for line in lines:
        cells = zip(line.split("|"), (VIEWS, BATCHINGS, FIELDS), strict=True)
        names = [known if cell.strip() == "*" else [name.strip() for name in cell.split(",")] for cell, known in cells]
        refused.update(itertools.product(*names))
    return refused


def test_at_most_one_combination_in_ten_is_refused():
    assert len(listed_as_refused()) <= len(VIEWS) * len(BATCHINGS) * len(FIELDS) / 10


def is_refused(corpus, examples, batching, fields):
    """A warning counts as a refusal. Any error after the loader is made fails the test."""
    listed, check = FIELDS[fields]
    if listed is None:
        corpus, listed = with_partner(corpus)
    with warnings.catch_warnings(action="error", category=UserWarning):
        try:
            loader = gs.Loader(corpus, BATCHINGS[batching], listed, threads=0, seed=3)
        except (gs.GrainspeechError, UserWarning):
            return True
        batches = list(loader)
    masks = [field.name for field in listed if isinstance(field, gs.Mask)]
    like = dict.fromkeys(masks, next((name for name in ("feats", "codes") if name in batches[0]), "audio"))
    rows = [row for batch in batches for row in checks.valid_rows(batch, like)]
    if batching in COVERS and not isinstance(corpus, gs.Mix):
        assert sorted(row["index"] for row in rows) == list(range(len(examples)))
    outcomes = set()
    for row in rows:
        example = examples[row["index"]]
        assert {key: row[key] for key in example.extras} == example.extras
        if "prompt_index" in row:
            example = example._replace(second=examples[row["prompt_index"]])
            assert example.second.sources[0].speaker != example.sources[0].speaker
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
