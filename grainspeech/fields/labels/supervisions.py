"""The `Intervals` and `Mask` fields: where the supervisions lie in another field's rows."""

import dataclasses
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from grainspeech.base.errors import GrainspeechError, suggest
from grainspeech.base.fingerprints import hash_texts
from grainspeech.base.options import Count, Name
from grainspeech.clock.timeline import Timeline
from grainspeech.clock.transcripts import Marks, Transcripts
from grainspeech.clock.turn_index import is_on_channels, places_within, whole_index
from grainspeech.clock.turn_tables import Role
from grainspeech.corpus.columns.shown import require_stored
from grainspeech.corpus.views.view import Everything, View
from grainspeech.fields.examples import Examples
from grainspeech.fields.field import BoundField, Field
from grainspeech.fields.labels.checks import check_channels, check_times
from grainspeech.fields.placement import Placement
from grainspeech.fields.rows import Rows
from grainspeech.fields.specs import Spec
from grainspeech.store.cache.writer import Writer
from grainspeech.store.encoded import Encoded, add_rows, row_chunks
from grainspeech.store.layout import Table
from grainspeech.store.stores import Indices


@dataclasses.dataclass(frozen=True, kw_only=True)
class Intervals(Field):
    """Lhotse's supervision intervals, as int32 (rows, slots), in the order listed.

    The keys are `sequence_idx`; `start_sample` and `num_samples`, or `start_frame` and `num_frames`;
    `supervision_idx`, the place in the example's `supervisions`, or for a window in its source's; and bool
    `supervision_valid`. Intervals are cut to what the row shows, and one that it does not show takes no slot. No row
    ever has more than there are slots.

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
      per_channel: (rows, channels, samples or frames), with a row for each stored channel, or for each that the audio
        keeps. Without it, a supervision on any of those counts.

    >>> batch = gs.Loader(gs.Corpus("corpora/meetings"), gs.Fixed(1), [gs.Array("codes"), gs.Mask()]).batches[0]
    >>> batch["mask"].shape, float(batch["mask"].sum())
    ((1, 400), 225.0)
    """

    of: Name | None = None
    name: Name = "mask"
    alignment: Name | None = None
    per_speaker: bool = False
    speakers: Count | None = None
    per_channel: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.speakers and not self.per_speaker:
            raise GrainspeechError("Mask: speakers needs per_speaker=True.")
        if self.per_speaker and self.per_channel:
            raise GrainspeechError("Mask takes per_speaker or per_channel, not both. Use two masks.")

    def bind(self, examples: Examples) -> BoundField:
        return _BoundMask(self, self.alignment)


def find_timed_array(specs: Mapping[str, Spec], wanted: str | None, user: str) -> str:
    """The key of the array that a mask or intervals refer to.

    By default, features are meant rather than the audio that came with them, and the example's rather than a partner's.
    """
    timed = {name: spec.placement for name, spec in specs.items() if spec.placement.runs_along_time}
    if not timed:
        raise GrainspeechError(f"{user} needs an Audio or a Features field to refer to.")
    likeliest = [name for name, placement in timed.items() if not placement.is_partner] or list(timed)
    likeliest = [name for name in likeliest if timed[name].unit == "frame"] or likeliest
    if wanted is None and len(likeliest) == 1:
        (chosen,) = likeliest
        inputs = [name for name, placement in timed.items() if placement.planned_samples is not None]
        if inputs and chosen not in inputs:
            warnings.warn(
                f"{user} lines up with {chosen!r}, which is the only array of frames, and not with {inputs[0]!r}. "
                "Say which is meant, with of=.",
                stacklevel=1,
            )
        return chosen
    if wanted is None or wanted not in timed:
        raise GrainspeechError(f"{user} must say which array it refers to, with of=. {suggest(wanted or '', timed)}")
    return wanted


def shown_view(placement: Placement) -> View:
    """The view whose examples an array shows. It is an error if the array's steps have no instants."""
    if placement.unplaced or placement.view is None:
        raise GrainspeechError(placement.unplaced)
    return placement.view


def timeline_of(rows: Rows, name: str) -> Timeline:
    timeline = rows.timeline(name)
    if np.isnan(timeline.scale).any():
        example = rows.view.id_of(int(rows.indices[timeline.owners[np.isnan(timeline.scale).argmax()]]))
        raise GrainspeechError(
            f"A Custom transform changed the length of {example!r}, so its supervisions have no place."
        )
    return timeline


