"""The `Phonemes` field. It is written on public names only."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import numpy as np
import pydantic
import xxhash

import grainspeech as gs
from grainspeech.compat.megatts.symbols import PAD, SymbolTable, clean, symbol_of, tone_ids

_TONES = 16  # a token is its symbol's id times this, plus its tone's


@dataclasses.dataclass(frozen=True)
class Phonemes(gs.Field):
    """`text`, `tone` and `language`, int32 (rows, symbols), and `text_lengths`, from a column of phoneme strings.

    Args:
      column: The column to read.
      symbols: A list in the order of the ids, padding first; a mapping from groups to such lists; or a file with
        either as JSON, or with a symbol on each line. By default `<pad>` and the stored corpus's own, sorted.
      languages: The language id of each group. `control` and `mandarin` are 1, `english` 2 and `punctuation` 0.
        Without groups, a symbol's spelling decides: English ones start with a capital.
      blanks: Put id 0 before, between and after the symbols, as VITS does, with tone, language and duration 0.

    >>> batch = gs.Loader(gs.Corpus("corpora/voice"), gs.Fixed(1), [gs.tts.Phonemes()]).batches[0]
    >>> batch["text"].shape == batch["tone"].shape == batch["language"].shape == (1, 3)
    True
    """

    column: Annotated[str, pydantic.Field(min_length=1)] = "text"
    _: dataclasses.KW_ONLY
    symbols: Any = None
    languages: Mapping[str, pydantic.NonNegativeInt] | None = None
    blanks: bool = False

    @property
    def key(self) -> str:
        return "text"

    def describe(self) -> str:
        """The table is known by the ids that it gives, not by a path."""
        return gs.Field.describe(dataclasses.replace(self, symbols=None, languages=None))

    def _parts(self, examples: gs.Examples) -> tuple[gs.Tokens, SymbolTable]:
        symbols = _stored_symbols(examples, self.column) if self.symbols is None else self.symbols
        table = SymbolTable(symbols, self.languages)
        tokenizer = functools.partial(_tokenize, table)
        name = xxhash.xxh3_64_hexdigest(ascii(table.symbols).encode())
        blank_id = 0 if self.blanks else None
        return gs.Tokens(self.column, tokenizer, name=self.key, blank_id=blank_id, cache_key=f"phonemes {name}"), table

    def counter(self, corpus: gs.Corpus) -> Any:
        """As that of `Tokens`, for `Corpus.filter`."""
        return self._parts(gs.Examples(corpus))[0].counter(corpus)

    def bind(self, examples: gs.Examples) -> "BoundPhonemes":
        tokens, table = self._parts(examples)
        return BoundPhonemes(tokens.bind(examples), table)


def _tokenize(table: SymbolTable, text: str) -> list[int]:
    tokens = clean(text)
    return [symbol * _TONES + tone for tone, symbol in zip(tone_ids(tokens), table.look_up(tokens), strict=True)]


def _stored_symbols(examples: gs.Examples, column: str) -> list[str]:
    def listed() -> Iterator[Any]:
        tokens = {token for text in examples.source_texts(column) for token in clean(text)}
        yield np.frombuffer(" ".join(sorted(set(map(symbol_of, tokens)) - {PAD})).encode(), np.uint8)

    return [
        PAD,
        *examples.cached(f"symbols {examples.source_checksum(column)}", np.uint8, listed).tobytes().decode().split(),
    ]


class BoundPhonemes:
    """What `loader.fields["text"]` gives for `Phonemes`. Pass its `vocabulary` as a validation set's `symbols`."""

    def __init__(self, tokens: Any, table: SymbolTable) -> None:
        self._tokens, self.symbol_counts, self.places = tokens, tokens.symbol_counts, tokens.places
        self.vocabulary = table.symbols
        self.vocabulary_size = len(table.symbols)
        self._languages = np.array(table.languages, np.int32)
        self.checksum = tokens.checksum, repr(table.languages)

    def decode(self, ids: Any) -> str:
        return " ".join(self.vocabulary[number] for number in map(int, ids) if number > 0)

    def specs(self, examples: gs.Examples) -> Mapping[str, gs.Spec]:
        return {
            **self._tokens.specs(examples),
            **dict.fromkeys(("tone", "language"), gs.Spec((None,), np.int32, like="text")),
        }

    def load(self, rows: gs.Rows) -> Mapping[str, Any]:
        arrays = self._tokens.load(rows)
        symbols, tones = np.divmod(arrays["text"], _TONES)
        return {**arrays, "text": symbols, "tone": tones, "language": self._languages[symbols]}
