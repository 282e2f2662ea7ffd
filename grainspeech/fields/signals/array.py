"""The `Array` field."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.options import Name, Positive
from grainspeech.clock.timeline import Timeline
from grainspeech.corpus.views.view import View
from grainspeech.fields.casting import cast
from grainspeech.fields.examples import Examples
from grainspeech.fields.field import Field
from grainspeech.fields.labels.label import BoundLabel, Label
from grainspeech.fields.partners import key_of
from grainspeech.fields.placement import Placement
from grainspeech.fields.rows import Rows, Timed
from grainspeech.fields.signals.cropping import FieldCrop
from grainspeech.fields.specs import Spec


@dataclasses.dataclass(frozen=True)
class Array(Field):
    """A stored array in its own dtype, as (rows, frames, ...), with `<name>_lengths`. No audio is read.

    One that has a frame rate follows crops, windows, joins and speeds.

    Args:
      array: Its name, or `partner.name`. A column that holds lists of numbers will do too, as fairseq's `km` does.
      name: The batch key; by default the array's name.
      dtype: Another one, such as a signed one to pad with -100. A value that it cannot hold is an error.
      frame_rate: Frames a second of such a column. A stored array has its own, which this must then equal.

    >>> batch = gs.Loader(gs.Corpus("corpora/meetings").crop(2), gs.Fixed(1), [gs.Array("codes")]).batches[0]
    >>> batch["codes"].shape, batch["codes"].dtype
    ((1, 100, 2), dtype('int16'))
    """

    array: Name
    _: dataclasses.KW_ONLY
    name: Name | None = None
    dtype: Any = None
    pad_value: float = 0
    frame_rate: Positive | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dtype is not None:
            object.__setattr__(self, "dtype", Spec((), self.dtype).dtype.name)

    @property
    def key(self) -> str:
        return self.name or key_of(self.array)

    def reads_from(self) -> str:
        return self.array

    def reading_from(self, source: str) -> Field:
        return dataclasses.replace(self, array=source, name=self.key)

    def bind(self, examples: Examples) -> "BoundArray | BoundLabel":
        view = examples.view
        if self.array in view.columns and self.array not in view.stores.arrays:
            return self._bind_to_column(view)
        bound = BoundArray(examples, self.array, self.key, self.dtype, self.pad_value)
        if self.frame_rate and not math.isclose(self.frame_rate, bound.frame_rate or 0, rel_tol=0.01):
            raise GrainspeechError(
                f"{self.describe()}: the array is stored with the frame rate {bound.frame_rate}. Leave frame_rate out."
            )
        return bound

    def _bind_to_column(self, view: View) -> BoundLabel:
        stored = view.columns[self.array].type
        is_whole = pa.types.is_list(stored) and pa.types.is_integer(stored.value_type)
        options: dict[str, Any] = {"frame_rate": self.frame_rate, "pad_value": self.pad_value}
        label = Label(self.array, name=self.key, kind="float_sequence", **options)
        label.check_clock(view)
        return BoundLabel(label, view, np.dtype(self.dtype or ("int32" if is_whole else "float32")))


class BoundArray:
    """What `loader.fields[name]` gives for an `Array`: its `frame_shape`, `frame_rate` and `dtype`."""

    def __init__(
        self, examples: Examples, array: str, key: str, dtype: Any, pad_value: float, crop: float | None = None
    ) -> None:
        view = examples.view
        self._array = examples.array(array)
        self._key = key
        self._crop = FieldCrop(crop, key) if crop else None
        self._array.require_one_rate(tolerance=0.01)
        self.frame_shape = tuple(self._array.frame_shape)
        self.frame_rate = self._array.frame_rate
        self.checksum = self._array.checksum
        self.dtype = np.dtype(dtype or self._array.dtype)
        sizes = self._array.sizes
        placement = Placement.of_stored_frames(view, key)
        if self._crop:
            if not self.frame_rate:
                raise GrainspeechError(self._array.lacks_rate("crops"))
            sizes = np.full_like(sizes, max(round(self._crop.seconds * self.frame_rate), 1))
            samples = max(math.floor(self._crop.seconds * placement.sample_rate + 1e-6), 1)
            placement = self._crop.applied_to(placement, samples)
        if not self.frame_rate:
            placement = placement._replace(
                content="untimed", unit=None, unplaced=self._array.lacks_rate("intervals and masks")
            )
        self.spec = Spec(
            (None, *self.frame_shape),
            self.dtype,
            max_length=sizes,
            lengths=self._array.lengths if view.has_exact_lengths and not view.time.is_random and not crop else None,
            frame_rate=self.frame_rate,
            pad_value=pad_value,
            placement=placement,
        )

    def specs(self, examples: Examples) -> Mapping[str, Spec]:
        return {self._key: self.spec}

    def load(self, rows: Rows) -> Mapping[str, Any]:
        frames = rows.clock.on(self._array.name)
        if self._crop:
            size = np.maximum(np.rint(self._crop.seconds * frames.rates), 1).astype(np.int64)
            frames = frames.part(self._crop.starts(rows, frames.lengths, size), size)
        width = rows.width(self._key, frames.lengths)
        lengths = frames.lengths.astype(np.int32)
        # Reading converts without looking, so a type that may not hold the values is read wider and then checked.
        can_round = self._array.dtype.kind == "f"
        is_safe = (can_round and self.dtype == np.float32) or np.can_cast(self._array.dtype, self.dtype)
        read_as = self.dtype if is_safe else np.result_type(self._array.dtype, self.dtype)
        padding = self.spec.pad_value if can_round else self.dtype.type(self.spec.pad_value).item()
        values = self._array.read(frames, width, rows.raise_if_cancelled, padding, read_as)
        timeline = functools.partial(Timeline.of_frames, rows.clock, frames, width, is_cropped=bool(self._crop))
        return {self._key: Timed(cast(values, self.dtype, can_round), timeline), f"{self._key}_lengths": lengths}
