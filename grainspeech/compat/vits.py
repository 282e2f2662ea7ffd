"""The `DistributedBucketSampler` of VITS and its descendants."""

import dataclasses
import functools
from typing import Annotated, Any

import numpy as np
import pydantic

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.options import Count, Natural
from grainspeech.batching.base import Facts, Indices, PlanInput
from grainspeech.batching.listing.base import Listing
from grainspeech.batching.listing.lister import Lister, Lists, TorchShuffler, checksum_of, joined, whole_numbers


@dataclasses.dataclass(frozen=True)
class VITS(Listing):
    """Full batches within buckets, which repeat their examples to fill. `batch_sampler` takes one list of lengths.

    Args:
      batch_size: Rows for one rank.
      boundaries: Ascending. A bucket has the lengths above one and up to the next; the others are left out.
      hop: A corpus's lengths are its stored samples divided by this.
      header_bytes: VITS takes lengths from file sizes. 44 counts a plain WAV header as it does.
      world_size: The ranks that each take every so manyth example. Without it, a loader's hosts share the rows.
      shapes: Round batches up to at most this many static shapes.

    >>> len(gs.samplers.VITS(2, [0, 50, 100]).batch_sampler([10, 20, 60, 70]))
    2
    """

    batch_size: Count
    boundaries: Annotated[tuple[Natural, ...], pydantic.Field(min_length=2)]
    _: dataclasses.KW_ONLY
    hop: Count = 256
    header_bytes: Natural = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if list(self.boundaries) != sorted(set(self.boundaries)):
            raise GrainspeechError(f"{self.describe()}: boundaries must ascend.")

    def _from_corpus(self, examples: PlanInput, facts: Facts, seed: int, shuffle: bool, ranks: int) -> Lister:
        return self._from_lengths(((facts.samples() + self.header_bytes // 2) // self.hop,), seed, shuffle, ranks)

    def _from_lengths(self, lengths: tuple[Any, ...], seed: int, shuffle: bool, ranks: int) -> Lister:
        if len(lengths) != 1:
            raise GrainspeechError(f"{self.describe()} takes one list of lengths.")
        numbers = np.searchsorted(self.boundaries, whole_numbers(lengths[0], "lengths"))
        buckets = [np.flatnonzero(numbers == number) for number in range(1, len(self.boundaries))]
        epoch = functools.partial(self._epoch, buckets, seed, shuffle, ranks)
        bounds = functools.partial(self._bounds, joined(buckets))
        return Lister(len(numbers), ranks, epoch, bounds, True, True, checksum_of(numbers))

    def _bounds(self, kept: Indices, lengths: Indices) -> tuple[Indices, Indices]:
        return lengths[kept], np.full(len(kept), self.batch_size)

    def _epoch(self, buckets: Lists, seed: int, shuffle: bool, ranks: int, epoch: int) -> Lists:
        shuffler = TorchShuffler(seed + epoch)
        rows = ranks * self.batch_size
        orders = [bucket[shuffler.permutation(len(bucket))] if shuffle else bucket for bucket in buckets]
        steps = joined([np.resize(order, -(-len(order) // rows) * rows) for order in orders]).reshape(
            -1, self.batch_size, ranks
        )
        steps = steps[shuffler.permutation(len(steps))] if shuffle else steps
        return list(steps.swapaxes(1, 2).reshape(-1, self.batch_size))
