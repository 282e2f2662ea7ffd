"""Turns a batch with a row for each example into one in which examples share rows."""

import math
import warnings
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from grainspeech.batching.base import Indices, Shape
from grainspeech.errors import GrainspeechError
from grainspeech.fields.base import Batch, Series, Spec, spec
from grainspeech.fields.buffers import BufferPool


def _width(sizes: Indices, planned: Indices, shape: Shape) -> int:
    """Each segment may round up by a frame or so."""
    ratio = sizes[-1] / planned[-1]
    excess = max(float((sizes - planned * ratio).max()), 0)
    return math.floor(shape.length * ratio + shape.segments * excess + 1e-6)


class Packer:
    def __init__(
        self, series: Mapping[str, Series], fills: Mapping[str, float], planned: Indices, shape: Shape
    ) -> None:
        self._fills = fills
        self._series, self._segments, self._widths, self._pool = series, shape.segments, {}, BufferPool()
        for name, own in series.items():
            if not own.can_pack:
                raise GrainspeechError(
                    f"{name!r} cannot be packed: it must stand alone, and be padded only on the right."
                )
            self._widths[name] = width = _width(own.sizes, planned, shape)
            if own.filled is not None and width > 2 * (used := _width(own.filled, planned, shape)):
                warnings.warn(
                    f"A packed row of {name!r} is {width:,} frames wide, and at most {used:,} are used, because its "
                    "front end pads each example. Turn that off, as with WhisperLogMel(seconds=None).",
                    stacklevel=1,
                )

    def specs(self, row: dict[str, Spec]) -> dict[str, Spec]:
        packed = {key: Spec((self._segments, *shape), dtype) for key, (shape, dtype) in row.items()}
        for name, width in self._widths.items():
            packed[name] = Spec((width, *row[name].shape[1:]), row[name].dtype)
            packed[f"{name}_starts"] = spec(np.int32, self._segments)
            packed[f"{name}_segment_ids"] = packed[f"{name}_positions"] = spec(np.int32, width)
        return packed

    def pack(self, flat: Batch, is_used: NDArray[np.bool_], is_sound: NDArray[np.bool_]) -> Batch:
        """`flat` has a row for each used segment. One that is not sound gets no room."""
        batch: Batch = {}
        for key, values in flat.items():
            if key not in self._series:
                batch[key] = np.full((*is_used.shape, *values.shape[1:]), self._fills.get(key, 0), values.dtype)
                batch[key][is_used] = values * is_sound if key.endswith("_lengths") else values
        batch["index"] = np.where(is_used, batch["index"], batch["index"][:, :1])
        for name, width in self._widths.items():
            lengths, values = batch[f"{name}_lengths"], flat[name]
            starts = np.cumsum(lengths, axis=1, dtype=np.int32) - lengths
            joined = self._pool.empty((len(lengths), width, *values.shape[2:]), values.dtype)
            ids, positions = (self._pool.empty((len(lengths), width), np.int32) for _ in range(2))
            counting = np.arange(values.shape[1], dtype=np.int32)
            segments = zip(
                values, *np.nonzero(is_used), starts[is_used].tolist(), lengths[is_used].tolist(), strict=True
            )
            for own, row, segment, start, length in segments:
                part = row, slice(start, start + length)
                joined[part], ids[part], positions[part] = own[:length], segment + 1, counting[:length]
            for row, end in enumerate(lengths.sum(axis=1).tolist()):
                joined[row, end:], ids[row, end:], positions[row, end:] = self._series[name].padding, 0, 0
            batch |= {
                name: joined,
                f"{name}_starts": starts,
                f"{name}_segment_ids": ids,
                f"{name}_positions": positions,
            }
        return batch
