"""Checks the rows that a field gives against its spec, and pads them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.fields.casting import cast
from grainspeech.fields.specs import Spec


def checked_row(name: str, row: Any, spec: Spec) -> NDArray[Any]:
    """One row as an array of the spec's type. It is an error if it has another shape."""
    values = cast(row, spec.dtype)
    if spec.axis is not None and values.shape == (0,):  # an empty list says nothing of the other axes
        return values.reshape(spec.row_shape(0))
    has_axes = values.ndim == len(spec.shape)
    if not has_axes or values.shape != spec.row_shape(values.shape[spec.axis] if spec.axis is not None else 0):
        raise ValueError(f"{name!r} has shape {values.shape}, and should have {spec.shape}")
    return values


def stacked(name: str, rows: Sequence[Any], spec: Spec) -> NDArray[Any]:
    """Rows of one shape as one array."""
    try:
        return np.asarray(rows)
    except ValueError:  # the rows differ in shape, and this says how
        return np.stack([checked_row(name, row, spec) for row in rows])


def padded(name: str, rows: Sequence[NDArray[Any]], spec: Spec, width: int) -> NDArray[Any]:
    """Rows as one array, each padded to `width` along the spec's None axis."""
    batch = np.full((len(rows), *spec.row_shape(width)), spec.pad_value, spec.dtype)
    for target, values in zip(batch, rows, strict=True):
        if (length := values.shape[spec.axis or 0]) > width:
            raise ValueError(
                f"{name!r} has length {length}, and room for {width}. Nothing is truncated: raise max_length"
            )
        target.swapaxes(0, spec.axis or 0)[:length] = values.swapaxes(0, spec.axis or 0)
    return batch
