"""What a torch user waits for, and holds, before the first batch; each stage in turn, in fresh processes."""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

import grainspeech as gs
from benchmarks.data import write_files

STAGES = {
    "`import torch`": "import torch",
    "`import grain`, which imports JAX": "import grain; grain.MapDataset",
    "our imports": "import grainspeech as gs; from grainspeech.torch import TorchLoader; gs.Loader, gs.Corpus",
    "the first batch": "next(iter(TorchLoader(gs.Loader(gs.Corpus(sys.argv[1]), gs.Buckets(200)))))",
}
PROGRAM = f"""
import json, psutil, sys, time
for code in {list(STAGES.values())}:
    started, held = time.perf_counter(), psutil.Process().memory_info().rss
    exec(code)
    print(json.dumps([time.perf_counter() - started, (psutil.Process().memory_info().rss - held) / 1e6]))
"""


def run(folder: Path, options: argparse.Namespace) -> None:
    corpus = gs.convert(write_files(folder / "files", 12, options.hours / 8).manifest, folder / "corpus").output
    line = [sys.executable, "-c", PROGRAM, corpus]
    rounds = [subprocess.check_output(line, text=True).splitlines() for _ in range(options.rounds)]
    print("\n| stage | s | MB |\n|---|--:|--:|")
    for stage, results in zip(STAGES, zip(*rounds, strict=True), strict=True):
        seconds, megabytes = map(statistics.median, zip(*map(json.loads, results), strict=True))
        print(f"| {stage} | {seconds:.2f} | {megabytes:.0f} |")
