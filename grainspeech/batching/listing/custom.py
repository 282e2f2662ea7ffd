"""A user's own batches, as a list or as a class."""

import abc
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NoReturn

import numpy as np

from grainspeech.base.errors import GrainspeechError
from grainspeech.batching.base import Facts, Indices, MixInput, PlanInput
from grainspeech.batching.listing.base import Listing
from grainspeech.batching.listing.lister import Lister, Lists, checksum_of, joined, whole_numbers
from grainspeech.batching.listing.passes import FixedList


def _checked_batches(batches: Iterable[Any], examples: int, user: str) -> Lists:
    """Returns the batches as arrays, after checking that none is empty or has an index past the examples."""
    listed = [whole_numbers(batch, f"{user}: batch {number}") for number, batch in enumerate(batches)]
    for number, batch in enumerate(listed):
        if not len(batch) or batch.max() >= examples:
            cause = f"has index {batch.max()}, and there are {examples:,} examples" if len(batch) else "is empty"
            raise GrainspeechError(f"{user}: batch {number} {cause}.")
    return listed


@dataclasses.dataclass(frozen=True)
class Listed(FixedList):
    """These batches, each a list of indices or ids. Shuffling changes their order, as ESPnet would.

    It takes `num_iters_per_epoch`, `shuffle_within_batch`, `world_size` and `shapes` as `ESPnet` does, and
    `batch_sampler` takes no lengths.

    >>> gs.Loader(corpus[:2], gs.samplers.Listed([["clip1", "clip0"]])).batches[0]["index"].tolist()
    [1, 0]
    """

    batches: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            object.__setattr__(self, "batches", tuple(tuple(np.asarray(batch).tolist()) for batch in self.batches))
        except (TypeError, ValueError):
            raise GrainspeechError("Listed takes a list of batches, each a list of indices or of ids.") from None

    def plan_mix(self, examples: PlanInput, mix: MixInput, seed: int) -> NoReturn:
        raise GrainspeechError(
            "Listed names its own batches, so it cannot follow the weights of a Mix. Use gs.Corpus([mix])."
        )

    def _with_indices(self, keys: Sequence[Any]) -> list[list[Any]]:
        """Returns the batches with each id replaced by its position in `keys`."""
        positions = {key: index for index, key in enumerate(keys)}
        try:
            return [[positions[item] if isinstance(item, str) else item for item in batch] for batch in self.batches]
        except KeyError as error:
            raise GrainspeechError(f"Listed: the corpus has no example {error}.") from None

    def _ids(self) -> list[str]:
        """Returns the distinct ids that the batches name, in order of first use."""
        return list(dict.fromkeys(item for batch in self.batches for item in batch if isinstance(item, str)))

    def _from_corpus(self, examples: PlanInput, facts: Facts, seed: int, shuffle: bool, ranks: int) -> Lister:
        batches = self._with_indices(facts.column("id") or ()) if self._ids() else self.batches
        return self._lister(_checked_batches(batches, len(examples), "Listed"), len(examples), seed, shuffle, ranks)

    def _from_lengths(self, lengths: tuple[Any, ...], seed: int, shuffle: bool, ranks: int) -> Lister:
        batches = _checked_batches(self._with_indices(self._ids()), 2**63 - 1, "Listed")
        count = int(joined(batches).max(initial=-1)) + 1
        return self._lister(batches, count, seed, shuffle, ranks)._replace(
            keys=self._ids() or None, dropped=lambda epoch: joined([])
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sampler(Listing):
    """The base of your own batching: a frozen dataclass that defines `batches`.

    Its fields go into a checkpoint's fingerprint. It inherits `shapes`, `world_size` (rank r takes batch r of every
    so many) and `batch_sampler`, which takes one list of lengths.

    >>> @dataclasses.dataclass(frozen=True)
    ... class ShortestFirst(gs.samplers.Sampler):
    ...     def batches(self, lengths, epoch, seed, shuffle):
    ...         return np.array_split(np.argsort(lengths), 4)
    >>> len(gs.Loader(corpus, ShortestFirst()))
    4
    """

    equal_epochs: ClassVar[bool] = False  # whether every epoch has as many batches, which spares counting them

    @abc.abstractmethod
    def batches(self, lengths: Indices, epoch: int, seed: int, shuffle: bool) -> Iterable[Sequence[int]]:
        """An epoch's batches of indices, from each example's length in samples. It must be a pure function."""

    def most_rows(self, lengths: Indices) -> Any:
        """For `shapes`: for each example, the most rows of a batch in which it is the longest.

        By default, the most of any batch in the first epoch; a larger one is then an error.
        """
        return None

    def _from_corpus(self, examples: PlanInput, facts: Facts, seed: int, shuffle: bool, ranks: int) -> Lister:
        return self._from_lengths((examples.each_length(),), seed, shuffle, ranks)

    def _from_lengths(self, lengths: tuple[Any, ...], seed: int, shuffle: bool, ranks: int) -> Lister:
        if len(lengths) != 1:
            raise GrainspeechError(f"{self.describe()} takes one list of lengths.")
        given = whole_numbers(lengths[0], "lengths")
        given.flags.writeable = False
        epoch = functools.partial(self._epoch, given, seed, shuffle, ranks)
        first = epoch(0)
        sizes = list(map(len, first))
        bounds = functools.partial(self._bounds, max(sizes, default=1), ranks)
        return Lister(len(given), ranks, epoch, bounds, self.equal_epochs, checksum=checksum_of(joined(first), sizes))

    def _bounds(self, default: int, ranks: int, lengths: Indices) -> tuple[Indices, Indices]:
        """Serves as `Lister.bounds`, from `most_rows` or else `default`."""
        given = self.most_rows(lengths)
        rows = np.broadcast_to(default if given is None else given, lengths.shape).astype(np.int64)
        return lengths, rows if ranks == 1 else np.full_like(rows, rows.max())

    def _epoch(self, lengths: Indices, seed: int, shuffle: bool, ranks: int, epoch: int) -> Lists:
        """Lists an epoch's batches, with empty ones added so that every rank has as many."""
        batches = _checked_batches(self.batches(lengths, epoch, seed, shuffle), len(lengths), self.describe())
        idle_ranks = -len(batches) % ranks  # in the last step
        return batches + [joined([])] * idle_ranks
