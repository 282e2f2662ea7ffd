import pickle
from pathlib import Path

import kaldiio
import numpy as np
import pytest

import grainspeech as gs
from helpers import RATE, assert_audio, assert_one_bad_entry, converted, noise, refused, write, write_wav

pytestmark = pytest.mark.usefixtures("here")
A, B = noise(2 * RATE), noise(RATE, 1, channels=2)


def directory(**tables):
    write_wav("a.wav", A)
    write_wav("b.wav", B)
    for name, text in ({"wav_scp": "a a.wav\nb b.wav\n"} | tables).items():
        write("data/" + name.replace("_scp", ".scp"), text)
    return "data"


def test_a_loose_layout_without_segments_and_an_empty_transcript():
    corpus = converted(
        directory(text="b\n a \t two  words \n", utt2spk="b\t007\na   7", spk2gender="7 f", utt2lang="a en\nb de")
    )
    assert_audio(corpus, [A, B])
    found = [corpus.column(name) for name in ("id", "text", "speaker", "gender", "language")]
    assert found == [["a", "b"], ["two  words", ""], ["7", "007"], ["f", None], ["en", "de"]]


def test_an_open_end_and_a_channel_column():
    assert_audio(converted(directory(segments="u a 0.5 -1\nv b 0 1 1\nw b 0 0.5 0")), [A[4000:], B[:, 1], B[:4000, 0]])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("v a 1 0.5", "starts at 1 s and ends at 0.5 s"),
        ("v z 0 1", "wav.scp has no line for 'z'"),
        ("v a 0 1 1", "no channel 1"),
    ],
)
def test_a_bad_segment(line, cause):
    assert_one_bad_entry(directory(segments=f"u a 0 1\n{line}"), "segments:2", cause)


def test_ids_that_disagree():
    assert_one_bad_entry(directory(text="a x"), "data/text has no line for 'b'")
    assert_one_bad_entry(directory(text="a x\nb y\nc z"), "data/text:3", "'c'", rest=2)


def test_a_command_runs_only_when_allowed_and_once_for_all_its_segments():
    data = directory(wav_scp="a echo ran >> log && cat a.wav |\nb b.wav", segments="u a 1 2\nv a 0 1")
    with refused("segments:1", "--allow-commands"):
        converted(data)
    assert not Path("log").exists()
    assert_audio(converted(data, allow_commands=True), [A[RATE:], A[:RATE]])
    assert Path("log").read_text() == "ran\n"
    with refused("exited with 3: oops"):
        converted(directory(wav_scp="a echo oops >&2; exit 3 |"), allow_commands=True)


@pytest.mark.parametrize(
    "options",
    [{}, {"write_function": "soundfile"}, {"write_function": "soundfile", "write_kwargs": {"format": "flac"}}],
)
def test_audio_inside_an_archive(options):
    Path("data").mkdir()
    kaldiio.save_ark("audio.ark", {"a": (RATE, A), "b": (RATE, B)}, scp="data/wav.scp", **options)
    assert_audio(converted("data"), [A, B])


def test_features_beside_audio_or_alone():
    features = {
        "a": np.random.default_rng(0).normal(size=(900, 40)).astype(np.float32),
        "b": np.ones((50, 40), np.float32),
    }
    kaldiio.save_ark("feats.ark", features, scp=f"{directory(frame_shift='0.02')}/feats.scp")
    assert_audio(converted("data"), [A, B])
    Path("data/wav.scp").unlink()
    corpus = converted("data")
    for example in corpus:
        np.testing.assert_array_equal(example["features"], features[example["id"]], strict=True)
    assert corpus.column("duration") == [18, 1]
    with refused("'b'", "no audio"):
        gs.Loader(corpus, gs.Fixed(2))


def test_a_pickle_in_an_archive_is_never_loaded():
    class MakesFolder:
        def __reduce__(self):
            return Path("ran").mkdir, ()

    write("feats.ark", b"a PKL" + pickle.dumps(MakesFolder()))
    for line, cause in (("a feats.ark:2", "pickle"), ("a mkdir ran |", "path:offset")):
        with refused(cause):
            converted(write("data/feats.scp", line))
    assert not Path("ran").exists()


def test_funasr_names_its_tables_by_a_prefix():
    directory()
    for name, text in {
        "train_wav.scp": "a a.wav",
        "train_text.txt": "a hello",
        "train_emo.txt": "a <|SAD|>",
        "val_text.txt": "z no",
    }.items():
        write(name, text)
    for inputs in ("train_wav.scp", ["train_wav.scp", "train_text.txt"]):
        (example,) = converted(inputs)
        assert (example["text"], example["emo"]) == ("hello", "<|SAD|>")
