"""Subtitles, tiers and labels give each word once, at its time, and no pause as a word."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from layouts import LONG, lay_out, mp4, textgrid

import grainspeech as gs
from grainspeech.formats.parsing.subtitles import subtitle_turns
from helpers import RATE, assert_audio, audio_bytes, converted, one_batch, refused, tone

pytestmark = pytest.mark.usefixtures("here")


def subtitles(cues, format, names=None, seconds=1.0):
    """A cue at each second. `names` makes each one's name from its number."""
    mark = "." if format == "vtt" else ","
    blocks = ["WEBVTT\n"] if format == "vtt" else []
    for number, cue in enumerate(cues):
        times = f"00:00:{number:06.3f} --> 00:00:{number + seconds:06.3f}".replace(".", mark)
        blocks.append((f"{names.format(number + 1)}\n" if names else "") + f"{times}\n{cue}\n")
    return "\n".join(blocks)


def texts(text, format):
    return [turn.text for turn in subtitle_turns(text, format)[0]]


FORMS = [("vtt", None), ("vtt", "{}"), ("vtt", "cue-{}"), ("srt", "{}"), ("srt", None)]
LINES = st.lists(st.sampled_from(["42", "1984", "2", "go on", "NOTE this", "a < b"]), min_size=1, max_size=3)


@hypothesis.given(st.lists(LINES, min_size=1, max_size=5), st.sampled_from(FORMS))
def test_every_line_of_every_cue_is_kept(cues, form):
    text = subtitles(["\n".join(lines) for lines in cues], *form, seconds=0.5)
    assert texts(text, form[0]) == [" ".join(lines) for lines in cues]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "cues",
    [
        [" \none two", "one two\n ", "one two\nthree", "three\n ", "three\nfour five"],  # YouTube's, after FFmpeg
        ["one two", "one two\nthree", "three\nfour five"],
        ["one two", "one two\nthree", "one two\nthree\nfour", "three\nfour\nfive"],  # a broadcast's three lines
        ["one", "one two", "one two three", "four", "four five"],  # word by word
    ],
)
def test_rolling_captions_give_each_word_once(cues, form):
    assert " ".join(texts(subtitles(cues, *form), form[0])) == "one two three four five"


@pytest.mark.parametrize(
    "cues", [["No.", "No.", "No."], ["Go.", "Go.\nNow.", "Why?", "Because.", "Fine."], ["I", "I know"]]
)
def test_words_that_are_said_again_are_kept(cues):
    assert texts(subtitles(cues, "srt", "{}"), "srt") == [cue.replace("\n", " ") for cue in cues]


def test_no_markup_is_left():
    cue = r"{\an8}<font color=red>a\hb</font>&nbsp;c\Nd<br>e &amp; <s>f</s>"
    assert texts(subtitles([cue], "srt"), "srt") == ["a b c d e & f"]


@pytest.mark.parametrize("codec", ["pcm", "original"])
def test_audio_that_starts_late_in_its_container_is_where_its_subtitles_say(codec):
    signal = (tone(3 * RATE) * 2**15).astype(np.int16) + LONG[: 3 * RATE] // 8
    root = lay_out({"a.mp4": mp4(signal, start_seconds=2), "a.srt": "1\n00:00:02,500 --> 00:00:03,000\nhi\n"})
    assert_audio(converted(root, per_supervision=True, codec=codec), [signal[RATE // 2 : RATE]])
    assert_audio(converted(root, codec=codec), [np.pad(signal, (2 * RATE, 0))])
    assert_audio(converted(lay_out({"a.mp4": mp4(signal, start_seconds=2)}, "bare"), codec=codec), [signal])


WORDS = [(0, 1, "sil"), (1, 2, "hi"), (2, 3, "sp"), (3, 4, "Sil"), (4, 5, "<SIL>")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.TextGrid", textgrid({"words": WORDS, "phones": [(0, 1, "sil"), (1, 2, "h")]})),
        ("a.ctm", "".join(f"a 1 {start} 1 {word.replace('sp', '<eps>')}\n" for start, _, word in WORDS)),
        ("a.stm", "a 1 inter_segment_gap 0 1\na 1 s 1 2 hi\na 1 s 2 3 inter_segment_gap\na 1 s 3 4 Sil\n"),
        ("a.txt", "".join(f"{start:g}\t{end + 0.0}\t{word}\n" for start, end, word in WORDS)),
    ],
)
def test_marks_of_silence_are_no_words_and_are_counted(name, content):
    assert gs.convert(lay_out({"a.wav": audio_bytes(LONG), name: content}), "out").notes["silence"] == 1
    corpus = gs.Corpus("out")
    assert corpus[0]["text"] == "hi Sil"
    mask = one_batch(corpus, gs.Audio(), gs.Mask())["mask"][0]
    assert mask[RATE // 2 : 5 * RATE : RATE].tolist() == [0, 1, 0, 1, 0]


def test_a_tier_can_be_named():
    tiers = {"ann": [(0, 2, "Hi you.")], "words": [(0, 1, "hi"), (1, 2, "you")], "phones": [(0, 1, "h")]}
    root = lay_out({"a.wav": audio_bytes(LONG), "a.TextGrid": textgrid(tiers)})
    assert [turn["text"] for turn in converted(root, tiers=["words"])[0]["supervisions"]] == ["hi", "you"]
    assert converted(root, tiers=["phones"])[0]["text"] == "h"
    with refused("a.TextGrid", "names none of its tiers, which are ann, words, phones"):
        converted(root, tiers=["bo"])
