import itertools
import json
import os
import pickle
import tempfile

import grain
import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

import grainspeech as gs
from helpers import (
    RATE,
    assert_same_batches,
    check_guarantees,
    corpus_of_signals,
    make_clips,
    noise,
    pcm,
    refused,
    run_python,
    tone,
    write_jsonl,
)

FIELDS = [gs.Audio(), gs.Label("label")]


@pytest.mark.parametrize("batching", [gs.Buckets(20, shapes=4), gs.Buckets(500), gs.Fixed(7), gs.Fixed(64, shapes=2)])
def test_rows_hold_their_examples_and_zeros(clips, corpus, batching):
    for batch in check_guarantees(corpus, batching, FIELDS):
        types = {key: values.dtype.name for key, values in batch.items()}
        assert types == {
            "index": "int32",
            "valid": "bool",
            "audio": "float32",
            "audio_lengths": "int32",
            "label": "int32",
        }
        for index, row, length, label in zip(
            *map(batch.get, ("index", "audio", "audio_lengths", "label")), strict=True
        ):
            np.testing.assert_array_equal(pcm(row[:length]), clips.signals[index])
            assert not row[length:].any() and label == index % 3


@settings(max_examples=25)
@given(
    st.lists(st.integers(1, 400), min_size=1, max_size=40),
    st.integers(),
    st.integers(1, 16),
    st.builds(gs.Buckets, st.floats(0.1, 0.6), st.integers(1, 8), st.integers(1, 2))
    | st.builds(gs.Fixed, st.integers(1, 20)),
)
def test_any_lengths_seed_and_hosts(clips, lengths, seed, hosts, batching):
    path = str(
        clips.manifest.parent / clips.rows[np.argmax([len(signal) for signal in clips.signals])]["audio_filepath"]
    )
    rows = [{"audio_filepath": path, "offset": i / 100, "duration": length / RATE} for i, length in enumerate(lengths)]
    with tempfile.TemporaryDirectory() as folder:
        corpus = gs.Corpus(gs.convert(write_jsonl(f"{folder}/m.jsonl", rows), f"{folder}/corpus").output)
        assert corpus.column("num_samples") == lengths
        check_guarantees(corpus, batching, hosts=hosts, seed=seed)


def test_states_from_every_step_continue_in_a_new_process_on_other_hosts(clips, corpus, tmp_path):
    iterator = iter(gs.Loader(corpus, gs.Buckets(40), FIELDS, seed=5, epochs=2, shard=(1, 2)))
    states = [iterator.get_state()] + [iterator.get_state() for _ in iterator]
    assert len(json.dumps(states[-1])) < 500
    script = """if True:
        import json, pickle, sys, grainspeech as gs
        def resume(state, host):
            loader = gs.Loader(gs.Corpus(sys.argv[1]), gs.Buckets(40), [gs.Audio(), gs.Label("label")],
                               seed=5, epochs=3, shard=(host, 3), threads=3 * host)
            batches = iter(loader)
            batches.set_state(state)
            return next(batches)
        found = [[resume(state, host) for host in range(3)] for state in json.load(sys.stdin)]
        pickle.dump(found, open(sys.argv[2], "wb"))
    """
    run_python(
        "-c",
        script,
        clips.corpus,
        tmp_path / "out",
        input=json.dumps(states),
        env={**os.environ, "PYTHONHASHSEED": "9"},
    )
    unbroken = gs.Loader(corpus, gs.Buckets(40), FIELDS, seed=5, epochs=3).batches
    for step, slices in enumerate(pickle.loads((tmp_path / "out").read_bytes())):
        rows = len(unbroken[step]["valid"])
        assert_same_batches(
            [{key: np.concatenate([part[key] for part in slices])[:rows] for key in slices[0]}], [unbroken[step]]
        )
    assert step == len(states) - 1 > 10


