"""Transcripts whose parts disagree: overlapping speech, incomplete alignments, and doubtful channels."""

import numpy as np
import pytest
import soundfile

import grainspeech as gs
from helpers import RATE, converted, refused, write, written

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("error::UserWarning")]


def turn(start, text, channel=None, unaligned=()):
    """Its words last half a second each."""
    words = [{"symbol": word, "start": start + i / 2, "duration": 0.5} for i, word in enumerate(text.split())]
    alignment = {"word": [word for word in words if word["symbol"] not in unaligned]}
    return {"start": start, "duration": len(words) / 2, "text": text, "channel": channel, "alignment": alignment}


def call(turns, text=None, seconds=6):
    audio = np.zeros((seconds * RATE, 2))
    text = text or " ".join(one["text"] for one in turns)
    return written([{"id": "call", "audio": audio, "sample_rate": RATE, "supervisions": turns, "text": text}])


def two_sides(first=0, second=1):
    return call([turn(0, "we go to see", first), turn(4, "at dawn", second)])


def heard(view, channel=None, column="text"):
    audio = gs.Audio() if channel is None else gs.Audio(channels=[channel])
    loader = gs.Loader(view, gs.Fixed(len(view)), [audio, gs.Tokens(column)], shuffle=False)
    batch = loader.batches[0]
    rows = zip(batch[column], batch[f"{column}_lengths"], strict=True)
    return [loader.fields[column].decode(ids[:length]) for ids, length in rows]


def relabelled(corpus, **columns):
    folder = corpus._view.stores.parts[0].folder
    gs.relabel(folder, {"call": columns})
    return gs.Corpus(folder)


def with_column(corpus, **columns):
    ((name, value),) = columns.items()
    return corpus.with_column(name, [value])


CORRECTIONS = [with_column, relabelled]


@pytest.mark.parametrize("correct", CORRECTIONS)
@pytest.mark.parametrize("text", ["We go to oh see yes the old ship.", "We go to see the old ship. oh yes"])
def test_a_correction_of_overlapping_speech_leaves_each_word_with_its_speaker(correct, text):
    corpus = call([turn(0, "we go to see the old boat", 0), turn(1.2, "oh yes", 1)])
    corrected = correct(corpus, text=text)
    assert heard(corrected, 0) == ["We go to see the old ship."]
    assert heard(corrected, 1) == ["oh yes"]


def test_interleaved_words_without_times_are_not_given_to_one_speaker():
    turns = [turn(0, "we go to see the old boat", 0), turn(1.2, "oh yes", 1)]
    corpus = call([one | {"alignment": None} for one in turns])
    with pytest.warns(UserWarning, match="cannot be shared out"):
        assert heard(corpus.with_column("text", ["We go oh yes to see the old boat."]), 1) == ["oh yes"]


@pytest.mark.parametrize("correct", CORRECTIONS)
@pytest.mark.parametrize("first", ["go we to see", "we goto see"])
def test_a_correction_of_order_or_spacing_reaches_its_turn(correct, first):
    assert correct(two_sides(), text=f"{first} at dawn").segments(3).column("text") == [first, "at dawn"]


@pytest.mark.parametrize("correct", CORRECTIONS)
def test_aligned_words_follow_a_supervision_s_new_text(correct):
    corpus = two_sides()
    turns = corpus[0]["supervisions"]
    turns[0]["text"] = "we go to sea"
    assert heard(correct(corpus, supervisions=turns).windows(1))[:2] == ["we go", "to sea"]


def test_a_word_that_the_aligner_left_out_lies_between_its_neighbours():
    corpus = call([turn(0, "we paid 1999 for it", unaligned=["1999"])], seconds=3)
    assert heard(corpus.windows(1)) == ["we paid", "1999 for", "it"]
    assert len(corpus[0]["supervisions"][0]["alignment"]["word"]) == 4


