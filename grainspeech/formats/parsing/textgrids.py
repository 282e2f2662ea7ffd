"""Praat's TextGrids as supervisions: which tiers give the turns, and which their alignment."""

import fnmatch
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from grainspeech.base.errors import BadEntryError
from grainspeech.formats.parsing.timed_transcripts import align, filled_lines, make_turn
from grainspeech.supervisions.supervision import Supervision

_LEVELS = {  # by the tiers' names, from the coarsest to the finest
    "turn": "(sentence|utterance|phrase|transcript|transcription|text)s?",
    "word": "words?|ort(-mau)?",
    "phone": "phone(me)?s?|mau",
}
_NO_SPEECH = "(syllable|noise|note|comment|translation|tone|break|event)s?|gloss|misc|kan(-mau)?|mas|trn"


class Tier(NamedTuple):
    """A tier's name and its intervals, without the empty ones."""

    name: str
    turns: list[Supervision]

    @property
    def kind(self) -> str:
        """The `words` of `ann - words`."""
        return self.name.rpartition(" - ")[2]

    @property
    def level(self) -> str | None:
        """None if its name is not understood."""
        return next((level for level, names in _LEVELS.items() if re.fullmatch(names, self.kind.lower())), None)

    @property
    def is_no_speech(self) -> bool:
        return bool(re.fullmatch(_NO_SPEECH, self.kind.lower()))

    @property
    def speaker(self) -> str | None:
        if self.level or self.is_no_speech:
            return self.name.rpartition(" - ")[0] or None
        return self.name


def read_tiers(text: str) -> Iterator[Tier]:
    from praatio.utilities import textgrid_io

    # The library does not read exponents.
    text = re.sub(r"(?m)(?<== )[0-9.]{1,20}[eE]-[0-9]{1,2}(?= *$)", lambda number: f"{float(number[0]):.12f}", text)
    lines = filled_lines(text)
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
        turns = [make_turn(entry[0], entry[-2], entry[-1]) for entry in tier["entries"] if entry[-1].strip()]
        yield Tier(tier["name"], turns)


def _letters(tiers: Iterable[Tier]) -> Counter[str]:
    texts = (turn.text or "" for tier in tiers for turn in tier.turns)
    return Counter(letter for text in texts for letter in text.casefold() if letter.isalnum())


def _first_of_each_speaker(tiers: Iterable[Tier]) -> list[Tier]:
    firsts: dict[str | None, Tier] = {}
    for tier in tiers:
        firsts.setdefault(tier.speaker, tier)
    return list(firsts.values())


def likely_turn_tiers(tiers: Sequence[Tier]) -> list[Tier]:
    """Each speaker's coarsest tier. One whose name is not understood never displaces one of sentences or words."""
    unknown = [tier for tier in tiers if not tier.level and not tier.is_no_speech]
    sentences, words, phones = ([tier for tier in tiers if tier.level == level] for level in _LEVELS)
    if not sentences and unknown and (not words or _letters(unknown) == _letters(words)):
        return _first_of_each_speaker(unknown)
    speakers = {tier.speaker for tier in words}
    named_after_speakers = [tier for tier in unknown if tier.name in speakers]
    coarsest = _first_of_each_speaker([*sentences, *named_after_speakers, *words, *phones])
    return [tier for tier in coarsest if tier.speaker] or coarsest


def named_tiers(tiers: Sequence[Tier], patterns: Sequence[str]) -> list[Tier]:
    """The tiers that `--tier` names. A pattern of `*` alone stands for all whose names are not understood."""

    def is_named(tier: Tier, pattern: str) -> bool:
        if pattern == "*":
            return not tier.level and not tier.is_no_speech
        return tier.name == pattern or fnmatch.fnmatchcase(tier.name, pattern)

    named = [tier for tier in tiers if any(is_named(tier, pattern) for pattern in patterns)]
    if tiers and not named:
        raise BadEntryError(f"--tier names none of its tiers, which are {', '.join(tier.name for tier in tiers)}")
    return named


def aligned_turns(tiers: Sequence[Tier], chosen: Sequence[Tier]) -> tuple[list[Supervision], list[Tier]]:
    """The turns of the chosen tiers, with each speaker's finer tiers as their alignment. Also the tiers left out."""
    left = [tier for tier in tiers if not any(tier is one for one in chosen)]
    found = []
    for coarse in chosen:
        turns = [turn._replace(speaker=coarse.speaker) for turn in coarse.turns]
        owners = (coarse.speaker, None) if len(chosen) == 1 else (coarse.speaker,)
        levels = list(_LEVELS)
        for level in levels[levels.index(coarse.level or "turn") + 1 :]:
            if finer := next((tier for tier in left if tier.level == level and tier.speaker in owners), None):
                align(turns, level, finer.turns)
                left.remove(finer)
        found += turns
    return sorted(found, key=lambda turn: turn.start), left
