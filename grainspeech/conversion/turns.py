"""Every entry's supervisions on their way in: given one form, kept to the chosen channels, and cut apart if asked."""

import bisect
import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from grainspeech.base.errors import BadEntryError
from grainspeech.conversion.recipe import Settings
from grainspeech.conversion.sources import Opener
from grainspeech.formats.entries.entry import (
    LHOTSE_SHORTFALL,
    ArraySource,
    Entry,
    Item,
    Rejected,
    Rule,
    SourceRange,
    Unread,
)
from grainspeech.supervisions.labels import summary_columns
from grainspeech.supervisions.supervision import (
    SUPERVISIONS,
    TEXT,
    UNANNOTATED,
    Supervision,
    as_dicts,
    as_stretches,
    names_channels,
    overlapping,
    parse_supervisions,
)

_ROUNDING_SECONDS = 0.01
_FIRST_CHANNEL_ONLY = "Recordings whose supervisions name only the first channel, kept as those of every channel"
_NOTHING_TO_CUT_BY = "it has no supervisions to cut it by"


class _Channels:
    """Which of an entry's channels its supervisions are on. A position counts among the channels that it has."""

    def __init__(self, positions: dict[int, int], count: int, settings: Settings) -> None:
        """`positions` is from a supervision's name for a channel to its position. It is empty if they tell nothing."""
        self._positions, self._is_averaged = positions, settings.channels == 1
        listed = settings.channels if isinstance(settings.channels, tuple) and positions else ()
        self.chosen = [channel + count if channel < 0 else channel for channel in listed]
        self.kept = self.chosen or list(range(count))

    def of(self, turn: Supervision) -> list[int]:
        """Empty if it is on all."""
        return sorted(self._positions[name] for name in turn.channel or () if name in self._positions)

    def heard(self, turns: Iterable[Supervision], kept: Sequence[int]) -> list[Supervision]:
        return [turn for turn in turns if not self.of(turn) or set(self.of(turn)) & set(kept)]

    def renumbered(self, turns: list[Supervision], kept: Sequence[int]) -> list[Supervision]:
        """With the channels that they have in the stored audio. In mono, each keeps the one that it had."""
        if len(kept) < 2 or self._is_averaged:
            return turns
        stored = [tuple(place for place, position in enumerate(kept) if position in self.of(turn)) for turn in turns]
        return [turn._replace(channel=own) if own else turn for turn, own in zip(turns, stored, strict=True)]


def _parsed(entry: Entry, column: str) -> list[Supervision] | None:
    """None if the entry lacks the column, or has data of its own under that name."""
    if entry.columns.get(column) is None:
        return None
    try:
        return parse_supervisions(entry.columns[column])
    except BadEntryError:
        entry.notes += (f"Entries whose {column!r} are no list of objects with start and duration, stored as they are",)
        return None


def with_transcripts(items: Iterable[Item], settings: Settings, per_supervision: bool = False) -> Iterator[Item]:
    with Opener() as opener:
        for item in items:
            if not isinstance(item, Entry):
                yield item
                continue
            turns = _parsed(item, SUPERVISIONS)
            unannotated = _parsed(item, UNANNOTATED)
            if per_supervision and not turns:
                yield Rejected(item.place, _NOTHING_TO_CUT_BY)
            elif turns is None and unannotated is None:
                yield item
            else:
                is_choosing = per_supervision or isinstance(settings.channels, tuple)
                channels = _channels_of(item, [*(turns or ()), *(unannotated or ())], settings, is_choosing, opener)
                yield from _examples_of(item, turns, unannotated, channels, per_supervision)


def _channels_of(
    entry: Entry, turns: list[Supervision], settings: Settings, is_choosing: bool, opener: Opener
) -> _Channels:
    if entry.channel_ids:  # its manifest says where each channel is
        order = entry.channels or sorted(entry.channel_ids.values())
        return _Channels({name: order.index(at) for name, at in entry.channel_ids.items()}, len(order), settings)
    if not (is_choosing and entry.sources and (entry.has_turns_by_channel or names_channels(turns))):
        if isinstance(settings.channels, tuple) and 0 not in settings.channels and any(turn.channel for turn in turns):
            entry.notes += (_FIRST_CHANNEL_ONLY,)
        return _Channels({}, 0, settings)
    try:
        with opener.open_audio(entry.sources) as decoder:
            count = len(entry.channels) if entry.channels else decoder.channels
    except BadEntryError:  # which the conversion will meet again, and report
        count = 0
    # Both sides of a call may have been mixed into one channel, and each side may have a file of its own.
    fits = count > 1 and all(0 <= channel < count for turn in turns for channel in turn.channel or ())
    return _Channels({channel: channel for channel in range(count)} if fits else {}, count, settings)