def test_a_cut_among_several_unaligned_words_is_refused():
    corpus = call([turn(0, "a b c d e f", unaligned="cdef")], seconds=3)
    assert heard(corpus.windows(2, hop=1, last="drop")[1:]) == ["c d e f"]
    with refused("never aligned"):
        heard(corpus.windows(1))


def test_exported_windows_keep_the_channels_of_their_turns():
    manifest = gs.export(two_sides().windows(3), "exported", format="lhotse")
    assert heard(converted(manifest), 1) == ["", "at dawn"]


def test_a_text_that_cannot_follow_the_chosen_channel_is_told():
    with pytest.warns(UserWarning, match="'spoken' has the words of every channel"):
        heard(two_sides().with_column("spoken", ["WE GO TO SEE AT DAWN"]), 1, "spoken")
    with pytest.warns(UserWarning, match="'text' has the words of every channel"):
        heard(two_sides().segments(30).with_column("text", ["We go to sea at dawn."]), 1)


@pytest.mark.parametrize("channels", [("0", "1"), ("A", "B"), (0.0, 1.0), (1, 2)])
def test_channels_that_the_audio_does_not_have_are_told(channels):
    with pytest.warns(UserWarning, match="name a channel that their audio does not have"):
        heard(two_sides(*channels), 0)


@pytest.mark.parametrize("stretch", [{"start": 1, "end": 2}, [1, 2], {"start": 3, "duration": -1}])
def test_unannotated_stretches_that_cannot_be_read_are_told(stretch):
    corpus = two_sides().with_column("unannotated", [[stretch]])
    for use in (corpus.annotated, lambda: gs.Loader(corpus, gs.Fixed(1), [gs.Audio(), gs.Mask()])):
        with pytest.warns(UserWarning, match="count as annotated from end to end"):
            use()


def test_the_error_for_a_placeholder_text_names_a_cure_that_works():
    corpus = call([{"start": 0, "duration": 4, "speaker": "ann"}], text="-")
    with refused(r"with_column\('text', \[None\] \* len\(corpus\)\)"):
        gs.export(corpus.windows(3), "refused")
    assert len(converted(gs.export(corpus.with_column("text", [None] * len(corpus)).windows(3), "exported"))) == 2


def stereo_folder(here, **files):
    for name in ("a", "b"):
        (here / "calls").mkdir(exist_ok=True)
        soundfile.write(here / f"calls/{name}.wav", np.zeros((4 * RATE, 2)), RATE)
    for name, text in files.items():
        write(here / "calls" / name.replace("_", "."), text)
    return here / "calls"


@pytest.mark.parametrize(("first", "second"), [("A", "B"), ("1", "2"), ("0", "1")])
def test_a_call_in_which_only_the_other_side_speaks_has_no_words(here, first, second):
    stm = f"a {first} ann 0 2 we go\nb {first} cy 0 1 hi\nb {second} di 1 2 ho\n"
    assert converted(stereo_folder(here, all_stm=stm), channels=[1]).column("text") == ["", "ho"]


@pytest.mark.parametrize(("first", "second"), [(1, 2), (0, 1)])
def test_an_rttm_may_count_its_channels_from_0(here, first, second):
    lines = [("a", first, "ann"), ("b", first, "cy"), ("b", second, "di")]
    rttm = "".join(f"SPEAKER {name} {channel} 0 1 <NA> <NA> {who} <NA> <NA>\n" for name, channel, who in lines)
    corpus = converted(stereo_folder(here, all_rttm=rttm) / "all.rttm", channels=[1])
    assert [[one["speaker"] for one in turns] for turns in corpus.column("supervisions")] == [[], ["di"]]


def test_a_file_that_names_only_the_first_channel_is_told_when_another_is_chosen(here):
    folder = stereo_folder(here, a_stm="a A ann 0 2 we go\n", b_stm="b B di 1 2 ho\n")
    assert "name only the first channel" in str(gs.convert(folder, "corpus", channels=[1], workers=1))
