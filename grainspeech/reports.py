"""What a corpus holds, what a plan will do, and how fast a loader runs."""

import time
from typing import TYPE_CHECKING, Any

import numpy as np

from grainspeech.batching.mix_plan import MixPlan
from grainspeech.corpus.mix import MixView
from grainspeech.corpus.views import View
from grainspeech.fields.audio import BoundAudio
from grainspeech.fields.base import Batch
from grainspeech.samplers.plan import ListPlan
from grainspeech.schedule import ENDLESS, Schedule
from grainspeech.store.column_types import is_json, to_python
from grainspeech.store.index import RESERVED_COLUMNS

if TYPE_CHECKING:  # importing it would load Grain, which `inspect` does not need
    from grainspeech.loader import Loader

_QUANTILES = {"min": 0, "p5": 0.05, "median": 0.5, "p95": 0.95, "max": 1}
_MAX_DISTINCT = 10_000


def describe_corpus(view: View) -> dict[str, Any]:
    lengths, stores = view.lengths, view.stores
    ends = np.cumsum(lengths["count"])
    seconds = lengths["frames"] / lengths["rate"]
    shards = [shard for part in stores.parts for stream in part.metadata.streams.values() for shard in stream.shards]

    def tally(column: str) -> dict[str, int]:
        return {
            str(value): int(lengths["count"][lengths[column] == value].sum()) for value in np.unique(lengths[column])
        }

    return {
        "examples": len(view),
        "hours": view.seconds() / 3600,
        "durations": {
            name: float(seconds[np.searchsorted(ends, round(share * (len(view) - 1)), side="right")])
            for name, share in _QUANTILES.items()
        },
        "sample_rates": tally("rate"),
        "channels": tally("channels"),
        "shards": len(shards),
        "bytes": sum(shard.size for shard in shards),
        "columns": {name: _describe_column(view, name) for name in stores.columns if name not in RESERVED_COLUMNS},
        "arrays": {
            name: part.metadata.streams[name].frame_shape
            for part in stores.parts
            for name in stores.arrays
            if name in part.streams
        },
        "fingerprint": stores.parts[0].metadata.fingerprint if len(stores.parts) == 1 else stores.fingerprint,
    }


def _describe_column(view: View, name: str) -> dict[str, Any]:
    """`distinct` is None for nested values, and beyond `_MAX_DISTINCT`."""
    field = view.stores.field(name)
    distinct: set[Any] | None = None if field.type.num_fields else set()
    missing, example = 0, None
    for indices in view.chunks():
        values = view.column(name, indices)
        missing += values.null_count
        values = values.drop_null()
        if example is None and len(values):
            example = to_python(values[:1], field)[0]
        if distinct is not None:
            distinct.update(values.unique().to_pylist())
            distinct = distinct if len(distinct) <= _MAX_DISTINCT else None
    kind = "json" if is_json(field) else str(field.type).partition("<")[0]
    return {
        "type": kind,
        "missing": missing,
        "distinct": None if distinct is None else len(distinct),
        "example": example,
    }


def describe_plan(schedule: Schedule) -> dict[str, Any]:
    """For the first epoch. Padding is the share of the planned audio arrays beyond each example's planned length."""
    batches = schedule.batches
    examples, plan, view = batches.examples, batches.plan, batches.view
    rows = sum(steps * shape.rows for shape, steps in plan.steps_by_shape.items())
    padded = sum(steps * shape.rows * shape.length for shape, steps in plan.steps_by_shape.items())
    valid, samples = (len(view), float(examples.lengths @ examples.counts)) if plan.is_a_cover else (rows, None)
    report: dict[str, Any] = {}
    if isinstance(plan, ListPlan):
        valid, samples, rows, padded = plan.totals()
    elif isinstance(plan, MixPlan) and isinstance(view, MixView):
        samples = float(plan.totals(plan.steps)[1].sum())
        report["mix"] = _describe_mix(
            view, plan, schedule.first_step(1) if schedule.stop == ENDLESS else schedule.stop, examples.sample_rate
        )
    shapes = [
        {"rows": shape.rows, "samples": shape.length, "seconds": shape.length / examples.sample_rate, "steps": steps}
        | {key: value for key, value in (("tokens", shape.tokens), ("segments", shape.segments)) if value}
        for shape, steps in plan.steps_by_shape.items()
    ]
    return {
        "stored_examples": len(view.stores),
        "stages": [stage._asdict() for stage in view.stages],
        "examples": len(view),
        "hours": view.seconds() / 3600,
        "steps_per_epoch": schedule.first_step(1),
        "sample_rate": examples.sample_rate,
        "static": plan.is_static,
        "shapes": shapes,
        "rows": rows,
        "filler_rows": rows - getattr(plan, "packed_rows", valid),
        "dropped": view.column("id", plan.dropped).to_pylist(),
        "padding": samples and 1 - samples / padded,
        **report,
    }


def _describe_mix(view: MixView, plan: MixPlan, steps: int, rate: int) -> dict[str, Any]:
    """What the whole run draws from each corpus, or one epoch if the run has no end."""
    rows, samples = plan.totals(steps)
    corpora = [
        {
            "path": str(part.stores),
            "examples": len(part),
            "hours": part.seconds() / 3600,
            "rows_drawn": count,
            "hours_drawn": own / rate / 3600,
            "passes": count / len(part),
        }
        for part, count, own in zip(view.parts, rows.tolist(), samples.tolist(), strict=True)
    ]
    return {"steps": steps, "corpora": corpora}


def measure_speed(loader: "Loader", limit: float) -> dict[str, Any]:
    """Runs an endless loader for `limit` seconds after its first batch, counting unpadded audio in valid rows."""
    batches = loader._schedule.batches
    audio = [(name, field.sample_rate) for name, field in loader.fields.items() if isinstance(field, BoundAudio)]

    def count_seconds(batch: Batch) -> float:
        if audio:
            return int(batch[f"{audio[0][0]}_lengths"][batch["valid"]].sum()) / audio[0][1]
        durations = batches.view.durations(batch["index"][batch["valid"]].astype(np.int64))
        return float(np.minimum(durations, batches.examples.lengths[-1] / batches.examples.sample_rate).sum())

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
    }