def _examples_of(
    entry: Entry,
    turns: list[Supervision] | None,
    unannotated: list[Supervision] | None,
    channels: _Channels,
    per_supervision: bool,
) -> Iterator[Item]:
    if turns and channels.chosen:
        heard = channels.heard(turns, channels.chosen)
        if len(heard) < len(turns):
            yield Unread("Supervisions of channels that were not chosen", len(turns) - len(heard), entry.place)
            entry.columns = _with_summary(entry.columns, turns, heard)
        turns = heard
    if per_supervision:
        yield from _one_per_supervision(entry, turns or [], unannotated, channels)
        return
    if entry.segment.rule == Rule.NEAREST and turns:
        entry.notes += _overhang_notes(turns, entry)
    _store(entry, turns, unannotated, channels, channels.kept)
    yield entry


def _store(
    entry: Entry,
    turns: list[Supervision] | None,
    unannotated: list[Supervision] | None,
    channels: _Channels,
    kept: Sequence[int],
) -> None:
    if turns is not None:
        entry.columns[SUPERVISIONS] = as_dicts(channels.renumbered(channels.heard(turns, kept), kept))
    if unannotated is not None:
        entry.columns[UNANNOTATED] = as_stretches(channels.renumbered(channels.heard(unannotated, kept), kept))


def _with_summary(columns: dict[str, Any], old: list[Supervision], new: list[Supervision]) -> dict[str, Any]:
    """The columns of an entry that keeps only some of its supervisions."""
    old_summary = summary_columns(old)
    kept = {key: value for key, value in columns.items() if key not in old_summary or value != old_summary[key]}
    if TEXT in kept:  # it was written for the whole recording
        kept["recording_text"] = kept.pop(TEXT)
    silence = {TEXT: ""} if TEXT in old_summary else {}
    return silence | summary_columns(new) | kept


def _one_per_supervision(
    entry: Entry, turns: list[Supervision], unannotated: list[Supervision] | None, channels: _Channels
) -> Iterator[Entry]:
    """Cuts an entry into its supervisions. Overlapping neighbours stay in the column, as in Lhotse."""
    summarised = summary_columns(turns)
    shared = {key: value for key, value in entry.columns.items() if key not in summarised}
    if TEXT in shared:  # of the whole recording, so it is no transcript of one turn
        text = shared.pop(TEXT)
        if text:
            shared["recording_text"] = text
    ordered = sorted(turns, key=lambda turn: turn.start)
    starts = [turn.start for turn in ordered]
    longest = max((turn.duration for turn in turns), default=0)
    for turn in turns:
        start = max(turn.start, 0.0)
        duration = max(round(min(turn.end, entry.segment.extent or math.inf) - start, 8), 0.0)
        part = _part_of(entry, start, duration)
        part.id = None if turn.id is None else str(turn.id)
        part.columns = {**shared, **summary_columns([turn]), SUPERVISIONS: [], "offset": part.segment.start}
        part.notes = tuple(note for note in entry.notes if note != "timed") + _overhang_notes([turn], entry)
        kept = channels.chosen or channels.of(turn) or channels.kept
        if channels.of(turn) and not channels.chosen:
            part.channels = tuple(entry.channels[position] if entry.channels else position for position in kept)
        near = ordered[bisect.bisect_left(starts, start - longest) : bisect.bisect_right(starts, start + duration)]
        stretches = None if unannotated is None else overlapping(unannotated, start, duration)
        _store(part, overlapping(near, start, duration), stretches, channels, kept)
        yield part


def _part_of(entry: Entry, start: float, duration: float) -> Entry:
    offset = round(entry.segment.start + start, 8)
    if entry.segment.rule == Rule.NEAREST:
        segment = entry.segment._replace(start=offset, extent=duration)
    else:
        segment = SourceRange(Rule.ENDS, offset, offset + duration)
    arrays = {name: _narrowed(array, start, duration) for name, array in entry.arrays.items()}
    return dataclasses.replace(entry, name=f"{entry.id or entry.name}@{start:.10g}", segment=segment, arrays=arrays)


def _overhang_notes(turns: list[Supervision], entry: Entry) -> tuple[str, ...]:
    """For text of which only a part is heard."""
    end = (entry.segment.extent or math.inf) if entry.segment.rule == Rule.NEAREST else math.inf
    for turn in turns:
        if turn.text and (turn.start < -_ROUNDING_SECONDS or turn.end > end + _ROUNDING_SECONDS):
            return ("overhang",)
    return ()


def _narrowed(array: ArraySource, start: float, duration: float) -> ArraySource:
    if array.is_recording:
        segment = SourceRange(Rule.NEAREST, array.segment.start + start, duration, LHOTSE_SHORTFALL)
        return array._replace(segment=segment)
    return array._replace(window=((array.window or (0, 0))[0] + start, duration)) if array.rate else array
