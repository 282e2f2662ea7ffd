"""Work that must grow no faster than its input, or not at all, at one and at ten times the size."""

import argparse
import functools
import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile

import grainspeech as gs
from benchmarks.data import RATE, speech_like
from benchmarks.harness import own_process
from benchmarks.scale import peak_megabytes

Work = Callable[[], object]


def write_long(folder: Path, seconds: int, rate: int, copies: int = 1) -> None:
    with soundfile.SoundFile(folder.with_suffix(".wav"), "w", rate, 1, "PCM_16") as file:
        for _ in range(seconds // 30):
            file.write(speech_like(30 * rate))
    gs.write_corpus(({"id": str(copy), "audio": folder.with_suffix(".wav")} for copy in range(copies)), folder)


def write_supervisions(folder: Path, scale: int) -> None:
    """One of them spans the recording, which defeats a search by start alone."""
    count = 1000 * scale
    turns = [{"start": 3.0 * turn + 0.5, "duration": 2.0, "speaker": f"s{turn % 4}"} for turn in range(count)]
    turns.append({"start": 0.0, "duration": 3.0 * count, "speaker": "room"})
    gs.write_corpus([{"audio": np.zeros(300 * count, np.int16), "sample_rate": 100, "supervisions": turns}], folder)


def mask_on_windows(folder: Path) -> Work:
    return lambda: list(gs.Loader(gs.Corpus(folder).windows(3), gs.Fixed(64), [gs.Audio(), gs.Mask(per_speaker=True)]))


def add_noise(folder: Path, epochs: int) -> Work:
    examples = ({"audio": speech_like(4 * RATE), "sample_rate": RATE} for _ in range(300))
    speech = gs.Corpus(gs.write_corpus(examples, folder.with_suffix(".speech"), overwrite=True, workers=1).output)
    loader = gs.Loader(speech, gs.Fixed(30), [gs.Audio(transforms=[gs.transforms.Noise(folder)])], epochs=epochs)
    return lambda: sum(len(batch["audio"]) for batch in loader)


def with_levels_known(folder: Path) -> Work:
    """Each noise is read whole once, for its level. That is left out of the time."""
    work = add_noise(folder, epochs=3)
    work()
    return work


def store_features(folder: Path) -> Work:
    return lambda: gs.add_features(folder, gs.features.Fbank(), workers=1)


def write_columns(folder: Path, scale: int) -> None:
    columns = {f"column{number}": number for number in range(99 * scale)}
    gs.write_corpus([{"audio": speech_like(160), "sample_rate": RATE, **columns}] * 100, folder)


def read_examples(folder: Path) -> Work:
    return functools.partial(list, gs.Corpus(folder))


# What it is at one times the size, how to write its corpus, and the work.
CASES = {
    "`Mask` on 3 s windows of 1,000 supervisions": (write_supervisions, mask_on_windows),
    "900 rows with `Noise` from 30 recordings of 30 s, at the same rate": (
        lambda folder, scale: write_long(folder, 30 * scale, RATE, 30),
        with_levels_known,
    ),
    "the same from 44.1 kHz": (lambda folder, scale: write_long(folder, 30 * scale, 44100, 30), with_levels_known),
    "`add_features` of one 30-minute example": (
        lambda folder, scale: write_long(folder, 1800 * scale, RATE),
        store_features,
    ),
    "one 30-minute example as `Noise`": (
        lambda folder, scale: write_long(folder, 1800 * scale, RATE),
        functools.partial(add_noise, epochs=1),
    ),
    "`corpus[i]` of 100 examples with 99 columns": (write_columns, read_examples),
}


def measure(prepare: Callable[[Path], Work], folder: Path) -> str:
    gs.Loader  # noqa: B018 - importing Grain is no part of the work
    work = prepare(folder)
    started = time.perf_counter()
    work()
    return f"{time.perf_counter() - started:.2f} s, {peak_megabytes():,.0f} MB"


def run(folder: Path, options: argparse.Namespace) -> None:
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    print("\n| work | time and peak memory | at ten times the size |\n|---|--:|--:|")
    for number, (title, (write, prepare)) in enumerate(CASES.items()):
        cells = []
        for scale in (1, 10):
            write(corpus := folder / f"{number}x{scale}", scale)
            with own_process() as process:
                cells.append(process.submit(measure, prepare, corpus).result())
        print(f"| {title} | {' | '.join(cells)} |", flush=True)