class _Marking:
    """What `Intervals` and `Mask` have in common: the array that they refer to, and its supervisions."""

    def __init__(self, field: Any, alignment: str | None) -> None:
        self._field, self._alignment = field, alignment

    def _refer(self, examples: Examples) -> View:
        """Finds the array that it refers to, and gives the view that the array shows."""
        self._of = find_timed_array(examples.specs, self._field.of, self._field.describe())
        self._placement = examples.specs[self._of].placement
        view = shown_view(self._placement)
        require_stored(view, "supervisions", self._field.describe())
        check_times(view, self._field.describe())
        self._stores = view.stores
        self._channels = self._placement.channels or view.channels
        whole_index(self._stores, self._alignment)
        self.checksum = hash_texts(*map(self._stores.column_checksum, ("supervisions", "speaker")))
        return view

    def _marks(self, timeline: Timeline) -> Marks:
        return Transcripts(timeline, is_repeated=True).marks(self._alignment)


class _BoundIntervals(_Marking):
    """`Intervals` on one loader."""

    def specs(self, examples: Examples) -> Mapping[str, Spec]:
        view = self._refer(examples)
        unit = self._placement.unit
        names = ("sequence_idx", f"start_{unit}", f"num_{unit}s", "supervision_idx", "supervision_valid")
        self._keys = [self._field.prefix + name for name in names]
        self._lists_anew = view.time.renumbers_turns
        slots = self._slots(view)
        max_length = slots.max() if self._placement.is_partner else slots
        first = Spec((None,), np.int32, max_length=max_length, has_lengths=False)
        others = {key: Spec((None,), np.int32, like=self._keys[0]) for key in self._keys[1:]}
        return {self._keys[0]: first} | others | {self._keys[-1]: Spec((None,), np.bool_, like=self._keys[0])}

    def _slots(self, view: View) -> Indices:
        """The most supervisions that a row can show, in each length class."""
        seconds = self._placement.most_seconds
        index = whole_index(self._stores)
        if view.time.cuts:
            seconds = min(seconds, view.order.seconds.max())
        if np.isinf(seconds) and not view.time.is_edited:
            return view.order.greatest(lambda indices: index.counts(view.rows(indices)))
        most = np.iinfo(np.int32).max
        if not np.isinf(seconds):  # of one piece
            most = max(index.most_within(rows, seconds * view.time.fastest) for rows, _ in view.stored_uses())
            if not view.time.joins:
                return np.full(len(view.order.lengths), most)

        def in_all_pieces(indices: Indices) -> Indices:
            clock = view.clock(indices, None)
            return np.add.reduceat(np.minimum(index.counts(clock.rows), most), clock.firsts)

        return view.order.greatest(in_all_pieces)

    def load(self, rows: Rows) -> Mapping[str, Any]:
        timeline = timeline_of(rows, self._of)
        marks = self._marks(timeline)
        counts = np.bincount(marks.examples, minlength=len(rows))
        width = rows.width(self._keys[0], counts)
        columns = np.zeros((4, len(rows), width), np.int32)
        columns[0] = rows.positions[:, None]
        starts, sizes = timeline.intervals(marks.examples, marks.starts, marks.durations)
        numbers = self._listed_numbers(timeline, marks) if self._lists_anew else marks.stretches["number"]
        columns[1:, marks.examples, places_within(counts)] = starts, sizes, numbers
        return dict(zip(self._keys, [*columns, np.arange(width) < counts[:, None]], strict=True))

    def _listed_numbers(self, timeline: Timeline, marks: Marks) -> Indices:
        """Places among the supervisions that the examples show on all channels, which is what such views list."""

        def keys_of(timeline: Timeline, marks: Marks) -> Iterator[tuple[int, int, int]]:
            columns = marks.examples, timeline.rows[marks.pieces], marks.stretches["number"]
            return zip(*(values.tolist() for values in columns), strict=True)

        of_examples = Timeline.of_clock(timeline.clock._replace(channels=None))
        listed = self._marks(of_examples)
        places = places_within(np.bincount(listed.examples, minlength=len(timeline.lengths)))
        numbers = dict(zip(keys_of(of_examples, listed), places.tolist(), strict=True))
        return np.array([numbers.get(key, -1) for key in keys_of(timeline, marks)], np.int64)


