"""ESPnet's epochs over a fixed list of batches. They count from 1 there, and here."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.options import Count
from grainspeech.batching.base import Indices, ceil_div
from grainspeech.batching.listing.base import Listing
from grainspeech.batching.listing.lister import Lister, Lists, checksum_of, joined, unlisted

T = TypeVar("T")


def _shuffled(count: int, seed: int) -> Indices:
    return np.random.RandomState(seed % 2**32).permutation(count)  # the legacy generator is frozen


def epoch_order(count: int, steps: int | None, seed: int, shuffle: bool, epoch: int) -> list[int]:
    """Returns the numbers of an epoch's batches: one pass, or a window of `steps` on the endless run of passes."""
    if steps and (epoch < 1 or not count):
        raise GrainspeechError(f"num_iters_per_epoch needs some batches and an epoch from 1; got {count} and {epoch}.")
    if not count:
        return []
    if steps:
        start, stop = steps * (epoch - 1), steps * epoch
    else:
        start, stop = count * epoch, count * (epoch + 1)
    passes = range(start // count, ceil_div(stop, count))
    orders = [_shuffled(count, seed + number) if shuffle else np.arange(count) for number in passes]
    return joined(orders)[start % count :][: stop - start].tolist()


def reshuffled(batches: Sequence[Sequence[T]], seed: int) -> list[list[T]]:
    """Shuffles all the items and cuts them to the size of the first batch, as `shuffle_within_batch` does."""
    items = list(itertools.chain.from_iterable(batches))
    items = [items[place] for place in _shuffled(len(items), seed)]
    if not items:
        return []
    size = len(batches[0])
    return [items[start : start + size] for start in range(0, len(items), size)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class FixedList(Listing):
    """The base of samplers that make their batches once, and go through them as ESPnet does.

    Of n ranks, each takes every nth row of each batch. Our epoch 0 is ESPnet's first.
    """

    num_iters_per_epoch: Count | None = None
    shuffle_within_batch: bool = False

    def _lister(self, batches: Lists, examples: int, seed: int, shuffle: bool, ranks: int) -> Lister:
        """Makes the lister that goes through these batches."""
        if (fewest := min(map(len, batches), default=ranks)) < ranks:
            raise GrainspeechError(f"{self.describe()} has a batch of {fewest} rows, too few for {ranks} ranks.")
        moves_items = self.shuffle_within_batch and shuffle
        sizes = list(map(len, batches))
        return Lister(
            examples,
            ranks,
            functools.partial(self._epoch, batches, seed, shuffle, ranks),
            functools.partial(_bounds, batches, ranks, moves_items),
            is_regular=not moves_items or len(set(sizes)) == 1,
            checksum=checksum_of(joined(batches), sizes),
            dropped=functools.partial(_same_every_epoch, unlisted(batches, examples)),
        )

    def _epoch(self, batches: Lists, seed: int, shuffle: bool, ranks: int, epoch: int) -> Lists:
        """Lists each rank's share of each of an epoch's batches."""
        order = epoch_order(len(batches), self.num_iters_per_epoch, seed, shuffle, epoch + 1)
        shares = [[batches[number][rank::ranks] for number in order] for rank in range(ranks)]
        if self.shuffle_within_batch and shuffle:
            shares = [
                list(map(np.array, reshuffled([batch.tolist() for batch in share], seed + epoch + 1)))
                for share in shares
            ]
        return [batch for step in itertools.zip_longest(*shares, fillvalue=joined([])) for batch in step]


def _same_every_epoch(dropped: Indices, epoch: int) -> Indices:
    """Serves as `Lister.dropped`. Unlike a lambda, it can be pickled."""
    return dropped


def _bounds(batches: Lists, ranks: int, moves_items: bool, lengths: Indices) -> tuple[Indices, Indices]:
    """Serves as `Lister.bounds`. If items move between batches, any example may be in a batch of the most rows."""
    rows = np.array([ceil_div(len(batch), ranks) for batch in batches])
    if moves_items:
        return lengths[joined(batches)], np.full(len(joined(batches)), rows.max())
    return np.array([lengths[batch].max() for batch in batches]), rows
