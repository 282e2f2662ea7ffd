"""A view and its fields as a plan sees them."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError, suggest
from grainspeech.base.fingerprints import hash_texts
from grainspeech.batching.base import MixInput, PlanInput
from grainspeech.corpus.example import NoFrameRateError
from grainspeech.corpus.views.example_map import index_chunks
from grainspeech.corpus.views.view import Weighting
from grainspeech.fields.labels.classes import ColumnReader, class_ids
from grainspeech.loading.binding import Binding
from grainspeech.loading.length_measure import LengthMeasure
from grainspeech.store.layout import AUDIO, Encoding
from grainspeech.store.stores import Indices


def plan_input(binding: Binding, measure: LengthMeasure, part: int | None = None) -> PlanInput:
    """What a batching is given of the whole view, or of one part of a Mix, with that part's own indices."""
    view = binding.view
    span = range(len(view))
    if part is not None and (weighting := view.weighting):
        span = range(weighting.firsts[part], weighting.firsts[part + 1])
    facts = _ViewFacts(binding, span)
    lengths, counts, at_ranks = measure.order(part, span)
    # The hashes are of the lengths in the order of the ranks.
    tokens_key = hash_texts(view.stores.fingerprint, view.fingerprint, str(span), *binding.length_checksums)
    ranks_key = hash_texts(view.stores.fingerprint, view.fingerprint, str(span), *measure.length_checksums)
    is_cached = view.stores.is_worth_caching(len(span))
    return PlanInput(
        lengths,
        counts,
        measure.rate,
        at_ranks,
        facts.id_of,
        facts.classes,
        view.grid_counts,
        facts.token_counts if binding.token_arrays and not measure.array else None,
        facts,
        measure.unit,
        view.is_released and not measure.array,
        tokens_key if is_cached else None,
        facts.stored_places,
        ranks_key if is_cached else None,
    )


def mix_input(binding: Binding, measure: LengthMeasure, weighting: Weighting, start: Any) -> MixInput:
    """What a batching is given of a view with weighted parts."""
    parts = [plan_input(binding, measure, number) for number in range(len(weighting.parts))]
    if weighting.is_by_hours and not measure.array:
        planned = [
            int(part.lengths @ part.counts) / (whole.order.seconds @ whole.order.lengths["count"])
            for part, whole in zip(parts, weighting.parts, strict=True)
            if len(whole)
        ]
        if max(planned) > 1.05 * min(planned):
            warnings.warn(
                "A Mix by hours counts stored audio, and these fields crop it. Weigh by examples, or use crop().",
                stacklevel=1,
            )
    if empty := [step for step, chances in weighting.chances.items() if not any(chances)]:
        raise GrainspeechError(f"From step {empty[0]:,}, every corpus of the Mix that has a weight has no examples.")
    identities = [part.stores.fingerprint + part.fingerprint for part in weighting.parts]
    return MixInput(parts, weighting.chances, identities, weighting.order, start)


class _ViewFacts:
    """The `batching.base.Facts` of the examples in `span`, which it counts from 0."""

    def __init__(self, binding: Binding, span: range) -> None:
        self._binding, self._view, self._span = binding, binding.view, span

    def _each(self, values_of: Callable[[Indices], Any]) -> Indices:
        chunks = [values_of(self._span.start + indices) for indices in index_chunks(len(self._span))]
        return np.concatenate(chunks).astype(np.int64)

    def id_of(self, index: int) -> str:
        return self._view.id_of(self._span[index])

    def token_counts(self, indices: Indices) -> Indices:
        return self._binding.token_counts(self._span.start + indices)

    def stored_places(self, indices: Indices) -> Indices:
        return self._view.stores.places(self._view.rows(self._span.start + indices))

    def classes(self, column: str) -> NDArray[np.int32]:
        ids = class_ids(self._view, column)[self._span.start : self._span.stop]
        return ids if len(ids) == len(self._view) else np.unique(ids, return_inverse=True)[1].astype(np.int32)

    def _names(self) -> dict[str, None]:
        return dict.fromkeys([AUDIO, *self._binding.token_arrays, *self._view.stores.arrays, *self._view.columns])

    def has(self, name: str) -> bool:
        return name in self._names()

    def column(self, name: str) -> list[object] | None:
        if name not in self._view.columns:
            return None
        return self._view.column(name, np.arange(self._span.start, self._span.stop)).to_pylist()

    def samples(self, rate: int | None = None) -> Indices:
        def count(indices: Indices) -> Indices:
            spans = self._view.spans(indices)
            return spans["frames"] if rate is None else -(-spans["frames"] * rate // spans["rate"].astype(np.int64))

        return self._each(count)

    def sizes(self, name: str) -> tuple[Indices, Indices | int]:
        view = self._view
        if name == AUDIO:
            return self.samples(), 1
        if name in self._binding.token_arrays:
            return self._each(functools.partial(self._binding.lengths, name)), 1
        if name in view.stores.arrays:
            widths = self._each(lambda indices: self._array_spans(name, indices)["width"])
            return self._each(lambda indices: view.preview(indices).on(name).lengths), widths
        if name not in view.columns:
            known = suggest(name, self._names())
            raise GrainspeechError(f"There is no Tokens field, array or column {name!r} to take lengths from. {known}")
        reader = ColumnReader(view, name, is_sequence=False)
        values = reader.numbers(np.float64).values
        return self._each(lambda indices: values[reader.table_rows(indices)]), 1

    def _array_spans(self, name: str, indices: Indices) -> Any:
        spans = self._view.stores.spans(self._view.rows(indices), name)
        if (is_absent := spans["encoding"] == Encoding.ABSENT).any():
            raise GrainspeechError(f"Example {self._view.id_of(int(indices[is_absent][0]))!r} has no array {name!r}.")
        if self._view.time.is_edited and not spans["rate"].all():
            raise NoFrameRateError.of(name, self._view)
        return spans
