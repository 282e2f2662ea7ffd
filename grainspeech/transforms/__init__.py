"""Steps for `Audio(transforms=[...])`, applied in order to each row.

Each happens with probability `p`. A pair of numbers is a range to draw from uniformly, and one number is
fixed. Draws depend on the seed, the epoch, the example, the field's name and the step's place in the list,
and on nothing else. Nothing is clipped.
"""

from grainspeech.transforms.mixing import Impulse, Noise, TiledNoise
from grainspeech.transforms.simple import (
    Custom,
    Gain,
    Normalize,
    Segment,
    Shift,
    Silence,
    Speed,
    Standardize,
    Trim,
    WhiteNoise,
)

__all__ = [
    "Custom",
    "Gain",
    "Impulse",
    "Noise",
    "Normalize",
    "Segment",
    "Shift",
    "Silence",
    "Speed",
    "Standardize",
    "TiledNoise",
    "Trim",
    "WhiteNoise",
]
