"""What happens to a corpus, or to the process, while a loader is reading."""

import contextlib
import os
import pickle
import resource
import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest

import grainspeech as gs
from benchmarks.index_only import write_index_only
from grainspeech.features import Fbank, Mfcc
from helpers import RATE, assert_same_batches, command, make_clips, noise, pcm, refused, run_python, write_jsonl

REPLACED = "was replaced or removed after it was opened(?!.*verify)"


@pytest.fixture
def made(here):
    clips = make_clips(here, 12)
    gs.convert(clips.manifest, clips.corpus)
    return clips


def convert_again(clips):
    gs.convert(write_jsonl(clips.manifest, clips.rows[::-1]), clips.corpus, overwrite=True)


def test_a_pickled_loader_refuses_a_corpus_that_was_replaced(made):
    loader = gs.Loader(gs.Corpus(made.corpus), gs.Fixed(4), [gs.Audio(), gs.Label()])
    pickled = pickle.dumps(loader)
    gs.add_features(made.corpus, Fbank(sampling_rate=RATE), workers=1)
    command("relabel", made.corpus, write_jsonl("more.jsonl", [{"id": "clip0", "mood": "calm"}]))
    assert_same_batches(pickle.loads(pickled), loader)
    command("relabel", made.corpus, write_jsonl("other.jsonl", [{"id": "clip0", "label": "z"}]))
    with refused(REPLACED):
        pickle.loads(pickled)
    convert_again(made)
    with refused(REPLACED):
        pickle.loads(pickled)


@pytest.mark.parametrize("on_error", ["fail", "skip"])
@pytest.mark.parametrize("change", [convert_again, lambda clips: shutil.rmtree(clips.corpus)], ids=["new", "gone"])
def test_a_corpus_replaced_under_a_loader_is_not_damage(made, change, on_error):
    corpus = gs.Corpus(made.corpus)
    loader = gs.Loader(corpus, gs.Fixed(4), on_error=on_error)
    change(made)
    with refused(REPLACED):
        list(loader)
    with refused(REPLACED):
        corpus[0]
    assert not loader.damaged


def test_features_replaced_under_a_loader_are_not_damage(made):
    gs.add_features(made.corpus, Fbank(sampling_rate=RATE), workers=1)
    loader = gs.Loader(gs.Corpus(made.corpus), gs.Fixed(4), [gs.Features()], on_error="skip")
    gs.add_features(made.corpus, Mfcc(sampling_rate=RATE), overwrite=True, workers=1)
    with refused(REPLACED):
        list(loader)


@contextlib.contextmanager
def open_files_limited_to(count):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_too_many_open_files_is_not_damage(made):
    loader = gs.Loader(gs.Corpus(made.corpus), gs.Fixed(4), on_error="skip", threads=0)
    for attempt in (lambda: loader.batches[0], lambda: gs.Corpus(made.corpus)):
        with refused("^(?!.*(damage|verify))", "Too many open files"), open_files_limited_to(0):
            attempt()
    assert all(batch["valid"].all() for batch in loader) and not loader.damaged


@pytest.mark.parametrize("transforms", [[], [gs.transforms.Gain(0)]], ids=["native", "python"])
def test_a_thousand_folders_need_few_descriptors(here, transforms):
    folder = gs.write_corpus([{"audio": noise(80), "sample_rate": RATE}], "corpus").output
    with open_files_limited_to(psutil.Process().num_fds() + 300):
        corpora = [gs.Corpus(folder) for _ in range(1000)]
        (batch,) = gs.Loader(gs.Mix(corpora), gs.Fixed(1000), [gs.Audio(transforms=transforms)])
        assert all(corpus[0]["id"] == "0" for corpus in corpora[:400])
    assert sorted(batch["corpus"]) == list(range(1000)) and (pcm(batch["audio"]) == noise(80)).all()


def flip_bit(path, place):
    with open(path, "r+b") as file:
        file.seek(place)
        byte = file.read(1)[0]
        file.seek(place)
        file.write(bytes([byte ^ 1]))


def test_a_flipped_bit_in_a_large_table_is_found_when_its_page_is_used(here):
    folder = write_index_only(here / "corpus", np.full(1_500_000, 100, np.int32))
    spans = folder / "audio.spans.npy"
    assert spans.stat().st_size > 64 << 20
    flip_bit(spans, spans.stat().st_size - 48 * 1000 + 8)  # the `skip` of the thousandth example from the end
    loader = gs.Loader(gs.Corpus(folder), gs.Fixed(100), shuffle=False, threads=0, on_error="skip")
    assert loader.batches[0]["valid"].all()
    with refused("audio.spans.npy is missing or damaged"):
        loader.batches[len(loader) - 10]


TRUNCATE = """
import os, sys, grainspeech as gs
loader = gs.Loader(gs.Corpus("corpus"), gs.Fixed(4), shuffle=False, threads=0)
last = loader.batches[len(loader) - 1]
for name in os.listdir("corpus"):
    os.utime(f"corpus/{name}")
assert (loader.batches[len(loader) - 1]["audio"] == last["audio"]).all()
os.truncate("corpus/audio.spans.npy", 0)
try:
    print((loader.batches[len(loader) - 1]["audio"] == last["audio"]).all())
except gs.GrainspeechError as error:
    print(error)
"""


@pytest.mark.parametrize(("examples", "outcome"), [(1000, "True"), (50_000, "was replaced")])
def test_a_table_that_is_touched_or_truncated_in_mid_run(here, examples, outcome):
    write_index_only(here / "corpus", np.full(examples, 100, np.int32))
    assert outcome in run_python("-c", TRUNCATE)


KILLED_AFTER_PUBLISHING = """
import os, grainspeech as gs
from grainspeech.tools.upkeep import new_streams
write = new_streams.write_metadata
new_streams.write_metadata = lambda *arguments: (write(*arguments), os._exit(9))
gs.add_features("corpus", gs.features.Mfcc(), overwrite=True, workers=1)
"""


def test_what_a_killed_overwrite_left_is_removed_by_the_next(made):
    gs.add_features(made.corpus, Fbank(), workers=1)
    assert subprocess.run([sys.executable, "-c", KILLED_AFTER_PUBLISHING]).returncode == 9
    command("features", made.corpus, "--overwrite", "--workers", 1)
    assert {name.split("-")[0] for name in os.listdir(made.corpus) if name.startswith("features")} == {
        "features.2",
        "features.2.spans.npy",
        "features.2.blocks.npy",
    }
