"""A second recording, from every source that can have one, against the files that it came from."""

import json
import shutil
import warnings
from pathlib import Path

import lhotse
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import grainspeech as gs
from helpers import (
    RATE,
    audio_bytes,
    command,
    converted,
    noise,
    one_batch,
    pcm,
    refused,
    tone,
    write,
    write_jsonl,
    write_wav,
    written,
)

CLEAN = gs.Audio(name="clean", stream="clean")


def version_of(folder):
    return json.loads(Path(folder, "corpus.json").read_text())["version"]


@pytest.fixture
def pairs(here):
    """Noisy and clean files that share their names."""
    noisy, clean = ([noise(4000 + 800 * i, seed + i) for i in range(3)] for seed in (0, 10))
    for i in range(3):
        write_wav(f"data/noisy/{i}.wav", noisy[i])
        write_wav(f"data/clean/{i}.wav", clean[i])
    return noisy, clean


def manifest(**more):
    rows = [{"audio_filepath": f"noisy/{i}.wav", "target": f"clean/{i}.wav", **more} for i in range(3)]
    return write_jsonl("data/m.jsonl", rows)


@pytest.mark.parametrize("codec", ["pcm", "flac", "original"])
def test_a_path_column_is_stored_and_loaded_as_audio(pairs, codec):
    summary = command("convert", manifest(), "corpus", "--stream", "clean=target", "--codec", codec, "--json")
    assert summary["notes"] == {} and version_of("corpus") == 2 and gs.verify("corpus")["ok"]
    shutil.rmtree("data")
    corpus = gs.Corpus("corpus")
    batch = one_batch(corpus, gs.Audio(), gs.Audio(name="clean", stream="clean", dtype="int16"))
    for row, (noisy, clean) in enumerate(zip(*pairs, strict=True)):
        np.testing.assert_array_equal(pcm(corpus[row]["clean"]), clean)
        np.testing.assert_array_equal(pcm(batch["audio"][row, : batch["audio_lengths"][row]]), noisy)
        np.testing.assert_array_equal(batch["clean"][row, : batch["clean_lengths"][row]], clean)


def test_a_column_that_is_not_stored_is_in_the_summary_and_the_version_stays(pairs):
    assert "column 'target' names audio that was not stored (see --stream): 3" in command("convert", manifest(), "out")
    assert version_of("out") == 1
    with refused("no recording", "--stream"):
        one_batch(gs.Corpus("out"), gs.Audio(stream="target"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.jsonl", '{"audio_filepath": "noisy/1.wav", "clean": "clean/1.wav", "offset": 0.1, "duration": 0.25}'),
        ("m.csv", "wav,clean,start,end\nnoisy/1.wav,clean/1.wav,0.1,0.35"),
        ("m.csv", "wav,clean,start,stop\n{data_root}/noisy/1.wav,{data_root}/clean/1.wav,800,2800"),
    ],
)
def test_a_segment_cuts_both_even_at_another_rate(pairs, name, text):
    clean = noise(9600, 5)
    write_wav("data/clean/1.wav", clean, 2 * RATE)
    (example,) = converted(write(f"data/{name}", text), streams={"clean": "clean"})
    np.testing.assert_array_equal(pcm(example["audio"]), pairs[0][1][800:2800])
    np.testing.assert_array_equal(pcm(example["clean"]), clean[1600:5600])
    assert example["clean_path"].endswith("clean/1.wav")


def test_a_mono_recording_goes_with_any_channel_of_the_first(pairs):
    for i in range(3):
        write_wav(f"data/noisy/{i}.wav", noise(len(pairs[1][i]), i, channels=2))
    corpus = converted(manifest(), streams={"clean": "target"}, channels=[1])
    np.testing.assert_array_equal(pcm(corpus[2]["audio"]), noise(5600, 2, channels=2)[:, 1])
    np.testing.assert_array_equal(pcm(corpus[2]["clean"]), pairs[1][2])


def test_mistakes_are_named(pairs):
    for streams, patterns in [
        ({"clean": "targt"}, ("clean=targt", "Did you mean 'target'")),
        ({"audio": "target"}, ("streams", "for itself")),
        ({"../x": "target"}, ("streams",)),
    ]:
        with refused(*patterns):
            converted(manifest(), streams=streams)
    write("data/clean/1.wav", b"not audio")
    with refused("m.jsonl:2", "clean/1.wav"):
        converted(manifest(), streams={"clean": "target"})
    Path("data/clean/2.wav").unlink()
    summary = gs.convert(manifest(), "out", streams={"clean": "target"}, on_error="skip")
    assert (summary.examples, summary.skipped) == (1, 2)


def test_an_entry_without_one_is_counted_and_must_be_filtered_out(pairs):
    rows = [{"audio_filepath": "noisy/0.wav"}, {"audio_filepath": "noisy/1.wav", "target": "clean/1.wav"}]
    summary = gs.convert(write_jsonl("data/m.jsonl", rows), "out", streams={"clean": "target"})
    assert list(summary.notes.values()) == [1] and gs.Corpus("out")[0]["clean"] is None
    with refused("'0'", r"filter\(arrays=\['clean'\]\)"):
        one_batch(gs.Corpus("out"), CLEAN)
    np.testing.assert_array_equal(
        pcm(one_batch(gs.Corpus("out").filter(arrays=["clean"]), CLEAN)["clean"][0]), pairs[1][1]
    )


