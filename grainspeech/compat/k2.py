"""A batch as the dict of Lhotse's `K2SpeechRecognitionDataset`."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from grainspeech.base import frozen
from grainspeech.base.errors import import_extra
from grainspeech.clock.pieces import Floats
from grainspeech.clock.timeline import Timeline
from grainspeech.clock.transcripts import Transcripts
from grainspeech.clock.turns import Turn
from grainspeech.corpus.columns.shown import require_stored
from grainspeech.fields.field import Batch
from grainspeech.fields.labels.supervisions import find_timed_array, shown_view, timeline_of
from grainspeech.loading.assembly import Assembly
from grainspeech.loading.batches import Batches
from grainspeech.loading.corrections import shows_other_text
from grainspeech.store.stores import Indices
from grainspeech.supervisions.supervision import SUPERVISIONS, WORD

_CUT_KEYS = ("speaker", "language", "gender", "custom")


class K2Dicts:
    """`inputs` and `supervisions`, longest row first. The inputs are the loader's features, or else its audio."""

    def __init__(self, batches: Batches, with_cuts: bool) -> None:
        self._view = batches.view
        self._name = find_timed_array(batches.binding.specs, None, "style='k2'")
        placement = batches.binding.specs[self._name].placement
        for column in ("supervisions", "text"):
            require_stored(shown_view(placement), column, "style='k2'")
        self._unit = placement.unit
        self._with_cuts = with_cuts
        is_cut_by_field = bool(placement.content and (placement.is_cut or placement.crop or placement.moves))
        self._is_cut = is_cut_by_field or self._view.time.cuts
        self._has_supervisions = SUPERVISIONS in self._view.stores.columns
        if with_cuts:
            import_extra("lhotse", "lhotse", "style='k2_with_cuts'")

    def corrections(self) -> tuple[frozen.Correction, ...]:
        """Those that bear on the state of an earlier release."""
        return (frozen.K2_TEXT,) if self._has_supervisions and (self._is_cut or shows_other_text(self._view)) else ()

    def __call__(self, batch: Batch, assembly: Assembly, kept: Indices) -> dict[str, Any]:
        timeline = timeline_of(assembly.rows, self._name)
        order = kept[np.argsort(-timeline.seconds[kept], kind="stable")]
        shown = Transcripts(timeline, is_repeated=self._is_cut and self._has_supervisions).turns(with_stored_text=False)
        listed = [list(filter(_is_listed, shown[row])) for row in order.tolist()]
        turns = [turn for own in listed for turn in own]
        sequence = np.repeat(np.arange(len(order)), list(map(len, listed)))
        pieces = np.array([turn.piece for turn in turns], np.int64)
        starts, durations, _ = timeline.place(pieces, *_times([turn.stored for turn in turns]))
        first_steps, step_counts = timeline.intervals(order[sequence], starts, durations)
        supervisions: dict[str, Any] = {
            "text": list(map(_text_of, turns)),
            "sequence_idx": sequence.astype(np.int32),
            f"start_{self._unit}": first_steps.astype(np.int32),
            f"num_{self._unit}s": step_counts.astype(np.int32),
        }
        if self._with_cuts:
            ids = self._view.column("id", batch["index"].astype(np.int64)).to_pylist()
            supervisions["cut"] = _cuts(ids, timeline, order[sequence], turns, starts, durations)
        if self._unit == "frame" and turns and all(WORD in (turn.stored.alignment or ()) for turn in turns):
            supervisions |= _words(timeline, turns)
        inputs = batch[self._name][order]
        is_multichannel = self._unit == "sample" and inputs.ndim == 3
        return {"inputs": inputs.swapaxes(1, 2).copy() if is_multichannel else inputs, "supervisions": supervisions}


def _is_listed(turn: Turn) -> bool:
    """The words of a neighbour are no part of an example's text. Lhotse lists one that lies wholly inside it."""
    return turn.is_own or not (turn.is_cut and turn.stored.text)


def _text_of(turn: Turn) -> str | None:
    if not turn.fault:
        return turn.text
    warnings.warn(
        f"style='k2' gives the whole text of a supervision of which a row has only a part: {turn.fault}. "
        "Use segments(), and no crop.",
        stacklevel=1,
    )
    return turn.stored.text


def _times(stretches: Sequence[Any]) -> tuple[Floats, Floats]:
    starts = np.array([stretch.start for stretch in stretches], float)
    return starts, np.array([stretch.duration for stretch in stretches], float)


def _words(timeline: Timeline, turns: list[Turn]) -> dict[str, Any]:
    made: dict[str, Any] = {"word": [], "word_start": [], "word_end": []}
    for turn in turns:
        words = turn.shown_items(WORD)
        starts, durations, _ = timeline.place(np.full(len(words), turn.piece), *_times(words))
        rows = np.full(len(words), timeline.owners[turn.piece])
        made["word"].append([word.symbol or "" for word in words])
        made["word_start"].append(timeline.step_at(rows, starts).tolist())
        made["word_end"].append(timeline.step_at(rows, np.round(starts + durations, 8)).tolist())
    return made


def _cuts(
    ids: list[str], timeline: Timeline, rows: Indices, turns: list[Turn], starts: Floats, durations: Floats
) -> list[Any]:
    """Cuts without a recording or features: enough for ids, texts and times."""
    lhotse = import_extra("lhotse", "lhotse", "style='k2_with_cuts'")
    cuts = {row: lhotse.MonoCut(ids[row], 0.0, float(timeline.seconds[row]), 0) for row in set(rows.tolist())}
    for row, turn, start, duration in zip(rows.tolist(), turns, starts.tolist(), durations.tolist(), strict=True):
        names = turn.stored.id or ids[row], turn.stored.recording_id or ids[row]
        labels = {key: getattr(turn.stored, key) for key in _CUT_KEYS}
        cuts[row].supervisions.append(lhotse.SupervisionSegment(*names, start, duration, text=_text_of(turn), **labels))
    return [cuts[row] for row in rows.tolist()]
