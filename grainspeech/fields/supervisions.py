"""The `Intervals` and `Mask` fields: where the supervisions lie in another field's rows."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.corpus.example import require_stored
from grainspeech.corpus.pieces import Floats, Pieces
from grainspeech.corpus.stores import Indices
from grainspeech.errors import GrainspeechError, suggest
from grainspeech.fields.examples import Examples
from grainspeech.fields.field import BoundField, Field
from grainspeech.fields.rows import Rows
from grainspeech.fields.specs import Spec, Track
from grainspeech.fields.timeline import Timeline
from grainspeech.fields.turns import encode_speakers, encode_turns, most_within, turns_checksum, turns_near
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

    >>> batch = gs.Loader(gs.Corpus("corpora/meetings"), gs.Fixed(1), [gs.Audio(), gs.Intervals()]).batches[0]
    >>> batch["start_sample"].tolist()
    [[4000, 20000, 44000]]
    """

    of: Name | None = None
    prefix: str = ""

    @property
    def key(self) -> str:
        return f"{self.prefix}sequence_idx"

    def bind(self, examples: Examples) -> BoundField:
        return _BoundIntervals(self, None)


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

    >>> batch = gs.Loader(gs.Corpus("corpora/meetings"), gs.Fixed(1), [gs.Array("codes"), gs.Mask()]).batches[0]
    >>> batch["mask"].shape, float(batch["mask"].sum())
    ((1, 400), 225.0)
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

    def bind(self, examples: Examples) -> BoundField:
        return _BoundMask(self, self.alignment)


def find_track(specs: Mapping[str, Spec], wanted: str | None, user: str) -> str:
    """Features are meant rather than the audio that came with them, and the example's rather than a partner's."""
    tracks = {name: spec.track for name, spec in specs.items() if spec.track}
    if not tracks:
        raise GrainspeechError(f"{user} needs an Audio or a Features field to refer to.")
    likeliest = [name for name, track in tracks.items() if not track.is_partner] or list(tracks)
    likeliest = [name for name in likeliest if tracks[name].unit == "frame"] or likeliest
    if wanted is None and len(likeliest) == 1:
        return likeliest[0]
    if wanted is None or wanted not in tracks:
        raise GrainspeechError(f"{user} must say which array it refers to, with of=. {suggest(wanted or '', tracks)}")
    return wanted


def timeline_of(rows: Rows, name: str) -> Timeline:
    timeline = rows.timeline(name)
    if np.isnan(timeline.scale).any():
        example = rows.view.id_of(int(rows.indices[timeline.owners[np.isnan(timeline.scale).argmax()]]))
        raise GrainspeechError(
            f"A Custom transform changed the length of {example!r}, so its supervisions have no place."
        )
    return timeline


class _Shown(NamedTuple):
    """The turns that a batch shows."""

    rows: Indices  # of the batch
    stored_rows: Indices
    turns: NDArray[Any]
    starts: Floats  # in the batch row's time
    durations: Floats


class _Marking:
    def __init__(self, field: Any, alignment: str | None) -> None:
        self._field, self._alignment = field, alignment

    def _refer(self, examples: Examples) -> Track:
        self._of = find_track(examples.specs, self._field.of, self._field.describe())
        track = examples.specs[self._of].track
        assert track
        if track.unplaced:
            raise GrainspeechError(track.unplaced)
        require_stored(track.view, "supervisions", self._field.describe())
        self._turns = encode_turns(track.view.stores, self._alignment)
        self.checksum = turns_checksum(track.view.stores)
        return track

    def _shown(self, timeline: Timeline) -> _Shown:
        pieces, turns = turns_near(self._turns, timeline.rows, *timeline.shown_spans())
        starts, durations, kept = timeline.place(pieces, turns["start"], turns["duration"])
        return _Shown(
            timeline.owners[pieces[kept]], timeline.rows[pieces[kept]], turns[kept], starts[kept], durations[kept]
        )


