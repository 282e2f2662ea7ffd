"""Real processes on loopback: train on two, kill one, and resume on one and on three."""

import os
import subprocess
import sys

import numpy as np
import pytest
from emulators import free_port

from helpers import ROOT, is_slow

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


def jax_lines(processes, *arguments):
    port = free_port()
    return [[ROOT / "tests/scripts/train_jax.py", rank, processes, port, *arguments] for rank in range(processes)]


def torch_lines(processes, *arguments):
    launcher = (
        f"-m torch.distributed.run --nproc-per-node {processes} --master-addr 127.0.0.1 --master-port {free_port()}"
    )
    return [[*launcher.split(), ROOT / "tests/scripts/train_torch.py", *arguments]]


def run(lines, **settings):
    """What the last process printed, by each line's first words."""
    environment = (
        os.environ | {"GLOO_SOCKET_IFNAME": "lo", "XLA_FLAGS": "--xla_force_host_platform_device_count=2"} | settings
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": environment}
    processes = [subprocess.Popen([sys.executable, *map(str, line)], **pipes) for line in lines]
    try:
        output, errors = processes[-1].communicate(timeout=200)
        assert (processes[-1].returncode != 0) == ("DIE_AT" in settings), errors[-3000:]
    finally:
        for process in processes:  # as a scheduler does with the survivors
            process.kill()
            process.communicate()
    words = [line.split() for line in output.splitlines() if line.startswith(("step", "weights", "counted"))]
    return {int(own[1]) if own[0] == "step" else own[0]: own[1 + (own[0] == "step") :] for own in words}


@pytest.mark.parametrize("lines", [jax_lines, torch_lines], ids=["jax", "torchrun"])
@is_slow
def test_a_killed_run_resumes_on_other_process_counts(clips, tmp_path, lines):
    unbroken = run(lines(2, clips.corpus, tmp_path))
    weights, steps = np.array(unbroken.pop("weights"), float), len(unbroken) - 1
    assert unbroken["counted"] == [str(sum(range(1, 61)))] and steps > 10 and weights.any()
    killed = run(lines(2, clips.corpus, tmp_path), DIE_AT="5")
    assert killed[4] == unbroken[4] and 6 not in killed
    for processes in (1, 3):
        resumed = run(lines(processes, clips.corpus, tmp_path))
        np.testing.assert_allclose(np.array(resumed.pop("weights"), float), weights, rtol=1e-4)
        assert resumed == {key: rows for key, rows in unbroken.items() if key not in (1, 2, 3)}
