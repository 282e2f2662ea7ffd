"""These need a GPU. `python -m benchmarks gpu` runs them, and with `--device cpu` runs the same code without one."""

import functools
import gc
import json
import os
import tracemalloc

import jax
import numpy as np
import pytest
import torch
from emulators import free_port
from scripts.front_ends import FRONT_ENDS

import grainspeech as gs
from grainspeech.jax import JaxLoader
from grainspeech.torch import TorchLoader
from helpers import ROOT, assert_same_batches, noise, run_python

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


def reserved_bytes():
    """What torch holds on the device. On the CPU that is what Python and numpy hold."""
    gc.collect()
    return torch.cuda.memory_reserved() if DEVICE == "cuda" else tracemalloc.get_traced_memory()[0]


@needs_torch
def test_reserved_memory_stays_flat_over_epochs_and_evaluations(corpus, request):
    tracemalloc.start()
    request.addfinalizer(tracemalloc.stop)
    fields, batch_bytes = [gs.Audio(seconds=6)], 30 * 6 * 8000 * 4
    training = TorchLoader(gs.Loader(corpus, gs.Fixed(30), fields, threads=1, prefetch=1), DEVICE)
    evaluation = gs.Loader(corpus, gs.Fixed(30), fields, shuffle=False, threads=0)
    reserved = []
    for epochs in (3, 20):
        for _ in range(epochs):
            loops = training, TorchLoader(evaluation, DEVICE)
            assert sum(int(batch["valid"].sum()) for batches in loops for batch in batches) == 120
        reserved.append(reserved_bytes())
    # Keeping even one batch from each loop would add forty. A few come and go with the timing of the threads.
    assert reserved[1] - reserved[0] < 8 * batch_bytes


@needs_torch
@pytest.mark.parametrize("name", FRONT_ENDS)
def test_torch_compiles_each_front_end_as_one_graph(name):
    torch.compiler.reset()
    backend = "inductor" if DEVICE == "cuda" else "aot_eager"  # for a CPU, Inductor's C++ takes minutes to build
    compiled = torch.compile(FRONT_ENDS[name], fullgraph=True, backend=backend)
    found = compiled(*(torch.from_numpy(values).to(DEVICE) for values in GIVEN))
    np.testing.assert_allclose(found.cpu(), FRONT_ENDS[name](*GIVEN), atol=2e-3)


@needs_torch
def test_ranks_share_out_several_epochs_and_gather_them(clips):
    """Over NCCL with a rank for each GPU, or over gloo with two ranks."""
    ranks = torch.cuda.device_count() if DEVICE == "cuda" else 2
    launch = [
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={ranks}",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    printed = run_python(*launch, ROOT / "tests/scripts/gather_ranks.py", clips.corpus, DEVICE)
    assert json.loads(printed.splitlines()[-1]) == [list(map(len, clips.signals))] * 3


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
