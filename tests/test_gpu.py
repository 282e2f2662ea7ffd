"""These need a GPU. `python -m benchmarks gpu` runs them, and with `--device cpu` runs the same code without one."""

import functools
import os

import jax
import numpy as np
import pytest
import torch
from scripts.front_ends import FRONT_ENDS

import grainspeech as gs
from grainspeech.jax import JaxLoader
from grainspeech.torch import TorchLoader
from helpers import assert_same_batches, noise

DEVICE = os.environ.get("GRAINSPEECH_DEVICE", "cuda")
needs_torch = pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="torch sees no GPU")
needs_jax = pytest.mark.skipif(DEVICE == "cuda" and jax.default_backend() != "gpu", reason="JAX sees no GPU")
GIVEN = (
    noise((4, 16000)) / np.float32(32768),
    np.array([16000, 9000, 5000, 12000], np.int32),
    np.arange(4, dtype=np.int32),
)


@pytest.fixture(params=[gs.Buckets(30), gs.Packed(20, 4)], ids=["buckets", "packed"])
def loader(corpus, request):
    return gs.Loader(corpus, request.param, [gs.Audio(), gs.Label(), gs.Features(gs.features.Fbank())])


@needs_torch
def test_torch_batches_stay_right_while_the_device_is_busy(loader):
    copies, busy = [], torch.ones((2048 if DEVICE == "cuda" else 8,) * 2, device=DEVICE)
    for batch in TorchLoader(loader, DEVICE):
        for _ in range(20):
            busy @ busy
        assert batch["audio"].device.type == DEVICE
        copies.append({key: tensor.clone() for key, tensor in batch.items()})
    assert_same_batches([{key: tensor.cpu() for key, tensor in batch.items()} for batch in copies], loader)


@needs_jax
def test_jax_batches_are_the_host_s(loader):
    assert_same_batches(list(JaxLoader(loader, jax.sharding.SingleDeviceSharding(jax.devices()[0]))), loader)


@needs_torch
@pytest.mark.parametrize("name", FRONT_ENDS)
def test_torch_features_are_the_host_s_even_with_tf32(name, request):
    request.addfinalizer(functools.partial(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()))
    torch.set_float32_matmul_precision("high")
    found = FRONT_ENDS[name](*(torch.from_numpy(values).to(DEVICE) for values in GIVEN))
    np.testing.assert_allclose(found.cpu(), FRONT_ENDS[name](*GIVEN), atol=2e-3)


@needs_jax
@pytest.mark.parametrize("name", FRONT_ENDS)
def test_jax_features_are_the_host_s(name):
    np.testing.assert_allclose(jax.jit(FRONT_ENDS[name])(*GIVEN), FRONT_ENDS[name](*GIVEN), atol=2e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU")
def test_a_graph_is_captured_while_batches_are_read_ahead(corpus):
    loader = gs.Loader(corpus.crop(0.05), gs.Fixed(4))
    batches, graph = iter(TorchLoader(loader, "cuda")), torch.cuda.CUDAGraph()
    audio = next(batches)["audio"].clone()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        doubled = audio * 2
    for step, batch in enumerate(batches, 1):
        audio.copy_(batch["audio"])
        graph.replay()
        np.testing.assert_array_equal(doubled.cpu(), 2 * loader.batches[step]["audio"])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU")
def test_the_largest_buckets_stop_at_the_device_s_memory(corpus):
    row = torch.cuda.get_device_properties(0).total_memory // 20
    batches = TorchLoader(gs.Loader(corpus, gs.Fixed(1)), "cuda")
    found = batches.largest_buckets(lambda batch: batch["valid"].new_empty(len(batch["valid"]) * row), memory_share=0.5)
    assert found.rows == (9,)
