"""A subset of a range, at about five bits for each member of the range."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

_SCAN = 32  # consecutive places, from which unpacking beats searching
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_NTH_BIT = np.argsort(1 - _BITS, axis=1, kind="stable").astype(np.uint8)


class Bitmap:
    def __init__(self, bits: NDArray[np.uint8]) -> None:
        """Number `i` is a member if bit `i % 8` of byte `i // 8` is set."""
        self.bits = bits
        self._before = np.zeros(len(bits) + 1, np.int32)
        np.cumsum(np.bitwise_count(bits), dtype=np.int32, out=self._before[1:])

    @staticmethod
    def pack(masks: Iterable[NDArray[np.bool_]]) -> NDArray[np.uint8]:
        """The bits of consecutive masks, each but the last a multiple of 8 long."""
        return np.concatenate([np.zeros(0, np.uint8), *(np.packbits(mask, bitorder="little") for mask in masks)])

    def __len__(self) -> int:
        return int(self._before[-1])

    def select(self, places: NDArray[np.integer]) -> NDArray[np.int64]:
        """The members at these places in ascending order."""
        places = places.astype(np.int32)  # or numpy would convert the whole table
        if len(places) > _SCAN and (np.diff(places) == 1).all():  # a scan
            first, last = np.searchsorted(self._before, places[[0, -1]], side="right") - 1
            if last - first < len(places):
                members = first * 8 + np.flatnonzero(
                    np.unpackbits(self.bits[first : last + 1], bitorder="little").view(bool)
                )
                return members[places[0] - self._before[first] :][: len(places)]
        byte = np.searchsorted(self._before, places, side="right") - 1
        return byte * 8 + _NTH_BIT[self.bits[byte], places - self._before[byte]]

    def rank(self, numbers: NDArray[np.integer]) -> NDArray[np.int64]:
        """How many members are below each number."""
        byte = numbers >> 3
        lower = self.bits[np.minimum(byte, len(self.bits) - 1)] & ((1 << (numbers & 7)) - 1)
        return self._before[byte].astype(np.int64) + np.bitwise_count(lower)

    def has(self, numbers: NDArray[np.integer]) -> NDArray[np.bool_]:
        return (self.bits[numbers >> 3] >> (numbers & 7).astype(np.uint8) & 1).view(np.bool_)
