"""verify, damage in a loader, relabel and export."""

import resource
import shutil
from pathlib import Path

import lhotse
import numpy as np
import pytest

import grainspeech as gs
from grainspeech.torch import TorchLoader
from helpers import (
    RATE,
    assert_audio,
    assert_same_batches,
    command,
    converted,
    folder_bytes,
    make_clips,
    noise,
    refused,
    tone,
    write,
    write_jsonl,
    write_wav,
)


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    clips = make_clips(tmp_path_factory.mktemp("sharded"), 30, shortest=15, longest=25)
    assert gs.convert(clips.manifest, clips.corpus, workers=1).shards == 3
    return clips


@pytest.fixture
def copy(sharded, here):
    return Path(shutil.copytree(sharded.corpus, "copy"))


def examples_in(folder, shard):
    import pyarrow.parquet as pq

    return [row["id"] for row in pq.read_table(folder / "index.parquet").to_pylist() if row["audio"]["shard"] == shard]


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 4
    path.write_bytes(data)


def test_verify_names_each_kind_of_damage_and_its_examples(copy):
    def damage():
        return [tuple(fault.values()) for fault in command("verify", copy, "--json", exit_code=1)["damaged"]]

    first, second, third = shards = sorted(copy.glob("*.array_record"))
    whole = [shard.read_bytes() for shard in shards]
    assert "No damage in 30 examples" in command("verify", copy)
    flip(first, 1000)
    flip(second, -70_000)  # padding, which only the whole file's checksum covers
    third.unlink()
    assert damage() == [
        (first.name, "has changed bytes", ["clip0"]),
        (second.name, "has changed bytes", []),
        (third.name, "is missing", examples_in(copy, 2)),
    ]
    for shard, content in zip(shards, (whole[1], whole[0], whole[2][:400_000]), strict=True):
        shard.write_bytes(content)
    swapped, _, cut = damage()
    assert swapped == (first.name, f"holds what belongs in {second.name}", examples_in(copy, 0))
    assert "truncated" in cut[1] and cut[2] == examples_in(copy, 2)[1:]
    assert "clip0, clip1" in command("verify", copy, exit_code=1)


def test_verify_finds_a_flip_in_the_index_or_another_corpus_s_index(copy, clips):
    flip(copy / "index.parquet", 60)
    assert "index.parquet" in command("verify", copy, exit_code=1)
    shutil.copy(clips.corpus / "index.parquet", copy)
    assert "another corpus" in command("verify", copy, exit_code=1)


def test_a_loader_names_damage_and_goes_on_once_it_is_mended(copy):
    expected = list(gs.Loader(gs.Corpus(copy), gs.Fixed(4)))
    flip(copy / "audio-00000.array_record", 1000)
    batches, found = iter(gs.Loader(gs.Corpus(copy), gs.Fixed(4))), []
    with refused("'clip0'", "record 0 of .*audio-00000.array_record", "on_error='skip'"):
        for batch in batches:
            found.append(batch)
    with refused("'clip0'", "checksum"):
        gs.Corpus(copy)[0]
    flip(copy / "audio-00000.array_record", 1000)
    assert_same_batches([*found, *batches], expected)


@pytest.mark.filterwarnings("ignore:Skipping damaged")
@pytest.mark.parametrize("hosts", [1, 4])
def test_skipped_damage_becomes_filler_and_hosts_stay_in_step(sharded, copy, hosts):
    (copy / "audio-00001.array_record").unlink()
    lost, counted = examples_in(copy, 1), set()
    for host in range(hosts):
        whole, damaged = (
            gs.Loader(gs.Corpus(path), gs.Buckets(100), shard=(host, hosts), on_error="skip")
            for path in (sharded.corpus, copy)
        )
        for expected, batch in zip(whole, damaged, strict=True):
            kept = expected["valid"] & ~np.isin(whole.corpus.column("id", expected["index"]), lost)
            assert batch["valid"].tolist() == kept.tolist() and batch["audio"].shape == expected["audio"].shape
            assert np.array_equal(batch["audio"][kept], expected["audio"][kept]) and batch["audio"].any(axis=1).all()
        counted |= set(damaged.damaged)
    assert counted == set(lost)
    for shard in copy.glob("*.array_record"):
        shard.unlink()
    with refused("Too much is lost"):
        list(gs.Loader(gs.Corpus(copy), gs.Fixed(4), on_error="skip"))


def test_relabel_changes_only_the_index(sharded, copy):
    def state(column):
        return iter(gs.Loader(gs.Corpus(copy), gs.Fixed(4), [gs.Label(column)])).get_state()

    before, opened, states = folder_bytes(copy), gs.Corpus(copy), [state("label"), state("speaker")]
    rows = [
        {"id": "clip2", "label": "new", "meta": {"a": 1}},
        {"audio_filepath": "wavs/clip1.wav", "duration": 1, "label": 5},
    ]
    report = command("relabel", copy, write_jsonl("new.jsonl", rows), "--json")
    assert report == {"examples": 30, "matched": 2, "unknown": 0, "added": ["meta"], "replaced": ["label"]}
    command("relabel", copy, write("new.csv", "ID;score\nclip0;0,5\nstranger;1"), "--on-error", "skip")
    corpus = gs.Corpus(copy)
    assert [corpus.column(name)[:4] for name in ("label", "meta", "score")] == [
        ["a", "5", "new", "a"],
        [None, None, {"a": 1}, None],
        [0.5, None, None, None],
    ]
    assert [name for name, content in folder_bytes(copy).items() if before[name] != content] == ["index.parquet"]
    assert state("label") != states[0] and state("speaker") == states[1]
    assert opened.column("label") == [row["label"] for row in sharded.rows]
    command("verify", copy)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"id": "stranger", "x": 1}, "no example 'stranger'"),
        ({"id": "clip0", "x": 2}, "already given at new.jsonl:1"),
        ({"x": 1}, "neither an id"),
    ],
)
def test_a_bad_row_changes_nothing(copy, row, message):
    before = folder_bytes(copy)
    output = command("relabel", copy, write_jsonl("new.jsonl", [{"id": "clip0", "x": 1}, row]), exit_code=1)
    assert "new.jsonl:2" in output and message in output and folder_bytes(copy) == before


