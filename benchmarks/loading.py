"""PCM audio to padded float32 batches, beside four other loaders."""

import argparse
import os
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import grainspeech as gs
from benchmarks import peers
from benchmarks.data import RATE, Files, write_files
from benchmarks.harness import CORES, OURS, WORKER_COUNTS, Contender, grid, own_process, race

_LIMIT_BATCHES = 16  # for each thread between two reports


def make_loader(files: Files, epochs: int | None = None):
    return gs.Loader(gs.Corpus(files.folder / "corpus"), gs.Buckets(peers.BATCH_SECONDS), epochs=epochs)


def ours(files: Files) -> Iterator[float]:
    for batch in make_loader(files):
        yield int(batch["audio_lengths"][batch["valid"]].sum()) / RATE


def limit(files: Files) -> Iterator[float]:
    """Not a loader: on every core, a raw read into a reused buffer and its conversion to float32."""
    shards = [os.open(path, os.O_RDONLY) for path in (files.folder / "corpus").glob("*.array_record")]
    samples = int(np.mean(files.samples))
    rows = peers.BATCH_SECONDS * RATE // samples
    tile_rows = max(1, 2**19 // samples)

    def fill(buffers: tuple[np.ndarray, np.ndarray]) -> float:
        tile, audio = buffers
        for _ in range(_LIMIT_BATCHES):
            for first in range(0, rows, tile_rows):
                shard = random.choice(shards)
                os.preadv(shard, [tile], random.randrange(max(1, os.fstat(shard).st_size - tile.nbytes)))
                part = audio[first : first + tile_rows]
                np.multiply(tile[: len(part)], np.float32(1 / 32768), out=part)
        return _LIMIT_BATCHES * audio.size / RATE

    buffers = [(np.zeros((tile_rows, samples), np.int16), np.zeros((rows, samples), np.float32)) for _ in range(CORES)]
    with ThreadPoolExecutor(CORES) as pool:
        while True:
            yield sum(pool.map(fill, buffers))


_WORKERS = grid(workers=WORKER_COUNTS)
CONTENDERS = [
    Contender(OURS, ours, [{}]),
    *peers.variants("torch DataLoader", peers.torch_dataloader, _WORKERS),
    Contender("Lhotse", peers.lhotse, grid(workers=WORKER_COUNTS, sampler=["DynamicBucketing", "Bucketing"])),
    *peers.variants("WebDataset", peers.webdataset, _WORKERS),
    *peers.variants(
        "Grain per example",
        peers.grain_per_example,
        [*grid(threads=[0, CORES], processes=[0]), {"threads": 0, "processes": CORES}],
    ),
    Contender("limit: read and convert only", limit, [{}]),
]


def memory_and_exit(files: Files) -> str:
    loader = make_loader(files, epochs=10)
    peaks = [0.0] * 10
    for step, _ in enumerate(loader):
        epoch = step // loader.steps_per_epoch
        peaks[epoch] = max(peaks[epoch], psutil.Process().memory_info().rss / 1e6)
    for _ in loader:
        started = time.perf_counter()
        break
    waited = (time.perf_counter() - started) * 1000
    return (
        f"Peak resident MB in each epoch: {' '.join(f'{peak:.0f}' for peak in peaks)}. A `break` took {waited:.1f} ms."
    )


def run(folder: Path, options: argparse.Namespace) -> None:
    for title, seconds in (("12 s utterances", 12), ("1 s clips", 1)):
        files = write_files(folder / f"{seconds}s", seconds, options.hours)
        gs.convert(files.manifest, files.folder / "corpus")
        peers.write_tars(files)
        peers.write_records(files)
        race(title, CONTENDERS, files, options.seconds, options.rounds)
        with own_process() as process:
            print(f"\n{process.submit(memory_and_exit, files).result()}")
