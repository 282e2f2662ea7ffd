"""`Corpus.write`."""

from pathlib import Path

import numpy as np
import pytest

import grainspeech as gs
from grainspeech.conversion import pipeline, task_plan
from helpers import RATE, folder_bytes, noise, refused, write_jsonl, write_wav, written

pytestmark = pytest.mark.usefixtures("here")
TURNS = [{"start": 0.1, "duration": 0.3, "text": "one"}, {"start": 0.6, "duration": 0.3, "text": "two"}]


def talks(**options):
    examples = [
        {"id": f"t{i}", "audio": noise(RATE + 800 * i, i), "clean": noise(RATE + 800 * i, 9 + i), "sample_rate": RATE}
        | {"supervisions": TURNS, "text": "one two", "tags": [i, "x"], "score": i / 2 if i else None}
        | ({"codes": np.arange(100 + 10 * i, dtype=np.int16).reshape(-1, 2)} if i != 1 else {})
        for i in range(4)
    ]
    return written(examples, frame_rates={"codes": 50}, streams=["clean"], **options)


def assert_same_examples(found, expected, tolerance=0):
    assert len(found) == len(expected) > 0
    for one, other in zip(found, expected, strict=True):
        assert one.keys() == other.keys()
        for key, value in other.items():
            if isinstance(value, np.ndarray):
                np.testing.assert_allclose(one[key], value, atol=tolerance, rtol=0, strict=True)
            else:
                assert one[key] == value, key


def checksums(folder):
    return np.load(f"{folder}/audio.blocks.npy")["checksum"].tolist()


VIEWS = {
    "select": lambda corpus: corpus.select([3, 1, 0]).with_column("new", ["a", "b", "c"]),
    "segments": lambda corpus: corpus.segments(0.4),
    "join": lambda corpus: corpus[2:].join(30),
    "mix": lambda corpus: gs.Mix([corpus[2:], corpus[:1]], [1, 5]),
}


@pytest.mark.parametrize("codec", ["pcm", "fastflac"])
@pytest.mark.parametrize("name", VIEWS)
def test_the_corpus_has_the_view_s_examples(name, codec):
    view = VIEWS[name](talks(codec=codec))
    assert_same_examples(view.write("out", workers=1), view)
    assert gs.verify("out")["ok"]


def test_computed_samples_are_rounded_to_16_bits():
    view = talks()[:2].speeds([0.9])
    assert_same_examples(view.write("out", workers=1), view, tolerance=2**-16)


@pytest.mark.parametrize("codec", ["flac", "opus", "original"])
def test_encoded_audio_is_copied_as_it_is(codec):
    signals = [noise(length, length) for length in (900, 200_000, 5000)]
    gs.write_corpus(({"audio": signal, "sample_rate": RATE} for signal in signals), "in", codec=codec, workers=1)
    assert_same_examples(gs.Corpus("in")[1:].write("out", workers=1), gs.Corpus("in")[1:])
    assert checksums("out") == checksums("in")[1:]


def test_the_codec_can_change_in_place_and_on_workers(monkeypatch):
    monkeypatch.setattr(task_plan, "_TASK_BYTES", (1, 1))
    before = list(talks().write("out", workers=1))
    assert_same_examples(gs.Corpus("out").write("out", codec="flac", overwrite=True, workers=2), before)
    assert b"fLaC" in next(Path("out").glob("audio*.array_record")).read_bytes()


def test_audio_that_shared_a_block_with_a_kept_example_is_gone():
    write_wav("a.wav", noise(2 * RATE))
    rows = [{"audio_filepath": "a.wav", "offset": start, "duration": 1} for start in (0, 0.5)]
    gs.convert(write_jsonl("m.jsonl", rows), "in", codec="flac")
    kept = gs.Corpus("in")[:1].write("out", workers=1)
    assert_same_examples(kept, gs.Corpus("in")[:1])
    assert np.load("out/audio.blocks.npy")["size"].sum() < 0.7 * np.load("in/audio.blocks.npy")["size"].sum()


def test_examples_without_audio_keep_their_durations():
    corpus = written([{"codes": np.arange(75), "text": "a"}, {"audio": None, "text": "b"}], frame_rates={"codes": 50})
    assert_same_examples(corpus.write("out", workers=1), corpus)


def test_a_window_is_not_given_its_source_s_text():
    corpus = written([{"audio": noise(2 * RATE), "sample_rate": RATE, "text": "all of it"}])
    with pytest.warns(UserWarning, match="None in the corpus that is written"):
        assert corpus.windows(1).write("out", workers=1).column("text") == [None, None]


def test_normalised_windows_are_written_normalised():
    view = written([{"audio": noise(2 * RATE), "sample_rate": RATE}], codec="flac").windows(1, normalize=True)
    assert_same_examples(view.write("out", workers=1), view, tolerance=2**-14)  # a peak of 1 is stored as 32767


def test_a_segment_with_its_source_s_translation_is_warned_of():
    corpus = talks().with_column("german", ["eins zwei"] * 4)
    with pytest.warns(UserWarning, match="all of its 'german'"):
        corpus.segments(0.4).write("out", workers=1)


@pytest.mark.parametrize("name", ["supervisions", "unannotated"])
def test_times_that_cannot_follow_the_clock_are_refused(name):
    segments = talks()[:1].segments(0.4).with_column(name, [[{"start": 0.1, "duration": 0.1}]] * 2)
    for view in (segments.windows(0.2), segments.speeds([0.5])[:1], segments.join(1)):
        with refused(name, "Write those examples first"):
            view.write("out", workers=1)
    slow = segments[:1].write("out", workers=1).speeds([0.5]).write("slow", workers=1)
    assert slow[0][name][0]["start"] == 0.2


def test_an_interrupted_write_continues(monkeypatch):
    monkeypatch.setattr(task_plan, "_TASK_BYTES", (1, 1))
    corpus, run_task, done = talks(), pipeline.run_task, []
    corpus.write("unbroken", workers=1)

    def run_or_stop(task, skip_errors):
        done.append(task.first)
        if len(done) == 3:
            raise KeyboardInterrupt
        return run_task(task, skip_errors)

    monkeypatch.setattr(pipeline, "run_task", run_or_stop)
    with pytest.raises(KeyboardInterrupt):
        corpus.write("out", workers=1)
    corpus.write("out", workers=1)
    assert done == [0, 1, 2, 2, 3]
    assert folder_bytes("out") == folder_bytes("unbroken")


def test_what_cannot_be_written_is_refused():
    corpus = talks()
    with refused("same in every epoch", "crop"):
        corpus.crop(0.5).write("out")
    with refused("same in every epoch", "with_partner"):
        corpus.with_partner("other").write("out")
    with refused("'t1' is already used", "filter or select"):
        corpus.select([1, 1]).write("out")
    with refused("no examples"):
        corpus[:0].write("out")
    with refused("'embedding'", "no frame rate"):
        written([{"audio": noise(RATE), "sample_rate": RATE, "embedding": np.ones(4)}]).windows(0.5).write("out")
    assert not Path("out").exists()
