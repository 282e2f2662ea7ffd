"""The two uses of a sampler: as a `Loader`'s batching, and as a torch batch sampler."""

import abc
import dataclasses
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.options import Count, Natural, checked
from grainspeech.batching.base import Batching, Facts, Plan, PlanInput
from grainspeech.batching.listing.list_plan import ListPlan
from grainspeech.batching.listing.lister import Lister, Lists


@dataclasses.dataclass(frozen=True, kw_only=True)
class Listing(Batching):
    """The base of samplers, which are batchings that list all the batches of an epoch at once.

    Here a rank is a process of a distributed run, as in torch, and not a place in the order by length.
    """

    shapes: Count | None = None
    world_size: Count | None = None

    @abc.abstractmethod
    def _from_corpus(self, examples: PlanInput, facts: Facts, seed: int, shuffle: bool, ranks: int) -> Lister:
        """Makes the lister for a `Loader`'s corpus."""

    @abc.abstractmethod
    def _from_lengths(self, lengths: tuple[Any, ...], seed: int, shuffle: bool, ranks: int) -> Lister:
        """Makes the lister for the lengths that `batch_sampler` was given."""

    def plan(self, examples: PlanInput, seed: int, shuffle: bool) -> Plan:
        assert examples.facts
        lister = self._from_corpus(examples, examples.facts, seed, shuffle, self.world_size or 1)
        plan = ListPlan(examples, lister, self.shapes, self.describe())
        if len(plan.dropped):
            warnings.warn(
                f"{self.describe()} leaves out {len(plan.dropped):,} of {len(examples):,} examples, such as "
                f"{examples.id_of(int(plan.dropped[0]))!r}. Loader.dropped lists them.",
                stacklevel=1,
            )
        return plan

    @checked
    def batch_sampler(
        self, *lengths: Any, rank: Natural | None = None, seed: int = 0, shuffle: bool = True, start_step: Natural = 0
    ) -> "BatchSampler":
        """For `torch.utils.data.DataLoader(dataset, batch_sampler=...)`, with no corpus.

        Args:
          lengths: Of the dataset's items; the sampler says which it takes.
          rank: This and `world_size` come from `torch.distributed` if they are left out.
          seed: 0 gives the batches of a peer that has no seed.
          shuffle: Whether each epoch has a new order.
          start_step: Batches to skip in the first epoch that is iterated.
        """
        distributed = sys.modules.get("torch.distributed")
        group = distributed if distributed and distributed.is_available() and distributed.is_initialized() else None
        ranks = self.world_size or (group.get_world_size() if group else 1)
        if rank is None and ranks == 1:
            rank = 0
        elif rank is None and group:
            rank = group.get_rank()
        if rank is None or rank >= ranks:
            raise GrainspeechError(
                f"{self.describe()}: rank is {rank}; with {ranks} ranks, pass one from 0 to {ranks - 1}."
            )
        sampler = BatchSampler(self._from_lengths(lengths, seed, shuffle, ranks), rank, start_step)
        if dropped := sampler.dropped:
            warnings.warn(f"{self.describe()} leaves out {len(dropped):,} items, which `dropped` lists.", stacklevel=1)
        return sampler


class BatchSampler:
    """One rank's batches of the epoch given to `set_epoch`, from 0. Every rank has as many."""

    def __init__(self, lister: Lister, rank: int, start_step: int) -> None:
        self._lister = lister
        self._rank = rank
        self._start = start_step
        self._epoch = 0
        self._has_begun = False
        self._lists: Lists | None = None

    def set_epoch(self, epoch: int) -> None:
        if epoch < 0:
            raise GrainspeechError(f"There is no epoch {epoch}; they count from 0.")
        if epoch != self._epoch:
            self._epoch = int(epoch)
            self._lists = None
            if self._has_begun:  # `start_step` is only for the first epoch that is iterated
                self._start = 0

    def _rank_batches(self) -> Lists:
        """Returns this rank's batches of the current epoch."""
        if self._lists is None:
            lists = self._lister.epoch(self._epoch)
            # A rank that has run out repeats a batch, or the others would wait for it for ever.
            self._lists = [batch if len(batch) else lists[0] for batch in lists[self._rank :: self._lister.ranks]]
        return self._lists

    def _dataset_keys(self, indices: Any) -> list[Any]:
        """Returns what the dataset knows these examples by: their ids, or else their positions."""
        keys = self._lister.keys
        return indices.tolist() if keys is None else [keys[index] for index in indices]

    @property
    def dropped(self) -> list[Any]:
        """The items that the sampler's rules leave out of this epoch, on all ranks."""
        return self._dataset_keys(self._lister.dropped_in(self._epoch))

    def __len__(self) -> int:
        return max(len(self._rank_batches()) - self._start, 0)

    def __iter__(self) -> Iterator[list[Any]]:
        self._has_begun = True
        batches = self._rank_batches()
        return map(self._dataset_keys, batches[self._start :])
