"""Two real processes on loopback, each of which reads only its own rows."""

import socket
import subprocess
import sys

import pytest

START = "import sys, grainspeech as gs\nrank, port = int(sys.argv[1]), sys.argv[2]\n"
LOADER = "loader = gs.Loader(gs.Corpus(sys.argv[3]), gs.Buckets(25))\n"
JAX = f"""{START}import jax
jax.distributed.initialize(f"127.0.0.1:{{port}}", 2, rank, cluster_detection_method="deactivate")
from grainspeech.jax import JaxLoader
{LOADER}total = jax.jit(lambda batch: ((batch["index"] + 1) * batch["valid"]).sum())
print(sum(int(total(batch)) for batch in JaxLoader(loader)))
"""
TORCH = f"""{START}import torch
torch.distributed.init_process_group("gloo", f"tcp://127.0.0.1:{{port}}", rank=rank, world_size=2)
from grainspeech.torch import TorchLoader
{LOADER}total = 0
for batch in TorchLoader(loader):
    own = ((batch["index"] + 1) * batch["valid"]).sum()
    torch.distributed.all_reduce(own)
    total += int(own)
print(total)
torch.distributed.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
@pytest.mark.parametrize("script", [JAX, TORCH], ids=["jax", "torch"])
def test_every_example_is_counted_once(clips, script, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    lines = [[sys.executable, "-c", script, str(rank), port, clips.corpus] for rank in range(2)]
    processes = [subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for line in lines]
    try:
        for process in processes:
            output, errors = process.communicate(timeout=180)
            assert output.split()[-1:] == [str(sum(range(1, 61)))] and "Exception ignored" not in errors, errors
    finally:
        for process in processes:
            process.kill()
