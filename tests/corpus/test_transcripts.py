"""Which turns, words and text an example shows: cuts, corrections, spacing, channels and what is not annotated."""

import json
import shutil

import lhotse
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from speech_models import whisper_tokenizer

import grainspeech as gs
from grainspeech import targets
from grainspeech.supervisions.respelling import respelled, share_out
from grainspeech.supervisions.supervision import AlignedItem
from grainspeech.torch import TorchLoader
from helpers import RATE, ROOT, converted, noise, one_batch, refused, write, write_jsonl, write_wav, written

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("error::UserWarning")]


def turn(start, end, text=None, **more):
    return {"start": start, "duration": round(end - start, 6), "text": text, **more}


def aligned(start, words, text=None, **more):
    """A turn whose words last half a second each."""
    items = [{"symbol": word, "start": start + place / 2, "duration": 0.5} for place, word in enumerate(words)]
    return turn(start, start + len(words) / 2, text or " ".join(words), alignment={"word": items}, **more)


def example(seconds, turns=None, **columns):
    listed = {} if turns is None else {"supervisions": turns}
    return {"audio": noise(round(seconds * RATE)), "sample_rate": RATE, **listed, **columns}


def folder_of(corpus):
    return corpus._view.stores.parts[0].folder


def decoded(view, field, *others):
    loader = gs.Loader(view, gs.Fixed(len(view)), [field, *others], shuffle=False, threads=0)
    batch, key = loader.batches[0], "labels" if isinstance(field, targets.Whisper) else field.key
    rows = zip(batch[key], batch[f"{key}_lengths"], strict=True)
    return [loader.fields[field.key].decode(ids[:length]).removeprefix("<|en|><|transcribe|>") for ids, length in rows]


def tokens(view, *others):
    return decoded(view, gs.Tokens(), *others)


def timed(view):
    return decoded(view, targets.Whisper(whisper_tokenizer(), language="en", timestamps=1))


def k2_texts(view, audio=None):
    (batch,) = TorchLoader(gs.Loader(view, gs.Fixed(len(view)), [audio or gs.Audio()], shuffle=False), style="k2")
    return batch["supervisions"]["text"]


def test_supervisions_get_every_key_however_they_come_in():
    loose = [{"start": 0, "duration": 1, "channel": 0, "mood": "glad"}]
    expected = dict.fromkeys(["id", "recording_id", "text", "speaker", "language", "gender", "alignment", "custom"])
    expected |= {"start": 0.0, "duration": 1.0, "channel": [0], "mood": "glad"}
    plain = written([example(1, id="a")])
    assert written([example(1, loose)])[0]["supervisions"] == [expected]
    assert plain.with_column("supervisions", [loose])[0]["supervisions"] == [expected]
    gs.relabel(plain, {"a": {"supervisions": loose}})
    assert gs.Corpus(folder_of(plain)).to_arrow()["supervisions"].to_pylist() == [[expected]]
    assert gs.Corpus(ROOT / "tests/released/v1/corpus")[0]["supervisions"][0].keys() == expected.keys() - {"mood"}


def test_a_column_of_the_user_s_own_under_that_name_is_kept():
    corpus = written([example(2, ["checked by", "ann"], text="hi")])
    assert corpus[0]["supervisions"] == corpus.windows(1).column("supervisions")[0] == ["checked by", "ann"]
    with refused("list of objects with start and duration"):
        one_batch(corpus, gs.Audio(), gs.Mask())


