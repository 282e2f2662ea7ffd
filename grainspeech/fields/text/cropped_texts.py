"""The text of random crops as token ids. It changes every epoch, so only a bound on its length is known beforehand."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xxhash

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.passes import chunks
from grainspeech.clock.transcripts import Transcripts
from grainspeech.clock.turns import Turn, aligned_text, can_be_cut
from grainspeech.corpus.columns.shown import CutTextError, require_stored, shown_texts, transcripts_of
from grainspeech.corpus.views.view import View
from grainspeech.fields.rows import Rows
from grainspeech.fields.text.texts import CANNOT_TOKENISE, SAMPLED_TEXTS, explain, token_ids
from grainspeech.fields.text.tokenizers import Tokenizer
from grainspeech.store.cache.parts import Part
from grainspeech.store.cache.writer import Writer
from grainspeech.store.layout import Table
from grainspeech.store.stores import Indices

_AT_ONCE = 256  # examples
_SPARE = 3  # tokens for each supervision: a space, and a first word that is split otherwise than after one


class CroppedTexts:
    """The token ids of what is said in random crops.

    One pass over every supervision finds a bound on each example's tokens, and the cache keeps those.
    """

    def __init__(self, view: View, column: str, tokenizer: Tokenizer, cache_key: str | None) -> None:
        require_stored(view, column, "Tokens")
        self._view = view
        self._column = column
        self._tokenizer = tokenizer
        identity = tokenizer.identity or (cache_key and cache_key + tokenizer.symbols)
        entry = view.cached("tokens of crops", identity and (column, identity), self._write_bounds)
        self._bounds = entry.tables["bounds"]
        self.checksum = entry.facts["checksum"] + view.stores.column_checksum("supervisions")
        self.greatest_id = entry.facts["greatest_id"]

    def _write_bounds(self, writer: Writer) -> dict[str, Any]:
        digest = xxhash.xxh3_64()
        greatest_id = 0
        for part in writer.parts(len(self._view), self._find_bounds, self._view.stores.part_rows):
            writer.add("bounds", part["bounds"])
            digest.update(part["ids"])
            greatest_id = max(greatest_id, int(part["ids"].max(initial=0)))
        return {"checksum": digest.hexdigest(), "greatest_id": greatest_id}

    def _find_bounds(self, indices: Indices) -> Part:
        """The bounds of some examples, and every id that they were worked out from."""
        bounds = []
        ids = [np.zeros(0, np.int32)]
        for first in range(0, len(indices), _AT_ONCE):
            for bound, used in self._bounds_of(indices[first : first + _AT_ONCE]):
                bounds.append(bound)
                ids += used
        return {"bounds": np.array(bounds, np.int32), "ids": np.concatenate(ids)}

    def _encode(self, indices: Sequence[int], texts: Sequence[str | None]) -> tuple[Table, Table]:
        """The tokens of each text, and all their ids end to end."""
        try:
            if None not in texts:
                ids, counts = token_ids(self._tokenizer, list(map(str, texts)))
                return counts, ids.astype(np.int32)
        except CANNOT_TOKENISE:
            pass
        if len(texts) > 1:
            for index, text in zip(indices, texts, strict=True):
                self._encode([index], [text])
        return explain(self._tokenizer, self._column, self._view.id_of(indices[0]), texts[0])

    def _known_texts(self, indices: Indices, transcripts: Transcripts) -> list[str | None]:
        texts = shown_texts(self._view, self._column, transcripts)
        for index, text in zip(indices.tolist(), texts, strict=True):
            if text.fault:
                raise CutTextError.of(self._view, self._column, index, text.fault)
        return [text.text for text in texts]

    def _bounds_of(self, indices: Indices) -> Iterator[tuple[int, list[Table]]]:
        uncut = self._view.clock(indices, None)
        seconds = self._view.durations(indices)
        is_cut = uncut.lengths / uncut.rates > seconds + 1e-9
        transcripts = transcripts_of(self._view, indices, uncut)
        texts = self._known_texts(indices, transcripts)
        examples = zip(indices.tolist(), texts, transcripts.turns(with_stored_text=False), strict=True)
        for place, (index, text, turns) in enumerate(examples):
            _, whole = self._encode([index], [text])
            if is_cut[place]:
                bound, of_turns = self._most_in_a_crop(index, turns, seconds[place])
                yield bound, [whole, of_turns]
            else:
                yield len(whole), [whole]

    def _most_in_a_crop(self, index: int, shown: list[Turn], seconds: float) -> tuple[int, Table]:
        """All the tokens of every supervision that one crop can touch, and the ids of the supervisions."""
        turns = [turn for turn in shown if turn.is_own]
        if self._column != "text":
            raise CutTextError.of(self._view, self._column, index, "only `text` can be found in supervisions")
        if not all(can_be_cut(turn.stored) for turn in turns):
            cause = "a crop can cut a supervision that has no text, or no `word` alignment for all its words"
            raise CutTextError.of(self._view, self._column, index, cause)
        texts = (*(aligned_text(turn.stored) for turn in turns), *(turn.stored.text for turn in turns))
        counts, ids = self._encode([index] * len(texts), texts)
        costs = counts.reshape(2, -1).max(axis=0, initial=0) + _SPARE
        starts, ends = np.array([(turn.start, turn.end) for turn in turns], float).reshape(-1, 2).T
        begun, ended = (np.append(0, np.cumsum(costs[np.argsort(times)])) for times in (starts, ends))
        touched = (
            begun[np.searchsorted(np.sort(starts), ends + seconds + 0.05)] - ended[np.searchsorted(np.sort(ends), ends)]
        )
        return int(touched.max(initial=0)), ids

    def checked_counts(self, indices: Indices) -> Indices:
        return self._bounds[indices].astype(np.int64)

    def _uncut_texts(self, indices: Indices) -> list[str | None]:
        return self._known_texts(indices, transcripts_of(self._view, indices, self._view.clock(indices, None)))

    def text_of(self, index: int) -> str | None:
        return self._uncut_texts(np.array([index]))[0]

    def sample(self) -> tuple[Indices, Table, Table]:
        """The first examples, the tokens of each before it is cropped, and all their ids end to end."""
        indices = np.arange(min(len(self._view), SAMPLED_TEXTS))
        texts = [text for some in chunks(len(indices), _AT_ONCE) for text in self._uncut_texts(some)]
        return indices, *self._encode(indices.tolist(), texts)

    def of(self, rows: Rows) -> tuple[Table, Table]:
        """The tokens of each row of a batch, and all their ids end to end."""
        counts, ids = self._encode(rows.indices.tolist(), self._known_texts(rows.indices, rows.transcripts()))
        if (is_over := counts > self._bounds[rows.indices]).any():
            raise GrainspeechError(
                f"A crop of example {self._view.id_of(int(rows.indices[is_over][0]))!r} has more tokens than all the "
                "supervisions that it touches. Use segments() or windows(), whose texts are known beforehand."
            )
        return counts, ids
