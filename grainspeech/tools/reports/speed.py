"""How fast a loader runs."""

import time
from typing import Any

import numpy as np

from grainspeech.fields.field import Batch
from grainspeech.fields.signals.audio import BoundAudio
from grainspeech.loader import Loader, schedule_of
from grainspeech.native.library import native


def measure_speed(loader: Loader, limit: float) -> dict[str, Any]:
    """Runs an endless loader for `limit` seconds after its first batch, counting unpadded audio in valid rows."""
    batches = schedule_of(loader).batches
    audio = [(name, field.sample_rate) for name, field in loader.fields.items() if isinstance(field, BoundAudio)]

    def count_seconds(batch: Batch) -> float:
        if audio:
            return int(batch[f"{audio[0][0]}_lengths"][batch["valid"]].sum()) / audio[0][1]
        durations = batches.view.durations(batch["index"][batch["valid"]].astype(np.int64))
        return float(np.minimum(durations, batches.binding.planned_placement().longest_seconds).sum())

    started = time.perf_counter()
    iterator = iter(loader)
    next(iterator)
    first = time.perf_counter()
    steps, examples, seconds = 0, 0, 0.0
    for batch in iterator:
        steps += 1
        examples += int(batch["valid"].sum())
        seconds += count_seconds(batch)
        if (elapsed := time.perf_counter() - first) >= limit:
            break
    iterator.close()
    return {
        "audio_seconds_per_second": seconds / elapsed,
        "examples_per_second": examples / elapsed,
        "batches_per_second": steps / elapsed,
        "first_batch_seconds": first - started,
        "epochs": steps / loader.steps_per_epoch,
        "work_seconds": loader.timings()["work_seconds"],
        "native_reader": native().checksum is not None,
        "native_build": native().build,
        "native_faults": list(native().faults),
        "blocks_read": dict(batches.view.stores.blocks_read),
    }
