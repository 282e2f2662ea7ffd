"""ESPnet's `SequenceIterFactory`, for a torch dataset that was never converted."""

import random
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from grainspeech.base.errors import import_extra
from grainspeech.base.keyed import make_key
from grainspeech.base.options import Count, Natural, checked
from grainspeech.batching.listing.passes import epoch_order, reshuffled


class IterFactory:
    """Makes the DataLoader of any epoch, from 1, without running the earlier ones.

    While an item is read, the global generators of Python and numpy are seeded by the seed, the epoch and the
    item, so augmentation depends on neither workers nor ranks. The arguments are ESPnet's.

    >>> [batch.tolist() for batch in gs.samplers.IterFactory([5, 6, 7], [[0, 1], [2]]).build_iter(1)]
    [[5, 6], [7]]
    """

    @checked
    def __init__(
        self,
        dataset: Any,
        batches: Iterable[Any],
        num_iters_per_epoch: Count | None = None,
        seed: int = 0,
        shuffle: bool = False,
        shuffle_within_batch: bool = False,
        num_workers: Natural = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
    ) -> None:
        self._dataset = dataset
        self._batches = list(map(list, batches))
        self._steps = num_iters_per_epoch
        self._seed = seed
        self._shuffle = shuffle
        self._moves_items = shuffle_within_batch
        self._options = {"num_workers": num_workers, "collate_fn": collate_fn, "pin_memory": pin_memory}

    def build_iter(self, epoch: int, shuffle: bool | None = None) -> Any:
        torch = import_extra("torch", "torch", "IterFactory")
        shuffle = self._shuffle if shuffle is None else shuffle
        batches = [
            self._batches[number] for number in epoch_order(len(self._batches), self._steps, self._seed, shuffle, epoch)
        ]
        if self._moves_items and shuffle:
            batches = reshuffled(batches, self._seed + epoch)
        return torch.utils.data.DataLoader(
            _Seeded(self._dataset, self._seed, epoch), batch_sampler=batches, **self._options
        )


class _Seeded:
    def __init__(self, dataset: Any, seed: int, epoch: int) -> None:
        self.dataset, self._parts = dataset, (seed, epoch)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, key: Any) -> Any:
        states = (random.getstate(), np.random.get_state())
        seed = make_key(*self._parts, str(key))
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            return self.dataset[key]
        finally:  # with no workers, these are the training loop's own generators
            random.setstate(states[0])
            np.random.set_state(states[1])
