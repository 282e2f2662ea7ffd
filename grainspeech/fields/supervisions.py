"""The `Intervals` and `Mask` fields: where the supervisions lie in another field's rows."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.batching.base import Indices
from grainspeech.corpus.views import View
from grainspeech.errors import GrainspeechError, suggest
from grainspeech.fields.base import Batch, BoundField, Field, Request, Room, Series, Spec, spec
from grainspeech.fields.timeline import Floats, Timeline
from grainspeech.fields.turns import encode_turns, most_within, turns_near
from grainspeech.options import Count, Name


@dataclasses.dataclass(frozen=True, kw_only=True)
class Intervals(Field):
    """Lhotse's supervision intervals, as int32 (rows, slots), in the order listed.

    The keys are `sequence_idx`; `start_sample` and `num_samples`, or `start_frame` and `num_frames`;
    `supervision_idx`, the place in the example's `supervisions`; and bool `supervision_valid`. Intervals are cut to
    what the row shows, and one that it does not show takes no slot. No row ever has more than there are slots.

    Args:
      of: The audio or features that they refer to. Needed if the batch has several.
      prefix: Put before each key, for a batch with several such fields.
    """

    of: Name | None = None
    prefix: str = ""

    @property
    def key(self) -> str:
        return f"{self.prefix}sequence_idx"

    def bind(self, view: View, seed: int) -> BoundField:
        return _BoundIntervals(self, view, None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mask(Field):
    """`mask`, float32 (rows, samples or frames): 1 where there is a supervision, and 0 elsewhere and on padding.

    Args:
      of: The audio or features that it lines up with. Needed if the batch has several.
      name: The batch key.
      alignment: A kind, such as `word`. A supervision that has it marks only its items.
      per_speaker: (rows, speakers, samples or frames), with an example's speakers in the order of their names.
        `<name>_speakers`, int32 (rows,), says how many it has.
      speakers: The size of that axis. By default, the most in one example; fewer is an error.
    """

    of: Name | None = None
    name: Name = "mask"
    alignment: Name | None = None
    per_speaker: bool = False
    speakers: Count | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.speakers and not self.per_speaker:
            raise GrainspeechError("Mask: speakers needs per_speaker=True.")

    @property
    def key(self) -> str:
        return self.name

    def bind(self, view: View, seed: int) -> BoundField:
        return _BoundMask(self, view)


def find_series(series: Mapping[str, Series], wanted: str | None, user: str) -> str:
    """Features are meant rather than the audio that came with them."""
    frames = [name for name, found in series.items() if found.unit == "frame"]
    if wanted is None and len(frames or series) == 1:
        return next(iter(frames or series))
    if not series:
        raise GrainspeechError(f"{user} needs an Audio or a Features field to refer to.")
    if wanted is None or wanted not in series:
        raise GrainspeechError(f"{user} must say which array it refers to, with of=. {suggest(wanted or '', series)}")
    return wanted


def timeline_of(request: Request, name: str, view: View) -> Timeline:
    timeline = request.timelines[name]()
    if np.isnan(timeline.scale).any():
        example = view.id_of(int(request.indices[np.isnan(timeline.scale).argmax()]))
        raise GrainspeechError(
            f"A Custom transform changed the length of {example!r}, so its supervisions have no place."
        )
    return timeline


class _Marking(BoundField):
    def __init__(self, field: Intervals | Mask, view: View, alignment: str | None) -> None:
        self._field, self._view = field, view
        self._turns, self.data_checksum = encode_turns(view, alignment)

    def link(self, series: Mapping[str, Series], fields: Sequence[BoundField]) -> None:
        self.follows = self._of = find_series(series, self._field.of, self._field.describe())
        self._series = series[self._of]

    def _shown(self, request: Request) -> tuple[Timeline, Indices, NDArray[Any], Floats, Floats]:
        """The stretches that the rows show: their rows, themselves, and their starts and durations there."""
        timeline = timeline_of(request, self._of, self._view)
        row, turns = turns_near(self._turns, self._view.rows(request.indices), *timeline.shown_span())
        starts, durations = timeline.place(row, turns["start"], turns["duration"])
        kept = timeline.shows(row, starts, durations)
        return timeline, row[kept], turns[kept], starts[kept], durations[kept]


class _BoundIntervals(_Marking):
    _field: Intervals

    def link(self, series: Mapping[str, Series], fields: Sequence[BoundField]) -> None:
        super().link(series, fields)
        view, unit, seconds = self._view, self._series.unit, self._series.seconds
        names = ("sequence_idx", f"start_{unit}", f"num_{unit}s", "supervision_idx", "supervision_valid")
        self._keys = [self._field.prefix + name for name in names]
        if not view.has_whole_examples:
            seconds = min(seconds, (view.lengths["frames"] / view.lengths["rate"]).max())
        if np.isinf(seconds):
            self._sizes = view.greatest(lambda indices: self._turns.lengths[view.rows(indices)])
        else:
            self._sizes = np.full(
                len(view.lengths), max(most_within(self._turns, rows, seconds) for rows, _ in view.table_uses())
            )

    def specs(self, room: Room) -> dict[str, Spec]:
        slots = room.most(self._sizes)
        return {**dict.fromkeys(self._keys, spec(np.int32, slots)), self._keys[-1]: spec(np.bool_, slots)}

    def load(self, request: Request) -> Batch:
        timeline, row, turns, starts, durations = self._shown(request)
        counts = np.bincount(row, minlength=len(request.indices))
        slot, shape = (
            np.arange(len(row)) - (np.cumsum(counts) - counts)[row],
            (len(counts), request.width(self._sizes, counts)),
        )
        columns = np.zeros((4, *shape), np.int32)
        columns[0] = request.positions[:, None]
        columns[1:, row, slot] = *timeline.intervals(row, starts, durations), turns["number"]
        return dict(zip(self._keys, [*columns, np.arange(shape[1]) < counts[:, None]], strict=True))


class _BoundMask(_Marking):
    _field: Mask

    def __init__(self, field: Mask, view: View) -> None:
        super().__init__(field, view, field.alignment)
        self.speakers = max(self._most_speakers(rows) for rows, _ in view.table_uses()) if field.per_speaker else 1

    def _most_speakers(self, rows: Indices) -> int:
        row, _, turns = self._turns.items(rows)
        limit = self._field.speakers
        if (is_bad := (turns["speaker"] < 0) | (turns["speaker"] >= (limit or np.inf))).any():
            example = self._view.stores.column("id", rows[row[is_bad][:1]])[0].as_py()
            cause = (
                "a supervision with no speaker" if turns["speaker"][is_bad][0] < 0 else f"more than {limit} speakers"
            )
            raise GrainspeechError(f"{self._field.describe()}: example {example!r} has {cause}.")
        return limit or int(turns["speaker"].max(initial=0)) + 1

    def specs(self, room: Room) -> dict[str, Spec]:
        name, steps = self._field.name, room.most(self._series.sizes)
        if self._field.per_speaker:
            return {name: spec(np.float32, self.speakers, steps), f"{name}_speakers": spec(np.int32)}
        return {name: spec(np.float32, steps)}

    def load(self, request: Request) -> Batch:
        field, (timeline, row, turns, starts, durations) = self._field, self._shown(request)
        mask = np.zeros((len(request.indices), self.speakers, timeline.width), np.float32)
        marks = np.array([row, turns["speaker"] * field.per_speaker, *timeline.ranges(row, starts, durations)])
        for number, speaker, first, stop in marks.T.tolist():
            mask[number, speaker, first:stop] = 1
        if not field.per_speaker:
            return {field.name: mask[:, 0]}
        rows, counts = self._view.rows(request.indices), np.zeros(len(mask), np.int32)
        has_turns = self._turns.lengths[rows] > 0
        counts[has_turns] = self._turns.values["speakers"][self._turns.starts[rows[has_turns]]]
        return {field.name: mask, f"{field.name}_speakers": counts}
