import numpy as np
import pytest

from grainspeech.batching.listing.lister import TorchShuffler
from grainspeech.samplers import FunASR
from helpers import golden_cases

pytestmark = pytest.mark.golden


@golden_cases("funasr", "randperm")
def test_randperm(case):
    shuffler = TorchShuffler(case["params"]["seed"])
    assert [shuffler.permutation(size).tolist() for size in case["inputs"]["sizes"]] == case["expected"]["permutations"]


@golden_cases("funasr", "sampler")
def test_sampler(case):
    params, lengths, expected = case["params"], case["inputs"], case["expected"]["batches_by_rank"]
    funasr = FunASR(
        params["batch_size"], params["batch_type"], drop_last=params["drop_last"], world_size=params["world_size"]
    )
    options = {"shuffle": params["shuffle"] and params["is_training"], "start_step": params["start_step"]}
    found = []
    for rank in range(params["world_size"]):
        sampler = funasr.batch_sampler(lengths["source_len"], lengths["target_len"], rank=rank, **options)
        sampler.set_epoch(params["epoch"])
        assert len(sampler) == len(list(sampler))
        found.append(list(sampler))
    listed = [batch for own in expected for batch in own if batch]
    if case.get("flaw") == "F1":
        assert sorted(found[0]) == sorted(listed) and (options["shuffle"] or found[0] == listed)
    elif case.get("flaw") == "F2":  # the last batch is full, so it stays
        kept = np.setdiff1d(range(len(lengths["source_len"])), np.concatenate(listed)).tolist()
        assert sorted(map(sorted, found[0])) == sorted(map(sorted, [*listed, kept])) and not sampler.dropped
    else:
        for ours, theirs in zip(found, expected, strict=True):
            assert all(
                one == other or (other is None and one in listed) for one, other in zip(ours, theirs, strict=True)
            )
        assert params["start_step"] or sampler.dropped == sorted(
            set(range(len(lengths["source_len"]))).difference(*listed)
        )
