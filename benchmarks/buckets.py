"""Training from an emulated bucket, through a proxy that adds 30 ms to each request and fails 2 % of them."""

import argparse
import collections
import os
import time
from pathlib import Path

import numpy as np

import grainspeech as gs
from benchmarks.data import RATE, write_files
from benchmarks.harness import own_process
from benchmarks.index_only import write_index_only
from tests import emulators

LARGE_EXAMPLES, LARGE_SHARDS = 10_000_000, 2000
STEPS, ROWS = 300, 32


def read(url: str, local: Path, seconds: float) -> float:
    def make(path: str | Path) -> gs.Loader:
        return gs.Loader(gs.Corpus(path), gs.Buckets(200), epochs=None)

    expected, batches, audio, started = make(local).batches, iter(make(url)), 0, time.perf_counter()
    for step, batch in enumerate(batches):
        if not np.array_equal(batch["audio"], expected[step]["audio"]):
            raise ValueError(f"Step {step} differs from the disk's.")
        audio += int(batch["audio_lengths"][batch["valid"]].sum())
        if (elapsed := time.perf_counter() - started) > seconds:
            break
    return audio / RATE / elapsed


def read_large(url: str) -> float:
    """Seconds to the first batch. The epoch is cut short, so that nothing is read ahead of the last step."""
    make, started = gs.Loader, time.perf_counter()
    batches = iter(make(gs.Corpus(url), gs.Fixed(ROWS), steps_per_epoch=STEPS))
    next(batches)
    first = time.perf_counter() - started
    collections.deque(batches, 0)
    return first


def throughput(folder: Path, options: argparse.Namespace) -> None:
    corpora = {}
    for seconds in (12, 1):
        files = write_files(folder / f"{seconds}s", seconds, options.hours / 8, options.speech)
        for codec in ("pcm", "fastflac"):
            output = folder / f"small/speech/{seconds}-{codec}"
            corpora[seconds, codec] = gs.convert(files.manifest, output, codec=codec).output
    print("\n| examples | codec | audio s/s | requests | of them failed |\n|---|---|--:|--:|--:|")
    with emulators.fake_gcs(folder / "small") as url:
        for (seconds, codec), local in corpora.items():
            with emulators.Proxy(url) as proxy, own_process() as process:
                os.environ["GRAINSPEECH_GS_ENDPOINT"] = proxy.url
                limit = options.seconds * options.rounds * 2
                speed = process.submit(read, f"gs://speech/{local.name}", local, limit).result()
            print(f"| {seconds} s | {codec} | {speed:,.0f} | {len(proxy.paths):,} | {proxy.failures:,} |", flush=True)


def requests_at_scale(folder: Path, options: argparse.Namespace) -> None:
    count = round(LARGE_EXAMPLES * min(options.hours / 4, 1))
    samples = np.random.default_rng(0).integers(RATE, 2 * RATE, count, np.int32)
    write_index_only(folder / "large/speech/corpus", samples, LARGE_SHARDS, own_blocks=True)
    with emulators.fake_gcs(folder / "large") as url, emulators.Proxy(url) as proxy, own_process() as process:
        os.environ["GRAINSPEECH_GS_ENDPOINT"] = proxy.url
        first = process.submit(read_large, "gs://speech/corpus").result()
    kinds = collections.Counter(
        next((kind for kind in ("blocks", "npy") if kind in path), "other") for path in proxy.paths
    )
    rows = STEPS * ROWS
    print(
        f"\nOf {count:,} examples, the first {rows:,} took {len(proxy.paths) / rows:.2f} requests each, with retries: "
        f"{kinds['other'] / rows:.2f} for audio, {kinds['blocks'] / rows:.2f} for the table of blocks, and "
        f"{kinds['npy']:,} in all for the tables that are kept. The first batch came after {first:.1f} s."
    )


def run(folder: Path, options: argparse.Namespace) -> None:
    os.environ["GRAINSPEECH_ANONYMOUS"] = "1"
    throughput(folder, options)
    requests_at_scale(folder, options)
