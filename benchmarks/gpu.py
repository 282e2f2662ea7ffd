"""Every GPU test, and for torch and JAX: feature error, transfer rate, and the share of a step spent waiting."""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import grainspeech as gs
from benchmarks.data import write_files
from benchmarks.harness import own_process

WARM_UP, STEPS = 10, 100
FRONT_ENDS = [gs.features.Fbank(), gs.features.NemoLogMel(dither=0), gs.features.WhisperLogMel()]


class Framework(NamedTuple):
    name: str
    adapt: Callable[[gs.Loader], Iterable[Any]]
    put: Callable[[np.ndarray], Any]
    get: Callable[[Any], np.ndarray]  # waits for the device
    compile: Callable[[Any], Any]


def with_torch(device: str) -> Framework | None:
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        return None
    return Framework(
        f"torch {torch.__version__} on {torch.cuda.get_device_name() if device == 'cuda' else device}",
        lambda loader: gs.torch.TorchLoader(loader, device),
        lambda values: torch.from_numpy(values).to(device),
        lambda tensor: tensor.cpu().numpy(),
        lambda function: function,
    )


def with_jax(device: str) -> Framework | None:
    import jax

    first = jax.devices()[0]
    if device == "cuda" and first.platform != "gpu":
        return None
    return Framework(
        f"JAX {jax.__version__} on {first.device_kind}",
        lambda loader: gs.jax.JaxLoader(loader, jax.device_put(0, first).sharding),
        jax.device_put,
        np.asarray,
        jax.jit,
    )


def seconds_a_step(framework: Framework, step: Callable[[Any], Any], audios: Iterable[Any]) -> float:
    for number, audio in enumerate(itertools.islice(audios, WARM_UP + STEPS), 1):
        result = step(audio)
        if number == WARM_UP:
            framework.get(result)
            started = time.perf_counter()
    framework.get(result)
    return (time.perf_counter() - started) / STEPS


def measure(make: Callable[[str], Framework | None], folder: Path, options: argparse.Namespace) -> str | None:
    if (framework := make(options.device)) is None:
        return None
    loader = gs.Loader(gs.Corpus(folder), gs.Buckets(600, shapes=1), steps_per_epoch=WARM_UP + STEPS)
    batch, lines = loader.batches[0], [f"\n{framework.name}\n\n| what | measured |\n|---|--:|"]
    for front_end in FRONT_ENDS:
        given = batch["audio"][:4], batch["audio_lengths"][:4]
        found = framework.get(framework.compile(front_end.__call__)(*map(framework.put, given))[0])
        lines.append(
            f"| largest error of {type(front_end).__name__} | {np.abs(found - front_end(*given)[0]).max():.1e} |"
        )

    weights = framework.put(np.ones((4096 if options.device == "cuda" else 512,) * 2, np.float32))
    product = framework.compile(
        lambda weights, audio: ((weights + audio[0, 0]) @ weights @ weights).sum() + audio.sum()
    )
    ways = {
        "already on the device": lambda: itertools.repeat(framework.put(batch["audio"])),
        "from the adapter": lambda: (made["audio"] for made in framework.adapt(loader)),
        "copied in the loop": lambda: (framework.put(made["audio"]) for made in loader),
    }
    rounds = [
        [seconds_a_step(framework, lambda audio: product(weights, audio), start()) for start in ways.values()]
        for _ in range(options.rounds)
    ]
    times = np.median(rounds, axis=0)
    for name, seconds in zip(ways, times, strict=True):
        lines.append(f"| a step with batches {name} | {seconds * 1000:.2f} ms, {1 - times[0] / seconds:.1%} waiting |")
    idle = [seconds_a_step(framework, lambda audio: audio, ways["from the adapter"]()) for _ in range(options.rounds)]
    rate = batch["audio"].nbytes / statistics.median(idle) / 1e9
    return "\n".join([*lines, f"| read and transferred, with no step | {rate:.2f} GB/s |"])


def run(folder: Path, options: argparse.Namespace) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX would leave torch no memory
    gs.convert(write_files(folder / "files", 12, min(options.hours, 1)).manifest, folder / "corpus")
    reports = []
    for make in (with_torch, with_jax):
        with own_process() as process:
            reports.append(process.submit(measure, make, folder / "corpus", options).result())
        print(reports[-1] or f"\nSkipped {make.__name__.replace('_', ' ')}, which sees no GPU.", flush=True)
    if any(reports):
        settings = {"GRAINSPEECH_DEVICE": options.device, "JAX_PLATFORMS": "" if options.device == "cuda" else "cpu"}
        tests = Path(__file__).parents[1] / "tests/test_gpu.py"
        subprocess.run([sys.executable, "-m", "pytest", "-q", "-rs", tests], env=os.environ | settings, check=True)
