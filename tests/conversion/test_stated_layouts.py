"""Layouts that the user states: columns in paths, parallel folders, parts of files, and deliveries."""

import json
import os
import zipfile

import hypothesis
import numpy as np
import pytest
import soundfile
from hypothesis import strategies as st

import grainspeech as gs
from grainspeech.audio import decode
from grainspeech.conversion import pipeline, task_plan
from grainspeech.formats.entries.path_columns import PathPattern
from helpers import (
    RATE,
    assert_audio,
    audio_bytes,
    command,
    converted,
    folder_bytes,
    noise,
    pcm,
    refused,
    tone,
    write,
    write_jsonl,
    write_tar,
    write_wav,
    written,
)

pytestmark = pytest.mark.usefixtures("here")
A, B, CALL = noise(800, 1), noise(800, 2), noise(3 * RATE, 3, channels=2)


@pytest.mark.parametrize("given", ["vox", "vox/wav", "vox/wav/*/*/*.wav", "m.jsonl", "vox.zip", "vox.tar"])
def test_columns_come_from_the_path_in_any_input(given):
    files = {"wav/id1/x.y/1.wav": audio_bytes(A), "wav/id2/z/1.wav": audio_bytes(B)}
    with zipfile.ZipFile("vox.zip", "w") as archive:
        for name, content in files.items():
            archive.write(write(f"vox/{name}", content), name)
    write_tar("vox.tar", files)
    write_jsonl("m.jsonl", [{"audio_filepath": f"vox/{name}"} for name in files])
    corpus = converted(given, from_path="wav/{speaker}/{video}/*.wav", strict=True)
    assert_audio(corpus, [A, B])
    assert (corpus.column("speaker"), corpus.column("video")) == (["id1", "id2"], ["x.y", "z"])
    assert "label" not in corpus.columns


def test_parts_of_a_name_and_a_path_that_does_not_match():
    write_wav("in/Actor_12/03-01-06-01-02-01-12.wav", A)
    write("in/Actor_12/03-01-06-01-02-01-12.json", '{"emotion": "fear"}')
    write_wav("in/demo.wav", B)
    pattern = "Actor_{speaker}/*-*-{emotion}-*-*-*-{speaker}.wav"
    with refused("demo.wav does not match --from-path"):
        converted("in", from_path=pattern)
    (example,) = converted("in", from_path=pattern, on_error="skip")
    assert (example["speaker"], example["emotion"], example["source_emotion"]) == ("12", "06", "fear")
    for bad in ("*/*.wav", "{speaker/*.wav", "{a b}/*"):
        with refused("--from-path"):
            converted("in", from_path=bad)


NAMES = st.text("ab.+(1 é", min_size=1, max_size=4).filter(lambda name: name != ".")


@hypothesis.given(NAMES, NAMES, NAMES, st.lists(NAMES, max_size=2))
def test_a_pattern_gives_back_what_a_path_was_made_of(fixed, speaker, take, between):
    path = "/".join([fixed, speaker, *between, f"{take}_x.wav"])
    pattern = PathPattern(fixed + "/{speaker}/**/{take}_*.wav")
    assert pattern.values(path, f"/data/{path}") == {"speaker": speaker, "take": take}


