"""The `Tokens` field."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError, brief
from grainspeech.base.fingerprints import hash_texts
from grainspeech.base.options import Name, Natural
from grainspeech.base.passes import warn
from grainspeech.corpus.corpus import Corpus, view_of
from grainspeech.corpus.views.shown_text import with_shown_text
from grainspeech.corpus.views.view import View
from grainspeech.fields.examples import Examples
from grainspeech.fields.field import Field
from grainspeech.fields.labels.vocabularies import note_vocabulary
from grainspeech.fields.partners import key_of
from grainspeech.fields.placement import Placement
from grainspeech.fields.rows import Rows
from grainspeech.fields.specs import Spec
from grainspeech.fields.text import tokenizers
from grainspeech.fields.text.cropped_texts import CroppedTexts
from grainspeech.fields.text.normalizers import Normalizer, NormalizeStep
from grainspeech.fields.text.texts import Texts, characters_in
from grainspeech.fields.text.tokenizers import CHARACTERS, Tokenizer
from grainspeech.store.column_tables import field_of
from grainspeech.store.layout import Table
from grainspeech.store.stores import Indices

BLANK = "<blank>"
_AT_ONCE = 4096  # examples
_MOST_UNKNOWN = 0.01  # a greater share of unknown tokens gets a warning


@dataclasses.dataclass(frozen=True)
class Tokens(Field):
    """A text column as int32 (rows, tokens), with `<name>_lengths`. Nothing is ever truncated.

    Every stored text is tokenised once, and the ids are cached on disk. `Buckets` and `Fixed` then bucket by audio
    and token length together, and `Corpus.filter(tokens=...)` can use the counts.

    In a window or a crop, `text` is what its supervisions say there: those that are whole, and the aligned words of
    one that is cut. Where nothing tells which words it has, the loader is refused.

    Args:
      column: The column to read, or `partner.name`.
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
      normalize: What is done to each text first, in order: any of `lower`, `upper`, `no_punctuation`, `nfkc` and
        functions from text to text. Runs of white space then become one space. `decode` gives the normalised text.

    >>> loader = gs.Loader(corpus, gs.Fixed(2), [gs.Tokens("text", end_id=9)], shuffle=False)
    >>> loader.batches[0]["text"].tolist()
    [[1, 1, 9], [2, 2, 9]]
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
    normalize: NormalizeStep | tuple[NormalizeStep, ...] = ()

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
        return Field.describe(dataclasses.replace(self, tokenizer=CHARACTERS, cache_key=None, normalize=()))

    def functions(self) -> Iterator[Any]:
        return iter(())

    def reads_from(self) -> str:
        return self.column

    def reading_from(self, source: str) -> Field:
        return dataclasses.replace(self, column=source, name=self.name or key_of(self.column))

    def places(self, numbers: Any) -> Any:
        """Where a text's own tokens go in the row."""
        return (numbers if self.blank_id is None else 2 * numbers + 1) + (self.start_id is not None)

    def _with_added(self, counts: Any) -> Indices:
        return np.where(counts < 0, -1, self.places(counts.astype(np.int64)) + (self.end_id is not None))

    def _rows_of(self, counts: Table, ids: Table, width: int) -> NDArray[np.int32]:
        """Padded rows, from the tokens of each text and all their ids end to end."""
        lengths = self._with_added(counts)
        tokens = np.full((len(lengths), width), self.pad_id, np.int32)
        if self.blank_id is not None:
            tokens[np.arange(width) < lengths[:, None]] = self.blank_id
        own_places = tokens[:, self.places(0) :: 1 if self.blank_id is None else 2]
        own_places[np.arange(own_places.shape[1]) < counts[:, None]] = ids
        if self.start_id is not None:
            tokens[:, 0] = self.start_id
        if self.end_id is not None:
            tokens[np.arange(len(lengths)), lengths - 1] = self.end_id
        return tokens

    def counter(self, corpus: Corpus) -> "_Counts":
        view = view_of(corpus)
        if view.time.is_random:
            raise GrainspeechError("A crop's tokens change every epoch. Filter by tokens before crop().")
        view = with_shown_text(view, self.column)
        return _Counts(self, view, Texts(view, self.column, self._tokenizer(view)[0], self, self.cache_key))

    @property
    def _normalizer(self) -> Normalizer:
        return Normalizer(self.normalize if isinstance(self.normalize, tuple) else (self.normalize,))

    def _tokenizer(self, view: View) -> tuple[Tokenizer, list[str]]:
        """Its tokenizer, and the vocabulary if that goes by characters."""
        field_of(view, self.column)
        if self.tokenizer != CHARACTERS:
            return self._normalizer.before(tokenizers.adapt(self.tokenizer)), []
        vocabulary = list(self.vocabulary or [BLANK, *characters_in(view, self.column, self._normalizer)])
        added = () if self.vocabulary else {self.start_id, self.end_id, self.blank_id, self.pad_id}
        for number in sorted(number for number in added if number and number > 0):
            if number < len(vocabulary):
                vocabulary.insert(number, f"<{number}>")
        return self._normalizer.before(tokenizers.for_characters(vocabulary)), vocabulary

    def bind(self, examples: Examples) -> "BoundTokens":
        return BoundTokens(self, examples.view)


