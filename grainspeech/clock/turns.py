"""`Turn`: one supervision as an example shows it, with the words of it that are heard."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from grainspeech.supervisions.labels import LabelledTurns, divided_text, joined_text, with_text
from grainspeech.supervisions.respelling import all_words, untimed_spans
from grainspeech.supervisions.spacing import join_texts, word_separators
from grainspeech.supervisions.supervision import SLACK_SECONDS, TEXT, AlignedItem, Supervision

NO_WORD_TIMES = "it shows part of a supervision that has no `word` alignment"
_UNTIMED_WORDS = "it is cut among words that were corrected or never aligned, and have no times of their own"
_TEXT_APART = "its text is not that of its supervisions, so it has no times. Set it before join or segments"
_TOUCH = 1e-8  # seconds


class Stretch(NamedTuple):
    """What one piece of an example shows of a stored row. Times are the row's seconds."""

    begin: float
    end: float
    seam_before: float  # where another piece of the example ends, or minus infinity
    seam_after: float
    margin: float  # by which its ends may be off
    row_seconds: float
    scale: float  # the row's second `t` is the example's `t * scale + shift`
    shift: float

    @classmethod
    def of_whole(cls, seconds: float) -> "Stretch":
        return cls(0.0, seconds, -math.inf, math.inf, _TOUCH, seconds, 1.0, 0.0)

    @property
    def is_whole_row(self) -> bool:
        return self.begin <= self.margin and self.end >= self.row_seconds - self.margin

    def holds(self, start: float, end: float) -> bool:
        """Whether it shows all of a span, apart from what rounding can cost."""
        slack = max(min(SLACK_SECONDS, (end - start) / 4 + _TOUCH), self.margin)
        return start >= self.begin - slack and end <= self.end + slack

    def has_middle_of(self, word: AlignedItem) -> bool:
        return self.begin <= word.middle < self.end

    def in_example(self, seconds: float) -> float:
        return round(seconds * self.scale + self.shift, 8)


class Turn(NamedTuple):
    """A supervision as an example shows it.

    Attributes:
      start: Seconds from the example's start. It is negative if the turn began before that.
      end: It may lie past the example's end. In a joined example, a turn ends where its own part does.
      text: The words that are heard: all of them, or if the turn is cut, those of its `word` alignment whose middles
        the example shows. None if it has no text, or if nothing says which words are heard.
      fault: In that last case, why.
      speaker: Or None.
      is_own: False for a neighbour that overlaps the supervision that an example was cut to. Its speech is heard, but
        its words are no part of the example's text.
    """

    start: float
    end: float
    text: str | None
    fault: str | None
    is_own: bool
    is_cut: bool  # whether some of its words may be missing
    stored: Supervision
    stretch: Stretch
    piece: int

    @property
    def speaker(self) -> Any:
        return self.stored.speaker

    def shown_items(self, kind: str) -> list[AlignedItem]:
        """The items of one kind of alignment that are heard, in the stored row's time."""
        items = (self.stored.alignment or {}).get(kind, [])
        return list(filter(self.stretch.has_middle_of, items)) if self.is_cut else items

    def as_supervision(self, with_alignment: bool = True) -> Supervision:
        """On the example's clock. Like Lhotse's, it keeps what lies before or after the example.

        What lies beyond a seam would be taken for the neighbouring part's, so that is left out.
        """
        turn = self.stored if with_alignment else self.stored._replace(alignment=None)
        stretch = self.stretch
        start = max(turn.start, stretch.seam_before)
        end = min(turn.end, stretch.seam_after)
        if (start, end) != (turn.start, turn.end):
            alignment = turn.alignment and {kind: self.shown_items(kind) for kind in turn.alignment}
            turn = turn._replace(start=start, duration=end - start, text=self.text, alignment=alignment)
        return turn.retimed(stretch.scale, stretch.shift)


def aligned_text(turn: Supervision, stretch: Stretch | None = None) -> str:
    """The timed words of a supervision, spaced as in its text: all of them, or those that a stretch shows."""
    words = all_words(turn)
    separators = word_separators([word.symbol or "" for word in words], turn.text or "")
    heard: list[str] = []
    for separator, word in zip(separators, words, strict=True):
        if word.symbol and (stretch is None or stretch.has_middle_of(word)):
            heard += [separator if heard else "", word.symbol]
    return "".join(heard)


