"""`grainspeech plan --fill-cache`: does every pass over the corpus that a loader needs, ahead of its run."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from grainspeech.conversion.executors import run_tasks
from grainspeech.loader import Loader, schedule_of
from grainspeech.store.block_reader import never_cancelled
from grainspeech.store.cache.folders import local_entries, shared_entries
from grainspeech.store.cache.parts import FILLING, Filling, OtherPartsMissingError

_TRIED_STEPS = 8
_TRIED_ROWS = 16


def fill_cache(
    make_loader: Callable[[], Loader], workers: int | None, scheduler: str | None, share: tuple[int, int] | None
) -> dict[str, Any]:
    """Makes the loader, with its passes shared out. Reports where the cache is, and the parts that it still lacks."""
    report = {
        "cache": str(shared_entries() or local_entries()),
        "is_shared": bool(shared_entries()),
        "missing_parts": 0,
    }
    token = FILLING.set(Filling(functools.partial(run_tasks, workers=workers, scheduler=scheduler), share))
    try:
        batches = schedule_of(make_loader()).batches
        # Only a batch shows which columns the fields read by the row.
        for number in range(min(batches.plan.steps, _TRIED_STEPS)):
            step = batches.step(number)
            batches.read(step, np.arange(min(step.batch.size, _TRIED_ROWS)), never_cancelled)
    except OtherPartsMissingError as error:
        return report | {"missing_parts": error.args[0]}
    finally:
        FILLING.reset(token)
    return report
