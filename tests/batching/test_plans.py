"""Plans on plain arrays of lengths, with no audio."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import grainspeech as gs
from grainspeech.batching.base import PlanInput
from grainspeech.batching.edges import best_edges
from grainspeech.loading.batches import HostRows
from helpers import refused

LENGTHS = st.lists(st.integers(1, 500), min_size=1, max_size=200).map(np.array)
BATCHINGS = st.one_of(
    st.builds(gs.Buckets, st.integers(20, 90), st.integers(1, 9), st.integers(1, 4)),
    st.builds(gs.Fixed, st.integers(1, 40), st.integers(1, 4)),
)


def examples_of(lengths, rate=100):
    order = np.argsort(lengths, kind="stable")
    return PlanInput(*np.unique(lengths, return_counts=True), rate, order.__getitem__, str, None, None)


def least_padded_size(lengths, buckets):
    """The textbook quadratic recurrence."""
    values, counts = np.unique(lengths, return_counts=True)
    covered = np.concatenate([[0], np.cumsum(counts)])
    cost = np.concatenate([[0], covered[1:] * values])
    for _ in range(buckets - 1):
        ends = range(1, len(cost))
        cost = np.array([0] + [(cost[:end] + (covered[end] - covered[:end]) * values[end - 1]).min() for end in ends])
    return cost[-1]


@given(LENGTHS, BATCHINGS, st.integers(), st.booleans(), st.integers(0, 10**9))
def test_an_epoch_has_every_example_once_within_the_budget(lengths, batching, seed, shuffle, epoch):
    plan = batching.plan(examples_of(lengths), seed, shuffle)
    batches = [plan.batch(epoch, step) for step in range(plan.steps)]
    assert sorted(np.concatenate([batch.indices for batch in batches])) == list(range(len(lengths)))
    assert {batch.shape for batch in batches} == set(plan.steps_by_shape)
    assert len(plan.steps_by_shape) <= batching.shapes
    for shape, indices in ((batch.shape, batch.indices) for batch in batches):
        assert 0 < len(indices) <= shape.rows
        assert lengths[indices].max() <= shape.length
        if isinstance(batching, gs.Buckets):
            assert shape.rows * shape.length <= batching.seconds * 100
            assert shape.rows % batching.rows_multiple == 0
        else:
            assert shape.rows == batching.size


@given(st.integers(1, 200), st.integers(1, 16))
def test_hosts_take_equal_consecutive_shares(rows, hosts):
    shares = [HostRows(host, hosts).of(rows) for host in range(hosts)]
    assert len({len(share) for share in shares}) == 1
    assert np.concatenate(shares).tolist() == list(range(-(-rows // hosts) * hosts))


@given(LENGTHS, st.integers(1, 9))
def test_edges_are_the_best_there_are(lengths, buckets):
    values, counts = np.unique(lengths, return_counts=True)
    edges = values[best_edges(values, counts, buckets)]
    assert len(edges) <= buckets
    assert edges[np.searchsorted(edges, lengths)].sum() == least_padded_size(lengths, buckets)


def test_very_many_distinct_lengths_still_give_even_edges():
    values = np.arange(1, 400_001)
    np.testing.assert_allclose(values[best_edges(values, np.ones_like(values), 4)], [1e5, 2e5, 3e5, 4e5], atol=30)


def test_epochs_and_seeds_regroup_the_examples():
    examples = examples_of(np.random.default_rng(0).integers(50, 500, 2000))
    plans = [gs.Buckets(100).plan(examples, seed, True) for seed in (0, 1)]
    epochs = [
        {frozenset(plan.batch(epoch, step).indices) for step in range(plan.steps)} for plan in plans for epoch in (0, 1)
    ]
    assert not any(one & other for one, other in itertools.combinations(epochs, 2))


def test_an_example_over_the_budget_is_named_with_both_ways_out():
    with refused("1 example", "'1'", "lasts 7 s", "seconds to 14", r"max_duration=5\)"):
        gs.Buckets(10, rows_multiple=2).plan(examples_of(np.array([100, 700, 500])), 0, True)


@pytest.mark.parametrize(
    "name",
    [
        "aishell1-dev-test",
        "ami-turns",
        "commonvoice-en",
        "librispeech-dev-test",
        "librispeech-train-clean-100",
        "ljspeech",
    ],
)
def test_padding_on_real_durations_is_within_a_point_of_the_least(shared_data, name):
    seconds = np.loadtxt(shared_data / "durations" / f"{name}.txt.gz")
    lengths = np.rint(seconds[(seconds >= 0.1) & (seconds <= 40)] * 16000).astype(np.int64)
    plan = gs.Buckets(seconds=200, shapes=8).plan(examples_of(lengths, 16000), 0, True)
    padded = sum(shape.rows * shape.length for shape in (plan.batch(0, step).shape for step in range(plan.steps)))
    ours, least = 1 - lengths.sum() / padded, 1 - lengths.sum() / least_padded_size(lengths, 8)
    print(f"{name}: {ours:.2%} against {least:.2%}")
    assert ours - least < 0.01
