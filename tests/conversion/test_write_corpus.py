"""`write_corpus`, and the scripts for public corpora on miniatures of their layouts."""

from pathlib import Path

import numpy as np
import pytest
import torch

import grainspeech as gs
from helpers import RATE, ROOT, assert_audio, audio_bytes, folder_bytes, noise, refused, run_python, write, write_wav

pytestmark = pytest.mark.usefixtures("here")
SIGNAL = noise(800)


def test_audio_in_every_form_with_columns_and_arrays():
    codes = np.arange(24, dtype=np.int8).reshape(2, 3, 4)
    examples = [
        {"audio": write_wav("a.wav", SIGNAL), "score": np.float32(0.5), "where": Path("x"), "codes": codes},
        {"audio": "a.wav", "offset": 0.05, "duration": 0.025, "meta": {"pair": (np.int64(1), 2)}},
        {"audio": audio_bytes(SIGNAL, format="FLAC"), "id": 7, "pitch": np.zeros(0)},
        {"audio": SIGNAL, "sample_rate": RATE, "pitch": torch.ones(70_000, dtype=torch.float64)},
        {"audio": torch.from_numpy(SIGNAL / 32768), "sample_rate": np.int64(RATE), "codes": codes[:, :, :2]},
    ]
    gs.write_corpus(iter(examples), "corpus")
    corpus = gs.Corpus("corpus")
    assert_audio(corpus, [SIGNAL, SIGNAL[400:600], SIGNAL, SIGNAL, SIGNAL])
    assert corpus.column("id") == ["a", "a@0.05", "7", "3", "4"]
    assert (corpus[0]["score"], corpus[0]["where"], corpus[1]["meta"]) == (0.5, "x", {"pair": [1, 2]})
    assert np.array_equal(corpus[0]["codes"], codes) and np.array_equal(corpus[4]["codes"], codes[:, :, :2])
    assert (corpus[2]["pitch"].shape, corpus[3]["pitch"].sum(), corpus[0]["pitch"]) == ((0,), 70_000, None)
    gs.write_corpus(corpus, "copy")
    gs.write_corpus(corpus, "copy2")
    assert_audio(gs.Corpus("copy"), [example["audio"] * 32768 for example in corpus])
    assert gs.Corpus("copy").columns == corpus.columns and folder_bytes("copy") == folder_bytes("copy2")


@pytest.mark.parametrize(
    ("example", "cause"),
    [
        ({"audio": SIGNAL}, "sample_rate"),
        ({"audio": SIGNAL[None], "sample_rate": RATE}, r"shape \(1, 800\)"),
        ({"audio": SIGNAL.astype(int), "sample_rate": RATE}, "int64"),
        ({"audio": np.array([np.nan]), "sample_rate": RATE}, "NaN"),
        ({"audio": "gone.wav"}, "gone.wav"),
        ({"audio": audio_bytes(SIGNAL), "x": {1, 2}}, "type set"),
        ({"audio": audio_bytes(SIGNAL), "mel": np.zeros((2, 2, 2))}, r"shape \(2, 2\) here and \(\) elsewhere"),
        ("a.wav", "a dict with the key 'audio'"),
    ],
)
def test_a_bad_example_is_named(example, cause):
    examples = [{"audio": audio_bytes(SIGNAL), "mel": np.zeros(2)}, example]
    with refused(r"examples\[1\]", cause):
        gs.write_corpus(examples, "corpus")
    assert gs.write_corpus(examples, "corpus", on_error="skip").skipped == 1


WAV = audio_bytes(SIGNAL)
LAYOUTS = {
    "librispeech": (
        {
            "dev-clean/19/198/19-198-0000.flac": WAV,
            "dev-clean/19/198/19-198.trans.txt": "19-198-0000 NORTHANGER ABBEY\n",
            "BOOKS.TXT": "",
        },
        {"dev-clean": {"id": "19-198-0000", "text": "NORTHANGER ABBEY", "speaker": "19", "chapter": "198"}},
    ),
    "common_voice": (
        {
            "clips/c.mp3": WAV,
            "train.tsv": 'client_id\tpath\tsentence\nab\tc.mp3\t"Hi\n',
            "dev.tsv": "client_id\tpath\tsentence\n",
        },
        {"train": {"id": "c", "text": '"Hi', "speaker": "ab"}},
    ),
    "ljspeech": (
        {"wavs/LJ001-0001.wav": WAV, "metadata.csv": "LJ001-0001|In 1450|In fourteen fifty\n"},
        {"all": {"text": "In 1450"}},
    ),
    "voxceleb": (
        {"id10001/1zcIwhmdeo4/00001.wav": WAV},
        {"all": {"id": "id10001/1zcIwhmdeo4/00001", "speaker": "id10001"}},
    ),
    "speech_commands": (
        {
            **dict.fromkeys(
                ("yes/0a7c_nohash_0.wav", "no/0a7c_nohash_0.wav", "up/ff_nohash_1.wav", "_background_noise_/tap.wav"),
                WAV,
            ),
            "validation_list.txt": "no/0a7c_nohash_0.wav\n",
            "testing_list.txt": "up/ff_nohash_1.wav\n",
        },
        {
            "train": {"label": "yes", "speaker": "0a7c"},
            "validation": {"label": "no"},
            "test": {"label": "up"},
            "noise": {},
        },
    ),
    "fsdd": (
        {"recordings/7_theo_4.wav": WAV, "recordings/3_theo_5.wav": WAV},
        {"test": {"id": "7_theo_4", "label": 7, "speaker": "theo"}, "train": {"label": 3, "take": 5}},
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_scripts_for_public_corpora(name):
    files, splits = LAYOUTS[name]
    for path, content in files.items():
        write(f"root/{path}", content)
    run_python(ROOT / f"converters/{name}.py", "root", "out")
    assert {path.name for path in Path("out").iterdir()} == set(splits)
    for split, columns in splits.items():
        corpus = gs.Corpus(f"out/{split}")
        assert_audio(corpus, [SIGNAL])
        assert {key: corpus[0][key] for key in columns} == columns
