"""`Mix`: several corpora, drawn from by weight."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from grainspeech.corpus.corpus import Corpus, view_of
from grainspeech.corpus.merged import MergedOrder
from grainspeech.corpus.stores import Indices, Stores
from grainspeech.corpus.stretches import Stretches
from grainspeech.corpus.views import View
from grainspeech.corpus.windows import WindowView
from grainspeech.errors import GrainspeechError, brief
from grainspeech.fingerprints import hash_texts
from grainspeech.options import Count, NonNegative, Positive, checked
from grainspeech.store.layout import Table

Chances = dict[int, tuple[float, ...]]  # from a first step, each part's share of the examples


class MixView(View):
    """Its parts' examples in a row. The weights matter only to a plan."""

    def __init__(self, parts: list[View], chances: Chances, is_by_hours: bool) -> None:
        self.parts, self.chances, self.is_by_hours = parts, chances, is_by_hours
        distinct = list(dict.fromkeys(part.stores for part in parts))
        self.stores = Stores([store for stores in distinct for store in stores.parts])
        self._first_rows = np.cumsum([0, *map(len, distinct)])[[distinct.index(part.stores) for part in parts]]
        self._firsts = np.cumsum([0, *map(len, parts)])
        self.has_whole_examples = all(part.has_whole_examples for part in parts)
        self._shared_keys = tuple(key for key in parts[0].extra_keys if all(key in part.extra_keys for part in parts))
        self.extra_keys = ("corpus", *self._shared_keys)
        self.own_columns = frozenset().union(*(part.own_columns for part in parts))
        order = MergedOrder([part.lengths for part in parts], self.part_by_length)
        self._sorted, self.owners = (order.lengths, order), order.owners

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def part_by_length(self, number: int, ranks: Indices) -> Indices:
        return self._firsts[number] + self.parts[number].by_length(ranks)

    def _numbers(self, indices: Indices) -> Indices:
        return np.searchsorted(self._firsts, indices, side="right") - 1

    def _ask(self, indices: Indices, question: Callable[[View, Indices], Any]) -> tuple[list[Any], Indices]:
        """The answers of the parts, and the order that puts them in that of `indices` once they are joined."""
        numbers = self._numbers(indices)
        asked = sorted(set(numbers.tolist())) or [0]
        answers = [question(self.parts[number], indices[numbers == number] - self._firsts[number]) for number in asked]
        return answers, np.argsort(np.argsort(numbers, kind="stable"))

    def _gather(self, indices: Indices, question: Callable[[View, Indices], NDArray[Any]]) -> NDArray[Any]:
        answers, order = self._ask(indices, question)
        return np.concatenate(answers)[order]

    def rows(self, indices: Indices) -> Indices:
        return self._gather(indices, lambda part, own: part.rows(own)) + self._first_rows[self._numbers(indices)]

    def spans(self, indices: Indices) -> Table:
        return self._gather(indices, lambda part, own: part.spans(own))

    def stretches(self, indices: Indices, side: int = 0) -> Stretches:
        answers, order = self._ask(indices, lambda part, own: part.stretches(own))
        rows, spans, starts, lengths = (np.concatenate([own[field] for own in answers])[order] for field in range(1, 5))
        scaling = None
        if any(own.scaling is not None for own in answers):
            neutral = np.array([0, 1], np.float32)
            scalings = [np.tile(neutral, (len(own.rows), 1)) if own.scaling is None else own.scaling for own in answers]
            scaling = np.concatenate(scalings)[order]
        return Stretches(self.stores, rows + self._first_rows[self._numbers(indices)], spans, starts, lengths, scaling)

    def extra_arrays(self, indices: Indices) -> dict[str, NDArray[np.int32]]:
        answers, order = (
            self._ask(indices, lambda part, own: part.extra_arrays(own)) if self._shared_keys else ([], None)
        )
        shared = {key: np.concatenate([own[key] for own in answers])[order] for key in self._shared_keys}
        return {"corpus": self._numbers(indices).astype(np.int32), **shared}

    def table_uses(self) -> Iterator[tuple[Indices, Indices]]:
        for part, first in zip(self.parts, self._first_rows, strict=True):
            for rows, uses in part.table_uses():
                yield first + rows, uses

    def planned_durations(self, indices: Indices) -> NDArray[np.float64]:
        return self._gather(indices, lambda part, own: part.planned_durations(own))

    def seconds(self) -> float:
        return sum(part.seconds() for part in self.parts)

    @property
    def columns(self) -> dict[str, pa.Field]:
        return self.stores.columns | {key: self.parts[0].columns[key] for key in self._shared_keys}

    def column(self, name: str, indices: Indices) -> pa.Array:
        if name not in self.own_columns or name not in self.columns:
            return super().column(name, indices)
        answers, order = self._ask(indices, lambda part, own: part.column(name, own))
        return pa.concat_arrays(answers).take(order)

    @functools.cached_property
    def fingerprint(self) -> str:
        chances = [(step, [f"{chance:.9g}" for chance in own]) for step, own in sorted(self.chances.items())]
        return hash_texts("mix", repr(chances), *(part.stores.fingerprint + part.fingerprint for part in self.parts))


