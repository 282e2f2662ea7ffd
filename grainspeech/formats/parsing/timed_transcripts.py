"""Timed transcripts as supervisions: STM, CTM, UEM, and lines that open with two times, such as Audacity's."""

import bisect
import re
from collections.abc import Iterable
from typing import Any

from grainspeech.base.errors import BadEntryError, brief
from grainspeech.formats.entries.entry import parse_number
from grainspeech.supervisions.supervision import OPEN_END_SECONDS, AlignedItem, Supervision, gaps_between

_AUDACITY = re.compile(r"([0-9]+(?:[.,][0-9]+)?)\t([0-9]+(?:[.,][0-9]+)?)(?:\t(.*))?")
_TWO_TIMES = re.compile(r"\s*([0-9]{1,15}(?:[.,][0-9]+)?)[ \t]+([0-9]{1,15}(?:[.,][0-9]+)?)(?:[ \t]+(.+))?")
_TIMES_IN_A_TABLE = re.compile(r'(?:"?[0-9]+(?:[.,][0-9]+)?"?[\t,; ] *){2}')
# What aligners write where nobody speaks. `Sil` and `Sp` are left alone, since they can be names.
_SILENCE = re.compile(r"sp|sil|SP|!?SIL|inter_segment_gap|(?i:[<\[](sp|sil|silence|eps|p:)[>\]])")
_GAP_SPEAKER = "inter_segment_gap"


def make_turn(start: Any, end: Any, text: str, **fields: Any) -> Supervision:
    first = parse_number("the start", start)
    last = parse_number("the end", end)
    if first is None or last is None or not 0 <= first <= last:
        raise BadEntryError(f"{brief(text)} starts at {start} s and ends at {end} s")
    return Supervision(first, round(last - first, 8), " ".join(text.split()), **fields)


def filled_lines(text: str) -> list[str]:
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
        return make_turn(fields[3], fields[4], text, recording_id=fields[0], channel=nist_channel(fields[1]))._replace(
            text=None
        )
    about = {"recording_id": fields[0], "channel": nist_channel(fields[1]), "speaker": fields[2], "custom": custom}
    return make_turn(fields[3], fields[4], text, **about)


def ctm_turn(line: str) -> Supervision:
    if not 5 <= len(fields := line.split()) <= 8:
        raise BadEntryError("expected a recording, a channel, a start, a duration, a word and perhaps a confidence")
    start = parse_number("the start", fields[2]) or 0.0
    duration = parse_number("the duration", fields[3]) or 0.0
    custom = {"confidence": fields[5]} if len(fields) > 5 else None
    speaker = fields[7] if len(fields) == 8 and fields[7] != "NA" else None  # NeMo's
    about = {"recording_id": fields[0], "channel": nist_channel(fields[1]), "speaker": speaker, "custom": custom}
    return make_turn(start, start + duration, fields[4], **about)


def uem_region(line: str) -> Supervision:
    """A stretch that is annotated."""
    if len(fields := line.split()) != 4:
        raise BadEntryError("expected a recording, a channel, a start and an end")
    return make_turn(fields[2], fields[3], "the region", recording_id=fields[0], channel=nist_channel(fields[1]))


def outside_regions(regions: list[Supervision]) -> list[Supervision]:
    """The stretches of a recording that a UEM leaves out. Its channels count only if it names several."""
    channels = dict.fromkeys(region.channel for region in regions)
    stretches = []
    for channel in channels:
        spans = [(region.start, region.end) for region in regions if region.channel == channel]
        for start, end in gaps_between(spans, OPEN_END_SECONDS):
            stretches.append(Supervision(start, round(end - start, 8), channel=channel if len(channels) > 1 else None))
    return stretches


def is_silence(turn: Supervision) -> bool:
    """Whether a turn or a word only marks a pause."""
    return turn.text is not None and (turn.speaker == _GAP_SPEAKER or bool(_SILENCE.fullmatch(turn.text)))


def _label_lines(text: str) -> list[str]:
    """In Audacity's files, a line that starts with a backslash gives a label's frequencies."""
    return [line for line in filled_lines(text) if not line.startswith("\\\t")]


def is_audacity(text: str) -> bool:
    """Whether a text opens with two times between tabs, and some time has a fraction, so that all are seconds."""
    labels = list(map(_AUDACITY.fullmatch, _label_lines(text)))
    return bool(labels and labels[0]) and any(not (label[1] + label[2]).isdecimal() for label in labels if label)


def opens_with_times(text: str) -> bool:
    """Whether every line of a text opens with two numbers, of which the second is not the smaller."""
    try:
        return any(turn.text for turn in label_turns(text, 1))
    except BadEntryError:
        return False


def looks_like_labels(text: str) -> bool:
    """Whether a text has several lines, and half of them open with two numbers, as a table with a header does."""
    lines = filled_lines(text)
    return 2 * sum(1 for line in lines if _TIMES_IN_A_TABLE.match(line)) >= len(lines) > 1


def label_turns(text: str, units_per_second: float) -> list[Supervision]:
    """Lines of a start, an end and a label, as Audacity, TIMIT and HTK write them."""
    turns = []
    for line in _label_lines(text):
        if not (label := _TWO_TIMES.fullmatch(line)):
            raise BadEntryError(f"{brief(line)} is not a start, an end and a label")
        start, end = (float(time.replace(",", ".")) / units_per_second for time in label.group(1, 2))
        turns.append(make_turn(start, end, label[3] or ""))
    return turns


def align(turns: list[Supervision], kind: str, parts: Iterable[Supervision]) -> None:
    """Puts each word or phone in the alignment of the turn that it lies in. The turns are in order and apart."""
    starts = [turn.start for turn in turns]
    for part in parts:
        place = max(bisect.bisect_right(starts, part.start + part.duration / 2) - 1, 0)
        alignment = turns[place].alignment or {}
        alignment.setdefault(kind, []).append(AlignedItem(part.text, part.start, part.duration))
        turns[place] = turns[place]._replace(alignment=alignment)
