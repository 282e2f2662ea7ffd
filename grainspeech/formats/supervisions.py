"""The `supervisions` column: labelled stretches of an example, with times in seconds from its start."""

import bisect
import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import Any

from grainspeech.formats.entry import LHOTSE_SHORTFALL, ArraySource, Entry, Rule, SourceRange

Supervision = dict[str, Any]
SUMMARY_KEYS = ("text", "speaker", "language", "gender")
_ROUNDING = 0.01  # seconds
_KEYS = (
    "id",
    "recording_id",
    "start",
    "duration",
    "channel",
    "text",
    "speaker",
    "language",
    "gender",
    "alignment",
    "custom",
)


def supervision(**fields: Any) -> Supervision:
    """Every key is always there, so that the column has one type."""
    return dict.fromkeys(_KEYS) | fields


def is_timed(value: Any) -> bool:
    """Whether a column's value is a list of supervisions as `supervision` makes them, and not a user's own."""
    return (
        bool(value)
        and isinstance(value, list)
        and all(
            isinstance(turn, dict)
            and turn.keys() >= set(_KEYS)
            and isinstance(turn["start"], float)
            and isinstance(turn["duration"], float)
            for turn in value
        )
    )


def with_times(value: Any) -> list[Supervision]:
    """Those of a column's value that have a start and a duration, whoever wrote them."""
    turns = [turn for turn in value if isinstance(turn, dict)] if isinstance(value, list) else []
    return [turn for turn in turns if all(isinstance(turn.get(key), int | float) for key in ("start", "duration"))]


def shifted(turn: Supervision, seconds: float) -> Supervision:
    def moved(item: dict[str, Any]) -> dict[str, Any]:
        return {**item, "start": round(item["start"] + seconds, 8)}

    if not seconds:
        return turn
    alignment = turn["alignment"] and {kind: list(map(moved, items)) for kind, items in turn["alignment"].items()}
    return {**moved(turn), "alignment": alignment}


def within(turns: Iterable[Supervision], start: float, duration: float | None) -> list[Supervision]:
    """Those that overlap a span, timed from its start and not clipped."""
    end = math.inf if duration is None else start + duration
    return [
        shifted(turn, -start)
        for turn in turns
        if turn["start"] < end - 1e-8 and turn["start"] + turn["duration"] > start + 1e-8
    ]


def summary_columns(turns: list[Supervision]) -> dict[str, Any]:
    """The joined text, and the speaker, language and gender where there is just one."""
    texts = [turn["text"] for turn in sorted(turns, key=lambda turn: turn["start"]) if turn.get("text") is not None]
    columns: dict[str, Any] = {"text": " ".join(map(str, texts))} if texts else {}
    for key in ("speaker", "language", "gender"):
        if turns and turns[0].get(key) is not None and all(turn.get(key) == turns[0][key] for turn in turns):
            columns[key] = turns[0][key]
    return columns


def relabelled(turns: list[Supervision], example_id: str, labels: dict[str, Any]) -> tuple[list[Supervision], bool]:
    """The supervisions of an example whose summary columns now have these values, and whether all found a place.

    An example that was cut to one supervision has that one's id, and its neighbours keep their labels.
    """
    turns, is_whole, summary = [dict(turn) for turn in turns], True, summary_columns(turns)
    for key, value in labels.items():
        owners = [turn for turn in turns if turn.get("id") == example_id and turn["start"] <= 0] or turns
        owners = [turn for turn in owners if turn.get(key) is not None]
        if value == summary.get(key):
            continue
        if len(owners) > 1 and (key == "text" or any(turn[key] != owners[0][key] for turn in owners)):
            is_whole = False
            continue
        for turn in owners:
            turn[key] = value if value is None else str(value)
            if key == "text" and (words := (turn.get("alignment") or {}).get("word")):
                turn["alignment"] = turn["alignment"] | {"word": _respelled(words, turn["text"] or "")}
    return turns, is_whole


def _respelled(words: list[dict[str, Any]], text: str) -> list[dict[str, Any]]:
    """An alignment's times stay. Its words follow a change of case or punctuation, and are blank after any other."""

    def letters(word: str) -> str:
        return "".join(filter(str.isalnum, word.casefold()))

    is_same = [letters(word["symbol"]) for word in words if word["symbol"]] == list(map(letters, text.split()))
    spellings = iter(text.split())
    return [word | {"symbol": next(spellings) if is_same and word["symbol"] else ""} for word in words]


def one_per_supervision(entry: Entry) -> Iterator[Entry]:
    """Cuts an entry into its supervisions. Overlapping neighbours stay in the column, as in Lhotse."""
    turns = entry.columns["supervisions"]
    summarised = summary_columns(turns)
    shared = {key: value for key, value in entry.columns.items() if key not in summarised}
    if "text" in shared:  # of the whole recording, so it is no transcript of one turn
        shared["recording_text"] = shared.pop("text")
    ordered = sorted(turns, key=lambda turn: turn["start"])
    starts, longest = [turn["start"] for turn in ordered], max(turn["duration"] for turn in turns)
    for turn in turns:
        start = max(turn["start"], 0.0)
        duration = max(round(min(turn["start"] + turn["duration"], entry.segment.extent or math.inf) - start, 8), 0.0)
        near = ordered[bisect.bisect_left(starts, start - longest) : bisect.bisect_right(starts, start + duration)]
        if own := entry.channel_ids.keys() & set(turn["channel"] or ()):
            near = [other for other in near if not other["channel"] or own & set(other["channel"])]
        columns = {**shared, **summary_columns([turn]), "supervisions": within(near, start, duration)}
        columns["offset"] = round(entry.segment.start + start, 8)
        part = dataclasses.replace(entry, columns=columns, id=turn["id"], name=f"{entry.id or entry.name}@{start:.10g}")
        if entry.segment.rule == Rule.NEAREST:
            part.segment = entry.segment._replace(start=columns["offset"], extent=duration)
        else:
            part.segment = SourceRange(Rule.ENDS, columns["offset"], columns["offset"] + duration)
        part.arrays = {name: _narrowed(array, start, duration) for name, array in entry.arrays.items()}
        channels = sorted(entry.channel_ids[number] for number in turn["channel"] or () if number in entry.channel_ids)
        part.channels = tuple(channels) or entry.channels
        part.notes = tuple(note for note in entry.notes if note != "timed") + overhang_notes([turn], entry)
        yield part


def overhang_notes(turns: list[Supervision], entry: Entry) -> tuple[str, ...]:
    """For text of which only a part is heard."""
    end = (entry.segment.extent or math.inf) if entry.segment.rule == Rule.NEAREST else math.inf
    spans = ((turn["start"], turn["start"] + turn["duration"]) for turn in turns if turn["text"])
    return ("overhang",) * any(first < -_ROUNDING or last > end + _ROUNDING for first, last in spans)


def _narrowed(array: ArraySource, start: float, duration: float) -> ArraySource:
    if array.is_recording:
        return array._replace(
            segment=SourceRange(Rule.NEAREST, array.segment.start + start, duration, LHOTSE_SHORTFALL)
        )
    return array._replace(window=((array.window or (0, 0))[0] + start, duration)) if array.rate else array