def test_parallel_folders_give_second_recordings():
    for folder, signals in {"mix": (A, B), "s1": (B, A), "s2": (A // 2, B // 2)}.items():
        write_wav(f"train/{folder}/ann/1.wav", signals[0])
        write_wav(f"train/{folder}/bo/1.wav", signals[1])
    write_wav("train/s2/bo/2.wav", A)
    output = command("convert", "train/mix", "out", "--stream", "s1=train/s1", "--stream", "s2=train/s2")
    assert "Files of train/s2 that the input lacks: 1, such as train/s2/bo/2.wav" in output
    assert_audio(corpus := gs.Corpus("out"), [A, B])
    np.testing.assert_array_equal([pcm([one["s1"], one["s2"]]) for one in corpus], [[B, A // 2], [A, B // 2]])
    os.remove("train/s1/bo/1.wav")
    with refused("train/s1 has no bo/1.wav"):
        converted("train/mix", streams={"s1": "train/s1"})
    with refused("no local folder"):
        converted("train/mix", streams={"s1": "train/s3"})


def test_a_parallel_folder_is_cut_as_the_input_is():
    write_wav("noisy/a.wav", CALL[:, 0]), write_wav("clean/a.wav", CALL[:, 1]), write("noisy/a.txt", "0.5\t1\thi\n")
    (example,) = converted("noisy", streams={"clean": "clean"}, per_supervision=True)
    np.testing.assert_array_equal(pcm([example["audio"], example["clean"]]), CALL[4000:8000].T)


def part(file, start=None, end=None, channel=None):
    return {"audio": {"file": file, "start": start, "end": end, "channel": channel}}


def test_rows_name_parts_of_a_file():
    file = write_wav("call.wav", CALL)
    rows = [part(file, 2, 2.5, 1), part(file, 0.5, 1, np.int64(0)), part(file, 2.5, channel=[1, 0]), part(file)]
    rows[1]["other"] = part(file, 0.5, 1, 1)["audio"]
    corpus = written(rows, streams=["other"], id_prefix="x/")
    assert_audio(corpus, [CALL[16000:20000, 1], CALL[4000:8000, 0], CALL[20000:, ::-1], CALL])
    np.testing.assert_array_equal(pcm(corpus[1]["other"]), CALL[4000:8000, 1])
    assert corpus.column("id") == ["x/call@2", "x/call@0.5", "x/call@2.5", "x/call"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (part("call.wav", 2, 1), "starts at 2 s and ends at 1.0 s"),
        (part("call.wav", 1, 9), "the audio ends at 3 s"),
        (part("call.wav", channel="A"), "channel is 'A'"),
        (part("call.wav", channel=2), "no channel 2"),
        ({"audio": {"file": "call.wav", "stop": 1}}, "any of .'start', 'end', 'channel'"),
    ],
)
def test_a_bad_part_is_named(row, cause):
    write_wav("call.wav", CALL)
    with refused(r"examples\[0\]", cause):
        written([row])


def test_times_beside_a_file_stay_columns_and_are_told():
    with pytest.warns(UserWarning, match="cut nothing"):
        corpus = written([{"audio": write_wav("a.wav", A), "start": 60, "end": 60.1}])
    assert_audio(corpus, [A])


def test_a_lossy_recording_is_decoded_once_for_all_its_parts_and_channels(monkeypatch):
    file = write("call.ogg", audio_bytes(np.stack([tone(3 * RATE), tone(3 * RATE, hertz=700)], 1), format="OGG"))
    whole = soundfile.read(file, dtype="float32")[0]
    read = decode._LibsndfileDecoder.read
    decoded = []
    monkeypatch.setattr(decode._LibsndfileDecoder, "read", lambda *call: decoded.append(piece := read(*call)) or piece)
    monkeypatch.setattr(pipeline, "check_space", lambda *_: 0)  # which samples a few entries
    monkeypatch.setattr(task_plan, "_TASK_BYTES", (1, 1))  # as many tasks as there can be
    spans = [(1, 2, 0), (2, 3, 1), (0, 1, 0), (0, 2, 1)]
    corpus = written((part(file, *span) for span in spans), float32=True)
    assert sum(map(len, decoded)) == len(whole)
    for example, (start, end, channel) in zip(corpus, spans, strict=True):
        np.testing.assert_array_equal(example["audio"], whole[start * RATE : end * RATE, channel])


def test_parts_of_files_continue_where_they_stopped(monkeypatch):
    monkeypatch.setattr(task_plan, "_TASK_BYTES", (1, 1))
    rows = [part(write_wav(f"{number}.wav", CALL + number), 1, 2, 1) for number in range(3)]
    gs.write_corpus(rows, "whole", workers=1)
    run_task = pipeline.run_task
    begun = []

    def stopping(task, skip_errors):
        begun.append(task.first)
        if len(begun) == 3:
            raise KeyboardInterrupt
        return run_task(task, skip_errors)

    monkeypatch.setattr(pipeline, "run_task", stopping)
    with pytest.raises(KeyboardInterrupt):
        gs.write_corpus(rows, "out", workers=1)
    gs.write_corpus(rows, "out", workers=1)
    assert begun[3:] == [begun[2]] and folder_bytes("out") == folder_bytes("whole")


def delivery(day, signals, **columns):
    for number, signal in enumerate(signals):
        write_wav(f"{day}/wavs/{number}.wav", signal)
    return write_jsonl(f"{day}/m.jsonl", [{"audio_filepath": f"wavs/{i}.wav", **columns} for i in range(len(signals))])


@pytest.mark.parametrize("options", [{}, {"sample_rate": 16000, "codec": "flac"}, {"codec": "opus"}])
def test_only_the_same_audio_is_a_repeat(options):
    low, middle, high = (tone(RATE, hertz=hertz) for hertz in (200, 310, 450))
    gs.convert(delivery("monday", [low, high]), "out", **options)
    later = {"append": True, "on_error": "skip", "sample_rate": options.get("sample_rate")}
    assert gs.convert(delivery("tuesday", [middle, high]), "out", **later).skipped == 1
    assert gs.convert(delivery("wednesday", [high]), "out", **later).notes["namesake"] == 1
    assert gs.Corpus("out").column("id") == ["0", "1", "wavs/0", "wavs/0#2"]
    for day in ("monday", "tuesday", "wednesday"):
        with refused("every entry is bad", "with this audio"):
            gs.convert(f"{day}/m.jsonl", "out", **later)


def test_a_little_noise_makes_other_audio():
    gs.convert(delivery("clean", [A]), "out")
    gs.convert(delivery("noisy", [A + B // 100]), "out", append=True)
    assert_audio(gs.Corpus("out"), [A, A + B // 100])


def test_a_prefix_keeps_deliveries_apart():
    gs.convert(delivery("monday", [A], id="u"), "out")
    with refused("has the id 'u', with other audio; --id-prefix"):
        gs.convert(tuesday := delivery("tuesday", [B], id="u"), "out", append=True)
    assert json.dumps(command("convert", tuesday, "--id-prefix", "tue-", "--dry-run", "--json")["rows"]).count("tue-u")
    command("convert", tuesday, "out", "--append", "--id-prefix", "tue-")
    assert gs.Corpus("out").column("id") == ["u", "tue-u"]
    with refused("has the id 'tue-u', with this audio"):
        gs.convert(tuesday, "out", append=True, id_prefix="tue-")
