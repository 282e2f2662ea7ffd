"""Changes an array's type only if its values survive."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class CastError(ValueError):
    """A value would change in the type that it is to have."""


def cast(values: Any, dtype: np.dtype[Any], can_round: bool = True) -> NDArray[Any]:
    """Floats may be rounded to floats, unless `can_round` is off.

    Raises `CastError` for anything else that would change.
    """
    values = np.asarray(values)
    if values.dtype == dtype:
        return values
    if values.dtype.kind not in "biufc":
        raise CastError(f"it gave {values.dtype} values such as {values.ravel()[:1].tolist()}, and not numbers")
    with np.errstate(invalid="ignore", over="ignore"):
        result = values.astype(dtype)
    if can_round and dtype.kind in "fc" and values.dtype.kind in "fc":
        is_changed = np.isfinite(values) & ~np.isfinite(result)
    else:
        is_changed = result != values
        if not can_round:
            is_changed &= ~np.isnan(values)
    if is_changed.any():
        raise CastError(f"it gave {values[is_changed].ravel()[0]}, which {dtype} cannot hold")
    return result
