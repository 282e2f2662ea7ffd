"""`run_length` and `layout="runs"`, on a disk. tests/remote/test_requests.py has what they save."""

import itertools
import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import grainspeech as gs
from grainspeech.batching.base import MixInput, PlanInput
from grainspeech.conversion import task_plan
from helpers import (
    RATE,
    assert_audio,
    check_guarantees,
    command,
    converted,
    folder_bytes,
    noise,
    refused,
    write,
    write_jsonl,
    write_wav,
)

pytestmark = pytest.mark.usefixtures("here")


def examples_of(count, seed=0):
    """Random lengths, stored in the order of their indices."""
    lengths = np.random.default_rng(seed).integers(1, 50, count)
    distinct, counts = np.unique(lengths, return_counts=True)
    at_ranks = np.argsort(lengths, kind="stable").__getitem__
    return PlanInput(distinct, counts, 1, at_ranks, str, None, np.zeros(0), stored_places=np.asarray), lengths


def assert_runs_are_as_announced(batches):
    """Whatever a batch says that a row plays in another turn of its run, that turn's batch has in that row."""
    played = {(batch.runs.bucket, batch.runs.turn): batch.indices for batch in batches}
    assert len(played) == len(batches)
    for batch in batches[::3]:
        positions = np.arange(batch.size)
        firsts, stops = batch.runs.bounds(positions)
        assert (firsts <= batch.runs.turn).all() and (batch.runs.turn < stops).all()
        for turns in (firsts, stops - 1):
            for position, turn, index in zip(positions, turns, batch.runs.indices_at(positions, turns), strict=True):
                if (batch.runs.bucket, turn) in played:
                    assert played[batch.runs.bucket, turn][position] == index


