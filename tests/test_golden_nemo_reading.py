"""NeMo's manifests, patterns, tarred sets and spans."""

import numpy as np
import pytest
from helpers import (
    audio_bytes,
    converted,
    golden_cases,
    golden_signal,
    pcm,
    refused,
    write,
    write_golden_files,
    write_jsonl,
    write_tar,
)

import grainspeech as gs
from grainspeech.formats.patterns import expand_input

pytestmark = [pytest.mark.golden, pytest.mark.usefixtures("here")]


@golden_cases("nemo", "offset_duration")
def test_offset_and_duration(case):
    write_golden_files({"a.wav": case["inputs"]["file"]})
    manifest = write_jsonl("m.jsonl", [{"audio_filepath": "a.wav", **case["params"]}])
    expected = case.get("correct", case["expected"])
    if not expected.get("num_samples"):  # where NeMo gives an empty signal, we name the entry
        with refused("m.jsonl:1"):
            converted(manifest)
        return
    first, count = expected["first_sample"], expected["num_samples"]
    np.testing.assert_array_equal(pcm(converted(manifest)[0]["audio"]), np.arange(first, first + count))


@golden_cases("nemo", "resample")
def test_resampling_in_conversion_and_in_the_loader(case):
    write_golden_files({"a.wav": case["inputs"]["file"]})
    manifest = write_jsonl("m.jsonl", [{"audio_filepath": "a.wav", **case["params"]}])
    rate = case["params"]["target_sr"]
    (batch,) = gs.Loader(converted(manifest), gs.Fixed(1), [gs.Audio(sample_rate=rate)])
    for audio in (batch["audio"][0], converted(manifest, sample_rate=rate, float32=True)[0]["audio"]):
        assert list(audio.shape) == case["expected"]["shape"]
        np.testing.assert_allclose(pcm(audio), case["expected"]["pcm"], atol=0.1)


@golden_cases("nemo", "shard_patterns")
def test_shard_patterns(case):
    pattern, params = case["inputs"]["pattern"], case["params"]
    if params["shard_strategy"] != "replicate" and (params["shard_strategy"], params["world_size"]) != ("scatter", 1):
        pytest.skip("hosts divide rows, not shards")
    if isinstance(case["expected"], dict):
        with refused("braces"):
            expand_input(pattern)
        return
    expected = [pattern] if case.get("flaw") else case["expected"]
    for name in expected:
        write(name, b"")
    items = pattern if isinstance(pattern, list) else [pattern]
    assert [str(path) for item in items for path in expand_input(item)] == expected


@golden_cases("nemo", "tarred")
def test_tarred_sets(case):
    files, tarred = case["inputs"]["files"], case["inputs"]["tarred"]
    sound = {name: audio_bytes(golden_signal(signal), signal["sr"]) for name, signal in files.items()}
    for name, members in tarred["tars"].items():
        write_tar(name, [(member["member"], sound[member["content"]]) for member in members])
    corpus = converted(write_jsonl("tarred_audio_manifest.json", tarred["manifest"])).filter(**case["params"])
    found = sorted((example["label"], pcm(example["audio"])[0], len(example["audio"])) for example in corpus)
    if case.get("flaw") == "N11":  # each row once, from its own file
        rows = [
            row for row in case["inputs"]["source_manifest"] if row["duration"] >= case["params"].get("min_duration", 0)
        ]
        signals = [files[row["audio_filepath"]] for row in rows]
        expected = [
            (row["label"], signal["start"] + int(row["offset"] * signal["sr"]), int(row["duration"] * signal["sr"]))
            for row, signal in zip(rows, signals, strict=True)
        ]
    else:
        expected = [tuple(example.values()) for example in case["expected"]["examples"]]
    assert found == sorted(expected)
