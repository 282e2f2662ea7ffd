"""Lays a corrected text over the turns or the aligned words of the old one, so that they keep their times."""

import difflib
import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from grainspeech.supervisions.spacing import UNSPACED_CHARACTERS, join_texts
from grainspeech.supervisions.supervision import AlignedItem, Supervision

_TOKEN = re.compile(f"[{UNSPACED_CHARACTERS}]|[^\\s{UNSPACED_CHARACTERS}]+")
_MOST_PAIRED = 4  # tokens in a row that can be replaced by as many, and take their places one by one
_MOST_IN_ONE_WORD = 2  # tokens that can take the place of one aligned word, as "going to" does that of "gonna"


class _Token(NamedTuple):
    """A word, or one character of an unspaced script."""

    letters: str  # without case or punctuation
    start: int  # in its text


class Share(NamedTuple):
    """The new text of the old parts from `first` to `last`. If those are several, nothing says how it divides."""

    first: int
    last: int
    text: str


def _tokens(text: str) -> list[_Token]:
    """Punctuation that stands alone is no token, and so goes with the one before it."""
    found = (
        _Token("".join(filter(str.isalnum, match[0].casefold())), match.start()) for match in _TOKEN.finditer(text)
    )
    return [token for token in found if token.letters]


def count_tokens(text: str) -> int:
    return len(_tokens(text))


def _letters(text: str) -> list[str]:
    return [token.letters for token in _tokens(text)]


def likeness(text: str, other: str) -> float:
    """The share of their words that two texts have in common and in the same order, from 0 to 1."""
    return difflib.SequenceMatcher(None, _letters(text), _letters(other), autojunk=False).ratio()


def changed_tokens(old: str, new: str) -> tuple[set[str], set[str]]:
    """The words that a text loses in a correction, and those that it gains."""
    before = Counter(_letters(old))
    after = Counter(_letters(new))
    return set(before - after), set(after - before)


def have_same_words(turn: Supervision) -> bool:
    """Whether a supervision's text and its word alignment have the same words, apart from case and punctuation."""
    return _letters(turn.text or "") == [letters for word in turn.words for letters in _letters(word.symbol or "")]


def are_alike(text: str, other: str) -> bool:
    """Whether one text can be a correction of the other: they share half their words, or if short, most letters."""
    if likeness(text, other) >= 0.5:
        return True
    one = _letters(text)
    two = _letters(other)
    is_short = max(len(one), len(two)) <= _MOST_PAIRED
    return is_short and difflib.SequenceMatcher(None, "".join(one), "".join(two)).ratio() >= 0.75


def _owners_of_new_tokens(old: list[str], owners: list[int], new: list[str]) -> Iterator[tuple[int, int]]:
    """For each new token, the first and the last old part that it can belong to."""
    changes = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    has_anchor = any(change == "equal" for change, *_ in changes)
    for change, old_start, old_stop, new_start, new_stop in changes:
        count = new_stop - new_start
        is_paired = has_anchor and count == old_stop - old_start <= _MOST_PAIRED
        if change == "equal" or is_paired:
            yield from ((owner, owner) for owner in owners[old_start:old_stop])
        elif change == "insert":
            before = owners[max(old_start - 1, 0)]
            after = owners[min(old_start, len(owners) - 1)]
            yield from [(before, after)] * count
        else:
            yield from [(owners[old_start], owners[old_stop - 1])] * count


def share_out(parts: Sequence[str], text: str) -> list[Share]:
    """Divides a new text among the parts of the old one. A part that is in no share has lost all its words."""
    old = [(token.letters, place) for place, part in enumerate(parts) for token in _tokens(part)]
    new = _tokens(text)
    if not old or not new:
        return [Share(0, len(parts) - 1, text.strip())] if text.strip() else []
    owners = _owners_of_new_tokens(
        [letters for letters, _ in old], [place for _, place in old], [t.letters for t in new]
    )
    groups: list[list[int]] = []  # the first and last part, and where its text starts
    for token, (first, last) in zip(new, owners, strict=True):
        if groups and first <= groups[-1][1]:
            groups[-1][1] = max(groups[-1][1], last)
        else:
            groups.append([first, last, token.start if groups else 0])
    ends = [start for _, _, start in groups[1:]] + [len(text)]
    return [Share(first, last, text[start:end].strip()) for (first, last, start), end in zip(groups, ends, strict=True)]


