"""The one index of supervisions. It finds those near any span of any stored row, however many the row has."""

import enum
import functools
import json
import math
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.fingerprints import hash_texts
from grainspeech.clock.pieces import Floats
from grainspeech.clock.stored_turns import StoredTurns, stored_turns
from grainspeech.store.derived import cached_arrays
from grainspeech.store.encoded import CACHED_FROM, row_chunks
from grainspeech.store.layout import Table
from grainspeech.store.stores import Indices, Stores
from grainspeech.supervisions.labels import SUMMARY_COLUMNS
from grainspeech.supervisions.supervision import SUPERVISIONS, TEXT, UNANNOTATED, Supervision, names_channels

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

_FEW = 32  # stretches of a row that are quicker to go through than to search
_ROWS_AT_ONCE, _SECONDS_AT_ONCE = 4096, 20 * 3600  # that are parsed together
_CACHED_FROM_SECONDS = 100 * 3600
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


class TurnIndex:
    """The stretches of every row of some folders, or of a few rows. Thread-safe."""

    def __init__(
        self,
        stores: Stores,
        row_table: Table,
        stretches: Table,
        speaker_ranks: Table,
        supervision_at: Callable[[int], Supervision],
        only_rows: Indices | None = None,
    ) -> None:
        self._row_table, self._stretches, self._supervision_at = row_table, stretches, supervision_at
        self.only_rows = only_rows  # ascending, if it has only those
        self.speaker_ranks = speaker_ranks  # the place of each speaker's name in the order of all names
        self._folder_edges = np.cumsum([0, *map(len, stores.parts)])
        self._naming_folders: NDArray[np.bool_] | None = None

    def _rows(self, rows: Indices) -> Table:
        return self._row_table[rows if self.only_rows is None else np.searchsorted(self.only_rows, rows)]

    def counts(self, rows: Indices) -> Indices:
        return self._rows(rows)["count"].astype(np.int64)

    def has_flag(self, rows: Indices, flag: RowFlag) -> NDArray[np.bool_]:
        return self._rows(rows)["flags"] & flag.value > 0

    def names_channels(self, rows: Indices) -> NDArray[np.bool_]:
        """Whether the supervisions of each row's folder say which channel they are on. Only a whole index knows."""
        if self._naming_folders is None:
            naming_rows = np.flatnonzero(self._row_table["flags"] & RowFlag.NAMES_CHANNELS.value)
            self._naming_folders = np.diff(np.searchsorted(naming_rows, self._folder_edges)) > 0
        return self._naming_folders[np.searchsorted(self._folder_edges, rows, side="right") - 1]

    def supervisions(self, rows: Indices, numbers: Indices) -> list[Supervision]:
        """The one at a place in each of these rows."""
        return list(map(self._supervision_at, (self._rows(rows)["first_turn"] + numbers).tolist()))

    def all_of(self, rows: Indices) -> tuple[Indices, Table]:
        """Every stretch of these rows, each with its row's position in `rows`."""
        listed = self._rows(rows)
        return self._take(np.arange(len(rows)), listed["first"], listed["count"].astype(np.int64))

    def near(self, rows: Indices, begins: Floats, ends: Floats) -> tuple[Indices, Table]:
        """The stretches that may touch a span of seconds in each row, in the order listed, as `all_of` gives them."""
        listed = self._rows(rows)
        owners = np.arange(len(rows))
        firsts = listed["first"]
        counts = listed["count"].astype(np.int64)
        if counts.max(initial=0) > _FEW:
            tier_count = int(self._stretches["tier"][(firsts + counts - 1)[counts > 0]].max()) + 1
            owners, tiers = np.divmod(np.arange(len(rows) * tier_count), tier_count)
            lows, highs = firsts[owners], (firsts + counts)[owners]
            firsts = self._search(lows, highs, tiers, begins[owners] - 4.0**tiers - 1e-3)
            counts = self._search(lows, highs, tiers, ends[owners] + 1e-3) - firsts
        positions, stretches = self._take(owners, firsts, counts)
        order = np.lexsort((stretches["number"], positions))
        return positions[order], stretches[order]

    def _take(self, owners: Indices, firsts: Indices, counts: Indices) -> tuple[Indices, Table]:
        places = np.repeat(firsts, counts) + places_within(counts)
        return np.repeat(owners, counts), self._stretches[places]

    def _search(self, low: Indices, high: Indices, tiers: Indices, starts: Floats) -> Indices:
        """In each range, the first stretch that does not come before this tier and start."""
        while (is_open := low < high).any():
            middle = (low + high) // 2
            found = self._stretches[np.minimum(middle, len(self._stretches) - 1)]
            is_before = (found["tier"] < tiers) | ((found["tier"] == tiers) & (found["start"] < starts))
            low = np.where(is_open & is_before, middle + 1, low)
            high = np.where(is_open & ~is_before, middle, high)
        return low

    def most_within(self, rows: Indices, seconds: float) -> int:
        """The most supervisions of one of these rows that any span of this length touches."""
        most = 0
        listed = self._rows(rows)
        for first, _, count, _ in listed[np.argsort(-listed["count"])].tolist():
            if count <= most:
                break
            stretches = self._stretches[first : first + count]
            stretches = stretches[stretches["role"] != Role.UNANNOTATED]
            starts = np.sort(stretches["start"])
            ends = np.sort(stretches["start"] + np.maximum(stretches["duration"], 0))
            # A span from each end on.
            touched = np.searchsorted(starts, ends + seconds + 0.05) - np.searchsorted(ends, ends)
            most = max(most, int(touched.max(initial=0)))
        return most