class _BoundMask(_Marking):
    """`Mask` on one loader. A lane is one row of an example's mask: all its speech, one speaker's, or one channel's."""

    def specs(self, examples: Examples) -> Mapping[str, Spec]:
        view = self._refer(examples)
        field = self._field
        self.speakers = self._lane_count = 1
        if field.per_channel:
            self._lane_channels = self._channels or tuple(range(view.recordings.order.lengths["channels"].max()))
            self._lane_count = max(len(self._lane_channels), 1)
            for channel in self._lane_channels[-1:]:
                check_channels(view, (channel,))
            return {field.name: Spec((self._lane_count, None), like=self._of)}
        if not field.per_speaker:
            return {field.name: Spec((None,), like=self._of)}
        self._speakers = self._speakers_of_rows()
        self.speakers = self._lane_count = max(self._most_speakers(*group) for group in _groups_of_rows(view))
        return {field.name: Spec((self.speakers, None), like=self._of), f"{field.name}_speakers": Spec((), np.int32)}

    def _heard_turns(self, rows: Indices) -> tuple[Indices, Table]:
        positions, stretches = whole_index(self._stores).all_of(rows)
        is_kept = stretches["role"] != Role.UNANNOTATED
        is_kept &= is_on_channels(self._stores, rows[positions], stretches, self._channels)
        return positions[is_kept], stretches[is_kept]

    def _speakers_of_rows(self) -> Encoded:
        """Each stored row's speakers, ascending, as places among all their names. -1 stands for one with no name."""
        ranks = np.append(whole_index(self._stores).speaker_ranks, -1)

        def make(writer: Writer) -> None:
            add_rows(writer, np.zeros(0, np.int32), np.zeros(0, np.int32))
            for rows in row_chunks(len(self._stores)):
                positions, turns = self._heard_turns(rows)
                positions, speakers = _distinct_pairs(positions, ranks[turns["speaker"]])
                add_rows(writer, speakers, np.bincount(positions, minlength=len(rows)))

        return Encoded.of(Everything(self._stores).cached("speakers of recordings", [self._channels], make))

    def _speakers_of_examples(self, owners: Indices, rows: Indices) -> tuple[Indices, Indices]:
        """Each example and speaker once, ascending, for the examples that own these stored rows."""
        pieces, _, speakers = self._speakers.items(rows)
        return _distinct_pairs(owners[pieces], speakers)

    def _most_speakers(self, owners: Indices, rows: Indices) -> int:
        limit = self._field.speakers
        (pieces, _, speakers) = self._speakers.items(rows)
        self._refuse(rows[pieces[speakers < 0]], "a supervision with no speaker")
        counts = np.bincount(self._speakers_of_examples(owners, rows)[0], minlength=len(rows))
        self._refuse(rows[counts[owners] > (limit or np.inf)], f"more than {limit} speakers")
        return limit or max(int(counts.max(initial=0)), 1)

    def _refuse(self, rows: Indices, cause: str) -> None:
        if len(rows):
            example = self._stores.column("id", rows[:1])[0].as_py()
            raise GrainspeechError(f"{self._field.describe()}: example {example!r} has {cause}.")

    def _channel_lanes(self, rows: Indices, marks: Marks) -> tuple[Indices, Indices]:
        """Each mark, once for each lane that it is on, and those lanes. A channel that a row lacks stays empty."""
        channel_counts = self._stores.spans(rows)["width"]
        is_on = [
            is_on_channels(self._stores, rows, marks.stretches, (channel,)) & (channel < np.maximum(channel_counts, 1))
            for channel in self._lane_channels or (0,)
        ]
        lanes, marked = np.nonzero(is_on)
        return marked, lanes

    def load(self, rows: Rows) -> Mapping[str, Any]:
        field = self._field
        timeline = timeline_of(rows, self._of)
        marks = self._marks(timeline)
        made = {}
        marked = np.arange(len(marks.examples))
        lanes = np.zeros_like(marks.examples)
        if field.per_channel:
            marked, lanes = self._channel_lanes(timeline.rows[marks.pieces], marks)
        if field.per_speaker:
            examples, speakers = self._speakers_of_examples(timeline.clock.owners, timeline.clock.rows)
            counts = np.bincount(examples, minlength=len(rows))
            lane_speakers = np.full((len(rows), self._lane_count), np.iinfo(np.int64).max)
            lane_speakers[examples, places_within(counts)] = speakers
            marked_speakers = whole_index(self._stores).speaker_ranks[marks.stretches["speaker"]]
            lanes = (lane_speakers[marks.examples] < marked_speakers[:, None]).sum(axis=1)
            made[f"{field.name}_speakers"] = counts.astype(np.int32)
        firsts, stops = timeline.ranges(marks.examples, marks.starts, marks.durations)
        mask = np.zeros((len(rows), self._lane_count, timeline.width), np.float32)
        for row, lane, first, stop in np.array(
            [marks.examples[marked], lanes, firsts[marked], stops[marked]]
        ).T.tolist():
            mask[row, lane, first:stop] = 1
        return {field.name: mask if field.per_speaker or field.per_channel else mask[:, 0], **made}


def _distinct_pairs(firsts: Indices, seconds: Indices) -> tuple[Indices, Indices]:
    """Each pair of a first and a second number once, in ascending order."""
    order = np.lexsort((seconds, firsts))
    firsts = firsts[order]
    seconds = seconds[order]
    is_new = np.ones(len(order), bool)
    is_new[1:] = (np.diff(firsts) != 0) | (np.diff(seconds) != 0)
    return firsts[is_new], seconds[is_new]


def _groups_of_rows(view: View) -> Iterator[tuple[Indices, Indices]]:
    """The stored rows that a view uses, each with a number that it shares with those that it is joined to."""
    if view.time.joins:
        for indices in view.chunks():
            clock = view.clock(indices, None)
            yield clock.owners, clock.rows
    else:
        for rows, _ in view.stored_uses():
            yield np.arange(len(rows)), rows
