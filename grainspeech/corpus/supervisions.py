"""The supervisions and the text that a clock shows."""

import collections
import threading
import warnings
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from grainspeech.corpus.columns import values_or_none
from grainspeech.corpus.pieces import Floats, Pieces
from grainspeech.corpus.stores import Indices, Stores
from grainspeech.errors import GrainspeechError
from grainspeech.formats.supervisions import SUMMARY_KEYS, Supervision, relabelled, supervision

_LONG = 32  # supervisions of a row, from which it is worth holding
_HELD = 200_000  # supervisions
_TOUCH = 1e-8  # seconds
_SLACK = 0.02  # seconds by which a supervision may stick out and still count as whole


class _Row(NamedTuple):
    turns: list[Supervision]
    starts: Floats
    ends: Floats


class _LongRows:
    """Rows with many supervisions, parsed once for all their windows. The least recently used go first."""

    def __init__(self) -> None:
        self._rows, self._size, self._lock = collections.OrderedDict[int, _Row](), 0, threading.Lock()

    def get(self, number: int) -> _Row | None:
        with self._lock:
            if number in self._rows:
                self._rows.move_to_end(number)
            return self._rows.get(number)

    def put(self, number: int, row: _Row) -> None:
        with self._lock:
            if len(row.turns) >= _LONG and self._rows.setdefault(number, row) is row:
                self._size += len(row.turns)
            while self._size > _HELD and len(self._rows) > 1:
                self._size -= len(self._rows.popitem(last=False)[1].turns)


_LONG_ROWS: weakref.WeakKeyDictionary[Stores, _LongRows] = weakref.WeakKeyDictionary()


def stored_supervisions(stores: Stores, rows: Indices) -> list[list[Supervision]]:
    """An example that has no such column is one supervision, from end to end."""
    listed = values_or_none(stores, "supervisions", rows)
    for position, turns in enumerate(listed):
        try:
            for turn in turns or ():
                for item in (turn, *(item for items in (turn.get("alignment") or {}).values() for item in items or ())):
                    float(item["start"] + item["duration"])
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise GrainspeechError(
                f"The supervisions of example {stores.column('id', rows[position : position + 1])[0].as_py()!r} must "
                f"be a list of objects with start and duration in seconds ({error!r})."
            ) from None
    for name in (name for name in SUMMARY_KEYS if any(name in added for added in stores.overlays)):
        labels = zip(listed, values_or_none(stores, "id", rows), values_or_none(stores, name, rows), strict=True)
        placed = [
            relabelled(turns, example, {name: value}) if turns else (turns, True) for turns, example, value in labels
        ]
        listed = [turns for turns, _ in placed]
        if not all(is_whole for _, is_whole in placed):
            warnings.warn(
                f"with_column({name!r}) gave one value to examples with several supervisions, which keep their own. "
                "Segments, windows and crops go by those: call with_column after segments().",
                stacklevel=1,
            )
    if plain := [position for position, turns in enumerate(listed) if turns is None]:
        columns = {name: values_or_none(stores, name, rows[plain]) for name in ("id", *SUMMARY_KEYS, "duration")}
        for number, position in enumerate(plain):
            listed[position] = [supervision(start=0.0, **{name: values[number] for name, values in columns.items()})]
    return listed


def supervisions_near(stores: Stores, rows: Indices, begins: Floats, ends: Floats) -> list[list[Supervision]]:
    """Those of each stored row that touch a span of its seconds. They are not to be changed."""
    held = _LONG_ROWS.setdefault(stores, _LongRows())
    parsed = {number: row for number in set(rows.tolist()) if (row := held.get(number))}
    missing = np.array(sorted(set(rows.tolist()) - parsed.keys()), np.int64)
    for number, turns in zip(missing.tolist(), stored_supervisions(stores, missing), strict=True):
        starts = np.array([turn["start"] for turn in turns], float)
        parsed[number] = _Row(turns, starts, starts + [turn["duration"] for turn in turns])
        held.put(number, parsed[number])
    near = []
    for number, begin, end in zip(rows.tolist(), begins.tolist(), ends.tolist(), strict=True):
        turns, starts, stops = parsed[number]
        near.append([turns[place] for place in np.flatnonzero((starts <= end) & (stops >= begin)).tolist()])
    return near


