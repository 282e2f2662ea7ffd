"""The one index of supervisions. It finds those near any span of any stored row, however many the row has."""

import functools
import itertools
import json
import weakref
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.fingerprints import hash_texts
from grainspeech.clock.pieces import Floats
from grainspeech.clock.turn_tables import PartBuilder, Role, RowFlag, join_parts, make_part
from grainspeech.store.cache.entries import Entry, cached
from grainspeech.store.cache.writer import Writer
from grainspeech.store.encoded import Encoded
from grainspeech.store.layout import Table
from grainspeech.store.stores import Indices, Stores
from grainspeech.store.tables import take_runs
from grainspeech.supervisions.labels import SUMMARY_COLUMNS
from grainspeech.supervisions.supervision import SUPERVISIONS, UNANNOTATED, Supervision

_FEW = 32  # stretches of a row that are quicker to go through than to search


class TurnIndex:
    """The stretches of every row of some folders, or of a few rows. Thread-safe."""

    def __init__(
        self,
        stores: Stores,
        entry: Entry,
        supervisions_at: Callable[[Indices], list[Supervision]],
        only_rows: Indices | None = None,
    ) -> None:
        self._row_table = entry.tables["rows"]
        self._stretches = entry.tables["stretches"]
        self.speaker_ranks = entry.tables["speaker_ranks"][:]  # each speaker's place in the order of all names
        self._supervisions_at = supervisions_at
        self.only_rows = only_rows  # ascending, if it has only those
        self._folder_edges = np.cumsum([0, *map(len, stores.parts)])
        self._is_naming_folder = np.isin(np.arange(len(stores.parts)), entry.facts)

    def _rows(self, rows: Indices) -> Table:
        return self._row_table[rows if self.only_rows is None else np.searchsorted(self.only_rows, rows)]

    def counts(self, rows: Indices) -> Indices:
        return self._rows(rows)["count"].astype(np.int64)

    def has_flag(self, rows: Indices, flag: RowFlag) -> NDArray[np.bool_]:
        return self._rows(rows)["flags"] & flag.value > 0

    def names_channels(self, rows: Indices) -> NDArray[np.bool_]:
        """Whether the supervisions of each row's folder say which channel they are on. Only a whole index knows."""
        return self._is_naming_folder[np.searchsorted(self._folder_edges, rows, side="right") - 1]

    def supervisions(self, rows: Indices, numbers: Indices) -> list[Supervision]:
        """The one at a place in each of these rows."""
        return self._supervisions_at(self._rows(rows)["first_turn"] + numbers)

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
            tier_count = int(self._stretches[(firsts + counts - 1)[counts > 0]]["tier"].max()) + 1
            owners, tiers = np.divmod(np.arange(len(rows) * tier_count), tier_count)
            lows, highs = firsts[owners], (firsts + counts)[owners]
            firsts = self._search(lows, highs, tiers, begins[owners] - 4.0**tiers - 1e-3)
            counts = self._search(lows, highs, tiers, ends[owners] + 1e-3) - firsts
        positions, stretches = self._take(owners, firsts, counts)
        order = np.lexsort((stretches["number"], positions))
        return positions[order], stretches[order]

    def _take(self, owners: Indices, firsts: Indices, counts: Indices) -> tuple[Indices, Table]:
        return np.repeat(owners, counts), take_runs(self._stretches, firsts, counts)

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


@functools.lru_cache(64)  # neighbouring windows share a supervision, which may have thousands of words
def _parse_record(record: bytes) -> Supervision:
    return Supervision.from_json(json.loads(record))


def _read_records(records: Encoded, numbers: Indices) -> list[Supervision]:
    sizes, data = records.read(numbers)
    text = data.tobytes()
    return [_parse_record(text[start:end]) for start, end in itertools.pairwise([0, *np.cumsum(sizes).tolist()])]


def _build_whole(stores: Stores, alignment: str | None) -> TurnIndex:
    """Opens the index of every row from the cache, or makes it."""

    def make(writer: Writer) -> list[int]:
        parts = writer.parts(len(stores), functools.partial(make_part, stores, alignment), stores.part_rows)
        return join_parts(stores, alignment, parts, writer)

    key = hash_texts(turns_cache_key(stores), repr(alignment)) if stores.is_worth_caching(len(stores)) else None
    entry = cached("index of turns", key, make)
    return TurnIndex(stores, entry, functools.partial(_read_records, Encoded.of(entry)))


def _build_for_rows(stores: Stores, rows: Indices) -> TurnIndex:
    builder = PartBuilder(None)
    supervisions = list(builder.add(stores, rows))
    part = builder.part()
    # With no speakers' ranks or folders, which only a whole index is asked for.
    entry = Entry(part | {"speaker_ranks": np.zeros(0, np.int32)}, [])
    return TurnIndex(stores, entry, lambda numbers: [supervisions[number] for number in numbers.tolist()], rows)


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
