"""The search for the most rows that fit a device at each of a loader's lengths."""

import math
from collections.abc import Callable

import numpy as np

from grainspeech.base.errors import GrainspeechError
from grainspeech.batching.base import Shape
from grainspeech.batching.buckets import Buckets
from grainspeech.loading.batches import Batches

_TOLERANCE = 0.02  # a trial can take a minute to compile, so the last few rows are not looked for


def largest_buckets(batches: Batches, multiple: int, fits: Callable[[Shape], bool]) -> Buckets:
    """`fits` is asked about global shapes whose rows are a multiple of `multiple`."""
    examples, shapes = batches.examples, batches.plan.steps_by_shape
    batches.require_static_shapes("largest_buckets")
    if any(shape.segments for shape in shapes):
        raise GrainspeechError("largest_buckets takes its edges from a loader with Buckets or Fixed, not Packed.")
    planned = {shape.length for shape in shapes}
    lengths = sorted({*planned, max(*planned, int(examples.lengths[-1]))})
    sizes = np.diff([examples.counts[examples.lengths <= length].sum() for length in lengths], prepend=0).tolist()
    rows = dict[int, int]()
    padded = 0
    for length, size in reversed(list(zip(lengths, sizes, strict=True))):

        def fits_at_length(count: int, length: int = length) -> bool:
            return fits(Shape(count * multiple, length))

        limit = max(-(-size // multiple), 1)  # more rows than a bucket has examples would be filler
        if not (count := _most(fits_at_length, min(max(padded // length, 1), limit), limit)):
            raise GrainspeechError(
                f"largest_buckets: not even one row of {length / examples.sample_rate:g} {examples.unit} fits on "
                "each device. Filter out the longest examples, or make the step smaller."
            )
        rows[length], padded = count * multiple, count * length
    return Buckets(
        edges=tuple(length / examples.sample_rate for length in lengths),
        rows=tuple(rows[length] for length in lengths),
        rows_multiple=multiple,
        of=batches.measure.array,
        length_multiple=batches.binding.multiples or None,
        keep_edges=batches.binding.pads_to_edges,
    )


def _most(fits: Callable[[int], bool], guess: int, limit: int) -> int:
    """Doubles from the guess until one fails, and then bisects. 0 if none fits."""
    fitting, failing, count = 0, limit + 1, guess
    while True:
        fitting, failing = (count, failing) if fits(count) else (fitting, count)
        if failing - fitting <= max(math.floor(fitting * _TOLERANCE) * (failing <= limit), 1):
            return fitting
        count = min(2 * fitting, limit) if failing > limit else (fitting + failing) // 2