def test_a_far_step_needs_no_replay(corpus):
    loader = gs.Loader(corpus, gs.Buckets(40), epochs=None)
    batches = iter(loader)
    batches.set_state({**batches.get_state(), "step": 10**12})
    assert_same_batches([next(batches)], [loader.batches[10**12]])
    with pytest.raises(TypeError, match="steps_per_epoch"):
        len(loader)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"shuffle": False}, "shuffle was True"),
        (
            {"batching": gs.Buckets(40, shapes=3)},
            r"was 'Buckets\(seconds=40.0\)' and is now 'Buckets\(seconds=40.0, shapes=3\)'",
        ),
        ({"fields": [gs.Audio(pad="repeat"), FIELDS[1]]}, "fields was.*pad='repeat'"),
    ],
)
def test_a_changed_config_is_refused_by_name(corpus, change, message):
    arguments = {"corpus": corpus, "batching": gs.Buckets(40), "fields": FIELDS}
    state = iter(gs.Loader(**arguments, start_step=3)).get_state()
    with refused(message, "start_step=3"):
        iter(gs.Loader(**arguments | change)).set_state(state)


def test_changed_data_is_refused_by_name(here):
    def batches(corpus):
        return iter(gs.Loader(corpus, gs.Fixed(2), FIELDS))

    signals = [noise(50 + i, i) for i in range(4)]
    corpus = corpus_of_signals(signals, label="abab")
    state = batches(corpus).get_state()
    batches(corpus_of_signals(signals, label="abab", unused=[1, 2, 3, 4]).filter(max_duration=9)).set_state(state)
    with refused("the data of a column was 'label"):
        batches(corpus_of_signals(signals, label="abba")).set_state(state)
    with refused("selection.*was 'everything' and is now '3 examples"):
        batches(corpus.subset(examples=3)).set_state(state)
    signals[2][7] += 1
    with refused("corpus was"):
        batches(corpus_of_signals(signals, label="abab")).set_state(state)
    for bad in ({"next_index": 3}, None, "state", {**state, "step": -1}):
        with refused("not a loader state"):
            batches(corpus).set_state(bad)


def test_it_can_start_at_a_step_or_epoch(corpus):
    batches = list(gs.Loader(corpus, gs.Fixed(16), epochs=3))
    assert_same_batches(gs.Loader(corpus, gs.Fixed(16), epochs=3, start_epoch=1, start_step=2), batches[6:])


def test_unshuffled_fixed_batches_keep_the_corpus_order(corpus):
    batches = list(gs.Loader(corpus, gs.Fixed(16), shuffle=False))
    assert np.concatenate([batch["index"] for batch in batches]).tolist() == [*range(60), 48, 49, 50, 51]
    assert batches[-1]["valid"].tolist() == [True] * 12 + [False] * 4


def test_it_composes_with_grain(corpus):
    loader = gs.Loader(corpus, gs.Buckets(40))
    assert isinstance(loader, grain.IterDataset) and isinstance(loader.batches, grain.MapDataset)
    assert_same_batches(loader.batches, loader)
    counts = iter(loader.map(lambda batch: int(batch["valid"].sum())))
    first, state = next(counts), counts.get_state()
    rest = list(counts)
    counts.set_state(state)
    assert first + sum(rest) == 60 and list(counts) == rest


def test_memory_that_anything_still_sees_is_never_reused(corpus):
    import jax
    import torch

    loader = gs.Loader(corpus, gs.Fixed(4), epochs=4)
    holders = itertools.cycle([lambda audio: audio[1:][::2], torch.from_numpy, jax.device_put, memoryview])
    kept = [
        (view := hold(batch["audio"]), np.array(np.asarray(view))) for batch, hold in zip(loader, holders, strict=False)
    ]
    assert all(np.array_equal(np.asarray(view), copy) for view, copy in kept)


