"""What a corpus holds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.clock.stored_turns import stored_turns
from grainspeech.corpus.views.view import View
from grainspeech.store.column_types import is_json, to_python
from grainspeech.store.index import RESERVED_COLUMNS
from grainspeech.store.layout import Encoding

_QUANTILES = {"min": 0, "p5": 0.05, "median": 0.5, "p95": 0.95, "max": 1}
_MAX_DISTINCT, _SAMPLED = 10_000, 20_000


def describe_corpus(view: View) -> dict[str, Any]:
    lengths, stores = view.order.lengths, view.stores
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
        "array_types": {name: _describe_array(view, name) for name in stores.arrays},
        "turns": _describe_turns(view),
        "fingerprint": stores.parts[0].metadata.fingerprint if len(stores.parts) == 1 else stores.fingerprint,
    }


def _sampled_rows(view: View) -> NDArray[np.int64]:
    return np.linspace(0, len(view) - 1, min(len(view), _SAMPLED), dtype=np.int64)


def _describe_array(view: View, name: str) -> dict[str, Any]:
    """Of a whole stored corpus, judged by a sample. A rate of 0 is none."""
    spans = np.concatenate([part.streams[name].spans[:_SAMPLED] for part in view.stores.parts if name in part.streams])
    spans = spans[spans["encoding"] != Encoding.ABSENT]
    types = [Encoding(number).name.lower().replace("file", "encoded") for number in np.unique(spans["encoding"])]
    return {"dtypes": types, "rates": np.unique(spans["rate"]).tolist()}


def _describe_turns(view: View) -> dict[str, Any] | None:
    """`overlap` is the share of the time with a turn that has several."""
    if "supervisions" not in view.columns:
        return None
    rows = _sampled_rows(view)
    count = 0
    speakers = set()
    spoken = 0.0
    overlapped = 0.0
    examples = 0
    for part in np.array_split(rows, -(-len(rows) // 1000)):
        for stored in stored_turns(view.stores, view.rows(part)):
            turns = stored.labelled.turns
            if stored.is_assumed or not turns:
                continue
            examples = examples + 1
            count = count + len(turns)
            speakers |= {str(turn.speaker) for turn in turns if turn.speaker is not None}
            edges = sorted([(turn.start, 1) for turn in turns] + [(turn.end, -1) for turn in turns])
            times, changes = np.array(edges).T
            seconds = np.diff(times)
            active = np.cumsum(changes)[:-1]
            spoken = spoken + seconds[active > 0].sum()
            overlapped = overlapped + seconds[active > 1].sum()
    return {
        "examples": examples,
        "count": count,
        "speakers": len(speakers),
        "overlap": float(overlapped / (spoken or 1)),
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
    type_name = "json" if is_json(field) else str(field.type).partition("<")[0]
    return {
        "type": type_name,
        "missing": missing,
        "distinct": None if distinct is None else len(distinct),
        "example": example,
    }