class Mix(Corpus):
    """Corpora that a loader draws from by weight, without end. Batch it with `Buckets` or `Fixed`.

    A corpus goes through its examples in a fresh order on each pass, so a small one repeats. Batches gain `corpus`,
    int32 (rows,), a position in `corpora`. As a `Corpus` it is those in a row, so `mix[index]` is a row's example.

    Args:
      corpora: Corpora, views or other mixes. A mix within a mix counts as its own corpora, in `corpus` too.
      weights: Their shares, in any scale. By default, their sizes.
      by: Whether weights and sizes are in examples or in hours of stored audio.
      temperature: Each weight is raised to 1 / temperature, so above 1 evens them out.
      schedule: From a step to the weights that hold from there on.
    """

    _view: MixView

    @checked
    def __init__(
        self,
        corpora: Sequence[Corpus],
        weights: Sequence[NonNegative] | None = None,
        *,
        by: Literal["examples", "hours"] = "examples",
        temperature: Positive = 1.0,
        schedule: Mapping[Count, Sequence[NonNegative]] | None = None,
    ) -> None:
        self._given, self._options = list(corpora), (weights, by, temperature, schedule)
        views = list(map(view_of, corpora))
        for number, view in enumerate(views):
            if not len(view) or view.sides > 1:
                cause = f"has no examples: {view.history()}" if view.sides == 1 else "is pairs, which cannot be mixed"
                raise GrainspeechError(f"Mix: corpus {number} {cause}.")
        if not views:
            raise GrainspeechError("Mix: the list of corpora is empty.")
        self.corpora: list[Corpus] = [own for corpus in corpora for own in getattr(corpus, "corpora", [corpus])]
        sizes = [view.seconds() if by == "hours" else len(view) for view in views]
        own = {
            step: _shares(given, len(views), temperature)
            for step, given in {0: weights or sizes, **(schedule or {})}.items()
        }
        groups: list[tuple[list[View], Chances]] = [
            (view.parts, view.chances) if isinstance(view, MixView) else ([view], {0: (1.0,)}) for view in views
        ]
        chances: Chances = {}
        for step in sorted({*own, *(step for _, inner in groups for step in inner)}):
            drawn = []
            for share, (parts, inner) in zip(_at(own, step), groups, strict=True):
                within = np.array(_at(inner, step))
                mean_seconds = sum(within * [part.seconds() / len(part) for part in parts])
                drawn += (share * within / (mean_seconds if by == "hours" else 1)).tolist()
            chances[step] = tuple(chance / sum(drawn) for chance in drawn)
        self._view = MixView([part for parts, _ in groups for part in parts], chances, by == "hours")

    def _with(self, change: Callable[[Corpus], Corpus]) -> "Mix":
        weights, by, temperature, schedule = self._options
        return Mix(list(map(change, self._given)), weights, by=by, temperature=temperature, schedule=schedule)

    @functools.wraps(Corpus.filter, assigned=())
    def filter(self, **conditions: Any) -> "Mix":
        """Filters each corpus, and mixes them as before."""
        return self._with(lambda corpus: corpus.filter(**conditions))

    @functools.wraps(Corpus.windows, assigned=())
    def windows(self, *arguments: Any, **options: Any) -> "Mix":  # type: ignore[override]
        """Windows each corpus, and mixes them as before. `window_example` is an index into this mix."""
        mix, first = self._with(lambda corpus: corpus.windows(*arguments, **options)), 0
        for windows, corpus in zip(mix._view.parts, self.corpora, strict=True):
            assert isinstance(windows, WindowView)
            windows.first_example, first = first, first + len(corpus)
        return mix

    def _refuse(self, *arguments: Any, **options: Any) -> Any:
        raise GrainspeechError("A Mix has no subset, split or pairs: take them of its corpora, and mix those.")

    subset = split = pairs = _refuse


def _shares(weights: Sequence[float], count: int, temperature: float) -> tuple[float, ...]:
    if len(weights) != count or not 0 < max(weights) < np.inf:
        raise GrainspeechError(
            f"Mix: {count} corpora need {count} finite weights, not all 0, and got {brief(weights)}."
        )
    return tuple((weight / max(weights)) ** (1 / temperature) for weight in weights)


def _at(chances: Chances, step: int) -> tuple[float, ...]:
    return chances[max(start for start in chances if start <= step)]
