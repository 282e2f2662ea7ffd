"""Notices frames whose stated rate cannot be their true one."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

_SPARE_SECONDS, _SPARE_FRAMES, _SPARE_SHARE = 0.1, 2, 0.05  # for a long window, and for padding at the ends


def warn_of_wrong_rate(frames: Any, rates: Any, seconds: Any, describe: Callable[[int], str]) -> bool:
    """Of examples that last `seconds`. `describe` names the frames of the one at a position. True if it warned."""
    gaps = np.abs(frames - seconds * rates)
    is_off = (rates > 0) & (gaps > np.maximum(_SPARE_SECONDS * rates + _SPARE_FRAMES, _SPARE_SHARE * seconds * rates))
    if not is_off.any():
        return False
    first = int(is_off.argmax())
    warnings.warn(
        f"{describe(first)} has {frames[first]} frames for {seconds[first]:g} s, which is "
        f"{frames[first] / seconds[first]:.3g} a second, and its frame_shift or frame rate says {rates[first]:.4g}. "
        "Crops, windows and masks go by that, and would not line up. Give it its true rate.",
        stacklevel=1,
    )
    return True
