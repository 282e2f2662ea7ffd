"""Random crops and VAD frames beside the same work elsewhere, and the cost of a huge window view."""

import argparse
import functools
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import psutil
import soundfile

import grainspeech as gs
from benchmarks import peers
from benchmarks.data import RATE, Files, speech_like, write_files
from benchmarks.harness import OURS, WORKER_COUNTS, Contender, grid, own_process, race

CROP, CROP_ROWS = 3 * RATE, 64
FRAME, HOP, FRAME_ROWS = 4960, 160, 1024  # NeMo's 0.31 s every 10 ms


def _run(corpus, batching, field, **options) -> Iterator[float]:
    for batch in gs.Loader(corpus, batching, [field], epochs=None, **options):
        yield int(batch["audio_lengths"][batch["valid"]].sum()) / RATE


def our_crops(files: Files) -> Iterator[float]:
    return _run(gs.Corpus(files.folder / "corpus"), gs.Fixed(CROP_ROWS), gs.Audio(crop=CROP / RATE))


def our_frames(files: Files, shuffle: bool) -> Iterator[float]:
    frames = gs.Corpus(files.folder / "corpus").windows(FRAME / RATE, HOP / RATE, centered=True)
    return _run(frames, gs.Fixed(FRAME_ROWS), gs.Audio(), shuffle=shuffle)


def _read_crop(file: tuple[str, int], dtype: str) -> np.ndarray:
    return peers.read_wav(file[0], dtype, start=random.randrange(file[1] - CROP), frames=CROP)


def _read_frame(index: int, files: Files, ends: np.ndarray, dtype: str) -> np.ndarray:
    number = int(np.searchsorted(ends, index, side="right"))
    start = (index - int(ends[number]) + files.samples[number] // HOP) * HOP - FRAME // 2
    signal = peers.read_wav(files.paths[number], dtype, start=max(start, 0), frames=FRAME + min(start, 0))
    return signal if len(signal) == FRAME else np.pad(signal, (max(-start, 0), FRAME - len(signal) - max(-start, 0)))


def _all_frames(path: str, dtype: str, slicing: str):
    import torch

    signal = peers.pad_to_tensors([peers.read_wav(path, dtype)])[0][0]
    count, padded = len(signal) // HOP, torch.nn.functional.pad(signal, (FRAME // 2, FRAME - FRAME // 2))
    if slicing == "unfold":
        return padded.unfold(0, FRAME, HOP)[:count].contiguous()
    return torch.stack([padded[k * HOP : k * HOP + FRAME] for k in range(count)])


def _shuffled(dataset, rows: int, workers: int) -> Iterator[float]:
    for _, lengths in peers.run_dataloader(
        dataset, workers, batch_size=rows, shuffle=True, collate_fn=peers.pad_to_tensors
    ):
        yield int(lengths.sum()) / RATE


def torch_crops(files: Files, workers: int, dtype: str) -> Iterator[float]:
    dataset = peers.Mapped(
        functools.partial(_read_crop, dtype=dtype), list(zip(files.paths, files.samples, strict=True))
    )
    return _shuffled(dataset, CROP_ROWS, workers)


def torch_shuffled_frames(files: Files, workers: int, dtype: str) -> Iterator[float]:
    ends = np.cumsum(np.array(files.samples) // HOP)
    dataset = peers.Mapped(functools.partial(_read_frame, files=files, ends=ends, dtype=dtype), range(ends[-1]))
    return _shuffled(dataset, FRAME_ROWS, workers)


def torch_ordered_frames(files: Files, workers: int, slicing: str) -> Iterator[float]:
    dataset = peers.Mapped(functools.partial(_all_frames, dtype="int16", slicing=slicing), files.paths)
    for frames in peers.run_dataloader(dataset, workers, batch_size=None):
        yield frames.numel() / RATE


def write_many(folder: Path) -> Path:
    """1,000 hours of rows that share one stored minute. A view sees only the index."""
    soundfile.write(folder / "minute.wav", speech_like(60 * RATE), RATE)
    rows = ({"audio": folder / "minute.wav", "offset": i % 48, "duration": 12, "label": i % 2} for i in range(300_000))
    return gs.write_corpus(rows, folder / "many").output


def huge_window_view(path: Path) -> str:
    corpus, make = gs.Corpus(path), gs.Loader
    before, started = psutil.Process().memory_info().rss, time.perf_counter()
    windows = corpus.windows(FRAME / RATE, HOP / RATE, centered=True)
    make(windows, gs.Fixed(FRAME_ROWS), [gs.Audio(), gs.Label()], threads=0).batches[300_000]
    seconds, grown = time.perf_counter() - started, (psutil.Process().memory_info().rss - before) / 1e6
    return f"1,000 hours at a 10 ms hop: {len(windows):,} windows, a batch after {seconds:.1f} s and {grown:.0f} MB."


def run(folder: Path, options: argparse.Namespace) -> None:
    files = write_files(folder / "speech", 12, options.hours)
    gs.convert(files.manifest, files.folder / "corpus")
    workers = grid(workers=WORKER_COUNTS)

    def versus(title: str, ours: Callable[..., Iterator[float]], *others: Contender) -> None:
        race(title, [Contender(OURS, ours, [{}]), *others], files, options.seconds, options.rounds)

    versus("3 s random crops", our_crops, *peers.variants("torch DataLoader", torch_crops, workers))
    shuffled = peers.variants("torch DataLoader", torch_shuffled_frames, workers)
    versus("VAD frames, shuffled", functools.partial(our_frames, shuffle=True), *shuffled)
    ordered = [
        Contender(f"torch DataLoader, {name}", functools.partial(torch_ordered_frames, slicing=slicing), workers)
        for name, slicing in (("a slice for each frame", "loop"), ("unfold", "unfold"))
    ]
    versus("VAD frames, in order", functools.partial(our_frames, shuffle=False), *ordered)
    with own_process() as process:
        print(f"\n{process.submit(huge_window_view, write_many(folder)).result()}")
