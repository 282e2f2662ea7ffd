"""The TTS batch, beside a torch DataLoader that reads the same sidecar files."""

import argparse
import functools
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import grainspeech as gs
from benchmarks import peers
from benchmarks.data import Files, write_files
from benchmarks.harness import OURS, WORKER_COUNTS, Contender, grid, race
from grainspeech import tts
from grainspeech.samplers import VITS
from grainspeech.torch import TorchLoader

FRAME_RATE, ROWS, BOUNDARIES = 50, 32, [32, 150, 250, 300, 400, 500]
SYMBOLS = {"m": 1, "a": 2}


def write_sidecars(files: Files) -> Path:
    values, lines = np.random.default_rng(0).standard_normal((1024, 600), np.float32), []
    for path, samples in zip(files.paths, files.samples, strict=True):
        stem, frames = path.removesuffix(".wav"), (samples // 1280 + 1) * 4
        torch.save(torch.from_numpy(values[None, :, :frames].copy()), f"{stem}.hw2v.pt")
        np.save(f"{stem}.hmel.npy", values[:80, :frames].copy())
        np.save(f"{stem}.hf0.npy", np.full(4 * frames, 120.0))
        np.save(f"{stem}.dur.npy", [["x", "0.08"]] * (frames // 4))
        lines.append(f"{path}|0|{' '.join((['m', 'a1'] * frames)[: frames // 4])}\n")
    (files.folder / "list.txt").write_text("".join(lines))
    return files.folder / "list.txt"


def ours(files: Files, style: str) -> Iterator[float]:
    fields = [tts.Phonemes(), gs.Aligned(["w2v", "mel", "pitch"], stride=8), tts.Durations(), tts.Reference()]
    batches = TorchLoader(
        gs.Loader(gs.Corpus(files.folder / "corpus"), VITS(ROWS, BOUNDARIES, hop=320), fields), style=style
    )
    while True:
        for batch in batches:
            yield int(batch[5 if style == "tts" else "w2v_lengths"].sum()) / FRAME_RATE


def read_item(paths: list[str], texts: list[str], index: int) -> list[torch.Tensor]:
    """The reads and the joins of the original, without its cleaning, tone rules and fitting."""
    stem, *others = (paths[min(index + step, len(paths) - 1)].removesuffix(".wav") for step in range(3))
    mels = [torch.from_numpy(np.load(f"{own}.hmel.npy")) for own in (stem, *others)]
    joined = torch.cat(mels, 1)[:, :1200]
    start, text = (
        random.randint(0, joined.shape[1] // 2),
        torch.tensor([SYMBOLS[token[0]] for token in texts[index].split()]),
    )
    return [
        torch.load(f"{stem}.hw2v.pt", weights_only=True)[0],
        mels[0],
        torch.from_numpy(np.load(f"{stem}.hf0.npy")).float(),
        torch.from_numpy(np.rint(np.load(f"{stem}.dur.npy")[:, -1].astype(float) * 100)).long(),
        joined[:, start : start + joined.shape[1] // 2],
        *[text] * 3,
    ]


def collate(items: list[list[torch.Tensor]]) -> tuple[list[torch.Tensor], torch.Tensor]:
    items, outputs = sorted(items, key=lambda item: -item[0].shape[1]), []
    for values in zip(*items, strict=True):
        padded = values[0].new_zeros((len(values), *values[0].shape[:-1], max(own.shape[-1] for own in values)))
        for row, own in zip(padded, values, strict=True):
            row[..., : own.shape[-1]] = own
        outputs.append(padded)
    return outputs, torch.tensor([item[0].shape[1] for item in items])


def dataloader(files: Files, workers: int) -> Iterator[float]:
    texts = [line.split("|")[2] for line in (files.folder / "list.txt").read_text().splitlines()]
    dataset = peers.Mapped(functools.partial(read_item, files.paths, texts), range(len(texts)))
    sampler = VITS(ROWS, BOUNDARIES).batch_sampler([samples // 320 for samples in files.samples])
    for _, lengths in peers.run_dataloader(dataset, workers, batch_sampler=sampler, collate_fn=collate):
        yield int(lengths.sum()) / FRAME_RATE


def run(folder: Path, options: argparse.Namespace) -> None:
    files = write_files(folder / "files", 6, options.hours / 2)
    gs.convert(write_sidecars(files), files.folder / "corpus")
    contenders = [
        Contender(OURS, functools.partial(ours, style="dict"), [{}]),
        Contender("torch DataLoader", dataloader, grid(workers=WORKER_COUNTS)),
    ]
    race("TTS batches of 6 s utterances", contenders, files, options.seconds, options.rounds)
    contenders[0] = Contender(OURS, functools.partial(ours, style="tts"), [{}])
    race("The same as the original tuple", contenders, files, options.seconds, options.rounds)
