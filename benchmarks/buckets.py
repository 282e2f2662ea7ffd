"""Training from an emulated bucket, through a proxy that adds 30 ms to each request and fails 2 % of them."""

import argparse
import os
import time
from pathlib import Path

import numpy as np

import grainspeech as gs
from benchmarks.data import RATE, write_files
from benchmarks.harness import own_process
from tests import emulators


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


def run(folder: Path, options: argparse.Namespace) -> None:
    files = write_files(folder / "files", 12, options.hours / 4)
    local = gs.convert(files.manifest, folder / "buckets/speech/corpus").output
    with emulators.fake_gcs(folder / "buckets") as url, emulators.Proxy(url) as proxy:
        os.environ.update(GRAINSPEECH_GS_ENDPOINT=proxy.url, GRAINSPEECH_ANONYMOUS="1")
        with own_process() as process:
            speed = process.submit(read, "gs://speech/corpus", local, options.seconds * options.rounds).result()
    print(
        f"\nFrom a bucket: {speed:,.0f} audio s/s, with {proxy.failures:,} failures in {len(proxy.paths):,} requests."
    )
