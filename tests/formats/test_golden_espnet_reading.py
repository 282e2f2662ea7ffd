import base64

import numpy as np
import pytest

from helpers import converted, golden_cases, noise, pcm, refused, write, write_wav

pytestmark = [pytest.mark.golden, pytest.mark.usefixtures("here")]


@golden_cases("espnet", "ark")
def test_feature_archives(case):
    write("feats.ark", base64.b64decode(case["inputs"]["feats.ark_base64"]))
    lines, arrays = case["inputs"]["feats.scp"].splitlines(), case["expected"]["arrays"]
    assert len(lines) == len(arrays)
    for line in lines:  # one at a time, as a case may mix matrices with vectors
        write("data/feats.scp", line)
        (example,) = converted("data")
        expected = arrays[example["id"]]
        assert (example["features"].dtype, list(example["features"].shape)) == (expected["dtype"], expected["shape"])
        tolerance = 1e-4 if case["name"].startswith(("CM", "text")) else 0
        np.testing.assert_allclose(example["features"].ravel(), expected["values"], rtol=0, atol=tolerance)
        assert example["audio"] is None and example["duration"] == expected["shape"][0] / 100


@golden_cases("espnet", "segments")
def test_segments(case):
    for name, text in case["inputs"]["files"].items():
        write(f"data/{name}", text)
    for name, ramp in case["inputs"]["ramp_wavs"].items():
        write_wav(name, np.arange(ramp["num_samples"], dtype=np.int16), ramp["sample_rate"])
    if "error" in case["expected"]:
        with refused("segments:1"):
            converted("data")
        return
    expected = case["expected"]["utterances"]
    if case.get("flaw") == "E7":
        key, _, start, end = case["inputs"]["files"]["segments"].split()
        first, stop = (round(float(seconds) * expected[key]["sample_rate"]) for seconds in (start, end))
        expected = {key: {**expected[key], "first_sample": first, "num_samples": stop - first}}
    found = {
        example["id"]: {
            "sample_rate": example["sample_rate"],
            "first_sample": pcm(example["audio"])[0],
            "num_samples": len(example["audio"]),
        }
        for example in converted("data", allow_commands=True)
    }
    assert found == expected


@golden_cases("espnet", "tables")
def test_tables(case):
    if case["params"]["kind"] == "shape":
        pytest.skip("shape files are not read: lengths are measured")
    text = case["inputs"]["text"]
    write_wav("a.wav", noise(9))
    write("data/text", text)
    write(
        "data/wav.scp",
        "".join(
            f"{key} a.wav\n" for key in dict.fromkeys(line.split()[0] for line in text.split("\n") if line.strip())
        ),
    )
    expected = (
        [line.split() for line in text.splitlines() if line] if case.get("flaw") else case["expected"].get("entries")
    )
    if expected:
        assert [[example["id"], example["text"]] for example in converted("data")] == expected
    else:
        with refused("twice|no entries"):
            converted("data")
