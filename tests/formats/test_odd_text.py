"""Awkward but ordinary text files, in every text format."""

import gzip
import json
from pathlib import Path

import pytest

import grainspeech as gs
from grainspeech.formats.parsing.text_files import MAX_LINE
from helpers import RATE, assert_audio, assert_one_bad_entry, converted, noise, refused, write, write_jsonl, write_wav

pytestmark = pytest.mark.usefixtures("here")
SIGNALS = [noise(800), noise(1600, 1)]


def lhotse_cut(number, path, text):
    recording = {"id": path, "sources": [{"type": "file", "channels": [0], "source": path}], "sampling_rate": RATE}
    span = {"id": f"c{number}", "start": 0, "duration": len(SIGNALS[number]) / RATE, "channel": 0}
    return {**span, "type": "MonoCut", "recording": recording, "supervisions": [{**span, "text": text}]}


def lines_of(make, header=None):
    def lines(rows):
        made = [make(number, *row) for number, row in enumerate(rows)]
        return [header] * bool(header) + [
            line if isinstance(line, str) else json.dumps(line, ensure_ascii=False) for line in made
        ]

    return lines


FORMATS = {
    "nemo": {"m.jsonl": lines_of(lambda i, path, text: {"audio_filepath": path, "text": text})},
    "funasr": {"m.jsonl": lines_of(lambda i, path, text: {"key": f"k{i}", "source": path, "target": text})},
    "lhotse": {"m.jsonl": lines_of(lhotse_cut)},
    "csv": {"m.csv": lines_of(lambda i, path, text: f"{path},{text}", "path,text")},
    "tsv": {"m.tsv": lines_of(lambda i, path, text: f"{path}\t{text}", "path\tsentence")},
    "filelist": {"m.txt": lines_of(lambda i, path, text: f"{path}|{text}")},
    "kaldi": {
        "wav.scp": lines_of(lambda i, path, text: f"u{i} {path}"),
        "text": lines_of(lambda i, path, text: f"u{i} {text}"),
    },
}
every_format = pytest.mark.parametrize("files", FORMATS.values(), ids=FORMATS)


def save(files, texts=("café", "ok"), paths=("a.wav", "b.wav"), encode=lambda lines: "\n".join([*lines, ""]).encode()):
    for path, signal in zip(paths, SIGNALS, strict=False):
        write_wav(path, signal)
    for name, lines in files.items():
        write(name, encode(lines(list(zip(paths, texts, strict=True)))))
    return next(iter(files), None)


def assert_same(corpus, texts=("café", "ok")):
    assert_audio(corpus, SIGNALS)
    assert corpus.column("text") == list(texts)


@every_format
@pytest.mark.parametrize(
    "encode",
    [
        lambda lines: "\r\n\r\n".join(["", *lines]).encode("utf-8-sig"),
        lambda lines: "\r".join(lines).encode(),
        lambda lines: "\r\n".join(lines).encode("utf-16"),
        lambda lines: ("\ufeff" + "\n".join(lines)).encode("utf-16-be"),
        lambda lines: gzip.compress("\n".join(lines).encode()),
    ],
    ids=["windows", "old-mac", "utf-16", "utf-16-be", "gzip"],
)
def test_however_it_was_saved(files, encode):
    assert_same(converted(save(files, encode=encode)))


@every_format
@pytest.mark.parametrize(("text", "encoding"), [("café", "latin-1"), ("你好", "gbk"), ("ok", "utf-16-le")])
def test_an_unmarked_encoding_must_be_named(files, text, encoding):
    manifest = save(files, ("ok", text), encode=lambda lines: "\n".join(lines).encode(encoding))
    with refused(r":\d", "--encoding"):
        converted(manifest)
    assert_same(converted(manifest, encoding=encoding), ("ok", text))


@every_format
@pytest.mark.parametrize(
    "texts",
    [("a\u2028b\u0085c\x0cd", "ok"), ("NA", "null"), ("nan", "007"), ("1", "2"), ("x" * 200_000, "ok")],
    ids=range(5),
)
def test_text_is_kept_as_written(files, texts):
    assert_same(converted(save(files, texts)), texts)


@every_format
def test_odd_paths(files):
    assert_same(converted(save(files, paths=("my clips/a #1 %20.wav", "语音/[1] (b).wav"))))


@every_format
def test_no_entries(files):
    with refused("no entries"):
        converted(save(files, (), ()))


