"""The `supervisions` column as numbers, for fields that mark time."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.batching.base import Indices
from grainspeech.corpus.encoded import CACHED_FROM, Encoded, encode, row_chunks
from grainspeech.corpus.stores import Stores
from grainspeech.corpus.views import View
from grainspeech.errors import GrainspeechError
from grainspeech.fingerprints import hash_texts
from grainspeech.formats.supervisions import Supervision, supervision
from grainspeech.store.column_types import to_python

# `number` is the supervision's place in its example, and `speaker` the place of its name among that example's
# `speakers`. An example's turns are sorted by `tier` and then by start, and last at most 4 ** tier seconds.
TURN = np.dtype(
    [("start", "<f8"), ("duration", "<f8"), ("number", "<i4"), ("speaker", "<i4"), ("speakers", "<i4"), ("tier", "<i4")]
)
_FEW = 32  # turns of an example that are quicker to go through than to search
_SUMMARY = ("id", "text", "speaker", "language", "gender")


def read_supervisions(stores: Stores, rows: Indices) -> list[list[Supervision]]:
    """An example that has no such column is one supervision, from end to end."""

    def column(name: str, wanted: Indices) -> list[Any]:
        return (
            to_python(stores.column(name, wanted), stores.field(name))
            if name in stores.columns
            else [None] * len(wanted)
        )

    found = column("supervisions", rows)
    for position, turns in enumerate(found):
        try:
            _stretches(turns or [], None)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise GrainspeechError(
                f"The supervisions of example {column('id', rows[position : position + 1])[0]!r} must be a list of "
                f"objects with start and duration in seconds ({error!r})."
            ) from None
    if plain := [position for position, turns in enumerate(found) if turns is None]:
        columns = {name: column(name, rows[plain]) for name in (*_SUMMARY, "duration")}
        for number, position in enumerate(plain):
            found[position] = [supervision(start=0.0, **{name: values[number] for name, values in columns.items()})]
    return found


def _stretches(turns: list[Supervision], alignment: str | None) -> list[tuple[float, float, int, int, int, int]]:
    names = sorted({str(turn["speaker"]) for turn in turns if turn.get("speaker") is not None})
    speakers, stretches = {name: place for place, name in enumerate(names)}, []
    for number, turn in enumerate(turns):
        speaker = -1 if turn.get("speaker") is None else speakers[str(turn["speaker"])]
        items = (turn.get("alignment") or {}).get(alignment)
        for item in [turn] if items is None else items:
            start, duration = float(item["start"]), float(item["duration"])
            tier = math.ceil(math.log(min(duration, 1e9), 4)) if duration > 1 else 0
            stretches.append((start, duration, number, speaker, len(speakers), tier))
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


def encode_turns(view: View, alignment: str | None) -> tuple[Encoded, str]:
    """With the checksum of what it read. A supervision that has this kind of alignment gives its items instead."""
    stores = view.stores
    if view.sides > 1:
        raise GrainspeechError("Supervisions belong to one recording, and these examples are pairs.")
    checksum = hash_texts(*(stores.column_checksum(name) for name in ("supervisions", "speaker")))

    def chunks() -> Iterator[tuple[Any, Any]]:
        kinds: set[str] = set()
        for rows in row_chunks(len(stores)):
            listed = []
            for turns in read_supervisions(stores, rows):
                kinds.update(*(turn.get("alignment") or () for turn in turns))
                listed.append(_stretches(turns, alignment))
            yield np.array([item for items in listed for item in items], TURN), np.array(list(map(len, listed)))
        if alignment and alignment not in kinds:
            warnings.warn(
                f"No supervision of {stores} has a {alignment!r} alignment, only {sorted(kinds)}.", stacklevel=1
            )

    name = f"turns-{hash_texts(stores.fingerprint, checksum, repr(alignment))}"
    return encode(chunks, TURN, name if len(stores) >= CACHED_FROM else None), checksum


def most_within(turns: Encoded, rows: Indices, seconds: float) -> int:
    """The most stretches of one of these rows that any span of this length touches."""
    most, lengths = 0, turns.lengths[rows]
    for row in rows[np.argsort(-lengths)].tolist():
        if turns.lengths[row] <= most:
            break
        own = turns.values[turns.starts[row] :][: turns.lengths[row]]
        starts, ends = np.sort(own["start"]), np.sort(own["start"] + np.maximum(own["duration"], 0))
        touched = np.searchsorted(starts, ends + seconds + 0.05) - np.searchsorted(
            ends, ends
        )  # a span from each end on
        most = max(most, int(touched.max()))
    return most
