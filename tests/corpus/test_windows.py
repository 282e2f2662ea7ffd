import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import grainspeech as gs
from helpers import RATE, check_guarantees, converted, corpus_of_signals, noise, pcm, refused, write_jsonl, write_wav


def expected_starts(length, size, hop, last):
    if last == "centered":
        return [k * hop - size // 2 for k in range(length // hop)]
    starts = list(range(0, length - size + 1, hop))
    following = starts[-1] + hop if starts else 0
    if last == "drop" or (starts and starts[-1] + size == length) or following >= length:
        return starts
    return [*starts, following if last == "pad" else max(length - size, 0)]


@settings(max_examples=40)
@given(st.integers(200, 40_000), st.integers(1500, 40_000), st.sampled_from(["pad", "align", "drop", "centered"]))
def test_every_window_holds_the_samples_it_says(clips, size, hop, last):
    policy = {"centered": True} if last == "centered" else {"last": last}
    windows = gs.Corpus(clips.corpus).filter(where="label != 'a'").windows(size / RATE, hop / RATE, **policy)
    signals = [signal for i, signal in enumerate(clips.signals) if i % 3]
    expected = [
        (i, start) for i, signal in enumerate(signals) for start in expected_starts(len(signal), size, hop, last)
    ]
    assert list(zip(windows.column("window_example"), windows.column("window_start"), strict=True)) == expected
    loader = gs.Loader(windows, gs.Buckets(60), [gs.Audio(), gs.Label()], shuffle=size % 2 == 0)
    assert len(loader.specs()) == 1 and loader.fields["label"].counts.sum() == len(windows)
    for batch in loader:
        for row, index in enumerate(batch["index"]):
            example, start = expected[index]
            assert (batch["window_example"][row], batch["window_start"][row], batch["label"][row]) == (
                example,
                start,
                example % 2,
            )
            assert np.array_equal(pcm(batch["audio"][row]), np.pad(signals[example], size)[size + start :][:size])
            assert batch["audio_lengths"][row] == (
                size if last == "centered" else min(size, len(signals[example]) - start)
            )


@pytest.mark.parametrize("normalize", [False, True])
def test_windows_keep_the_guarantees_and_agree_with_their_examples(corpus, normalize):
    windows = corpus.windows(0.9, 0.7, centered=True, normalize=normalize)
    for view in (windows, windows.filter(where="window_start > 0 and speaker != 's1'").subset(examples=30)):
        batch = check_guarantees(view, gs.Fixed(16), [gs.Audio(), gs.Audio(name="slow", channels=[0]), gs.Label()])[0]
        np.testing.assert_array_equal(batch["audio"], batch["slow"])
        np.testing.assert_array_equal(batch["audio"], [view[i]["audio"] for i in batch["index"]])
    assert windows[0]["id"] == "clip0[-0.45]" and windows[0]["duration"] == 0.9


def test_windows_of_mixed_rates_and_of_silence(here):
    corpus = corpus_of_signals([noise(3200), np.zeros(800, np.int16), noise(1600)], rate=[16000, 8000, 16000])
    windows = corpus.windows(0.05, normalize=True)
    assert windows.counts.tolist() == [4, 2, 2]
    for batch in check_guarantees(windows, gs.Buckets(0.2), [gs.Audio(sample_rate=8000)]):
        assert batch["audio"].shape[1] == 400 and np.isfinite(batch["audio"]).all()


def test_scores_go_back_on_the_timeline(here):
    windows = corpus_of_signals([noise(50), noise(20)], rate=10).windows(2, 1, last="drop")
    batches = list(gs.Loader(windows, gs.Fixed(3), []))
    index = np.concatenate([batch["index"] for batch in batches])
    found = windows.timeline(index, np.stack([index, -index], axis=1))
    assert found[0][:, 0].tolist() == [0, 0.5, 1.5, 2.5, 3] and found[1].tolist() == [[4, -4], [4, -4]]
    np.testing.assert_array_equal(windows.timeline([0], [7.0])[0], [7, 7, np.nan, np.nan, np.nan])


def test_a_billion_windows_need_no_table(here):
    write_wav("a.wav", noise(500_000))
    corpus = converted(write_jsonl("m.jsonl", [{"audio_filepath": "a.wav", "label": "x"}] * 2000))
    make = gs.Loader
    tracemalloc.start()
    windows = corpus.windows(0.01, 1 / RATE, centered=True)
    batch = make(windows, gs.Fixed(64), [gs.Audio(), gs.Label()]).batches[10**7]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(windows) == 10**9 and batch["audio"].any(axis=1).all() and peak < 50e6


def test_what_windows_cannot_do_is_refused(corpus):
    with refused("at least one sample"):
        corpus.windows(1, 1e-9)
    with refused("line up"):
        gs.Loader(corpus.windows(1), gs.Fixed(2), [gs.Label(kind="class_sequence")])
    with refused("60 examples too short"):
        gs.Loader(corpus.windows(100, last="drop"), gs.Fixed(2))


def test_the_timeline_does_not_drift_when_a_hop_is_no_whole_number_of_samples(here):
    windows = corpus_of_signals([noise(25_000)], rate=250).windows(0.02, 0.01)
    seconds = np.array(windows.column("window_start")) / 250
    assert windows.timeline(np.arange(len(windows)), seconds)[0][9000] == pytest.approx(90, abs=0.02)
