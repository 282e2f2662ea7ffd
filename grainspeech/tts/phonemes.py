"""The `Phonemes` field."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from grainspeech.batching.base import Indices
from grainspeech.corpus.encoded import encode, row_chunks
from grainspeech.corpus.views import ColumnTable, View
from grainspeech.fields.base import Batch, Field, Request, Room, Spec
from grainspeech.fields.tokens import BoundTokens, Tokens, read_texts
from grainspeech.fingerprints import hash_texts
from grainspeech.formats.phonemes import PAD, SymbolTable, clean, symbol_of, tone_ids
from grainspeech.options import Name, Natural

_TONES = 16  # a token is its symbol's id times this, plus its tone's


@dataclasses.dataclass(frozen=True)
class Phonemes(Field):
    """`text`, `tone` and `language`, int32 (rows, symbols), and `text_lengths`, from a column of phoneme strings.

    Args:
      column: The column to read.
      symbols: A list in the order of the ids, padding first; a mapping from groups to such lists; or a file with
        either as JSON, or with a symbol on each line. By default `<pad>` and the stored corpus's own, sorted.
      languages: The language id of each group. `control` and `mandarin` are 1, `english` 2 and `punctuation` 0.
        Without groups, a symbol's spelling decides: English ones start with a capital.
      blanks: Put id 0 before, between and after the symbols, as VITS does, with tone, language and duration 0.
    """

    column: Name = "text"
    _: dataclasses.KW_ONLY
    symbols: Any = None
    languages: Mapping[str, Natural] | None = None
    blanks: bool = False

    @property
    def key(self) -> str:
        return "text"

    def describe(self) -> str:
        """The table is known by the ids that it gives, not by a path."""
        return Field.describe(dataclasses.replace(self, symbols=None, languages=None))

    def _parts(self, view: View) -> tuple[Tokens, SymbolTable]:
        table = SymbolTable(
            _own_symbols(view.table, self.column) if self.symbols is None else self.symbols, self.languages
        )
        tokenizer, name = functools.partial(_tokenize, table), f"phonemes {hash_texts(*table.symbols)}"
        return Tokens(self.column, tokenizer, name=self.key, blank_id=0 if self.blanks else None, cache_key=name), table

    def counter(self, view: View) -> Callable[[Indices], Indices]:
        """As that of `Tokens`, for `Corpus.filter`."""
        return self._parts(view)[0].counter(view)

    def bind(self, view: View, seed: int) -> "BoundPhonemes":
        return BoundPhonemes(*self._parts(view), view)


def _tokenize(table: SymbolTable, text: str) -> list[int]:
    tokens = clean(text)
    return [symbol * _TONES + tone for tone, symbol in zip(tone_ids(tokens), table.look_up(tokens), strict=True)]


def _own_symbols(table: ColumnTable, column: str) -> list[str]:
    def chunks() -> Iterator[tuple[Any, Any]]:
        tokens = {
            token
            for rows in row_chunks(len(table))
            for text in read_texts(table, column, rows)
            for token in clean(text or "")
        }
        listed = " ".join(sorted(set(map(symbol_of, tokens)) - {PAD})).encode()
        yield np.frombuffer(listed, np.uint8), np.array([len(listed)])

    table.field(column)
    return [
        PAD,
        *encode(chunks, np.uint8, f"symbols-{table.cache_key(column)}").values.tobytes().decode().split(),
    ]


class BoundPhonemes(BoundTokens):
    """What `loader.fields["text"]` gives for `Phonemes`. Pass its `vocabulary` as a validation set's `symbols`."""

    def __init__(self, tokens: Tokens, table: SymbolTable, view: View) -> None:
        super().__init__(tokens, view)
        self.vocabulary, self.vocabulary_size = table.symbols, len(table.symbols)
        self._languages = np.array(table.languages, np.int32)
        self.data_checksum = hash_texts(self.data_checksum, repr(table.languages))

    def decode(self, ids: Any) -> str:
        return " ".join(self.vocabulary[number] for number in map(int, ids) if number > 0)

    def specs(self, room: Room) -> dict[str, Spec]:
        specs = super().specs(room)
        return specs | {"tone": specs["text"], "language": specs["text"]}

    def load(self, request: Request) -> Batch:
        batch = super().load(request)
        symbols, tones = np.divmod(batch["text"], _TONES)
        return batch | {"text": symbols, "tone": tones, "language": self._languages[symbols]}
