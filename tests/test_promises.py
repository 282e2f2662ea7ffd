"""What a release is held to: its public surface, and the corpora and checkpoints that it stored.

The files in `released/` are never made again. A later release may only add to them.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import grainspeech as gs
from docs import make_reference
from helpers import ROOT, command
from released import programs, record

RELEASED = Path(__file__).parent / "released"
STATES = json.loads((RELEASED / "v1/states.json").read_text())
PINS = record.read_pins()


def test_the_public_surface_is_as_pinned():
    """To add a name or a trailing option, add it to the file. Nothing that is there may go or change."""
    assert make_reference.surface() == (RELEASED / "surface.txt").read_text().splitlines()


def test_the_reference_is_up_to_date():
    assert make_reference.render() == (ROOT / "docs/reference.md").read_text(encoding="utf-8")


def test_a_version_1_corpus_opens_whole():
    corpus, expected = gs.Corpus(RELEASED / "v1/corpus"), np.load(RELEASED / "v1/examples.npz")
    assert command("verify", RELEASED / "v1/corpus", "--json")["ok"]
    assert corpus.column("text") == expected["text"].tolist() and corpus[3]["supervisions"][0]["start"] == 0.1
    for name in ("audio", "features"):
        np.testing.assert_array_equal(
            np.concatenate([example[name] for example in corpus]), expected[name], strict=True
        )


@pytest.mark.filterwarnings("ignore:.*cut short")
@pytest.mark.parametrize("name", STATES)
def test_a_version_1_state_continues_with_the_same_batches(name, monkeypatch):
    monkeypatch.chdir(RELEASED / "v1")
    batches, expected = iter(gs.Loader.from_config(STATES[name]["config"], epochs=None)), np.load(f"{name}.npz")
    batches.set_state(STATES[name]["state"])
    found = {f"{step}/{key}": values for step in range(5) for key, values in next(batches).items()}
    assert found.keys() == expected.keys()
    for key, values in found.items():
        np.testing.assert_allclose(values, expected[key], rtol=1e-6, strict=True)


def assert_as_pinned(found, pinned):
    assert found.keys() == pinned.keys()
    for key, value in pinned.items():
        if isinstance(value, dict):
            assert_as_pinned(found[key], value)
        elif key == "values":
            np.testing.assert_allclose(found[key], value, rtol=1e-4, atol=2e-5)
        else:
            assert found[key] == value


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_a_released_program_continues_with_the_same_batches(name, monkeypatch):
    monkeypatch.chdir(record.FOLDER)
    pin = PINS[name]
    batches, _ = record.endless(programs.PROGRAMS[name](), pin["state"])
    for pinned in pin["batches"]:
        assert_as_pinned(record.summary(next(batches)), pinned)
