"""Phoneme strings as Mega-TTS 2 and HierSpeech++ write them, and symbol tables for them."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from grainspeech.base.errors import BadEntryError, GrainspeechError, brief
from grainspeech.formats.parsing.text_files import read_lines

PAD = "<pad>"
PUNCTUATION = frozenset("?!,.;:\uff1f\uff01\uff0c\u3002\uff1b\uff1a\u3001")
TONELESS = PUNCTUATION | {"<blank>", "#2"}
_GROUP_LANGUAGES = {"control": 1, "mandarin": 1, "english": 2, "punctuation": 0}


def clean(text: str) -> list[str]:
    return re.sub("#[0134]", "", text).replace("eos", "").split()


def symbol_of(token: str) -> str:
    return re.sub("(?<=[A-Za-z])[0-9]", "", unicodedata.normalize("NFC", token))


def _is_english(token: str) -> bool:
    return "A" <= token[0] <= "Z"


def _guess_group(symbol: str) -> str:
    if symbol in PUNCTUATION:
        return "punctuation"
    return "english" if _is_english(symbol) else "mandarin"


def tone_ids(tokens: list[str]) -> list[int]:
    """A Mandarin initial takes the tone of the final after it. Id 0 is padding, so an id is the tone plus one."""
    if not tokens:
        raise BadEntryError("no symbol is left after cleaning")
    tones, carried = [], 0
    for token in reversed(tokens):
        digit = int(token[-1]) if token[-1] in "0123456789" else None
        if token in TONELESS:
            tones.append(0)
        elif _is_english(token):
            tones.append(6 if digit is None else 7 + digit)
        else:
            carried = carried if digit is None else digit
            tones.append(carried)
    tones = [0, *tones[-2::-1]]
    if max(tones) > 9:
        raise BadEntryError(f"the stress of {tokens[tones.index(max(tones))]!r} is not 0, 1 or 2")
    return [tone + 1 for tone in tones]


class SymbolTable:
    """From a list, from lists by group, or from a file. The first symbol stands for padding."""

    def __init__(self, given: Any, languages: Mapping[str, int] | None = None) -> None:
        title = str(given) if isinstance(given, str | Path) else "The symbol table"
        given = _read(Path(given)) if isinstance(given, str | Path) else given
        groups = given if isinstance(given, Mapping) else {None: given}
        for members in groups.values():
            if (
                not isinstance(members, Sequence)
                or isinstance(members, str)
                or not all(isinstance(item, str) and item for item in members)
            ):
                raise GrainspeechError(
                    f"{title} must be a list of symbols, or such lists by group, and has {brief(members)}."
                )
        known = _GROUP_LANGUAGES | dict(languages or {})
        if unknown := [group for group in groups if group is not None and group not in known]:
            raise GrainspeechError(f"{title}: give the group {unknown[0]!r} a language id, with languages=.")
        self.symbols: list[str] = [
            unicodedata.normalize("NFC", symbol) for members in groups.values() for symbol in members
        ]
        self.ids = {symbol: number for number, symbol in enumerate(self.symbols)}
        if len(self.ids) < max(len(self.symbols), 1):
            twice = [symbol for number, symbol in enumerate(self.symbols) if self.ids[symbol] != number]
            raise GrainspeechError(f"{title} has {twice[0]!r} twice." if twice else f"{title} is empty.")
        if self.symbols[0].isalnum() and self.symbols[0].lower() not in ("pad", "eps", "blank", "blk"):
            raise GrainspeechError(f"{title} starts with {self.symbols[0]!r}, and id 0 is padding. Put {PAD} first.")
        guessed = [known[_guess_group(symbol)] for symbol in self.symbols]
        given_ids = [known.get(group or "") for group, members in groups.items() for _ in members]
        self.languages = [
            0,
            *(guess if members is None else members for members, guess in zip(given_ids[1:], guessed[1:], strict=True)),
        ]

    def look_up(self, tokens: list[str]) -> list[int]:
        try:
            return [self.ids[symbol_of(token)] for token in tokens]
        except KeyError as error:
            raise BadEntryError(f"the symbol {error} is not in the symbol table") from None


def _read(path: Path) -> Any:
    """JSON, a symbol on each line, or Kaldi's `symbol id` lines."""
    try:
        lines = [(number, line.strip()) for number, line in read_lines(path, None)]
        if path.suffix.lower() == ".json":
            return json.loads("\n".join(line for _, line in lines))
    except (OSError, ValueError) as error:
        raise GrainspeechError(f"The symbol table {path} cannot be read: {error}.") from None
    placed: dict[int, str] = {}
    for number, line in lines:
        symbol, *rest = line.split()
        if not rest:
            place = len(placed)
        elif len(rest) == 1 and rest[0].isascii() and rest[0].isdecimal():
            place = int(rest[0])
        else:
            place = -1  # refused below
        if place in placed or not 0 <= place < len(lines):
            raise GrainspeechError(
                f"{path}:{number}: a line is a symbol, alone or with its own id from 0 to {len(lines) - 1}."
            )
        placed[place] = symbol
    return [placed[place] for place in range(len(placed))]
