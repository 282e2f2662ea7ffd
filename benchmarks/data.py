"""16 kHz audio, synthetic or cut from real speech, written once as WAV files and a NeMo manifest."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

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


def real_speech(folders: Sequence[Path]) -> np.ndarray:
    """Every WAV and FLAC file of the folders, end to end."""
    paths = sorted(path for folder in folders for path in folder.rglob("*") if path.suffix in (".wav", ".flac"))
    read = (soundfile.read(path, dtype="float32", always_2d=True) for path in paths if path.stat().st_size > 1024)
    joined = np.concatenate([soxr.resample(samples[:, 0], rate, RATE) for samples, rate in read])
    return np.rint(np.clip(joined * 32768, -32768, 32767)).astype(np.int16)


def write_files(folder: Path, mean_seconds: float, hours: float, speech: Sequence[Path] = ()) -> Files:
    """Lengths are uniform within a third of the mean. With `speech`, files are random stretches of that."""
    random = np.random.default_rng(0)
    count = max(32, round(hours * 3600 / mean_seconds))
    samples = (random.uniform(2 / 3, 4 / 3, count) * mean_seconds * RATE).astype(int).tolist()
    source = real_speech(speech) if speech else speech_like(max(samples) + 60 * RATE)
    folder.mkdir(parents=True)
    files = Files(folder, [str(folder / f"{number:06d}.wav") for number in range(count)], samples)
    with open(files.manifest, "w") as manifest:
        for number, (path, length) in enumerate(zip(files.paths, samples, strict=True)):
            start = random.integers(len(source) - max(samples))
            soundfile.write(path, source[start : start + length], RATE)
            print(json.dumps({"audio_filepath": path, "duration": length / RATE, "label": number % 10}), file=manifest)
    return files


def encoded_as(files: Files, suffix: str) -> Files:
    """`flac`, `mp3` or `opus`."""
    folder = files.folder.with_name(f"{files.folder.name}-{suffix}")
    made = Files(folder, [str(folder / f"{Path(path).stem}.{suffix}") for path in files.paths], files.samples)
    folder.mkdir()
    options = {"format": "OGG", "subtype": "OPUS"} if suffix == "opus" else {}

    def encode(source: str, target: str) -> None:
        soundfile.write(target, *soundfile.read(source, dtype="int16"), **options)

    with ThreadPoolExecutor() as pool:
        list(pool.map(encode, files.paths, made.paths))
    made.manifest.write_text("".join(json.dumps({"audio_filepath": path}) + "\n" for path in made.paths))
    return made


def lhotse_cuts(files: Files):
    from lhotse import AudioSource, CutSet, Recording

    return CutSet.from_cuts(
        Recording(Path(path).stem, [AudioSource("file", [0], path)], RATE, length, length / RATE).to_cut()
        for path, length in zip(files.paths, files.samples, strict=True)
    )
