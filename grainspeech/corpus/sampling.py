"""Seeded subsets and splits, as sorted indices."""

import numpy as np
import pyarrow as pa

from grainspeech.corpus.stores import Indices
from grainspeech.corpus.views import View
from grainspeech.errors import GrainspeechError
from grainspeech.keyed import Permutation, make_key


def pick_examples(view: View, count: int, seed: int) -> Indices:
    if count > len(view):
        raise GrainspeechError(f"subset(examples={count}) asks for more than there is: {view.history()}.")
    return np.sort(Permutation(len(view), make_key(seed, "subset")).take(np.arange(count)))


def pick_hours(view: View, hours: float, seed: int) -> Indices:
    left = hours * 3600 + 1e-6
    if left > view.seconds() + 1e-3:
        raise GrainspeechError(f"subset(hours={hours:g}) asks for more than the {view.seconds() / 3600:.6g} there are.")
    order = Permutation(len(view), make_key(seed, "subset"))
    picked = []
    for positions in view.chunks():
        indices = order.take(positions)
        seconds = np.cumsum(view.durations(indices))
        picked.append(indices[seconds <= left])
        left -= seconds[-1]
        if left < 0:
            break
    return np.sort(np.concatenate(picked))


def split(view: View, fractions: tuple[float, ...], seed: int, by: str | None) -> list[Indices]:
    if len(fractions) < 2 or abs(sum(fractions) - 1) > 1e-6:
        raise GrainspeechError(
            f"split needs two or more fractions that add up to 1, such as [0.9, 0.1]; got {list(fractions)}."
        )
    groups = np.arange(len(view)) if by is None or not len(view) else _group_numbers(view, by)
    sizes = np.bincount(groups)
    if len(sizes) < len(fractions):
        what = "examples" if by is None else f"distinct values of {by!r}"
        raise GrainspeechError(f"{len(sizes)} {what} cannot be split into {len(fractions)} parts.")
    order = Permutation(len(sizes), make_key(seed, "split")).take(np.arange(len(sizes)))
    taken = np.cumsum(sizes[order])
    part_of_group = np.zeros(len(sizes), np.int32)
    cut = 0
    for part, share in enumerate(np.cumsum(fractions[:-1]), start=1):
        nearest = int(np.abs(taken - share * len(view)).argmin()) + 1
        cut = min(max(nearest, cut + 1), len(sizes) - (len(fractions) - part))  # no part is empty
        part_of_group[order[cut:]] = part
    parts = part_of_group[groups]
    return [np.flatnonzero(parts == part) for part in range(len(fractions))]


def _group_numbers(view: View, column: str) -> Indices:
    values = pa.concat_arrays([view.column(column, indices) for indices in view.chunks()])
    if values.null_count:
        first = int(values.is_null().to_numpy(zero_copy_only=False).argmax())
        raise GrainspeechError(
            f"split(by={column!r}): example {view.id_of(first)!r} has no {column}. "
            f'Filter such examples out first: where="{column} is not None".'
        )
    if pa.types.is_nested(values.type):
        raise GrainspeechError(f"split(by={column!r}): the column holds lists or objects, not single values.")
    return values.dictionary_encode().indices.to_numpy().astype(np.int64)
