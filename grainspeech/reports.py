"""What a corpus holds, what a plan will do, and how fast a loader runs."""

import time
from typing import TYPE_CHECKING, Any

import numpy as np

from grainspeech.batches import Batches
from grainspeech.corpus.views import View
from grainspeech.errors import GrainspeechError
from grainspeech.fields.audio import BoundAudio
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


def describe_plan(batches: Batches) -> dict[str, Any]:
    """For one epoch. Padding is the share of the planned audio arrays beyond each example's planned length."""
    examples, shapes, view = batches.examples, batches.plan.steps_by_shape, batches.view
    rows = sum(steps * shape.rows for shape, steps in shapes.items())
    padded = sum(steps * shape.rows * shape.length for shape, steps in shapes.items())
    return {
        "stored_examples": len(view.stores),
        "stages": [stage._asdict() for stage in view.stages],
        "examples": len(view),
        "hours": view.seconds() / 3600,
        "steps_per_epoch": batches.steps_per_epoch,
        "sample_rate": examples.sample_rate,
        "shapes": [
            {
                "rows": shape.rows,
                "samples": shape.length,
                "seconds": shape.length / examples.sample_rate,
                "steps": steps,
            }
            for shape, steps in shapes.items()
        ],
        "rows": rows,
        "filler_rows": rows - len(view) if batches.plan.is_a_cover else 0,
        "padding": 1 - int(examples.lengths @ examples.counts) / padded if batches.plan.is_a_cover else None,
    }


def measure_speed(loader: "Loader", limit: float) -> dict[str, Any]:
    """Runs an endless loader for `limit` seconds after its first batch, counting unpadded audio in valid rows."""
    audio = [(name, field.sample_rate) for name, field in loader.fields.items() if isinstance(field, BoundAudio)]
    if not audio:
        raise GrainspeechError("bench measures audio, and the loader has no Audio field.")
    name, rate = audio[0]
    started = time.perf_counter()
    batches = iter(loader)
    next(batches)
    first = time.perf_counter()
    steps = examples = samples = 0
    for batch in batches:
        steps += 1
        examples += int(batch["valid"].sum())
        samples += int(batch[f"{name}_lengths"][batch["valid"]].sum())
        if (elapsed := time.perf_counter() - first) >= limit:
            break
    batches.close()
    return {
        "audio_seconds_per_second": samples / rate / elapsed,
        "examples_per_second": examples / elapsed,
        "batches_per_second": steps / elapsed,
        "first_batch_seconds": first - started,
        "epochs": steps / loader.steps_per_epoch,
    }
