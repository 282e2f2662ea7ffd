"""The `supervisions` column as numbers, for fields that mark time."""

import array
import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.corpus.encoded import CACHED_FROM, Encoded, encode, row_chunks
from grainspeech.corpus.stores import Indices, Stores
from grainspeech.corpus.supervisions import stored_supervisions
from grainspeech.fingerprints import hash_texts
from grainspeech.formats.supervisions import Supervision

# `number` is the supervision's place in its stored row, and `speaker` the place of its name among that row's.
# A row's turns are sorted by `tier` and then by start, and last at most 4 ** tier seconds.
TURN = np.dtype([("start", "<f8"), ("duration", "<f8"), ("number", "<i4"), ("speaker", "<i4"), ("tier", "<i4")])
_FEW = 32  # turns of a row that are quicker to go through than to search


def _speaker_names(turns: list[Supervision]) -> list[str]:
    return sorted({str(turn["speaker"]) for turn in turns if turn.get("speaker") is not None})


def _stretches(turns: list[Supervision], alignment: str | None) -> list[tuple[float, float, int, int, int]]:
    speakers, stretches = {name: place for place, name in enumerate(_speaker_names(turns))}, []
    for number, turn in enumerate(turns):
        speaker = -1 if turn.get("speaker") is None else speakers[str(turn["speaker"])]
        items = (turn.get("alignment") or {}).get(alignment)
        for item in [turn] if items is None else items:
            start, duration = float(item["start"]), float(item["duration"])
            tier = math.ceil(math.log(min(duration, 1e9), 4)) if duration > 1 else 0
            stretches.append((start, duration, number, speaker, tier))
    return sorted(stretches, key=lambda stretch: (stretch[-1], stretch[0]))


def turns_near(turns: Encoded, rows: Indices, begins: Any, ends: Any) -> tuple[Indices, NDArray[Any]]:
    """The turns that may touch a span of seconds in each row, in the order listed, with their positions in `rows`.

    The time that it takes does not grow with a recording's turns.
    """
    firsts, counts, owners = turns.starts[rows], turns.lengths[rows].astype(np.int64), np.arange(len(rows))
    if counts.max(initial=0) > _FEW:
        tier_count = int(turns.values["tier"][(firsts + counts - 1)[counts > 0]].max()) + 1
        owners, tiers = np.divmod(np.arange(len(rows) * tier_count), tier_count)
        within = firsts[owners], (firsts + counts)[owners]
        firsts = _search(turns.values, *within, tiers, begins[owners] - 4.0**tiers - 1e-3)
        counts = _search(turns.values, *within, tiers, ends[owners] + 1e-3) - firsts
    positions = np.repeat(owners, counts)
    near = turns.values[np.arange(len(positions)) + np.repeat(firsts - (np.cumsum(counts) - counts), counts)]
    order = np.lexsort((near["number"], positions))
    return positions[order], near[order]


def _search(values: NDArray[Any], low: Any, high: Any, tiers: Indices, starts: Any) -> Indices:
    """In each range, the first turn that does not come before this tier and start."""
    while (is_open := low < high).any():
        middle = (low + high) // 2
        turn = values[np.minimum(middle, len(values) - 1)]
        is_before = (turn["tier"] < tiers) | ((turn["tier"] == tiers) & (turn["start"] < starts))
        low, high = np.where(is_open & is_before, middle + 1, low), np.where(is_open & ~is_before, middle, high)
    return low


def turns_checksum(stores: Stores) -> str:
    return hash_texts(*(stores.column_checksum(name) for name in ("supervisions", "speaker")))


def _cache_name(stores: Stores, kind: str, alignment: str | None) -> str | None:
    name = f"{kind}-{hash_texts(stores.cache_key('supervisions'), stores.cache_key('speaker'), repr(alignment))}"
    return name if len(stores) >= CACHED_FROM else None


def encode_speakers(stores: Stores) -> Encoded:
    """Each stored row's speakers, ascending, as places among all their names."""

    def chunks() -> Iterator[tuple[Any, Any]]:
        numbers, listed, counts = dict[str, int](), array.array("i"), array.array("i")
        for rows in row_chunks(len(stores)):
            for names in map(_speaker_names, stored_supervisions(stores, rows)):
                listed.extend(numbers.setdefault(name, len(numbers)) for name in names)
                counts.append(len(names))
        places = np.argsort([numbers[name] for name in sorted(numbers)])
        yield places[np.array(listed, np.int64)], np.array(counts)

    return encode(chunks, np.int32, _cache_name(stores, "speakers", None))


def encode_turns(stores: Stores, alignment: str | None) -> Encoded:
    """A supervision that has this kind of alignment gives its items instead."""

    def chunks() -> Iterator[tuple[Any, Any]]:
        kinds: set[str] = set()
        for rows in row_chunks(len(stores)):
            listed = []
            for turns in stored_supervisions(stores, rows):
                kinds.update(*(turn.get("alignment") or () for turn in turns))
                listed.append(_stretches(turns, alignment))
            yield np.array([item for items in listed for item in items], TURN), np.array(list(map(len, listed)))
        if alignment and alignment not in kinds:
            warnings.warn(
                f"No supervision of {stores} has a {alignment!r} alignment, only {sorted(kinds)}.", stacklevel=1
            )

    return encode(chunks, TURN, _cache_name(stores, "turns", alignment))


def most_within(turns: Encoded, rows: Indices, seconds: float) -> int:
    """The most stretches of one of these rows that any span of this length touches."""
    most, lengths = 0, turns.lengths[rows]
    for row in rows[np.argsort(-lengths)].tolist():
        if turns.lengths[row] <= most:
            break
        listed = turns.values[turns.starts[row] :][: turns.lengths[row]]
        starts, ends = np.sort(listed["start"]), np.sort(listed["start"] + np.maximum(listed["duration"], 0))
        # A span from each end on.
        touched = np.searchsorted(starts, ends + seconds + 0.05) - np.searchsorted(ends, ends)
        most = max(most, int(touched.max()))
    return most
