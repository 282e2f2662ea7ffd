"""Randomness as a pure function of a key.

Only integer arithmetic is used, so no upgrade of numpy or Grain can change an order. Checkpoints depend
on these exact values, and tests pin them.
"""

import math
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

_MASK = 2**64 - 1
_ROUNDS = 8


def make_key(*parts: int | str) -> int:
    """A 64-bit key from a seed, an epoch, the name of a draw, and so on."""
    return xxhash.xxh3_64_intdigest("\0".join(map(str, parts)).encode())


def _scramble(value: Any) -> Any:
    """The SplitMix64 finaliser, on a Python int or a uint64 array."""
    value = ((value ^ (value >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    value = ((value ^ (value >> 27)) * 0x94D049BB133111EB) & _MASK
    return value ^ (value >> 31)


class Permutation:
    """A shuffle of `range(size)` that is evaluated only where it is asked for.

    It is a Feistel network over a square just larger than `size`. A value that lands outside the range
    goes through again, which the tight square makes rare.
    """

    def __init__(self, size: int, key: int) -> None:
        self._size = size
        self._side = max(4, math.isqrt(max(size - 1, 0)) + 1)  # smaller squares mix poorly
        self._keys = [make_key(key, turn) for turn in range(_ROUNDS)]

    def _network(self, value: Any) -> Any:
        left, right = divmod(value, self._side)
        for key in self._keys:
            left, right = right, (left + (_scramble(right ^ key) >> 1)) % self._side
        return left * self._side + right

    def at(self, position: int) -> int:
        return self._settle(self._network(position))

    def take(self, positions: NDArray[np.integer]) -> NDArray[np.int64]:
        values = self._network(positions.astype(np.uint64))
        while len(outside := np.flatnonzero(values >= self._size)) > 8:
            values[outside] = self._network(values[outside])
        for position in outside:  # a few are quicker one by one than as an array
            values[position] = self._settle(int(values[position]))
        return values.astype(np.int64)

    def _settle(self, value: int) -> int:
        while value >= self._size:
            value = self._network(value)
        return value
