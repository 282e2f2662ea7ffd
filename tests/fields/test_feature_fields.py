"""Features in a loader: stored, computed, and added to a corpus."""

import functools
import json
import shutil
from pathlib import Path

import lhotse
import numpy as np
import pytest

import grainspeech as gs
from grainspeech.features import (
    Extractor,
    Fbank,
    GlobalNormalize,
    NemoLogMel,
    Normalize,
    SpecAugment,
    WhisperLogMel,
    base,
)
from grainspeech.tools.upkeep import extend
from helpers import RATE, check_guarantees, command, noise, one_batch, refused, written

FBANK = Fbank(sampling_rate=RATE, num_filters=20)
OPTIONS = ("--set", f"sampling_rate={RATE}", "--set", "num_filters=20", "--workers", 1)


@pytest.fixture
def folder(clips, here):
    return Path(shutil.copytree(clips.corpus, "corpus"))


@pytest.mark.parametrize(
    "field",
    [
        gs.Features(FBANK, transforms=[Normalize(), SpecAugment(time_warp_factor=5)]),
        gs.Features(NemoLogMel(), audio=gs.Audio(transforms=[gs.transforms.Speed()]), return_audio=True),
        gs.Features(WhisperLogMel(seconds=None), audio=gs.Audio(crop=1), pad_side="left"),
        gs.Features(Extractor(lambda audio, rate: audio[::80, None], 0.01, 1)),
    ],
    ids=["transforms", "nemo", "whisper", "own"],
)
def test_computed_features_keep_the_guarantees(corpus, field):
    check_guarantees(
        corpus.subset(examples=20), gs.Buckets(15, shapes=3), [field, gs.Intervals(), gs.Mask(), gs.Seeds()]
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 0), ("float16", 1e-2)])
def test_stored_features_equal_computed_ones_and_read_no_audio(folder, dtype, tolerance):
    state = iter(gs.Loader(gs.Corpus(folder), gs.Fixed(4))).get_state()
    expected = one_batch(gs.Corpus(folder), gs.Features(FBANK))
    assert command("features", folder, "--dtype", dtype, *OPTIONS, "--json")["examples"] == 60
    assert command("verify", folder, "--json")["ok"] and not (folder / ".converting").exists()
    iter(gs.Loader(gs.Corpus(folder), gs.Fixed(4))).set_state(state)
    for shard in folder.glob("audio-*.array_record"):
        shard.unlink()
    found = one_batch(gs.Corpus(folder), gs.Features())
    np.testing.assert_allclose(found["features"], expected["features"], rtol=0, atol=tolerance, strict=True)
    assert found["features"][found["features_lengths"].argmin(), -1, 0] == np.float32(lhotse.utils.LOG_EPSILON)
    check_guarantees(gs.Corpus(folder), gs.Buckets(20, shapes=3), [gs.Features()])


