"""The text of random crops as token ids. It changes every epoch, so only a bound on its length is known beforehand."""

from collections.abc import Callable, Iterator

import numpy as np
import xxhash

from grainspeech.base.errors import GrainspeechError
from grainspeech.clock.transcripts import Transcripts
from grainspeech.clock.turns import Turn, aligned_text, can_be_cut
from grainspeech.corpus.columns.shown import CutTextError, require_stored, shown_texts, transcripts_of
from grainspeech.corpus.views.view import View
from grainspeech.fields.rows import Rows
from grainspeech.fields.text.texts import CANNOT_TOKENISE, SAMPLED_TEXTS, explain, token_ids
from grainspeech.fields.text.tokenizers import Tokenizer
from grainspeech.store.encoded import Encoded
from grainspeech.store.stores import Indices

_AT_ONCE = 256  # examples
_SPARE = 3  # tokens for each supervision: a space, and a first word that is split otherwise than after one


class CroppedTexts:
    """The token ids of what is said in random crops.

    It goes through every supervision before the first batch, and holds a number for each example.
    """

    def __init__(self, view: View, column: str, tokenizer: Tokenizer) -> None:
        require_stored(view, column, "Tokens")
        self._view = view
        self._column = column
        self._tokenizer = tokenizer
        self._digest = xxhash.xxh3_64()
        self._sampled: list[tuple[int, str]] = []
        chunks = (np.arange(first, min(first + _AT_ONCE, len(view))) for first in range(0, len(view), _AT_ONCE))
        self._bounds = np.array([bound for indices in chunks for bound in self._bounds_of(indices)], np.int32)
        self.encoded = self._encode(*zip(*self._sampled, strict=True)) if self._sampled else self._encode((), ())

    def _encode(self, indices: tuple[int, ...], texts: tuple[str | None, ...]) -> Encoded:
        try:
            if None not in texts:
                ids, counts = token_ids(self._tokenizer, list(map(str, texts)))
                return Encoded(ids.astype(np.int32), np.cumsum(counts) - counts, counts)
        except CANNOT_TOKENISE:
            pass
        for index, text in zip(indices, texts, strict=True) if len(texts) > 1 else ():
            self._encode((index,), (text,))
        return explain(self._tokenizer, self._column, self._view.id_of(indices[0]), texts[0])

    def _known_texts(self, indices: Indices, transcripts: Transcripts) -> list[str | None]:
        texts = shown_texts(self._view, self._column, transcripts)
        for index, text in zip(indices.tolist(), texts, strict=True):
            if text.fault:
                raise CutTextError.of(self._view, self._column, index, text.fault)
        return [text.text for text in texts]

    def _bounds_of(self, indices: Indices) -> Iterator[int]:
        uncut = self._view.clock(indices, None)
        seconds = self._view.durations(indices)
        is_cut = uncut.lengths / uncut.rates > seconds + 1e-9
        transcripts = transcripts_of(self._view, indices, uncut)
        texts = self._known_texts(indices, transcripts)
        examples = zip(indices.tolist(), texts, transcripts.turns(with_stored_text=False), strict=True)
        for place, (index, text, turns) in enumerate(examples):
            whole = self._encode((index,), (text,))
            self._digest.update(whole.values)
            if len(self._sampled) < SAMPLED_TEXTS:
                self._sampled.append((index, str(text)))
            yield self._most_in_a_crop(index, turns, seconds[place]) if is_cut[place] else len(whole.values)

    def _most_in_a_crop(self, index: int, shown: list[Turn], seconds: float) -> int:
        """All the tokens of every supervision that one crop can touch."""
        turns = [turn for turn in shown if turn.is_own]
        if self._column != "text":
            raise CutTextError.of(self._view, self._column, index, "only `text` can be found in supervisions")
        if not all(can_be_cut(turn.stored) for turn in turns):
            cause = "a crop can cut a supervision that has no text, or no `word` alignment for all its words"
            raise CutTextError.of(self._view, self._column, index, cause)
        texts = (*(aligned_text(turn.stored) for turn in turns), *(turn.stored.text for turn in turns))
        encoded = self._encode((index,) * len(texts), texts)
        self._digest.update(encoded.values)
        costs = encoded.lengths.reshape(2, -1).max(axis=0, initial=0) + _SPARE
        starts, ends = np.array([(turn.start, turn.end) for turn in turns], float).reshape(-1, 2).T
        begun, ended = (np.append(0, np.cumsum(costs[np.argsort(times)])) for times in (starts, ends))
        touched = (
            begun[np.searchsorted(np.sort(starts), ends + seconds + 0.05)] - ended[np.searchsorted(np.sort(ends), ends)]
        )
        return int(touched.max(initial=0))

    def checksum(self) -> str:
        return self._digest.hexdigest() + self._view.stores.column_checksum("supervisions")

    def checked_counts(self, indices: Indices) -> Indices:
        return self._bounds[indices].astype(np.int64)

    def sample(self) -> tuple[Indices, Callable[[int], tuple[str, str | None]]]:
        """Some rows of `encoded`, and a function from a place among them to the id and the text."""
        return np.arange(len(self._sampled)), lambda place: (
            self._view.id_of(self._sampled[place][0]),
            self._sampled[place][1],
        )

    def of(self, rows: Rows) -> tuple[Encoded, Indices]:
        texts = self._known_texts(rows.indices, rows.transcripts())
        encoded = self._encode(tuple(rows.indices.tolist()), tuple(texts))
        if (is_over := encoded.lengths > self._bounds[rows.indices]).any():
            raise GrainspeechError(
                f"A crop of example {self._view.id_of(int(rows.indices[is_over][0]))!r} has more tokens than all the "
                "supervisions that it touches. Use segments() or windows(), whose texts are known beforehand."
            )
        return encoded, np.arange(len(rows))
