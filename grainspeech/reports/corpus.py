"""What a corpus holds."""

from typing import Any

import numpy as np

from grainspeech.corpus.views import View
from grainspeech.store.column_types import is_json, to_python
from grainspeech.store.index import RESERVED_COLUMNS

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
    field = view.columns[name]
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
