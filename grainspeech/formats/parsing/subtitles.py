"""WebVTT and SRT as supervisions, without their markup and without the lines that rolling captions show again.

The cues are split here because webvtt-py needs each SRT cue to have a number, and pysubs2 takes a last line such as
`1984` for the next cue's number.
"""

import html
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from grainspeech.base.errors import BadEntryError
from grainspeech.formats.parsing.timed_transcripts import make_turn
from grainspeech.supervisions.spacing import join_texts
from grainspeech.supervisions.supervision import Supervision

_TIME = r"(?:([0-9]{1,4}):)?([0-9]{1,2}):([0-9]{2})[.,]([0-9]{1,3})"
_TIMES = re.compile(rf"{_TIME}\s*-->\s*{_TIME}(?:\s.*)?")
_MEANT_AS_TIMES = re.compile(r".*-->.*|[0-9:.,]+ *-> *[0-9:.,]+")
_VTT_BLOCK = re.compile(r"(NOTE|STYLE|REGION)(\s.*)?")
_VOICE = re.compile(r"<v(?:\.[^\s>]*)? ([^<>]*)>")
_WORD_TIME = re.compile(r"<[0-9:.]{9,12}><c>")
_MARKUP = re.compile(
    r"</?(?:[biusc]|v|font|lang|ruby|rt|span)(?:[ .][^<>]*)?>|<[0-9:.]{9,12}>|\{\\[^{}]*\}", re.IGNORECASE
)
_SPACES = re.compile(r"\\[hN]|<br ?/?>")  # FFmpeg writes SubStation's hard space and line break into SRT
_TOUCHING_SECONDS = 0.1  # a rolling caption appears as the one before it goes


class _Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str) -> float:
    return round(3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction}"), 3)


def _plain(line: str) -> str:
    return " ".join(html.unescape(_MARKUP.sub("", _SPACES.sub(" ", line))).split())


def _said(lines: list[str], is_vtt: bool) -> list[str]:
    """The lines below a cue's times, up to any comment or style."""
    said = []
    for above, line in itertools.pairwise(["times", *lines]):
        if is_vtt and not above and _VTT_BLOCK.fullmatch(line):
            break
        if line:
            said.append(line)
    return said


def _cues(text: str, is_vtt: bool) -> Iterator[_Cue]:
    if "\n" not in text.replace("\n\n", ""):  # a blank line after every line, as a second change of endings leaves
        text = text.replace("\n\n", "\n")
    lines = [line.strip() for line in text.split("\n")]
    starts = [number for number, line in enumerate(lines) if _MEANT_AS_TIMES.fullmatch(line)]
    if broken := [number for number in starts if not _TIMES.fullmatch(lines[number])]:
        raise BadEntryError(
            f"{len(broken)} of its {len(starts)} cues have times that cannot be read, such as {lines[broken[0]]!r}"
        )
    if not starts and text.strip() and not (is_vtt and text.strip().upper().startswith("WEBVTT")):
        raise BadEntryError(f"it is not {'WebVTT' if is_vtt else 'SRT'}: no line has a cue's times")
    above_first = [line for line in lines[: starts[0]] if line] if starts else []
    is_numbered = bool(above_first) and above_first[-1].isdecimal()
    for start, following in itertools.pairwise([*starts, len(lines)]):
        below = lines[start + 1 : following]
        if following < len(lines):
            below = _without_next_name(below, is_vtt, is_numbered)
        if (times := _TIMES.fullmatch(lines[start])) and (said := _said(below, is_vtt)):
            yield _Cue(_seconds(*times.group(1, 2, 3, 4)), _seconds(*times.group(5, 6, 7, 8)), said)


def _without_next_name(lines: list[str], is_vtt: bool, is_numbered: bool) -> list[str]:
    """The lines between two cues' times, without the second cue's name or number."""
    filled = [number for number, line in enumerate(lines) if line]
    if not filled:
        return lines
    last = filled[-1]
    is_number = lines[last].isdecimal()
    opens_next_block = last == len(lines) - 1 and last > 0 and not lines[last - 1]
    # In a file whose cues have numbers, stray or missing blank lines do not turn a number into text.
    if (is_numbered and is_number and (last > 0 or len(lines) == 1)) or (opens_next_block and (is_vtt or is_number)):
        return lines[:last]
    return lines


def _new_lines(before: _Cue, cue: _Cue) -> list[str]:
    """A cue's lines, without those at its top that were at the bottom of the one before. The last may have grown."""
    old = list(map(_plain, before.lines))
    new = list(map(_plain, cue.lines))
    counts = range(min(len(old), len(new)), 0, -1)
    for count in counts:
        if old[-count:] == new[:count]:
            return cue.lines[count:]
    for count in counts if _are_touching(before, cue) else ():
        added = new[count - 1].removeprefix(old[-1])
        has_grown = added != new[count - 1] and join_texts([old[-1], added.strip()]) == new[count - 1]
        if has_grown and old[-count:-1] == new[: count - 1]:
            return [html.escape(added), *cue.lines[count:]]
    return cue.lines


def _are_touching(before: _Cue, cue: _Cue) -> bool:
    return cue.start - before.end <= _TOUCHING_SECONDS


def _are_rolling(cues: list[_Cue]) -> bool:
    """Whether most cues show again what the one before showed, and some add to it."""
    repeats = scrolled = grown = 0
    for before, cue in itertools.pairwise(cues):
        new = _new_lines(before, cue)
        if new == cue.lines or not _are_touching(before, cue):
            continue
        repeats += 1
        if new and new == cue.lines[-len(new) :]:
            scrolled += 1
        elif new:
            grown += 1
    # One line that grows is as likely to be a false start: "I", and then "I know".
    return (scrolled > 0 or grown > 1) and 2 * repeats >= len(cues) - 1


def subtitle_turns(text: str, format: str) -> tuple[list[Supervision], bool]:
    """Returns the turns, and whether they came from rolling captions."""
    cues = [cue._replace(lines=list(filter(_plain, cue.lines))) for cue in _cues(text, format == "vtt")]
    cues = [cue for cue in cues if cue.lines]
    is_rolling = bool(_WORD_TIME.search(text)) or _are_rolling(cues)
    turns = []
    for number, cue in enumerate(cues):
        lines = _new_lines(cues[number - 1], cue) if is_rolling and number else cue.lines
        parts = _VOICE.split(" ".join(lines))
        for voice, words in zip([None, *parts[1::2]], map(_plain, parts[::2]), strict=True):
            if words:
                turns.append(make_turn(cue.start, cue.end, words, speaker=voice))
    return turns, is_rolling
