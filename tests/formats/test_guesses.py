"""Every guess is shown, --strict refuses it, and each option or command that is printed does what it says."""

import itertools
import re
import shlex

import pytest
from layouts import LONG, SRT, TURNS, VTT, WHOLE, A, B, lay_out, textgrid

import grainspeech as gs
from helpers import RATE, assert_audio, audio_bytes, command, refused, write, write_tar

pytestmark = pytest.mark.usefixtures("here")
WAV, SHORT, OTHER = audio_bytes(LONG), audio_bytes(A), audio_bytes(B)
OUTPUTS = (f"out{number}" for number in itertools.count())


def grid(**tiers):
    return {"a.wav": WAV, "a.TextGrid": textgrid({name: [(1, 2, text)] for name, text in tiers.items()})}


def values(*arguments, column):
    """Converts, and gives the output and one column of the corpus."""
    output = command("convert", *arguments, folder := next(OUTPUTS), "--workers", 1)
    return output, [example.get(column) for example in gs.Corpus(folder)]


# The files; the arguments; a column; and its values under the guess and then under each other reading, as printed.
GUESSES = {
    "samples or seconds": (
        {"a.wav": audio_bytes(LONG, 200), "m.csv": "wav,start,stop\na.wav,0,20\na.wav,45,170\n"},
        ["in/m.csv"],
        "duration",
        [[0.1, 0.625], [20, 125]],
    ),
    "samples or seconds, in JSON": (
        {"a.wav": audio_bytes(LONG, 200), "m.jsonl": '{"wav": "a.wav", "start": 45, "stop": 170}\n'},
        ["in/m.jsonl"],
        "duration",
        [[0.625], [125]],
    ),
    "a stop without a start": (
        {"a.wav": audio_bytes(LONG, 200), "m.csv": "wav,start,stop\na.wav,0,20\n"},
        ["in/m.csv"],
        "duration",
        [[200], [0.1], [20]],
    ),
    "a point beside a comma": (
        {"a.wav": SHORT, "m.csv": "path;snr;mos\na.wav;12.500;3,7\n"},
        ["in/m.csv"],
        "snr",
        [[12500], [12.5]],
    ),
    "a point alone": ({"a.wav": SHORT, "m.csv": "path;snr\na.wav;12.500\n"}, ["in/m.csv"], "snr", [[12.5], [12500]]),
    "two columns of text": (
        {"a.wav": SHORT, "m.csv": "path,transcript,sentence\na.wav,as said,as prompted\n"},
        ["in/m.csv"],
        "text",
        [["as prompted"], ["as said"]],
    ),
    "two columns of audio": (
        {"a.wav": SHORT, "b.wav": OTHER, "m.csv": "noisy_file_name,clean_file_name\na.wav,b.wav\n"},
        ["in/m.csv"],
        "num_samples",
        [[len(A)], [len(B)]],
    ),
    "a namesake in another folder": (
        {"train/1.wav": SHORT, "m.jsonl": '{"audio_filepath": "/old/test/1.wav", "text": "of test"}\n'},
        ["in/m.jsonl", "--audio-root", "in"],
        "text",
        [["of test"]],
    ),
    "paths from a folder above": (
        {"wav/1.wav": SHORT, "lists/m.csv": "path,text\nwav/1.wav,hi\n"},
        ["in/lists/m.csv"],
        "text",
        [["hi"]],
    ),
    "transcribers": (
        {"a.wav": SHORT, "transcribers.txt": "a Ann Lee\n", "sentences.txt": "a shall we start now\n"},
        ["in"],
        "text",
        [["shall we start now"], ["Ann Lee"]],
    ),
    "a table that only has the name": (
        {"a.wav": SHORT, "transcript_authors.txt": "a Ann Lee\n", "sentences.txt": "a shall we start now\n"},
        ["in"],
        "text",
        [["Ann Lee"], ["shall we start now"]],
    ),
    "a table in each folder": (
        {"1/a.wav": SHORT, "1/a-lines.txt": "a so it begins\n", "2/b.wav": SHORT, "2/b-lines.txt": "b and it ends\n"},
        ["in", "--label", "none"],
        "text",
        [["so it begins", "and it ends"]],
    ),
    "a text in another folder": ({"wav/a.wav": SHORT, "txt/a.txt": "hi"}, ["in", "--label", "none"], "text", [["hi"]]),
    "two timed transcripts": (
        {"a.wav": WAV, "a.vtt": VTT, "a.srt": SRT.replace("good", "bad")},
        ["in"],
        "text",
        [["good morning shall we start"], ["bad morning shall we start"]],
    ),
    "an emotion before the text": (
        {"a.wav": SHORT, "m.txt": "a.wav|ann|neutral|hello there\n"},
        ["in/m.txt"],
        "text",
        [["neutral"], ["ann"], ["hello there"]],
    ),
    "a name of two words": (
        {"a.wav": SHORT, "m.txt": "a.wav|Li Na|你好世界\n"},
        ["in/m.txt"],
        "text",
        [["Li Na"], ["你好世界"]],
    ),
    "an emotion beside words": (grid(words="hi", emotion="happy"), ["in"], "text", [["hi"], ["happy"]]),
    "an emotion beside a sentence": (grid(mood="sad", sentence="Hi."), ["in"], "text", [["Hi."], ["sad"]]),
    "an emotion beside a speaker's words": (
        grid(**{"ann - words": "hi", "emotion": "happy"}),
        ["in"],
        "text",
        [["hi"], ["happy"]],
    ),
    "tiers as speakers": (grid(ann="hi", mood="sad"), ["in"], "text", [["hi sad"], ["hi"], ["sad"]]),
    "HTK's labels": (
        {"a.wav": WAV, "a.lab": "0 5000000 sil\n5000000 17500000 hello\n"},
        ["in"],
        "text",
        [["0 5000000 sil\n5000000 17500000 hello"], ["hello"]],
    ),
    "whole seconds": (
        {"a.wav": WAV, "a.txt": "0\t2\thello\n"},
        ["in"],
        "text",
        [["0\t2\thello"], ["hello"], ["hello"], ["hello"]],
    ),
    "labels below a header": (
        {"a.wav": WAV, "a.txt": "from,to,word\n0,2.5,hello"},
        ["in"],
        "text",
        [["from,to,word\n0,2.5,hello"]],
    ),
    "TIMIT's samples": ({"a.wav": SHORT, "a.txt": "0 4000 Hi."}, ["in"], "text", [["Hi."], ["0 4000 Hi."], ["Hi."]]),
    "the first folder": ({"ann/yes/a.wav": SHORT}, ["in"], "label", [["ann"], [None], ["yes"]]),
}


