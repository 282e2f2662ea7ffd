"""Padded float32 batches of PCM beside other loaders: from memory, from a cold disk, and in a busy loop."""

import argparse
import contextlib
import functools
import importlib.util
import os
import random
import subprocess
import sys
import time
import timeit
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import grainspeech as gs
from benchmarks import peers
from benchmarks.data import RATE, Files, write_files
from benchmarks.harness import CORES, OURS, WORKER_COUNTS, Batches, Contender, grid, own_process, race

STEP_SECONDS = 0.02
_BACKLOG = 8  # batches that may have been made ahead
_LIMIT_BATCHES = 16  # for each thread between two reports


def make_loader(files: Files, epochs: int | None = None, corpus: str = "corpus"):
    return gs.Loader(gs.Corpus(files.folder / corpus), gs.Buckets(peers.BATCH_SECONDS), epochs=epochs)


def ours(files: Files, corpus: str = "corpus") -> Iterator[float]:
    for batch in make_loader(files, corpus=corpus):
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
    Contender("Hugging Face datasets, int16 reads", peers.hugging_face, _WORKERS),
    Contender("SPDL", peers.spdl, grid(threads=[1, CORES], decoder=["spdl", "soundfile"])),
]
# Their dependencies conflict with ours, so they race only where they were installed by hand.
_OPTIONAL = {
    "streaming": Contender(
        "Mosaic Streaming, int16 reads", peers.mosaic, grid(workers=WORKER_COUNTS, kind=["Streaming", "Local"])
    ),
    "litdata": Contender("litData, int16 reads", peers.litdata, _WORKERS),
}
CONTENDERS += [contender for module, contender in _OPTIONAL.items() if importlib.util.find_spec(module)]
TUNED = [own for own in CONTENDERS if f"{own.name}, int16 reads" not in (other.name for other in CONTENDERS)]


def cold_speed(files: Files, start: Batches, seconds: float) -> float:
    """Over at most a third of an epoch, so that nothing is read twice, after the page cache was emptied."""
    with contextlib.closing(start()) as batches:
        next(batches)
        for path in filter(Path.is_file, files.folder.rglob("*")):
            with open(path, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        for _ in range(_BACKLOG):
            next(batches)
        audio, started = 0.0, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < seconds and audio < sum(files.samples) / RATE / 3:
            audio += next(batches)
    return audio / elapsed


def waiting_share(start: Batches, seconds: float) -> float:
    """Of a loop whose step is pure Python, and so never gives the GIL away of its own accord."""
    with contextlib.closing(start()) as batches:
        for steps in (_BACKLOG, round(seconds / STEP_SECONDS)):  # the first are a warm-up
            waited, started = 0.0, time.perf_counter()
            for _ in range(steps):
                asked = time.perf_counter()
                next(batches)
                waited += (given := time.perf_counter()) - asked
                while time.perf_counter() - given < STEP_SECONDS:
                    pass
        return waited / (time.perf_counter() - started)


def prepare(files: Files, codec: str) -> Files:
    gs.convert(files.manifest, files.folder / "corpus", codec=codec)
    for write in (peers.write_tars, peers.write_records, peers.write_arrow):
        write(files)
    for module, write in {"streaming": peers.write_mosaic, "litdata": peers.write_litdata}.items():
        if importlib.util.find_spec(module):
            write(files)
    os.sync()
    return files


def start_up() -> str:
    def best(*arguments: str) -> float:
        return min(
            timeit.repeat(
                lambda: subprocess.run([sys.executable, *arguments], capture_output=True, check=True), number=1
            )
        )

    importing, helping = best("-c", "import grainspeech"), best("-m", "grainspeech", "--help")
    return f"`import grainspeech` took {importing:.2f} s, and `--help` {helping:.2f} s."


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
    run_race = functools.partial(race, seconds=options.seconds, rounds=options.rounds)
    for title, seconds in (("1 s clips", 1), ("12 s utterances", 12)):
        files = prepare(write_files(folder / f"{seconds}s", seconds, options.hours), "pcm")
        run_race(title, [*CONTENDERS, Contender("limit: read and convert only", limit, [{}])], files)
    with own_process() as process:
        print(f"\n{process.submit(memory_and_exit, files).result()} {start_up()}")
    run_race("A Python step of 20 ms", TUNED, files, measure=waiting_share, is_a_cost=True)
    run_race("A cold page cache", TUNED, files, measure=functools.partial(cold_speed, files))
