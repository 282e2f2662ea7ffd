"""A view and its fields as a plan sees them."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError, suggest
from grainspeech.batching.base import Batching, Budget, MixInput, PlanInput, Shape
from grainspeech.batching.buckets import Fixed
from grainspeech.corpus.example import NoFrameRateError
from grainspeech.corpus.mix import MixView
from grainspeech.corpus.views.view import View
from grainspeech.corpus.views.windows import WindowView
from grainspeech.fields.computed import Computed
from grainspeech.fields.labels.classes import ColumnReader, class_ids
from grainspeech.loading.binding import Binding, Room
from grainspeech.store.layout import AUDIO, Encoding
from grainspeech.store.stores import Indices


def _budgeted_array(binding: Binding, budget: Budget) -> str:
    specs = binding.specs
    padded = [name for name, spec in specs.items() if spec.axis is not None and not spec.like and spec.has_lengths]
    timed = [name for name in padded if (track := specs[name].track) and track.unit == "frame" and not track.is_partner]
    untimed = [name for name in padded if specs[name].lengths and not specs[name].track]
    others = [name for name in untimed if name not in binding.token_arrays]
    likely = (timed or others) if budget.unit == "frames" else (binding.token_arrays or untimed)
    if budget.array is None and len(likely) == 1:
        return likely[0]
    if budget.array is None and not likely:
        fields = "Features or Array" if budget.unit == "frames" else "Tokens"
        raise GrainspeechError(f"A budget in {budget.unit} needs a field that has them, such as {fields}.")
    if budget.array not in padded:
        raise GrainspeechError(
            f"A budget in {budget.unit} must say which array it counts, with of=. {suggest(budget.array or '', padded)}"
        )
    return budget.array


def budget_of(batching: Batching, binding: Binding) -> Budget:
    """Where nothing runs along time, `Fixed` spends its shapes on the length of a user's array."""
    fields = [binding.fields[binding.makers[name]] for name in binding.token_arrays]
    is_users = len(fields) == 1 and (isinstance(fields[0], Computed) or not fields[0].is_built_in())
    if isinstance(batching, Fixed) and is_users and not any(spec.track for spec in binding.specs.values()):
        return Budget("tokens", binding.token_arrays[0])
    return batching.budget()


class Ruler:
    """What the plan measures examples by.

    `planned` ascends. An example that is no longer than `planned[i]` is of one of the first `kinds[i]` kinds.
    """

    def __init__(self, binding: Binding, budget: Budget) -> None:
        self._view, self.unit, self.rate = binding.view, budget.unit, 1
        self.array = None if budget.unit == "seconds" else _budgeted_array(binding, budget)
        self._lengths: NDArray[np.int32] | None = None  # of each example, if they do not go with its duration
        self.length_checksums: list[str] = []
        self.kinds = np.arange(1, len(self._view.lengths) + 1)
        if self.array is None:
            sizes, self.rate = binding.planned_track()[1]
        elif binding.specs[self.array].lengths is None:
            sizes = binding.specs[self.array].max_length
        else:
            self._lengths = np.maximum(self._view.each(functools.partial(binding.lengths, self.array)), 1).astype(
                np.int32
            )
            self.length_checksums.append(xxhash.xxh3_64_hexdigest(self._lengths))
            sizes = np.unique(self._lengths).astype(np.int64)
            last_kinds, ends = np.zeros(len(sizes), np.int64), np.cumsum(self._view.lengths["count"])
            for ranks in self._view.chunks():
                places = np.searchsorted(sizes, self._lengths[self._view.by_length(ranks)])
                np.maximum.at(last_kinds, places, np.searchsorted(ends, ranks, side="right"))
            self.kinds = np.maximum.accumulate(last_kinds) + 1
        self.planned = np.maximum(np.maximum.accumulate(sizes), 1)  # mixed rates can round against their order

    def room(self, shape: Shape) -> Room:
        kinds = self.kinds[max(int(np.searchsorted(self.planned, shape.length, side="right")) - 1, 0)]
        return Room(int(kinds), shape.tokens, (self.array, shape.length) if self.array else None)

    def lengths(self, indices: Indices) -> Indices:
        """The most that the plan allows for, which for a short window is a whole one."""
        if self._lengths is not None:
            return self._lengths[indices].astype(np.int64)
        seconds = np.maximum.accumulate(self._view.kind_seconds())
        return self.planned[np.searchsorted(seconds, self._view.planned_durations(indices) - 1e-12)]

    def order(self, part: int | None, span: range) -> tuple[Any, Any, Callable[[Indices], Indices]]:
        """Of the view, or a part of a Mix: the distinct lengths, how many have each, and the examples at ranks."""
        if self._lengths is not None:
            lengths = self._lengths[span.start : span.stop]
            distinct, counts = np.unique(lengths, return_counts=True)
            return distinct.astype(np.int64), counts, np.argsort(lengths, kind="stable").__getitem__
        view: View = self._view
        planned = self.planned
        if part is not None and isinstance(view, MixView):
            planned = np.maximum.accumulate(planned[view.kinds_of(part)])
            view = view.parts[part]
        distinct, firsts = np.unique(planned, return_index=True)
        return distinct, np.add.reduceat(view.lengths["count"], firsts) if len(firsts) else firsts, view.by_length