@pytest.mark.parametrize("name", GUESSES)
def test_a_guess_is_shown_and_each_printed_option_settles_it(name):
    files, arguments, column, readings = GUESSES[name]
    lay_out(files, "in")
    output, guessed = values(*arguments, column=column)
    assert guessed == readings[0]
    (told,) = re.findall(r"^Guessed that .*, such as in/.*", output, re.MULTILINE)
    assert told in command("convert", *arguments, "never", "--dry-run")
    printed = re.findall(r"^  If .*, pass: (.*)", output, re.MULTILINE)
    refusal = command("convert", *arguments, "never", "--strict", "--on-error", "skip", exit_code=1)
    assert re.findall(r"pass: (.*)", refusal) == printed
    for options, expected in zip(printed, readings, strict=True):
        assert values(*arguments, *shlex.split(options), "--strict", column=column)[1] == expected


def test_a_guess_counts_only_the_rows_that_it_changes_and_shows_the_first():
    lay_out({"a.wav": SHORT, "m.csv": "path;snr\na.wav;0,5\na.wav;1.250\na.wav;7\na.wav;2.000\n"}, "in")
    (guess,) = gs.convert("in/m.csv", "out").guesses
    assert (guess["count"], guess["example"]) == (2, "in/m.csv:3: snr 1.250 is read as 1250")


@pytest.mark.parametrize(
    ("files", "given"),
    [
        ({"a.wav": SHORT, "a.txt": "hi"}, "in"),
        ({"a.wav": SHORT, "transcripts.txt": "a hi"}, "in"),
        (grid(words="hi", phones="h", notes="loud"), "in"),
        ({"a.wav": SHORT, "m.csv": "wav,sentence,start,stop,snr\na.wav,hi,0.1,0.2,12.500\n"}, "in/m.csv"),
        (
            {"a.wav": SHORT, "m.json": '{"u": {"wav": {"file": "a.wav", "start": 1, "stop": 900}, "wrd": "hi"}}'},
            "in/m.json",
        ),
    ],
)
def test_an_input_with_one_reading_passes_strict(files, given):
    lay_out(files, "in")
    assert values(given, "--strict", column="text")[1] == ["hi"]


def test_the_times_that_a_unit_promises_are_the_ones_stored():
    lay_out({"a.wav": WAV, "a.lab": "5000000 17500000 hello\n"}, "in")
    assert "times in 100ns, and end at 1.75 s, pass: --time-unit 100ns" in values("in", column="text")[0]
    assert_audio(gs.Corpus(gs.convert("in", "cut", time_unit="100ns", per_supervision=True).output), [LONG[4000:14000]])


