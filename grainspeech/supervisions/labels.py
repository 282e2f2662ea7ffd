"""How an example's columns `text`, `speaker`, `language` and `gender` go with its supervisions.

Those columns sum up the example's own supervisions. A change to either side is made to the other, by the same rules
for `relabel`, for `with_column`, and for a stored example whose text was corrected alone.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from grainspeech.supervisions.respelling import are_alike, respelled, share_out
from grainspeech.supervisions.spacing import have_same_characters, join_texts
from grainspeech.supervisions.supervision import SLACK_SECONDS, TEXT, WORD, Supervision

SHARED_LABELS = ("speaker", "language", "gender")  # an example has one if all its supervisions have the same
SUMMARY_COLUMNS = (TEXT, *SHARED_LABELS)


def joined_text(turns: Iterable[Supervision]) -> str | None:
    """Their texts in the order of their starts, or None if none has any."""
    texts = [turn.text for turn in sorted(turns, key=lambda turn: turn.start) if turn.text is not None]
    return join_texts(texts) if texts else None


def summary_columns(turns: Sequence[Supervision]) -> dict[str, Any]:
    """The joined text, and the speaker, language and gender where there is just one."""
    columns = {TEXT: joined_text(turns)}
    for key in SHARED_LABELS:
        values = [getattr(turn, key) for turn in turns]
        columns[key] = values[0] if values and values.count(values[0]) == len(values) else None
    return {key: value for key, value in columns.items() if value is not None}


def _is_text_of(text: Any, turns: Sequence[Supervision]) -> bool:
    """Speech that overlaps may be written in another order than that of the turns."""
    spoken = joined_text(turns)
    if text is None or spoken is None:
        return text is None and spoken is None
    text = str(text)
    return have_same_characters(text, spoken) or (len(turns) > 1 and sorted(text.split()) == sorted(spoken.split()))


def _only_own_turn(turns: Sequence[Supervision], columns: Mapping[str, Any]) -> int | None:
    """The place of the supervision that an example was cut to, if the others are neighbours that overlap it."""
    text = columns.get(TEXT)
    seconds = columns["duration"]
    if len(turns) < 2 or (text is not None and _is_text_of(text, turns)):
        return None
    spanning = [place for place, turn in enumerate(turns) if turn.start <= 0 and turn.end >= seconds - SLACK_SECONDS]
    if not spanning:
        return None
    # The closest fit comes first, since a neighbour can span the example too.
    spanning.sort(key=lambda place: abs(turns[place].duration - seconds))
    for place in spanning:
        if turns[place].id is not None and str(turns[place].id) == columns["id"]:
            return place
    for place in spanning:
        turn = turns[place]
        is_its_speaker = turn.speaker is not None and turn.speaker == columns.get("speaker")
        if _is_text_of(text, [turn]) and (text is not None or is_its_speaker):
            return place
    others = [turn for place, turn in enumerate(turns) if place != spanning[0]]
    has_overhang = any(turn.start < -SLACK_SECONDS or turn.end > seconds + SLACK_SECONDS for turn in others)
    return spanning[0] if text is not None and has_overhang and turns[spanning[0]].start == 0 else None


def with_text(turn: Supervision, text: str | None) -> Supervision:
    """A supervision with a corrected text. Its aligned words follow."""
    if text == turn.text:
        return turn
    if turn.alignment and turn.alignment.get(WORD) and turn.text is not None:
        turn = turn._replace(alignment=turn.alignment | {WORD: respelled(turn.alignment[WORD], text or "")})
    return turn._replace(text=text)


def divided_text(texts: Sequence[str | None], text: str | None) -> list[str | None] | None:
    """A new text, as one for each of some turns that follow each other. None if it does not say which has what."""
    if len(texts) == 1 or text is None:
        return [text] * len(texts)
    divided: list[str | None] = [old and "" for old in texts]
    for first, last, shared in share_out([old or "" for old in texts], text):
        if first != last:
            return None
        divided[first] = shared
    return divided


class LabelledTurns(NamedTuple):
    """An example's supervisions, in step with its columns.

    Attributes:
      is_own: For each, whether the columns describe it. Otherwise it is a neighbour that is kept for context.
      unplaced: The columns whose values could not be shared out among the supervisions, which so keep their own.
    """

    turns: list[Supervision]
    is_own: list[bool]
    unplaced: frozenset[str] = frozenset()

    @classmethod
    def of(cls, turns: list[Supervision], columns: Mapping[str, Any]) -> "LabelledTurns":
        """`columns` has the example's `id` and `duration`, and any summary columns.

        A stored text that is a correction of the supervisions' wins. One that is something else, such as phonemes or a
        translation, stands beside theirs. So does a stored speaker, which may be a show's host.
        """
        only = _only_own_turn(turns, columns)
        labelled = cls(turns, [only in (None, place) for place in range(len(turns))])
        text = columns.get(TEXT)
        if text is None:
            return labelled
        spoken = joined_text(labelled.own)
        if spoken is None or _is_text_of(text, labelled.own) or are_alike(spoken, str(text)):
            return labelled.relabelled({TEXT: text})
        return labelled._replace(unplaced=frozenset({TEXT}))

    @property
    def own(self) -> list[Supervision]:
        return [turn for turn, is_own in zip(self.turns, self.is_own, strict=True) if is_own]

    def relabelled(self, labels: Mapping[str, Any]) -> "LabelledTurns":
        """With new values of some summary columns."""
        turns = list(self.turns)
        unplaced = set(self.unplaced - labels.keys())
        own_places = [place for place, is_own in enumerate(self.is_own) if is_own]
        own_places.sort(key=lambda place: turns[place].start)
        for key, value in labels.items():
            own = [turns[place] for place in own_places]
            changed = _with_new_text(own, value) if key == TEXT else _with_new_label(own, key, value)
            if changed is None:
                unplaced.add(key)
                continue
            for place, turn in zip(own_places, changed, strict=True):
                turns[place] = turn
        return LabelledTurns(turns, self.is_own, frozenset(unplaced))


def _with_new_text(turns: list[Supervision], text: Any) -> list[Supervision] | None:
    if _is_text_of(text, turns) and (len(turns) > 1 or text == joined_text(turns)):
        return turns
    texts = divided_text([turn.text for turn in turns], None if text is None else str(text))
    return None if texts is None else list(map(with_text, turns, texts))


def _with_new_label(turns: list[Supervision], key: str, value: Any) -> list[Supervision] | None:
    """Only supervisions that have the label take the new one, and only if they all have the same."""
    old = {str(getattr(turn, key)) for turn in turns if getattr(turn, key) is not None}
    if len(old) > 1:
        return turns if value is None else None
    if old <= {str(value)}:
        return turns
    label: Any = None if value is None else str(value)
    return [turn if getattr(turn, key) is None else turn._replace(**{key: label}) for turn in turns]


def changed_summary(old: LabelledTurns, turns: list[Supervision], columns: Mapping[str, Any]) -> dict[str, Any]:
    """The summary columns that change when an example with these columns gets other supervisions.

    Supervisions that say nothing of a label, as a VAD's say nothing of the text, leave its column as it is.
    """
    only = None if all(old.is_own) else _only_own_turn(turns, columns)
    own = turns if only is None else [turns[only]]
    before = summary_columns(old.own)
    after = summary_columns(own)
    stated = [key for key in SUMMARY_COLUMNS if any(getattr(turn, key) is not None for turn in own)]
    changed = {key: after.get(key) for key in stated if after.get(key) != before.get(key)}
    return {key: value for key, value in changed.items() if key == TEXT or columns.get(key) == before.get(key)}
