"""80-bin filter banks, computed and stored, beside Lhotse's two strategies for them."""

import argparse
import functools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grainspeech as gs
from benchmarks import peers
from benchmarks.data import Files, lhotse_cuts, write_files
from benchmarks.harness import CORES, OURS, WORKER_COUNTS, Contender, grid, race
from grainspeech.features import Fbank

FRAME_RATE = 100


def ours(files: Files, source: Any) -> Iterator[float]:
    corpus = gs.Corpus(files.folder / "corpus")
    for batch in gs.Loader(corpus, gs.Buckets(peers.BATCH_SECONDS), [gs.Features(source)], epochs=None):
        yield int(batch["features_lengths"][batch["valid"]].sum()) / FRAME_RATE


def _lhotse(cuts: Any, strategy: Any, workers: int) -> Iterator[float]:
    import lhotse.dataset

    warnings.simplefilter("ignore")
    sampler = lhotse.dataset.BucketingSampler(cuts, max_duration=peers.BATCH_SECONDS, shuffle=True, num_buckets=8)
    for _, lengths in peers.run_dataloader(_Inputs(strategy), workers, sampler=sampler, batch_size=None):
        yield int(lengths.sum()) / FRAME_RATE


class _Inputs:
    def __init__(self, strategy: Any) -> None:
        self._strategy = strategy

    def __getitem__(self, cuts: Any) -> Any:
        return self._strategy(cuts)


def on_the_fly(files: Files, workers: int, batched: bool) -> Iterator[float]:
    import lhotse.dataset

    strategy = lhotse.dataset.OnTheFlyFeatures(lhotse.Fbank(), use_batch_extract=batched)
    return _lhotse(lhotse_cuts(files), strategy, workers)


def precomputed(files: Files, workers: int, storage: str) -> Iterator[float]:
    import lhotse.dataset

    cuts = lhotse.CutSet.from_file(files.folder / f"{storage}.jsonl").to_eager()
    return _lhotse(cuts, lhotse.dataset.PrecomputedFeatures(), workers)


def store_features(files: Files) -> None:
    import lhotse

    gs.add_features(files.folder / "corpus", Fbank(), workers=CORES)
    for name, writer in (("lilcom", lhotse.LilcomChunkyWriter), ("numpy", lhotse.NumpyFilesWriter)):
        cuts = lhotse_cuts(files).compute_and_store_features(
            lhotse.Fbank(), files.folder / name, storage_type=writer, progress_bar=False
        )
        cuts.to_file(files.folder / f"{name}.jsonl")


def run(folder: Path, options: argparse.Namespace) -> None:
    files = write_files(folder / "files", 12, options.hours)
    gs.convert(files.manifest, files.folder / "corpus")
    computed = [
        Contender(OURS, functools.partial(ours, source=Fbank()), [{}]),
        Contender("Lhotse OnTheFlyFeatures", on_the_fly, grid(workers=WORKER_COUNTS, batched=[True, False])),
    ]
    race("Filter banks on the fly", computed, files, options.seconds, options.rounds)
    store_features(files)
    stored = [Contender(OURS, functools.partial(ours, source="features"), [{}])] + [
        Contender(
            f"Lhotse PrecomputedFeatures, {storage}",
            functools.partial(precomputed, storage=storage),
            grid(workers=WORKER_COUNTS),
        )
        for storage in ("lilcom", "numpy")
    ]
    race("Stored filter banks", stored, files, options.seconds, options.rounds)
