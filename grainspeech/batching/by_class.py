"""Batches drawn class by class. They repeat rare classes, so an epoch is a number of steps, not a cover."""

import dataclasses
from typing import Annotated

import numpy as np
import pydantic

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.keyed import Permutation, make_key, permute_each, subkey
from grainspeech.base.options import Count, Name
from grainspeech.batching.base import Batching, Indices, Plan, PlanInput, PlannedBatch, Shape, ceil_div, plain_rows

Columns = Name | Annotated[tuple[Name, ...], pydantic.Field(min_length=1)]


@dataclasses.dataclass(frozen=True)
class Balanced(Batching):
    """Every class equally often. A class goes through all its examples before it repeats one.

    Args:
      size: Rows in one global batch.
      by: The column that holds the class, or several whose values together are one.

    >>> batch = gs.Loader(corpus, gs.Balanced(6, by="label"), [gs.Label()]).batches[0]
    >>> sorted(batch["label"].tolist())
    [0, 0, 1, 1, 2, 2]
    """

    size: Count
    by: Columns = "label"

    def columns(self) -> tuple[str, ...]:
        return (self.by,) if isinstance(self.by, str) else self.by

    def plan(self, examples: PlanInput, seed: int, shuffle: bool) -> Plan:
        return _BalancedPlan(self, examples, self.size, seed, shuffle)


@dataclasses.dataclass(frozen=True)
class Groups(Batching):
    """P distinct speakers by K utterances, speaker after speaker. One with fewer than K repeats some.

    Args:
      groups: P, in one global batch.
      size: K.
      by: The column that holds the speaker, or several whose values together are one.

    >>> speakers = gs.Loader(corpus, gs.Groups(groups=4, size=3), [gs.Label("speaker")]).batches[0]["speaker"]
    >>> len(set(speakers.tolist())), len(speakers)
    (4, 12)
    """

    groups: Count
    size: Count
    by: Columns = "speaker"

    def columns(self) -> tuple[str, ...]:
        return (self.by,) if isinstance(self.by, str) else self.by

    def plan(self, examples: PlanInput, seed: int, shuffle: bool) -> Plan:
        return _GroupPlan(self, examples, seed, shuffle)


class _ClassPlan(Plan):
    """The base of plans that choose a class for each row, and then an example of that class."""

    is_a_cover = False

    def __init__(self, batching: Balanced | Groups, examples: PlanInput, rows: int, seed: int, shuffle: bool) -> None:
        if not shuffle:
            raise GrainspeechError(
                f"{batching.describe()} draws at random, so it needs shuffle=True. To evaluate, use Fixed."
            )
        first, *others = batching.columns()
        classes = examples.classes(first)
        for column in others:
            more = examples.classes(column)
            pairs = classes.astype(np.int64) * (int(more.max()) + 1) + more
            classes = np.unique(pairs, return_inverse=True)[1].astype(np.int32)
        self._members = np.argsort(classes, kind="stable").astype(np.int32)  # the examples, class after class
        self._sizes = np.bincount(classes)
        self._firsts = np.cumsum(self._sizes) - self._sizes
        self._seed = seed
        self._shape = Shape(rows, int(examples.lengths[-1]))
        self.steps_by_shape = {self._shape: ceil_div(len(examples), rows)}

    def examples_in_epoch(self, examples: int) -> int:
        return self.steps * self._shape.rows

    def _batch_of(self, step: int, classes: Indices, passes: Indices, places: Indices) -> PlannedBatch:
        """Makes a batch from each row's class, its pass over that class, and its place in the order of that pass."""
        keys = subkey(subkey(make_key(self._seed, "members"), classes), passes)
        members = self._members[self._firsts[classes] + permute_each(places, self._sizes[classes], keys)]
        draws = step * len(classes) + np.arange(len(classes))
        return PlannedBatch.listing(self._shape, plain_rows(members.astype(np.int64), draws))


class _BalancedPlan(_ClassPlan):
    """The plan of `Balanced`."""

    def batch(self, epoch: int, step: int) -> PlannedBatch:
        """The rows of all batches form rounds, each of which has every class once."""
        count = len(self._sizes)
        rows = self._shape.rows
        first_row = (epoch * self.steps + step) * rows
        rounds, places = np.divmod(first_row + np.arange(rows), count)
        classes = permute_each(places, np.full(rows, count), subkey(make_key(self._seed, "classes"), rounds))
        passes, places_in_class = np.divmod(rounds, self._sizes[classes])
        return self._batch_of(step, classes, passes, places_in_class)


class _GroupPlan(_ClassPlan):
    """The plan of `Groups`."""

    def __init__(self, batching: Groups, examples: PlanInput, seed: int, shuffle: bool) -> None:
        super().__init__(batching, examples, batching.groups * batching.size, seed, shuffle)
        self._groups, self._size = batching.groups, batching.size
        if self._groups > len(self._sizes):
            raise GrainspeechError(
                f"{batching.describe()} needs more than the {len(self._sizes)} values of {batching.by!r}."
            )

    def batch(self, epoch: int, step: int) -> PlannedBatch:
        """Each round deals the shuffled classes into batches; the few left over sit that round out."""
        steps_per_round = len(self._sizes) // self._groups
        round_, place = divmod(epoch * self.steps + step, steps_per_round)
        order = Permutation(len(self._sizes), make_key(self._seed, "classes", round_))
        classes = np.repeat(order.take(place * self._groups + np.arange(self._groups)), self._size)
        sizes = self._sizes[classes]
        rounds_per_pass = np.maximum(sizes // self._size, 1)
        passes, turns = np.divmod(round_, rounds_per_pass)
        within_group = np.arange(len(classes)) % self._size
        places_in_class = (turns * self._size + within_group) % sizes  # a small class wraps around
        return self._batch_of(step, classes, passes, places_in_class)
