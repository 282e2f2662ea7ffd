import itertools
import json
import pickle

import numpy as np
import pytest

import grainspeech as gs
from helpers import (
    assert_same_batches,
    check_guarantees,
    command,
    corpus_of_signals,
    noise,
    one_batch,
    refused,
    write,
    written,
)

RATE = 100
KINDS = {"clips": (3000, 0.5, 1.5), "books": (400, 10, 20), "tiny": (11, 3, 6)}

WINDOW_KEYS = ("audio", "audio_lengths", "window_example", "window_start")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("mix"), np.random.default_rng(0)
    for name, (count, shortest, longest) in KINDS.items():
        lengths = random.integers(shortest * RATE, longest * RATE, count)
        examples = (
            {"id": f"{name}{i}", "audio": noise(n, i), "sample_rate": RATE, "label": name}
            for i, n in enumerate(lengths)
        )
        gs.write_corpus(examples, root / name, workers=1)
    return root


@pytest.fixture
def parts(folder):
    return [gs.Corpus(folder / name) for name in KINDS]


def shares(mix, by="examples", start=0, batching=None):
    batches = gs.Loader(mix, batching or gs.Buckets(200), [], epochs=None, start_step=start, threads=0)
    rows = [(batch["index"], batch["corpus"]) for batch in itertools.islice(batches, 1000)]
    indices, corpora = map(np.concatenate, zip(*rows, strict=True))
    totals = np.bincount(
        corpora, np.array(mix.column("duration"))[indices] if by == "hours" else None, len(mix.corpora)
    )
    return totals / totals.sum()


@pytest.mark.parametrize("start", [0, 10**8])
@pytest.mark.parametrize("by", ["examples", "hours"])
def test_shares_hold_over_a_thousand_steps(parts, by, start):
    found = shares(gs.Mix(parts, weights=[5, 3, 2], by=by), by, start)
    print(by, start, found / [0.5, 0.3, 0.2] - 1)
    np.testing.assert_allclose(found, [0.5, 0.3, 0.2], rtol=0.01)


def test_temperature_nesting_and_schedules(parts):
    roots, fixed = np.sqrt([3000, 400, 11]), gs.Fixed(16)
    np.testing.assert_allclose(shares(gs.Mix(parts, temperature=2), batching=fixed), roots / roots.sum(), atol=1e-3)
    nested = gs.Mix([gs.Mix(parts[:2], [1, 3], schedule={1000: [1, 0]}), parts[2]], [4, 1], schedule={2000: [0, 1]})
    for start, expected in [(0, [0.2, 0.6, 0.2]), (1000, [0.8, 0, 0.2]), (2000, [0, 0, 1])]:
        np.testing.assert_allclose(shares(nested, start=start, batching=fixed), expected, atol=1e-3)
    by_hours = gs.Mix([gs.Mix(parts[:2], [1, 1]), parts[2]], [1, 1], by="hours")
    assert shares(by_hours, "hours")[2] == pytest.approx(0.5, abs=0.005)


def test_a_small_corpus_makes_whole_passes_in_fresh_orders_across_a_change_of_weights(parts):
    mix = gs.Mix([parts[2], parts[0]], [1, 1], schedule={7: [1, 3]})
    batches = itertools.islice(gs.Loader(mix, gs.Fixed(1), [], epochs=None), 400)
    passes = np.concatenate([batch["index"][batch["corpus"] == 0] for batch in batches])[:88].reshape(8, 11)
    assert (np.sort(passes) == np.arange(11)).all() and len(np.unique(passes, axis=0)) == 8


