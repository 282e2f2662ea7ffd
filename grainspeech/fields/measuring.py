"""Numbers that a field works out for each example before the first batch, such as the length of a conversation."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import DamageError, GrainspeechError, ReplacedError, StorageError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.clock.turn_index import turns_cache_key
from grainspeech.corpus.example import ExampleList
from grainspeech.corpus.views.example_map import Draw
from grainspeech.corpus.views.view import View
from grainspeech.store.cache.entries import cached
from grainspeech.store.cache.parts import Part
from grainspeech.store.cache.writer import Writer
from grainspeech.store.column_tables import Indices

Measure = Callable[[Any], Iterable[Any]]  # from some examples to the numbers of each
NOT_A_FIELDS_FAULT = (DamageError, ReplacedError, StorageError)
AT_ONCE = 1024  # examples
_FAILED = np.iinfo(np.int32).min


def measure_examples(view: View, measure: Measure, indices: Indices) -> list[Any]:
    """The numbers of some examples, as they are in epoch 0 of seed 0."""
    return list(measure(ExampleList(view, indices, Draw.of(0, 0, indices))))


def _attempt(view: View, measure: Measure, count: int, can_fail: bool, indices: Indices) -> NDArray[np.int32]:
    """(examples, count). With `can_fail`, an example that fails is only marked, since a filter may leave it out."""
    try:
        return np.array(measure_examples(view, measure, indices), np.int32).reshape(len(indices), count)
    except NOT_A_FIELDS_FAULT:
        raise
    except GrainspeechError:  # raised again if that example is used
        if not can_fail:
            raise
        if len(indices) == 1:
            return np.full((1, count), _FAILED, np.int32)
    return np.concatenate([_attempt(view, measure, count, can_fail, half) for half in np.array_split(indices, 2)])


def _measure_part(view: View, measure: Measure, count: int, can_fail: bool, indices: Indices) -> Part:
    firsts = range(0, len(indices), AT_ONCE)
    numbers = [_attempt(view, measure, count, can_fail, indices[first : first + AT_ONCE]) for first in firsts]
    return {"numbers": np.concatenate([np.zeros((0, count), np.int32), *numbers]).ravel()}


class Measures:
    """A function from indices to (examples, count) numbers.

    They are measured on the view before its last filters, so every choice among those examples shares one pass.
    """

    def __init__(self, view: View, key: str | None, measure: Measure, count: int) -> None:
        self._view = view
        self._measure = measure
        self._count = count
        self._whole, _ = view.without_choices(np.zeros(0, np.int64))
        if key is None:  # nothing is kept, so only the view's own examples are worth measuring
            self._whole = view
        whole = self._whole

        def make(writer: Writer) -> bool:
            has_failures = False
            make_part = functools.partial(_measure_part, whole, measure, count, key is not None)
            for part in writer.parts(len(whole), make_part, whole.stores.part_rows):
                writer.add("numbers", part["numbers"])
                has_failures |= bool((part["numbers"] == _FAILED).any())
            return has_failures

        whole_key = key and hash_texts(whole.stores.fingerprint, whole.fingerprint, turns_cache_key(whole.stores), key)
        entry = cached("lengths", whole_key, make)
        self._numbers = entry.tables["numbers"]
        self.has_failures = entry.facts

    def __call__(self, indices: Indices) -> NDArray[np.int32]:
        rows = indices if self._whole is self._view else self._view.without_choices(indices)[1]
        numbers = self._numbers[(rows[:, None] * self._count + np.arange(self._count)).ravel()].reshape(-1, self._count)
        if self.has_failures and (is_failed := numbers[:, 0] == _FAILED).any():
            measure_examples(self._whole, self._measure, np.sort(rows[is_failed])[:1])
            example = self._view.id_of(int(indices[is_failed].min()))
            raise GrainspeechError(
                f"Example {example!r} could not be measured before, and now can. Change the cache key."
            )
        return numbers
