"""Conversion beside Lhotse's Shar export, and its memory on a long recording and a long manifest."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil
import soundfile

import grainspeech as gs
from benchmarks.data import RATE, Files, lhotse_cuts, speech_like, write_files
from benchmarks.harness import CORES, own_process

_SHAR_FORMATS = {"pcm": "wav", "fastflac": "flac", "flac": "flac"}


def time_ours(files: Files, codec: str, workers: int) -> float:
    convert = gs.convert  # imports are not timed, on either side
    started = time.perf_counter()
    convert(files.manifest, files.folder / "out", codec=codec, workers=workers)
    return time.perf_counter() - started


def time_shar(files: Files, codec: str, workers: int) -> float:
    from lhotse import CutSet

    (files.folder / "out").mkdir()
    started = time.perf_counter()
    cuts = CutSet.from_file(files.folder / "cuts.jsonl")
    shard_size = max(1, len(files.paths) // 16)
    cuts.to_shar(files.folder / "out", {"recording": _SHAR_FORMATS[codec]}, shard_size, num_jobs=workers, verbose=False)
    return time.perf_counter() - started


def race_shar(folder: Path, options: argparse.Namespace) -> None:
    print("\n| audio | codec | workers | grainspeech, s | Shar, s | grainspeech is (min to max) |")
    print("|---|---|--:|--:|--:|--:|")
    with own_process() as ours, own_process() as theirs:
        for title, seconds, hours in (("12 s utterances", 12, 2 * options.hours), ("1 s clips", 1, options.hours / 2)):
            files = write_files(folder / "files", seconds, hours, options.speech)
            lhotse_cuts(files).to_file(files.folder / "cuts.jsonl")
            for codec, workers in sorted(
                {(codec, count) for codec in _SHAR_FORMATS for count in (1, CORES)}, reverse=True
            ):
                times: tuple[list[float], list[float]] = ([], [])
                for _ in range(min(options.rounds, 3)):
                    for process, run, found in zip((ours, theirs), (time_ours, time_shar), times, strict=True):
                        found.append(process.submit(run, files, codec, workers).result())
                        shutil.rmtree(files.folder / "out")
                ratios = [other / own for own, other in zip(*times, strict=True)]
                own, other, ratio = map(statistics.median, (*times, ratios))
                spread = f"{ratio:.1f}x ({min(ratios):.1f} to {max(ratios):.1f})"
                print(
                    f"| {hours:g} h of {title} | {codec} | {workers} | {own:.1f} | {other:.1f} | {spread} |", flush=True
                )
            shutil.rmtree(files.folder)


def peak_memory(manifest: Path) -> str:
    """Of the command and all its workers together, sampled every 20 ms."""
    started, peak = time.perf_counter(), 0
    line = [sys.executable, "-m", "grainspeech", "convert", manifest, manifest.with_suffix("")]
    process = psutil.Popen(line, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(process.returncode)
    return f"{peak / 1e6:,.0f} MB at the peak, {time.perf_counter() - started:.0f} s"


def write_recording(path: Path, hours: float) -> None:
    minute = speech_like(60 * RATE)
    with soundfile.SoundFile(path, "w", RATE, 1, "PCM_16") as file:
        for _ in range(max(1, round(hours * 60))):
            file.write(minute)


def write_manifest(path: Path, rows) -> Path:
    with open(path, "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def bytes_read_for_a_segment(folder: Path, codec: str) -> int:
    """As the kernel counts them, for a segment that crosses from one block into the next in every codec."""
    rows = [{"audio_filepath": "hour.wav"}, {"audio_filepath": "hour.wav", "offset": 97.5, "duration": 2}]
    corpus = gs.Corpus(gs.convert(write_manifest(folder / "hour.jsonl", rows), folder / codec, codec=codec).output)
    corpus.column("id")
    before = psutil.Process().io_counters().read_chars
    corpus[1]
    return psutil.Process().io_counters().read_chars - before


def run(folder: Path, options: argparse.Namespace) -> None:
    race_shar(folder, options)
    scale = min(options.hours / 4, 1)
    hours, lines = 10 * scale, round(2_000_000 * scale)
    write_recording(folder / "long.wav", hours)
    manifest = write_manifest(folder / "long.jsonl", [{"audio_filepath": "long.wav"}])
    print(f"\nA recording of {hours:g} h: {peak_memory(manifest)}.")
    for number in range(200):
        (folder / f"{number}.wav").hardlink_to(folder / "long.wav")
    rows = (
        {
            "audio_filepath": f"{i % 200}.wav",
            "offset": i // 200 / 200,
            "duration": 1,
            "text": f"line {i} of the list",
            "speaker": f"s{i % 999}",
        }
        for i in range(lines)
    )
    print(f"A manifest of {lines:,} lines: {peak_memory(write_manifest(folder / 'lines.jsonl', rows))}.")
    write_recording(folder / "hour.wav", max(scale, 0.05))
    sizes = [
        f"{codec} {bytes_read_for_a_segment(folder, codec) / 1e3:,.0f} kB"
        for codec in ("pcm", "fastflac", "flac", "opus", "original")
    ]
    print(f"Read for a 2 s segment of a {max(scale, 0.05):g} h recording: {', '.join(sizes)}.")
