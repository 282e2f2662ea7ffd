"""Front ends on a torch device other than the CPU."""

import numpy as np
import pytest
import torch
from scripts.front_ends import FRONT_ENDS
from torch.utils._python_dispatch import TorchDispatchMode

from helpers import noise


class Uploads(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.seen += [function for one in arguments if isinstance(one, torch.Tensor) and one.is_cpu and one.ndim]
        return function(*arguments, **options or {})


@pytest.mark.parametrize("name", FRONT_ENDS)
def test_a_second_call_in_torch_uploads_nothing_and_never_waits_for_the_device(name, monkeypatch):
    """A `meta` tensor has no values, so whatever would read one on the host fails."""
    given = torch.zeros(2, 8000, device="meta"), *torch.ones(2, 2, dtype=torch.int32, device="meta")
    FRONT_ENDS[name](*given)
    as_tensor, from_host = torch.as_tensor, []
    monkeypatch.setattr(
        torch, "as_tensor", lambda values, **options: from_host.append(values) or as_tensor(values, **options)
    )
    monkeypatch.delattr(torch, "tensor")
    with Uploads() as uploads:
        assert FRONT_ENDS[name](*given).is_meta
    assert not uploads.seen and all(isinstance(values, torch.Tensor) for values in from_host)


def test_autocast_costs_no_precision():
    given = noise((2, 8000)) / np.float32(32768), np.array([8000, 5000]), np.array([1, 2])
    with torch.autocast("cpu", torch.bfloat16):
        found = FRONT_ENDS["Fbank"](*map(torch.from_numpy, given))
    np.testing.assert_allclose(found, FRONT_ENDS["Fbank"](*given), atol=1e-3)


@pytest.mark.parametrize("name", FRONT_ENDS)
def test_a_front_end_is_one_graph(name):
    given = (
        np.ones((2, 2000), np.float32).cumsum(axis=1) % 7 / 7,
        np.array([2000, 1500], np.int32),
        np.arange(2, dtype=np.int32),
    )
    torch.compiler.reset()
    traced = torch.compile(FRONT_ENDS[name], fullgraph=True, backend="eager")(*map(torch.from_numpy, given))
    assert torch.equal(traced, FRONT_ENDS[name](*map(torch.from_numpy, given)))