def test_mixed_rates_and_channels_load_when_told_how(here):
    signals = [tone(800), np.stack([tone(4410, 44100), np.zeros(4410)], axis=1), tone(1601, 16000)]
    corpus = corpus_of_signals(signals, rate=[8000, 44100, 16000])
    with refused("mixes sample rates", r"44100 \(as in '1'\)", r"Audio\(sample_rate="):
        gs.Loader(corpus, gs.Fixed(3))
    with refused("mixes channel counts", r"Audio\(channels="):
        gs.Loader(corpus, gs.Fixed(3), [gs.Audio(sample_rate=16000)])
    with refused("example '0'", "no channel 1"):
        gs.Loader(corpus, gs.Fixed(3), [gs.Audio(sample_rate=16000, channels=[1])])
    fields = [gs.Audio(sample_rate=16000, channels=1), gs.Audio(name="stereo", sample_rate=8000, channels=2)]
    batch = check_guarantees(corpus, gs.Fixed(3), fields, shuffle=False)[0]
    assert batch["audio_lengths"].tolist() == [1600, 1600, 1601] and batch["stereo"].shape == (3, 801, 2)
    np.testing.assert_allclose(
        batch["audio"][1, :1600], soxr.resample(signals[1].mean(axis=1), 44100, 16000), atol=1e-4
    )
    np.testing.assert_array_equal(batch["audio"][2], corpus[2]["audio"])
    np.testing.assert_array_equal(batch["stereo"][0, :800, 1], corpus[0]["audio"])


def test_bad_arguments_are_refused_before_the_first_batch(corpus):
    with refused("no examples", r"60 examples; filter\(min_duration=100.0\) left 0"):
        gs.Loader(corpus.filter(min_duration=100), gs.Fixed(4))
    with refused("do not fit", "clip"):
        gs.Loader(corpus, gs.Buckets(3))
    with refused("called 'audio'"):
        gs.Loader(corpus, gs.Fixed(4), [gs.Audio(), gs.Audio()])
    for options in ({"shard": (2, 2)}, {"epochs": 0}, {"threads": -1}, {"fields": [gs.Audio]}, {"seed": None}):
        with refused(next(iter(options))):
            gs.Loader(corpus, gs.Fixed(4), **options)
    with refused("Buckets: seconds is 0", "greater than 0"):
        gs.Buckets(0)


def test_importing_and_converting_load_no_heavy_library(tmp_path):
    clips = make_clips(tmp_path, 3)
    script = """if True:
        import sys, grainspeech as gs, grainspeech.cli
        assert not {"numpy", "pyarrow"} & set(sys.modules)
        gs.convert(*sys.argv[1:])
        corpus = gs.Corpus(sys.argv[2])
        assert not {"grain", "jax", "torch"} & set(sys.modules)
        list(gs.Loader(corpus, gs.Fixed(2)))
        from jax._src import xla_bridge
        assert "torch" not in sys.modules and not xla_bridge.backends_are_initialized()
    """
    run_python("-c", script, clips.manifest, clips.corpus)


def test_the_longest_audio_field_is_the_one_budgeted(corpus):
    loader = gs.Loader(corpus, gs.Buckets(20), [gs.Audio(name="crop", crop=0.2), gs.Audio()])
    assert max(batch["audio"].size for batch in loader) <= 20 * RATE
    with refused("fields is"):
        gs.Loader(corpus, gs.Buckets(20), [{"name": "x"}])


@pytest.mark.parametrize("options", [{"sort": "descending"}, {"sort": "ascending"}, {}], ids=str)
@pytest.mark.parametrize("shuffle", [True, False])
def test_what_drop_last_leaves_out_is_listed(corpus, options, shuffle):
    loader = gs.Loader(corpus, gs.Fixed(7, drop_last=True, **options), [], shuffle=shuffle)
    seen = {index for batch in loader for index in batch["index"].tolist()}
    assert loader.dropped == sorted(set(range(60)) - seen) and len(loader.dropped) == 4
