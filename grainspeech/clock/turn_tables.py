"""The tables behind a `TurnIndex`, and how they are made from the supervisions of stored rows."""

import enum
import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from grainspeech.base.passes import warn
from grainspeech.clock.stored_turns import StoredTurns, stored_turns
from grainspeech.store.cache.parts import Part
from grainspeech.store.cache.writer import Writer
from grainspeech.store.encoded import add_rows
from grainspeech.store.stores import Indices, Stores
from grainspeech.supervisions.supervision import TEXT, Supervision, names_channels

# A stretch is a supervision, an item of its alignment, or a part of the row that is not annotated. Those of a row are
# sorted by tier and then by start. One of tier t lasts at most 4 ** t seconds, which bounds the search in each tier.
STRETCH = np.dtype(
    [
        ("start", "<f8"),
        ("duration", "<f8"),
        ("channels", "<u8"),  # a bit for each that it is on, or 0 for all
        ("number", "<i4"),  # its supervision's place in the row
        ("speaker", "<i4"),  # a place in `speaker_ranks`, or -1
        ("tier", "<i4"),
        ("role", "<i4"),
    ]
)
ROW = np.dtype([("first", "<i8"), ("first_turn", "<i8"), ("count", "<i4"), ("flags", "<i4")])

_ROWS_AT_ONCE = 4096  # that are parsed together
_SECONDS_AT_ONCE = 20 * 3600
_LATE_SECONDS = 0.5  # past the end of its audio, from which a supervision cannot be in seconds


class Role(enum.IntEnum):
    """What a stretch is to its row: its own speech, a neighbour's that overlaps it, or audio without labels."""

    OWN = 0
    NEIGHBOUR = 1
    UNANNOTATED = 2


class RowFlag(enum.IntFlag):
    """What is worth knowing of a row before its supervisions are read."""

    UNLABELLED = enum.auto()  # it has no supervisions, text or speaker
    UNREADABLE = enum.auto()  # its `supervisions` are something else
    TEXT_APART = enum.auto()  # its text is not that of its supervisions, and cannot be shared out among them
    LABEL_APART = enum.auto()  # likewise, a speaker or another label from `with_column`
    PAST_THE_END = enum.auto()  # every supervision lies mostly after its audio
    NAMES_CHANNELS = enum.auto()  # it has several channels, and some supervision is on another than the first
    ON_FIRST_CHANNEL = enum.auto()  # it has several channels, and some supervision is on the first alone
    UNKNOWN_CHANNELS = enum.auto()  # it has several channels, and some supervision names one that is none of them
    UNREADABLE_GAPS = enum.auto()  # its `unannotated` is something else


class PartBuilder:
    """Makes one part of an index, in which places and speakers count from 0.

    With `alignment`, a supervision that has that kind stands as its items.
    """

    def __init__(self, alignment: str | None) -> None:
        self._alignment = alignment
        self._speakers: dict[str, int] = {}
        self._rows: list[tuple[int, ...]] = []
        self._stretches: list[tuple[Any, ...]] = []
        self._turn_count = 0
        self.alignment_kinds: set[str] = set()

    def add(self, stores: Stores, rows: Indices) -> Iterator[Supervision]:
        """Adds some stored rows, and yields their supervisions. Few are in memory at a time."""
        spans = stores.spans(rows)
        seconds = spans["frames"] / spans["rate"]
        shares = np.cumsum(np.maximum(seconds / _SECONDS_AT_ONCE, 1 / _ROWS_AT_ONCE)).astype(np.int64)
        for places in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(shares)) + 1):
            listed = stored_turns(stores, rows[places])
            for stored, duration, channels in zip(
                listed, seconds[places].tolist(), spans["width"][places].tolist(), strict=True
            ):
                own = sorted(self._stretches_of(stored, channels), key=lambda stretch: (stretch[-2], stretch[0]))
                self._rows.append(
                    (len(self._stretches), self._turn_count, len(own), _flags_of(stored, duration, channels))
                )
                self._stretches += own
                self._turn_count += len(stored.labelled.turns)
                yield from stored.labelled.turns

    def part(self) -> Part:
        names = json.dumps([list(self._speakers), sorted(self.alignment_kinds)])
        return {
            "rows": np.array(self._rows, ROW),
            "stretches": np.array(self._stretches, STRETCH),
            "names": np.frombuffer(names.encode(), np.uint8),
        }

    def _stretches_of(self, stored: StoredTurns, channel_count: int) -> Iterator[tuple[Any, ...]]:
        for number, (turn, is_own) in enumerate(zip(stored.labelled.turns, stored.labelled.is_own, strict=True)):
            speaker = -1 if turn.speaker is None else self._speakers.setdefault(str(turn.speaker), len(self._speakers))
            channels = _channel_bits(turn, channel_count)
            role = Role.OWN if is_own else Role.NEIGHBOUR
            alignment: dict[Any, Any] = turn.alignment or {}
            self.alignment_kinds.update(alignment)
            for item in alignment.get(self._alignment, [turn]):
                yield item.start, item.duration, channels, number, speaker, _tier(item.duration), role
        for gap in stored.unannotated or ():
            yield (
                gap.start,
                gap.duration,
                _channel_bits(gap, channel_count),
                -1,
                -1,
                _tier(gap.duration),
                Role.UNANNOTATED,
            )


