"""Sound inputs convert to known values, and damaged ones either convert or give one of our errors."""

import contextlib
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import grainspeech as gs
from grainspeech.formats.entries.patterns import expand_braces
from helpers import assert_audio, audio_bytes, converted, noise, write, write_tar, write_wav

WAV = audio_bytes(noise(400))
RECORDING = {
    "id": "r",
    "sources": [{"type": "file", "channels": [0], "source": "a.wav"}],
    "sampling_rate": 8000,
    "duration": 0.05,
}
TURN = {
    "id": "s",
    "recording_id": "r",
    "start": 0.01,
    "duration": 0.02,
    "channel": 0,
    "text": "x",
    "alignment": {"word": [["x", 0.01, 0.01]]},
}
OBJECTS = {
    "nemo": {
        "audio_filepath": "a.wav",
        "offset": 0.01,
        "duration": 0.02,
        "id": "x",
        "text_filepath": "t",
        "rttm_filepath": "r.rttm",
        "shard_id": 0,
    },
    "funasr": {"key": "k", "source": "a.wav", "target": "x", "start": 0, "end": 0.02},
    "chat": {
        "messages": [
            {"role": "user", "content": "<|startofspeech|>!a.wav<|endofspeech|>"},
            {"role": "assistant", "content": "x"},
        ]
    },
    "speechbrain": {"wav": {"file": "a.wav", "start": 1, "stop": 99}, "wrd": "x"},
    "cut": {
        "id": "c",
        "type": "MonoCut",
        "start": 0,
        "duration": 0.05,
        "channel": 0,
        "recording": RECORDING,
        "supervisions": [TURN],
        "custom": {"a": 1},
    },
    "recording": RECORDING,
    "supervision": TURN,
}
RTTM = "SPEAKER a 1 0.01 0.02 <NA> <NA> p <NA> <NA>\n"
TEXTS = {
    "m.json": json.dumps([OBJECTS["nemo"]], indent=1),
    "k.json": json.dumps({"x": OBJECTS["speechbrain"]}, indent=1),
    "m.yaml": "- {audio_filepath: a.wav, text: x, day: 1}\n",
    "m.csv": 'ID,wav,start,stop,text\nx,long.wav,0,4000,"a, b"\ny,long.wav,5,90,c\n',
    "m.tsv": "path\tsentence\tstart\tend\na.wav\tx\t0.01\t0.02\n",
    "m.txt": "a.wav|3|one\na.wav|4|two\n",
    "r.rttm": RTTM,
    "data/segments": "u r 0.01 0.03 0\n",
    "data/wav.scp": "r a.wav\n",
    "data/feats.scp": "u f.ark:2[0:1,0:0]\n",
}
MEMBERS = {"a.json": '{"x": [1]}', "a" * 120 + ".wav": WAV, "a.wav": WAV}
FORMATS = ["WAV", "RF64", "AIFF", "NIST", "FLAC", "OGG", "MP3"]
# What each unedited seed holds: for every example, the first and the end sample of its file, and the text.
KNOWN = {
    "m.json": [(80, 240, "text")],
    "k.json": [(1, 99, "x")],
    "m.yaml": [(0, 400, "x")],
    "m.csv": [(0, 4000, "a, b"), (5, 90, "c")],
    "m.tsv": [(80, 160, "x")],
    "m.txt": [(0, 400, "one"), (0, 400, "two")],
    "r.rttm": [(0, 400, None)],
    **{name: [(80, 240, None)] for name in TEXTS if name.startswith("data/")},
    "nemo": [(80, 240, "text")],
    "funasr": [(0, 160, "x")],
    "speechbrain": [(1, 99, "x")],
    **{name: [(0, 400, "x")] for name in ("chat", "cut", "recording", "supervision")},
}
TOKENS = [
    b"\n",
    b'"',
    b",",
    b"\t",
    b"|",
    b"{",
    b"}",
    b"[",
    b"]",
    b":",
    b"-",
    b"1e999",
    b"9" * 30,
    b"null",
    b"nan",
    b"\xff",
    b"\0",
    b" ",
    b"\xc2\xb2",
    b"\x1c",
    b"/",
]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 6), st.sampled_from(TOKENS) | st.binary(max_size=3)),
    min_size=1,
    max_size=3,
)
VALUES = st.sampled_from(
    [
        None,
        True,
        -1,
        0,
        1e300,
        10**30,
        float("nan"),
        "",
        "x",
        "\0",
        "a.wav",
        [],
        [None],
        [[]],
        {},
        {"a": None},
        ["a.wav", 1],
    ]
)


