"""This code against a git revision, such as a release, on the same corpora and in turns."""

import argparse
import functools
import io
import os
import shutil
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable
from pathlib import Path
from subprocess import PIPE

import numpy as np

import grainspeech as gs
from benchmarks.data import RATE, write_files

ROOT = Path(__file__).parents[1]
SHARDS = 10_000


TURNS = 8  # in a round. Short turns share the machine's ups and downs
Measure = Callable[[float], float]


def speed(make: Callable[[], tuple], key: str = "audio_lengths", **options) -> Measure:
    batches, rate = iter(gs.Loader(*make(), epochs=None, **options)), RATE if key == "audio_lengths" else 100

    def measure(seconds: float) -> float:
        for window in (seconds / 4, seconds):  # the first drains what was made ahead
            audio, started = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - started) < window:
                batch = next(batches)
                audio += int(batch[key][batch["valid"]].sum())
        return audio / rate / elapsed

    return measure


def first_batch(with_labels: bool) -> Measure:
    make = gs.Loader  # imported before the clock starts

    def measure(seconds: float) -> float:
        started = time.perf_counter()
        corpus = gs.Corpus("index").filter(min_duration=1.5, max_duration=20) if with_labels else gs.Corpus("index")
        next(iter(make(corpus, gs.Buckets(200), [gs.Audio(), *[gs.Label()] * with_labels])))
        return time.perf_counter() - started

    return measure


def frames() -> tuple:
    return gs.Corpus("long").windows(0.31, 0.01, centered=True), gs.Fixed(1024)


def augmented() -> tuple:
    steps = [gs.transforms.Speed(), gs.transforms.Noise("long", snr=(10, 20))]
    return gs.Corpus("long"), gs.Buckets(200), [gs.Audio(transforms=steps)]


# Titles that end in ", s" are times, and the rest audio seconds a second.
CASES: dict[str, Callable[[], Measure]] = {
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
    write_index_only(
        folder / "index", np.random.default_rng(0).integers(RATE, 23 * RATE, rows, np.int32), SHARDS, version=1
    )

    print(f"\nThe index has {rows:,} rows.\n")
    race_revision(folder, folder / "other", list(CASES), options)


def race_revision(folder: Path, other: Path, titles: list[str], options: argparse.Namespace) -> None:
    def start(title: str, code: Path) -> subprocess.Popen:
        environment = os.environ | {"PYTHONPATH": str(code), "XDG_CACHE_HOME": str(folder / f"cache-{code.name}")}
        command, pipes = [sys.executable, "-m", "benchmarks.revision", title], {"stdin": PIPE, "stdout": PIPE}
        return subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes)

    def measure(process: subprocess.Popen) -> float:
        print(options.seconds / TURNS, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    print(f"| case | this | {options.revision} | this is (quartiles) |\n|---|--:|--:|--:|")
    for title in titles:
        with start(title, ROOT) as this, start(title, other) as that:
            turns = [(measure(this), measure(that)) for _ in range(TURNS * options.rounds + 1)]
        ours, theirs = np.array(turns[1:]).T  # the first turn fills the caches
        ratios, digits = (theirs / ours, 2) if title.endswith(", s") else (ours / theirs, 0)
        low, middle, high = np.percentile(ratios, [25, 50, 75])
        cells = " | ".join(f"{np.median(values):,.{digits}f}" for values in (ours, theirs))
        print(f"| {title} | {cells} | {middle:.2f}x ({low:.2f} to {high:.2f}) |", flush=True)


if __name__ == "__main__":
    assert Path(gs.__file__).is_relative_to(os.environ["PYTHONPATH"])
    take_turn = CASES[sys.argv[1]]()
    for line in sys.stdin:
        print(take_turn(float(line)), flush=True)
