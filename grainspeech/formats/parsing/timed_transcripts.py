"""Timed transcripts as supervisions: STM, CTM, UEM, WebVTT, SRT, TextGrid, Audacity's labels and TIMIT's."""

import bisect
import html
import io
import re
from collections.abc import Iterable, Iterator
from typing import Any

from grainspeech.base.errors import BadEntryError, brief
from grainspeech.formats.entries.entry import parse_number
from grainspeech.supervisions.supervision import OPEN_END_SECONDS, AlignedItem, Supervision, gaps_between

_AUDACITY = re.compile(r"([0-9]+[.,][0-9]+)\t([0-9]+[.,][0-9]+)(?:\t(.*))?")
_IN_SAMPLES = re.compile(r"([0-9]{1,12})[ \t]+([0-9]{1,12})[ \t]+(.+)")
_CUE_WITH_TEXT = re.compile(r"^.*(?:-->|[0-9] *->).*\n[ \t]*\S", re.MULTILINE)
_WORD_TIME = re.compile(r"<[0-9:.]{9,12}><c>")
_MARKUP = re.compile(
    r"</?(?:[biuc]|v|font|lang|ruby|rt|span)(?:[ .][^<>]*)?>|<[0-9:.]{9,12}>|\{\\[^{}]*\}", re.IGNORECASE
)
_LEVELS = {  # of a TextGrid's tiers, by their names. Any other name is a speaker's
    "turn": "(sentence|utterance|phrase|transcript|transcription|text)s?",
    "word": "words?|ort(-mau)?",
    "phone": "phone(me)?s?|mau",
    "other": "(syllable|noise|note|comment|translation|tone|break|event)s?|gloss|misc|kan(-mau)?|mas|trn",
}


def _turn(start: Any, end: Any, text: str, **fields: Any) -> Supervision:
    first = parse_number("the start", start)
    last = parse_number("the end", end)
    if first is None or last is None or not 0 <= first <= last:
        raise BadEntryError(f"{brief(text)} starts at {start} s and ends at {end} s")
    return Supervision(first, round(last - first, 8), " ".join(text.split()), **fields)


def _lines(text: str) -> list[str]:
    return [line.rstrip() for line in text.split("\n") if line.strip()]


def nist_channel(written: str) -> tuple[int, ...] | None:
    """The channel of a line of STM, CTM, UEM or RTTM. NIST counts from 1 or from A, so `0` gives -1."""
    if written.isascii() and written.isdecimal():
        return (int(written[:9]) - 1,)
    return {"a": (0,), "b": (1,)}.get(written.lower())


def counted_from_zero(turns: list[Supervision]) -> list[Supervision]:
    """All the turns of one such file, with their true channels. A file that has a channel 0 counts from there."""
    if not any(turn.channel == (-1,) for turn in turns):
        return turns
    return [turn._replace(channel=turn.channel and (turn.channel[0] + 1,)) for turn in turns]


def stm_turn(line: str) -> Supervision:
    """A stretch that is marked as not transcribed has the text None."""
    if len(fields := line.split(maxsplit=5)) < 5:
        raise BadEntryError("expected a recording, a channel, a speaker, a start, an end and the text")
    text = "".join(fields[5:])
    custom = None
    if labels := re.match(r"<([^\s<>]*,[^\s<>]*|[A-Za-z]?|NA)>", text):  # `<unk>` is a word
        text = text[labels.end() :]
        custom = {"labels": labels[1]}
    if text.strip().lower() == "ignore_time_segment_in_scoring":
        return _turn(fields[3], fields[4], text, recording_id=fields[0], channel=nist_channel(fields[1]))._replace(
            text=None
        )
    about = {"recording_id": fields[0], "channel": nist_channel(fields[1]), "speaker": fields[2], "custom": custom}
    return _turn(fields[3], fields[4], text, **about)


