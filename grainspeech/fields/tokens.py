"""The `Tokens` field."""

import dataclasses
import functools
import itertools
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import xxhash

from grainspeech.batching.base import Indices
from grainspeech.corpus.encoded import Encoded, encode, row_chunks
from grainspeech.corpus.views import ColumnTable, View
from grainspeech.errors import BadEntryError, GrainspeechError, brief
from grainspeech.fields import tokenizers
from grainspeech.fields.base import Batch, BoundField, Field, Request, Room, Series, Spec, spec
from grainspeech.fields.classes import class_key
from grainspeech.fields.tokenizers import CHARACTERS, Tokenizer
from grainspeech.fingerprints import hash_texts
from grainspeech.options import Name, Natural

BLANK = "<blank>"
_SAMPLED_TEXTS = 20_000
_MOST_UNKNOWN = 0.01  # a greater share of unknown tokens gets a warning


class _Tokenized(NamedTuple):
    tokenizer: Tokenizer
    vocabulary: list[str]
    encoded: Encoded


# So that a filter and a loader share the work for a tokenizer that cannot be cached on disk.
_DONE: weakref.WeakKeyDictionary[ColumnTable, list[tuple["Tokens", str, Encoded]]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class Tokens(Field):
    """A text column as int32 (rows, tokens), with `<name>_lengths`. Nothing is ever truncated.

    Every stored text is tokenised once, and the ids are cached on disk. `Buckets` and `Fixed` then bucket by audio
    and token length together, and `Corpus.filter(tokens=...)` can use the counts.

    Args:
      column: The column to read.
      tokenizer: `characters`; a SentencePiece or Hugging Face tokenizer; the path of a `.model` or a
        `tokenizer.json`; a Hugging Face folder or model name; or a function from text to ids.
      name: The batch key; by default the column's name.
      vocabulary: The characters, in the order of their ids. By default `<blank>` as id 0, for padding and CTC,
        and then the stored corpus's own, sorted, passing over the ids that are added.
      start_id: Put before each text.
      end_id: Put after each text.
      blank_id: Put before, between and after the tokens, as VITS does.
      pad_id: Fills the rest of the row.
      cache_key: A function's ids are cached on disk only under this name. Change it when the function changes.
    """

    column: Name = "text"
    tokenizer: Any = CHARACTERS
    _: dataclasses.KW_ONLY
    name: Name | None = None
    vocabulary: tuple[str, ...] | None = None
    start_id: Natural | None = None
    end_id: Natural | None = None
    blank_id: Natural | None = None
    pad_id: int = 0
    cache_key: Name | None = None

    def __post_init__(self) -> None:
        if isinstance(self.vocabulary, str):
            object.__setattr__(self, "vocabulary", tuple(self.vocabulary))
        super().__post_init__()
        if self.vocabulary and self.tokenizer != CHARACTERS:
            raise GrainspeechError("Tokens: only the tokenizer 'characters' takes a vocabulary.")

    @property
    def key(self) -> str:
        return self.name or self.column

    def describe(self) -> str:
        """The tokenizer is known by the ids that it gives, not by a path or an address."""
        return Field.describe(dataclasses.replace(self, tokenizer=CHARACTERS, cache_key=None))

    def functions(self) -> Iterator[Any]:
        return iter(())

    def spread(self, places: Any) -> Any:
        """Where a text's own tokens go in the row."""
        return (places if self.blank_id is None else 2 * places + 1) + (self.start_id is not None)

    def counter(self, view: View) -> Callable[[Indices], Indices]:
        """The token counts of examples, added ids included. -1 marks one that has no text."""
        return functools.partial(_count, self, view, self._tokenized(view))

    def _tokenized(self, view: View) -> _Tokenized:
        if not view.has_whole_examples:
            raise GrainspeechError(f"{self.describe()} spans a whole example, so it would not line up with a window.")
        done = _tokenize(self, view.table)
        if len(view) and done.encoded.lengths.max() < 0:  # a filter would hide the cause
            _explain(self, done.tokenizer, view, 0)
        return done

    def bind(self, view: View, seed: int) -> "BoundTokens":
        return BoundTokens(self, view)


def read_texts(table: ColumnTable, column: str, rows: Indices) -> list[str | None]:
    if table.field(column).type.num_fields:
        raise GrainspeechError(f"Tokens: the column {column!r} holds lists or objects, not text.")
    values = table.column(column, rows).to_pylist()
    return [value if value is None or isinstance(value, str) else class_key(value) for value in values]


def _ids(tokenizer: Tokenizer, texts: list[str]) -> tuple[Indices, Indices]:
    made = tokenizer.encode(texts)
    ids = np.array(list(itertools.chain.from_iterable(made)))
    if len(ids) and (ids.ndim != 1 or ids.dtype.kind not in "iu" or np.abs(ids).max() >= 2**31):
        raise ValueError(f"it must give a list of int32 ids, and gave {ids.dtype} of shape {ids.shape}")
    return ids.astype(np.int64), np.array(list(map(len, made)), np.int64)


def _chunks(tokenizer: Tokenizer, table: ColumnTable, column: str) -> Iterator[tuple[Indices, Indices]]:
    """A text that fails is only marked, since a filter may leave it out."""

    def attempt(texts: Sequence[str | None]) -> tuple[Indices, Indices]:
        try:
            if None not in texts:
                return _ids(tokenizer, list(map(str, texts)))
        except (ValueError, LookupError, BadEntryError):  # raised again, with its example, if that is used
            pass
        if len(texts) == 1:
            return np.zeros(0, np.int64), np.array([-1])
        halves = attempt(texts[: len(texts) // 2]), attempt(texts[len(texts) // 2 :])
        return np.concatenate([half[0] for half in halves]), np.concatenate([half[1] for half in halves])

    for rows in row_chunks(len(table)):
        yield attempt(read_texts(table, column, rows))


def own_characters(table: ColumnTable, column: str) -> list[str]:
    def chunks() -> Iterator[tuple[Indices, Indices]]:
        found: set[str] = set()
        for rows in row_chunks(len(table)):
            found.update(*map(tokenizers.characters_of, filter(None, read_texts(table, column, rows))))
        yield np.array(sorted(map(ord, found)), np.int64), np.array([len(found)])

    return [BLANK, *map(chr, encode(chunks, np.int32, f"characters-{table.cache_key(column)}").values.tolist())]


def _tokenize(field: Tokens, table: ColumnTable) -> _Tokenized:
    table.field(field.column)
    vocabulary = list(field.vocabulary or own_characters(table, field.column)) if field.tokenizer == CHARACTERS else []
    added = {field.start_id, field.end_id, field.blank_id, field.pad_id} if vocabulary and not field.vocabulary else ()
    for number in sorted(number for number in added if number and number > 0):
        vocabulary[number:number] = [f"<{number}>"] * (number < len(vocabulary))
    tokenizer = tokenizers.for_characters(vocabulary) if vocabulary else tokenizers.adapt(field.tokenizer)
    chunks = functools.partial(_chunks, tokenizer, table, field.column)
    if identity := tokenizer.identity or (field.cache_key and field.cache_key + tokenizer.symbols):
        name = f"tokens-{hash_texts(table.cache_key(field.column), identity)}"
        return _Tokenized(tokenizer, vocabulary, encode(chunks, np.int32, name))
    # A function may give other ids by the time that a new field is made of it.
    for other, symbols, encoded in _DONE.setdefault(table, []):
        if other is field and symbols == tokenizer.symbols:
            return _Tokenized(tokenizer, vocabulary, encoded)
    _DONE[table].append((field, tokenizer.symbols, encode(chunks, np.int32, None)))
    return _Tokenized(tokenizer, vocabulary, _DONE[table][-1][2])


def _count(field: Tokens, view: View, done: _Tokenized, indices: Indices) -> Indices:
    lengths = done.encoded.lengths[view.table_rows(indices)].astype(np.int64)
    return np.where(lengths < 0, -1, field.spread(lengths) + (field.end_id is not None))


def _explain(field: Tokens, tokenizer: Tokenizer, view: View, index: int) -> NoReturn:
    (text,) = read_texts(view.table, field.column, view.table_rows(np.array([index])))
    place = f"Column {field.column!r} of example {view.id_of(index)!r}"
    if text is None:
        raise GrainspeechError(f'{place} has no value. Fill it in, or use filter(where="{field.column} is not None").')
    try:
        _ids(tokenizer, [text])
    except (ValueError, LookupError, BadEntryError) as error:
        raise GrainspeechError(f"{place} cannot be tokenised: {error}.") from error
    raise GrainspeechError(f"{place} failed to tokenise before, and no longer does. Pass another cache_key.")


class BoundTokens(BoundField):
    """What `loader.fields[name]` gives for `Tokens`.

    Attributes:
      vocabulary: For characters, from id to character. Pass it to a validation set's `Tokens`.
      vocabulary_size: One more than the greatest id that can occur.
      unknown_share: The share of the tokens that are the tokenizer's unknown one, in up to 20,000 texts.
    """

    def __init__(self, field: Tokens, view: View) -> None:
        self._tokenizer, self.vocabulary, self._encoded = done = field._tokenized(view)
        self.field, self._view, self._counts = field, view, functools.partial(_count, field, view, done)
        self.token_counts, self._sizes = self._counts, view.greatest(self._checked_counts)
        self.fills = {field.key: field.pad_id}
        digest = xxhash.xxh3_64(self._encoded.lengths)
        digest.update(self._encoded.values)
        self.data_checksum = digest.hexdigest()
        greatest = self._tokenizer.size - 1 if self._tokenizer.size else int(self._encoded.values.max(initial=0))
        self.vocabulary_size = 1 + max(
            greatest, field.start_id or 0, field.end_id or 0, field.blank_id or 0, field.pad_id
        )
        self.unknown_share = self._measure_unknown()

    def _measure_unknown(self) -> float:
        if self._tokenizer.unknown_id is None:
            return 0.0
        indices = np.linspace(0, len(self._view) - 1, min(len(self._view), _SAMPLED_TEXTS), dtype=np.int64)
        rows, _, ids = self._encoded.items(self._view.table_rows(indices))
        is_unknown = ids == self._tokenizer.unknown_id
        if (share := np.count_nonzero(is_unknown) / max(len(ids), 1)) > _MOST_UNKNOWN:
            worst = int(indices[np.bincount(rows[is_unknown]).argmax()])
            (text,) = read_texts(self._view.table, self.field.column, self._view.table_rows(np.array([worst])))
            warnings.warn(
                f"{share:.0%} of the tokens of {self.field.column!r} are unknown to the tokenizer, as in example "
                f"{self._view.id_of(worst)!r}: {brief(text)}. Give the text the case and punctuation that it was "
                "trained on.",
                stacklevel=1,
            )
        return share

    def _checked_counts(self, indices: Indices) -> Indices:
        if ((counts := self._counts(indices)) < 0).any():
            _explain(self.field, self._tokenizer, self._view, int(indices[counts < 0][0]))
        return counts

    def link(self, series: Mapping[str, Series], fields: Sequence[BoundField]) -> None:
        if series and all(own.is_cut for own in series.values()):
            warnings.warn(
                f"{self.field.key!r} is the whole transcript, and {min(series)!r} is cut short.", stacklevel=1
            )

    def decode(self, ids: Any) -> str:
        """The text of one row's ids, without its padding. Negative ids, such as padding of -100, are passed over."""
        if self._tokenizer.decode is None:
            raise GrainspeechError("A tokenizer that is a function cannot decode.")
        kept = [number for number in map(int, ids) if number >= 0 and number != self.field.blank_id]
        if kept[:1] == [self.field.start_id]:
            kept = kept[1:]
        if kept[-1:] == [self.field.end_id]:
            kept = kept[:-1]
        return self._tokenizer.decode(kept)

    def own_counts(self, indices: Indices) -> Indices:
        """Without added ids."""
        return self._encoded.lengths[self._view.table_rows(indices)].astype(np.int64)

    def width_for(self, request: Request) -> int:
        return self.width(request.room) if request.room else max(int(self._counts(request.indices).max()), 1)

    def width(self, room: Room) -> int:
        return room.most(self._sizes) if room.tokens is None else min(room.most(self._sizes), max(room.tokens, 1))

    def specs(self, room: Room) -> dict[str, Spec]:
        return {self.field.key: spec(np.int32, self.width(room)), f"{self.field.key}_lengths": spec(np.int32)}

    def load(self, request: Request) -> Batch:
        field, lengths = self.field, self._counts(request.indices)
        tokens = np.full((len(lengths), self.width_for(request)), field.pad_id, np.int32)
        if field.blank_id is not None:
            tokens[np.arange(tokens.shape[1]) < lengths[:, None]] = field.blank_id
        row, place, ids = self._encoded.items(self._view.table_rows(request.indices))
        tokens[row, field.spread(place)] = ids
        if field.start_id is not None:
            tokens[:, 0] = field.start_id
        if field.end_id is not None:
            tokens[np.arange(len(lengths)), lengths - 1] = field.end_id
        return {field.key: tokens, f"{field.key}_lengths": lengths.astype(np.int32)}
