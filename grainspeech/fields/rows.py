"""`Rows`: the examples of one batch that this host needs, as a field sees them."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.keyed import fraction, generators, make_key, subkey
from grainspeech.clock.timeline import Timeline
from grainspeech.corpus.example import ExampleList
from grainspeech.corpus.views.example_map import Draw
from grainspeech.corpus.views.view import View
from grainspeech.store.stores import Indices


class Timed(NamedTuple):
    """A padded array, with its place on the example's clock. That is worked out only if something refers to it."""

    values: NDArray[Any]
    timeline: Callable[[], Timeline]


class BatchInProgress(Protocol):
    """The batch that is being made."""

    seed: int
    epoch: int
    raise_if_cancelled: Callable[[], None]

    def static_width(self, name: str) -> int | None: ...
    def width(self, name: str, lengths: Any) -> int: ...
    def array(self, name: str) -> NDArray[Any]: ...
    def timeline(self, name: str) -> Timeline: ...


class Rows(ExampleList):
    """What `Field.load` is given, filler rows included. Iterating gives each example as `Computed` gets it.

    Attributes:
      indices: Of the examples in the loader's view.
      epoch: From 0.

    >>> class Dice(gs.Field):
    ...     def specs(self, examples):
    ...         return {"dice": gs.Spec((), "int32")}
    ...     def load(self, rows):
    ...         return {"dice": [rng.integers(1, 7) for rng in rows.generators("dice")]}
    >>> set(gs.Loader(corpus, gs.Fixed(40), [Dice()]).batches[0]["dice"].tolist())
    {1, 2, 3, 4, 5, 6}
    """

    draw: Draw

    def __init__(self, view: View, indices: Indices, draw: Draw, positions: Indices, assembly: BatchInProgress) -> None:
        """`positions` are the rows' places in the arrays that the user gets."""
        super().__init__(view, indices, draw)
        self.positions, self.epoch, self._assembly = positions, assembly.epoch, assembly
        self.raise_if_cancelled = assembly.raise_if_cancelled

    def column(self, name: str) -> list[Any]:
        """Each row's `example[name]`."""
        return [example[name] for example in self]

    def partner(self, name: str) -> "Rows":
        """Each row's partner."""
        partners = self.partner_list(name)
        assert partners.draw
        return Rows(partners.view, partners.indices, partners.draw, self.positions, self._assembly)

    def only(self, places: Indices) -> "Rows":
        return Rows(self.view, self.indices[places], self.draw.at(places), self.positions[places], self._assembly)

    def keys(self, purpose: str, name: str) -> NDArray[np.uint64]:
        return subkey(make_key(self._assembly.seed, self.epoch, purpose, name), self.draw.numbers)

    def seeds(self, name: str) -> NDArray[np.int32]:
        return (self.keys("seeds", name) >> 33).astype(np.int32)

    def generators(self, name: str) -> list[np.random.Generator]:
        """One for each row, which depends on the seed, the epoch, the example and `name` alone."""
        return generators(self.keys("generators", name))

    def below(self, name: str, counts: Indices) -> Indices:
        """For each row, a whole number from 0 up to its count, keyed likewise. No upgrade of numpy can change it."""
        return (fraction(self.keys("crop", name)) * np.maximum(counts, 1)).astype(np.int64)

    def output(self, name: str) -> NDArray[Any]:
        """Another field's array of this batch. It is not to be changed."""
        return self._assembly.array(name)

    def width(self, name: str, lengths: Any = None) -> int:
        """What the None axis of an array is padded to, if its rows have these lengths."""
        return self._assembly.width(name, lengths)

    def static_width(self, name: str) -> int | None:
        """The steps that the batch's shape gives an array, or None if its padding can end at its longest row."""
        return self._assembly.static_width(name)

    def timeline(self, name: str) -> Timeline:
        return self._assembly.timeline(name)
