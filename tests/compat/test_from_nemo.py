import numpy as np
import pytest
import torch

import grainspeech as gs
from grainspeech.torch import TorchLoader
from helpers import RATE, audio_bytes, make_clips, noise, pcm, refused, write, write_jsonl, write_tar

CONFIG = """\
sample_rate: &rate 8000
root: .
model:
  labels: [c, b, a]
  train_ds:
    manifest_filepath: ${root}/train.jsonl
    sample_rate: ${sample_rate}
    labels: ${model.labels}
    batch_size: 4
    is_tarred: False
    tarred_audio_filepaths: null
    tarred_shard_strategy: scatter
    bucketing_strategy: synced_randomized
    bucketing_batch_size: null
    num_workers: 8
    augmentor:
      speed: {prob: 0.5, sr: *rate, resample_type: kaiser_fast, min_speed_rate: 0.95, max_speed_rate: 1.05}
      white_noise: {prob: 1.0, min_level: -90, max_level: -46}
  validation_ds: {manifest_filepath: "???", sample_rate: 8000, batch_size: 4}
"""


@pytest.fixture
def section(here, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(here / "home"))
    make_clips(here, 10)
    return {"manifest_filepath": "train.jsonl", "sample_rate": RATE, "batch_size": 4}


def test_a_whole_config_is_converted_once_and_gives_nemo_s_tuples(section, here):
    loader = gs.Loader.from_nemo(write("c.yaml", CONFIG), seed=3)
    assert loader.fields["label"].vocabulary == ["c", "b", "a"]
    batches = list(TorchLoader(loader, style="nemo"))
    assert [len(batch[0]) for batch in batches] == [4, 4, 2]
    for audio, lengths, labels, label_lengths in batches:
        assert (audio.dtype, {lengths.dtype, labels.dtype, label_lengths.dtype}) == (torch.float32, {torch.int64})
        assert set(lengths.tolist()) == {audio.shape[1]} and audio.is_contiguous()
    (stored,) = here.glob("home/grainspeech/*/corpus.json")
    changed = stored.stat().st_mtime_ns
    gs.Loader.from_nemo("c.yaml")
    assert stored.stat().st_mtime_ns == changed
    write_jsonl("train.jsonl", [{"audio_filepath": "wavs/clip0.wav", "label": "a"}])
    assert len(gs.Loader.from_nemo("c.yaml").corpus) == 1
    with refused("manifest_filepath is '[?]{3}'"):
        gs.Loader.from_nemo("c.yaml", section="validation_ds")
    with refused("no section 'test_ds'"):
        gs.Loader.from_nemo("c.yaml", section="test_ds")


def test_every_key_that_cannot_be_honoured_is_named_before_any_work(section, here):
    augmentor = {"time_stretch": {"prob": 1}, "gain": {"prob": 1, "max_gain": 3}}
    section |= {
        "is_concat": True,
        "tarred_shard_strategy": "replicate",
        "bucketing_batch_size": 8,
        "augmentor": augmentor,
    }
    keys = [
        "is_concat",
        "tarred_shard_strategy",
        "bucketing_batch_size",
        "augmentor.time_stretch",
        "augmentor.gain.max_gain",
    ]
    with refused("cannot honour", *keys):
        gs.Loader.from_nemo(section)
    assert not (here / "home").exists()
    assert len(gs.Loader.from_nemo(section, ignore=keys)) == 3


def test_the_batch_size_is_for_each_rank(section, monkeypatch):
    assert gs.Loader.from_nemo(section, shard=(1, 2)).specs()[0]["valid"].shape == (4,)
    monkeypatch.setenv("WORLD_SIZE", "2")
    loader = gs.Loader.from_nemo(section | {"drop_last": True})
    assert len(loader) == 1
    with refused("for 2 ranks, and there are 1"):
        iter(TorchLoader(loader))


def test_validation_never_invents_its_own_class_ids(section):
    with refused("labels="):
        gs.Loader.from_nemo({"validation_ds": section}, section="validation_ds")
    loader = gs.Loader.from_nemo({"validation_ds": section}, section="validation_ds", labels=["z", "c", "b", "a"])
    assert next(iter(loader))["label"].tolist() == [3, 2, 1, 3]


@pytest.mark.parametrize("shuffle", [False, True])
def test_uneven_tar_shards_give_equal_steps_and_evaluation_sees_each_example_once(section, shuffle):
    shards = [0] * 9 + [1] * 1 + [2] * 3
    for shard in range(3):
        write_tar(
            f"t/audio_{shard}.tar",
            {f"{i}.wav": audio_bytes(noise(80 + i)) for i, own in enumerate(shards) if own == shard},
        )
    write_jsonl("m.json", [{"audio_filepath": f"{i}.wav", "label": i} for i in range(13)])
    section |= {
        "manifest_filepath": [["m.json"]],
        "is_tarred": True,
        "tarred_audio_filepaths": "t/audio__OP_0..2_CL_.tar",
        "batch_size": 3,
    }
    ranks = [
        list(TorchLoader(gs.Loader.from_nemo(section | {"shuffle": shuffle}, shard=(rank, 4)), style="nemo"))
        for rank in range(4)
    ]
    assert [len(batches) for batches in ranks] == [2] * 4
    assert [len(batches[1][0]) for batches in ranks] == ([1] * 4 if shuffle else [1, 0, 0, 0])
    labels = [label for batches in ranks for batch in batches for label in batch[2].tolist()]
    assert sorted(set(labels) if shuffle else labels) == list(range(13))


def test_vad_stream_gives_one_signal_a_batch(section, here):
    signals = make_clips(here, 10).signals
    section |= {"vad_stream": True, "window_length_in_sec": 0.1, "shift_length_in_sec": 0.02, "shuffle": False}
    for signal, (audio, lengths, labels, counts) in zip(
        signals, TorchLoader(gs.Loader.from_nemo(section), style="nemo"), strict=True
    ):
        assert audio.shape == (len(signal) // 160, 800) and counts.tolist() == [len(audio)] == [len(labels)]
        assert set(lengths.tolist()) == {800} and np.array_equal(pcm(audio[1]), np.pad(signal, (400, 400))[160:960])
