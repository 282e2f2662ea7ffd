"""Puts texts and words together, with no spaces added to a script that is written without them."""

import re
from collections.abc import Iterable, Sequence

UNSPACED_CHARACTERS = (
    "\u0e00-\u0fff"  # Thai, Lao and Tibetan
    "\u1000-\u109f\u1780-\u17ff"  # Myanmar and Khmer
    "\u3001-\u312f\u31f0-\u31ff"  # East Asian punctuation, kana and bopomofo
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"  # Chinese characters
    "\uff01-\uff9f"  # full-width forms and half-width kana
)
UNSPACED = re.compile(f"[{UNSPACED_CHARACTERS}]")
_FURTHEST_WORD = 40  # characters of a text that are passed over in search of the next aligned word


def _separator(before: str, after: str) -> str:
    return "" if UNSPACED.match(before[-1]) and UNSPACED.match(after[0]) else " "


def join_texts(texts: Iterable[str]) -> str:
    """Texts in a row, as one. Empty ones are passed over."""
    parts: list[str] = []
    for text in filter(None, texts):
        if parts:
            parts.append(_separator(parts[-1], text))
        parts.append(text)
    return "".join(parts)


def word_separators(words: Sequence[str], text: str) -> list[str]:
    """What goes before each of a text's words to give the text's own spacing. A blank word gets nothing."""
    text = text.lower()
    separators = []
    reached, previous, is_previous_found = 0, "", False
    for word in words:
        if not word:
            separators.append("")
            continue
        place = text.find(word.lower(), reached, reached + _FURTHEST_WORD + len(word))
        between = text[reached:place] if place >= 0 and is_previous_found else None
        if not previous or between == "":
            separators.append("")
        elif between and re.search(r"\s", between):
            separators.append(" ")
        else:
            separators.append(_separator(previous, word))
        previous, is_previous_found = word, place >= 0
        if is_previous_found:
            reached = place + len(word)
    return separators


def have_same_characters(text: str, other: str) -> bool:
    """Whether two texts differ at most in their spacing."""
    return text == other or "".join(text.split()) == "".join(other.split())
