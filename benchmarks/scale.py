"""Start and resume on an index of up to 100 million utterances in 10,000 shards, and Lhotse's resume."""

import argparse
import os
import shutil
import time
import timeit
import warnings
from pathlib import Path

import numpy as np
import psutil

import grainspeech as gs
from benchmarks.data import RATE
from benchmarks.harness import own_process
from benchmarks.index_only import write_index_only
from grainspeech.loader import schedule_of
from grainspeech.loading.batches import HostRows

SHARDS, SECONDS, LHOTSE_CUTS = 10_000, 200, 200_000


def peak_megabytes() -> float:
    """Mapped files count too."""
    return (
        next(int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
        / 1000
    )


def start_and_resume(folder: Path, with_labels: bool) -> str:
    files, started = psutil.Process().num_fds(), time.perf_counter()
    corpus = gs.Corpus(folder).filter(min_duration=1.5, max_duration=20) if with_labels else gs.Corpus(folder)
    loader = gs.Loader(corpus, gs.Buckets(SECONDS), [gs.Audio(), *[gs.Label()] * with_labels], epochs=None)
    batches = iter(loader)
    next(batches)
    first, state = time.perf_counter(), batches.get_state() | {"step": 4 * loader.steps_per_epoch - 5}
    batches.set_state(state)
    next(batches)
    resumed = time.perf_counter()
    for _ in range(200):
        next(batches)
    opened = psutil.Process().num_fds() - files
    return f"{first - started:.2f} | {resumed - first:.3f} | {peak_megabytes():,.0f} | {opened}"


def planning(folder: Path) -> str:
    def microseconds(seconds: float, rows: HostRows) -> float:
        batches = schedule_of(gs.Loader(gs.Corpus(folder), gs.Buckets(seconds, rows_multiple=rows.hosts), [])).batches

        def plan_steps() -> None:
            for batch in (batches.step(number).batch for number in range(200)):
                batch.rows(rows.of(batch.shape.rows))

        return min(timeit.repeat(plan_steps, number=1)) / 200 * 1e6

    alone, shared = microseconds(SECONDS, HostRows()), microseconds(1024 * SECONDS, HostRows(0, 1024))
    return f"Planning a step took {alone:.0f} µs alone, and {shared:.0f} µs as host 0 of 1,024."


def lhotse_resume(folder: Path, samples: np.ndarray) -> str:
    from lhotse import CutSet, MonoCut
    from lhotse.dataset import DynamicBucketingSampler

    def make() -> DynamicBucketingSampler:
        return DynamicBucketingSampler(
            CutSet.from_jsonl_lazy(folder / "cuts.jsonl"), max_duration=SECONDS, num_buckets=8, shuffle=True
        )

    warnings.simplefilter("ignore")
    CutSet.from_cuts(MonoCut(str(i), 0, length / RATE, 0) for i, length in enumerate(samples.tolist())).to_file(
        folder / "cuts.jsonl"
    )
    sampler, seen = make(), 0
    for batch in sampler:
        if (seen := seen + len(batch)) > 0.9 * len(samples):
            break
    state, resumed = sampler.state_dict(), make()
    started = time.perf_counter()
    resumed.load_state_dict(state)
    next(iter(resumed))
    return f"Lhotse took {time.perf_counter() - started:.1f} s to resume 90 % into an epoch of {len(samples):,} cuts."


def run(folder: Path, options: argparse.Namespace) -> None:
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    print("\n| utterances | loader | first batch, s | resume, s | peak MB | files opened |\n|--:|---|--:|--:|--:|--:|")
    for millions in options.millions:
        samples = np.random.default_rng(0).integers(RATE, 23 * RATE, round(millions * 1e6), np.int32)
        shutil.rmtree(folder / "corpus", ignore_errors=True)
        write_index_only(folder / "corpus", samples, SHARDS)
        for title in ("audio", "with a filter and a label, first run", "with a filter and a label, later runs"):
            with own_process() as process:
                cells = process.submit(start_and_resume, folder / "corpus", title != "audio").result()
            print(f"| {len(samples):,} | {title} | {cells} |", flush=True)
    print(f"\n{planning(folder / 'corpus')} {lhotse_resume(folder, samples[:LHOTSE_CUTS])}")
