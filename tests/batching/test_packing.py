import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_plans import examples_of

import grainspeech as gs
from grainspeech.features import Fbank
from helpers import RATE, check_guarantees, one_batch, real_durations, refused


def packed_rows(plan, epoch):
    return np.concatenate([plan.batch(epoch, step).indices for step in range(plan.steps)])


@given(st.integers(1, 30_000), st.integers(500, 3000), st.none() | st.integers(1, 9), st.booleans())
def test_an_epoch_packs_every_example_once_within_the_row(count, capacity, segments, shuffle):
    lengths = np.random.default_rng(count).integers(100, 500, count)
    rows = packed_rows(gs.Packed(capacity / 100, 4096, segments).plan(examples_of(lengths), 0, shuffle), 3)
    assert np.array_equal(np.sort(rows[rows >= 0]), np.arange(count))
    assert (lengths[rows] * (rows >= 0)).sum(axis=1).max() <= capacity and rows.shape[1] <= (segments or count)


def test_a_large_corpus_has_new_rows_each_epoch():
    plan = gs.Packed(30, 4096).plan(examples_of(np.random.default_rng(0).integers(100, 900, 100_000)), 0, True)
    first, second = ({tuple(row) for row in packed_rows(plan, epoch).tolist()} for epoch in (0, 1))
    assert len(first & second) < 0.01 * len(first)


def test_segments_are_their_examples(corpus):
    fields = [gs.Audio(), gs.Features(Fbank(sampling_rate=RATE, num_filters=9)), gs.Tokens("speaker"), gs.Label()]
    batches, alone = check_guarantees(corpus, gs.Packed(13, rows=4), fields), one_batch(corpus, *fields)
    assert len(gs.Loader(corpus, gs.Packed(13, rows=4), fields).specs()) == 1
    for batch in batches[:4]:
        for row, segment in np.argwhere(batch["valid"]):
            index = batch["index"][row, segment]
            for key in ("audio", "features"):
                own, length = batch[f"{key}_segment_ids"][row] == segment + 1, alone[f"{key}_lengths"][index]
                np.testing.assert_array_equal(batch[key][row][own], alone[key][index, :length])
                assert batch[f"{key}_positions"][row][own].tolist() == list(range(length))
                assert (batch[f"{key}_starts"][row, segment], batch[f"{key}_lengths"][row, segment]) == (
                    own.argmax(),
                    length,
                )
            assert batch["label"][row, segment] == alone["label"][index]
            assert (batch["speaker"][row, segment] == alone["speaker"][index]).all()
        assert not batch["audio"][batch["audio_segment_ids"] == 0].any()


def test_what_cannot_be_packed_is_refused(corpus):
    with refused("do not fit", "max_duration=3"):
        gs.Loader(corpus, gs.Packed(3, 2))
    with refused("cannot be packed"):
        gs.Loader(corpus, gs.Packed(9, 2), [gs.Audio(pad="repeat")])


def test_real_durations_waste_under_two_percent(shared_data):
    for path in sorted((shared_data / "durations").iterdir()):
        seconds, wastes = real_durations(shared_data, path.name.removesuffix(".txt.gz")), []
        for row in (10_800, 14_400) if "meetings" in path.name else (60, 61, 90, 120, 300):
            lengths = np.rint(seconds[(seconds > 0) & (seconds <= row)] * 16000).astype(np.int64)
            plan = gs.Packed(row, rows=1).plan(examples_of(lengths, 16000), 0, True)
            wastes.append(1 - lengths.sum() / (plan.steps * row * 16000))
            # Whole meetings fill so few rows that the last alone can be 2 %. There, no packing can use fewer.
            assert wastes[-1] < 0.02 or ("meetings" in path.name and plan.steps == -(-lengths.sum() // (row * 16000)))
        print(path.name, *(f"{waste:.2%}" for waste in wastes))


@pytest.mark.parametrize("lengths", [np.full(20_000, 100), np.random.default_rng(0).integers(50, 900, 3000)])
def test_row_mates_change_between_epochs(lengths):
    plan = gs.Packed(20, 100, regroup=True).plan(examples_of(lengths), 0, True)

    def rows(epoch):
        listed = np.concatenate([plan.batch(epoch, step).indices for step in range(plan.steps)])
        assert sorted(listed[listed >= 0]) == list(range(len(lengths)))
        assert (np.where(listed >= 0, lengths[listed], 0).sum(axis=1) <= 2000).all()
        return {frozenset(row[row >= 0].tolist()) for row in listed}

    assert len(rows(0) & rows(1)) < len(rows(0)) / 20
