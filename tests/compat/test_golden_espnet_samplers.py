import pytest

from grainspeech.samplers import ESPnet, IterFactory, Listed
from helpers import golden_cases, refused, write

pytestmark = [pytest.mark.golden, pytest.mark.usefixtures("here")]


def shape_files(case):
    return [write(f"shape{number}", text) for number, text in enumerate(case["inputs"]["shape_files"])]


def in_epoch(sampler, epoch):
    sampler.set_epoch(epoch - 1)
    return list(sampler)


@golden_cases("espnet", "batch_samplers")
def test_batch_samplers(case):
    categories = case["inputs"].get("utt2category")

    def run():
        espnet = ESPnet(**case["params"], utt2category=categories and write("utt2category", categories))
        return espnet.batch_sampler(*shape_files(case), shuffle=False)

    expected = case["expected"].get("batches")
    if case.get("flaw") == "E1":  # the capped batch of the longest items goes, and is reported
        found = list(run())
        (gone,) = [batch for batch in expected if batch not in found]
        assert found == [batch for batch in expected if batch != gone] and sorted(run().dropped) == sorted(gone)
    elif case.get("flaw") == "E2":
        assert list(run()) == [["u0", "u2", "u4", "u3", "u1"]]
    elif expected is None:
        with refused():
            run()
    else:
        assert list(run()) == expected


@golden_cases("espnet", "iter_factory")
def test_iter_factory(case):
    batches, epochs, params = case["inputs"]["batches"], case["inputs"]["epochs"], case["params"]
    factory = IterFactory(range(1000), batches, **params, collate_fn=list)
    if "error" in case["expected"]:
        with refused("num_iters_per_epoch"):
            factory.build_iter(epochs[0])
        return
    expected = [batches] * len(epochs) if case.get("flaw") == "E3" else case["expected"]["batches_by_epoch"]
    assert [list(factory.build_iter(epoch)) for epoch in epochs] == expected
    listed = Listed(batches, **{key: params[key] for key in ("num_iters_per_epoch", "shuffle_within_batch")})
    sampler = listed.batch_sampler(seed=params["seed"], shuffle=params["shuffle"])
    assert all(in_epoch(sampler, epoch) == own for epoch, own in zip(epochs, expected, strict=True) if epoch)


@golden_cases("espnet", "pipeline")
def test_pipeline(case):
    params, factory = case["params"], dict(case["params"]["factory"])
    espnet = ESPnet(
        **params["sampler"], world_size=params["world_size"], num_iters_per_epoch=factory.pop("num_iters_per_epoch")
    )
    for rank, expected in enumerate(case["expected"]["batches_by_rank_and_epoch"]):
        sampler = espnet.batch_sampler(*shape_files(case), rank=rank, **factory)
        assert [in_epoch(sampler, epoch) for epoch in case["inputs"]["epochs"]] == expected