class _BoundIntervals(_Marking):
    def specs(self, examples: Examples) -> Mapping[str, Spec]:
        track = self._refer(examples)
        names = ("sequence_idx", f"start_{track.unit}", f"num_{track.unit}s", "supervision_idx", "supervision_valid")
        self._keys = [self._field.prefix + name for name in names]
        self._lists_anew = bool(track.view.time_edits - {"windows", "speeds"})
        slots = self._slots(track)
        first = Spec((None,), np.int32, max_length=slots.max() if track.is_partner else slots, has_lengths=False)
        others = {key: Spec((None,), np.int32, like=self._keys[0]) for key in self._keys[1:]}
        return {self._keys[0]: first} | others | {self._keys[-1]: Spec((None,), np.bool_, like=self._keys[0])}

    def _slots(self, track: Track) -> Indices:
        view, seconds = track.view, track.seconds
        if view.time_edits - {"speeds", "join"}:
            seconds = min(seconds, view.kind_seconds().max())
        if np.isinf(seconds) and not view.time_edits:
            return view.greatest(lambda indices: self._turns.lengths[view.rows(indices)])
        most = np.iinfo(np.int32).max
        if not np.isinf(seconds):  # of one piece
            most = max(most_within(self._turns, rows, seconds * view.fastest) for rows, _ in view.stored_uses())
            if "join" not in view.time_edits:
                return np.full(len(view.lengths), most)

        def in_all_pieces(indices: Indices) -> Indices:
            clock = view.clock(indices, None)
            return np.add.reduceat(np.minimum(self._turns.lengths[clock.rows], most), clock.firsts)

        return view.greatest(in_all_pieces)

    def load(self, rows: Rows) -> Mapping[str, Any]:
        timeline = timeline_of(rows, self._of)
        shown = self._shown(timeline)
        counts = np.bincount(shown.rows, minlength=len(rows))
        slots, width = _places(counts), rows.width(self._keys[0], counts)
        columns = np.zeros((4, len(rows), width), np.int32)
        columns[0] = rows.positions[:, None]
        numbers = self._listed_numbers(timeline.clock, shown) if self._lists_anew else shown.turns["number"]
        columns[1:, shown.rows, slots] = *timeline.intervals(shown.rows, shown.starts, shown.durations), numbers
        return dict(zip(self._keys, [*columns, np.arange(width) < counts[:, None]], strict=True))

    def _listed_numbers(self, clock: Pieces, shown: _Shown) -> Indices:
        """Places among the supervisions that the examples show, which is what such views list."""
        listed = self._shown(Timeline.of_audio(clock, clock, None, clock.lengths, clock.rates, 0))
        places = _places(np.bincount(listed.rows, minlength=len(clock.lengths))).tolist()
        known, wanted = (
            list(zip(side.rows.tolist(), side.stored_rows.tolist(), side.turns["number"].tolist(), strict=True))
            for side in (listed, shown)
        )
        numbers = dict(zip(known, places, strict=True))
        return np.array([numbers.get(key, -1) for key in wanted], np.int64)


def _places(counts: Indices) -> Indices:
    """0 up to each count in turn."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


class _BoundMask(_Marking):
    def specs(self, examples: Examples) -> Mapping[str, Spec]:
        view, name = self._refer(examples).view, self._field.name
        if not self._field.per_speaker:
            self.speakers = 1
            return {name: Spec((None,), like=self._of)}
        self._speakers = encode_speakers(view.stores)
        if "join" in view.time_edits:
            groups = ((clock.owners, clock.rows) for clock in (view.clock(at, None) for at in view.chunks()))
        else:
            groups = ((np.arange(len(rows)), rows) for rows, _ in view.stored_uses())
        self.speakers = max(self._most_speakers(view.stores, owners, rows) for owners, rows in groups)
        return {name: Spec((self.speakers, None), like=self._of), f"{name}_speakers": Spec((), np.int32)}

    def _speaker_keys(self, owners: Indices, rows: Indices) -> Indices:
        """Of the examples that own these stored rows: one for each example and speaker, ascending."""
        pieces, _, speakers = self._speakers.items(rows)
        return np.unique(owners[pieces] << 32 | speakers)

    def _most_speakers(self, stores: Any, owners: Indices, rows: Indices) -> int:
        limit, (pieces, _, turns) = self._field.speakers, self._turns.items(rows)
        counts = np.bincount(self._speaker_keys(owners, rows) >> 32, minlength=len(rows))
        for bad, cause in (
            (rows[pieces[turns["speaker"] < 0]], "a supervision with no speaker"),
            (rows[counts[owners] > (limit or np.inf)], f"more than {limit} speakers"),
        ):
            if len(bad):
                raise GrainspeechError(
                    f"{self._field.describe()}: example {stores.column('id', bad[:1])[0].as_py()!r} has {cause}."
                )
        return limit or max(int(counts.max(initial=0)), 1)

    def load(self, rows: Rows) -> Mapping[str, Any]:
        name, timeline = self._field.name, timeline_of(rows, self._of)
        shown = self._shown(timeline)
        mask, speakers = np.zeros((len(rows), self.speakers, timeline.width), np.float32), np.zeros_like(shown.rows)
        if self._field.per_speaker:
            keys = self._speaker_keys(timeline.clock.owners, timeline.clock.rows)
            named = self._speakers.values[self._speakers.starts[shown.stored_rows] + shown.turns["speaker"]]
            speakers = np.searchsorted(keys, shown.rows << 32 | named) - np.searchsorted(keys, shown.rows << 32)
        marks = np.array([shown.rows, speakers, *timeline.ranges(shown.rows, shown.starts, shown.durations)])
        for row, speaker, first, stop in marks.T.tolist():
            mask[row, speaker, first:stop] = 1
        if not self._field.per_speaker:
            return {name: mask[:, 0]}
        return {name: mask, f"{name}_speakers": np.bincount(keys >> 32, minlength=len(rows)).astype(np.int32)}
