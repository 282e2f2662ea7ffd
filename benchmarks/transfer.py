"""How much of the copy to a CUDA device hides behind a train step."""

import argparse
import itertools
import time
from collections.abc import Iterable
from pathlib import Path

import torch

import grainspeech as gs
from benchmarks.data import write_files
from grainspeech.torch import TorchLoader

STEPS = 100


def milliseconds(batches: Iterable[torch.Tensor]) -> float:
    weights = torch.ones(4096, 4096, device="cuda")
    for step, audio in enumerate(itertools.islice(batches, STEPS + 10)):
        if step == 10:
            torch.cuda.synchronize()
            started = time.perf_counter()
        (weights @ weights).sum() + audio.sum()
    torch.cuda.synchronize()
    return (time.perf_counter() - started) / STEPS * 1000


def run(folder: Path, options: argparse.Namespace) -> None:
    if not torch.cuda.is_available():
        print("\nThe transfer benchmark needs a CUDA device, and was skipped.")
        return
    corpus = gs.Corpus(gs.convert(write_files(folder / "files", 12, options.hours).manifest, folder / "corpus").output)
    loader = gs.Loader(corpus, gs.Buckets(600), steps_per_epoch=STEPS + 10)
    ways = {
        "already on the device": lambda: itertools.repeat(torch.from_numpy(loader.batches[0]["audio"]).cuda()),
        "TorchLoader(device='cuda')": lambda: (batch["audio"] for batch in TorchLoader(loader, "cuda")),
        "copied in the loop": lambda: (batch["audio"].cuda() for batch in TorchLoader(loader)),
    }
    times = [[milliseconds(make()) for make in ways.values()] for _ in range(options.rounds)]
    print("\n| batches | ms a step |\n|---|--:|")
    for name, found in zip(ways, torch.tensor(times).median(dim=0).values.tolist(), strict=True):
        print(f"| {name} | {found:.2f} |")
