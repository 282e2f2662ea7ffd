"""Seeded subsets, splits, partitions and orders, as indices."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.keyed import Permutation, fraction, make_key
from grainspeech.corpus.columns.groups import group_numbers, single_values
from grainspeech.corpus.views.view import SECOND, View
from grainspeech.store.cache.writer import Writer
from grainspeech.store.column_types import class_key
from grainspeech.store.layout import Table
from grainspeech.store.stores import Indices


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


def _check_fractions(fractions: tuple[float, ...]) -> None:
    if len(fractions) < 2 or abs(sum(fractions) - 1) > 1e-6:
        raise GrainspeechError(
            f"split needs two or more fractions that add up to 1, such as [0.9, 0.1]; got {list(fractions)}."
        )


def warn_of_leaks(view: View, by: str | None) -> None:
    if view.time.changes_speed and by in (None, "id"):
        warnings.warn("split() after speeds() puts copies of one example on both sides. Split first.", stacklevel=1)
    if view.time.has_overlaps and by in (None, "id", "window_start"):
        warnings.warn(
            "split() after windows() that overlap puts the same audio on both sides. Split first.", stacklevel=1
        )
    if set(view.partners) - {SECOND}:
        warnings.warn("split() after with_partner() draws partners from every side. Split first.", stacklevel=1)


def split(view: View, fractions: tuple[float, ...], seed: int, by: str | None, is_stable: bool) -> list[Indices]:
    """The indices of each part."""
    _check_fractions(fractions)

    def make(writer: Writer) -> None:
        parts = (_stable_parts if is_stable else _near_parts)(view, fractions, seed, by)
        writer.add("parts", parts.astype(np.min_scalar_type(len(fractions))))

    parts = view.cached("a split", (fractions, seed, by, is_stable), make).tables["parts"][:]
    return [np.flatnonzero(parts == part) for part in range(len(fractions))]


def _near_parts(view: View, fractions: tuple[float, ...], seed: int, by: str | None) -> Table:
    """Each example's part, with sizes as near to the fractions as whole groups allow."""
    groups = np.arange(len(view)) if by is None else group_numbers(view, [by], "split")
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
    return part_of_group[groups]


def _stable_parts(view: View, fractions: tuple[float, ...], seed: int, by: str | None) -> Table:
    """Each example's part, where each value goes by its hash. Sizes are right only on average."""
    values = single_values(view, by or "id", "split").dictionary_encode()
    key = make_key(seed, "stable split")
    hashes = (make_key(key, class_key(value)) for value in values.dictionary.to_pylist())
    chances = fraction(np.fromiter(hashes, np.uint64, len(values.dictionary)))
    return np.searchsorted(np.cumsum(fractions[:-1]), chances, side="right")[values.indices.to_numpy()]


def partition(view: View, column: str) -> dict[Any, Indices]:
    """From each value of a column to the examples that have it. The values are in order, with None last."""
    values = single_values(view, column, "partition", allow_null=True).dictionary_encode("encode")
    codes = values.indices.to_numpy()
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    groups = zip(values.dictionary.to_pylist(), members, strict=False)
    return dict(sorted(groups, key=lambda group: (group[0] is None, group[0])))


def sorted_indices(view: View, columns: Sequence[str]) -> Indices:
    """The examples in the order of the first column, then of the second, and so on.

    None comes last, and ties keep their order.
    """
    table = pa.table({name: single_values(view, name, "sort", allow_null=True) for name in columns})
    return pc.sort_indices(table, [(name, "ascending") for name in table.column_names]).to_numpy().astype(np.int64)