def ctm_turn(line: str) -> Supervision:
    if not 5 <= len(fields := line.split()) <= 8:
        raise BadEntryError("expected a recording, a channel, a start, a duration, a word and perhaps a confidence")
    start = parse_number("the start", fields[2]) or 0.0
    duration = parse_number("the duration", fields[3]) or 0.0
    custom = {"confidence": fields[5]} if len(fields) > 5 else None
    speaker = fields[7] if len(fields) == 8 and fields[7] != "NA" else None  # NeMo's
    about = {"recording_id": fields[0], "channel": nist_channel(fields[1]), "speaker": speaker, "custom": custom}
    return _turn(start, start + duration, fields[4], **about)


def uem_region(line: str) -> Supervision:
    """A stretch that is annotated."""
    if len(fields := line.split()) != 4:
        raise BadEntryError("expected a recording, a channel, a start and an end")
    return _turn(fields[2], fields[3], "the region", recording_id=fields[0], channel=nist_channel(fields[1]))


def outside_regions(regions: list[Supervision]) -> list[Supervision]:
    """The stretches of a recording that a UEM leaves out. Its channels count only if it names several."""
    channels = dict.fromkeys(region.channel for region in regions)
    stretches = []
    for channel in channels:
        spans = [(region.start, region.end) for region in regions if region.channel == channel]
        for start, end in gaps_between(spans, OPEN_END_SECONDS):
            stretches.append(Supervision(start, round(end - start, 8), channel=channel if len(channels) > 1 else None))
    return stretches


def subtitle_turns(text: str, format: str) -> list[Supervision]:
    import webvtt

    def seconds(time: Any) -> float:
        hours, minutes, whole, thousandths = time.to_tuple()
        return round(3600 * hours + 60 * minutes + whole + thousandths / 1000, 3)

    # Cues are set apart anew, so that stray blank lines neither split nor join them.
    lines = [line.strip() for line in _lines(text)]
    for number in [number for number, line in enumerate(lines) if "-->" in line and number]:
        before = lines[number - 1]
        is_named = before.isdecimal() or (format == "vtt" and f"\n\n{before}\n{lines[number]}" in text)
        cue_start = number - 1 if is_named else number
        lines[cue_start] = "\n" + lines[cue_start]
    for number, line in enumerate(lines):
        if format == "vtt" and re.match(r"(NOTE|STYLE|REGION)\b", line) and f"\n\n{line}" in text:
            lines[number] = "\n" + line
    text = re.sub(r"(?i)^webvtt", "WEBVTT", "\n".join(lines).strip()) + "\n"
    try:
        cues = webvtt.from_buffer(io.StringIO(text), format=format).captions if lines else []
    except Exception as error:  # the library has no one type for bad input
        raise BadEntryError(f"it is not {format.upper()} ({error})") from None
    cues = [cue for cue in cues if cue.lines]
    if len(cues) != (written := len(_CUE_WITH_TEXT.findall(text))):  # the library passes over a broken cue
        raise BadEntryError(f"{abs(written - len(cues))} of its {written} cues have times that cannot be read")
    turns = []
    is_rolling = bool(_WORD_TIME.search(text))
    last_line = ""
    for cue in cues:
        # YouTube's automatic captions show each line again above the next.
        repeats_last_line = is_rolling and _plain(cue.lines[0]) == last_line
        said = cue.lines[1:] if repeats_last_line else cue.lines
        last_line = _plain(cue.lines[-1])
        parts = re.split(r"<v(?:\.[^\s>]*)? ([^<>]*)>", " ".join(said))
        for voice, words in zip([None, *parts[1::2]], map(_plain, parts[::2]), strict=True):
            turns += [_turn(seconds(cue.start_time), seconds(cue.end_time), words, speaker=voice)] if words else []
    return turns


def _plain(line: str) -> str:
    return " ".join(html.unescape(_MARKUP.sub("", line)).split())


def audacity_turns(text: str) -> list[Supervision] | None:
    """None if it is some other text. A line that starts with a backslash gives a label's frequencies."""
    lines = [line for line in _lines(text) if not line.startswith("\\\t")]
    if not lines or not _AUDACITY.fullmatch(lines[0]):
        return None
    turns = []
    for line in lines:
        if not (label := _AUDACITY.fullmatch(line)):
            raise BadEntryError(f"{brief(line)} is not a start, an end and a label, as the first line is")
        turns.append(_turn(label[1].replace(",", "."), label[2].replace(",", "."), label[3] or ""))
    return turns