@pytest.mark.parametrize("suffix", ["stm", "jsonl"])
def test_a_neighbour_that_overlaps_is_heard_and_is_not_in_the_text(suffix):
    write_wav("in/a.wav", noise(5 * RATE))
    if suffix == "stm":
        source = write("in/a.stm", "a 1 ann 1 4 we go\na 1 bo 3.95 4.95 to sea\n").parent
    else:
        turns = [turn(1, 4, "we go", speaker="ann"), turn(3.95, 4.95, "to sea", speaker="bo")]
        source = write_jsonl("in/m.jsonl", [{"audio_filepath": "a.wav", "supervisions": turns}])
    corpus = converted(source, per_supervision=True)
    assert timed(corpus) == ["<|0.00|> we go<|3.00|><|endoftext|>", "<|0.00|> to sea<|1.00|><|endoftext|>"]
    assert timed(corpus.join(30)) == ["<|0.00|> we go<|3.00|><|3.00|> to sea<|4.00|><|endoftext|>"]
    assert k2_texts(corpus) == corpus.segments().column("text") == ["we go", "to sea"]
    assert one_batch(corpus, targets.Speakers(2, 100))["speakers"].sum(axis=1).tolist() == [[300, 5], [100, 5]]
    gs.relabel(corpus, {corpus.column("id")[0]: {"text": "they went", "speaker": "cy"}})
    found = gs.Corpus(folder_of(corpus))[0]["supervisions"]
    assert [(one["text"], one["speaker"]) for one in found] == [("they went", "cy"), ("to sea", "bo")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("we sail to sea at dawn", ["we sail", "to sea", "at dawn"]),
        ("We go, to sea - at dawn.", ["We go,", "to sea -", "at dawn."]),
        ("we to sea at dawn", ["we", "to sea", "at dawn"]),
        ("we are going to sea at dawn", ["we are going", "to sea", "at dawn"]),
        ("we go to the open sea at dawn", ["we go", "to the open sea", "at dawn"]),
    ],
)
@pytest.mark.parametrize("how", ["relabel", "with_column"])
def test_words_that_a_correction_leaves_keep_their_times(how, text, expected):
    corpus = written(
        [example(3, [aligned(0, ["we", "go", "to", "sea", "at", "dawn"])], text="we go to sea at dawn", id="a")]
    )
    if how == "relabel":
        gs.relabel(corpus, {"a": {"text": text}})
    corpus = gs.Corpus(folder_of(corpus)) if how == "relabel" else corpus.with_column("text", [text])
    assert tokens(corpus.windows(1)) == corpus.windows(1).column("text") == expected
    assert timed(corpus.windows(1))[2] == f"<|0.00|> {expected[2]}<|1.00|><|endoftext|>"
    assert one_batch(corpus, gs.Audio(), gs.Mask(alignment="word"))["mask"].all()


@pytest.mark.parametrize("text", ["something else entirely", "we go far out to sea at dawn"])
def test_a_cut_among_words_that_have_no_times_is_refused(text):
    corpus = written([example(3, [aligned(0, ["we", "go", "to", "sea", "at", "dawn"])], text="we go to sea at dawn")])
    corpus = corpus.with_column("text", [text])
    for consumer in (tokens, timed):
        with refused("alignment|corrected"):
            consumer(corpus.windows(1))
    with refused("alignment"):
        tokens(corpus.crop(1))


WORDS = st.lists(st.sampled_from(["we", "go", "To", "sea,", "-", "海", "去", "a"]), max_size=8)


@given(WORDS.filter(len), WORDS)
def test_a_correction_loses_and_invents_no_character(old, new):
    text = " ".join(new)
    shares = share_out(old, text)
    assert "".join("".join(share.text.split()) for share in shares) == "".join(new)
    assert all(one.last < other.first for one, other in zip(shares, shares[1:], strict=False))  # noqa: RUF007
    items = [AlignedItem(word, place, 1) for place, word in enumerate(old)]
    words = respelled(items, text)
    assert [word[1:] for word in words] == [item[1:] for item in items]
    assert "".join("".join((word.symbol or "").split()) for word in words) in ("".join(new), "")


