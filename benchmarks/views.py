"""What views and a user's own field cost, beside the plain way to the same batches."""

import argparse
import functools
from collections.abc import Iterator
from pathlib import Path

import grainspeech as gs
from benchmarks.data import RATE, Files, write_files
from benchmarks.harness import OURS, Contender, race, warm_speed

ROWS = 64


def _seconds(loader: gs.Loader) -> Iterator[float]:
    return (int(batch["audio_lengths"][batch["valid"]].sum()) / RATE for batch in loader)


def crops(files: Files, is_a_view: bool) -> Iterator[float]:
    corpus = gs.Corpus(files.folder / "corpus")
    corpus, audio = (corpus.crop(3), gs.Audio()) if is_a_view else (corpus, gs.Audio(crop=3))
    return _seconds(gs.Loader(corpus, gs.Fixed(ROWS), [audio], epochs=None))


def speeds(files: Files, is_a_view: bool) -> Iterator[float]:
    corpus, factors = gs.Corpus(files.folder / "corpus"), [0.9, 1.0, 1.1]
    if is_a_view:
        return _seconds(gs.Loader(corpus.speeds(factors), gs.Buckets(200), epochs=None))
    return _seconds(
        gs.Loader(corpus, gs.Buckets(200), [gs.Audio(transforms=[gs.transforms.Speed(factors)])], epochs=None)
    )


def computed_rows(folder: Path) -> Iterator[float]:
    field = gs.Computed("tag", lambda example, rng: [example["label"], len(example["id"])], (2,), "int32")
    return (len(batch["tag"]) for batch in gs.Loader(gs.Corpus(folder), gs.Fixed(ROWS), [field], epochs=None))


def run(folder: Path, options: argparse.Namespace) -> None:
    files, clips = (write_files(folder / str(seconds), seconds, options.hours) for seconds in (12, 1))
    for each in (files, clips):
        gs.convert(each.manifest, each.folder / "corpus")
    for title, batches, other in (("corpus.crop(3)", crops, "Audio(crop=3)"), ("corpus.speeds", speeds, "Speed")):
        contenders = [
            Contender(name, functools.partial(batches, is_a_view=name == OURS), [{}]) for name in (OURS, other)
        ]
        race(title, contenders, files, options.seconds, options.rounds)
    rows = [warm_speed(functools.partial(computed_rows, clips.folder / "corpus"), options.seconds) for _ in range(3)]
    print(f"\nA Computed that reads two columns made {sorted(rows)[1]:,.0f} rows a second.")
