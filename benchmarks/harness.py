"""Races contenders fairly on a noisy machine: each in its own process, at its best setting, in turns."""

import contextlib
import functools
import itertools
import multiprocessing
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
WORKER_COUNTS = sorted({0, max(CORES // 2, 1), CORES})
OURS = "grainspeech"


class Contender(NamedTuple):
    name: str
    batches: Callable[..., Iterator[float]]  # endless; yields the seconds of real audio in each batch
    settings: list[dict[str, Any]]


def grid(**choices: list[Any]) -> list[dict[str, Any]]:
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


def describe_machine() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    processor = names[0].partition(": ")[2] if names else platform.machine()
    return f"{processor}, {CORES} cores, Python {platform.python_version()}"


def own_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=_use_default_start_method)


def _use_default_start_method() -> None:
    multiprocessing.set_start_method(None, force=True)  # what a peer's workers would get in a user's script


Batches = Callable[[], Iterator[float]]
Measure = Callable[[Batches, float], float]  # from a way to start the batches and the seconds to take


def warm_speed(start: Batches, seconds: float) -> float:
    with contextlib.closing(start()) as batches:
        next(batches)  # starts the workers
        for window in (seconds / 4, seconds):  # the first is a warm-up, and drains any backlog
            audio, started = 0.0, time.perf_counter()
            while (elapsed := time.perf_counter() - started) < window:
                audio += next(batches)
    return audio / elapsed


def race(
    title: str,
    contenders: list[Contender],
    data: Any,
    seconds: float,
    rounds: int,
    measure: Measure = warm_speed,
    is_a_cost: bool = False,
) -> None:
    """Prints each contender's audio seconds per second and our ratio to it, round by round; or the share it loses."""
    with contextlib.ExitStack() as stack:
        processes = {contender.name: stack.enter_context(own_process()) for contender in contenders}

        def run(contender: Contender, setting: dict[str, Any], limit: float) -> float:
            start = functools.partial(contender.batches, data, **setting)
            return processes[contender.name].submit(measure, start, limit).result()

        choose = min if is_a_cost else max
        best = {c.name: choose(c.settings, key=lambda setting, c=c: run(c, setting, seconds / 2)) for c in contenders}
        results: dict[str, list[float]] = {contender.name: [] for contender in contenders}
        for _, contender in itertools.product(range(rounds), contenders):
            results[contender.name].append(run(contender, best[contender.name], seconds))
    heads = "waits | min to max" if is_a_cost else f"audio s/s | {OURS} is (min to max)"
    print(f"\n{title}\n\n| loader | best setting | {heads} |\n|---|---|--:|--:|")
    for name, found in results.items():
        ratios = [ours / theirs for ours, theirs in zip(results[OURS], found, strict=True)]
        ratio = f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})" * (name != OURS)
        cells = (
            f"{statistics.median(found):.1%} | {min(found):.1%} to {max(found):.1%}"
            if is_a_cost
            else f"{statistics.median(found):,.0f} | {ratio}"
        )
        setting = ", ".join(f"{key}={value}" for key, value in best[name].items()) or "defaults"
        print(f"| {name} | {setting} | {cells} |", flush=True)
