"""What `annotate` costs beyond loading: its speed with a function that does nothing, and its memory."""

import argparse
import shutil
import statistics
import time
from pathlib import Path

import numpy as np

import grainspeech as gs
from benchmarks.data import RATE, speech_like
from benchmarks.harness import own_process
from benchmarks.scale import peak_megabytes

BATCHING = gs.Buckets(200)
MEMORY_EXAMPLES = 50_000


def nothing(batch: dict) -> dict:
    """One number for each row, so that there is a column to store."""
    return {"samples": batch["audio_lengths"]}


def with_an_array(batch: dict) -> dict:
    return nothing(batch) | {"embedding": np.zeros((len(batch["index"]), 16), np.float32)}


def write_corpus(folder: Path, mean_seconds: float, hours: float) -> None:
    lengths = np.random.default_rng(0).uniform(2 / 3, 4 / 3, round(hours * 3600 / mean_seconds)) * mean_seconds * RATE
    source = speech_like(int(lengths.max()))
    gs.write_corpus(({"audio": source[: int(length)], "sample_rate": RATE} for length in lengths), folder)


def load(corpus: gs.Corpus, layer: Path) -> None:
    for batch in gs.Loader(corpus, BATCHING):
        nothing(batch)


def annotate(corpus: gs.Corpus, layer: Path) -> None:
    gs.annotate(corpus, nothing, BATCHING, output=layer, progress=False)


def race(folder: Path, copies: int, rounds: int) -> str:
    """One whole pass each, in turns, from making the plan to the finished layer."""
    corpus = gs.Corpus([folder] * copies)
    layer = folder.with_suffix(".layer")
    audio_seconds = sum(corpus.column("duration"))
    speeds = {load: [], annotate: []}
    for _ in range(rounds + 1):  # the first is a warm-up
        for work, found in speeds.items():
            started = time.perf_counter()
            work(corpus, layer)
            found.append(audio_seconds / (time.perf_counter() - started))
        shutil.rmtree(layer)
    loaded, annotated = (found[1:] for found in speeds.values())
    ratios = [ours / plain for ours, plain in zip(annotated, loaded, strict=True)]
    return (
        f"{audio_seconds / 3600:.0f} | {statistics.median(loaded):,.0f} | {statistics.median(annotated):,.0f} | "
        f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    )


def memory(folder: Path, examples: int, function) -> float:
    corpus = gs.Corpus([folder] * (examples // len(gs.Corpus(folder))))
    layer = folder.with_suffix(".layer")
    gs.annotate(corpus, function, BATCHING, output=layer, progress=False)
    shutil.rmtree(layer)
    return peak_megabytes()


def run(folder: Path, options: argparse.Namespace) -> None:
    print("\n| examples | hours | loader, audio s/s | `annotate` | ratio (min to max) |\n|---|--:|--:|--:|--:|")
    for title, seconds in {"12 s utterances": 12, "1 s clips": 1}.items():
        write_corpus(folder / str(seconds), seconds, options.hours)
        for copies in (1, 10):
            with own_process() as process:
                cells = process.submit(race, folder / str(seconds), copies, options.rounds).result()
            print(f"| {title} | {cells} |", flush=True)
    write_corpus(folder / "short", 0.36, 1)
    print(
        f"\n| stored | peak memory at {MEMORY_EXAMPLES:,} examples | at ten times as many | ratio |\n|---|--:|--:|--:|"
    )
    for title, function in {"a column": nothing, "a column and an array": with_an_array}.items():
        peaks = []
        for scale in (1, 10):
            with own_process() as process:
                peaks.append(process.submit(memory, folder / "short", scale * MEMORY_EXAMPLES, function).result())
        print(f"| {title} | {peaks[0]:,.0f} MB | {peaks[1]:,.0f} MB | {peaks[1] / peaks[0]:.2f} |", flush=True)