@pytest.mark.parametrize("codec", ["pcm", "flac"])
def test_an_export_converts_back_and_opens_in_lhotse(here, codec):
    features = np.ones((50, 3), np.float32)
    examples = [
        {
            "id": "../../up",
            "audio": noise(4000),
            "text": "<b>é</b>",
            "speaker": "p",
            "offset": 9.5,
            "features": features,
        },
        {"id": "A/b c", "audio": np.round(tone(5_000_000) * 2**20) / 2**20, "tags": ["x"]},
        {"id": "a/b c", "audio": noise(90, channels=2)},
    ]
    gs.write_corpus(
        [{**example, "sample_rate": RATE} for example in examples], "corpus", codec=codec, frame_rates={"features": 100}
    )
    corpus = gs.Corpus("corpus")
    command("export", "corpus", "nemo")
    again = converted("nemo/manifest.jsonl")
    assert_audio(again, [example["audio"] * 32768 for example in corpus])
    assert all(again.column(name) == corpus.column(name) for name in ("id", "text", "speaker", "tags"))
    assert np.array_equal(np.load(Path("nemo", again[0]["features_filepath"])), features)
    cuts = lhotse.load_manifest(command("export", "corpus", "cuts", "--format", "lhotse", "--json")["manifest"])
    lhotse.validate(cuts, read_data=True)
    for cut, example in zip(cuts, corpus, strict=True):
        assert cut.id == example["id"] and np.array_equal(cut.load_audio(), np.atleast_2d(example["audio"].T))
    assert cuts[0].supervisions[0].text == "<b>é</b>" and np.array_equal(cuts[0].load_features(), features)
    assert len(list(here.rglob("*.wav"))) == 6 and "not an empty folder" in command(
        "export", "corpus", "nemo", exit_code=1
    )


def test_relabel_takes_no_namesake_and_touches_only_the_given_columns(sharded, copy):
    assert "no example" in command(
        "relabel", copy, write_jsonl("n.jsonl", [{"audio_filepath": "x/clip0.wav", "label": "z"}]), exit_code=1
    )
    report = command("relabel", copy, write("n.csv", "id,spk,source,label\nclip0,q,web,\n"), "--json")
    assert (report["added"], report["replaced"]) == (["spk", "source"], [])


def cut_with(*texts):
    write_wav("a.wav", noise(8000))
    sources = [{"type": "file", "channels": [0], "source": "a.wav"}]
    recording = {"id": "r", "sources": sources, "sampling_rate": 8000, "num_samples": 8000, "duration": 1.0}
    turns = [
        {"id": text, "recording_id": "r", "start": i / 2, "duration": 0.5, "channel": 0, "text": text, "speaker": "p"}
        for i, text in enumerate(texts)
    ]
    keys = {"type": "MonoCut", "start": 0, "duration": 1.0, "channel": 0, "recording": recording}
    return {"id": "+".join(texts) + "!", "supervisions": turns, **keys}


def test_relabel_warns_once_of_a_guessed_decimal_mark(here):
    gs.convert(make_clips(Path("clips"), 2).manifest, "corpus", workers=1)
    with pytest.warns(UserWarning, match="score 12.500 is read as 12500") as caught:
        gs.relabel("corpus", write("new.csv", "id;score;snr\nclip0;12.500;1,5\nclip1;13.500;2\n"))
    assert len(caught) == 1
    assert gs.Corpus("corpus").column("score") == [12500, 13500]


def test_relabelled_text_reaches_the_supervisions_where_it_can(here):
    gs.convert(write_jsonl("cuts.jsonl", [cut_with("old"), cut_with("one", "two")]), "corpus")
    rows = [{"id": "old!", "text": "new"}, {"id": "one+two!", "text": "both", "speaker": "q"}]
    assert "keep their own text and speaker: 1." in command("relabel", "corpus", write_jsonl("new.jsonl", rows))
    corpus = gs.Corpus("corpus")
    (batch,) = TorchLoader(gs.Loader(corpus, gs.Fixed(2), shuffle=False), style="k2")
    assert batch["supervisions"]["text"] == ["new", "one", "two"]
    assert [turn["speaker"] for turn in corpus[1]["supervisions"]] == ["q", "q"]
    turns = [corpus[0]["supervisions"][0] | {"text": "newer"}]
    command("relabel", "corpus", write_jsonl("turns.jsonl", [{"id": "old!", "supervisions": turns}]))
    assert gs.Corpus("corpus")[0]["text"] == "newer"


@pytest.mark.parametrize("array_frames", [1, 50_000], ids=["audio", "array"])
def test_an_export_that_runs_out_of_room_names_the_cause(here, array_frames):
    example = {"audio": noise(50_001 - array_frames), "sample_rate": 8000, "codes": np.zeros(array_frames)}
    gs.write_corpus([example], "corpus")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        output = command("export", "corpus", "out", exit_code=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "File too large" in output
