"""Turns a batch with a row for each example into one in which examples share rows."""

import math
import warnings

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.buffers import BufferPool
from grainspeech.base.errors import GrainspeechError
from grainspeech.batching.base import Shape
from grainspeech.fields.field import Batch
from grainspeech.loading.binding import Binding
from grainspeech.loading.length_measure import LengthMeasure
from grainspeech.loading.shapes import ArrayType
from grainspeech.store.stores import Indices


def _width(sizes: Indices, measure: LengthMeasure, shape: Shape) -> int:
    """The steps of a packed row of an array with these sizes. Each segment may round up by a frame or so."""
    sizes = sizes[measure.length_classes - 1]
    ratio = sizes[-1] / measure.planned[-1]
    excess = max(float((sizes - measure.planned * ratio).max()), 0)
    return math.floor(shape.length * ratio + shape.segments * excess + 1e-6)


class Packer:
    """Packs the batches of one shape.

    It joins the array that is budgeted and, unless that is tokens, whatever runs along the examples' time.
    """

    def __init__(self, binding: Binding, measure: LengthMeasure, shape: Shape) -> None:
        self._specs = binding.specs
        self._segments = shape.segments
        self._pool = BufferPool()
        widths = {measure.array: shape.length} if measure.array else {}
        if measure.array and getattr(binding.fields[binding.makers[measure.array]], "pad_side", "") == "left":
            raise GrainspeechError(f"{measure.array!r} cannot be packed: it must be padded on the right.")
        for name, spec in binding.specs.items():
            is_on_clock = spec.placement.runs_along_time and not spec.placement.is_partner
            if not is_on_clock or spec.like or (measure.unit == "tokens" and name not in widths):
                continue
            if not spec.placement.can_pack:
                raise GrainspeechError(f"{name!r} cannot be packed: it must be padded with zeros, on the right.")
            width = widths.setdefault(name, _width(spec.max_length, measure, shape))
            if spec.placement.filled is not None and width > 2 * (
                used := _width(spec.placement.filled, measure, shape)
            ):
                warnings.warn(
                    f"A packed row of {name!r} is {width:,} frames wide, and at most {used:,} are used, because its "
                    "front end pads each example. Turn that off, as with WhisperLogMel(seconds=None).",
                    stacklevel=1,
                )
        roots = {name: binding.root(name) or (name, 1) for name in binding.specs}
        self._roots = {name: (root, times) for name, (root, times) in roots.items() if root in widths}
        self.widths = {name: widths[root] * times for name, (root, times) in self._roots.items()}
        self._length_keys = {f"{name}_lengths" for name, spec in binding.specs.items() if spec.axis is not None}
        self._described = [name for name in self.widths if f"{name}_lengths" in binding.specs]

    def row_types(self, row: dict[str, ArrayType]) -> dict[str, ArrayType]:
        packed = {key: ArrayType((self._segments, *shape), dtype) for key, (shape, dtype) in row.items()}
        packed |= {
            name: ArrayType(self._specs[name].row_shape(width), row[name].dtype) for name, width in self.widths.items()
        }
        for name in self._described:
            packed[f"{name}_starts"] = ArrayType((self._segments,), np.dtype(np.int32))
            packed[f"{name}_segment_ids"] = packed[f"{name}_positions"] = ArrayType(
                (self.widths[name],), np.dtype(np.int32)
            )
        return packed

    def pack(self, flat: Batch, is_used: NDArray[np.bool_], is_sound: NDArray[np.bool_]) -> Batch:
        """The packed batch. `flat` has a row for each used segment. One that is not sound gets no room."""
        batch: Batch = {}
        for key, values in flat.items():
            if key not in self.widths:
                batch[key] = np.full((*is_used.shape, *values.shape[1:]), self._specs[key].pad_value, values.dtype)
                batch[key][is_used] = values * is_sound if key in self._length_keys else values
        batch["index"] = np.where(is_used, batch["index"], batch["index"][:, :1])
        for name, (root, times) in self._roots.items():
            lengths = batch[f"{root}_lengths"] * np.int32(times)
            starts = np.cumsum(lengths, axis=1, dtype=np.int32) - lengths
            segments = list(zip(*np.nonzero(is_used), starts[is_used].tolist(), lengths[is_used].tolist(), strict=True))
            ends = lengths.sum(axis=1).tolist()
            batch[name] = self._join(name, flat[name], segments, ends)
            if name in self._described:
                batch[f"{name}_starts"] = starts
                batch[f"{name}_segment_ids"], batch[f"{name}_positions"] = self._number(name, segments, ends)
        return batch

    def _join(
        self, name: str, values: NDArray[np.generic], segments: list[tuple[int, ...]], ends: list[int]
    ) -> NDArray[np.generic]:
        spec = self._specs[name]
        joined = self._pool.empty((len(ends), *spec.row_shape(self.widths[name])), values.dtype)
        target, values = (np.moveaxis(array, 1 + (spec.axis or 0), 1) for array in (joined, values))
        for example, (row, _, start, length) in zip(values, segments, strict=True):
            target[row, start : start + length] = example[:length]
        for row, end in enumerate(ends):
            target[row, end:] = spec.pad_value
        return joined

    def _number(self, name: str, segments: list[tuple[int, ...]], ends: list[int]) -> tuple[NDArray[np.int32], ...]:
        ids, positions = (self._pool.empty((len(ends), self.widths[name]), np.int32) for _ in range(2))
        counting = np.arange(max(length for *_, length in segments), dtype=np.int32)
        for row, segment, start, length in segments:
            ids[row, start : start + length], positions[row, start : start + length] = segment + 1, counting[:length]
        for row, end in enumerate(ends):
            ids[row, end:] = positions[row, end:] = 0
        return ids, positions