def test_rows_are_their_examples_on_any_host_count(parts):
    mix = gs.Mix(
        [parts[0].subset(examples=50), parts[1].windows(5), parts[2], parts[0].filter(min_duration=1.4)], [1, 1, 2, 1]
    )
    mix = mix.filter(min_duration=0.6)
    batches = check_guarantees(mix, gs.Buckets(300, shapes=3), [gs.Audio(), gs.Label()], exactly_once=False)
    for batch in batches[:4]:
        assert batch["valid"].all() and batch["label"].tolist() == [[1, 0, 2, 1][number] for number in batch["corpus"]]
        for index, audio, length in list(zip(batch["index"], batch["audio"], batch["audio_lengths"], strict=True))[:20]:
            np.testing.assert_array_equal(audio[:length], mix[index]["audio"])


def test_a_repeated_example_is_augmented_anew(parts):
    loader = gs.Loader(gs.Mix(parts[2:]), gs.Fixed(33), [gs.Audio(transforms=[gs.transforms.Gain()])])
    assert len(np.unique(loader.batches[0]["audio"], axis=0)) == 33


def test_plan_reports_hours_and_passes(folder, parts, monkeypatch):
    monkeypatch.chdir(folder)
    config = "corpus:\n  mix: {corpora: [clips, {path: books}, tiny], weights: [1, 1, 1], by: hours}\n"
    write("c.yaml", config + "  filter: {max_duration: 30}\nbatching: {buckets: {seconds: 200}}\nepochs: 4")
    report, batches = command("plan", "c.yaml", "--json")["mix"], list(gs.Loader.from_config("c.yaml"))
    corpora, lengths = (np.concatenate([batch[key] for batch in batches]) for key in ("corpus", "audio_lengths"))
    assert report["steps"] == len(batches) and "passes" in command("plan", "c.yaml")
    assert [part["passes"] for part in report["corpora"]] == (np.bincount(corpora) / list(map(len, parts))).tolist()
    np.testing.assert_allclose(
        [part["hours_drawn"] for part in report["corpora"]], np.bincount(corpora, lengths) / RATE / 3600, rtol=0.01
    )


def test_mistakes_are_named(parts):
    state = iter(gs.Loader(gs.Mix(parts), gs.Fixed(4))).get_state()
    for call, message in [
        (lambda: gs.Mix(parts, [1, 2]), "3 finite weights"),
        (lambda: gs.Loader(gs.Mix(parts), gs.Fixed(4), shuffle=False), "shuffle=True"),
        (lambda: iter(gs.Loader(gs.Mix(parts, [1, 1, 1]), gs.Fixed(4))).set_state(state), "selection"),
    ]:
        with refused(message):
            call()


def test_the_windows_of_a_mix_point_into_the_mix(corpus):
    mix = gs.Mix(corpus.split([0.5, 0.5]))
    windows = mix.windows(1).filter(min_duration=0.5)
    batch = gs.Loader(windows, gs.Fixed(40)).batches[0]
    for audio, length, example, start in zip(*(batch[key] for key in WINDOW_KEYS), strict=True):
        np.testing.assert_array_equal(audio[:length], mix[example]["audio"][start : start + length])
    assert windows.column("window_example", batch["index"]) == batch["window_example"].tolist()


def test_windows_count_by_their_true_durations(here):
    short, long = corpus_of_signals([noise(26_000, seed) for seed in range(6)]), corpus_of_signals([noise(240_000)])
    windows = short.windows(30)  # 19.5 s in all
    with refused("more than the 0.00541667"):
        windows.subset(hours=20 / 3600)
    loader = gs.Loader(gs.Mix([windows, long.windows(30)], [1, 1], by="hours"), gs.Fixed(50), [], epochs=20)
    rows = np.bincount(np.concatenate([batch["corpus"] for batch in loader]))
    assert rows[0] * 3.25 == pytest.approx(rows[1] * 30, rel=0.02)
    durations = one_batch(short.windows(2), gs.Label("duration", kind="regression"))["duration"]
    assert durations.tolist() == [2, 1.25] * 6


