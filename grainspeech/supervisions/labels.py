"""How an example's columns `text`, `speaker`, `language` and `gender` go with its supervisions.

Those columns sum up the example's own supervisions. A change to either side is made to the other, by the same rules
for `relabel`, for `with_column`, and for a stored example whose text was corrected alone.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from grainspeech.supervisions.respelling import (
    are_alike,
    changed_tokens,
    have_same_words,
    likeness,
    respelled,
    share_out,
)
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


def _overlap(turns: Sequence[Supervision]) -> bool:
    """Whether two of them are spoken at once."""
    ordered = sorted(turns, key=lambda turn: turn.start)
    return any(later.start < earlier.end - SLACK_SECONDS for earlier, later in itertools.pairwise(ordered))


def _is_interleaving(text: str, turns: Sequence[Supervision]) -> bool:
    """Whether a text has just the turns' words, and each turn's in their order, as overlapping speech is written."""
    words = text.split()
    if not _overlap(turns) or sorted(words) != sorted((joined_text(turns) or "").split()):
        return False
    for turn in turns:
        remaining = iter(words)
        if not all(word in remaining for word in (turn.text or "").split()):
            return False
    return True


def _is_text_of(text: Any, turns: Sequence[Supervision]) -> bool:
    """Whether a text is what the turns say, apart from its spacing and from the order of speech that overlaps."""
    spoken = joined_text(turns)
    if text is None or spoken is None:
        return text is None and spoken is None
    return have_same_characters(str(text), spoken) or _is_interleaving(str(text), turns)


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


def with_words_following(old: Sequence[Supervision], new: list[Supervision]) -> list[Supervision]:
    """New supervisions. Where one has an old one's word alignment and another text, its aligned words follow that."""
    by_start = {turn.words[0].start: turn for turn in old if turn.words}
    followed = []
    for turn in new:
        before = by_start.get(turn.words[0].start) if turn.words else None
        if before and before.words == turn.words and turn.text is not None:
            turn = with_text(turn._replace(text=before.text), turn.text)
        followed.append(turn)
    return followed


def _parts_in_order_of(text: str, turns: Sequence[Supervision]) -> list[tuple[int, str]]:
    """The old text in parts, each with its turn's place, in the order that the new text is nearer to.

    Overlapping speech is written either turn by turn, or word by word as it is heard.
    """
    by_turn = [(place, turn.text or "") for place, turn in enumerate(turns)]
    if not _overlap(turns) or not all(have_same_words(turn) for turn in turns):
        return by_turn
    words = [(word.start, place, word.symbol or "") for place, turn in enumerate(turns) for word in turn.words]
    by_word = [(place, symbol) for _, place, symbol in sorted(words, key=lambda word: word[0])]
    return max(by_turn, by_word, key=lambda parts: likeness(join_texts(part for _, part in parts), text))


def divided_text(turns: Sequence[Supervision], text: str | None) -> list[str | None] | None:
    """A new text, as one for each of some turns in the order of their starts. None if it cannot be divided."""
    if len(turns) == 1 or text is None:
        return [text] * len(turns)
    parts = _parts_in_order_of(text, turns)
    shares: list[list[str]] = [[] for _ in turns]
    for first, last, shared in share_out([part for _, part in parts], text):
        places = {place for place, _ in parts[first : last + 1]}
        if len(places) != 1:
            return None
        shares[places.pop()].append(shared)
    divided = [join_texts(own) if own else turn.text and "" for turn, own in zip(turns, shares, strict=True)]
    return None if _passes_words_across(turns, divided) else divided


def _passes_words_across(turns: Sequence[Supervision], texts: list[str | None]) -> bool:
    """Whether one turn would lose a word that an overlapping one gains. The text then has them in another order."""
    changes = [changed_tokens(turn.text or "", text or "") for turn, text in zip(turns, texts, strict=True)]
    changed = [(turn, lost, gained) for turn, (lost, gained) in zip(turns, changes, strict=True) if lost or gained]
    for (loser, lost, _), (gainer, _, gained) in itertools.permutations(changed, 2):
        if lost & gained and _overlap([loser, gainer]):
            return True
    return False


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


def _is_made_of(text: str, turns: Sequence[Supervision]) -> bool:
    """Whether a text is the turns' texts as they are, with any spacing between one turn and the next."""
    rest = " ".join(text.split())
    for turn in turns:
        spoken = " ".join((turn.text or "").split())
        if not rest.startswith(spoken):
            return _is_interleaving(text, turns)
        rest = rest.removeprefix(spoken).lstrip()
    return not rest


def _with_new_text(turns: list[Supervision], text: Any) -> list[Supervision] | None:
    if text == joined_text(turns) or (len(turns) > 1 and text is not None and _is_made_of(str(text), turns)):
        return turns
    texts = divided_text(turns, None if text is None else str(text))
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