@given(st.integers(1, 700), st.integers(1, 9), st.integers(1, 4), st.integers(1, 40), st.booleans())
def test_an_epoch_has_each_example_once_and_a_row_plays_neighbours(count, rows, shapes, run_length, shuffle):
    examples, lengths = examples_of(count)
    plan = gs.Fixed(rows, shapes, run_length=run_length).plan(examples, 1, shuffle)
    batches = [plan.batch(2, step) for step in range(plan.steps)]
    assert sorted(np.concatenate([batch.indices for batch in batches])) == list(range(count))
    assert Counter(batch.shape for batch in batches) == plan.steps_by_shape
    assert all(lengths[batch.indices].max() <= batch.shape.length for batch in batches)
    assert_runs_are_as_announced(batches[:60])
    for bucket in {batch.runs.bucket for batch in batches}:
        own = [batch for batch in batches if batch.runs.bucket == bucket]
        stored = np.sort(np.concatenate([batch.indices for batch in own]))
        batch = own[len(own) // 2]
        (first,), (stop,) = batch.runs.bounds(np.zeros(1, int))
        run = batch.runs.indices_at(np.zeros(stop - first, int), np.arange(first, stop))
        assert len(run) <= run_length and (np.diff(np.searchsorted(stored, run)) % len(stored) == 1).all()


def test_each_epoch_and_seed_has_other_batches():
    examples, _ = examples_of(2000)
    plans = [gs.Fixed(16, run_length=8).plan(examples, seed, True) for seed in (0, 1)]
    firsts = [set(plan.batch(epoch, 0).indices) for plan in plans for epoch in (0, 1)]
    assert all(len(one & other) < 4 for one, other in itertools.combinations(firsts, 2))


@pytest.mark.parametrize("order", ["even", "shuffled"])
def test_a_mix_keeps_its_shares_and_passes_over_no_example_when_they_change(order):
    parts = [examples_of(count, count)[0] for count in (203, 67, 5)]
    whole, _ = examples_of(5000)
    chances = {0: (0.5, 0.3, 0.2), 131: (0.1, 0.8, 0.1), 133: (0.2, 0.2, 0.6)}
    plan = gs.Fixed(8, 2, run_length=4).plan_mix(whole, MixInput(parts, chances, list("abc"), order, None), 0)
    batches = [plan.batch(*divmod(step, plan.steps)) for step in range(640)]
    assert_runs_are_as_announced(batches[110:160])
    late = np.searchsorted([203, 270], np.concatenate([batch.indices for batch in batches[150:]]), side="right")
    np.testing.assert_allclose(np.bincount(late) / len(late), chances[133], atol=0.04)
    for bucket in (0, 1):
        own = [batch.indices for batch in batches if batch.runs.bucket == bucket]
        counts = np.bincount(np.concatenate(own[: len(own) // 4 * 4]), minlength=275)
        for part, (first, stop) in zip(parts, itertools.pairwise([0, 203, 270, 275]), strict=True):
            is_short = part.each_length() <= next(iter(plan.steps_by_shape)).length
            drawn = counts[first:stop][is_short == (bucket == 0)]
            assert not len(drawn) or np.ptp(drawn) <= 1


def test_the_guarantees_hold_with_views_and_a_mix(corpus):
    fields = [gs.Audio(), gs.Label("speaker")]
    view = corpus.filter(min_duration=0.5).crop(3)
    check_guarantees(view, gs.Buckets(12, shapes=3, run_length=4), fields)
    check_guarantees(gs.Mix([corpus[:20], view], [1, 2]), gs.Fixed(6, 2, run_length=3), fields, exactly_once=False)
    dropping = gs.Loader(corpus, gs.Fixed(7, drop_last=True, run_length=4), [gs.Label()])
    assert sorted([*dropping.dropped, *np.concatenate([batch["index"] for batch in dropping])]) == list(range(60))
    with refused("runs go by storage", "Leave one"):
        gs.Fixed(4, sort="ascending", run_length=4)


def test_another_mix_takes_over_at_the_start_of_the_runs_that_were_under_way(corpus):
    def loader(weights, run_length=4, **options):
        mix = gs.Mix([corpus[:40], corpus[40:]], weights, order="even")
        return gs.Loader(mix, gs.Fixed(2, run_length=run_length), [gs.Label()], epochs=None, threads=0, **options)

    batches = iter(loader([1, 0]))
    before = [next(batches)["index"].tolist() for _ in range(6)]
    state = json.loads(json.dumps(batches.get_state()))
    after = np.concatenate([batch["index"] for batch in itertools.islice(loader([1, 1], start_state=state), 32)])
    assert sorted([*np.ravel(before[:4]), *after[after < 40]]) == list(range(40))
    with refused("kind of batching"):
        loader([1, 1], run_length=8, start_state=state)


def shards_and_records(corpus):
    (store,) = corpus._view.stores.parts
    stream = store.streams["audio"]
    blocks = stream.blocks[stream.spans[:]["block"]]
    return blocks["shard"], blocks["record"]


@pytest.mark.parametrize("layout", ["runs", "shuffled_runs"])
def test_a_layout_changes_the_order_on_disk_and_no_example(clips, corpus, monkeypatch, layout):
    monkeypatch.setattr(task_plan, "_TASK_BYTES", (1, 1))
    monkeypatch.setattr(task_plan, "_RUN_TASK_BYTES", 1 << 20)
    command("convert", clips.manifest, "laid", "--layout", layout, "--workers", 1, "--codec", "fastflac")
    for laid in (gs.Corpus("laid"), corpus.write("written", layout=layout, workers=1)):
        assert_audio(laid, clips.signals)
        assert laid.column("id") == corpus.column("id")
        shards, records = shards_and_records(laid)
        assert shards.max() >= 2 and (np.diff(shards.astype(int)) >= 0).all() == (layout == "runs")
        stored = np.array(laid.column("num_samples"))[np.lexsort((records, shards))]
        assert ((np.diff(stored) >= 0) | (np.diff(np.sort(shards)) > 0)).all()
    assert command("verify", "laid", "--json")["ok"]
    gs.convert(clips.manifest, "again", layout=layout, workers=1, codec="fastflac")
    assert folder_bytes("again") == folder_bytes("laid")


def test_segments_that_share_blocks_and_bad_entries_survive_the_layout():
    signal = noise(40 * RATE)
    write_wav("long.wav", signal)
    write("bad.wav", "no audio")
    cuts = [(0, 9), (8, 2), (8.5, 6), (20, 1), (22, 7), (30, 0.5), (50, 1)]
    rows = [{"audio_filepath": "long.wav", "offset": start, "duration": length} for start, length in cuts]
    manifest = write_jsonl("m.jsonl", [{"audio_filepath": "bad.wav"}, *rows])
    expected = [signal[int(start * RATE) : int((start + length) * RATE)] for start, length in cuts[:-1]]
    assert_audio(converted(manifest, layout="runs", on_error="skip", workers=1), expected)
