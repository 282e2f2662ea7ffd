"""This code against a git revision, such as a release, on the same corpora and in turns."""

import argparse
import functools
import io
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import grainspeech as gs
from benchmarks.data import RATE, write_files
from benchmarks.harness import warm_speed

ROOT = Path(__file__).parents[1]
SHARDS = 10_000


def _batches(make: Callable[[], tuple], key: str = "audio_lengths", **options) -> Iterator[float]:
    for batch in gs.Loader(*make(), epochs=None, **options):
        yield int(batch[key][batch["valid"]].sum()) / (RATE if key == "audio_lengths" else 100)


def speed(make: Callable[[], tuple], seconds: float, **options) -> float:
    return warm_speed(functools.partial(_batches, make, **options), seconds)


def first_batch(seconds: float, with_labels: bool) -> float:
    make = gs.Loader  # imported before the clock starts
    started = time.perf_counter()
    corpus = gs.Corpus("index").filter(min_duration=1.5, max_duration=20) if with_labels else gs.Corpus("index")
    next(iter(make(corpus, gs.Buckets(200), [gs.Audio(), *[gs.Label()] * with_labels])))
    return time.perf_counter() - started


def frames() -> tuple:
    return gs.Corpus("long").windows(0.31, 0.01, centered=True), gs.Fixed(1024)


def augmented() -> tuple:
    steps = [gs.transforms.Speed(), gs.transforms.Noise("long", snr=(10, 20))]
    return gs.Corpus("long"), gs.Buckets(200), [gs.Audio(transforms=steps)]


# Titles that end in ", s" are times, and the rest audio seconds a second.
CASES: dict[str, Callable[[float], float]] = {
    "12 s utterances": functools.partial(speed, lambda: (gs.Corpus("long"), gs.Buckets(200))),
    "1 s clips": functools.partial(speed, lambda: (gs.Corpus("short"), gs.Buckets(200))),
    "3 s crops": functools.partial(speed, lambda: (gs.Corpus("long"), gs.Fixed(64), [gs.Audio(crop=3)])),
    "VAD frames, shuffled": functools.partial(speed, frames),
    "VAD frames, in order": functools.partial(speed, frames, shuffle=False),
    "stored features": functools.partial(
        speed, lambda: (gs.Corpus("long"), gs.Buckets(200), [gs.Features()]), key="features_lengths"
    ),
    "speed and noise": functools.partial(speed, augmented),
    "the index, in steady state": functools.partial(speed, lambda: (gs.Corpus("index"), gs.Buckets(200))),
    "the index's first batch, s": functools.partial(first_batch, with_labels=False),
    "the same with a filter and a cached label, s": functools.partial(first_batch, with_labels=True),
}


def check_out(revision: str, folder: Path) -> None:
    """With these benchmarks in place of its own."""
    archive = subprocess.run(["git", "archive", revision], cwd=ROOT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder / "source", filter="data")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--target"]
    subprocess.run([*install, folder, folder / "source"], check=True)
    shutil.copytree(ROOT / "benchmarks", folder / "benchmarks")


def run(folder: Path, options: argparse.Namespace) -> None:
    from benchmarks.index_only import write_index_only

    check_out(options.revision, folder / "other")
    for name, seconds in (("long", 12), ("short", 1)):
        gs.convert(write_files(folder / f"{name}-files", seconds, options.hours).manifest, folder / name)
    gs.add_features(folder / "long", gs.features.Fbank())
    rows = round(max(options.millions) * 1e6)
    write_index_only(folder / "index", np.random.default_rng(0).integers(RATE, 23 * RATE, rows, np.int32), SHARDS)

    def measure(title: str, code: Path) -> float:
        environment = os.environ | {"PYTHONPATH": str(code), "XDG_CACHE_HOME": str(folder / f"cache-{code.name}")}
        command = [sys.executable, "-m", "benchmarks.revision", title, str(options.seconds)]
        return float(subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, check=True).stdout)

    print(f"\nThe index has {rows:,} rows.\n")
    print(f"| case | this | {options.revision} | this is (min to max) |\n|---|--:|--:|--:|")
    for title in CASES:
        turns = [[measure(title, code) for code in (ROOT, folder / "other")] for _ in range(options.rounds + 1)]
        ours, theirs = np.array(turns[1:]).T  # the first turn fills the caches
        ratios, digits = (theirs / ours, 2) if title.endswith(", s") else (ours / theirs, 0)
        cells = " | ".join(f"{statistics.median(values):,.{digits}f}" for values in (ours, theirs))
        print(
            f"| {title} | {cells} | {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f}) |",
            flush=True,
        )


if __name__ == "__main__":
    assert Path(gs.__file__).is_relative_to(os.environ["PYTHONPATH"])
    print(CASES[sys.argv[1]](float(sys.argv[2])))
