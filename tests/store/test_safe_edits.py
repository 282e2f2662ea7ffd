"""Damage to the index is named, the user's own files stay, and an overwrite leaves one whole corpus at any moment."""

import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import grainspeech as gs
from helpers import RATE, folder_bytes, noise, refused, write, write_wav

pytestmark = pytest.mark.usefixtures("here")
OWN_FILES = ["index.20261226.parquet", "vad.spans.npy", "mine-00001.array_record", "lengths.3.npy"]


def write_clips(folder, text, **options):
    turns = [{"start": 0.1, "duration": 0.2}]
    examples = (
        {
            "audio": noise(RATE, n),
            "sample_rate": RATE,
            "text": text,
            "supervisions": turns,
            "codes": np.full(3, len(text)),
        }
        for n in range(3)
    )
    return gs.write_corpus(examples, folder, workers=1, **options)


def test_every_flip_in_the_index_s_footer_is_named_or_harmless():
    write_clips("c", "hi")
    expected, path = gs.Corpus("c").to_arrow(), Path("c/index.parquet")
    whole = path.read_bytes()
    footer = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    name = whole.index(b"supervisions", footer)
    for place in [name, *np.random.default_rng(0).integers(footer, len(whole), 300)]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            corpus = gs.Corpus("c")
        except gs.GrainspeechError as error:
            assert "index.parquet" in str(error)
        else:  # only the checksum's own name can change unnoticed
            assert abs(place - whole.rindex(b"grainspeech.footer")) < 20 and corpus.to_arrow() == expected


EDITS = {
    "relabel": lambda: gs.relabel("c", {"0": {"text": "new"}}),
    "add_arrays": lambda: gs.add_arrays("c", "codes", {"0": np.ones(2)}, overwrite=True),
    "append": lambda: gs.convert(write_wav("more.wav", noise(RATE)), "c", append=True, workers=1),
    "overwrite": lambda: write_clips("c", "new", overwrite=True),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_removes_only_the_files_that_it_replaces(edit):
    write_clips("c", "old")
    shutil.copytree("c", "plain")
    for name in OWN_FILES:
        write(f"c/{name}", "mine")
    edit()
    found = folder_bytes("c")
    shutil.rmtree("c")
    os.rename("plain", "c")
    edit()
    assert found == folder_bytes("c") | dict.fromkeys(OWN_FILES, b"mine") and gs.verify("c")["ok"]


def test_an_edit_does_not_write_over_a_file_of_the_user_s():
    write_clips("c", "old")
    write("c/vad.spans.npy", "mine")
    with refused("vad.spans.npy", "no part of the corpus"):
        gs.add_arrays("c", "vad", {"0": np.ones(2)})
    assert Path("c/vad.spans.npy").read_text() == "mine"


def test_an_overwrite_that_is_killed_leaves_the_old_corpus_or_the_new(monkeypatch):
    """A copy of the folder before each change to it is what a kill there would leave."""
    write_clips("fresh", "newer")
    write_clips("c", "old")
    numbers, copies = itertools.count(), []

    def after_a_copy(change):
        def changed(*arguments, **options):
            if Path(arguments[-1]).parent == Path("c").absolute():
                copies.append(shutil.copytree("c", f"killed{next(numbers)}"))
            return change(*arguments, **options)

        return changed

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink", "link"):
            patch.setattr(os, name, after_a_copy(getattr(os, name)))
        write_clips("c", "newer", overwrite=True)
    assert folder_bytes("c") == folder_bytes("fresh")
    found = set()
    for copy in copies:
        example = gs.Corpus(copy)[2]
        assert gs.verify(copy)["ok"] and example["codes"][0] == len(example["text"])
        found.add(example["text"])
        write_clips(copy, "newer", overwrite=True)
        assert folder_bytes(copy) == folder_bytes("fresh")
    assert len(copies) > 20 and found == {"old", "newer"}
