"""What a release is held to: its public surface, and the corpora and checkpoints that it stored.

The files in `released/` are never made again. A later release may only add to them.
"""

import ast
import importlib
import json
import re
import tomllib
import warnings
from pathlib import Path

import numpy as np
import pytest

import grainspeech as gs
from docs import make_reference
from grainspeech.base import frozen
from grainspeech.compat.nemo import bins, loader
from helpers import ROOT, command
from released import programs, programs_0_2, programs_0_3, record, side_by_side

RELEASED = Path(__file__).parent / "released"
STATES = json.loads((RELEASED / "v1/states.json").read_text())
PROGRAMS = {"v1_programs": programs.PROGRAMS, "v2_programs": programs_0_2.PROGRAMS, "v3": programs_0_3.PROGRAMS}
PINS = {folder: record.read_pins(RELEASED / folder) for folder in PROGRAMS}


def parts_of(line):
    """A line of `surface.txt` as its name, what is given by position, and all its arguments or choices."""
    if line.startswith(("command ", "config ")):
        name, rest = re.fullmatch(r"(command \S+|config [^:]+:) (.*)", line).groups()
        return name, [], set(rest.split())
    call = ast.parse(f"def f({line.partition('(')[2] or ')'}: pass").body[0].args
    listed = ast.unparse(call)
    arguments = re.split(r", (?=[*\w]+(?:=|,|$))", listed) if listed else []
    return line.partition("(")[0], arguments[: len(call.args)], set(arguments) - {"*"}


def still_offers(line, pinned):
    (name, positions, arguments), (old_name, old_positions, old_arguments) = parts_of(line), parts_of(pinned)
    are_optional = "(" not in line or all("=" in added for added in arguments - old_arguments)
    # An argument that was required may have gained a default.
    positions = [given.partition("=")[0] if given.partition("=")[0] in old_positions else given for given in positions]
    arguments |= set(positions)
    is_kept = positions[: len(old_positions)] == old_positions and old_arguments <= arguments
    return name == old_name and is_kept and are_optional


@pytest.mark.parametrize(
    ("line", "is_kept"),
    [
        ("f(a, b=(1, 2), c=3, *, d=4, e=5)", True),
        ("f(a=0, b=(1, 2), d=4)", True),
        ("f(a, c=3, b=(1, 2), *, d=4)", False),
        ("f(a, b=(1, 3), *, d=4)", False),
        ("f(a, b=(1, 2), *, d=4, e)", False),
        ("f(a, b=(1, 2))", False),
    ],
)
def test_a_break_of_the_surface_is_seen(line, is_kept):
    assert still_offers(line, "f(a, b=(1, 2), *, d=4)") == is_kept


def test_the_public_surface_is_as_pinned():
    """To add a name or an option, add its new line to the end of the file. No line that is there may go or change."""
    pinned, surface = (RELEASED / "surface.txt").read_text().splitlines(), make_reference.surface()
    assert [line for line in surface if line not in pinned] == []
    by_name = {parts_of(line)[0]: line for line in surface}
    assert [line for line in pinned if not still_offers(by_name[parts_of(line)[0]], line)] == []


@pytest.mark.parametrize("module", ["transforms", "features", "samplers", "tts", "jax", "torch", "targets", "hf"])
def test_every_released_import_path_works(module):
    pinned = (RELEASED / "surface.txt").read_text()
    names = set(re.findall(rf"^grainspeech\.{module}\.(\w+)(?:\(|$)", pinned, re.MULTILINE))
    assert names and names <= set(importlib.import_module(f"grainspeech.{module}").__all__)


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


def test_a_version_2_corpus_opens_whole():
    folder = RELEASED / "v2_programs/calls"
    corpus, expected = gs.Corpus(folder), np.load(folder.with_name("examples.npz"))
    assert gs.verify(folder)["ok"] and corpus.column("text") == expected["text"].tolist()
    for name, scale in {"audio": 32768, "clean": 32768, "codes": 1}.items():
        np.testing.assert_array_equal(np.concatenate([example[name] for example in corpus]) * scale, expected[name])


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