def test_the_statistics_of_a_mix_are_those_of_what_it_draws(here):
    def level(value, count):
        example = {"audio": noise(RATE), "sample_rate": RATE, "features": np.full((100, 1), value, "f")}
        return written([example] * count, frame_rates={"features": 100})

    stats = gs.feature_stats(gs.Mix([level(0, 5), level(4, 2)], [1, 3]), gs.Features())
    assert (*stats.mean, *stats.std) == pytest.approx((3, 3**0.5))


def drawn(loader, steps):
    """Each valid row's corpus and index."""
    batches = list(itertools.islice(loader, steps))
    return (np.concatenate([batch[key][batch["valid"]] for batch in batches]) for key in ("corpus", "index"))


@pytest.mark.parametrize("seed", [0, 1])
def test_every_pair_of_corpora_meets_and_the_shares_hold(parts, seed):
    mix = gs.Mix([parts[0][i::20] for i in range(20)])
    batches = [batch["corpus"] for batch in itertools.islice(gs.Loader(mix, gs.Fixed(8), [], epochs=9, seed=seed), 500)]
    assert len({pair for batch in batches for pair in itertools.combinations(sorted(set(batch)), 2)}) == 190
    np.testing.assert_allclose(
        np.bincount(np.concatenate(batches)), 200, atol=10
    )  # those of a shuffled window, at most


@pytest.mark.parametrize(
    "batching", [gs.Fixed(8), gs.Buckets(60, shapes=3), gs.Packed(40, 2), gs.Groups(1, 4, by="label")]
)
@pytest.mark.parametrize("order", ["even", "shuffled"])
def test_each_corpus_keeps_its_place_when_others_come_and_go(parts, batching, order):
    first, second, third = (parts[0][i::3] for i in range(3))

    def loader(corpora, weights, **options):
        return gs.Loader(gs.Mix(corpora, weights, order=order), batching, [], epochs=None, threads=0, **options)

    def run(loader, wanted_rows):
        batches, ids = iter(loader), []
        while len(ids) < wanted_rows:
            batch = next(batches)
            ids += loader.corpus.column("id", batch["index"][batch["valid"]])
        return ids, json.loads(json.dumps(batches.get_state()))

    before, state = run(loader([first, second], [1, 1]), 500)
    changed = loader([third, first, parts[2]], [2, 4, 1], start_state=state)
    between, later_state = run(changed, 300)
    after, _ = run(loader([first, third], [1, 1], start_state=later_state), 300)
    assert len(set(before) & set(first.column("id"))) > 200
    if not isinstance(batching, gs.Groups):  # which draws with replacement
        for corpus in (first, third):
            ids = [name for name in before + between + after if name in set(corpus.column("id"))]
            assert len(ids) == len(set(ids))
    resumed = iter(loader([third, first, parts[2]], [2, 4, 1], start_state=state, shard=(0, 1)))
    resumed.set_state(later_state)
    assert_same_batches([next(resumed)], [changed.batches[later_state["step"]]])
    with refused("start_state"):
        iter(loader([third, first, parts[2]], [2, 4, 1])).set_state(later_state)


