"""Inputs that could be converted to wrong data without a word, or refused for a wrong cause."""

import io
import json
import re
import shlex
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import grainspeech as gs
from helpers import (
    RATE,
    assert_audio,
    audio_bytes,
    command,
    converted,
    noise,
    pcm,
    refused,
    tone,
    write,
    write_jsonl,
    write_tar,
    write_wav,
)

pytestmark = pytest.mark.usefixtures("here")
LONG, A, B = noise(6 * RATE), noise(800, 1), noise(800, 2)


def test_start_and_stop_have_one_unit_in_a_json_file():
    write_wav("a.wav", LONG)
    rows = [{"wav": "a.wav", "start": 1, "stop": 3}, {"wav": "a.wav", "start": 0.5, "stop": 2.5}]
    assert_audio(converted(write_jsonl("m.jsonl", rows)), [LONG[8000:24000], LONG[4000:20000]])
    with refused("could be seconds"):
        converted(write_jsonl("m.jsonl", rows[:1]))
    assert_audio(converted("m.jsonl", columns={"end": "stop"}), [LONG[8000:24000]])


def test_a_speechbrain_start_without_a_stop_runs_to_the_end():
    write_wav("a.wav", LONG)
    manifest = write("m.json", json.dumps({"u": {"wav": {"file": "a.wav", "start": 40000}}}))
    assert_audio(converted(manifest), [LONG[40000:]])


def lhotse_pair(signal, seconds, turns):
    channels = list(range(signal.shape[1] if signal.ndim > 1 else 1))
    sources = [{"type": "file", "channels": channels, "source": str(write_wav("a.wav", signal))}]
    recording = {
        "id": "r",
        "sources": sources,
        "sampling_rate": RATE,
        "num_samples": seconds * RATE,
        "duration": seconds,
    }
    turns = [{"id": f"t{i}", "recording_id": "r", **turn} for i, turn in enumerate(turns)]
    return [write_jsonl("recordings.jsonl", [recording]), write_jsonl("supervisions.jsonl", turns)]


def test_a_turn_of_a_call_keeps_only_its_own_channels_neighbours():
    call = noise(3 * RATE, channels=2)
    turns = [{"start": i / 2, "duration": 1, "channel": i % 2, "text": text} for i, text in enumerate("abc")]
    corpus = converted(lhotse_pair(call, 3, [*turns, turns[0] | {"start": 0.25, "text": "d"}]), per_supervision=True)
    assert [[turn["text"] for turn in each] for each in corpus.column("supervisions")][:2] == [["a", "d"], ["b"]]
    np.testing.assert_array_equal(pcm(corpus[1]["audio"]), call[4000:12000, 1])


@pytest.mark.parametrize("per_supervision", [False, True])
def test_a_supervision_past_the_declared_end_is_counted(per_supervision):
    inputs = lhotse_pair(LONG[: 5 * RATE], 3, [{"start": 2.5, "duration": 2, "text": "a"}])
    assert gs.convert(inputs, "out", per_supervision=per_supervision).notes == {"overhang": 1}


def test_rows_that_nemo_skips_are_left_out_and_counted():
    write_wav("a.wav", A)
    rows = [{"audio_filepath": "a.wav", "text": str(i), "_skipme": skip} for i, skip in enumerate([0, True, "low", ""])]
    assert "Rows with a true _skipme, left out as NeMo does: 2" in command(
        "convert", write_jsonl("m.jsonl", rows), "out"
    )
    assert list(gs.Corpus("out").column("text")) == ["0", "3"]


def cell(signal, name="a.wav"):
    return {"bytes": audio_bytes(signal), "path": name}


def write_parquet(path, rows, metadata=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows).replace_schema_metadata(metadata), path)
    return path