def test_espnet_s_tables(pairs):
    for table, folder in {
        "wav": "noisy",
        "spk1": "clean",
        "spk2": "noisy",
        "enroll": "clean",
        "noise1": "lost",
    }.items():
        write(f"set/{table}.scp", "".join(f"r{i} data/{folder}/{i}.wav\n" for i in range(3)))
    write("set/segments", "b r2 0.3 0.5\na r2 0.1 0.4\n")
    summary = gs.convert("set", "out", streams={"voice": "enroll.scp"})
    assert ["noise1.scp" in note for note in summary.notes] == [True]
    for example, cut in zip(gs.Corpus("out"), (slice(2400, 4000), slice(800, 3200)), strict=True):
        for name, source in {"spk1": pairs[1], "spk2": pairs[0], "voice": pairs[1]}.items():
            np.testing.assert_array_equal(pcm(example[name]), source[2][cut])
    with refused("lost/2.wav was not found"):
        converted("set", streams={"noise": "noise1"})


def test_a_second_parquet_column_is_resampled_and_keeps_its_rate(here):
    cells = {
        name: [{"bytes": audio_bytes(tone(24000, 48000, hertz), 48000), "path": f"{name}.wav"}]
        for name, hertz in {"audio": 300, "clean": 500}.items()
    }
    pq.write_table(pa.table(cells), "m.parquet")
    assert gs.convert("m.parquet", "out", sample_rate=16000).notes == {}
    loader = gs.Loader(gs.Corpus("out"), gs.Fixed(1), [CLEAN])
    assert loader.fields["clean"].sample_rate == 16000
    np.testing.assert_allclose(loader.batches[0]["clean"][0, 200:-200], tone(8000, 16000, 500)[200:-200], atol=2e-4)


@pytest.mark.parametrize("is_shar", [False, True])
def test_lhotse_s_custom_recordings(pairs, is_shar):
    cut = lhotse.Recording.from_file("data/noisy/2.wav").to_cut()
    cut.target = lhotse.Recording.from_file("data/clean/2.wav")
    cut = cut.truncate(offset=0.1, duration=0.5)
    cut.supervisions = [lhotse.SupervisionSegment("turn", "2", 0.125, 0.25, text="a")]
    with warnings.catch_warnings(action="ignore"):
        if is_shar:
            Path("cuts").mkdir()
            lhotse.CutSet([cut]).to_shar("cuts", {"recording": "flac", "target": "flac"})
        else:
            lhotse.CutSet([cut]).to_file("cuts.jsonl")
    source = "cuts" if is_shar else "cuts.jsonl"
    np.testing.assert_array_equal(converted(source)[0]["target"], cut.load_target().T)
    turns = converted(source, per_supervision=True, streams={"clean": "target"})
    np.testing.assert_array_equal(pcm(one_batch(turns, CLEAN)["clean"][0]), pairs[1][2][1800:3800])
    assert one_batch(converted(source, sample_rate=4000), gs.Audio(stream="target"))["audio"].shape == (1, 2000)


def test_write_corpus_takes_paths_bytes_and_samples(pairs):
    noisy, clean = pairs
    forms = ["data/clean/0.wav", audio_bytes(clean[1]), clean[2] / 32768]
    examples = [{"audio": noisy[i], "sample_rate": RATE, "target": form} for i, form in enumerate(forms)]
    for example, signal in zip(written(examples, streams={"clean": "target"}), clean, strict=True):
        np.testing.assert_array_equal(pcm(example["clean"]), signal)


@pytest.mark.parametrize("format", ["nemo", "lhotse"])
def test_it_survives_an_export(pairs, format):
    exported = gs.export(converted(manifest(), streams={"clean": "target"}), "exported", format=format)
    again = converted(exported, streams={"clean": "clean_filepath" if format == "nemo" else "clean"})
    np.testing.assert_array_equal(pcm(one_batch(again, CLEAN)["clean"][2]), pairs[1][2])


def test_a_corpus_may_have_arrays_and_no_audio(here):
    codes = [np.arange(2 * frames, dtype=np.int16).reshape(-1, 2) for frames in (150, 75, 301)]
    corpus = written(({"id": i, "codes": values} for i, values in enumerate(codes)), frame_rates={"codes": 75})
    assert corpus.column("duration") == pytest.approx([2, 1, 301 / 75], abs=1e-4) and corpus[0]["audio"] is None
    batch = one_batch(corpus.join(10), gs.Array("codes"))
    np.testing.assert_array_equal(batch["codes"][0, : batch["codes_lengths"][0]], np.concatenate(codes), strict=True)
    with refused("no audio"):
        one_batch(corpus, gs.Audio())
    assert "counts as a second" in str(gs.write_corpus([{"codes": codes[0]}], "untimed", workers=1))
