"""Randomness as a pure function of a key.

Only integer arithmetic is used, so no upgrade of numpy or Grain can change an order. Checkpoints depend
on these exact values, and tests pin them. Functions typed `Any` take a Python int or a uint64 array.
"""

import functools
import math
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

_MASK = 2**64 - 1
_ROUNDS = 8
_STRETCH = 500  # positions worked out together; on more, numpy would let go of the GIL for each operation
_FEW = 8  # values that are quicker one by one than as an array


def make_key(*parts: int | str) -> int:
    """A 64-bit key from a seed, an epoch, the name of a draw, and so on."""
    return xxhash.xxh3_64_intdigest("\0".join(map(str, parts)).encode())


def _scramble(value: Any) -> Any:
    """The SplitMix64 finaliser."""
    value = ((value ^ (value >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    value = ((value ^ (value >> 27)) * 0x94D049BB133111EB) & _MASK
    return value ^ (value >> 31)


def subkey(key: Any, number: Any) -> Any:
    """A key for each number."""
    number = number.astype(np.uint64) if isinstance(number, np.ndarray) else number
    return _scramble((key + (((number + 1) * 0x9E3779B97F4A7C15) & _MASK)) & _MASK)


def fraction(key: Any) -> Any:
    """Uniform in [0, 1)."""
    return (key >> 11) / 2**53


def _network(value: Any, side: Any, keys: Any) -> Any:
    """A Feistel network: a permutation of `range(side * side)`."""
    left, right = divmod(value, side)
    for key in keys:
        left, right = right, (left + (_scramble(right ^ key) >> 1)) % side
    return left * side + right


class Permutation:
    """A shuffle of `range(size)` that is evaluated only where it is asked for.

    It permutes a square just larger than `size`. A value that lands outside the range goes through again,
    which the tight square makes rare.
    """

    def __init__(self, size: int, key: int) -> None:
        self._size = size
        self._side = max(4, math.isqrt(max(size - 1, 0)) + 1)  # smaller squares mix poorly
        self._keys = [subkey(key, turn) for turn in range(_ROUNDS)]

    def at(self, position: int) -> int:
        while (position := _network(position, self._side, self._keys)) >= self._size:
            pass
        return position

    def take(self, positions: NDArray[np.integer]) -> NDArray[np.int64]:
        values = _network(positions.astype(np.uint64), self._side, self._keys)
        while len(outside := np.flatnonzero(values >= self._size)) > _FEW:
            values[outside] = _network(values[outside], self._side, self._keys)
        for position in outside:
            values[position] = self.at(int(values[position]))
        return values.astype(np.int64)


@functools.lru_cache(1024)
def _stretch(size: int, key: int, number: int) -> NDArray[np.int64]:
    return Permutation(size, key).take(np.arange(number * _STRETCH, min((number + 1) * _STRETCH, size)))


def permute_near(size: int, key: int, positions: NDArray[np.int64]) -> NDArray[np.int64]:
    """`Permutation(size, key).take(positions)`, for a caller that will next ask for the positions that follow."""
    first = int(positions.min()) // _STRETCH
    last = int(positions.max()) // _STRETCH
    if last > first + 1:
        return Permutation(size, key).take(positions)
    return np.concatenate([_stretch(size, key, number) for number in range(first, last + 1)])[
        positions - first * _STRETCH
    ]


def permute_each(positions: NDArray[np.int64], sizes: NDArray[np.int64], keys: NDArray[np.uint64]) -> NDArray[np.int64]:
    """`Permutation(size, key).at(position)` for each row of three arrays."""
    sides = np.maximum(4, np.sqrt(sizes - 1).astype(np.uint64) + 1)
    round_keys = np.array([subkey(keys, turn) for turn in range(_ROUNDS)])
    values = positions.astype(np.uint64)
    outside = np.arange(len(positions))
    while len(outside) > _FEW:
        values[outside] = _network(values[outside], sides[outside], round_keys[:, outside])
        outside = outside[values[outside].astype(np.int64) >= sizes[outside]]
    for row in outside:
        values[row] = Permutation(int(sizes[row]), int(keys[row])).at(int(values[row]))
    return values.astype(np.int64)


class Draws:
    """The random numbers of one transform on one row, in the order that it asks for them."""

    def __init__(self, key: int) -> None:
        self._key, self._count = key, 0

    def _next(self) -> int:
        self._count += 1
        return subkey(self._key, self._count)

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        return low + (high - low) * fraction(self._next())

    def below(self, count: int) -> int:
        return self._next() % count

    def generator(self) -> np.random.Generator:
        """For whole arrays. numpy keeps the right to change what its distributions give for a seed."""
        return np.random.Generator(np.random.PCG64(self._next()))


class _Seed(np.random.bit_generator.ISpawnableSeedSequence):
    """Words that are mixed already. Mixing them again, as numpy would, takes most of a generator's making."""

    def __init__(self, words: NDArray[np.uint64]) -> None:
        self._words = words
        self._children: np.random.SeedSequence | None = None

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> NDArray[Any]:
        return self._words.view(dtype)[:n_words]

    def spawn(self, n_children: int) -> list[Any]:
        self._children = self._children or np.random.SeedSequence(self._words.tolist())
        return self._children.spawn(n_children)


def generators(keys: NDArray[np.uint64]) -> list[np.random.Generator]:
    words = np.stack([subkey(keys, number) for number in range(4)], axis=1)
    return [np.random.Generator(np.random.PCG64(_Seed(row))) for row in words]  # type: ignore[arg-type]