def assert_as_pinned(found, pinned, corrected=(), path=""):
    assert found.keys() == pinned.keys()
    for key, value in pinned.items():
        if path + key in corrected:
            continue
        if isinstance(value, dict):
            assert_as_pinned(found[key], value, corrected, f"{path}{key}/")
        elif key == "values":
            np.testing.assert_allclose(found[key], value, rtol=1e-4, atol=2e-5)
        else:
            assert found[key] == value


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("folder", "name"), [(folder, name) for folder in PROGRAMS for name in PROGRAMS[folder]])
def test_a_released_program_continues_with_the_same_batches(folder, name, monkeypatch):
    monkeypatch.chdir(RELEASED / folder)
    pin = PINS[folder][name]
    corrected, program = side_by_side.CORRECTED.get(f"{folder}: {name}", ()), PROGRAMS[folder][name]()
    with warnings.catch_warnings(record=True, action="always") as warned:
        batches, _ = record.endless(program, pin["state"])
    assert any("an earlier release saved it" in str(one.message) for one in warned) == bool(corrected)
    for pinned in pin["batches"]:
        assert_as_pinned(record.summary(next(batches)), pinned, corrected)


def test_every_byte_of_the_pinned_programs_is_the_release_s(tmp_path):
    if not side_by_side.check_out(side_by_side.RELEASE, tmp_path / "release"):
        pytest.skip("needs a clone that has the release's commit")
    count, found = side_by_side.compare(tmp_path / "release", "programs", tmp_path)
    assert count == len(programs.PROGRAMS) + len(programs_0_2.PROGRAMS)
    assert found == {case: keys for case, keys in side_by_side.CORRECTED.items() if "_programs: " in case}


def test_a_state_records_its_release(corpus):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert iter(gs.Loader(corpus, gs.Fixed(4))).get_state()["release"] == version


def test_the_private_classes_that_states_name_keep_their_names_and_options():
    for name, options in frozen.DESCRIBED_PRIVATE_CLASSES.items():
        described = getattr(bins, name, None) or getattr(loader, name)
        assert tuple(vars(described).get("__annotations__", ())) == options


def test_the_manual_lists_every_correction():
    manual = " ".join((ROOT / "docs/upgrading.md").read_text().replace("`", "").split()).lower()
    corrections = [value for value in vars(frozen).values() if isinstance(value, frozen.Correction)]
    assert corrections and [one.change for one in corrections if one.change.lower() not in manual] == []


def test_a_version_3_corpus_opens_whole():
    folder = RELEASED / "v3/corpus"
    assert json.loads((folder / "corpus.json").read_text())["version"] == 3 and gs.verify(folder)["ok"]
    for number, example in enumerate(gs.Corpus(folder)):
        assert example["text"] == f"take {number}"
        np.testing.assert_array_equal(example["audio"] * 32768, np.arange(40) * (number + 1))
    assert number == 4


def test_a_version_1_layer_opens_whole(monkeypatch):
    monkeypatch.chdir(RELEASED / "v3")
    layered = programs_0_3.layered()
    samples = np.load("../v2_programs/examples.npz")["audio"]
    sources = np.split(samples, np.cumsum(layered.column("num_samples"))[:-1])
    assert gs.verify("layer")["ok"]
    for example, source in zip(layered, sources, strict=True):
        assert example["peak"] == np.abs(source).max()
        np.testing.assert_array_equal(example["levels"].ravel(), source[::160])


def test_a_corpus_that_is_laid_out_for_runs_opens_whole():
    corpus = gs.Corpus(RELEASED / "v3/runs")
    expected = np.load(RELEASED / "v2_programs/examples.npz")
    assert corpus.column("text") == expected["text"].tolist()
    for name, scale in {"audio": 32768, "clean": 32768, "codes": 1}.items():
        np.testing.assert_array_equal(np.concatenate([example[name] for example in corpus]) * scale, expected[name])
