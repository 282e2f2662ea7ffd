import base64
import gzip

import numpy as np
import pytest

from helpers import converted, golden_cases, noise, pcm, refused, write, write_golden_files, write_jsonl, write_wav

pytestmark = [pytest.mark.golden, pytest.mark.usefixtures("here")]


def channels_first(example):
    return np.atleast_2d(pcm(example["audio"]).T)


def assert_timing(turns, expected):
    assert [turn["id"] for turn in turns] == [turn["id"] for turn in expected]
    for key in ("start", "duration"):
        assert [turn[key] for turn in turns] == pytest.approx([turn[key] for turn in expected])


def load_cut(case):
    write_golden_files(case["inputs"]["files"])
    return converted(write_jsonl("cuts.jsonl", [case["inputs"]["cut"]]), allow_commands=True)[0]


@golden_cases("lhotse", "cuts_audio")
def test_cuts(case):
    expected = case["expected"]
    if "error" in expected or case.get("flaw") == "L5":
        with refused("cuts.jsonl:1"):
            load_cut(case)
        return
    example = load_cut(case)
    np.testing.assert_allclose(
        channels_first(example), np.array(expected["pcm"], float), rtol=1e-5, atol=1e-2, strict=True
    )
    assert_timing(example["supervisions"], expected["supervisions"])


@golden_cases("lhotse", "transforms")
def test_transforms(case):
    audio = channels_first(load_cut(case))
    assert list(audio.shape) == case["expected"]["shape"]
    np.testing.assert_allclose(audio[:, 32:-32], np.array(case["expected"]["pcm"])[:, 32:-32], atol=150)


@golden_cases("lhotse", "join")
def test_recordings_with_supervisions(case):
    inputs, trim = case["inputs"], case["params"]["trim_to_supervisions"]
    signals = {recording["id"]: noise(recording["num_samples"], i) for i, recording in enumerate(inputs["recordings"])}
    for recording in inputs["recordings"]:
        write_wav(recording["sources"][0]["source"], signals[recording["id"]], recording["sampling_rate"])
    manifests = [write_jsonl(f"{name}.jsonl", inputs[name]) for name in ("supervisions", "recordings")]
    if trim:  # Lhotse drops a recording with no supervision silently; we want to be told to
        with refused("no supervisions"):
            converted(manifests, per_supervision=True)
    corpus = converted(manifests, per_supervision=bool(trim), on_error="skip")
    for position, (example, cut) in enumerate(zip(corpus, case["expected"], strict=True)):
        first, count = (round(cut[key] * example["sample_rate"]) for key in ("start", "duration"))
        np.testing.assert_array_equal(pcm(example["audio"]), signals[cut["recording_id"]][first : first + count])
        turns = [turn for turn in example["supervisions"] if trim != "only_own" or turn["id"] == example["id"]]
        assert_timing(turns, cut["supervisions"])
        assert trim or example["id"] == f"{cut['recording_id']}-{position}"
        assert trim != "only_own" or example["text"] == turns[0]["text"]


@golden_cases("lhotse", "shar")
def test_shar(case):
    for name, content in case["inputs"]["files_gzip_base64"].items():
        write(f"shar/{name}", gzip.decompress(base64.b64decode(content)))
    for example, cut in zip(converted("shar"), case["expected"], strict=True):
        assert (example["id"], example["duration"], example.get("topic")) == (
            cut["id"],
            cut["duration"],
            cut.get("topic"),
        )
        assert [turn["text"] for turn in example["supervisions"]] == cut["texts"]
        np.testing.assert_allclose(channels_first(example), cut["pcm"], atol=1)
        if cut.get("features") is None:
            assert example.get("features") is None
        else:
            np.testing.assert_allclose(example["features"], cut["features"], atol=1e-6)