def _tier(seconds: float) -> int:
    return math.ceil(math.log(min(seconds, 1e9), 4)) if seconds > 1 else 0


def _channel_bits(turn: Supervision, channel_count: int) -> int:
    """Channels that the audio does not have are those of its source, and say nothing of what was kept."""
    if channel_count < 2 or not turn.channel or not all(0 <= c < min(channel_count, 64) for c in turn.channel):
        return 0
    return sum(1 << channel for channel in set(turn.channel))


def _is_unplaced(turn: Supervision, channel_count: int) -> bool:
    """Whether it says that it is on some channel, and that cannot be told among the audio's."""
    names_one = bool(turn.channel) or "channel" in (turn.other_keys or ())
    return names_one and not _channel_bits(turn, channel_count)


def _flags_of(stored: StoredTurns, seconds: float, channel_count: int) -> int:
    turns, unplaced = stored.labelled.turns, stored.labelled.unplaced
    placed = [turn for turn in (*turns, *(stored.unannotated or ())) if _channel_bits(turn, channel_count)]
    is_late = [turn.start + turn.duration / 2 > seconds + _LATE_SECONDS for turn in turns]
    conditions = {
        RowFlag.UNLABELLED: stored.is_assumed and not turns[0].text and turns[0].speaker is None,
        RowFlag.UNREADABLE: stored.fault is not None,
        RowFlag.TEXT_APART: TEXT in unplaced,
        RowFlag.LABEL_APART: bool(unplaced - {TEXT}),
        RowFlag.PAST_THE_END: bool(turns) and all(is_late),
        RowFlag.NAMES_CHANNELS: names_channels(placed),
        RowFlag.ON_FIRST_CHANNEL: any(turn.channel == (0,) for turn in placed),
        RowFlag.UNKNOWN_CHANNELS: channel_count > 1 and any(_is_unplaced(turn, channel_count) for turn in turns),
        RowFlag.UNREADABLE_GAPS: stored.unannotated is None,
    }
    return sum(flag.value for flag, holds in conditions.items() if holds)


def make_part(stores: Stores, alignment: str | None, rows: Indices) -> Part:
    """A part with a JSON record for each supervision. The index of an alignment is for masks, and has none."""
    builder = PartBuilder(alignment)
    turns = builder.add(stores, rows)
    records = [b"" if alignment else json.dumps(turn, separators=(",", ":")).encode() for turn in turns]
    sizes = np.array(list(map(len, records)), np.int32)
    return builder.part() | {"records": np.frombuffer(b"".join(records), np.uint8), "record_sizes": sizes}


def join_parts(stores: Stores, alignment: str | None, parts: Iterable[Part], writer: Writer) -> list[int]:
    """Writes the tables of an index. Returns the numbers of the folders whose supervisions name channels."""
    speakers: dict[str, int] = {}
    kinds: set[str] = set()
    naming_folders: set[int] = set()
    for part in parts:
        own_speakers, own_kinds = json.loads(part["names"].tobytes())
        kinds.update(own_kinds)
        numbers = [speakers.setdefault(name, len(speakers)) for name in own_speakers]
        stretches = part["stretches"].copy()
        stretches["speaker"] = np.array([*numbers, -1])[stretches["speaker"]]  # -1 stays
        rows = part["rows"].copy()
        rows["first"] += writer.count("stretches")
        rows["first_turn"] += writer.count("places")
        naming_rows = writer.count("rows") + np.flatnonzero(rows["flags"] & RowFlag.NAMES_CHANNELS.value)
        naming_folders.update(np.unique(stores.folder_numbers(naming_rows)).tolist())
        writer.add("rows", rows)
        writer.add("stretches", stretches)
        if "records" in part:
            add_rows(writer, part["records"], part["record_sizes"])
    writer.add("speaker_ranks", np.argsort([speakers[name] for name in sorted(speakers)]).astype(np.int32))
    if alignment and alignment not in kinds:
        warn(f"No supervision of {stores} has a {alignment!r} alignment, only {sorted(kinds)}.")
    return sorted(naming_folders)