def test_parquet_with_a_picture_a_null_and_a_list():
    picture = {"bytes": b"\x89PNG not audio", "path": None}
    features = {"huggingface": json.dumps({"info": {"features": {"cover": {"_type": "Image"}}}})}
    rows = [
        {"cover": picture, "speech": cell(A), "prompt": None, "takes": [cell(B), cell(A)]},
        {"cover": None, "speech": cell(B, "b.wav"), "prompt": cell(A), "takes": []},
    ]
    first, second = corpus = converted(write_parquet("m.parquet", rows, features))
    assert_audio(corpus, [A, B])
    assert first["cover"].tobytes() == picture["bytes"] and first.get("prompt") is None
    for found, signal in ((first["takes"], B), (first["takes_1"], A), (second["prompt"], A)):
        np.testing.assert_array_equal(pcm(found)[:, 0], signal)
    assert_audio(converted(write_parquet("list.parquet", [{"audio": [cell(B)]}])), [B])


@pytest.mark.parametrize("name", ["metadata.parquet", "metadata.csv"])
def test_a_hub_folder_with_several_file_names(name):
    write_wav("in/n.wav", A), write_wav("in/c.wav", B)
    row = {"noisy_file_name": "n.wav", "clean_file_name": "c.wav", "text": "hi"}
    write_parquet("in/" + name, [row]) if "parquet" in name else write(
        "in/" + name, ",".join(row) + "\nn.wav,c.wav,hi\n"
    )
    summary = gs.convert("in", "out")
    assert not summary.notes and not summary.unread
    assert_audio(corpus := gs.Corpus("out"), [A])
    np.testing.assert_array_equal(pcm(corpus[0]["clean"]), B)


def test_shards_of_several_splits_get_a_split_column():
    for split, signal in (("train", A), ("test", B)):
        write_parquet(f"in/data/{split}-00000-of-00001.parquet", [{"audio": cell(signal, f"{split}.wav")}])
    assert "`split` column" in command("convert", "in", "out")
    assert_audio(gs.Corpus("out"), [B, A])
    assert list(gs.Corpus("out").column("split")) == ["test", "train"]


def test_folders_of_splits_are_not_labels():
    write_wav("in/train/cat/x.wav", A), write_wav("in/test/dog/y.wav", B)
    output = command("convert", "in", "out")
    assert list(gs.Corpus("out").column("split")) == ["test", "train"] and "label" not in gs.Corpus("out")[0]
    command(*shlex.split(re.search("To read them: grainspeech (.*--label parent.*)", output)[1]))
    assert list(gs.Corpus("out").column("label")) == ["dog", "cat"]
    write_wav("sounds/train/x.wav", A), write_wav("sounds/car/y.wav", B)
    assert list(converted("sounds").column("label")) == ["car", "train"]


