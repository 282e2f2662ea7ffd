import numpy as np
import pytest

import grainspeech as gs
from helpers import check_guarantees, converted, noise, pcm, refused, write, write_jsonl, write_wav

SIGNALS = {"id1/v/00001.wav": noise(900), "id1/v/00002.wav": noise(300, 1), "id2/w/00001.wav": noise(500, 2)}
A, B, C = SIGNALS
TRIALS = [(1, A, B), (0, B, C), (0, C, A), (1, B, B)]


@pytest.fixture(autouse=True)
def recordings(here):
    for path, signal in SIGNALS.items():
        write_wav(f"wav/{path}", signal)


@pytest.mark.parametrize("style", ["voxceleb", "nemo", "kaldi"])
def test_each_recording_is_stored_once_and_pairs_load_both_sides(style):
    if style == "nemo":
        trials = write_jsonl(
            "t.json", [{"audio_filepath": pair, "label": str(label), "offset": 0.01} for label, *pair in TRIALS]
        )
        corpus = converted(trials, format="pairs", audio_root="wav")
    elif style == "voxceleb":
        trials = write("t.txt", "".join(f"{label} {first} {second}\r\n" for label, first, second in TRIALS))
        corpus = converted(trials, audio_root="wav")
    else:
        trials = write(
            "t", "".join(f"{first[:-4]} {second[:-4]} {'non' * (1 - label)}target\n" for label, first, second in TRIALS)
        )
        corpus = converted("wav")
    pairs = corpus.pairs(trials)
    assert (len(corpus), len(pairs)) == (3, 4) and np.array_equal(pcm(pairs[1]["audio2"]), SIGNALS[C])
    fields = [gs.Audio(), gs.Audio(name="audio2", side=1), gs.Label()]
    for batch in check_guarantees(pairs, gs.Buckets(0.25, shapes=3), fields):
        for row, index in enumerate(batch["index"]):
            assert batch["label"][row] == TRIALS[index][0]
            for key, path in zip(("audio", "audio2"), TRIALS[index][1:], strict=True):
                assert np.array_equal(pcm(batch[key][row, : batch[f"{key}_lengths"][row]]), SIGNALS[path])
    short = pairs.filter(max_duration=0.1)
    assert check_guarantees(short, gs.Fixed(2), fields, shuffle=False)[0]["label"].tolist() == [0, 1]


def test_a_trial_never_gets_another_recording_with_the_same_stem():
    corpus = converted(write("t.txt", f"1 {A} {B}"), audio_root="wav")
    with refused("u.txt:2", f"{C} is not in the corpus"):
        corpus.pairs(write("u.txt", f"1 wav/{A} {B}\n0 {A} {C}"))
    with refused("u.txt:1", "a trial is"):
        corpus.pairs(write("u.txt", f"yes {A} {B}"))
    with refused("second recording"):
        gs.Loader(corpus, gs.Fixed(2), [gs.Audio(side=1)])


@pytest.mark.parametrize(
    ("name", "line", "key", "value"),
    [("wav.scp", f"utt /old/{A}", "id", "utt"), ("list.txt", f"/old/my data/{A}", "id", "00001")],
)
def test_a_row_that_ends_in_a_moved_path_is_not_taken_for_that_path(name, line, key, value):
    assert converted(write(name, line), audio_root="wav").column(key) == [value]
