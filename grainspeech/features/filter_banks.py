"""The step that takes most of a front end's time: from a signal to the energy in each filter of each frame."""

import ctypes
import dataclasses
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.features.ops import NUMPY, Array, Ops, Projection
from grainspeech.native.library import native, pointer, roots
from grainspeech.native.structs import BankSettings


@dataclasses.dataclass(frozen=True, eq=False)
class FilterBanks:
    """Frames a signal, takes the spectrum of each frame, and weighs that by each filter."""

    window: NDArray[np.float32]
    hop: int
    points: int  # of the FFT
    filters: Projection
    exponent: float = 2  # of the magnitudes
    remove_mean: bool = False  # of each frame
    emphasis: float = 0  # within each frame, as in Kaldi
    weighs_first_sample: bool = dataclasses.field(init=False)  # a plain bool, which torch.compile can branch on

    def __post_init__(self) -> None:
        object.__setattr__(self, "weighs_first_sample", bool(self.window[0]))

    def __call__(self, ops: Ops, signal: Array) -> Array:
        """(rows, frames, filters), for every whole frame."""
        if ops is NUMPY and native().library and self.exponent in (1, 2) and self.points % 2 == 0:
            return self._natively(signal)
        frames, offset = self.frames(ops, signal)
        power = ops.power(frames, self.window, self.points, offset)
        return ops.project(power if self.exponent == 2 else power ** (self.exponent / 2), self.filters)

    def frames(self, ops: Ops, signal: Array) -> tuple[Array, Array]:
        """Before the window, with what is still to be subtracted from them."""
        xp, size, emphasis = ops.xp, len(self.window), self.emphasis
        raw = ops.frames(signal, size, self.hop)
        offset = (1 - emphasis) * ops.means(raw) if self.remove_mean else 0.0
        if not emphasis:
            return raw, offset
        # Frames overlap, so pre-emphasis is done once on the signal, and then put right at each frame's start.
        emphasised = xp.concatenate([signal[:, :1], signal[:, 1:] - emphasis * signal[:, :-1]], axis=1)
        frames = ops.frames(emphasised, size, self.hop)
        if self.weighs_first_sample:
            frames = xp.concatenate([(1 - emphasis) * raw[..., :1], frames[..., 1:]], axis=2)
        return frames, offset

    @functools.cached_property
    def _tables(self) -> tuple[NDArray[Any], ...]:
        """The arrays that `BankSettings` points to, in its order. A filter is kept as its band, without the zeros."""
        columns = self.filters.matrix.T
        firsts = (columns != 0).argmax(axis=1)
        bands = [np.trim_zeros(column) for column in columns]
        counts = np.array(list(map(len, bands)), np.int64)
        return np.ascontiguousarray(self.window, np.float32), roots(self.points), firsts, counts, np.concatenate(bands)

    def _check_bounds(self) -> None:
        """Refuses sizes that would lead the C outside its memory."""
        if not 1 <= len(self.window) <= self.points:
            raise ValueError(f"A window of {len(self.window)} samples does not fit an FFT of {self.points} points.")
        if self.hop < 1:
            raise ValueError(f"The hop must be at least one sample, not {self.hop}.")
        frequencies = self.points // 2 + 1
        if len(self.filters.matrix) > frequencies:
            raise ValueError(f"The filters span {len(self.filters.matrix)} frequencies, but the FFT has {frequencies}.")

    def _natively(self, signal: NDArray[np.float32]) -> NDArray[np.float32]:
        self._check_bounds()
        size, bins = len(self.window), self.filters.matrix.shape[1]
        options = size, self.hop, self.points, bins, self.remove_mean, self.exponent == 1, self.emphasis
        banks = ctypes.byref(BankSettings(*options, *(table.ctypes.data for table in self._tables)))
        energies = np.empty((len(signal), (signal.shape[1] - size) // self.hop + 1, bins), np.float32)
        for row, target in zip(signal, energies, strict=True):
            if not native().library.filter_banks(banks, pointer(row, np.float32), len(target), pointer(target)):
                raise MemoryError
        return energies
