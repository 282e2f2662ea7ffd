"""A view and its fields as a plan sees them."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping

import numpy as np

from grainspeech.batching.base import Examples, Indices, Mixture
from grainspeech.corpus.mix import MixView
from grainspeech.corpus.views import View
from grainspeech.corpus.windows import WindowView
from grainspeech.errors import GrainspeechError, suggest
from grainspeech.fields.base import BoundField, stored_timing
from grainspeech.fields.classes import ColumnReader, class_ids
from grainspeech.loading.assembly import Assembly
from grainspeech.store.layout import AUDIO, Encoding


def describe_examples(view: View, assembly: Assembly, fields: Mapping[str, BoundField]) -> tuple[Examples, Indices]:
    """With the length that is planned for each row of `view.lengths`."""
    field = assembly.planned_field()
    timing = (field and field.timing) or stored_timing(view)
    planned = np.maximum.accumulate(timing.lengths)  # mixed rates can round against their order
    examples = Examples(
        *_tally(planned, view.lengths["count"]),
        timing.sample_rate,
        view.by_length,
        view.id_of,
        functools.partial(class_ids, view),
        view.counts if isinstance(view, WindowView) else np.zeros(0, np.int64),
        assembly.token_counts if assembly.has_tokens else None,
        _Facts(view, fields),
    )
    if isinstance(view, MixView):
        parts = []
        for number in range(len(view.parts)):
            lengths, counts = _tally(planned[view.owners == number], view.lengths["count"][view.owners == number])
            at_ranks = functools.partial(view.part_by_length, number)
            parts.append(dataclasses.replace(examples, lengths=lengths, counts=counts, at_ranks=at_ranks))
        shares = [
            int(part.lengths @ part.counts) / View.seconds(own) for part, own in zip(parts, view.parts, strict=True)
        ]
        if view.is_by_hours and max(shares) > 1.05 * min(shares):
            warnings.warn(
                "A Mix by hours counts stored audio, and these fields crop it. Weigh by examples.", stacklevel=1
            )
        examples = dataclasses.replace(examples, mixture=Mixture(parts, view.chances))
    return examples, planned


def _tally(planned: Indices, counts: Indices) -> tuple[Indices, Indices]:
    lengths, firsts = np.unique(planned, return_index=True)
    return lengths, np.add.reduceat(counts, firsts)


class _Facts:
    """See `batching.base.Facts`."""

    def __init__(self, view: View, fields: Mapping[str, BoundField]) -> None:
        self._view, self._fields = view, fields

    def _each(self, values: Callable[[Indices], Indices]) -> Indices:
        return np.concatenate(list(map(values, self._view.chunks()))).astype(np.int64)

    def _names(self) -> dict[str, None]:
        tokens = [key for key, field in self._fields.items() if field.token_counts]
        return dict.fromkeys([AUDIO, *tokens, *self._view.stores.arrays, *self._view.columns])

    def has(self, name: str) -> bool:
        return name in self._names()

    def column(self, name: str) -> list[object] | None:
        if name not in self._view.columns:
            return None
        return [value for indices in self._view.chunks() for value in self._view.column(name, indices).to_pylist()]

    def samples(self, rate: int | None = None) -> Indices:
        def count(indices: Indices) -> Indices:
            spans = self._view.spans(indices)
            return spans["frames"] if rate is None else -(-spans["frames"] * rate // spans["rate"].astype(np.int64))

        return self._each(count)

    def sizes(self, name: str) -> tuple[Indices, Indices | int]:
        view, field = self._view, self._fields.get(name)
        if name == AUDIO:
            return self.samples(), 1
        if field and field.token_counts:
            return self._each(field.token_counts), 1
        if name in view.stores.arrays and view.has_whole_examples:
            spans = np.concatenate([view.stores.spans(view.rows(indices), name) for indices in view.chunks()])
            if (is_absent := spans["encoding"] == Encoding.ABSENT).any():
                raise GrainspeechError(f"Example {view.id_of(int(is_absent.argmax()))!r} has no array {name!r}.")
            return spans["frames"], spans["width"].astype(np.int64)
        if name not in view.columns:
            known = suggest(name, self._names())
            raise GrainspeechError(f"There is no Tokens field, array or column {name!r} to take lengths from. {known}")
        reader = ColumnReader(view, name, is_sequence=False)
        values = reader.numbers(np.float64).values
        return self._each(lambda indices: values[reader.table_rows(indices)]), 1