VOXCELEB = {f"wav/{speaker}/video-{speaker}/1.wav": SHORT for speaker in ("id1", "id2")}
# The files; the arguments; a column; and its values after each command that is printed.
REMEDIES = {
    "levels of folders": (VOXCELEB, ["in"], "label", [["id1", "id2"], ["video-id1", "video-id2"]]),
    "classes in splits": ({"train/cat/x.wav": SHORT, "test/dog/y.wav": SHORT}, ["in"], "label", [["dog", "cat"]]),
    "endings": (WHOLE["vctk"] | {"README.txt": "Read me"}, ["in"], "text", [["Hello there, world.", "Ça va bien"]]),
    "languages": (
        {"a.wav": WAV, "a.en.srt": SRT, "a.fr.srt": SRT.replace("good", "bon")},
        ["in"],
        "text",
        [["good morning shall we start"], ["bon morning shall we start"]],
    ),
    "a table in each folder": (
        {"1/a.wav": SHORT, "1/words.txt": "a yes\n", "2/b.wav": SHORT, "2/words.txt": "b no\n"},
        ["in", "--label", "none"],
        "text",
        [["yes", "no"]],
    ),
    "a third column": (
        {"wav/ann/a.wav": SHORT, "transcripts.csv": "id,text,speaker\na,hi,ann\n"},
        ["in"],
        "speaker",
        [["ann"]],
    ),
    "a third column, and no header": (
        {"wav/ann/a.wav": SHORT, "transcripts.csv": "a,hello there,ann\n"},
        ["in"],
        "text",
        [["hello there"]],
    ),
    "other options are kept": (
        {"ann/a.wav": SHORT, "words.txt": "a olé\n".encode("latin-1")},
        ["in", "--encoding", "latin-1", "--from-path", "{speaker}/*", "--id-prefix", "x-"],
        ("id", "speaker", "text"),
        [[("x-a", "ann", "olé")]],
    ),
}


def run_printed(output, column):
    """For each command in an output, the row that it promises, and the values that it gives."""
    for printed, row in re.findall(r"To read them: grainspeech (.*)\n  That gives: (.*)", output):
        command(*(arguments := shlex.split(printed)), "--workers", 1)
        examples = list(gs.Corpus(arguments[2]))
        for key, value in re.findall(r"(\w+)='([^']*)'", row):
            assert value in [example[key] for example in examples]
        yield [tuple(map(one.get, column)) if isinstance(column, tuple) else one[column] for one in examples]


@pytest.mark.parametrize("name", REMEDIES)
def test_each_printed_command_gives_the_row_that_it_shows(name):
    files, arguments, column, results = REMEDIES[name]
    lay_out(files, "in")
    output = command("convert", *arguments, "out", "--workers", 1)
    assert output.count("To read them") == len(results)
    assert list(run_printed(output, column)) == results


def test_a_command_that_would_fail_is_not_printed():
    lay_out({"a.wav": WAV, "a.en.srt": "no cues", "a.fr.srt": SRT}, "in")
    assert re.findall(r"--transcripts (\S+)", command("convert", "in", "out")) == ["'*.fr.srt'"]


def test_a_command_for_one_of_two_inputs_leaves_their_corpus_alone():
    lay_out({"one/a.wav": SHORT, "one/words.txt": "a yes\n", "two/b.wav": OTHER}, ".")
    assert list(run_printed(command("convert", "one", "two", "out"), "text")) == [["yes"]]
    assert_audio(gs.Corpus("out"), [A, B])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("text", "a good morning\n"),
        ("t.txt", "a|good morning\n"),
        ("t.tsv", "a\tgood morning\n"),
        ("t.csv", "id,text\na,good morning\n"),
        ("t.stm", "a 1 ann 0.5 1.75 good morning\n"),
        ("t.ctm", "a 1 0.5 0.25 good\na 1 1 0.5 morning\n"),
    ],
)
def test_transcripts_given_as_the_input_get_the_command_that_works(name, content):
    write("audio/ann/a.wav", WAV)
    output = command("convert", write(name, content), "out", "--audio-root", "audio", exit_code=1)
    assert list(run_printed(output, "text")) == [["good morning"]]


def test_annotations_that_no_option_reads_point_to_recipes_and_to_python():
    root = lay_out({"a.wav": SHORT, "README": "Read me"})
    assert "--recipe" not in command("convert", root, "plain")
    write(f"{root}/transcripts.txt", f"elsewhere\t{TURNS[0][2]}\t1\t2\n")
    output = command("convert", root, "out")
    assert "just an audio file's id and a text on each line: 1" in output
    assert "--recipe NAME" in output and "docs/layouts.md" in output


def test_files_that_are_not_audio_are_refused_with_their_endings():
    with refused(r"end in: \.pcm \(2\), \.txt \(1\)", "docs/layouts.md"):
        gs.convert(lay_out({"a.pcm": A.tobytes(), "x/b.pcm": B.tobytes(), "a.txt": "hi"}), "out")
    with refused(r"end in \.wav\.data \(1\), \.txt \(1\)"):
        gs.convert(write_tar("s.tar", {"a.wav.data": SHORT, "a.txt": "hi"}), "out")


@pytest.mark.parametrize("row", ["a.wav,wav,wav", "a,wav,wav", "a.wav,file,pcm", f"a,audio,{RATE}"])
def test_a_row_is_not_taken_for_the_header(row):
    lay_out({"a.wav": SHORT, "m.csv": f"clip,format,codec\n{row}\n"}, "in")
    with refused("m.csv:1", "--column audio=NAME, one of: clip, format, codec"):
        gs.convert("in/m.csv", "out")
    assert values("in/m.csv", "--column", "audio=clip", column="format")[1] == [row.split(",")[1]]
