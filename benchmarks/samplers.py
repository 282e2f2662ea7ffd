"""Padding, shapes and planning time of each sampler on lists of durations, beside Lhotse's."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np

import grainspeech as gs
from benchmarks.data import RATE
from benchmarks.index_only import write_index_only
from grainspeech.loader import schedule_of
from grainspeech.samplers import VITS, ESPnet, FunASR
from grainspeech.tools.reports.plan_report import describe_plan

SECONDS, SHAPES, LONGEST = 200, 8, 40


def batchings(samples: np.ndarray) -> dict[str, object]:
    rows = round(SECONDS * RATE / samples.mean())
    boundaries = [0, *np.quantile(samples // 256, np.arange(1, SHAPES + 1) / SHAPES, method="higher").tolist()]
    found = {"Buckets": gs.Buckets(SECONDS, SHAPES)}
    for shapes in (None, SHAPES):
        suffix = f", shapes={shapes}" * bool(shapes)
        found[f"FunASR{suffix}"] = FunASR(SECONDS * 100, "length", shapes=shapes)
        found[f"ESPnet numel{suffix}"] = ESPnet("numel", batch_bins=SECONDS * RATE, shapes=shapes)
        found[f"VITS{suffix}"] = VITS(rows, boundaries, shapes=shapes)
    return found


def measure_ours(corpus: gs.Corpus, batching: object) -> tuple[float, int, float]:
    started = time.perf_counter()
    schedule = schedule_of(gs.Loader(corpus, batching, []))
    for step in range(schedule.stop):
        schedule.batches.step(step).batch.indices  # noqa: B018 - works the rows out
    seconds, report = time.perf_counter() - started, describe_plan(schedule)
    return report["padding"], len(report["shapes"]), seconds


def measure_lhotse(samples: np.ndarray) -> dict[str, tuple[float, int, float]]:
    """At static shapes a batch gets its bucket's longest length, and either its most rows or, at the least, its own."""
    from lhotse import CutSet, MonoCut
    from lhotse.dataset import DynamicBucketingSampler

    cuts = CutSet.from_cuts(MonoCut(str(i), 0, length / RATE, 0) for i, length in enumerate(samples.tolist()))
    started = time.perf_counter()
    sampler = DynamicBucketingSampler(cuts, max_duration=SECONDS, num_buckets=SHAPES, shuffle=True)
    rows, longest = np.array([(len(batch), max(cut.duration for cut in batch)) for batch in sampler]).T
    seconds, buckets = time.perf_counter() - started, np.searchsorted(sampler.duration_bins, longest, side="right")
    tallest, widest = (np.array([values[buckets == bucket].max() for bucket in buckets]) for values in (rows, longest))
    variants = {"": (rows, longest), ", static lengths only": (rows, widest), ", static shapes": (tallest, widest)}
    return {
        f"Lhotse{name}": (1 - samples.sum() / RATE / (own[0] @ own[1]), np.unique(own, axis=1).shape[1], seconds)
        for name, own in variants.items()
    }


def run(folder: Path, options: argparse.Namespace) -> None:
    warnings.simplefilter("ignore")
    paths = sorted(options.durations.glob("*.txt*")) if options.durations else []
    lists = {path.name.partition(".")[0]: np.loadtxt(path) for path in paths}
    columns = {}
    for name, seconds in (lists or {"log-normal": np.random.default_rng(0).lognormal(1.6, 0.6, 20_000)}).items():
        samples = (
            np.random.default_rng(0)
            .permutation(np.rint(seconds[(seconds >= 0.1) & (seconds <= LONGEST)] * RATE))
            .astype(np.int64)
        )
        if len(samples):
            corpus = gs.Corpus(write_index_only(folder / name, samples))
            columns[name] = {
                title: measure_ours(corpus, own) for title, own in batchings(samples).items()
            } | measure_lhotse(samples)
    print("\nPadding / distinct shapes / seconds to plan an epoch\n")
    print(f"| sampler | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for title in next(iter(columns.values())):
        cells = (
            f"{padding:.1%} / {shapes} / {seconds:.2f}"
            for padding, shapes, seconds in (own[title] for own in columns.values())
        )
        print(f"| {title} | {' | '.join(cells)} |")