def is_in_samples(text: str) -> bool:
    return all(map(_IN_SAMPLES.fullmatch, _lines(text) or [""]))


def sample_turns(text: str, rate: int) -> list[Supervision]:
    """TIMIT's lines: the first sample, the last, and the text."""
    matches = filter(None, map(_IN_SAMPLES.fullmatch, _lines(text)))
    return [_turn(int(match[1]) / rate, int(match[2]) / rate, match[3]) for match in matches]


def align(turns: list[Supervision], kind: str, parts: Iterable[Supervision]) -> None:
    """Puts each word or phone in the alignment of the turn that it lies in. The turns are in order and apart."""
    starts = [turn.start for turn in turns]
    for part in parts:
        place = max(bisect.bisect_right(starts, part.start + part.duration / 2) - 1, 0)
        alignment = turns[place].alignment or {}
        alignment.setdefault(kind, []).append(AlignedItem(part.text, part.start, part.duration))
        turns[place] = turns[place]._replace(alignment=alignment)


def _tiers(text: str) -> Iterator[tuple[str, list[Supervision]]]:
    from praatio.utilities import textgrid_io

    # The library does not read exponents.
    text = re.sub(r"(?m)(?<== )[0-9.]{1,20}[eE]-[0-9]{1,2}(?= *$)", lambda number: f"{float(number[0]):.12f}", text)
    lines = _lines(text)
    text = "\n".join([*lines[:2], "", *lines[2:], ""])  # the library counts on Praat's one blank line
    if "ootextfile" not in text[:100].lower():
        raise BadEntryError("it is not a TextGrid in one of Praat's text formats")
    try:
        tiers = textgrid_io.parseTextgridStr(text, includeEmptyIntervals=True)["tiers"]
    except Exception as error:  # the library has no one type for bad input
        raise BadEntryError(f"it is a broken TextGrid ({error!r})") from None
    sizes = re.findall(r'(?:intervals|points): size ?= ?([0-9]+)|Tier"\n.*\n.*\n.*\n([0-9]+)\n', text)
    if [(long or short).lstrip("0") or "0" for long, short in sizes] != [str(len(tier["entries"])) for tier in tiers]:
        raise BadEntryError("it is truncated: its tiers do not have as many intervals as they declare")
    for tier in tiers:  # a point has one time, and makes a turn of no length
        yield tier["name"], [_turn(entry[0], entry[-2], entry[-1]) for entry in tier["entries"] if entry[-1].strip()]


def textgrid_turns(text: str) -> tuple[list[Supervision], list[str]]:
    """Each speaker's coarsest tier gives the turns, and the finer ones their alignment. Also the tiers left out."""
    by_speaker: dict[str | None, dict[str, list[Supervision]]] = {}
    left_out = []
    for name, turns in _tiers(text):
        if not turns:
            continue
        owner, _, last = name.rpartition(" - ")
        level = next((level for level, names in _LEVELS.items() if re.fullmatch(names, last.lower())), None)
        if level == "other":
            left_out.append(name)
            continue
        speaker = (owner or None) if level else name  # a tier that names no level is a speaker's turns
        tiers = by_speaker.setdefault(speaker, {})
        if (level or "turn") in tiers:
            left_out.append(name)
        else:
            tiers[level or "turn"] = turns
    if len(by_speaker) > 1 and (shared := by_speaker.pop(None, None)):  # as `words` beside a speaker's tier
        only = next(iter(by_speaker.values())) if len(by_speaker) == 1 else {level: [] for level in shared}
        left_out += [f"{level}s" for level, turns in shared.items() if only.setdefault(level, turns) is not turns]
    found = []
    for speaker, tiers in by_speaker.items():
        coarsest, *finer = (level for level in _LEVELS if level in tiers)
        for level in finer:
            align(tiers[coarsest], level, tiers[level])
        found += [turn._replace(speaker=speaker) for turn in tiers[coarsest]]
    return sorted(found, key=lambda turn: turn.start), left_out
