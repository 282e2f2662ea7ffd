"""`Lister`, which lists a sampler's batches, and the helpers that samplers share."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from grainspeech.base.errors import GrainspeechError, brief
from grainspeech.batching.base import Indices

Lists = list[Indices]  # step after step, a batch for each rank; an empty one means that the rank has none


class Lister(NamedTuple):
    """A sampler that has been given its lengths, seed and ranks, and so can list the batches of any epoch."""

    examples: int
    ranks: int
    epoch: Callable[[int], Lists]  # lists the batches of an epoch
    # From each example's length: pairs of a batch's longest length and its most rows, which cover every epoch.
    bounds: Callable[[Indices], tuple[Indices, Indices]]
    is_regular: bool  # whether every epoch has as many steps
    fills_by_repeating: bool = False  # so an example's later turns in an epoch are not valid
    checksum: str = ""
    dropped: Callable[[int], Indices] | None = None  # in an epoch; by default, whatever it does not list
    keys: Sequence[str] | None = None  # what a torch dataset knows the examples by, if not their positions

    def dropped_in(self, epoch: int) -> Indices:
        """Returns the examples that an epoch leaves out."""
        return self.dropped(epoch) if self.dropped else unlisted(self.epoch(epoch), self.examples)


def joined(lists: Lists) -> Indices:
    """Concatenates batches. With none, it gives an empty array of indices."""
    return np.concatenate([np.zeros(0, np.int64), *lists])


def unlisted(lists: Lists, examples: int) -> Indices:
    """Returns the examples that are in none of the batches."""
    return np.flatnonzero(np.bincount(joined(lists), minlength=examples) == 0)


def checksum_of(*arrays: Any) -> str:
    """Hashes some arrays of whole numbers, for a fingerprint."""
    digest = xxhash.xxh3_64()
    for values in arrays:
        digest.update(np.append(np.asarray(values, np.int64), -1).tobytes())
    return digest.hexdigest()


def whole_numbers(values: Any, what: str) -> Indices:
    """Returns a user's list as int64, after checking it. `what` names it in the error."""
    try:
        numbers = np.asarray(values if hasattr(values, "__len__") else list(values))
    except (TypeError, ValueError):
        numbers = np.array(None)
    is_numeric = numbers.ndim == 1 and numbers.dtype.kind in "iuf"
    if not is_numeric or not (np.isfinite(numbers) & (numbers >= 0)).all() or (numbers % 1).any():
        raise GrainspeechError(f"{what} must be a list of whole numbers, none negative, and is {brief(values)}.")
    return numbers.astype(np.int64)


class TorchShuffler:
    """A generator that gives the orders of `torch.randperm` on a CPU, without torch."""

    def __init__(self, seed: int) -> None:
        # The legacy generator is frozen, and seeds its Mersenne Twister as torch does.
        self._draw = functools.partial(np.random.RandomState(seed % 2**32).randint, 0, 2**32, dtype=np.uint32)

    def permutation(self, size: int) -> Indices:
        order = list(range(size))
        places = np.arange(max(size - 1, 0))
        swaps = places + self._draw(size=len(places)) % (size - places)  # Fisher-Yates: each with itself or a later one
        for place, other in enumerate(swaps.tolist()):
            order[place], order[other] = order[other], order[place]
        return np.array(order, np.int64)
