import base64

import numpy as np
import pytest

import grainspeech as gs
from grainspeech.clock.timeline import count_frames, count_samples
from grainspeech.features import Fbank, Mfcc
from helpers import (
    converted,
    golden_cases,
    golden_file,
    golden_signal,
    one_batch,
    pcm,
    refused,
    write,
    write_golden_files,
    write_jsonl,
    write_wav,
)

pytestmark = [pytest.mark.golden, pytest.mark.usefixtures("here")]


def cuts_of(case):
    write_golden_files(case["inputs"].get("files", {}))
    return converted(write_jsonl("cuts.jsonl", case["inputs"]["cuts"]), workers=1)


def extract(kind, case, **changes):
    signal = golden_signal(case["inputs"]["signal"]).T
    features, counts = kind(**case["params"] | changes)(signal, [signal.size])
    return features[0, : counts[0]]


@golden_cases("lhotse", "fbank")
def test_fbank(case):
    if case.get("flaw") == "L7":  # the same as on a signal that was mirrored beforehand
        signal = np.pad(golden_signal(case["inputs"]["signal"])[:, 0], (120, 190), "symmetric")
        expected = Fbank(**case["params"], snip_edges=True)(signal[None], [400])[0][0]
    else:
        expected = case["expected"]["features"]
    np.testing.assert_allclose(extract(Fbank, case), np.array(expected, np.float32), atol=2e-3, strict=True)


@golden_cases("lhotse", "mfcc")
def test_mfcc(case):
    expected = case["expected"].get("features")
    if case["params"].get("use_energy"):
        expected = np.hstack([extract(Fbank, case)[:, :1], extract(Mfcc, case, use_energy=False)[:, 1:]])
    elif case.get("flaw") == "L8":
        expected = extract(Mfcc, case, cepstral_lifter=22) / (1 + 11 * np.sin(np.pi * np.arange(13) / 22))
    np.testing.assert_allclose(extract(Mfcc, case), np.array(expected, np.float32), atol=5e-3, strict=True)


@golden_cases("lhotse", "rounding")
def test_rounding(case):
    seconds, rate = np.float64(case["inputs"]["seconds"]), case["params"]["sampling_rate"]
    assert count_samples(seconds, rate) == case["expected"]["num_samples"]
    assert count_frames(seconds, rate, np.rint(case["params"]["frame_shift"] * rate)) == case["expected"]["num_frames"]


@golden_cases("lhotse", "audio_samples")
def test_audio_samples(case):
    corpus, downmix = cuts_of(case), case["params"].get("mono_downmix")
    counts = corpus.column("channels")
    is_mono = downmix or (downmix is None and min(counts) == 1)
    batch = one_batch(corpus, gs.Audio(channels=1 if is_mono else max(counts), upmix="zeros"))
    audio = batch["audio"] if is_mono else batch["audio"].swapaxes(1, 2)
    np.testing.assert_allclose(pcm(audio), np.array(case["expected"]["pcm"], float), atol=1e-2, strict=True)
    assert batch["audio_lengths"].tolist() == case["expected"]["lengths"]


def assert_features(batch, expected, tolerance):
    assert batch["features_lengths"].tolist() == expected["lengths"]
    np.testing.assert_allclose(
        batch["features"], np.array(expected["features"], np.float32), atol=tolerance, strict=True
    )


@golden_cases("lhotse", "on_the_fly")
def test_on_the_fly(case):
    batch = one_batch(cuts_of(case), gs.Features(Fbank(**case["params"]["fbank"])))
    assert_features(batch, case.get("correct", case["expected"]), 2e-3)


@golden_cases("lhotse", "precomputed")
def test_precomputed(case):
    for name, content in golden_file("lhotse", "precomputed")["files_base64"].items():
        write(name, base64.b64decode(content))
    if "error" in case["expected"]:
        with refused("cuts.jsonl:1"):
            cuts_of(case)
    else:
        field = gs.Features(pad_side=case["params"].get("pad_direction", "right"))
        assert_features(one_batch(cuts_of(case), field), case["expected"], 1e-4)


def write_what_cuts_name(value):
    if isinstance(value, dict) and "recording" in value:
        recording, features = value["recording"], value["features"]
        write_wav(recording["sources"][0]["source"], np.zeros(recording["num_samples"]), recording["sampling_rate"])
        write(f"{features['storage_path']}/.keep", "")
        np.save(f"{features['storage_path']}/{features['storage_key']}", np.zeros((features["num_frames"] + 5, 4), "f"))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            write_what_cuts_name(item)


@golden_cases("lhotse", "supervisions")
@pytest.mark.parametrize("strategy", ["audio_samples", "precomputed", "on_the_fly"])
def test_supervisions(case, strategy):
    write_what_cuts_name(case["inputs"]["cuts"])
    corpus, flaw, expected = cuts_of(case), case.get("flaw"), case["expected"][strategy]
    rate, unit = corpus.column("sample_rate")[0], "sample" if strategy == "audio_samples" else "frame"
    extractor = Fbank(sampling_rate=rate, frame_shift=case["params"]["frame_shift"], num_filters=4)
    field = {"audio_samples": gs.Audio(), "precomputed": gs.Features(), "on_the_fly": gs.Features(extractor)}[strategy]
    batch = one_batch(corpus, field, gs.Intervals(), gs.Mask(alignment=case["params"]["use_alignment_if_exists"]))
    keys, per_second = ("sequence_idx", f"start_{unit}", f"num_{unit}s"), rate if unit == "sample" else 100
    found = np.array([batch[key][batch["supervision_valid"]] for key in keys]).T.tolist()
    if flaw == "L2":  # these cases are in whole frames, so no rounding comes into it
        (cut,) = case["inputs"]["cuts"]
        ends = [
            np.clip([turn["start"], turn["start"] + turn["duration"]], 0, cut["duration"])
            for turn in cut["supervisions"]
        ]
        intervals = [[0, round(a * per_second), round((b - a) * per_second)] for a, b in ends if b > a]
    else:
        intervals = np.array([expected["intervals"][key] for key in keys]).T.tolist()
    assert found == intervals
    if flaw in ("L2", "L3", "L4"):
        if flaw == "L3":
            (cut,) = case["inputs"]["cuts"]
            words = [item for turn in cut["supervisions"] for item in turn["alignment"]["word"]]
            intervals = [
                [0, round((word[1] - cut["start"]) * per_second), round(word[2] * per_second)] for word in words
            ]
        mask = np.zeros_like(batch["mask"])
        for row, start, count in intervals:
            mask[row, max(start, 0) : max(start + count, 0)] = 1
    else:
        mask = np.array([np.repeat(*np.array(runs).T) for runs in expected["mask_runs"]], np.float32).clip(0)
    np.testing.assert_array_equal(batch["mask"], mask, strict=True)
