"""A batch as the dict of Lhotse's `K2SpeechRecognitionDataset`."""

from typing import Any

import numpy as np

from grainspeech.corpus.example import require_stored
from grainspeech.corpus.stores import Indices
from grainspeech.corpus.supervisions import supervisions_near
from grainspeech.errors import GrainspeechError, import_extra
from grainspeech.fields.field import Batch
from grainspeech.fields.supervisions import find_track, timeline_of
from grainspeech.fields.timeline import Timeline
from grainspeech.formats.supervisions import Supervision
from grainspeech.loading.batches import Batches
from grainspeech.loading.outputs import Outputs

_CUT_KEYS = ("text", "speaker", "language", "gender", "custom")


class K2Dicts:
    """`inputs` and `supervisions`, longest row first. The inputs are the loader's features, or else its audio."""

    def __init__(self, batches: Batches, with_cuts: bool) -> None:
        self._view, self._name = batches.view, find_track(batches.binding.specs, None, "style='k2'")
        track = batches.binding.specs[self._name].track
        assert track
        if track.unplaced:
            raise GrainspeechError(track.unplaced)
        for column in ("supervisions", "text"):
            require_stored(track.view, column, "style='k2'")
        self._unit, self._with_cuts = track.unit, with_cuts
        if with_cuts:
            import_extra("lhotse", "lhotse", "style='k2_with_cuts'")

    def __call__(self, batch: Batch, outputs: Outputs, kept: Indices) -> dict[str, Any]:
        timeline, indices = timeline_of(outputs.rows, self._name), batch["index"].astype(np.int64)
        order = kept[np.argsort(-timeline.seconds[kept], kind="stable")]
        near = supervisions_near(timeline.clock.stores, timeline.rows, *timeline.shown_spans())
        edges = np.searchsorted(timeline.owners, np.arange(len(indices) + 1)).tolist()
        listed = [
            (place, piece, turn)
            for place, row in enumerate(order.tolist())
            for piece in range(edges[row], edges[row + 1])
            for turn in near[piece]
        ]
        sequence, pieces = (np.array([item[part] for item in listed], np.int64) for part in (0, 1))
        *times, is_shown = timeline.place(pieces, *_times([turn for _, _, turn in listed]))
        sequence, pieces, times = sequence[is_shown], pieces[is_shown], [values[is_shown] for values in times]
        turns, row = [turn for (_, _, turn), shown in zip(listed, is_shown, strict=True) if shown], order[sequence]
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
            supervisions |= _words(timeline, pieces, words)
        inputs = batch[self._name][order]
        is_multichannel = self._unit == "sample" and inputs.ndim == 3
        return {"inputs": inputs.swapaxes(1, 2).copy() if is_multichannel else inputs, "supervisions": supervisions}


def _times(items: list[Any]) -> tuple[Any, Any]:
    return np.array([item["start"] for item in items], float), np.array([item["duration"] for item in items], float)


def _words(timeline: Timeline, pieces: Indices, words: list[Any]) -> dict[str, Any]:
    firsts, ends = [], []
    for piece, items in zip(pieces, words, strict=True):
        starts, durations, _ = timeline.place(np.full(len(items), piece), *_times(items))
        rows = np.full(len(items), timeline.owners[piece])
        firsts.append(timeline.step_at(rows, starts).tolist())
        ends.append(timeline.step_at(rows, np.round(starts + durations, 8)).tolist())
    return {"word": [[item["symbol"] for item in items] for items in words], "word_start": firsts, "word_end": ends}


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
