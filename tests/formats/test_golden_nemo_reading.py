"""NeMo's manifests, patterns, tarred sets and spans."""

import json
import os

import numpy as np
import pytest

import grainspeech as gs
from grainspeech.formats.entries.patterns import expand_input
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
    write_wav,
)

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


@golden_cases("nemo", "manifest")
def test_manifests(case, monkeypatch):
    inputs, params, expected = case["inputs"], case["params"], case["expected"]
    if case["name"] == "no duration key":
        pytest.skip("lengths are measured, so none is needed")
    if "max_number" in params:
        pytest.skip("max_number and sorting are the ASR dataset's, not the manifest's")
    if case["name"].endswith("manifest name") or "://" in str(inputs):
        monkeypatch.setenv("GRAINSPEECH_RETRY_SECONDS", "0")
        with refused(
            "tar member|URL|s3://bucket/ could not be reached"
        ):  # neither is taken for a file beside the manifest
            converted([write_jsonl(*item) for item in inputs["manifests"].items()])
        return
    entries = {"N1": [{"audio_file": "b.wav"}], "N2": [{"audio_file": "a.wav", "label": 3}]}.get(case.get("flaw"))
    entries = entries or expected.get("entries", [{"audio_file": "a.wav"}])
    if case.get("flaw") == "N3":
        entries = [{**entry, "text": "one a"} for entry in entries]
    # Each file is made a constant of its own, so the samples tell which one was read.
    wanted = [[_inside(path) for path in np.ravel(entry["audio_file"])] for entry in entries]
    files = sorted({*inputs["existing_files"], *(path for paths in wanted for path in paths)})
    for number, path in enumerate(files):
        write_wav(
            path,
            np.full(
                4_000_000 if "max_duration" in params and "bounds" in case["name"] else 2_000_000, number, np.int16
            ),
            10**6,
        )
    for path, text in inputs.get("text_files", {}).items():
        write(path, text)
    for path in files:
        if path.endswith(".rttm"):
            write(path, "")
    manifests = [
        write_jsonl(name, json.loads(json.dumps(rows).replace('"/abs/', f'"{os.getcwd()}/abs/')))
        for name, rows in inputs["manifests"].items()
    ]

    def load():
        corpus = converted(manifests).filter(**{key: params[key] for key in params if key.endswith("duration")})
        label = gs.Label(kind="regression" if params.get("is_regression_task") else "class")
        return corpus, params["reader"] == "label" and gs.Loader(corpus, gs.Fixed(len(corpus)), [label], shuffle=False)

    if "error" in expected and not case.get("flaw"):
        with refused():
            load()
        return
    corpus, loader = load()
    for example, entry, paths in zip(corpus, entries, wanted, strict=True):
        assert pcm(example["audio"][0]).ravel().tolist() == list(map(files.index, paths))
        assert entry.get("duration") is None or example["duration"] == pytest.approx(entry["duration"])
        assert (example.get("text") or "") == entry.get("text", "")
        assert all(example.get(key) == entry.get(key) for key in ("offset", "speaker", "lang", "token_labels"))
    if loader and case["name"] != "label precedence" and "label" in entries[0]:
        vocabulary, labels = loader.fields["label"].vocabulary, next(iter(loader))["label"]
        assert vocabulary == expected.get("vocabulary", [3]) or params.get("is_regression_task")
        assert [vocabulary[i] if vocabulary else i for i in labels] == pytest.approx(
            [entry["label"] for entry in entries]
        )


def _inside(path):
    return str(path).removeprefix("$ROOT").removeprefix("/")
