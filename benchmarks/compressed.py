"""Compressed audio beside the other loaders: fastflac and FLAC, from a cold disk too, and mp3 and Opus."""

import argparse
import functools
from pathlib import Path

import grainspeech as gs
from benchmarks import loading, peers
from benchmarks.data import encoded_as, write_files
from benchmarks.harness import OURS, WORKER_COUNTS, Contender, grid, race

PEERS = [one for one in loading.TUNED if one.name != OURS]
# A lossy decoder makes floats, so asking it for those may be the quicker way.
FLOAT_READS = Contender("torch DataLoader", peers.torch_dataloader, grid(workers=WORKER_COUNTS, dtype=["float32"]))


def ours_from(codec: str) -> Contender:
    return Contender(f"grainspeech from {codec}", functools.partial(loading.ours, corpus=codec), [{}])


def run(folder: Path, options: argparse.Namespace) -> None:
    run_race, ours = functools.partial(race, seconds=options.seconds, rounds=options.rounds), loading.CONTENDERS[0]
    print(f"\nThe audio is {'real speech' if options.speech else 'synthetic; see --speech'}.")
    wavs = write_files(folder / "12s", 12, options.hours, options.speech)
    files = loading.prepare(encoded_as(wavs, "flac"), "fastflac")
    sizes = {codec: gs.convert(wavs.manifest, files.folder / codec, codec=codec).bytes for codec in ("pcm", "flac")}
    sizes["fastflac"] = sum(path.stat().st_size for path in (files.folder / "corpus").iterdir())
    sizes["the peers' FLAC files"] = sum(Path(path).stat().st_size for path in files.paths)
    print("Of PCM's size: " + ", ".join(f"{name} {size / sizes['pcm']:.1%}" for name, size in sizes.items()))
    run_race("fastflac, and the peers from FLAC", [ours, ours_from("pcm"), ours_from("flac"), *PEERS], files)
    cold = functools.partial(loading.cold_speed, files)
    run_race("fastflac from a cold page cache", [ours, ours_from("pcm")], files, measure=cold)
    short = write_files(folder / "lossy", 12, options.hours / 8, options.speech)
    for suffix in ("mp3", "opus"):
        run_race(
            f"{suffix}, kept as it is",
            [ours, FLOAT_READS, *PEERS],
            loading.prepare(encoded_as(short, suffix), "original"),
        )
