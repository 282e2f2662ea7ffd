"""Memory, and the time of a dry run, for a folder of a million files and for a JSON of 2 GB."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import soundfile

from benchmarks.conversion import peak_memory, write_recording
from benchmarks.data import RATE, speech_like

_IN_A_FOLDER, _IN_A_RECORDING = 100, 200
_TEXT = "THE KIND OF SENTENCE THAT A PODCAST HAS <COMMA> WITH ABOUT A DOZEN WORDS <PERIOD>"


def write_librispeech(root: Path, files: int) -> Path:
    """Very short files, as links, with a table of transcripts in each folder."""
    for chapter in range(-(-files // _IN_A_FOLDER)):
        folder = root / str(chapter // 10) / str(chapter)
        folder.mkdir(parents=True)
        names = [f"{chapter // 10}-{chapter}-{number:04d}" for number in range(_IN_A_FOLDER)]
        soundfile.write(first := folder / f"{names[0]}.wav", speech_like(RATE)[:160], RATE)
        for name in names[1:]:
            os.link(first, folder / f"{name}.wav")
        (folder / f"{chapter}.trans.txt").write_text("".join(f"{name} {_TEXT}\n" for name in names))
    return root


def write_gigaspeech(path: Path, size: float) -> int:
    """Indented, and with the keys of the real one. Returns the number of segments."""
    write_recording(path.with_name("podcast.wav"), 0)
    count = 0
    with open(path, "w") as file:
        file.write('{"dataset": "GigaSpeech", "audios": [\n')
        while file.tell() < size:
            segments = [
                {"sid": f"POD{count:010d}_S{i:07d}", "speaker": "N/A", "begin_time": i / 4, "end_time": i / 4 + 0.25}
                | {"text_raw": _TEXT.capitalize(), "text_tn": _TEXT, "subsets": ["{XL}", "{L}"]}
                for i in range(_IN_A_RECORDING)
            ]
            audio = {"aid": f"POD{count:010d}", "path": "podcast.wav", "segments": segments}
            file.write(",\n" * bool(count) + json.dumps(audio, indent=8))
            count += 1
        file.write("]}")
    return count * _IN_A_RECORDING


def dry_run(path: Path) -> str:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "grainspeech", "convert", path, "--dry-run"], check=True, capture_output=True)
    return f"a dry run took {time.perf_counter() - started:.0f} s"


def run(folder: Path, options: argparse.Namespace) -> None:
    scale = min(options.hours / 4, 1)
    root = write_librispeech(folder / "files.in", files := round(1e6 * scale))
    print(f"\nA folder of {files:,} files: {peak_memory(root)}; {dry_run(root)}.", flush=True)
    segments = write_gigaspeech(path := folder / "giga.json", 2e9 * scale)
    print(f"A JSON of {2 * scale:g} GB, with {segments:,} segments: {peak_memory(path)}; {dry_run(path)}.")