def _heard_words(turn: Supervision, stretch: Stretch) -> tuple[str | None, str | None]:
    """The text of a turn that is cut and has a word alignment, or else why that is not known."""
    for start, end in untimed_spans(all_words(turn)):
        if start < stretch.end and end > stretch.begin and not stretch.holds(start, end):
            return None, _UNTIMED_WORDS
    return aligned_text(turn, stretch), None


def show_turn(turn: Supervision, is_own: bool, stretch: Stretch, piece: int) -> Turn:
    is_cut = turn.text != "" and not stretch.holds(turn.start, turn.end)
    text, fault = turn.text, None
    if is_cut and text and turn.words:
        text, fault = _heard_words(turn, stretch)
    elif is_cut and text:
        # A row's text is taken to be heard in full, even where one of its own supervisions sticks out of it.
        is_cut = not (is_own and stretch.holds(max(turn.start, 0), min(turn.end, stretch.row_seconds)))
        if is_cut:
            text, fault = None, NO_WORD_TIMES
    start = stretch.in_example(max(turn.start, stretch.seam_before))
    if turn.start >= stretch.seam_before and turn.end <= stretch.seam_after:
        end = start + round(turn.duration * stretch.scale, 8)  # exactly as `as_supervision` has it
    else:
        end = stretch.in_example(min(turn.end, stretch.seam_after))
    return Turn(start, end, text, fault, is_own, is_cut, turn, stretch, piece)


def can_be_cut(turn: Supervision) -> bool:
    """Whether its words are known wherever a cut falls."""
    if turn.text is None:
        return False
    return not turn.text or (bool(turn.words) and not any(untimed_spans(all_words(turn))))


def with_labels(turns: list[Turn], labels: Mapping[str, Any], whole: Stretch) -> list[Turn]:
    """The turns of a stretch whose summary columns have these values."""
    others = {name: value for name, value in labels.items() if name != TEXT}
    labelled = LabelledTurns([turn.stored for turn in turns], [turn.is_own for turn in turns]).relabelled(others)
    turns = [turn._replace(stored=stored) for turn, stored in zip(turns, labelled.turns, strict=True)]
    if TEXT not in labels:
        return turns
    text = None if labels[TEXT] is None else str(labels[TEXT])
    own = sorted((place for place, turn in enumerate(turns) if turn.is_own), key=lambda place: turns[place].start)
    if not own and text:
        spoken = Supervision(max(whole.begin, 0), whole.end - max(whole.begin, 0), text)
        return [*turns, show_turn(spoken, True, whole, 0)]
    texts = divided_text([turns[place].stored._replace(text=turns[place].text) for place in own], text)
    for number, place in enumerate(own):
        turn = turns[place]
        if texts is None:
            turns[place] = turn._replace(text=None, fault=_TEXT_APART, stored=with_text(turn.stored, None))
        elif texts[number] != turn.text:
            turns[place] = turn._replace(text=texts[number], fault=None, stored=with_text(turn.stored, texts[number]))
    return turns


class ShownText(NamedTuple):
    """What is said in an example.

    Attributes:
      text: None if some of its speech has no text, or if nothing says which words are heard.
      of_whole_turns: The whole text of every own turn that it shows any part of.
      fault: If nothing says which words are heard, why.
    """

    text: Any
    of_whole_turns: Any
    fault: str | None = None


def text_of_turns(turns: list[Turn], has_stored_text: bool) -> ShownText:
    own = sorted((turn for turn in turns if turn.is_own), key=lambda turn: turn.stored.start)
    of_whole_turns = joined_text(turn.stored for turn in own)
    if own and of_whole_turns is None and has_stored_text:
        return ShownText(None, None, "its supervisions have no text")
    unknown = next((turn for turn in own if turn.text is None), None)
    if unknown:
        return ShownText(None, of_whole_turns, unknown.fault)
    return ShownText(join_texts(turn.text or "" for turn in own), of_whole_turns or "")