@every_format
def test_a_line_past_the_limit_is_refused(files):
    with refused("limit"):
        converted(save(files, ("ok", "x" * (MAX_LINE + 1))))


def nemo(*rows):
    save({})
    return write_jsonl(
        "m.jsonl", [{"audio_filepath": "a.wav", **row} if isinstance(row, dict) else row for row in rows]
    )


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_or_an_object_keyed_by_id(indent):
    nemo()
    rows = [{"audio_filepath": "a.wav", "text": "café"}, {"audio_filepath": "b.wav", "text": "ok" * 600_000}]
    assert_same(converted(write("m.json", json.dumps(rows, indent=indent))), [row["text"] for row in rows])
    keyed = {"x": {"wav": "{data_root}/a.wav", "wrd": "café"}, "y": {"wav": "$data_root/b.wav", "wrd": "ok"}}
    corpus = converted(write("m.json", json.dumps(keyed, indent=indent)))
    assert_same(corpus)
    assert corpus.column("id") == ["x", "y"]
    with refused("m.json:", "broken JSON"):
        converted(write("m.json", json.dumps(rows, indent=indent)[:-1]))


@pytest.mark.parametrize(
    "line",
    ['{"audio_filepath": "a.wav"} {"audio_filepath": "b.wav"}', '{"audio_filepath": "a.w', "7", '{"a": ' * 99_999],
    ids=range(4),
)
def test_a_broken_line(line):
    assert_one_bad_entry(nemo({}, line), "m.jsonl:2", "JSON")
    assert_one_bad_entry(nemo(line, {}), "m.jsonl:1", "JSON")


def test_deep_nesting_and_half_a_character_are_refused():
    assert_one_bad_entry(nemo({}, {"x": json.loads("[" * 40 + "]" * 40)}), "m.jsonl:2", "32 levels")
    assert_one_bad_entry(nemo({}, '{"audio_filepath": "a.wav", "text": "\\ud800"}'), "m.jsonl:2", "Unicode")


def test_quoted_numbers():
    assert_audio(converted(nemo({"offset": "0.05", "duration": "0.025"})), [SIGNALS[0][400:600]])
    assert_one_bad_entry(nemo({}, {"duration": "long"}), "m.jsonl:2", "duration is 'long'")


def test_uneven_keys():
    corpus = converted(nemo(*[{"n": 1}] * 19_999, {"n": 1.5, "late": "x"}))
    assert corpus.column("late", [0, 19_998, 19_999]) == [None, None, "x"]
    assert repr(corpus.column("n", [19_999, 0])) == "[1.5, 1.0]"


@pytest.mark.parametrize("workers", [1, 2])
def test_mixed_types_become_strings(workers):
    write_wav("long.wav", noise(3_000_000))
    corpus = converted(nemo({"audio_filepath": "long.wav", "speaker": 7}, {"speaker": "p7"}), workers=workers)
    assert corpus.column("speaker") == ["7", "p7"]


def test_a_shared_base_name():
    corpus = converted(save(FORMATS["nemo"], paths=("a/x.wav", "b/x.wav")))
    assert_same(corpus)
    assert corpus.column("id") == ["a/x", "b/x"]


def test_a_repeated_id():
    assert_one_bad_entry(nemo({"id": "u"}, {"id": "u", "audio_filepath": "b.wav"}), "m.jsonl:1", "m.jsonl:2", "'u'")


def test_a_segment_a_little_long_is_cut_and_counted():
    summary = gs.convert(nemo({"offset": 0.05, "duration": 0.55}), "corpus")
    assert_audio(gs.Corpus("corpus"), [SIGNALS[0][400:]])
    assert summary.notes == {"cut": 1} and "cut there: 1" in str(summary)


def test_a_segment_outside():
    assert_one_bad_entry(nemo({}, {"offset": 2, "duration": 1}), "m.jsonl:2", "starts at 2 s", "ends at 0.1 s")
    assert_one_bad_entry(nemo({}, {"offset": 0, "duration": 5.1}), "m.jsonl:2", "ends at 5.1 s", "ends at 0.1 s")


def test_audio_that_moved_is_found_under_audio_root():
    manifest = save(FORMATS["nemo"], paths=("new/wavs/a.wav", "new/wavs/b.wav"))
    write(manifest, Path(manifest).read_text().replace("new/", "/on/another/machine/"))
    assert_same(converted(manifest, audio_root="new"))
