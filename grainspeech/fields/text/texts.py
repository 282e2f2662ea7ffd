"""A text column as token ids, worked out once for its whole table."""

import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

import numpy as np
import xxhash

from grainspeech.base.errors import BadEntryError, GrainspeechError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.corpus.views.view import View
from grainspeech.fields.rows import Rows
from grainspeech.fields.text.normalizers import Normalizer
from grainspeech.fields.text.tokenizers import Tokenizer, characters_of
from grainspeech.store.column_tables import ColumnTable, read_texts
from grainspeech.store.encoded import Encoded, encode, row_chunks
from grainspeech.store.stores import Indices

SAMPLED_TEXTS = 20_000
CANNOT_TOKENISE = (ValueError, LookupError, BadEntryError)
# So that a filter and a loader share the work for a tokenizer that cannot be cached on disk.
_DONE: weakref.WeakKeyDictionary[ColumnTable, list[tuple[object, str, Encoded]]] = weakref.WeakKeyDictionary()


def table_characters(table: ColumnTable, column: str, normalize: Normalizer) -> list[str]:
    def chunks() -> Iterator[tuple[Indices, Indices]]:
        characters: set[str] = set()
        for rows in row_chunks(len(table)):
            characters.update(*(characters_of(normalize(text)) for text in read_texts(table, column, rows) if text))
        yield np.array(sorted(map(ord, characters)), np.int64), np.array([len(characters)])

    key = f"characters-{table.cache_key(column)}-{hash_texts(column + (normalize.identity or ''))}"
    return list(map(chr, encode(chunks, np.int32, None if normalize.identity is None else key).values.tolist()))


def characters_in(view: View, column: str, normalize: Normalizer) -> list[str]:
    """The characters of a column: those of the stored texts, sorted, and then any that the view adds.

    The stored ones come first, so that they keep their ids in every view.
    """
    stored = sorted(
        {character for source in view.text_tables(column) for character in table_characters(*source, normalize)}
    )
    added = {" "} if view.time.cuts_or_joins else set()
    if not (view.time.is_random and view.is_cut_from_longer(column)) and (
        view.table(column),
        column,
    ) not in view.text_tables(column):
        added = set(table_characters(view.table(column), column, normalize))
    return stored + sorted(added - set(stored))


def token_ids(tokenizer: Tokenizer, texts: list[str]) -> tuple[Indices, Indices]:
    """The ids of some texts, all in a row, and how many each text has."""
    made = tokenizer.encode(texts)
    ids = np.array(list(itertools.chain.from_iterable(made)))
    if len(ids) and (ids.ndim != 1 or ids.dtype.kind not in "iu" or np.abs(ids).max() >= 2**31):
        raise ValueError(f"it must give a list of int32 ids, and gave {ids.dtype} of shape {ids.shape}")
    return ids.astype(np.int64), np.array(list(map(len, made)), np.int64)


def _attempt(tokenizer: Tokenizer, texts: Sequence[str | None]) -> tuple[Indices, Indices]:
    """As `token_ids`, but a text that fails only gets the count -1, since a filter may leave it out."""
    try:
        if None not in texts:
            return token_ids(tokenizer, list(map(str, texts)))
    except CANNOT_TOKENISE:  # raised again, with its example, if that is used
        pass
    if len(texts) == 1:
        return np.zeros(0, np.int64), np.array([-1])
    halves = _attempt(tokenizer, texts[: len(texts) // 2]), _attempt(tokenizer, texts[len(texts) // 2 :])
    return np.concatenate([half[0] for half in halves]), np.concatenate([half[1] for half in halves])


def explain(tokenizer: Tokenizer, column: str, example: str, text: str | None) -> NoReturn:
    place = f"Column {column!r} of example {example!r}"
    if text is None:
        raise GrainspeechError(f'{place} has no value. Fill it in, or use filter(where="{column} is not None").')
    try:
        token_ids(tokenizer, [text])
    except CANNOT_TOKENISE as error:
        raise GrainspeechError(f"{place} cannot be tokenised: {error}.") from error
    raise GrainspeechError(f"{place} failed to tokenise before, and no longer does. Pass another cache_key.")


class Texts:
    """The token ids of a text column that is the same in every epoch."""

    def __init__(self, view: View, column: str, tokenizer: Tokenizer, field: object, cache_key: str | None) -> None:
        self._view, self._column, self._tokenizer = view, column, tokenizer
        self.encoded = self._encode(view.table(column), field, cache_key)
        if len(view) and self.encoded.lengths.max() < 0:  # a filter would hide the cause
            explain(tokenizer, column, *self._example(0))

    def _encode(self, table: ColumnTable, field: object, cache_key: str | None) -> Encoded:
        tokenizer, column = self._tokenizer, self._column

        def chunks() -> Iterator[tuple[Indices, Indices]]:
            return (_attempt(tokenizer, read_texts(table, column, rows)) for rows in row_chunks(len(table)))

        if identity := tokenizer.identity or (cache_key and cache_key + tokenizer.symbols):
            return encode(chunks, np.int32, f"tokens-{hash_texts(table.cache_key(column), column, identity)}")
        # A function may give other ids by the time that a new field is made of it.
        for other, symbols, encoded in _DONE.setdefault(table, []):
            if other is field and symbols == tokenizer.symbols:
                return encoded
        _DONE[table].append((field, tokenizer.symbols, encode(chunks, np.int32, None)))
        return _DONE[table][-1][2]

    def _example(self, index: int) -> tuple[str, str | None]:
        return self._view.id_of(index), read_texts(self._view, self._column, np.array([index]))[0]

    def checksum(self) -> str:
        digest = xxhash.xxh3_64(self.encoded.lengths)
        digest.update(self.encoded.values)
        return digest.hexdigest()

    def counts(self, indices: Indices) -> Indices:
        """The tokens of each example, or -1 for a text that is missing or cannot be tokenised."""
        return self.encoded.lengths[self._view.table_rows(self._column, indices)].astype(np.int64)

    def checked_counts(self, indices: Indices) -> Indices:
        if ((counts := self.counts(indices)) < 0).any():
            explain(self._tokenizer, self._column, *self._example(int(indices[counts < 0][0])))
        return counts

    def sample(self) -> tuple[Indices, Callable[[int], tuple[str, str | None]]]:
        """Some rows of `encoded`, and from a place among them to the id and the text."""
        indices = np.linspace(0, len(self._view) - 1, min(len(self._view), SAMPLED_TEXTS), dtype=np.int64)
        indices = indices[self.counts(indices) >= 0]
        return self._view.table_rows(self._column, indices), lambda place: self._example(int(indices[place]))

    def of(self, rows: Rows) -> tuple[Encoded, Indices]:
        return self.encoded, self._view.table_rows(self._column, rows.indices)
