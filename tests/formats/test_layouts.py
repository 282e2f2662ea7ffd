"""Corpora as they are downloaded convert by the plain command, or by the one that it prints."""

import codecs
import contextlib
import json
import posixpath
import re
import shlex
import tempfile
import zipfile

import hypothesis
import pytest
from hypothesis import strategies as st
from layouts import (
    ALL,
    GRID,
    LONG,
    OTHERS,
    SEGMENTS,
    SRT,
    STM,
    TEXTS,
    TIMED,
    TURNS,
    VTT,
    WHOLE,
    A,
    B,
    lay_out,
    textgrid,
    zipped,
)

import grainspeech as gs
from helpers import assert_audio, audio_bytes, command, converted, noise, refused, write, write_yesno

pytestmark = pytest.mark.usefixtures("here")


def printed_commands(output):
    return [shlex.split(line)[1:] for line in re.findall(r"To read them: (.*)", output)]


def as_a_newcomer(root, output="out"):
    """The corpus, after the plain command and then the first that it prints."""
    for arguments in printed_commands(command("convert", root, output, "--workers", 1))[:1]:
        command(*arguments, "--workers", 1)
        output = arguments[2]
    return gs.Corpus(output)


def assert_holds(corpus, pairs):
    assert_audio(corpus, [signal for signal, _ in pairs])
    assert list(corpus.column("text")) == [text for _, text in pairs]


def times(example):
    return [(turn["start"], turn["start"] + turn["duration"], turn["text"]) for turn in example["supervisions"]]


@pytest.mark.parametrize("name", WHOLE)
def test_whole_recordings_get_their_text(name):
    assert_holds(as_a_newcomer(lay_out(WHOLE[name])), TEXTS)


@pytest.mark.parametrize("name", TIMED)
def test_timed_transcripts_become_supervisions(name):
    corpus = as_a_newcomer(root := lay_out(TIMED[name]))
    assert_holds(corpus, [(LONG, "good morning shall we start")])
    assert times(corpus[0]) == TURNS
    assert_holds(converted(root, per_supervision=True), SEGMENTS)


def test_the_other_layouts():
    corpora = {name: as_a_newcomer(lay_out(files, name), f"{name}-out") for name, files in OTHERS.items()}
    assert_holds(corpora["gigaspeech"], SEGMENTS)
    assert list(corpora["gigaspeech"].column("id")) == ["POD1_S0", "POD1_S1"]
    assert times(corpora["ctm"][0]) == [(0.5, 0.75, "good"), (1.0, 1.75, "morning")]
    assert_audio(corpora["esc50"], [A, B])
    assert list(corpora["esc50"].column("label")) == ["dog", "train"]


def test_what_lies_beside_the_text():
    def first(name):
        return as_a_newcomer(lay_out(ALL[name], name), f"{name}-out")[0]

    alignment = first("timit")["supervisions"][0]["alignment"]
    assert [(word["symbol"], word["start"]) for word in alignment["word"]] == [("hello", 0.1), ("there", 0.2)]
    assert [phone["symbol"] for phone in alignment["phone"]] == ["h#", "hh"]
    assert first("hubert")["km"] == [5, 5, 9]
    assert first("a hub folder with splits")["split"] == "test"
    assert "speaker" not in first("fleurs")
    for name in ("tedlium", "textgrid"):
        assert [turn["speaker"] for turn in first(name)["supervisions"]] == ["ann", "bo"]


def test_an_aligners_phones_go_under_its_words():
    grid = textgrid({"words": [(0, 1, ""), (1, 2, "hi")], "phones": [(0, 1, ""), (1, 1.5, "h"), (1.5, 2, "ay")]})
    example = converted(lay_out({"a.wav": audio_bytes(LONG), "a.TextGrid": grid, "a.lab": "Hi!"}))[0]
    assert example["text"] == "Hi!" and times(example) == [(1, 2, "Hi!")]
    assert [phone["symbol"] for phone in example["supervisions"][0]["alignment"]["phone"]] == ["h", "ay"]


def in_capitals(name):
    stem, suffix = posixpath.splitext(name)
    return name if stem.endswith("metadata") else stem + suffix.upper()


