"""CSV, TSV, filelists, Parquet, RTTM and folders."""

import datetime
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import grainspeech as gs
from helpers import (
    RATE,
    assert_audio,
    assert_one_bad_entry,
    audio_bytes,
    command,
    converted,
    noise,
    pcm,
    refused,
    write,
    write_jsonl,
    write_wav,
)

SIGNALS = A, B = noise(2 * RATE), noise(RATE, 1)


@pytest.fixture(autouse=True)
def two_files(here):
    write_wav("a.wav", A)
    write_wav("b.wav", B)


def test_quotes_in_a_common_voice_tsv_are_text():
    write_wav("cv/clips/c.mp3", A)
    sentences = ['"Go', '"Go," he said', 'Stop"', '"Whole"']
    corpus = converted(
        write(
            "cv/train.tsv",
            "client_id\tpath\tsentence\tup_votes\n" + "".join(f"9\tc.mp3\t{text}\t2\n" for text in sentences),
        )
    )
    assert corpus.column("text") == corpus.column("sentence") == sentences
    assert (corpus[0]["speaker"], corpus[0]["up_votes"]) == ("9", 2)


def test_another_tsv_is_unquoted_only_if_that_loses_no_row():
    assert converted(write("m.tsv", 'path\ttext\na.wav\t"say ""hi"""\nb.wav\tx')).column("text") == ['say "hi"', "x"]
    assert converted(write("m.tsv", 'path\ttext\na.wav\t"Go\nb.wav\tnow"')).column("text") == ['"Go', 'now"']


@pytest.mark.parametrize(
    "text",
    [
        "path,start,end\na.wav,0.5,1.5\nb.wav,0,1",
        "My corpus, 2nd try;;\n;;\nPath;Start;End\na.wav;0,5;1,5\n;;\nb.wav;0;1\n;;",
        'sep=,\n"path", "start", "end",,\n"a.wav", 0.5, 1.5,,\n"b.wav", 0, 1,,',
    ],
)
def test_spreadsheet_habits(text):
    corpus = converted(write("m.csv", text))
    assert_audio(corpus, [A[4000:12000], B])
    assert corpus.columns[-3:] == ["path", "start", "end"] and corpus.column("end") == [1.5, 1]


def test_thousands_are_read_where_the_decimal_mark_is_clear():
    assert converted(write("m.csv", "path;Speaker Id;n\na.wav;1;1.200\nb.wav;2;1 300,5")).column("n") == [1200, 1300.5]
    assert converted(write("m.csv", 'path,n\na.wav,"1,200.5"\nb.wav,3')).column("n") == [1200.5, 3]
    assert converted(write("m.csv", 'path,n\na.wav,"1,200"')).column("n") == ["1,200"]


@pytest.mark.parametrize(
    "text",
    [
        'a.wav|p|say "hi"\nb.wav|q|two',
        'a.wav|p|"say ""hi"""|\n|||\nb.wav|q|two|',
        'a.wav\tp\tsay "hi"\nb.wav\tq\ttwo',
        '"a.wav";"p";"say ""hi"""\n"b.wav";"q";"two"',
        'say "hi"|p|a.wav\ntwo|q|b.wav',
        'a.wav|p|EN|say "hi"\nb.wav|q|EN|two',
        'client_id\tpath\tsentence\np\ta.wav\t"say ""hi"""\nq\tb.wav\ttwo',
    ],
)
def test_lists_in_other_layouts_or_saved_by_a_spreadsheet(text):
    corpus = converted(write("m.txt", text))
    assert_audio(corpus, SIGNALS)
    assert (corpus.column("speaker"), corpus.column("text")) == (["p", "q"], ['say "hi"', "two"])


def test_a_quoted_field():
    assert converted(write("m.csv", 'path,text\na.wav,"one, ""two""\n\nthree"\nb.wav,x')).column("text") == [
        'one, "two"\n\nthree',
        "x",
    ]


@pytest.mark.parametrize("last", ["x", '"x"'])
def test_an_unclosed_quote(last):
    assert_one_bad_entry(write("m.csv", f'path,text\na.wav,"open\nb.wav,{last}\n'), "m.csv:2", "quote")


def test_speakers_that_look_like_one_number_are_two():
    corpus = converted(write("m.csv", "path,speaker,room\na.wav,007,01\nb.wav,7,1"))
    assert (corpus.column("speaker"), corpus.column("room")) == (["007", "7"], ["01", "1"])


def test_a_ragged_row():
    assert_one_bad_entry(write("m.csv", "path,text\na.wav,x\nb.wav,x,y"), "m.csv:3", "3 fields", "header has 2")