@pytest.mark.parametrize("batching", [gs.Fixed(8), gs.Buckets(60, shapes=3)])
def test_a_corpus_that_was_loaded_alone_finishes_its_epoch_in_a_mix(parts, batching):
    first, second = parts[0][:600], parts[0][600:900]

    own = set(first.column("id"))

    def run(corpus, steps, **options):
        """For each batch its rows, which tell its bucket, and its examples of `first`."""
        loader = gs.Loader(corpus, batching, [], epochs=None, threads=0, **options)
        batches = iter(pickle.loads(pickle.dumps(loader)))
        indices = [batch["index"][batch["valid"]] for batch in itertools.islice(batches, steps)]
        listed = [(len(some), own & set(corpus.column("id", some))) for some in indices]
        return listed, json.loads(json.dumps(batches.get_state()))

    epoch = gs.Loader(first, batching, []).steps_per_epoch
    before, state = run(first, epoch + epoch // 2)
    between, later_state = run(gs.Mix([second, first], [1, 1]), epoch // 4, start_state=state)
    after, _ = run(gs.Mix([first, second], [3, 1]), 2 * epoch, start_state=later_state)
    assert later_state["step"] == state["step"] + epoch // 4
    seen = set().union(*(ids for _, ids in before[epoch:]))
    in_next_pass = set()
    for bucket, ids in between + after:
        assert bucket not in in_next_pass or ids <= seen
        if ids & seen:
            in_next_pass.add(bucket)
        seen |= ids
    assert seen == own
    with refused("does not have that state's corpus"):
        run(gs.Mix([second]), 1, start_state=state)
    with refused("batching was", "start_step"):
        gs.Loader(gs.Mix([first, second]), gs.Fixed(3), [], start_state=state)


def test_with_other_batchings_such_a_corpus_begins_a_new_pass(parts):
    batches = iter(gs.Loader(parts[0], gs.Packed(40, 2), []))
    next(batches)
    with pytest.warns(UserWarning, match="begins a new pass"):
        mixed = iter(gs.Loader(gs.Mix(parts), gs.Packed(40, 2), [], start_state=batches.get_state()))
    assert next(mixed)["valid"].any() and mixed.get_state()["step"] == 2


def test_the_refusal_of_a_changed_mix_names_start_state(parts):
    state = iter(gs.Loader(gs.Mix(parts[:2]), gs.Fixed(4))).get_state()
    with refused("start_state"):
        iter(gs.Loader(gs.Mix(parts), gs.Fixed(4))).set_state(state)
    with refused("same seed"):
        gs.Loader(gs.Mix(parts), gs.Fixed(4), start_state=state, seed=1)


@pytest.mark.parametrize(
    "batching", [gs.Packed(40, 4), gs.Balanced(9, by="label"), gs.samplers.ESPnet("sorted", batch_size=5, shapes=4)]
)
def test_any_batching_follows_the_weights(parts, batching):
    mix = gs.Mix([parts[0][:300], parts[1][:50], parts[2]], [5, 3, 2])
    corpora, _ = drawn(gs.Loader(mix, batching, [], epochs=None, threads=0), 1500)
    np.testing.assert_allclose(np.bincount(corpora) / len(corpora), [0.5, 0.3, 0.2], rtol=0.03)
    check_guarantees(mix, batching, hosts=2, exactly_once=False)


def test_a_mix_has_token_buckets(here):
    rng = np.random.default_rng(0)
    examples = [
        {"audio": noise(RATE), "sample_rate": RATE, "text": "a" * rng.choice([3, 200], p=[0.9, 0.1])}
        for _ in range(300)
    ]
    mix = gs.Mix([written(examples[:100]), written(examples[100:])], [1, 1], order="shuffled")
    batches = check_guarantees(mix, gs.Buckets(10, shapes=2), [gs.Audio(), gs.Tokens()], exactly_once=False)
    assert {(batch["text"].shape[1], *set(batch["text_lengths"].tolist())) for batch in batches} == {(3, 3), (200, 200)}


def test_a_mix_can_be_split_and_cut_down_and_a_filter_may_empty_a_part(parts):
    mix = gs.Mix(parts[:2], [1, 3])
    train, valid = mix.split([0.9, 0.1])
    assert sorted(train.column("id") + valid.column("id")) == sorted(mix.column("id"))
    for view in (train, valid, mix.subset(examples=500)):
        np.testing.assert_allclose(shares(view, batching=gs.Fixed(8)), [0.25, 0.75], atol=1e-3)
    with pytest.warns(UserWarning, match="corpus 1 has no examples"):
        short = gs.Mix(parts, [1, 5, 3]).filter(max_duration=9)
    np.testing.assert_allclose(shares(short, batching=gs.Fixed(8)), [0.25, 0, 0.75], atol=1e-3)
