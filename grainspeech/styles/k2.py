"""A batch as the dict of Lhotse's `K2SpeechRecognitionDataset`."""

from typing import Any

import numpy as np

from grainspeech.batching.base import Indices
from grainspeech.errors import import_extra
from grainspeech.fields.base import Batch, Request
from grainspeech.fields.supervisions import find_series, timeline_of
from grainspeech.fields.timeline import Timeline
from grainspeech.fields.turns import read_supervisions
from grainspeech.formats.supervisions import Supervision
from grainspeech.loading.batches import Batches

_CUT_KEYS = ("text", "speaker", "language", "gender", "custom")


class K2Dicts:
    """`inputs` and `supervisions`, longest row first. The inputs are the loader's features, or else its audio."""

    def __init__(self, batches: Batches, with_cuts: bool) -> None:
        self._view, series = batches.view, batches.assembly.series
        self._name = find_series(series, None, "style='k2'")
        self._unit, self._with_cuts = series[self._name].unit, with_cuts
        if with_cuts:
            import_extra("lhotse", "lhotse", "style='k2_with_cuts'")

    def __call__(self, batch: Batch, request: Request, kept: Indices) -> dict[str, Any]:
        timeline, indices = timeline_of(request, self._name, self._view), batch["index"].astype(np.int64)
        order = kept[np.argsort(-timeline.seconds[kept], kind="stable")]
        listed = read_supervisions(self._view.stores, self._view.rows(indices[order]))
        sequence, turns = (
            np.repeat(np.arange(len(order)), list(map(len, listed))),
            [turn for own in listed for turn in own],
        )
        times = timeline.place(order[sequence], *_times(turns))
        shown = np.flatnonzero(timeline.shows(order[sequence], *times))
        sequence, turns, times = sequence[shown], [turns[i] for i in shown], (times[0][shown], times[1][shown])
        row = order[sequence]
        starts, counts = timeline.intervals(row, *times)
        supervisions: dict[str, Any] = {
            "text": [turn.get("text") for turn in turns],
            "sequence_idx": sequence.astype(np.int32),
            f"start_{self._unit}": starts.astype(np.int32),
            f"num_{self._unit}s": counts.astype(np.int32),
        }
        if self._with_cuts:
            ids = self._view.column("id", indices).to_pylist()
            supervisions["cut"] = _cuts(ids, timeline, row, turns, *times)
        words = [(turn.get("alignment") or {}).get("word") for turn in turns]
        if self._unit == "frame" and words and None not in words:
            supervisions |= _words(timeline, row, words)
        inputs = batch[self._name][order]
        is_multichannel = self._unit == "sample" and inputs.ndim == 3
        return {"inputs": inputs.swapaxes(1, 2).copy() if is_multichannel else inputs, "supervisions": supervisions}


def _times(items: list[Any]) -> tuple[Any, Any]:
    return np.array([item["start"] for item in items], float), np.array([item["duration"] for item in items], float)


def _words(timeline: Timeline, rows: Indices, words: list[Any]) -> dict[str, Any]:
    found: dict[str, Any] = {
        "word": [[item["symbol"] for item in own] for own in words],
        "word_start": [],
        "word_end": [],
    }
    for row, own in zip(rows, words, strict=True):
        same = np.full(len(own), row)
        starts, durations = timeline.place(same, *_times(own))
        found["word_start"].append(timeline.step_at(same, starts).tolist())
        found["word_end"].append(timeline.step_at(same, np.round(starts + durations, 8)).tolist())
    return found


def _cuts(ids: list[str], timeline: Timeline, rows: Indices, turns: list[Supervision], *times: Any) -> list[Any]:
    """Cuts without a recording or features: enough for ids, texts and times."""
    lhotse = import_extra("lhotse", "lhotse", "style='k2_with_cuts'")
    cuts = {row: lhotse.MonoCut(ids[row], 0.0, float(timeline.seconds[row]), 0) for row in set(rows.tolist())}
    for row, turn, start, duration in zip(rows.tolist(), turns, *(values.tolist() for values in times), strict=True):
        names = turn.get("id") or ids[row], turn.get("recording_id") or ids[row]
        cuts[row].supervisions.append(
            lhotse.SupervisionSegment(*names, start, duration, **{key: turn.get(key) for key in _CUT_KEYS})
        )
    return [cuts[row] for row in rows.tolist()]
