"""An example's supervisions as Whisper's segments, whose times never fall."""

from collections.abc import Callable
from typing import Any

TICK, TICKS = 0.02, 1500  # seconds from one time token to the next, and the last one's number
_SLACK = 0.02  # seconds by which a supervision may stick out and still count as whole


def timed_segments(
    turns: list[Any], duration: float, join_texts: Callable[[list[str]], str]
) -> list[tuple[int, str, int | None]]:
    """Start, text and end, in ticks. Turns that overlap are one. One that the example's end cuts has no end."""
    runs: list[list[Any]] = []
    for turn in sorted((turn for turn in turns if turn.is_own), key=lambda turn: turn.start):
        start = 0 if turn.start < -_SLACK else turn.start
        end = turn.end
        # The words of a turn that goes on past the end are not in the target, and so need not be known.
        runs_past_end = end > duration + _SLACK
        text = _heard_text(turn, can_be_unknown=runs_past_end and turn.is_cut and turn.start >= -_SLACK)
        if not text and not (runs_past_end and turn.is_cut):
            continue
        if runs and start < runs[-1][2] - _SLACK:
            runs[-1][1:] = join_texts([runs[-1][1], text]), max(runs[-1][2], end)
        else:
            runs.append([start, text, end])
    segments = list[tuple[int, str, int | None]]()
    reached = 0
    for start, text, end in runs:
        first = max(round(start / TICK), reached)
        if end > duration + _SLACK:
            return [*segments, (first, "", None)]
        last = round(min(end, duration) / TICK)
        if last <= first == TICKS and segments:  # no tick is left for it
            first, before, _ = segments.pop()
            text = join_texts([before, text])
        reached = max(last, first + 1)
        segments.append((first, text, reached))
    return segments


def _heard_text(turn: Any, can_be_unknown: bool) -> str:
    if turn.fault and not can_be_unknown:
        raise ValueError(f"{turn.fault}. Use segments(), not windows()" if turn.is_cut else turn.fault)
    if turn.text is None and not turn.fault:
        raise ValueError('it has speech with no text. Use filter(where="text is not None"), or "" for no speech')
    return (turn.text or "").strip()
