"""What augmentation costs beside plain loading, and beside the same recipe in Lhotse."""

import argparse
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import soundfile

import grainspeech as gs
from benchmarks import peers
from benchmarks.data import RATE, Files, lhotse_cuts, write_files
from benchmarks.harness import OURS, WORKER_COUNTS, Contender, grid, race

FACTORS, SNR = (0.9, 1.0, 1.1), (10, 20)


def ours(files: Files, recipe: Sequence[str]) -> Iterator[float]:
    steps = {
        "Speed": gs.transforms.Speed(FACTORS),
        "gain": gs.transforms.Gain((-6, 6)),
        "impulse": gs.transforms.Impulse(files.folder / "rooms/corpus", shift=True, keep_level=True),
        "noise": gs.transforms.Noise(files.folder / "noise/corpus", snr=SNR),
    }
    corpus, audio = gs.Corpus(files.folder / "corpus"), gs.Audio(transforms=[steps[n] for n in steps if n in recipe])
    corpus = corpus.speeds(FACTORS) if "speed" in recipe else corpus
    for batch in gs.Loader(corpus, gs.Buckets(peers.BATCH_SECONDS), [audio], epochs=None):
        yield int(batch["audio_lengths"][batch["valid"]].sum()) / RATE


class LhotseAugmented:
    def __init__(self, files: Files, recipe: Sequence[str]) -> None:
        from lhotse import CutSet, Recording
        from lhotse.dataset import CutMix, PerturbSpeed, PerturbVolume, ReverbWithImpulseResponse

        rooms, noise = (
            [Recording.from_file(path) for path in (files.folder / name).glob("*.wav")] for name in ("rooms", "noise")
        )
        noise_cuts = CutSet.from_cuts(recording.to_cut() for recording in noise)
        steps = {
            "speed": PerturbSpeed([factor for factor in FACTORS if factor != 1], p=2 / 3),
            "gain": PerturbVolume(p=1, scale_low=0.5, scale_high=2),
            "impulse": ReverbWithImpulseResponse(rooms, p=1),
            "noise": CutMix(noise_cuts, snr=SNR, p=1, pad_to_longest=False, random_mix_offset=True),
        }
        self._steps = [step for name, step in steps.items() if name in recipe]

    def __getitem__(self, cuts):
        for step in self._steps:
            cuts = step(cuts).to_eager()
        return peers.LhotseAudio()[cuts]


def lhotse(files: Files, recipe: Sequence[str], workers: int) -> Iterator[float]:
    from lhotse.dataset import BucketingSampler

    sampler = BucketingSampler(lhotse_cuts(files), max_duration=peers.BATCH_SECONDS, shuffle=True, num_buckets=8)
    for _, lengths in peers.run_dataloader(LhotseAugmented(files, recipe), workers, sampler=sampler, batch_size=None):
        yield int(lengths.sum()) / RATE


def write_inputs(folder: Path, options: argparse.Namespace) -> Files:
    files = write_files(folder / "speech", 12, options.hours, options.speech)
    noise, rooms = (
        write_files(files.folder / "noise", 30, options.hours / 4),
        write_files(files.folder / "rooms", 0.5, 0),
    )
    for path, samples in zip(rooms.paths, rooms.samples, strict=True):
        decay = np.exp(-np.arange(samples) / 1000)
        soundfile.write(path, np.random.default_rng(samples).normal(0, 0.2, samples) * decay, RATE)
    for each in (files, noise, rooms):
        gs.convert(each.manifest, each.folder / "corpus")
    return files


def run(folder: Path, options: argparse.Namespace) -> None:
    files = write_inputs(folder, options)

    def of_ours(name: str, *recipe: str) -> Contender:
        return Contender(name, functools.partial(ours, recipe=recipe), [{}])

    plain = [of_ours(OURS, "gain", "noise"), of_ours("grainspeech, with neither")]
    race("Gain and noise", plain, files, options.seconds, options.rounds)
    for others in (("gain", "noise"), ("gain", "impulse", "noise")):
        contenders = [
            of_ours(OURS, "speed", *others),
            of_ours("grainspeech, with `Speed` for `corpus.speeds`", "Speed", *others),
            Contender("Lhotse", functools.partial(lhotse, recipe=("speed", *others)), grid(workers=WORKER_COUNTS)),
        ]
        race(f"Speed, {', '.join(others)}", contenders, files, options.seconds, options.rounds)
