"""Which examples have equal values in some columns."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from grainspeech.base.errors import GrainspeechError
from grainspeech.corpus.views.view import View
from grainspeech.store.stores import Indices


def single_values(view: View, column: str, method: str, allow_null: bool = False) -> pa.Array:
    """All of a column that examples are grouped or sorted by. `method` names the caller in errors."""
    values = view.whole_column(column)
    if values.null_count and not allow_null:
        first = int(values.is_null().to_numpy(zero_copy_only=False).argmax())
        raise GrainspeechError(
            f"{method}(by={column!r}): example {view.id_of(first)!r} has no {column}. "
            f'Filter such examples out first: where="{column} is not None".'
        )
    if pa.types.is_nested(values.type):
        raise GrainspeechError(f"{method}(by={column!r}): the column holds lists or objects, not single values.")
    return values.cast(pa.string()) if values.type == pa.null() else values


def group_numbers(view: View, columns: Sequence[str], method: str) -> Indices:
    """A number for each example, which it shares with those that have its values in these columns.

    The numbers count from 0, with none left out.
    """
    numbers = np.zeros(len(view), np.int64)
    for place, column in enumerate(columns):
        codes = single_values(view, column, method).dictionary_encode().indices.to_numpy().astype(np.int64)
        numbers = np.unique(numbers * len(view) + codes, return_inverse=True)[1] if place else codes
    return numbers