def test_an_absent_audio_column_can_be_named():
    write("m.csv", "clip,said,from\na.wav,1,1.5\nb.wav,2,0")
    with refused("m.csv:1", "--column audio=", "clip, said, from"):
        converted("m.csv")
    command("convert", "m.csv", "corpus", "--column", "audio=clip", "--column", "text=said", "--column", "start=from")
    assert_audio(gs.Corpus("corpus"), [A[12000:], B])
    assert gs.Corpus("corpus").column("text") == ["1", "2"]


def test_speechbrain_start_and_stop_are_samples():
    assert_audio(
        converted(write("m.csv", "ID,duration,wav,start,stop\nx,2,a.wav,0,100\ny,2,a.wav,100,300")),
        [A[:100], A[100:300]],
    )
    write("m.csv", "ID,duration,wav,start,stop\nx,2,a.wav,0,100")
    assert gs.convert("m.csv", "whole").notes == {"stop_ignored": 1} and gs.Corpus("whole")[0]["duration"] == 2
    assert_audio(converted("m.csv", columns={"stop": "stop"}), [A[:100]])
    assert_audio(
        converted(write("m.json", json.dumps({"x": {"wav": {"file": "a.wav", "start": 5, "stop": 9}}}))), [A[5:9]]
    )


def test_ljspeech_metadata():
    write_wav("lj/wavs/LJ001-0001.wav", A)
    write_wav("lj/wavs/LJ001-0002.wav", B)
    write("lj/metadata.csv", 'LJ001-0001|"In 1450, a|"In fourteen fifty, a\nLJ001-0002|file|file\n')
    corpus = converted("lj")
    assert_audio(corpus, SIGNALS)
    assert (corpus.column("text"), corpus[0]["normalized_text"]) == (['"In 1450, a', "file"], '"In fourteen fifty, a')


def test_a_pipe_in_the_text():
    assert_one_bad_entry(write("m.txt", "a.wav|3|one\nb.wav|3|this|that"), "m.txt:2", "4 fields", "have 3")


def test_sparse_speakers_are_two_classes():
    corpus = converted(write("m.txt", "a.wav|3|one two\nb.wav|900|three"))
    assert gs.Loader(corpus, gs.Fixed(2), [gs.Label("speaker")]).fields["speaker"].vocabulary == ["3", "900"]
    assert converted(write("m.txt", "x|a.wav|de"), columns={"audio": 2, "lang": 3})[0]["lang"] == "de"


@pytest.mark.parametrize("paths", [["x.wav", "y.flac"], [None, None]])
def test_parquet_with_embedded_audio(paths):
    cells = [
        {"bytes": audio_bytes(signal, format="FLAC"), "path": path} for signal, path in zip(SIGNALS, paths, strict=True)
    ]
    table = pa.table(
        {
            "audio": cells,
            "sentence": ["a", "b"],
            "label": [1, 0],
            "start": [30, 40],
            "day": [datetime.date(2020, 1, 2), None],
        }
    )
    about = {"info": {"features": {"label": {"names": ["no", "yes"], "_type": "ClassLabel"}}}}
    pq.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps(about)}),
        write("hf/data/train-0.parquet", ""),
        row_group_size=1,
    )
    corpus = converted("hf")
    assert_audio(corpus, SIGNALS)
    assert corpus.column("id") == (["x", "y"] if paths[0] else ["train-0-0", "train-0-1"])
    assert [corpus[0][key] for key in ("text", "label", "label_name", "day")] == ["a", 1, "yes", "2020-01-02"]


def test_parquet_with_many_rows_paths_or_decoded_samples():
    signals = [noise(20, seed) for seed in range(70)]
    pq.write_table(pa.table({"audio": list(map(audio_bytes, signals))}), "m.parquet", row_group_size=40)
    assert_audio(converted("m.parquet"), signals)
    for cells in (
        ["a.wav"],
        [{"bytes": None, "path": "a.wav"}],
        [{"array": (A / 32768).tolist(), "sampling_rate": RATE}],
    ):
        pq.write_table(pa.table({"audio": cells}), "m.parquet")
        assert_audio(converted("m.parquet"), [A])
    with refused("m.parquet cannot be read"):
        converted(write("m.parquet", b"PAR1 and then nothing"))


RTTM = """\
;; turns
SPKR-INFO a 1 <NA> <NA> <NA> unknown p <NA>
SPEAKER a 1 0.25 1 <NA> <NA> p <NA> <NA>
SPEAKER  a 1 1.0 0.5 <NA> <NA> q <NA>
"""