SAVED = {
    "a byte-order mark": lambda name, text: (name, codecs.BOM_UTF8 + text.encode()),
    "UTF-16": lambda name, text: (name, text.encode("utf-16")),
    "CRLF": lambda name, text: (name, text.replace("\n", "\r\n")),
    "blank lines": lambda name, text: (name, "\n" + text.replace("\n", "\n\n") + "\n"),
    "capitals": lambda name, text: (in_capitals(name), text),
}


@pytest.mark.parametrize("name", [name for name in ALL if "zip" not in name])
def test_files_as_people_save_them(name):
    def examples(files, root):
        corpus = as_a_newcomer(lay_out(files, root), f"{root}-out")
        return [example | {"audio": example["audio"].tolist()} for example in corpus]

    clean = examples(ALL[name], "clean")
    for way, save in SAVED.items():
        files = dict(save(*item) if isinstance(item[1], str) else item for item in ALL[name].items())
        assert examples(files, way) == clean, way


EDITS = st.lists(
    st.tuples(
        st.floats(0, 1),
        st.integers(0, 12),
        st.sampled_from(["", "\n", "\t", " ", '"', "-1", "9" * 30, "nan", "{", "[", "-->", "\0"]),
    ),
    min_size=1,
    max_size=3,
)


@pytest.mark.parametrize("name", [*TIMED, "gigaspeech", "ctm", "hubert", "timit", "mls", "a hub zip", "vctk in a zip"])
@hypothesis.settings(max_examples=30, suppress_health_check=list(hypothesis.HealthCheck))
@hypothesis.given(edits=EDITS)
def test_edited_files_convert_or_give_our_own_error(name, edits):
    files = dict(ALL[name])
    for file in [file for file, content in files.items() if isinstance(content, str) or file.endswith(".zip")]:
        data = files[file].encode() if isinstance(files[file], str) else files[file]
        for place, removed, added in edits:
            at = len(data) - int(place * min(len(data), 1500))  # a zip's directory is at its end
            data = data[:at] + added.encode() + data[at + (len(added) if file.endswith(".zip") else removed) :]
        files[file] = data
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.suppress(gs.GrainspeechError):
        given = lay_out(files) + {"gigaspeech": "/GigaSpeech.json", "hubert": "/train.tsv"}.get(name, "")
        assert gs.convert(given, "out", on_error="skip", workers=1).examples == len(list(gs.Corpus("out")))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.srt", SRT.replace("00:00:02,500", "00:0x"), "1 of its 2 cues"),
        ("a.vtt", VTT.replace("00:00:04.000", "00:00:02.000"), "starts at 2.5 s and ends at 2.0 s"),
        ("a.TextGrid", GRID[: GRID.rindex("        intervals [3]")], "truncated"),
        ("a.stm", STM.replace("Talk", "a") + "a 1 ann\n", "a.stm:5: expected a recording"),
        ("a.txt", "0.5\t1.0\tone\ntwo\n", "'two' is not a start"),
    ],
)
def test_a_broken_transcript_is_named(name, content, cause):
    with refused(name, cause):
        converted(lay_out({"a.wav": audio_bytes(LONG), name: content}))


def test_every_other_file_is_counted_by_the_summary_and_by_inspect():
    root = lay_out({"a.wav": audio_bytes(A), "notes/x.eaf": "<a/>", "notes/y.eaf": "<a/>", "README": "hello"})
    for output in (command("convert", root, "out"), command("inspect", "out")):
        assert "The examples have no text or label." in output
        assert "Files not read, *.eaf: 2, such as my corpus/notes/x.eaf" in output
        assert "Files not read, without a suffix: 1" in output


def test_audio_and_transcripts_that_do_not_meet_are_counted():
    root = lay_out({"a.wav": audio_bytes(A), "b.wav": audio_bytes(B), "trans.txt": "a one\nc two\nd three\n"})
    unread = {kind["what"]: kind["count"] for kind in gs.convert(root, "out").unread}
    assert unread == {"Transcripts of audio that is not there": 2, "Audio files without a transcript": 1}
    assert list(gs.Corpus("out").column("text")) == ["one", None]


def test_of_two_languages_neither_is_guessed():
    root = lay_out({"abc.wav": audio_bytes(LONG), "abc.en.vtt": VTT, "abc.fr.vtt": VTT.replace("good", "bon")})
    commands = printed_commands(command("convert", root, "out", "--codec", "flac"))
    assert "text" not in gs.Corpus("out")[0]
    for arguments, word in zip(commands, ("good", "bon"), strict=True):
        assert "flac" in arguments
        command(*arguments)
        assert gs.Corpus("out")[0]["text"].startswith(word)