def edited(data, edits, within=None):
    for place, removed, added in edits:
        at = int(place * (within or len(data)))
        data = data[:at] + added + data[at + (len(added) if within else removed) :]
    return data


@contextlib.contextmanager
def workbench():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_wav("a.wav", noise(400))
        write_wav("long.wav", noise(4000))
        write("t", "text")
        write("f.ark", "u [\n 1 2\n 3 4 ]\n")
        for name, text in TEXTS.items():
            write(name, text)
        yield


def converts_or_explains(inputs, **options):
    try:
        summary = gs.convert(inputs, "corpus", on_error="skip", workers=1, **options)
    except gs.GrainspeechError:
        return
    assert len(list(gs.Corpus("corpus"))) == summary.examples


def assert_converts_to(inputs, expected):
    corpus = converted(inputs, workers=1)
    assert_audio(corpus, [noise(4000)[first:end] for first, end, _ in expected])
    assert [example.get("text") for example in corpus] == [text for _, _, text in expected]


def manifests_of(name, value):
    inputs = [write("m.jsonl", json.dumps(value))]
    if name in ("recording", "supervision"):
        inputs.append(write("other.jsonl", json.dumps(TURN if name == "recording" else RECORDING)))
    return inputs


@pytest.mark.parametrize("name", [*TEXTS, *OBJECTS])
def test_the_unedited_seeds(name):
    with workbench():
        assert_converts_to(Path(name).parts[0] if name in TEXTS else manifests_of(name, OBJECTS[name]), KNOWN[name])


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_the_unedited_tars(mode):
    with workbench():
        tar = write_tar("s.tar", MEMBERS, mode)
        assert_converts_to(write(tar, tar.read_bytes()[:6000]), [(0, 400, None)] * 2)


@pytest.mark.parametrize("format", FORMATS)
def test_the_unedited_audio(format):
    with workbench():
        path = write("b.wav", audio_bytes(noise(400), format=format))
        np.testing.assert_allclose(converted(path)[0]["audio"], soundfile.read(path)[0], atol=2**-15)


@pytest.mark.parametrize("name", TEXTS)
@given(edits=EDITS)
def test_edited_text(name, edits):
    with workbench():
        write(name, edited(TEXTS[name].encode(), edits))
        converts_or_explains(Path(name).parts[0])


def replaced(value, data):
    """The object with one value, at any depth, swapped for an odd one."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    if not keys or data.draw(st.integers(0, 5)) == 5:
        return data.draw(VALUES)
    key, value = data.draw(st.sampled_from(keys)), value.copy()
    value[key] = replaced(value[key], data)
    return value


@pytest.mark.parametrize("name", OBJECTS)
@settings(max_examples=120)
@given(data=st.data(), per_supervision=st.booleans())
def test_odd_values(name, data, per_supervision):
    with workbench():
        inputs = manifests_of(name, replaced(OBJECTS[name], data))
        converts_or_explains(
            inputs, per_supervision=per_supervision and name in ("nemo", "cut", "recording", "supervision")
        )


@pytest.mark.parametrize("mode", ["w", "w:gz"])
@given(edits=EDITS)
def test_edited_tars(mode, edits):
    with workbench():
        tar = write_tar("s.tar", MEMBERS, mode)
        converts_or_explains(write(tar, edited(tar.read_bytes()[:6000], edits)))


@pytest.mark.parametrize("format", FORMATS)
@given(edits=EDITS)
def test_edited_audio_headers(format, edits):
    with workbench():
        converts_or_explains(write("b.wav", edited(audio_bytes(noise(400), format=format), edits, within=100)))


@given(st.lists(st.sampled_from([*"{}(),.[]-a0", "..", "99", "_OP_", "_CL_"]), max_size=14).map("".join))
def test_patterns(pattern):
    with contextlib.suppress(gs.GrainspeechError):
        assert len(expand_braces(pattern)) > 0
