"""The types that say how large the arrays of a batch are."""

from typing import Any, NamedTuple

import numpy as np


class ArrayType(NamedTuple):
    """The shape and the dtype of an array."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class ShapeLimits(NamedTuple):
    """The largest examples that a batch of one static shape can get, and so must have room for."""

    length_classes: int  # they are of this many length classes, counted from the shortest
    tokens: int | None = None  # they have at most this many tokens, if the plan sees to that
    budgeted: tuple[str, int] | None = None  # an array that the plan goes by, and its most steps
    seconds: float = 0  # that the arrays which span their examples have room for, even if no example is that long
