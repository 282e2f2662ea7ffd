"""Random numbers from a seed for each row, by a hash in int32, so that every library and mesh draws the same."""

import math
from typing import Any

from grainspeech.base.errors import GrainspeechError
from grainspeech.features.ops import Array, Ops, shape_of


def row_seeds(ops: Ops, seeds: Any, rows: int, user: str) -> Array:
    if seeds is None or shape_of(seeds) != (rows,):
        raise GrainspeechError(
            f"{user} draws at random, so its third argument must be a seed or a JAX key for each of the {rows} rows. "
            "The field gs.Seeds() puts them in the batch."
        )
    return ops.seeds(seeds)


def _scramble(value: Array) -> Array:
    """MurmurHash3's finaliser. The masks make the shifts logical."""
    value = (value ^ ((value >> 16) & 0xFFFF)) * (0x85EBCA6B - 2**32)
    value = (value ^ ((value >> 13) & 0x7FFFF)) * (0xC2B2AE35 - 2**32)
    return value ^ ((value >> 16) & 0xFFFF)


def _bits(ops: Ops, seeds: Array, draw: int, count: int, first: int = 0) -> Array:
    """(rows, count) of 24 bits each. A value does not depend on `count`."""
    key = _scramble(_scramble(seeds) + draw)[:, None]
    return (_scramble(_scramble(ops.arange(count) + (key + first)) ^ key) >> 8) & 0xFFFFFF


def below(ops: Ops, seeds: Array, draw: int, count: int, limit: Array) -> Array:
    """Whole numbers from 0 up to `limit`, or 0 where that is not positive."""
    return _bits(ops, seeds, draw, count) % ops.xp.clip(ops.cast(limit, "int32"), 1, None)


def uniform(ops: Ops, seeds: Array, draw: int, count: int, first: int = 0) -> Array:
    return ops.cast(_bits(ops, seeds, draw, count, first), "float32") * 2.0**-24


def normal(ops: Ops, seeds: Array, count: int, first: int = 0) -> Array:
    """The values from place `first` on."""
    radius = ops.xp.sqrt(-2 * ops.xp.log(1 - uniform(ops, seeds, -1, count, first)))
    return radius * ops.xp.cos(2 * math.pi * uniform(ops, seeds, -2, count, first))