def test_a_namesakes_transcript_is_not_taken():
    files = {f"{folder}/1.wav": audio_bytes(A) for folder in ("ann", "bo", "cy")}
    corpus = converted(lay_out(files | {"ann/trans.txt": "1 of ann\n", "txt/bo/1.txt": "of bo"}))
    assert list(corpus.column("text")) == ["of ann", "of bo", None]


def test_tables_that_differ_are_refused_and_one_can_be_chosen():
    root = lay_out({"a.wav": audio_bytes(A), "x.trans.txt": "a one\n", "y.trans.txt": "a uno\n"})
    with refused("x.trans.txt and y.trans.txt differ on 'a'", "--transcripts"):
        converted(root)
    assert converted(root, transcripts=f"{root}/y.trans.txt")[0]["text"] == "uno"
    assert converted(root, transcripts=write("elsewhere", "a eins\n"))[0]["text"] == "eins"
    with refused("is no file"):
        converted(root, transcripts="*.vtt")


def test_a_table_of_single_words_is_offered_and_not_guessed():
    root = lay_out({"a.wav": audio_bytes(A), "words.txt": "a yes\n"})
    assert "text" not in converted(root)[0]
    assert as_a_newcomer(root)[0]["text"] == "yes"


def test_a_text_that_starts_with_numbers_keeps_them():
    assert converted(lay_out({"a.wav": audio_bytes(A), "a.txt": "19 84 was a year"}))[0]["text"] == "19 84 was a year"


def test_a_calls_turns_take_their_own_channel():
    call = noise(16000, channels=2)
    root = lay_out({"c.wav": audio_bytes(call), "c.stm": "c A ann 0 1 hello\nc B bo 0.5 1.5 hi\n"})
    corpus = converted(root, per_supervision=True)
    assert_holds(corpus, [(call[:8000, 0], "hello"), (call[4000:12000, 1], "hi")])
    assert [len(turns) for turns in corpus.column("supervisions")] == [1, 1]


def test_fairseq_labels_go_line_by_line():
    root = lay_out(WHOLE["hubert"] | {"train.wrd": "\nsecond\n"})
    assert list(converted(f"{root}/train.tsv").column("text")) == ["", "second"]
    write(f"{root}/train.wrd", "only one\n")
    with refused("train.wrd has 1 lines", "has 2 files"):
        converted(f"{root}/train.tsv")


def test_names_in_a_zip_never_become_paths(here):
    write("in/x.zip", zipped({"../../up.wav": audio_bytes(A), f"{here}/absolute.wav": audio_bytes(B)}))
    assert_audio(converted("in/x.zip"), [A, B])
    assert not list(here.parent.rglob("up.wav")) and not (here / "absolute.wav").exists()
    write("y.zip", zipped({"metadata.csv": f"file_name,text\n{write('real.wav', audio_bytes(A)).absolute()},a\n"}))
    with refused("y.zip:metadata.csv:2", "is not in the zip"):
        converted("y.zip")


def test_a_zip_past_its_limit_or_damaged_is_refused():
    with zipfile.ZipFile("bomb.zip", "w") as archive:
        archive.writestr("a.wav", b"x")
        archive.filelist[0].file_size = 3 << 30
    with refused("past the limit of 200 times its size"):
        converted("bomb.zip")
    whole = zipped({"a.wav": audio_bytes(A)}, zipfile.ZIP_STORED)
    with refused("truncated, or is not a zip"):
        converted(write("cut.zip", whole[:-30]))
    with refused("a.wav", "CRC"):
        converted(write("flipped.zip", whole[:500] + b"xx" + whole[502:]))


def test_a_recipe_makes_a_corpus_for_each_split(here):
    signals = write_yesno(here / "waves")
    report = command("convert", "--recipe", "yesno", "waves", "out", "--workers", 1, "--json")
    assert {split: summary["examples"] for split, summary in report.items()} == {"test": 30, "train": 30}
    for split in report:
        corpus = gs.Corpus(f"out/{split}")
        words = [name.replace("_", " ").replace("0", "NO").replace("1", "YES") for name in corpus.column("id")]
        assert_holds(corpus, [(signals[name], text) for name, text in zip(corpus.column("id"), words, strict=True)])