def through_ffmpeg(signal, format, codec, **options):
    file = io.BytesIO()
    with av.open(file, "w", format=format, options=options) as container:
        stream = container.add_stream(codec, rate=RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(signal[None], format="flt", layout="mono")
        frame.sample_rate = RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


@pytest.mark.parametrize("codec", ["pcm", "original"])
def test_float_wave64_from_ffmpeg(codec):
    file = write("a.w64", through_ffmpeg(tone(4000), "w64", "pcm_f32le"))
    np.testing.assert_array_equal(converted(file, codec=codec)[0]["audio"], tone(4000))


@pytest.mark.parametrize("codec", ["pcm", "original"])
def test_an_ogg_cut_between_pages_is_counted(codec):
    whole = audio_bytes(noise(20 * RATE), format="OGG")
    assert not gs.convert(write("whole.ogg", whole), "whole", codec=codec).notes
    assert gs.convert(write("a.ogg", whole[: whole.rindex(b"OggS\0")]), "out", codec=codec).notes == {"unfinished": 1}


def test_a_wild_sample_is_flagged_by_convert_and_inspect():
    signal = tone(4000)
    signal[7] = 1e29
    assert gs.convert(write_wav("a.wav", signal, subtype="FLOAT"), "out").notes == {"too_loud": 1}
    assert command("inspect", "out", "--json")["faults"]["too_loud"]["count"] == 1


LYRICS = b"LYRICSBEGININD0000210LYR02000" + b"la " * 666 + b"la002029LYRICS200" + b"TAG".ljust(128, b"\0")


@pytest.mark.parametrize("trailer", [bytes(4096), LYRICS], ids=["zeros", "lyrics"])
def test_an_mp3_without_a_length_and_with_a_trailer(trailer):
    plain = through_ffmpeg(tone(2 * RATE), "mp3", "libmp3lame", write_xing="0")
    with av.open(io.BytesIO(plain)) as container:
        expected = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    np.testing.assert_allclose(converted(write("a.mp3", plain + trailer))[0]["audio"], expected, atol=1e-4)


def test_espnets_files_for_each_channel():
    write_wav("ch0.wav", A), write_wav("ch1.wav", B)
    assert_audio(converted(write("wav.scp", "u ch0.wav ch1.wav\n")), [np.stack([A, B], 1)])


def test_a_tar_without_audio_suffixes_lists_them():
    with refused("no audio member", r"\.flac, .*\.wav"):
        converted(write_tar("s.tar", {"a.audio": audio_bytes(A), "a.txt": "hi"}))


def test_a_table_without_a_header_does_not_offer_its_values_as_names():
    with refused("looks like a row and not a header"):
        converted(write("m.csv", "u1.take,3.5,hello there\nu2.take,2,bye\n"))


def test_audio_in_subfolders_of_the_root_is_found_if_its_name_is_unique():
    write_wav("root/ann/a.wav", A), write_wav("root/bo/b.wav", B), write_wav("root/cy/b.wav", A)

    def convert(path):
        return converted(write_jsonl("m.jsonl", [{"audio_filepath": path}]), audio_root="root")

    assert_audio(convert("a.wav"), [A])
    assert_audio(convert("/gone/wavs/a.wav"), [A])
    with refused("could be .*bo/b.wav or .*cy/b.wav"):
        convert("b.wav")
    with refused("bo/a.wav was not found"):
        convert("bo/a.wav")


@pytest.mark.parametrize("speakers", ["ab", "ba"])
def test_a_partial_download_does_not_lend_one_speakers_file_to_another(speakers):
    write_wav("root/b/1.wav", B)
    with refused("would both be|was not found"):
        converted(
            write_jsonl("m.jsonl", [{"audio_filepath": f"/old/{name}/1.wav"} for name in speakers]), audio_root="root"
        )


def test_turns_that_do_not_suit_their_audio_are_counted(here):
    def turn(name, start=0):
        return f"SPEAKER {name} 1 {start} 0.5 <NA> <NA> ann <NA> <NA>\n"

    files = {"a.Mix": turn("a"), "b": turn("x"), "c": turn("c") + turn("d"), "d": None, "e": turn("e", 9)}
    for name, turns in files.items():
        write_wav(f"in/{name}.wav", noise(8000, len(turns or "")))
        if turns:
            write(f"in/{name}.rttm", turns)
    assert gs.convert("in", "out").notes == {"rttm_id": 1, "rttm_others": 1, "no_turns": 1, "late_turns": 1}
    report = command("inspect", "out", "--json")
    assert report["faults"]["no_supervisions"]["examples"] == ["d"] and report["turns"]["examples"] == 4


def test_one_label_for_all_files_is_told_with_the_command_that_finds_the_classes(here):
    for name in ("yes/a", "no/b"):
        write_wav(f"in/download/{name}.wav", noise(800))
    (told,) = gs.convert("in", "out").unread
    assert "'download'" in told["what"]
    with pytest.warns(UserWarning, match="only the class 'download'"):
        gs.Loader(gs.Corpus("out"), gs.Fixed(2), [gs.Audio(), gs.Label()])
    command(*shlex.split(told["command"])[1:])
    assert gs.Corpus("out").column("label") == ["no", "yes"]


def test_second_recordings_of_another_length_or_rate_are_counted(here):
    seconds = {"same": (8000, 8000), "half": (4000, 8000), "fast": (16000, 16000)}
    rows = [
        {"audio_filepath": "same.wav", "clean": str(write_wav(f"{name}.wav", noise(samples), rate))}
        for name, (samples, rate) in seconds.items()
    ]
    report = str(gs.convert(write_jsonl("m.jsonl", rows), "out", streams={"clean": "clean"}))
    assert "not as long as their audio: 1" in report and "another sample rate than their audio: 1" in report