def test_a_turn_ends_at_the_seam_of_a_join():
    view = written([example(4, [turn(0, 4, speaker="ann")]), example(4, [])]).crop(1).join(2)
    batch = one_batch(view, gs.Audio(), targets.Speakers(1, 10), gs.Mask(of="audio"))
    assert batch["speakers"][0, :20, 0].tolist() == batch["mask"][0, :: RATE // 10].tolist() == [1] * 10 + [0] * 10
    (shown,) = view[0]["supervisions"]
    assert shown["start"] + shown["duration"] == pytest.approx(1)


@pytest.mark.parametrize("how", ["relabel", "with_column", "supervisions"])
def test_a_correction_is_new_everywhere(how):
    corpus = written([example(2, [turn(0, 2, "helo", speaker="ann")], text="helo", speaker="ann", id="a")])
    if how == "relabel":
        gs.relabel(corpus, {"a": {"text": "good day", "speaker": "bo"}})
        corpus = gs.Corpus(folder_of(corpus))
    elif how == "with_column":
        corpus = corpus.with_column("text", ["good day"]).with_column("speaker", ["bo"])
    else:
        corpus = corpus.with_column("supervisions", [[turn(0, 2, "good day", speaker="bo")]])
    for view in (corpus, corpus.segments(), corpus.speeds([1.0]), corpus.join(9), corpus.windows(9)):
        assert view.column("text") == tokens(view) == k2_texts(view) == ["good day"]
        assert view[0]["speaker"] == view[0]["supervisions"][0]["speaker"] == "bo"


def test_a_correction_is_shared_out_among_several_turns():
    turns = [turn(0, 1, "we go"), turn(2, 3, "to see")]
    corpus = written([example(3, turns, text="we go to see", id="a")])
    assert "unchanged_supervisions" not in gs.relabel(corpus, {"a": {"text": "We go, to sea."}})
    assert gs.Corpus(folder_of(corpus)).segments(1).column("text") == ["We go,", "to sea."]
    given_later = corpus.segments(9).with_column("text", ["we row to see"])
    assert timed(given_later) == ["<|0.00|> we row<|1.00|><|2.00|> to see<|3.00|><|endoftext|>"]
    assert [one["text"] for one in given_later[0]["supervisions"]] == ["we row", "to see"]


def test_a_stored_text_wins_if_it_is_a_correction_and_is_told_if_it_is_something_else():
    """As where an earlier release relabelled the column alone."""
    assert (
        written([example(2, [turn(0, 2, "we go to see")], text="we go to sea")]).segments()[0]["text"] == "we go to sea"
    )
    phonemes = written([example(2, [turn(0, 2, "we go")], text="W IY1 G OW1")])
    assert k2_texts(phonemes) == ["we go"] and tokens(phonemes) == ["W IY1 G OW1"]
    with pytest.warns(UserWarning, match="keep their own"):
        phonemes.segments()
    with pytest.warns(UserWarning, match="another speaker than their supervisions"):
        written([example(2, [turn(0, 2, speaker="ann")], speaker="bo")]).segments().column("speaker")


def test_a_window_has_one_text():
    corpus = written([example(4, [turn(0.5, 1.5, "we go"), turn(2.5, 3.5, "to sea")], text="we go to sea")])
    view = corpus.windows(2)
    assert [one["text"] for one in view] == view.column("text") == tokens(view) == ["we go", "to sea"]
    assert view.filter(where="text == 'to sea'").column("window_start") == [2 * RATE]
    assert [(one["start"], one["text"]) for one in view[1]["supervisions"]] == [(0.5, "to sea")]
    cut = corpus.windows(1)
    for look in (
        lambda: cut[0]["text"],
        lambda: cut.column("text")[0],
        lambda: cut.filter(where="text != ''")[0]["text"],
    ):
        with pytest.warns(UserWarning, match="Nothing says which words"):
            assert look() == "we go to sea"
    with refused("no `word` alignment"):
        tokens(cut)
    with pytest.warns(UserWarning, match="gives the whole text"):
        assert k2_texts(cut) == ["we go", "we go", "to sea", "to sea"]


@pytest.mark.parametrize(
    ("words", "text", "expected"),
    [
        (["我们", "去", "海边", "玩"], "我们去海边玩。", ["我们去", "海边玩"]),
        (["我们", "去", "海边", "玩"], "我们 去 海边 玩", ["我们 去", "海边 玩"]),
        (["用", "GPU", "很", "快"], "用GPU很快", ["用GPU", "很快"]),
        (["do", "n't", "well", "known"], "Don't, well-known", ["don't", "well known"]),
        (["เรา", "ไป", "ทะเล", "กัน"], "เราไปทะเลกัน", ["เราไป", "ทะเลกัน"]),
    ],
)
def test_words_are_spaced_as_in_their_text(words, text, expected):
    view = written([example(2, [aligned(0, words, text)], text=text)]).windows(1)
    assert view.column("text") == tokens(view) == expected


def test_joining_adds_no_space_to_an_unspaced_script():
    view = written([example(1, text=text, other=text) for text in ["你好，", "世界", "ok", "안녕", "하세요"]]).join(9)  # noqa: RUF001
    expected = ["你好，世界 ok 안녕 하세요"]  # noqa: RUF001
    assert view.column("text") == tokens(view) == decoded(view, gs.Tokens("other")) == expected


@pytest.fixture
def call():
    """Ann is on the first channel from 0 to 1 s, and Bo on the second from 1 to 2 s."""
    samples = np.zeros((2 * RATE, 2), np.int16)
    samples[:RATE, 0], samples[RATE:, 1] = 1000, 2000
    return write_wav("in/call.wav", samples)


def annotate(call, form):
    if form == "stm":
        return write("in/call.stm", "call A ann 0 1 hello\ncall B bo 1 2 hi\n").parent
    rttm = write("call.rttm", "SPEAKER call 1 0 1 <NA> <NA> ann <NA> <NA>\nSPEAKER call 2 1 1 <NA> <NA> bo <NA> <NA>\n")
    if form == "rttm":
        return [rttm, call]
    if form == "nemo":
        return write_jsonl("m.jsonl", [{"audio_filepath": str(call), "rttm_filepath": str(rttm)}])
    cut = lhotse.Recording.from_file(call).to_cut()
    for channel, (speaker, text) in enumerate([("ann", "hello"), ("bo", "hi")]):
        cut.supervisions.append(lhotse.SupervisionSegment(speaker, "call", channel, 1, channel, text, speaker=speaker))
    lhotse.CutSet([cut]).to_file("cuts.jsonl")
    return "cuts.jsonl"


@pytest.mark.parametrize("form", ["stm", "rttm", "nemo", "lhotse"])
def test_a_channel_has_its_own_turns(call, form):
    source, has_text = annotate(call, form), form in ("stm", "lhotse")
    whole = converted(source)
    for view, audio in [(converted(source, channels=[-1]), gs.Audio()), (whole, gs.Audio(channels=[1]))]:
        batch = one_batch(view, audio, gs.Mask(), gs.Mask(name="who", per_speaker=True), gs.Intervals())
        assert (batch["mask"] == (batch["audio"] > 0)).all() and batch["who_speakers"].tolist() == [1]
        assert batch["start_sample"][batch["supervision_valid"]].tolist() == [RATE]
        assert not has_text or tokens(view, audio) == k2_texts(view, audio) == ["hi"]
    (only,) = converted(source, channels=[1], per_supervision=True)
    assert (only["speaker"], len(only["audio"])) == ("bo", RATE) and (only["audio"] == 2000 / 32768).all()
    assert [float(one["audio"].min() * 32768) for one in converted(source, per_supervision=True)] == [1000, 2000]
    for corpus in (whole, converted(source, channels=[1, 0])):
        batch = one_batch(corpus, gs.Audio(), gs.Mask(per_channel=True))
        assert (batch["mask"] == (batch["audio"] > 0).swapaxes(1, 2)).all()
    assert one_batch(converted(source, channels=1), gs.Audio(), gs.Mask())["mask"].all()
    again = converted(gs.export(whole, "exported", format="lhotse"), channels=[1])
    assert [one["speaker"] for one in again[0]["supervisions"]] == ["bo"]


def test_every_label_follows_the_channel(call):
    turns = [turn(0, 1, "hello", speaker="ann", channel=0), turn(1, 2, "hi", speaker="bo", channel=1)]
    corpus = written({"audio": call, "id": name, "supervisions": turns, "text": "hello hi"} for name in "ab")
    second, first = gs.Audio(channels=[1]), gs.Audio(name="voice", stream="other", channels=[0])
    paired = corpus.with_partner("other")
    assert tokens(paired, second, first) == ["hi"] * 2
    assert decoded(paired, gs.Tokens("other.text", name="said"), second, first) == ["hello"] * 2
    assert tokens(corpus, second, gs.Audio(name="first", channels=[0])) == ["hello hi"] * 2
    assert decoded(corpus.segments(1), gs.Tokens("previous_text"), gs.Audio(channels=[0])) == ["", "hello"] * 2
    assert tokens(gs.Corpus([corpus.join(4), corpus[:1]]), second) == ["hi hi", "hi"]
    some = written([{"audio": call, "supervisions": turns}, {"audio": call, "speaker": "ann"}])
    assert one_batch(some, second, gs.Label("speaker", vocabulary=["ann", "bo"]))["speaker"].tolist() == [1, 0]


def test_the_first_channel_alone_stands_for_all(call):
    corpus = converted([write("call.rttm", "SPEAKER call 1 0 2 <NA> <NA> ann <NA> <NA>\n"), call])
    with pytest.warns(UserWarning, match="count for every channel"):
        assert one_batch(corpus, gs.Audio(channels=[1]), gs.Mask())["mask"].all()


def test_the_sides_of_a_call_that_was_mixed_down_keep_their_turns():
    source = annotate(write_wav("in/call.wav", noise(2 * RATE)), "rttm")
    assert converted(source, per_supervision=True).column("speaker") == ["ann", "bo"]


@pytest.mark.parametrize("form", ["folder", "zip", "rttm", "rttm and uem", "nemo"])
def test_a_uem_says_what_is_annotated(form):
    samples = noise(10 * RATE)
    write_wav("in/a.wav", samples)
    write("in/a.rttm", "SPEAKER a 1 2 1 <NA> <NA> ann <NA> <NA>\nSPEAKER a 1 7 1 <NA> <NA> bo <NA> <NA>\n")
    uem = write(
        "elsewhere/all.uem" if form == "rttm and uem" else "in/all.uem", ";; regions\na 1 1.0 4.0\na 1 6 9.995\n"
    )
    line = {"audio_filepath": "in/a.wav", "rttm_filepath": "in/a.rttm", "uem_filepath": str(uem)}
    sources = {"folder": "in", "rttm": "in/a.rttm", "rttm and uem": ["in/a.rttm", uem]}
    corpus = converted(
        (sources | {"nemo": write_jsonl("m.jsonl", [line]), "zip": shutil.make_archive("a", "zip", "in")})[form]
    )
    assert [(one["start"], one["duration"]) for one in corpus[0]["unannotated"]] == [(0, 1), (4, 2)]
    for view, field in [
        (corpus, gs.Mask()),
        (corpus.windows(2), gs.Intervals()),
        (corpus.crop(1), targets.Speakers(2, 10)),
    ]:
        with pytest.warns(UserWarning, match=r"not annotated.*annotated\(\)"):
            one_batch(view, gs.Audio(), field)
    regions = corpus.annotated()
    assert [one["audio"].tolist() for one in regions] == [
        (samples[a * RATE : b * RATE] / 32768).tolist() for a, b in [(1, 4), (6, 10)]
    ]
    batch = one_batch(regions.windows(3), gs.Audio(), gs.Mask())
    assert batch["mask"].sum(axis=1).tolist() == [RATE, RATE, 0] and batch["annotated_start"].tolist() == [
        RATE,
        6 * RATE,
        6 * RATE,
    ]
    assert corpus.windows(5)[1]["unannotated"] == [{"start": 0, "duration": 1, "channel": None}]
    regions.sort("duration").save("regions.view")
    assert gs.load_view("regions.view").column("duration") == [3, 4]
    config = {
        "corpus": {"path": str(folder_of(corpus)), "annotated": True, "sort": "id"},
        "batching": {"fixed": {"size": 1}},
    }
    assert len(gs.Loader.from_config(config)) == 2


def test_a_nemo_line_with_an_offset_has_its_part_of_the_uem():
    write_wav("a.wav", noise(10 * RATE))
    line = {"audio_filepath": "a.wav", "offset": 3, "duration": 5, "uem_filepath": str(write("a.uem", "a 1 4 7\n"))}
    corpus = converted(write_jsonl("m.jsonl", [line]))
    assert corpus.annotated().column("annotated_start") == [RATE] and corpus.annotated().column("duration") == [3]


def test_an_stm_s_ignored_stretch_is_no_silence():
    write_wav("in/a.wav", noise(12 * RATE))
    write("in/a.stm", "a 1 ann 0 2 we go\na 1 gap 2 10 ignore_time_segment_in_scoring\na 1 ann 10 12 to sea\n")
    corpus = converted("in")
    for view in (corpus.segments(30), corpus.annotated()):
        assert view.column("duration") == [2, 2] and tokens(view) == ["we go", "to sea"]
    assert corpus.segments(30).column("previous_text") == corpus.annotated().join(2).column("previous_text") == ["", ""]
    with pytest.warns(UserWarning, match="not annotated"):
        tokens(corpus.windows(2))


def test_the_previous_text_does_not_jump_a_gap():
    corpus = written([example(1, text=text) for text in "abcd"])
    for view in (corpus.filter(where="text != 'b'"), corpus.select([0, 2, 3]), gs.Corpus([corpus[:1], corpus[2:]])):
        assert view.join(1).column("previous_text") == ["", "", "c"]
    assert corpus.select([2, 0, 3, 1]).sort("text").join(1).column("previous_text") == ["", "a", "b", "c"]


def test_a_join_of_scattered_groups_names_sort():
    corpus = written([example(1, speaker="ab"[number % 2], id=f"{number:02}") for number in range(12)])
    with pytest.warns(UserWarning, match=r"sort\('speaker'\)"):
        corpus.join(30, by="speaker")
    assert corpus.sort("speaker").join(30, by="speaker").column("id") == ["00+02+04+06+08+10", "01+03+05+07+09+11"]


def test_supervisions_in_samples_name_the_unit():
    corpus = written([example(2, [{"start": 800, "duration": 8000, "text": "hi"}])])
    for use in (corpus.segments, lambda: one_batch(corpus, gs.Audio(), gs.Mask())):
        with pytest.warns(UserWarning, match="unit of start and duration is seconds"):
            use()


def test_noise_without_supervisions_is_told():
    speech, hum = written([example(2, [turn(0, 1, "hi")])]), written([example(1)])
    with pytest.warns(UserWarning, match="count as speech"):
        gs.Loader(gs.Mix([speech, hum]), gs.Fixed(2), [gs.Audio(), gs.Mask()])
    mended = gs.Corpus([speech, hum.with_column("supervisions", [[]] * len(hum))])
    assert one_batch(mended, gs.Audio(), gs.Mask())["mask"].sum(axis=1).tolist() == [RATE, 0]


def test_a_mask_that_a_target_would_move_is_told():
    corpus = written([example(2, [turn(0, 1, speaker="ann")])])
    with pytest.warns(UserWarning, match="of="):
        one_batch(corpus, gs.Audio(), gs.Mask(), targets.Speakers(2, 10))


def test_a_series_is_read_by_its_ids():
    corpus = written([example(1, id=name) for name in ("a", "b", "7")])
    assert corpus.with_column("score", pd.Series({"7": 3, "b": 2, "a": 1})).column("score") == [1, 2, 3]
    assert corpus[2:].with_column("score", pd.Series({8: 4, 7: 3})).column("score") == [3]
    assert corpus.with_column("score", pd.Series([1, 2, 3], index=[5, 4, 9])).column("score") == [1, 2, 3]
    with refused("no value", "'7'"):
        corpus.with_column("score", pd.Series({"c": 3, "b": 2, "a": 1}))
    with refused("'a' twice"):
        corpus.with_column("score", pd.Series([1, 2, 3], index=["a", "a", "b"]))


def test_an_exported_window_has_its_own_labels():
    corpus = written([example(2, [aligned(0, ["we", "go", "to", "sea"])], text="we go to sea")])
    lines = gs.export(corpus.windows(1), "out").read_text().splitlines()
    assert [(line["text"], line["supervisions"][0]["start"]) for line in map(json.loads, lines)] == [
        ("we go", 0),
        ("to sea", -1),
    ]
