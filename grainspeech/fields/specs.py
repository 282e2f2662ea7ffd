"""What a field says about its arrays before the first batch."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from grainspeech.base.errors import GrainspeechError, brief
from grainspeech.fields.placement import Placement
from grainspeech.store.stores import Indices


@dataclasses.dataclass(frozen=True, eq=False)
class Spec:
    """One row of one of a field's arrays.

    One axis may be None. The loader pads that axis to a static size, and adds `<name>_lengths`. At least one of
    `max_length`, `lengths`, `frame_rate` and `like` must then say how long it can be.

    Args:
      max_length: A bound for every example.
      lengths: From an array of indices to those examples' lengths, or bounds on them. Each batch shape is then only as
        wide as its examples need, and `Buckets(tokens=...)` can budget it. Without `max_length`, `Buckets` and `Fixed`
        also sort examples by it, as they do by tokens.
      frame_rate: The axis runs along the example's time, at this many steps a second. It may have two steps more
        than fit. `Packed` joins it, masks can refer to it, and `crop` keeps to its grid.
      like: The axis is `times` as long as that array's, in every row. It gets no lengths of its own.
      has_lengths: False leaves `<name>_lengths` out.
      resize: With `like`, from that array's padded width to this one's, as for a model's frames. It is not packed.
      describes: It holds all that is said in the example (`text`), instants of its supervisions (`times`), or something
        else that runs along all of it (`frames`). The loader then warns if the batch's audio shows another stretch,
        and for the first two, if the examples are not all annotated.

    >>> gs.Spec((None, 8), "int16", frame_rate=75, pad_value=-1).axis
    0
    """

    shape: tuple[int | None, ...] = ()
    dtype: Any = "float32"
    _: dataclasses.KW_ONLY
    max_length: Any = None  # built-in fields give an array, with one for each length class
    lengths: Callable[[Indices], Any] | None = None
    frame_rate: float | None = None
    like: str | None = None
    times: int = 1
    pad_value: float = 0
    has_lengths: bool = True
    resize: Callable[[int], int] | None = None
    describes: Literal["text", "times", "frames"] | None = None
    placement: Placement = dataclasses.field(default_factory=Placement, repr=False)

    def __post_init__(self) -> None:
        try:
            shape = tuple(size if size is None else range(size).stop for size in self.shape)
            dtype = np.dtype(self.dtype)
        except TypeError as error:
            raise GrainspeechError(
                f"Spec: shape={brief(self.shape)} or dtype={self.dtype!r} is none: {error}."
            ) from None
        if dtype.kind not in "biufc":
            raise GrainspeechError(f"Spec: a batch holds only numbers, and dtype is {dtype}.")
        is_sized = any(value is not None for value in (self.max_length, self.lengths, self.frame_rate, self.like))
        if shape.count(None) != is_sized or any(size < 0 for size in shape if size is not None):
            raise GrainspeechError(
                f"Spec: shape is {shape}. It has one None axis if max_length, lengths, frame_rate or like is given, "
                "and otherwise none."
            )
        with np.errstate(invalid="ignore"):
            if dtype.kind in "iub" and np.array(self.pad_value).astype(dtype) != self.pad_value:
                raise GrainspeechError(
                    f"pad_value={self.pad_value:g} does not fit {dtype}. Choose another, or a dtype."
                )
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "dtype", dtype)

    @property
    def axis(self) -> int | None:
        """The axis that is padded, if there is one."""
        return self.shape.index(None) if None in self.shape else None

    def row_shape(self, width: int) -> tuple[int, ...]:
        return tuple(width if size is None else size for size in self.shape)
