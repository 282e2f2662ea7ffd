"""Synthetic 16 kHz audio, written once as WAV files and a NeMo manifest."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

RATE = 16000


class Files(NamedTuple):
    folder: Path
    paths: list[str]
    samples: list[int]

    @property
    def manifest(self) -> Path:
        return self.folder / "manifest.jsonl"


def speech_like(samples: int, seed: int = 0) -> np.ndarray:
    """Low-passed noise in syllable-sized bursts, which FLAC shrinks about as much as speech."""
    noise = np.convolve(np.random.default_rng(seed).standard_normal(samples + 8), np.hanning(9), "valid")
    return (noise * 900 * (0.03 + np.sin(np.arange(samples) * (12 / RATE)) ** 2)).astype(np.int16)


def write_files(folder: Path, mean_seconds: float, hours: float) -> Files:
    """Lengths are uniform within a third of the mean."""
    random = np.random.default_rng(0)
    count = max(32, round(hours * 3600 / mean_seconds))
    samples = (random.uniform(2 / 3, 4 / 3, count) * mean_seconds * RATE).astype(int).tolist()
    source = speech_like(max(samples) + 60 * RATE)
    folder.mkdir(parents=True)
    files = Files(folder, [str(folder / f"{number:06d}.wav") for number in range(count)], samples)
    with open(files.manifest, "w") as manifest:
        for number, (path, length) in enumerate(zip(files.paths, samples, strict=True)):
            start = random.integers(60 * RATE)
            soundfile.write(path, source[start : start + length], RATE)
            print(json.dumps({"audio_filepath": path, "duration": length / RATE, "label": number % 10}), file=manifest)
    return files


def as_flac(files: Files) -> Files:
    folder = files.folder.with_name(f"{files.folder.name}-flac")
    made = Files(folder, [str(folder / f"{Path(path).stem}.flac") for path in files.paths], files.samples)
    folder.mkdir()
    for source, target in zip(files.paths, made.paths, strict=True):
        soundfile.write(target, *soundfile.read(source, dtype="int16"))
    made.manifest.write_text("".join(json.dumps({"audio_filepath": path}) + "\n" for path in made.paths))
    return made


def lhotse_cuts(files: Files):
    from lhotse import AudioSource, CutSet, Recording

    return CutSet.from_cuts(
        Recording(Path(path).stem, [AudioSource("file", [0], path)], RATE, length, length / RATE).to_cut()
        for path, length in zip(files.paths, files.samples, strict=True)
    )
