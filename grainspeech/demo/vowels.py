"""Synthetic sung vowels: a labelled corpus that needs no download."""

import json
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

RATE = 16000
_FORMANTS = {"a": (750, 1200), "e": (480, 1900), "i": (290, 2300), "o": (480, 850), "u": (300, 750)}  # Hz
_SPEAKERS = 20


def _sing(vowel: str, pitch: float, tract: float, random: np.random.Generator) -> NDArray[np.float64]:
    samples = int(RATE * random.uniform(0.3, 1.6))
    glide = pitch * random.uniform(0.9, 1.1) * np.linspace(1, random.uniform(0.8, 1.25), samples)
    pulses = np.diff(np.floor(np.cumsum(glide) / RATE), prepend=0)
    hertz = np.fft.rfftfreq(1 << 15, 1 / RATE)
    response = sum(1 / (1 + ((hertz - tract * formant) / 80) ** 2) for formant in _FORMANTS[vowel])
    voice = np.fft.irfft(np.fft.rfft(pulses, 1 << 15) * response)[:samples]
    voice *= np.hanning(samples) ** 0.3 * random.uniform(0.2, 0.7) / np.abs(voice).max()
    return voice + random.normal(0, 0.01, samples)


def write_vowels(folder: Path, count: int) -> Path:
    """Writes WAV files and returns their NeMo manifest."""
    random = np.random.default_rng(0)
    voices = [(random.uniform(90, 220), random.uniform(0.92, 1.1)) for _ in range(_SPEAKERS)]
    (folder / "wavs").mkdir(parents=True)
    lines = []
    for number in range(count):
        vowel = str(random.choice(list(_FORMANTS)))
        speaker = number % _SPEAKERS
        signal = _sing(vowel, *voices[speaker], random)
        path = f"wavs/{number:04d}.wav"
        soundfile.write(folder / path, signal, RATE, subtype="PCM_16")
        row = {
            "audio_filepath": path,
            "duration": len(signal) / RATE,
            "label": vowel,
            "speaker": f"voice{speaker:02d}",
        }
        lines.append(json.dumps(row) + "\n")
    manifest = folder / "vowels.jsonl"
    manifest.write_text("".join(lines))
    return manifest