def plan_input(binding: Binding, ruler: Ruler, part: int | None = None) -> PlanInput:
    """Of the whole view, or of one part of a Mix, with that part's own indices."""
    view = binding.view
    span = range(*view.firsts[part:][:2]) if part is not None and isinstance(view, MixView) else range(len(view))
    facts = _Facts(binding, span)
    lengths, counts, at_ranks = ruler.order(part, span)
    return PlanInput(
        lengths,
        counts,
        ruler.rate,
        at_ranks,
        facts.id_of,
        facts.classes,
        view.counts if isinstance(view, WindowView) else np.zeros(0, np.int64),
        facts.token_counts if binding.token_arrays and not ruler.array else None,
        facts,
        ruler.unit,
        view.is_released and not ruler.array,
    )


def mix_input(binding: Binding, ruler: Ruler, view: MixView, start: Any) -> MixInput:
    parts = [plan_input(binding, ruler, number) for number in range(len(view.parts))]
    if view.is_by_hours and not ruler.array:
        planned = [
            int(part.lengths @ part.counts) / (whole.kind_seconds() @ whole.lengths["count"])
            for part, whole in zip(parts, view.parts, strict=True)
            if len(whole)
        ]
        if max(planned) > 1.05 * min(planned):
            warnings.warn(
                "A Mix by hours counts stored audio, and these fields crop it. Weigh by examples, or use crop().",
                stacklevel=1,
            )
    if empty := [step for step, chances in view.chances.items() if not any(chances)]:
        raise GrainspeechError(f"From step {empty[0]:,}, every corpus of the Mix that has a weight has no examples.")
    identities = [part.stores.fingerprint + part.fingerprint for part in view.parts]
    return MixInput(parts, view.chances, identities, view.order, start)


class _Facts:
    """See `batching.base.Facts`. It is of the examples in `span`, which it counts from 0."""

    def __init__(self, binding: Binding, span: range) -> None:
        self._binding, self._view, self._span = binding, binding.view, span

    def _each(self, values_of: Callable[[Indices], Any]) -> Indices:
        chunks = (self._span[start : start + (1 << 16)] for start in range(0, len(self._span), 1 << 16))
        return np.concatenate([values_of(np.arange(chunk.start, chunk.stop)) for chunk in chunks]).astype(np.int64)

    def id_of(self, index: int) -> str:
        return self._view.id_of(self._span[index])

    def token_counts(self, indices: Indices) -> Indices:
        return self._binding.token_counts(self._span.start + indices)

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
        if self._view.time_edits and not spans["rate"].all():
            raise NoFrameRateError.of(name, self._view)
        return spans
