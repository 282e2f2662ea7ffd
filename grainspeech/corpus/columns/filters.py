"""The conditions of `Corpus.filter`, on one view."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from grainspeech.audio.resample import resampled_length
from grainspeech.base import frozen
from grainspeech.base.bitmap import Bitmap
from grainspeech.base.errors import GrainspeechError
from grainspeech.base.options import Count
from grainspeech.corpus.columns.shown import follows_clock, shown_values
from grainspeech.corpus.columns.where import evaluate
from grainspeech.corpus.example import Example, ExampleList
from grainspeech.corpus.views.derived import Derived
from grainspeech.corpus.views.selection import Selection
from grainspeech.corpus.views.view import View
from grainspeech.store.cache.writer import Writer
from grainspeech.store.column_types import to_arrow
from grainspeech.store.layout import Table
from grainspeech.store.stores import Indices
from grainspeech.supervisions.supervision import SUPERVISIONS, TEXT


class Counter(Protocol):
    """A function from indices to the token counts of those examples. -1 marks one that has no text."""

    @property
    def checksum(self) -> str:
        """A hash of all the counts."""

    def __call__(self, indices: Indices) -> Indices: ...
    def ctc_frames(self, indices: Indices) -> Indices: ...


@runtime_checkable
class TokenCounter(Protocol):
    """A field that a filter can count tokens with, as `Tokens` is."""

    def counter(self, corpus: Any) -> Counter: ...


class CtcFrames(NamedTuple):
    """A model that makes `(samples - size) // hop + 1` frames, as any stack of convolutions does."""

    sample_rate: Count
    size: int
    hop: Count

    def of(self, spans: Table) -> Indices:
        return (resampled_length(spans["frames"], spans["rate"], self.sample_rate) - self.size) // self.hop + 1


class _Visible(Derived):
    """The columns that a condition sees: token counts too, and as nulls those that only other parts of a Mix have."""

    fingerprint = ""

    def __init__(self, parent: View, known: Mapping[str, pa.Field], count: Counter | None) -> None:
        self.made_columns = {name: field.type for name, field in known.items() if name not in parent.columns}
        self.made_columns |= {"tokens": pa.int64(), "tokens_per_second": pa.float64()} if count else {}
        super().__init__(parent)
        self._count = count
        self.columns_read: set[str] = set()

    def shown_column(self, name: str, indices: Indices) -> pa.Array:
        """A column as the examples show it. For a crop, the text is all that any epoch could show."""
        self.columns_read.add(name)
        if name != TEXT or not follows_clock(self, name):
            return self.column(name, indices)
        return to_arrow(shown_values(self, name, indices, self.clock(indices, None)), "mixed")

    def make_column(self, name: str, indices: Indices) -> pa.Array:
        if not self._count or name not in ("tokens", "tokens_per_second"):
            return pa.nulls(len(indices), self.made_columns[name])
        counts = self._count(indices)
        return pa.array(counts if name == "tokens" else counts / self.durations(indices), mask=counts < 0)


def filtered(
    view: View,
    known: Mapping[str, pa.Field],
    bounds: tuple[float, float],
    where: Any,
    count: Counter | None,
    ctc: CtcFrames | None,
    arrays: Sequence[str],
    description: str,
) -> Selection:
    """The examples of a view that meet every condition. `known` has the columns that a condition may name."""
    if not where and not arrays and not ctc:
        return Selection.between(view, *bounds, description)
    visible = _Visible(view, known, count)

    def is_kept(indices: Indices) -> NDArray[np.bool_]:
        mask = np.ones(len(indices), bool)
        if bounds != (0, np.inf):
            mask &= (bounds[0] <= (seconds := view.durations(indices))) & (seconds <= bounds[1])
        if arrays:
            clock = view.clock(indices, None)
            is_there = np.all([view.stores.has_array(clock.rows, name) for name in arrays], axis=0)
            mask[clock.owners[~is_there]] = False
        if ctc and count:  # a text that cannot be tokenised stays, for the loader to name
            mask &= np.maximum(count.ctc_frames(indices), 1) <= ctc.of(view.spans(indices))
        if callable(where):
            examples = ExampleList(visible, indices[mask], None, is_for_a_field=False)
            mask[mask] = [_ask(where, example) for example in examples]
            visible.columns_read.update(examples.columns_read)
        elif where:
            mask &= evaluate(where, functools.partial(visible.shown_column, indices=indices))
        return mask

    def make(writer: Writer) -> bool:
        writer.add("bits", Bitmap.pack(map(is_kept, view.chunks())))
        return bool(count or visible.columns_read & {TEXT, SUPERVISIONS})

    # Nothing tells whether a function, or a long list of values, is the one of an earlier run.
    is_repeatable = isinstance(where, str | None)
    array_checksums = list(map(view.stores.array_checksum, arrays))
    settings = where, bounds, ctc, array_checksums, count and count.checksum, list(known)
    entry = view.cached("a filter", settings if is_repeatable else None, make)
    kept = Selection(view, entry.tables["bits"][:], description)
    if view.time.cuts_or_joins and entry.facts:
        kept.corrections |= {frozen.FILTERED_TEXT}
    return kept


def _ask(where: Callable[[Example], Any], example: Example) -> bool:
    try:
        return bool(where(example))
    except Exception as error:
        raise GrainspeechError(f"filter: where failed on example {example['id']!r}: {error!r}") from error