def places_within(counts: Indices) -> Indices:
    """0 up to each count in turn."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


class _Part(NamedTuple):
    """Some consecutive rows of an index."""

    row_table: Table
    stretches: Table
    supervisions: list[Supervision]


class _Builder:
    """Makes an index a part at a time. With `alignment`, a supervision that has that kind stands as its items."""

    def __init__(self, stores: Stores, alignment: str | None) -> None:
        self._stores, self._alignment = stores, alignment
        self._speakers: dict[str, int] = {}
        self._stretch_count = self._turn_count = 0
        self.alignment_kinds: set[str] = set()

    def parts(self, rows: Indices) -> Iterator[_Part]:
        spans = self._stores.spans(rows)
        seconds = spans["frames"] / spans["rate"]
        shares = np.cumsum(np.maximum(seconds / _SECONDS_AT_ONCE, 1 / _ROWS_AT_ONCE)).astype(np.int64)
        for places in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(shares)) + 1):
            yield self._part(stored_turns(self._stores, rows[places]), seconds[places], spans["width"][places])

    def _part(self, listed: list[StoredTurns], seconds: Floats, channel_counts: Indices) -> _Part:
        rows, stretches, supervisions = [], [], []
        for stored, duration, channels in zip(listed, seconds.tolist(), channel_counts.tolist(), strict=True):
            own = sorted(self._stretches_of(stored, channels), key=lambda stretch: (stretch[-2], stretch[0]))
            rows.append((self._stretch_count, self._turn_count, len(own), _flags_of(stored, duration, channels)))
            stretches += own
            supervisions += stored.labelled.turns
            self._stretch_count += len(own)
            self._turn_count += len(stored.labelled.turns)
        return _Part(np.array(rows, ROW), np.array(stretches, STRETCH), supervisions)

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

    def speaker_ranks(self) -> NDArray[np.int32]:
        return np.argsort([self._speakers[name] for name in sorted(self._speakers)]).astype(np.int32)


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


@functools.lru_cache(64)  # neighbouring windows share a supervision, which may have thousands of words
def _parse_record(record: bytes) -> Supervision:
    return Supervision.from_json(json.loads(record))


def _record_at(records: Table, record_ends: Table, number: int) -> Supervision:
    return _parse_record(records[record_ends[number] : record_ends[number + 1]].tobytes())


def _build_whole(stores: Stores, alignment: str | None) -> TurnIndex:
    """Opens the index of every row from the cache, or makes it.

    Only the index of the supervisions themselves holds their records. That of an alignment is for masks.
    """

    def write(row_table: BinaryIO, stretches: BinaryIO, ranks: BinaryIO, records: BinaryIO, ends: BinaryIO) -> None:
        builder = _Builder(stores, alignment)
        written = 0
        ends.write(np.int64(0).tobytes())
        for rows in row_chunks(len(stores)):
            for part in builder.parts(rows):
                row_table.write(part.row_table.tobytes())
                stretches.write(part.stretches.tobytes())
                encoded = [] if alignment else [json.dumps(turn, separators=(",", ":")) for turn in part.supervisions]
                ends.write((written + np.cumsum(list(map(len, encoded)), dtype=np.int64)).tobytes())
                written += records.write("".join(encoded).encode("ascii"))
        ranks.write(builder.speaker_ranks().tobytes())
        if alignment and alignment not in builder.alignment_kinds:
            kinds = sorted(builder.alignment_kinds)
            warnings.warn(f"No supervision of {stores} has a {alignment!r} alignment, only {kinds}.", stacklevel=1)

    is_large = len(stores) >= CACHED_FROM or sum(part.metadata.seconds for part in stores.parts) > _CACHED_FROM_SECONDS
    name = f"turns-{hash_texts(turns_cache_key(stores), repr(alignment))}" if is_large else None
    row_table, stretches, ranks, records, ends = cached_arrays(
        write, (ROW, STRETCH, np.int32, np.uint8, np.int64), name
    )
    return TurnIndex(stores, row_table, stretches, ranks, functools.partial(_record_at, records, ends))


def _build_for_rows(stores: Stores, rows: Indices) -> TurnIndex:
    builder = _Builder(stores, None)
    parts = list(builder.parts(rows))
    row_table = np.concatenate([part.row_table for part in parts])
    stretches = np.concatenate([part.stretches for part in parts])
    supervisions = [turn for part in parts for turn in part.supervisions]
    return TurnIndex(stores, row_table, stretches, builder.speaker_ranks(), supervisions.__getitem__, rows)


def turns_cache_key(stores: Stores) -> str:
    """Covers all that the supervisions of these folders are read from."""
    return hash_texts(*map(stores.cache_key, (SUPERVISIONS, UNANNOTATED, *SUMMARY_COLUMNS)))


_WHOLE: weakref.WeakKeyDictionary[Stores, dict[str | None, TurnIndex]] = weakref.WeakKeyDictionary()
_LATEST: weakref.WeakKeyDictionary[Stores, TurnIndex] = weakref.WeakKeyDictionary()


def whole_index(stores: Stores, alignment: str | None = None) -> TurnIndex:
    """The index of every row. It takes one pass over them, whose result a large corpus keeps in the cache."""
    opened = _WHOLE.setdefault(stores, {})
    if alignment not in opened:
        opened[alignment] = _build_whole(stores, alignment)
    return opened[alignment]


def index_of_rows(stores: Stores, rows: Indices) -> TurnIndex:
    """An index that has these rows, so that a look at a few examples never waits for a pass over all."""
    if whole := _WHOLE.get(stores, {}).get(None):
        return whole
    rows = np.unique(rows)
    latest = _LATEST.get(stores)
    if latest is None or not np.array_equal(latest.only_rows, rows):  # type: ignore[arg-type]
        latest = _LATEST[stores] = _build_for_rows(stores, rows)
    return latest


def is_on_channels(
    stores: Stores, rows: Indices, stretches: Table, channels: tuple[int, ...] | None
) -> NDArray[np.bool_]:
    """Whether each stretch, of a stored row each, is heard on any of these channels. None stands for all."""
    if channels is None:
        return np.ones(len(rows), bool)
    channel_counts = np.maximum(stores.spans(rows)["width"], 1)
    is_heard = (stretches["channels"] == 0) | ~whole_index(stores).names_channels(rows)
    for channel in channels:
        bits = np.uint64(1) << (channel % channel_counts).astype(np.uint64)  # a channel may count from the end
        is_heard |= (stretches["channels"] & bits) > 0
    return is_heard
