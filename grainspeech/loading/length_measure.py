"""`LengthMeasure`: how long each example counts as for a plan."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError, suggest
from grainspeech.batching.base import Batching, Budget, Padding, Shape
from grainspeech.batching.buckets import Fixed
from grainspeech.fields.computed import Computed
from grainspeech.loading.binding import Binding
from grainspeech.loading.shapes import ShapeLimits
from grainspeech.store.stores import Indices


def _budgeted_array(binding: Binding, budget: Budget) -> str:
    """The array whose frames or tokens a budget counts."""
    specs = binding.specs
    padded = [name for name, spec in specs.items() if spec.axis is not None and not spec.like and spec.has_lengths]
    own = [name for name in padded if not specs[name].placement.is_partner]
    timed = [name for name in own if specs[name].placement.unit == "frame"]
    untimed = [name for name in padded if specs[name].lengths and not specs[name].placement.runs_along_time]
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
    """What a batching counts. Where nothing runs along time, `Fixed` counts the length of a user's array."""
    fields = [binding.fields[binding.makers[name]] for name in binding.token_arrays]
    is_users = len(fields) == 1 and (isinstance(fields[0], Computed) or not fields[0].is_built_in())
    if (
        isinstance(batching, Fixed)
        and is_users
        and not any(spec.placement.runs_along_time for spec in binding.specs.values())
    ):
        return Budget("tokens", binding.token_arrays[0])
    return batching.budget()


def _rounded_up(lengths: Any, multiple: int) -> Any:
    return lengths if multiple == 1 else -(-lengths // multiple) * multiple


class LengthMeasure:
    """The lengths of examples in the unit of a batching's budget: samples, frames or tokens.

    Attributes:
      array: The one whose steps are counted, or None for samples of the longest array.
      rate: Samples a second, or 1 for another unit.
      planned: The lengths that examples are planned at, ascending.
      length_classes: For each of those, how many of the view's length classes can occur up to that length.
      unrounded_share: Of the planned frames or tokens, those that do not come from rounding up to a multiple.
    """

    def __init__(self, binding: Binding, budget: Budget, padding: Padding) -> None:
        self._view = binding.view
        self.unit = budget.unit
        self.rate = 1
        self.array = None if budget.unit == "seconds" else _budgeted_array(binding, budget)
        self._lengths: NDArray[np.int32] | None = None  # of each example, if they do not go with its duration
        self.length_checksums: list[str] = []
        self.length_classes = np.arange(1, len(self._view.order.lengths) + 1)
        self.unrounded_share = 1.0
        self._pads_to_seconds = padding.to_edges and not self.array
        binding.pad_as(padding, self.array)
        multiple = binding.multiples.get(self.array or binding.planned_array() or "", 1)
        sizes: Any
        if self.array is None:
            placement = binding.planned_placement()
            sizes = placement.planned_samples
            if placement.unit == "sample":  # a multiple of frames says nothing about samples
                sizes = _rounded_up(sizes, multiple)
            self.rate = placement.sample_rate
        elif binding.specs[self.array].lengths is None:
            sizes = _rounded_up(binding.specs[self.array].max_length, multiple)
        else:
            lengths = self._view.each(functools.partial(binding.lengths, self.array))
            self._lengths = _rounded_up(np.maximum(lengths, 1), multiple).astype(np.int32)
            if multiple > 1:
                self.unrounded_share = float(lengths.sum() / self._lengths.sum(dtype=np.int64))
            self.length_checksums.append(xxhash.xxh3_64_hexdigest(self._lengths))
            sizes = np.unique(self._lengths).astype(np.int64)
            self.length_classes = self._classes_up_to(sizes, self._lengths)
        self.planned = np.maximum(np.maximum.accumulate(sizes), 1)  # mixed rates can round against their order

    def _classes_up_to(self, sizes: Indices, lengths: NDArray[np.int32]) -> Indices:
        order = self._view.order
        class_ends = np.cumsum(order.lengths["count"])
        last_classes = np.zeros(len(sizes), np.int64)
        for ranks in self._view.chunks():
            places = np.searchsorted(sizes, lengths[order.at_ranks(ranks)])
            np.maximum.at(last_classes, places, np.searchsorted(class_ends, ranks, side="right"))
        return np.maximum.accumulate(last_classes) + 1

    def limits(self, shape: Shape) -> ShapeLimits:
        """What the arrays of a planned shape must have room for."""
        longest = max(int(np.searchsorted(self.planned, shape.length, side="right")) - 1, 0)
        budgeted = (self.array, shape.length) if self.array else None
        seconds = shape.length / self.rate if self._pads_to_seconds else 0
        return ShapeLimits(int(self.length_classes[longest]), shape.tokens, budgeted, seconds)

    def lengths(self, indices: Indices) -> Indices:
        """The length that each example is planned at, which for a short window is that of a whole one."""
        if self._lengths is not None:
            return self._lengths[indices].astype(np.int64)
        seconds = np.maximum.accumulate(self._view.order.seconds)
        return self.planned[np.searchsorted(seconds, self._view.planned_durations(indices) - 1e-12)]

    def order(self, part: int | None, span: range) -> tuple[Any, Any, Callable[[Indices], Indices]]:
        """The distinct lengths, how many examples have each, and a function from ranks to examples.

        They are of the whole view, or of the weighted part that has the indices in `span`.
        """
        if self._lengths is not None:
            lengths = self._lengths[span.start : span.stop]
            distinct, counts = np.unique(lengths, return_counts=True)
            return distinct.astype(np.int64), counts, np.argsort(lengths, kind="stable").__getitem__
        order = self._view.order
        planned = self.planned
        if part is not None and (weighting := self._view.weighting):
            planned = np.maximum.accumulate(planned[weighting.class_places(part)])
            order = weighting.parts[part].order
        distinct, firsts = np.unique(planned, return_index=True)
        counts = np.add.reduceat(order.lengths["count"], firsts) if len(firsts) else firsts
        return distinct, counts, order.at_ranks