def _with_long_shares_widened(shares: list[Share], words: Sequence[AlignedItem]) -> list[Share]:
    """Many tokens in the place of one word have no times of their own, so they go together with a neighbour."""
    widened: list[Share] = []
    needs_neighbour = False
    for share in shares:
        room = max(count_tokens(words[share.first].symbol or ""), 1) * _MOST_IN_ONE_WORD
        is_crowded = share.first == share.last and count_tokens(share.text) > room
        if widened and (is_crowded or needs_neighbour):
            before = widened.pop()
            widened.append(Share(before.first, share.last, join_texts([before.text, share.text])))
            needs_neighbour = False
        else:
            widened.append(share)
            needs_neighbour = is_crowded
    return [] if needs_neighbour else widened


def respelled(words: Sequence[AlignedItem], text: str) -> list[AlignedItem]:
    """A word alignment for a corrected text. Every item keeps its times.

    A word that was removed is blank. New words whose times are not known stand together in the first of the items
    that they replace, and the others of those have None. If that would be the whole text, every item is blank.
    """
    shares = _with_long_shares_widened(share_out([word.symbol or "" for word in words], text), words)
    if len(shares) == 1 and shares[0].first < shares[0].last:
        shares = []
    symbols: list[str | None] = [""] * len(words)
    for first, last, shared in shares:
        symbols[first : last + 1] = [shared, *[None] * (last - first)]
    return [word._replace(symbol=symbol) for word, symbol in zip(words, symbols, strict=True)]


def untimed_spans(words: Sequence[AlignedItem]) -> Iterator[tuple[float, float]]:
    """The start and end of each run of items that has several words, without times for each."""
    for place, word in enumerate(words[:-1]):
        if word.symbol and words[place + 1].symbol is None and count_tokens(word.symbol) > 1:
            last = place + 1
            while last + 1 < len(words) and words[last + 1].symbol is None:
                last += 1
            yield word.start, words[last].start + words[last].duration


@functools.lru_cache(256)  # neighbouring windows share a supervision
def _unaligned_runs(text: str, symbols: tuple[str, ...]) -> list[tuple[int, str]]:
    """Each run of a text's words that an alignment passes over, after the number of aligned items before it."""
    aligned = [(letters, place) for place, symbol in enumerate(symbols) for letters in _letters(symbol)]
    tokens = _tokens(text)
    old = [letters for letters, _ in aligned]
    new = [token.letters for token in tokens]
    if old == new:
        return []
    edges = [*(token.start for token in tokens), len(text)]
    runs = []
    for change, old_start, _, new_start, new_stop in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        if change == "insert":
            place = aligned[old_start][1] if old_start < len(aligned) else len(symbols)
            runs.append((place, text[edges[new_start] : edges[new_stop]].strip()))
    return runs


def all_words(turn: Supervision) -> list[AlignedItem]:
    """A supervision's word alignment, with an item for each run of words that its text has and the aligner left out.

    Such a run lies between its aligned neighbours. If it has several words, nothing says when each is spoken.
    """
    words = turn.words
    symbols = tuple(word.symbol or "" for word in words)
    if not words or not turn.text or " ".join(symbols) == turn.text:
        return words
    completed = list(words)
    for place, run in reversed(_unaligned_runs(turn.text, symbols)):
        start = words[place - 1].start + words[place - 1].duration if place else turn.start
        end = max(words[place].start if place < len(words) else turn.end, start)
        completed[place:place] = [AlignedItem(run, start, end - start), AlignedItem(None, end, 0.0)]
    return completed
