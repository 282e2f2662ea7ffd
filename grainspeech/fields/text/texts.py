"""A text column as token ids, worked out once for its whole table."""

import functools
import itertools
import weakref
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import xxhash

from grainspeech.base.errors import BadEntryError, GrainspeechError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.corpus.views.view import View
from grainspeech.fields.rows import Rows
from grainspeech.fields.text.normalizers import Normalizer
from grainspeech.fields.text.tokenizers import Tokenizer, characters_of
from grainspeech.store.cache.entries import Entry, cached
from grainspeech.store.cache.parts import Part
from grainspeech.store.cache.writer import Writer
from grainspeech.store.column_tables import ColumnTable, read_texts
from grainspeech.store.encoded import Encoded, add_rows
from grainspeech.store.layout import Table
from grainspeech.store.stores import Indices

SAMPLED_TEXTS = 20_000
CANNOT_TOKENISE = (ValueError, LookupError, BadEntryError)
# So that a filter and a loader share the work for a tokenizer that cannot be cached on disk.
_DONE: weakref.WeakKeyDictionary[ColumnTable, list[tuple[object, str, Entry]]] = weakref.WeakKeyDictionary()


def _find_characters(table: ColumnTable, column: str, normalize: Normalizer, rows: Indices) -> Part:
    characters = set("".join(characters_of(normalize(text)) for text in read_texts(table, column, rows) if text))
    return {"characters": np.array(sorted(map(ord, characters)), np.int32)}


def table_characters(table: ColumnTable, column: str, normalize: Normalizer) -> list[str]:
    """Every character of a column, sorted."""

    def make(writer: Writer) -> list[int]:
        found: set[int] = set()
        for part in writer.parts(len(table), functools.partial(_find_characters, table, column, normalize)):
            found.update(part["characters"].tolist())
        return sorted(found)

    key = None if normalize.identity is None else hash_texts(table.cache_key(column), column, normalize.identity)
    return list(map(chr, cached("characters", key, make).facts))


def characters_in(view: View, column: str, normalize: Normalizer) -> list[str]:
    """The characters of a column: those of the stored texts, sorted, and then any that the view adds.

    The stored ones come first, so that they keep their ids in every view.
    """
    stored = sorted(
        {character for source in view.text_tables(column) for character in table_characters(*source, normalize)}
    )
    added = {" "} if view.time.cuts_or_joins else set()
    is_drawn = view.time.is_random and view.is_cut_from_longer(column)
    is_stored = (view.table(column), column) in view.text_tables(column)
    if not is_drawn and not is_stored:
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


def _tokenise(table: ColumnTable, column: str, tokenizer: Tokenizer, rows: Indices) -> Part:
    ids, counts = _attempt(tokenizer, read_texts(table, column, rows)) if len(rows) else token_ids(tokenizer, [])
    return {"ids": ids.astype(np.int32), "counts": counts}


def _write_ids(table: ColumnTable, column: str, tokenizer: Tokenizer, writer: Writer) -> dict[str, Any]:
    digest = xxhash.xxh3_64()
    greatest_id = 0
    has_text = False
    for part in writer.parts(len(table), functools.partial(_tokenise, table, column, tokenizer)):
        add_rows(writer, part["ids"], part["counts"])
        digest.update(part["counts"].astype(np.int32))
        greatest_id = max(greatest_id, int(part["ids"].max(initial=0)))
        has_text |= bool((part["counts"] >= 0).any())
    for ids in writer.read("values"):
        digest.update(ids.astype(np.int32, copy=False))
    return {"checksum": digest.hexdigest(), "greatest_id": greatest_id, "has_text": has_text}


class Texts:
    """The token ids of a text column that is the same in every epoch.

    Attributes:
      checksum: A hash of the ids of its whole table.
    """

    def __init__(self, view: View, column: str, tokenizer: Tokenizer, field: object, cache_key: str | None) -> None:
        self._view = view
        self._column = column
        self._tokenizer = tokenizer
        entry = self._entry(view.table(column), field, cache_key)
        self._encoded = Encoded.of(entry)
        self.checksum = entry.facts["checksum"]
        self.greatest_id = entry.facts["greatest_id"]
        if len(view) and not entry.facts["has_text"]:  # a filter would hide the cause
            explain(tokenizer, column, view.id_of(0), self.text_of(0))

    def _entry(self, table: ColumnTable, field: object, cache_key: str | None) -> Entry:
        tokenizer = self._tokenizer
        make = functools.partial(_write_ids, table, self._column, tokenizer)
        if identity := tokenizer.identity or (cache_key and cache_key + tokenizer.symbols):
            return cached("tokens", hash_texts(table.cache_key(self._column), self._column, identity), make)
        # A function may give other ids by the time that a new field is made of it.
        for other, symbols, entry in _DONE.setdefault(table, []):
            if other is field and symbols == tokenizer.symbols:
                return entry
        _DONE[table].append((field, tokenizer.symbols, cached("tokens", None, make)))
        return _DONE[table][-1][2]

    def text_of(self, index: int) -> str | None:
        return read_texts(self._view, self._column, np.array([index]))[0]

    def counts(self, indices: Indices) -> Indices:
        """The tokens of each example, or -1 for a text that is missing or cannot be tokenised."""
        return self._encoded.lengths(self._view.table_rows(self._column, indices)).astype(np.int64)

    def checked_counts(self, indices: Indices) -> Indices:
        counts = self.counts(indices)
        if (counts < 0).any():
            index = int(indices[counts < 0][0])
            explain(self._tokenizer, self._column, self._view.id_of(index), self.text_of(index))
        return counts

    def ids(self, indices: Indices) -> tuple[Table, Table]:
        """The tokens of each example, and all their ids end to end."""
        return self._encoded.read(self._view.table_rows(self._column, indices))

    def sample(self) -> tuple[Indices, Table, Table]:
        """Some examples from all over the view, and their `ids`."""
        indices = np.linspace(0, len(self._view) - 1, min(len(self._view), SAMPLED_TEXTS), dtype=np.int64)
        indices = indices[self.counts(indices) >= 0]
        return indices, *self.ids(indices)

    def of(self, rows: Rows) -> tuple[Table, Table]:
        """The `ids` of a batch."""
        return self.ids(rows.indices)