def test_a_recipe_takes_arguments_and_explains_itself(monkeypatch):
    root = lay_out({f"dev-clean/{name}": content for name, content in WHOLE["librispeech"].items()})
    command("convert", "--recipe", "librispeech", "--recipe-argument", "normalize_text=lower", root, "out")
    assert_holds(gs.Corpus("out/dev-clean"), [(signal, text.lower()) for signal, text in TEXTS])
    with refused("no recipe 'librispeach'", "librispeech"):
        gs.convert_recipe("librispeach", root, "x")
    with refused("unexpected keyword", "dataset_parts"):
        gs.convert_recipe("librispeech", root, "x", {"parts": 1})

    def fetching(corpus_dir, output_dir):
        import urllib.request

        urllib.request.urlopen("http://127.0.0.1:9/list.txt")

    monkeypatch.setattr("lhotse.recipes.prepare_yesno", fetching)
    with refused("wants to download"):
        gs.convert_recipe("yesno", root, "x")


def test_indented_json_of_an_unknown_layout_gives_the_true_cause():
    with refused("no column holds the audio", "utterances"):
        converted(write("m.json", json.dumps({"name": "x", "utterances": [{"file": "a.wav"}]}, indent=2)))


@pytest.mark.parametrize(
    ("audio", "others", "texts"),
    [
        (["test/s/1", "train/s/1"], {"txt/train/s/1.txt": "mine"}, [None, "mine"]),
        (["A/wav/1", "B/wav/1"], {"A/transcript/1.txt": "a", "B/transcript/1.txt": "b"}, ["a", "b"]),
        (["s1/1", "s2/1"], {"transcripts.txt": "s1/1.wav|mine"}, ["mine", None]),
        (["test/1", "train/1"], {"train_transcripts.txt": "1 mine"}, [None, "mine"]),
        (["wav/id/1"], {"txt/id/1.txt": "Identity : id\nFRAME X Y\n"}, [None]),
        (
            ["a"],
            {"utt2spk.txt": "a José", "labels.csv": "a,a dog that barks", "translations.txt": "a it is so"},
            [None],
        ),
        (["a"], {"transliteration.txt": "a ni hao ma", "sentences.txt": "a 你好吗"}, ["你好吗"]),
        (["a"], {"a.stm": "a 1 s 0 1 <NA> <unk> hi"}, ["<unk> hi"]),
        (["a"], {"a.srt": "1\n00:00:00,000 --> 00:00:01,000\n{\\an8}if a < b and c > d"}, ["if a < b and c > d"]),
        (["a"], {"a.srt": "1\n00:00:02,000 --> 00:00:01,000\nbroken", "a.txt": "plain"}, ["plain"]),
        (["a"], {"a.TextGrid": textgrid({"sentence": [("6.25e-05", 1, "Hi.")], "words": [(0, 1, "hi")]})}, ["Hi."]),
        (
            ["a"],
            {"a.TextGrid": textgrid({name: [(0, 1, name)] for name in ("ORT-MAU", "KAN-MAU", "MAU")})},
            ["ORT-MAU"],
        ),
        (["a"], {"a.TextGrid": textgrid({"ann": [(0, 1, "Hi.")], "words": [(0, 1, "hi")]})}, ["Hi."]),
    ],
)
def test_only_a_files_own_transcript_becomes_its_text(audio, others, texts):
    corpus = converted(lay_out({f"{name}.wav": audio_bytes(LONG) for name in audio} | others))
    assert [example.get("text") for example in corpus] == texts


def test_rolling_captions_and_two_voices_in_a_cue():
    cues = [
        "one<00:00:00.500><c> two</c>",
        "one two",
        "one two\nthree<00:00:02.500><c> four</c>",
        "<v Al>a</v> <v Bo>b</v>",
    ]
    text = "WEBVTT\n\n" + "".join(f"00:0{i}.000 --> 00:0{i + 1}.000\n{cue}\n\n" for i, cue in enumerate(cues))
    turns = converted(lay_out({"a.wav": audio_bytes(LONG), "a.vtt": text}))[0]["supervisions"]
    found = [(turn["start"], turn["speaker"], turn["text"]) for turn in turns]
    assert found == [(0, None, "one two"), (2, None, "three four"), (3, "Al", "a"), (3, "Bo", "b")]
