"""`Corpus`: stored examples, and views of them."""

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from grainspeech.audio.samples import to_float
from grainspeech.corpus import sampling
from grainspeech.corpus.stores import Indices, Stores
from grainspeech.corpus.views import Everything, Selection, View
from grainspeech.corpus.where import evaluate
from grainspeech.errors import DamageError, GrainspeechError, brief
from grainspeech.options import Count, NonNegative, Positive, checked
from grainspeech.store.column_types import to_python
from grainspeech.store.store import Store


class Corpus:
    """One corpus folder, or several in a row. A Grain random-access source.

    Methods return new views and leave this one as it is. A view keeps its examples in stored order.
    """

    @checked
    def __init__(self, path: str | Path | Sequence[str | Path]) -> None:
        paths = [path] if isinstance(path, str | Path) else path
        if not paths:
            raise GrainspeechError("Corpus: the list of paths is empty.")
        self._view: View = Everything(Stores([Store(path) for path in paths]))

    def __len__(self) -> int:
        return len(self._view)

    def __repr__(self) -> str:
        # Grain compares this text when it restores a source, so it holds no path.
        return f"Corpus({len(self):,} examples, {self._view.stores.fingerprint}{self._view.fingerprint})"

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> dict[str, Any]:
        """`id`, `audio`, `sample_rate`, every column and every named array.

        Audio is float32, (samples,) or (samples, channels). What an example lacks is None.
        """
        view, indices = self._view, self._indices([operator.index(index)])
        example = {name: self.column(name, indices)[0] for name in self.columns}
        try:
            audio = to_float(next(view.stores.read_each(view.rows(indices), view.spans(indices))))
            for name in view.stores.arrays:
                values = view.stores.read_array(name, view.rows(indices))
                example[name] = example.get(name) if values is None else values
        except DamageError as error:
            raise DamageError(f"Example {example['id']!r}: {error}. Run `grainspeech verify`.") from None
        return {"id": example["id"], "audio": {0: None, 1: audio.reshape(-1)}.get(audio.shape[1], audio), **example}

    def _indices(self, indices: Any) -> Indices:
        found = np.asarray(indices).astype(np.int64, casting="same_kind" if len(indices) else "unsafe")
        outside = (found < -len(self)) | (found >= len(self))
        if outside.any():
            raise IndexError(f"There is no example {found[outside][0]} in a corpus of {len(self)}.")
        return np.where(found < 0, found + len(self), found)

    @property
    def columns(self) -> list[str]:
        return list(self._view.stores.columns)

    def column(self, name: str, indices: Any = None) -> list[Any]:
        """One column, for every example or for `indices`, such as a batch's `index`. Reads no audio."""
        field = self._view.stores.field(name)
        chunks = self._view.chunks() if indices is None else [self._indices(indices)]
        return [value for chunk in chunks for value in to_python(self._view.column(name, chunk), field)]

    @checked
    def filter(
        self,
        *,
        min_duration: NonNegative | None = None,
        max_duration: NonNegative | None = None,
        where: str | Mapping[str, Any] | None = None,
    ) -> "Corpus":
        """The examples that meet every given condition.

        Args:
          min_duration: Seconds, included.
          max_duration: Seconds, included.
          where: An expression on columns, such as `"lang == 'en' and snr > 10"`, or a mapping from
            columns to a value or a list of values.
        """
        view = self._view
        kept = [np.zeros(0, np.int32)]
        for indices in view.chunks():
            seconds = view.durations(indices)
            mask = (seconds >= (min_duration or 0)) & (seconds <= (np.inf if max_duration is None else max_duration))
            if where:
                mask &= evaluate(where, functools.partial(view.column, indices=indices))
            kept.append(indices[mask].astype(np.int32))
        description = _call("filter", min_duration=min_duration, max_duration=max_duration, where=where)
        return corpus_of(Selection(view, np.concatenate(kept), description))

    @checked
    def subset(self, *, examples: Count | None = None, hours: Positive | None = None, seed: int = 0) -> "Corpus":
        """A random part: exactly `examples`, or as close to `hours` as the next example allows.

        With one seed, a larger subset contains every smaller one.
        """
        if examples is not None and hours is None:
            kept = sampling.pick_examples(self._view, examples, seed)
        elif hours is not None and examples is None:
            kept = sampling.pick_hours(self._view, hours, seed)
        else:
            raise GrainspeechError("subset takes either examples= or hours=.")
        return corpus_of(Selection(self._view, kept, _call("subset", examples=examples, hours=hours, seed=seed)))

    @checked
    def split(self, fractions: tuple[Positive, ...], *, by: str | None = None, seed: int = 0) -> "list[Corpus]":
        """Random parts that share no example and together hold all of them.

        With `by="speaker"` no speaker is in two parts, and sizes are as near to `fractions` as that allows.
        """
        description = _call("split", fractions=list(fractions), by=by, seed=seed)
        parts = sampling.split(self._view, fractions, seed, by)
        return [corpus_of(Selection(self._view, kept, f"{description}[{i}]")) for i, kept in enumerate(parts)]


def corpus_of(view: View) -> Corpus:
    corpus = object.__new__(Corpus)
    corpus._view = view
    return corpus


def view_of(corpus: Corpus) -> View:
    """The package's way in. Views are not public."""
    return corpus._view


def _call(name: str, **arguments: Any) -> str:
    return f"{name}({', '.join(f'{key}={brief(value)}' for key, value in arguments.items() if value is not None)})"
