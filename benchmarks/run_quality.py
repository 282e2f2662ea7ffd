"""What runs do to training: a small classifier of spoken digits, on a corpus that is stored by speaker and digit."""

import argparse
import json
import statistics
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import grainspeech as gs
from grainspeech.conversion import task_plan
from grainspeech.features import Fbank

SEEDS, EPOCHS, ROWS = 5, 8, 32
FRAMES = 16  # that each recording is stretched to
# A large corpus has far more shards than a batch has rows. Of these, each has about one speaker and one digit.
SHARD_BYTES = 512 << 10
TEST_TAKES = 5  # the data set's own split


def convert(paths: list[Path], output: Path, layout: str | None) -> gs.Corpus:
    rows = [{"audio_filepath": str(path), "label": int(path.name[0])} for path in paths]
    manifest = output.with_suffix(".jsonl")
    manifest.write_text("".join(json.dumps(row) + "\n" for row in rows))
    with mock.patch.multiple(task_plan, _TASK_BYTES=(SHARD_BYTES, SHARD_BYTES), _RUN_TASK_BYTES=SHARD_BYTES):
        return gs.Corpus(gs.convert(manifest, output, layout=layout, workers=1).output)


def features_of(corpus: gs.Corpus) -> torch.Tensor:
    """A row of filter banks for each example."""
    features = []
    for batch in gs.Loader(corpus, gs.Fixed(100), [gs.Audio(sample_rate=16000)], shuffle=False):
        banks, counts = Fbank()(batch["audio"], batch["audio_lengths"])
        for values, count in zip(banks[batch["valid"]], counts, strict=False):
            frames = values[np.linspace(0, count - 1, FRAMES).round().astype(int), :60:2]  # up to 4 kHz
            features.append(((frames - frames.mean()) / frames.std()).ravel())
    return torch.from_numpy(np.stack(features))


def train(loader: gs.Loader, features: torch.Tensor, test: tuple[torch.Tensor, torch.Tensor], seed: int) -> list[float]:
    """The test accuracy after each epoch."""
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(features.shape[1], 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(loader))
    accuracies = []
    for step, batch in enumerate(loader, 1):
        indices, labels = (torch.from_numpy(batch[key][batch["valid"]]).long() for key in ("index", "label"))
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(features[indices]), labels).backward()
        optimizer.step()
        schedule.step()
        if step % loader.steps_per_epoch == 0:
            accuracies.append(100 * (model(test[0]).argmax(1) == test[1]).float().mean().item())
    return accuracies


def run(folder: Path, options: argparse.Namespace) -> None:
    if not options.fsdd:
        print("\nThe benchmark run_quality is left out: it needs --fsdd FOLDER.")
        return
    torch.set_num_threads(1)
    paths = sorted(options.fsdd.absolute().glob("*.wav"), key=lambda path: (path.stem.split("_")[1], path.name))
    held_out = [path for path in paths if int(path.stem.split("_")[2]) < TEST_TAKES]
    kept = [path for path in paths if path not in held_out]
    corpora = {layout: convert(kept, folder / layout, layout) for layout in ("runs", "shuffled_runs")}
    features = features_of(corpora["runs"])
    test_corpus = convert(held_out, folder / "test", None)
    test = features_of(test_corpus), torch.tensor(test_corpus.column("label"))
    print(f"\n| order | layout | accuracy after 1 epoch, % | after {EPOCHS} |\n|---|---|--:|--:|")
    for run_length, layout in ((None, "runs"), (8, "runs"), (32, "runs"), (32, "shuffled_runs")):
        accuracies = []
        for seed in range(SEEDS):
            batching = gs.Fixed(ROWS, run_length=run_length)
            loader = gs.Loader(corpora[layout], batching, [gs.Label()], seed=seed, epochs=EPOCHS, threads=0)
            accuracies.append(train(loader, features, test, seed))
        first, *_, last = zip(*accuracies, strict=True)
        cells = " | ".join(f"{statistics.mean(found):.1f} ± {statistics.stdev(found):.1f}" for found in (first, last))
        print(f"| {f'runs of {run_length}' if run_length else 'global shuffle'} | {layout} | {cells} |", flush=True)
