"""The text of random crops as token ids. It changes every epoch, so only a bound on its length is known beforehand."""

from collections.abc import Callable, Iterator

import numpy as np
import xxhash

from grainspeech.corpus.encoded import Encoded
from grainspeech.corpus.example import cut_text_error, require_stored
from grainspeech.corpus.stores import Indices
from grainspeech.corpus.supervisions import CutTextError, aligned_words, supervisions_on, texts_on
from grainspeech.corpus.views import View
from grainspeech.errors import GrainspeechError
from grainspeech.fields.rows import Rows
from grainspeech.fields.texts import CANNOT_TOKENISE, SAMPLED_TEXTS, explain, token_ids
from grainspeech.fields.tokenizers import Tokenizer
from grainspeech.formats.supervisions import Supervision

_AT_ONCE = 256  # examples
_SPARE = 3  # tokens for each supervision: a space, and a first word that is split otherwise than after one


class CroppedTexts:
    """It goes through every supervision before the first batch, and holds a number for each example."""

    def __init__(self, view: View, column: str, tokenizer: Tokenizer) -> None:
        require_stored(view, column, "Tokens")
        self._view, self._column, self._tokenizer, self._digest = view, column, tokenizer, xxhash.xxh3_64()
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

    def _bounds_of(self, indices: Indices) -> Iterator[int]:
        uncut, seconds = self._view.clock(indices, None), self._view.durations(indices)
        is_cut = uncut.lengths / uncut.rates > seconds + 1e-9
        examples = zip(indices.tolist(), texts_on(uncut, self._column), supervisions_on(uncut), strict=True)
        for place, (index, text, turns) in enumerate(examples):
            if isinstance(text, CutTextError):
                raise cut_text_error(self._view, self._column, index, text)
            whole = self._encode((index,), (text,))
            self._digest.update(whole.values)
            if len(self._sampled) < SAMPLED_TEXTS:
                self._sampled.append((index, str(text)))
            yield self._most_in_a_crop(index, turns, seconds[place]) if is_cut[place] else len(whole.values)

    def _most_in_a_crop(self, index: int, turns: list[Supervision], seconds: float) -> int:
        """All the tokens of every supervision that one crop can touch."""
        if self._column != "text":
            raise cut_text_error(
                self._view, self._column, index, CutTextError("only `text` can be found in supervisions")
            )
        if not all(turn.get("text") is not None and (aligned_words(turn) or not turn["text"]) for turn in turns):
            cause = CutTextError("a crop can cut a supervision that has no text or no `word` alignment")
            raise cut_text_error(self._view, self._column, index, cause)
        spoken = [" ".join(word["symbol"] for word in aligned_words(turn) or () if word["symbol"]) for turn in turns]
        texts = (*spoken, *(str(turn["text"]) for turn in turns))
        encoded = self._encode((index,) * len(texts), texts)
        self._digest.update(encoded.values)
        costs = encoded.lengths.reshape(2, -1).max(axis=0, initial=0) + _SPARE
        starts = np.array([turn["start"] for turn in turns], float)
        ends = starts + [turn["duration"] for turn in turns]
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
        """As for `Texts`."""
        return np.arange(len(self._sampled)), lambda place: (
            self._view.id_of(self._sampled[place][0]),
            self._sampled[place][1],
        )

    def of(self, rows: Rows) -> tuple[Encoded, Indices]:
        texts = texts_on(rows.clock, self._column)
        for index, text in zip(rows.indices.tolist(), texts, strict=True):
            if isinstance(text, CutTextError):
                raise cut_text_error(self._view, self._column, index, text)
        encoded = self._encode(tuple(rows.indices.tolist()), tuple(texts))  # type: ignore[arg-type]
        if (is_over := encoded.lengths > self._bounds[rows.indices]).any():
            raise GrainspeechError(
                f"A crop of example {self._view.id_of(int(rows.indices[is_over][0]))!r} has more tokens than all the "
                "supervisions that it touches. Use segments() or windows(), whose texts are known beforehand."
            )
        return encoded, np.arange(len(rows))
