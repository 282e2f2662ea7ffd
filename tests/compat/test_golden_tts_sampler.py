import pytest

from grainspeech.samplers import VITS
from helpers import golden_cases

pytestmark = pytest.mark.golden


@golden_cases("tts", "bucket_sampler")
def test_bucket_sampler(case):
    params, lengths, expected = case["params"], case["inputs"]["lengths"], case["expected"]["batches_by_rank"]
    boundaries = list(params["boundaries"])
    vits = VITS(params["batch_size"], boundaries, world_size=params["world_size"])
    for rank, batches in enumerate(expected):
        sampler = vits.batch_sampler(lengths, rank=rank, shuffle=params["shuffle"])
        sampler.set_epoch(params["epoch"])
        assert list(sampler) == batches and len(sampler) == len(batches)
    assert sampler.dropped == [i for i, length in enumerate(lengths) if not boundaries[0] < length <= boundaries[-1]]
    assert boundaries == params["boundaries"]