def turns(example):
    return [(turn["speaker"], turn["start"], turn["duration"]) for turn in example["supervisions"]]


def test_rttm_turns_become_supervisions_or_examples():
    write("turns/all.rttm", RTTM)
    (example,) = converted(["turns/all.rttm", "a.wav"])
    assert np.array_equal(pcm(example["audio"]), A) and turns(example) == [("p", 0.25, 1), ("q", 1, 0.5)]
    corpus = converted("turns/all.rttm", audio_root=".", per_supervision=True)
    assert_audio(corpus, [A[2000:10000], A[8000:12000]])
    assert corpus.column("speaker") == ["p", "q"] and turns(corpus[1]) == [("p", -0.75, 1), ("q", 0, 0.5)]
    manifest = write_jsonl(
        "m.jsonl", [{"audio_filepath": "a.wav", "offset": 1.3, "duration": 0.5, "rttm_filepath": "turns/all.rttm"}]
    )
    assert turns(converted(manifest)[0]) == [("q", -0.3, 0.5)]
    assert_one_bad_entry(
        write("x.rttm", RTTM + "SPEAKER z 1 0 1 <NA> <NA> p <NA>"), "x.rttm:5", "no audio file is named z"
    )
    assert_one_bad_entry(write("x.rttm", RTTM + "SPEAKER a 1 soon 1 <NA> <NA> p <NA>"), "x.rttm:5", "'soon'")


def test_a_folder_is_labelled_by_its_subfolders(here):
    write_wav("words/no/x.WAV", A)
    write("words/no/x.lab", "no thanks\n")
    write_wav("words/yes/deep/x.flac", B)
    write("words/yes/._x.wav", "clutter")
    (here / "words/yes/loop").symlink_to(here / "words")
    corpus = converted("words")
    assert_audio(corpus, SIGNALS)
    assert [corpus.column(name) for name in ("id", "label", "text")] == [
        ["no/x", "yes/deep/x"],
        ["no", "yes"],
        ["no thanks", None],
    ]


def test_formats_mix_and_a_list_names_other_inputs():
    write("m.csv", "path,text\na.wav,x")
    write("m.txt", "b.wav|y")
    assert_audio(converted(write("all.list", "m.csv\nm.txt\n")), SIGNALS)
    assert_audio(converted(write("files.txt", "a.wav\nb.wav\n")), SIGNALS)


def test_what_is_not_recognised_says_so():
    with refused("notes.md", "--format"):
        converted(write("notes.md", "Just some words."))
    with refused("Did you mean 'kaldi'"):
        converted("notes.md", format="kaldy")
    with refused("--column is for"):
        converted("a.wav", columns={"text": "x"})


def test_start_and_stop_have_one_unit_in_a_file():
    assert_audio(converted(write("m.csv", "wav,start,stop\na.wav,0.5,1\na.wav,1,2")), [A[4000:8000], A[8000:]])
    with refused("could be seconds"):
        converted(write("m.csv", "wav,start,stop\na.wav,1,2"))


@pytest.mark.parametrize(
    ("line", "text", "speaker"),
    [
        ("a.wav|你好世界|0", "你好世界", "0"),
        ("a|spk1|你好世界", "你好世界", "spk1"),
        ("a.wav|I have 2 cats|I have two cats", "I have 2 cats", None),
        ("a|hello there|spk1", "hello there", "spk1"),
    ],
)
def test_which_field_is_the_text(line, text, speaker):
    example = converted(write("m.txt", line))[0]
    assert (example["text"], example.get("speaker")) == (text, speaker)


def test_a_namesake_elsewhere_never_stands_in():
    write_wav("set/a.wav", B)
    assert_audio(converted(write("set/metadata.csv", "a|x|x")), [B])
    write_wav("top/wavs/2.wav", A)
    write_wav("top/test/wavs/1.wav", B)
    assert_one_bad_entry(write("top/test/m.csv", "path\nwavs/1.wav\nwavs/2.wav"), "m.csv:3", "not found")
    with refused("m.csv:3"):
        converted(write("m.csv", "path\n/old/wavs/2.wav\n/old/other/wavs/2.wav"), audio_root="top")


def test_a_folder_that_also_has_manifests_or_is_named_as_the_output():
    write_wav("set/wavs/a.wav", A)
    write("set/train/manifest.json", "{}")
    with refused("manifest.json", "--format folder"):
        converted("set")
    assert_audio(converted("set", format="folder"), [A])
    with refused("looks like an input"):
        gs.convert("b.wav", "set")
