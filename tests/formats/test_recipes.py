"""Lhotse's own recipes, run on miniatures of their corpora."""

import os

import lhotse.recipes
import numpy as np
import pytest
from layouts import lay_out
from recipe_trees import TREES

import grainspeech as gs
from grainspeech.conversion import lhotse_recipes
from helpers import command, folder_bytes, is_slow, pcm, refused, write

pytestmark = pytest.mark.usefixtures("here")
NOWHERE = "http://127.0.0.1:9"


@pytest.fixture(autouse=True)
def no_real_addresses(monkeypatch):
    monkeypatch.setattr(lhotse.recipes.voxceleb, "VOXCELEB1_TRIALS_URL", NOWHERE)
    monkeypatch.setattr(lhotse.recipes.voxpopuli, "DOWNLOAD_BASE_URL", NOWHERE)
    monkeypatch.setattr(lhotse.recipes.switchboard.download_and_untar, "__defaults__", (".", False, NOWHERE))


# Common Voice's recipe starts a new Python, which imports torch.
@pytest.mark.parametrize("name", [pytest.param(name, marks=is_slow if name == "commonvoice" else ()) for name in TREES])
def test_a_recipe_gives_each_split_its_audio_and_text(name):
    files, splits, arguments = TREES[name]
    report = command(
        "convert", "--recipe", name.split()[0], lay_out(files), "out", *arguments, "--workers", 1, "--json"
    )
    assert report.keys() == splits.keys()
    assert sorted(os.listdir()) == ["my corpus", "out"]
    for split, expected in splits.items():
        # A recipe's order is that of the file system.
        examples = sorted(gs.Corpus(f"out/{split}"), key=lambda example: example.get("text") or "")
        expected = sorted(expected, key=lambda pair: pair[1] or "")
        assert [example.get("text") for example in examples] == [text for _, text in expected]
        for example, (signal, _) in zip(examples, expected, strict=True):
            np.testing.assert_allclose(pcm(example["audio"]), signal, atol=0.5 if signal.any() else 1)  # lossy silence


def test_audio_that_a_recipe_passes_over_is_counted():
    output = command("convert", "--recipe", "aishell", lay_out(TREES["aishell"].files), "out", "--workers", 1)
    assert "Audio files that the recipe put in no split: 1, such as" in output and "untranscribed.wav" in output


def test_a_recipe_that_lacks_a_file_or_a_part_says_how_to_go_on():
    files = {name: content for name, content in TREES["voxpopuli"].files.items() if name.endswith(".ogg")}
    with refused("wants to download"):
        gs.convert_recipe("voxpopuli", lay_out(files, "parliament"), "out")
    with refused("every part", "--recipe-argument takes: dataset_parts"):
        gs.convert_recipe("libritts", lay_out(TREES["libritts"].files), "out")


@pytest.mark.parametrize("is_published", [False, True])
def test_an_interrupted_recipe_continues_with_the_same_call(is_published, monkeypatch):
    root = lay_out(TREES["tedlium"].files)
    whole = gs.convert_recipe("tedlium", root, "whole", workers=1)
    converted = []

    def stopping(manifests, output, **options):
        converted.append(output)
        if len(converted) != 2 or is_published:
            summary = gs.convert(manifests, output, **options)
        if len(converted) == 2:
            raise KeyboardInterrupt
        return summary

    monkeypatch.setattr(lhotse_recipes, "convert", stopping)
    with pytest.raises(KeyboardInterrupt):
        gs.convert_recipe("tedlium", root, "out", workers=1)
    monkeypatch.delattr(lhotse.recipes, "prepare_tedlium")  # its manifests were kept
    summaries = gs.convert_recipe("tedlium", root, "out", workers=1)
    assert converted == ["out/dev", "out/test", "out/test", "out/train"]
    for split, summary in whole.items():
        assert str(summaries[split]) == str(summary).replace("whole", "out")
        assert folder_bytes(f"out/{split}") == folder_bytes(f"whole/{split}")


def test_a_recipe_continues_after_a_bad_file_but_never_takes_over_another_corpus():
    files = TREES["aishell"].files
    root = lay_out(files)
    broken = write(
        f"{root}/data_aishell/wav/train/S1/train1.wav", (whole := files["data_aishell/wav/train/S1/train1.wav"])[:5000]
    )
    with refused("train1.wav", "truncated"):
        gs.convert_recipe("aishell", root, "out", workers=1)
    assert sorted(os.listdir("out")) == ["dev", "test"]
    write(broken, whole)
    assert list(gs.convert_recipe("aishell", root, "out", workers=1)) == ["dev", "test", "train"]
    for _ in range(2):
        with refused("already holds a corpus"):
            gs.convert_recipe("aishell", root, "out", workers=1)
