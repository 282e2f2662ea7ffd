"""The listing samplers in a loader, and the further options of Buckets and Fixed."""

import dataclasses
import itertools
import pickle
import random

import numpy as np
import pytest
import torch

import grainspeech as gs
from grainspeech.jax import JaxLoader
from grainspeech.samplers import VITS, ESPnet, FunASR, IterFactory, Listed, Sampler
from grainspeech.torch import TorchLoader
from helpers import RATE, assert_same_batches, check_guarantees, command, noise, refused, write, written


@dataclasses.dataclass(frozen=True)
class Ragged(Sampler):
    """Epochs of different lengths."""

    most: int = 7

    def batches(self, lengths, epoch, seed, shuffle):
        order = np.random.RandomState(seed + epoch).permutation(len(lengths))
        return np.array_split(order, -(-len(order) // self.most) + epoch % 3)


def lengths_for(sampler, corpus):
    samples = np.array(corpus.column("num_samples"))
    return {FunASR: [samples * 2 // 160], VITS: [samples // 256], Listed: []}.get(type(sampler), [samples])


SAMPLERS = [
    FunASR(1500, "length"),
    VITS(3, [0, 50, 120, 200]),
    ESPnet("numel", batch_bins=150_000),
    ESPnet("folded", batch_size=14, fold_lengths=[20_000], shuffle_within_batch=True),
    Listed(np.array_split(np.arange(60), 9)),
    Ragged(),
]


@pytest.mark.parametrize("shapes", [None, 3])
@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("sampler", SAMPLERS, ids=lambda sampler: type(sampler).__name__)
def test_each_rank_loads_its_batch_sampler_s_batches_and_each_example_is_valid_once(corpus, sampler, ranks, shapes):
    sampler, valid = dataclasses.replace(sampler, world_size=ranks, shapes=shapes), [[], [], []]
    for rank in range(ranks):
        loader = gs.Loader(corpus, sampler, shard=(rank, ranks), seed=4)
        plain, batches = sampler.batch_sampler(*lengths_for(sampler, corpus), rank=rank, seed=4), TorchLoader(loader)
        specs = [spec["audio"].shape for spec in loader.specs()] if shapes else None
        for epoch in range(3):
            plain.set_epoch(epoch)
            assert len(plain) == len(batches)
            for batch, expected in zip(batches, plain, strict=True):
                valid[epoch] += batch["index"][batch["valid"]].tolist()
                if batch["valid"].any():
                    assert batch["index"][: len(expected) if shapes else None].tolist() == expected
                assert (
                    batch["audio"].shape in specs if shapes else batch["audio"].shape[1] == batch["audio_lengths"].max()
                )
        assert not shapes or len(specs) <= shapes
    assert all(sorted(own) == list(range(60)) for own in valid)


@pytest.mark.parametrize("sampler", SAMPLERS[:3], ids=lambda sampler: type(sampler).__name__)
def test_static_samplers_keep_the_guarantees_on_any_host_count(corpus, sampler):
    sampler = dataclasses.replace(sampler, world_size=2, shapes=4)
    check_guarantees(corpus, sampler, [gs.Audio(transforms=[gs.transforms.Gain()]), gs.Tokens("speaker")])
    loader = gs.Loader(corpus, sampler)
    assert sum(int(batch["valid"].sum()) for batch in JaxLoader(loader)) == 60
    assert_same_batches(pickle.loads(pickle.dumps(loader)), loader)
    with refused("needs static shapes", "shapes="):
        JaxLoader(gs.Loader(corpus, dataclasses.replace(sampler, shapes=None)))


def test_epochs_that_differ_resume_without_listing_the_earlier_ones(corpus, monkeypatch):
    loader = gs.Loader(corpus, Ragged(), [], epochs=None, start_epoch=500, start_step=3, threads=0)
    first = iter(loader)
    state, listed, batches = first.get_state(), [], Ragged.batches
    second = iter(gs.Loader(corpus, Ragged(), [], epochs=None, threads=0))
    monkeypatch.setattr(Ragged, "batches", lambda *arguments: listed.append(arguments[2]) or batches(*arguments))
    second.set_state(state)
    assert_same_batches(itertools.islice(second, 15), itertools.islice(first, 15))
    assert set(listed) == {500, 501} and len(gs.Loader(corpus, Ragged(), epochs=3)) == 9 + 10 + 11


def test_what_a_sampler_drops_is_reported(clips, corpus, here):
    long = [index for index, signal in enumerate(clips.signals) if len(signal) // 80 / 2 > 200]
    with pytest.warns(UserWarning, match=f"leaves out {len(long)} of 60"):
        loader = gs.Loader(corpus, FunASR(900, "length", max_token_length=200, length_scale_source=2))
    assert loader.dropped == long and not {i for batch in loader for i in batch["index"]} & set(long)
    write("c.yaml", "batching: {vits: {batch_size: 4, boundaries: [0, 60, 125], shapes: 2}}")
    with pytest.warns(UserWarning):
        report = command("plan", "c.yaml", "--corpus", clips.corpus, "--json")
        assert "Left out" in command("plan", "c.yaml", "--corpus", clips.corpus)
    assert report["dropped"] == [example["id"] for example in corpus if example["num_samples"] // 256 > 125]


def test_a_corpus_supplies_funasr_s_and_espnet_s_lengths(here):
    texts = ["one two three", "广州市", "a b", "hello", "x y z w"] * 4
    corpus = written(
        {
            "id": f"u{i}",
            "audio": noise(800 + 331 * (i * 7 % 20)),
            "sample_rate": RATE,
            "text": text,
            "mel": np.ones((5 + i % 7, 3)),
            "kind": i % 2,
        }
        for i, text in enumerate(texts)
    )

    def load(sampler, view=corpus):
        return [batch["index"].tolist() for batch in gs.Loader(view, sampler, [gs.Tokens()])]

    frames = np.array(corpus.column("num_samples")) // 80
    assert load(FunASR(200)) == list(FunASR(200).batch_sampler(frames, [3, 3, 2, 5, 4] * 4))
    shapes = [(5 + i % 7, 3) for i in range(20)]
    espnet = ESPnet("numel", batch_bins=90, lengths=["mel", "text"])
    assert load(espnet) == list(espnet.batch_sampler(shapes, list(map(len, texts))))
    path = write("speech_shape", "".join(f"u{i} {shapes[i][0]},3\r\n\r\n" for i in reversed(range(20))))
    espnet = ESPnet("folded", batch_size=6, fold_lengths=[8], lengths=[path], utt2category="kind")
    table = dataclasses.replace(
        espnet, utt2category=write("utt2category", "".join(f"u{i} {i % 2}\n" for i in range(20)))
    )
    assert [corpus.column("id", batch) for batch in load(espnet)] == list(table.batch_sampler(path))
    assert sorted(itertools.chain(*load(espnet, corpus.subset(examples=9)))) == list(range(9))
    assert sorted(load(Listed([["u3", "u1"], [0], list(range(20))]))) == [[0], list(range(20)), [3, 1]]
    for sampler, message in [
        (Listed([[0], [20]]), "batch 1 has index 20"),
        (Listed([["v"]]), "no example 'v'"),
        (ESPnet("sorted", batch_size=2, lengths=["mell"]), "'mel'"),
    ]:
        with refused(message):
            load(sampler)


def test_start_step_skips_only_in_the_resumed_epoch():
    state = random.getstate()
    sampler = FunASR(4, "example", world_size=2).batch_sampler(range(1, 34), rank=1, start_step=3, shuffle=False)
    sampler.set_epoch(7)
    assert len(list(torch.utils.data.DataLoader(range(33), batch_sampler=sampler))) == 2
    sampler.set_epoch(8)
    assert len(sampler) == 5 and random.getstate() == state


class Noisy:
    def __getitem__(self, key):
        return key, random.random(), float(np.random.rand())


@pytest.mark.filterwarnings("ignore:.*(fork|pin_memory)")
def test_the_factory_s_randomness_depends_on_the_epoch_and_the_item_alone():
    def run(epoch, **options):
        return list(IterFactory(Noisy(), [["a", "b"], ["c"]], collate_fn=list, **options).build_iter(epoch))

    state = np.random.get_state()[1].tolist()
    assert run(1) == run(1, num_workers=2) != run(2) and np.random.get_state()[1].tolist() == state
    assert IterFactory(Noisy(), [["a"]], pin_memory=True).build_iter(1).pin_memory


@pytest.mark.parametrize("steps", [3, 20])
def test_fixed_length_epochs_cut_the_same_run_of_batches(corpus, steps):
    whole = list(gs.Loader(corpus, gs.Buckets(30), epochs=8))
    loader = gs.Loader(corpus, gs.Buckets(30), epochs=3, steps_per_epoch=steps)
    assert (loader.steps_per_epoch, len(loader)) == (steps, 3 * steps)
    assert_same_batches(loader, whole[: 3 * steps])
    batches = TorchLoader(loader)
    batches.set_epoch(2)
    assert_same_batches(batches, whole[2 * steps : 3 * steps])


@pytest.mark.parametrize("make", [lambda **sort: gs.Buckets(20, **sort), lambda **sort: gs.Fixed(7, **sort)])
def test_sorted_orders(corpus, make):
    def epochs(**sort):
        batches = check_guarantees(corpus, make(**sort))
        return np.concatenate([batch["audio_lengths"][batch["valid"]] for batch in batches]).reshape(2, -1).tolist()

    ascending = sorted(corpus.column("num_samples"))
    assert epochs(sort="descending") == [ascending[::-1]] * 2
    first, second = epochs(sort="ascending", sort_epochs=1)
    assert first == ascending != second


def test_quadratic_costs_and_rows_by_hand(corpus):
    for batch in check_guarantees(corpus, gs.Buckets(40, quadratic=3)):
        rows, seconds = len(batch["audio"]), batch["audio"].shape[1] / RATE
        assert rows * (seconds + seconds**2 / 3) <= 40.001
    for batch in check_guarantees(corpus, gs.Buckets(edges=[0.01, 2, 4.5, 6], rows=[99, 9, 5, 2])):
        (bucket,) = set(np.searchsorted([2, 4.5, 6], batch["audio_lengths"] / RATE))
        assert len(batch["audio"]) == [9, 5, 2][bucket]
    assert [len(spec["audio"]) for spec in gs.Loader(corpus, gs.Buckets(rows=[8, 3])).specs()] == [8, 3]
    for options, message in [
        ({"seconds": 12, "quadratic": 3}, "Raise seconds to 18"),
        ({"edges": [2], "rows": [4]}, "Add an edge"),
    ]:
        with refused(message):
            gs.Loader(corpus, gs.Buckets(**options))


def test_a_wrong_claim_of_equal_epochs_is_an_error(corpus, monkeypatch):
    monkeypatch.setattr(Ragged, "equal_epochs", True)
    with refused("equal_epochs", "epoch 1"):
        list(gs.Loader(corpus, Ragged(), [], epochs=2))


@pytest.mark.parametrize("ranks", [None, 2])
def test_sequence_idx_counts_in_the_global_batch_without_shapes(corpus, ranks):
    sampler = Listed([[0, 1, 2], [3, 4, 5, 6, 7], list(range(8, 34)), list(range(34, 60))], world_size=ranks)
    whole, *hosts = (
        gs.Loader(corpus, sampler, [gs.Audio(), gs.Intervals()], shard=shard) for shard in ((0, 1), (0, 2), (1, 2))
    )
    for batch, *slices in zip(whole, *hosts, strict=True):
        for part in slices:
            assert batch["index"][part["sequence_idx"][:, 0]].tolist() == part["index"].tolist()
