import json

import numpy as np
import pytest

from helpers import converted, golden_cases, noise, refused, write, write_wav

pytestmark = [pytest.mark.golden, pytest.mark.usefixtures("here")]
BOUNDS = {"min_source_length": 0, "max_source_length": 2048, "min_target_length": 0, "max_target_length": 2048}


@golden_cases("funasr", "manifest")
def test_manifests(case):
    params = BOUNDS | case["params"]
    if params.get("data_split_num", 1) > 1 and params.get("is_training", True):
        pytest.skip("a corpus is not read in slices: its index is never held whole")
    if case["name"] == "line without target":
        pytest.skip("audio without a transcript is kept, with a null one")
    rows = []
    for name, text in case["inputs"]["files"].items():
        write(name, text)
        rows += [row for line in text.splitlines() if line.startswith("{") and "source" in (row := json.loads(line))]
    for row in rows:
        write_wav("moved/" + row["source"].lstrip("/"), noise(9))
    corpus = converted(case["inputs"]["path"], audio_root="moved", on_error="skip", format="funasr")
    if case.get("flaw"):  # each line is one example, as written
        assert [(example["source"], example["text"]) for example in corpus] == [
            (row["source"], row["target"]) for row in rows
        ]
        return
    bounds = " and ".join(
        f"{params[f'min_{side}_length']} <= {side}_len <= {params[f'max_{side}_length']}"
        for side in ("source", "target")
    )
    # The bound on the sum of the lengths belongs to FunASR's sampler, so it is applied here.
    found = [
        row
        for row in corpus.filter(where=bounds)
        if row["source_len"] + row["target_len"] <= params.get("max_token_length", 2200)
    ]
    for example, item in zip(found, case["expected"]["items"], strict=True):
        example["prompt"] = example.get("prompt") or "<ASR>"
        assert {key: example[key] for key in item} == item and example["text"] == item["target"]


@golden_cases("funasr", "scp_to_jsonl")
def test_wav_scp_and_text(case):
    for name, text in case["inputs"]["files"].items():
        write(name, text)
    for name, silent in case["inputs"]["silent_wavs"].items():
        write_wav(name, np.zeros((silent["num_samples"], silent["channels"]), np.int16), silent["sample_rate"])
    if case.get("flaw"):
        with refused("wav.scp:2"):
            converted("wav.scp")
    corpus = converted(["wav.scp", "text"], sample_rate=16000, on_error="skip")
    expected = [
        (line["key"], line["source_len"], line["target"]) for line in case["expected"]["lines"] if "target" in line
    ]
    assert [(example["id"], example["num_samples"] // 160, example["text"]) for example in corpus] == expected