class _Counts(NamedTuple):
    """The token counts that a filter uses. Added ids are included, and -1 marks an example that has no text."""

    field: Tokens
    view: View
    texts: Texts

    @property
    def checksum(self) -> str:
        return hash_texts(self.field.describe(), self.texts.checksum)

    def __call__(self, indices: Indices) -> Indices:
        return self.field._with_added(self.texts.counts(indices))

    def ctc_frames(self, indices: Indices) -> Indices:
        """The frames that a CTC loss needs for each example.

        A token that repeats the one before needs a frame more, for the blank between them.
        """
        needed = self(indices)
        for places in np.array_split(np.flatnonzero(needed > 0), len(indices) // _AT_ONCE + 1):
            lengths = needed[places]
            ids = self.field._rows_of(*self.texts.ids(indices[places]), lengths.max(initial=1))
            is_repeat = (ids[:, 1:] == ids[:, :-1]) & (np.arange(1, ids.shape[1]) < lengths[:, None])
            needed[places] += is_repeat.sum(axis=1)
        return needed


class BoundTokens:
    """What `loader.fields[name]` gives for `Tokens`.

    Attributes:
      vocabulary: For characters, from id to character. Pass it to a validation set's `Tokens`.
      vocabulary_size: One more than the greatest id that can occur.
      unknown_share: The share of the tokens that are the tokenizer's unknown one, in up to 20,000 texts.
    """

    def __init__(self, field: Tokens, view: View) -> None:
        self.field = field
        is_drawn = view.time.is_random and view.is_cut_from_longer(field.column)
        view = view if is_drawn else with_shown_text(view, field.column, must_have_all=True)
        self._tokenizer, self.vocabulary = field._tokenizer(view)
        if self.vocabulary:
            added_ids = field.start_id, field.end_id, field.blank_id, max(field.pad_id, 0)
            subject = f"the characters of {field.column} {field._normalizer.identity} {added_ids}"
            note_vocabulary(field, self, subject, not field.vocabulary)
        self._texts: Texts | CroppedTexts
        if is_drawn:
            self._texts = CroppedTexts(view, field.column, self._tokenizer, field.cache_key)
        else:
            self._texts = Texts(view, field.column, self._tokenizer, field, field.cache_key)
        self.checksum = self._texts.checksum
        size = self._tokenizer.size
        added = [number or 0 for number in (field.start_id, field.end_id, field.blank_id, field.pad_id)]
        self.vocabulary_size = max(size or self._texts.greatest_id + 1, max(added) + 1)
        self.unknown_share = 0.0
        if self._tokenizer.unknown_id is not None:
            settings = field.column, self.checksum, self._tokenizer.unknown_id
            self.unknown_share = view.cached("unknown tokens", settings, lambda _: self._measure_unknown(view)).facts

    def _measure_unknown(self, view: View) -> float:
        indices, counts, ids = self._texts.sample()
        is_unknown = ids == self._tokenizer.unknown_id
        if (share := np.count_nonzero(is_unknown) / max(len(ids), 1)) > _MOST_UNKNOWN:
            worst = int(np.bincount(np.repeat(np.arange(len(indices)), counts)[is_unknown]).argmax())
            example = view.id_of(int(indices[worst]))
            text = self._texts.text_of(int(indices[worst]))
            warn(
                f"{share:.0%} of the tokens of {self.field.column!r} are unknown to the tokenizer, as in example "
                f"{example!r}: {brief(text)}. Give the text the case and punctuation that it was trained on, "
                "as with normalize=['upper', 'no_punctuation']."
            )
        return float(share)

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

    def normalize(self, text: str) -> str:
        """A text as the field normalises it, for scoring a model's output against what it was trained on."""
        return self.field._normalizer(text)

    def symbol_counts(self, indices: Indices) -> Indices:
        """The tokens of these examples, without added ids."""
        return self._texts.checked_counts(indices)

    def places(self, numbers: Any) -> Any:
        """Where a text's own tokens go in the row."""
        return self.field.places(numbers)

    def _lengths(self, indices: Indices) -> Indices:
        return self.field._with_added(self.symbol_counts(indices))

    def specs(self, examples: Examples) -> Mapping[str, Spec]:
        spec = Spec((None,), np.int32, lengths=self._lengths, pad_value=self.field.pad_id, placement=Placement("text"))
        return {self.field.key: spec}

    def load(self, rows: Rows) -> Mapping[str, Any]:
        field = self.field
        counts, ids = self._texts.of(rows)
        lengths = field._with_added(counts)
        tokens = field._rows_of(counts, ids, rows.width(field.key, lengths))
        return {field.key: tokens, f"{field.key}_lengths": lengths.astype(np.int32)}
