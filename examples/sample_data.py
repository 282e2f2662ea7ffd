"""Writes what the manual's examples start from: `train.jsonl`, and forty tones of up to 2 s at 8 kHz in `wavs/`."""

import json
from pathlib import Path

import numpy as np
import soundfile

RATE = 8000
HERTZ = {"a": 300, "b": 900, "c": 2000}

random = np.random.default_rng(40)
with open("train.jsonl", "x") as manifest:  # never over one of your own
    Path("wavs").mkdir()
    for number, samples in enumerate(random.integers(RATE // 20, 2 * RATE, 40, endpoint=True)):
        path, label = f"wavs/clip{number}.wav", "abc"[number % 3]
        tone = 0.3 * np.sin(2 * np.pi * HERTZ[label] * np.arange(samples) / RATE)
        soundfile.write(path, tone + random.normal(0, 0.02, samples), RATE)
        columns = {"text": label * 2, "label": label, "speaker": f"s{number % 7}", "lang": "en"}
        print(json.dumps({"audio_filepath": path, **columns}), file=manifest)
