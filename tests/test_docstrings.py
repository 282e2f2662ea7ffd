"""Runs the example in each public docstring, in a folder of its own."""

import dataclasses
import doctest
import shutil

import numpy as np
import pytest
from speech_models import save_tokenizers

import grainspeech as gs
from docs import make_reference
from helpers import RATE, make_clips, noise, write, write_jsonl, write_yesno

PUBLIC = {
    f"{module.__name__}.{name}": target
    for module in make_reference.MODULES
    for name, target in make_reference.entries(module)
}
TURNS = [(0.5, 1.5, "good morning"), (2.5, 1.0, "all"), (5.5, 2.0, "shall we start")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("docstrings")
    rows = [row | {"text": row["label"] * 2} for row in make_clips(root, 40, longest=2, shortest=0.5).rows]
    gs.convert(write_jsonl(root / "train.jsonl", rows), root / "corpora/train", workers=1)
    meeting = {
        "audio": noise(8 * RATE),
        "supervisions": [
            {"start": start, "duration": seconds, "text": text, "speaker": "bo" if text == "all" else "ann"}
            for start, seconds, text in TURNS
        ],
        "codes": np.arange(800, dtype=np.int16).reshape(400, 2),
    }
    voice = {
        "audio": noise(2 * RATE),
        "text": "sil m a1",
        "dur": np.array([0.4, 0.6, 1.0]),
        "mel": np.ones((100, 4), "f"),
    }
    for name, example in {"meetings": meeting, "voice": voice}.items():
        rates = {"codes": 50, "mel": 50}
        gs.write_corpus([example | {"sample_rate": RATE}], root / "corpora" / name, frame_rates=rates, workers=1)
    write(root / "trials.txt", "1 clip0 clip7\n0 clip0 clip1\n")
    save_tokenizers(root)
    write_yesno(root / "waves_yesno")
    return root


def test_every_public_class_and_function_has_an_example():
    names = [f"{module.__name__}.{name}" for module in make_reference.MODULES for name in module.__all__]
    assert [name for name in names if ">>>" not in PUBLIC[name].__doc__] == []


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", [name for name, target in PUBLIC.items() if ">>>" in (target.__doc__ or "")])
def test_the_example_runs(folder, here, name):
    shutil.copytree(folder, here, dirs_exist_ok=True)
    names = {"gs": gs, "np": np, "dataclasses": dataclasses, "corpus": gs.Corpus("corpora/train"), "__name__": __name__}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert attempted and not failed
