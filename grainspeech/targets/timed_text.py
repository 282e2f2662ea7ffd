"""An example's supervisions as Whisper's segments, whose times never fall."""

from typing import Any

TICK, TICKS = 0.02, 1500  # seconds from one time token to the next, and the last one's number
_SLACK = 0.02  # seconds by which a supervision may stick out and still count as whole


def timed_segments(example: Any, turns: list[dict[str, Any]]) -> list[tuple[int, str, int | None]]:
    """Start, text and end, in ticks. Supervisions that overlap are one. One that the example's end cuts has no end."""
    duration, runs = example["duration"], list[list[Any]]()
    is_cut = any(turn["start"] < -_SLACK or turn["start"] + turn["duration"] > duration + _SLACK for turn in turns)
    for turn in sorted(turns if is_cut else _with_current_text(example, turns), key=lambda turn: turn["start"]):
        start, text = _heard(turn)
        if not text:
            continue
        end = turn["start"] + turn["duration"]
        if runs and start < runs[-1][2] - _SLACK:
            runs[-1][1:] = f"{runs[-1][1]} {text}", max(runs[-1][2], end)
        else:
            runs.append([start, text, end])
    segments, reached = list[tuple[int, str, int | None]](), 0
    for start, text, end in runs:
        first = max(round(start / TICK), reached)
        if end > duration + _SLACK:
            return [*segments, (first, "", None)]
        last = round(min(end, duration) / TICK)
        if last <= first == TICKS and segments:  # no tick is left for it
            first, before, _ = segments.pop()
            text = f"{before} {text}"
        segments.append((first, text, reached := max(last, first + 1)))
    return segments


def _with_current_text(example: Any, turns: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The column may have been given anew, or the supervisions may have times alone."""
    spoken = " ".join(turn.get("text") or "" for turn in sorted(turns, key=lambda turn: turn["start"]))
    if (text := example["text"]) is not None and sorted(text.split()) == sorted(spoken.split()):
        return turns
    if text is not None and len(turns) > 1:
        raise ValueError("its text is not that of its supervisions, so it has no times. Set it before join or segments")
    return [(turns[0] if turns else {"start": 0, "duration": example["duration"]}) | {"text": text}]


def _heard(turn: dict[str, Any]) -> tuple[float, str]:
    """Its start and text, from the example's start on."""
    if turn.get("text") is None:
        raise ValueError('it has speech with no text. Use filter(where="text is not None"), or "" for no speech')
    if turn["start"] >= -_SLACK:
        return turn["start"], turn["text"].strip()
    if not (words := (turn.get("alignment") or {}).get("word")):
        raise ValueError("it starts within a supervision that has no `word` alignment. Use segments(), not windows()")
    return 0, " ".join(word["symbol"] for word in words if word["symbol"] and word["start"] + word["duration"] / 2 >= 0)
