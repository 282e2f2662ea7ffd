"""ESPnet's five batch samplers."""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pydantic

from grainspeech.base.errors import BadEntryError, GrainspeechError, brief
from grainspeech.base.options import Count, Name
from grainspeech.batching.base import Facts, Indices, PlanInput
from grainspeech.batching.listing.lister import Lister, Lists, whole_numbers
from grainspeech.batching.listing.passes import FixedList
from grainspeech.formats.kaldi import KeyedTable

Direction = Literal["ascending", "descending"]


class _Sizes(NamedTuple):
    """One shape file."""

    lengths: Indices
    widths: Indices  # the product of the other dimensions
    keys: list[str] | None = None


@dataclasses.dataclass(frozen=True)
class ESPnet(FixedList):
    """A fixed list of batches, gone through as by `SequenceIterFactory`. Names and defaults are the samplers' own.

    `batch_sampler` takes one or more shape files, or lists of lengths or of shapes. With files it yields keys.

    Args:
      type: `unsorted` and `sorted` cut by `batch_size`; `folded` shrinks that for long items; `length` and `numel`
        close a batch once it has passed `batch_bins`. Sizes are those of the global batch.
      lengths: What stands for the shape files in a corpus: `audio` (samples), a stored array, a `Tokens` field,
        a column of numbers, or a shape file itself, keyed by id. The first is sorted by.
      utt2category: For `folded`: a column or a Kaldi table, whose values do not share batches.
      num_iters_per_epoch: An epoch is this many batches of the endless run of passes.
      shuffle_within_batch: ESPnet's option, which in fact moves items between batches and so breaks any budget.
      world_size: The ranks that each take every so manyth row. Without it, a loader's hosts take slices.
      shapes: Round batches up to at most this many static shapes.

    >>> len(gs.Loader(corpus, gs.samplers.ESPnet("sorted", batch_size=8)))
    5
    """

    type: Literal["unsorted", "sorted", "folded", "length", "numel"]
    _: dataclasses.KW_ONLY
    batch_size: Count | None = None
    batch_bins: Count | None = None
    fold_lengths: tuple[Count, ...] = ()
    min_batch_size: Count = 1
    padding: bool = True
    sort_in_batch: Direction = "descending"
    sort_batch: Direction = "ascending"
    drop_last: bool = False
    lengths: Annotated[tuple[Name | Path, ...], pydantic.Field(min_length=1)] = ("audio",)
    utt2category: Name | Path | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if getattr(self, needed := "batch_bins" if self.type in ("length", "numel") else "batch_size") is None:
            raise GrainspeechError(f"{self.describe()} needs {needed}.")

    def describe(self) -> str:
        """Without paths. The plan's checksum covers what is in the files."""
        plain = object.__new__(ESPnet)
        plain.__dict__.update(self.__dict__, lengths=("audio",), utt2category=None)
        return FixedList.describe(plain)

    def _from_corpus(self, examples: PlanInput, facts: Facts, seed: int, shuffle: bool, ranks: int) -> Lister:
        def sizes(name: str | Path) -> _Sizes:
            if isinstance(name, Path) or "/" in name or (not facts.has(name) and os.path.isfile(name)):
                return _read_shapes(Path(name))
            lengths, width = facts.sizes(name)
            return _Sizes(lengths, np.full_like(lengths, width), ids)

        ids = list(map(str, facts.column("id") or ()))
        tables = list(map(sizes, self.lengths))
        positions = {key: index for index, key in enumerate(ids)}
        if len(positions) < len(ids) and all(table.keys is ids for table in tables):  # corpora that share ids
            tables = [table._replace(keys=None) for table in tables]
            order = np.arange(len(ids))
        else:
            keys = [key for key in tables[0].keys or () if key in positions]  # a filter may have left some out
            tables = [_aligned(table, ids, keys) for table in tables]
            order = np.array([positions[key] for key in keys])
        column = facts.column(self.utt2category) if isinstance(self.utt2category, str) else None
        categories = (
            [column[index] for index in order] if column else self._read_categories([ids[index] for index in order])
        )
        return self._lister(
            [order[batch] for batch in self._batches(tables, categories, ranks)], len(ids), seed, shuffle, ranks
        )

    def _from_lengths(self, lengths: tuple[Any, ...], seed: int, shuffle: bool, ranks: int) -> Lister:
        tables = [
            _read_shapes(Path(given)) if isinstance(given, str | Path) else _listed_shapes(given) for given in lengths
        ]
        if len({len(table.lengths) for table in tables}) != 1:
            raise GrainspeechError(
                f"{self.describe()} takes one or more shape files or lists, all with the same items."
            )
        keys = tables[0].keys
        tables = [_aligned(table, keys, keys) if keys and table.keys else table for table in tables]
        batches = self._batches(
            tables, self._read_categories(keys or list(map(str, range(len(tables[0].lengths))))), ranks
        )
        return self._lister(batches, len(tables[0].lengths), seed, shuffle, ranks)._replace(keys=keys)

    def _read_categories(self, keys: list[str]) -> list[Any] | None:
        if self.utt2category is None or self.type != "folded":
            return None
        return list(_read_table(Path(self.utt2category), keys).values())

    def _batches(self, tables: list[_Sizes], categories: list[Any] | None, ranks: int) -> Lists:
        lengths = tables[0].lengths
        least = ranks if ranks > 1 else self.min_batch_size
        if not len(lengths):
            raise GrainspeechError(f"{self.describe()} was given no items.")
        if self.type == "unsorted":
            return self._cut_evenly(np.arange(len(lengths)))
        if self.type == "sorted":
            batches = self._cut_evenly(
                np.argsort(-lengths if self.sort_in_batch == "descending" else lengths, kind="stable")
            )
            return batches if self.sort_batch == self.sort_in_batch else batches[::-1]
        order = np.argsort(lengths, kind="stable")
        if self.type != "folded":
            return self._cut(order, _hand_out(self._sizes_by_bins(tables, order, least), least, skip=0))
        if len(self.fold_lengths) != len(tables):
            raise GrainspeechError(f"{self.describe()} needs {len(tables)} fold_lengths, one for each list of lengths.")
        folds = np.max([table.lengths // fold for table, fold in zip(tables, self.fold_lengths, strict=True)], axis=0)
        groups: dict[Any, list[int]] = {}
        for index in order.tolist():
            groups.setdefault(categories and categories[index], []).append(index)
        sized = (
            (members, self._sizes_by_folds(folds[members].tolist(), least))
            for members in map(np.array, groups.values())
        )
        return [batch for members, sizes in sized for batch in self._cut(members, _hand_out(sizes, least, skip=1))]

    def _cut_evenly(self, order: Indices) -> Lists:
        size = self.batch_size or 1
        count = max(len(order) // size, 1)
        ends = np.arange(1, count + 1) * size if self.drop_last else np.arange(1, count + 1) * len(order) // count
        return np.split(order, ends)[:-1]

    def _cut(self, order: Indices, sizes: list[int]) -> Lists:
        batches = [
            batch[:: -1 if self.sort_in_batch == "descending" else 1]
            for batch in np.split(order, np.cumsum(sizes))[:-1]
        ]
        return batches[:: -1 if self.sort_batch == "descending" else 1]

    def _sizes_by_folds(self, folds: list[int], least: int) -> list[int]:
        sizes: list[int] = []
        done = 0
        while done < len(folds):
            size = max(least, (self.batch_size or 1) // (1 + folds[done]))
            if done + size <= len(folds) or not (self.drop_last and sizes):
                sizes.append(min(size, len(folds) - done))
            done += size
        return sizes

    def _sizes_by_bins(self, tables: list[_Sizes], order: Indices, least: int) -> list[int]:
        if self.type == "numel" and self.padding and any((table.widths != table.widths[0]).any() for table in tables):
            raise GrainspeechError(f"{self.describe()}: with padding, only the first dimension of the shapes may vary.")
        costs = np.sum([table.lengths * (table.widths if self.type == "numel" else 1) for table in tables], axis=0)
        sizes, rows, total = [], 0, 0
        for cost in costs[order].tolist():
            rows, total = rows + 1, total + cost
            if (rows * cost if self.padding else total) > (self.batch_bins or 0) and rows >= least:
                sizes.append(rows)
                rows = total = 0
        return [*sizes, rows] if rows and not (self.drop_last and sizes) else sizes


def _hand_out(sizes: list[int], least: int, skip: int) -> list[int]:
    """A last batch that is too small goes to the others, one row each, backwards after `skip` of them."""
    if len(sizes) > 1 and sizes[-1] < least:
        for turn in range(sizes.pop()):
            sizes[(-1 - skip - turn) % len(sizes)] += 1
    return sizes


def _read_table(path: Path, keys: Sequence[str] | None = None) -> dict[str, str]:
    try:
        table = KeyedTable(path, None)
        return {key: table[key] for key in keys or table.rows}
    except (OSError, BadEntryError) as error:
        raise GrainspeechError(f"ESPnet: {error}.") from None


def _read_shapes(path: Path) -> _Sizes:
    shapes = {key: [part.strip() for part in text.split(",")] for key, text in _read_table(path).items()}
    for key, parts in shapes.items():
        if not all(part.isascii() and part.isdecimal() and len(part) < 13 for part in parts):
            raise GrainspeechError(
                f"{path}: the shape of {key!r} is {brief(','.join(parts))}, not whole numbers as in 310,80."
            )
    return _listed_shapes([list(map(int, parts)) for parts in shapes.values()])._replace(keys=list(shapes))


def _listed_shapes(given: Any) -> _Sizes:
    if isinstance(given, Mapping):
        return _listed_shapes(list(given.values()))._replace(keys=list(given))
    shapes = [list(item) if np.ndim(item) else [item] for item in given]
    lengths = [shape[0] for shape in shapes]
    widths = [math.prod(shape[1:]) for shape in shapes]
    return _Sizes(whole_numbers(lengths, "lengths"), whole_numbers(widths, "shapes"))


def _aligned(table: _Sizes, needed: list[str], order: list[str]) -> _Sizes:
    places = {key: place for place, key in enumerate(table.keys or ())}
    if missing := [key for key in needed if key not in places]:
        raise GrainspeechError(f"ESPnet: a shape file has no line for {missing[0]!r}. Each needs every item.")
    rows = [places[key] for key in order]
    return _Sizes(table.lengths[rows], table.widths[rows])