def test_crops_and_windows_of_stored_features_are_the_right_frames(folder):
    gs.add_features(folder, FBANK, workers=2)
    corpus = gs.Corpus(folder).filter(min_duration=2)
    whole = [example["features"] for example in corpus]
    for batch in check_guarantees(corpus.windows(1, 0.7), gs.Fixed(32), [gs.Features()])[:3]:
        for row, length in enumerate(batch["features_lengths"]):
            expected = whole[batch["window_example"][row]][batch["window_start"][row] // 80 :][:100]
            assert abs(length - len(expected)) <= 1
            np.testing.assert_array_equal(batch["features"][row, :length], expected[:length])
    batch = one_batch(corpus, gs.Features(crop=0.5))
    starts = [
        int((frames == crop[0]).all(axis=1).argmax()) for frames, crop in zip(whole, batch["features"], strict=True)
    ]
    np.testing.assert_array_equal(
        batch["features"], [frames[at : at + 50] for frames, at in zip(whole, starts, strict=True)]
    )
    assert len(set(starts)) > 20


def test_an_interrupted_run_leaves_the_corpus_whole_and_is_continued(folder, monkeypatch):
    calls, run = [], extend._run

    def counted(computation, task):
        calls.append(task.folder)
        if len(calls) == 3:
            raise KeyboardInterrupt
        run(computation, task)

    monkeypatch.setattr(extend, "_run", counted)
    with pytest.raises(KeyboardInterrupt):
        gs.add_features(folder, FBANK, workers=1)
    assert "features" not in gs.Corpus(folder)[0]
    gs.add_features(folder, FBANK, workers=1)
    assert calls[3] == calls[2] and len(set(calls)) == len(calls) - 1
    assert "already has" in command("features", folder, exit_code=1)
    command("features", folder, "--kind", "mfcc", "--overwrite", "--workers", 1)
    assert gs.Corpus(folder)[0]["features"].shape[1] == 13 and command("verify", folder, "--json")["ok"]
    assert not list(folder.glob("features-*")) and not list(folder.glob("features.spans*"))


def test_global_statistics_are_those_of_every_frame(folder):
    command("features", folder, *OPTIONS)
    frames = np.concatenate([example["features"] for example in gs.Corpus(folder)]).astype(float)
    for options in ((), ("--kind", "fbank", *OPTIONS[:4])):
        command("stats", folder, "stats.json", *options)
        found = json.loads(Path("stats.json").read_text())
        np.testing.assert_allclose([found["mean"], found["std"]], [frames.mean(0), frames.std(0)], rtol=1e-6)
    batch = one_batch(gs.Corpus(folder), gs.Features(transforms=[GlobalNormalize.from_file("stats.json")]))
    assert abs(batch["features"].sum()) < 1


def test_mixed_rates_are_resampled_for_a_front_end_and_kept_for_an_extractor(here):
    rates = [16000, 8000, 22050, 8000]
    corpus = written({"audio": noise(rate + 100 * i, i), "sample_rate": rate} for i, rate in enumerate(rates))
    assert one_batch(corpus, gs.Features(Fbank()))["features_lengths"].tolist() == [100, 101, 101, 104]

    def extract(audio, rate):
        return lhotse.Fbank(lhotse.FbankConfig(sampling_rate=rate, num_filters=20)).extract(audio, rate)

    batch = one_batch(corpus, gs.Features(Extractor(extract, 0.01, 20)), gs.Intervals())
    for example, values, length in zip(corpus, batch["features"], batch["features_lengths"], strict=True):
        np.testing.assert_array_equal(values[:length], extract(example["audio"], example["sample_rate"]))
    assert batch["num_frames"][:, 0].tolist() == batch["features_lengths"].tolist()


def test_mistakes_are_named(here):
    corpus = written(
        [
            {"id": "a", "audio": noise(900), "sample_rate": RATE, "mel": np.ones((9, 2))},
            {"id": "b", "audio": noise(900), "sample_rate": RATE},
        ]
    )
    for field, message in [
        (gs.Features("mell"), "Did you mean 'mel'"),
        (gs.Features("mel"), r"'b' is missing.*filter\(arrays=\['mel'\]\)"),
        (gs.Features(Fbank(), audio=gs.Audio(sample_rate=8000)), "16000 Hz"),
        (gs.Features(Extractor(lambda audio, rate: audio[:, None], 0.01, 1)), "at most 13 frames"),
    ]:
        with refused(message):
            one_batch(corpus, field)
    assert one_batch(corpus.filter(arrays=["mel"]), gs.Features("mel"))["mel"].shape == (1, 9, 2)
    with refused("no frame rate"):
        one_batch(corpus.filter(arrays=["mel"]), gs.Features("mel"), gs.Mask())


def token_ids(dtype, audio, sample_rate):
    return (np.arange(len(audio) // 80) * 41 % 4096).astype(dtype)[:, None]


def test_token_ids_are_never_rounded_to_float16(folder):
    with refused("whole numbers.*float16"):
        gs.add_features(folder, Extractor(functools.partial(token_ids, "f"), 0.01, 1), dtype="float16", workers=1)
    gs.add_features(folder, Extractor(functools.partial(token_ids, "i"), 0.01, 1), dtype="float16", workers=1)
    for example in gs.Corpus(folder):
        np.testing.assert_array_equal(example["features"], token_ids("i", example["audio"], 8000), strict=True)


@pytest.mark.parametrize(
    "front_end",
    [
        Fbank(sampling_rate=8000, dither=0.01),
        Fbank(snip_edges=True),
        NemoLogMel(),
        NemoLogMel(normalize="all_features", exact_pad=True),
        WhisperLogMel(seconds=None),
        gs.features.VitsSpectrogram(sample_rate=8000, mels=20),
    ],
    ids=lambda front_end: front_end.describe(),
)
def test_a_long_recording_is_stored_in_parts_with_the_features_of_the_whole(here, monkeypatch, front_end):
    monkeypatch.setattr(base, "_STORED_SAMPLES", 0)
    monkeypatch.setattr(base, "_CACHED_VALUES", 10_000)
    rate = front_end.framing.rate
    signal = (noise(3 * rate + 77) * np.linspace(0.01, 1, 3 * rate + 77)).astype(np.int16)
    gs.add_features(gs.write_corpus([{"audio": signal, "sample_rate": rate}], "corpus").output, front_end, workers=1)
    lengths = np.array([len(signal)], np.int32)
    expected, counts = front_end(signal[None], lengths, lengths if isinstance(front_end, Fbank) else None)
    np.testing.assert_allclose(gs.Corpus("corpus")[0]["features"], expected[0, : counts[0]], atol=1e-4)