def retimed(turn: Supervision, scale: float, shift: float) -> Supervision:
    def moved(item: dict[str, Any]) -> dict[str, Any]:
        return item | {"start": round(item["start"] * scale + shift, 8), "duration": round(item["duration"] * scale, 8)}

    if not turn.get("alignment"):
        return moved(turn)
    alignment = {kind: items and list(map(moved, items)) for kind, items in turn["alignment"].items()}
    return moved(turn) | {"alignment": alignment}


class _Shown(NamedTuple):
    """What one piece shows of its row, in the row's seconds."""

    example: int
    begin: float
    end: float
    scale: float  # from the row's seconds to the example's
    shift: float
    turns: list[Supervision]


def _shown(clock: Pieces) -> Iterator[_Shown]:
    rates, speeds = clock.rates[clock.owners], clock.each_speed
    begins, ends = clock.starts * speeds / rates, (clock.starts + clock.sizes) * speeds / rates
    near = supervisions_near(clock.stores, clock.rows, begins, ends)
    columns = clock.owners, begins, ends, 1 / speeds, (clock.offsets - clock.starts) / rates
    for example, begin, end, scale, shift, turns in zip(*(values.tolist() for values in columns), near, strict=True):
        # Positions are rounded to samples when the speed changes, and a neighbour must not come in by that.
        margin = _TOUCH if scale == 1 else 2 / clock.rates[example] / scale
        overlapping = [
            turn
            for turn in turns
            if not turn["duration"]
            or (turn["start"] < end - margin and turn["start"] + turn["duration"] > begin + margin)
        ]
        yield _Shown(example, begin, end, scale, shift, overlapping)


def supervisions_on(clock: Pieces) -> list[list[Supervision]]:
    """Those that each example shows any part of, timed from its start and not clipped."""
    listed: list[list[Supervision]] = [[] for _ in clock.lengths]
    for piece in _shown(clock):
        listed[piece.example] += [retimed(turn, piece.scale, piece.shift) for turn in piece.turns]
    return listed


class CutTextError(GrainspeechError):
    """Nothing says which words an example shows."""


def texts_on(clock: Pieces, column: str) -> list[str | CutTextError | None]:
    """What is said in each example. Of a supervision that is cut, that is the aligned words whose middles it has."""
    is_whole = ((clock.starts <= 0) & (clock.starts + clock.sizes >= clock.totals)).tolist()
    parts: list[list[Any]] = [[] for _ in clock.lengths]
    for piece, whole, text in zip(
        _shown(clock), is_whole, values_or_none(clock.stores, column, clock.rows), strict=True
    ):
        if whole or (column != "text" and text is None):
            parts[piece.example].append(text)
        elif column != "text":
            parts[piece.example].append(CutTextError("only `text` can be found in supervisions"))
        elif text is not None and piece.turns and all(turn.get("text") is None for turn in piece.turns):
            parts[piece.example].append(CutTextError("its supervisions have no text"))
        else:
            parts[piece.example] += [_said(turn, piece) for turn in sorted(piece.turns, key=lambda turn: turn["start"])]
    return list(map(_joined, parts))


def _joined(parts: list[Any]) -> Any:
    """The parts as one text, or else the first that is no text."""
    for part in parts:
        if not isinstance(part, str):
            return part
    return " ".join(filter(None, parts))


def aligned_words(turn: Supervision) -> list[dict[str, Any]] | None:
    words = (turn.get("alignment") or {}).get("word") or []
    return words if any(word.get("symbol") for word in words) else None


def _said(turn: Supervision, piece: _Shown) -> str | CutTextError | None:
    if turn.get("text") is None:
        return None
    slack = min(_SLACK, turn["duration"] / 4 + _TOUCH)
    if turn["start"] >= piece.begin - slack and turn["start"] + turn["duration"] <= piece.end + slack:
        return str(turn["text"])
    if (words := aligned_words(turn)) is None:
        return CutTextError("it shows part of a supervision that has no `word` alignment")
    heard = (word for word in words if piece.begin <= word["start"] + word["duration"] / 2 < piece.end)
    return " ".join(word["symbol"] for word in heard if word["symbol"])
