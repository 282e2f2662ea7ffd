"""Steps for `Audio(transforms=[...])`, applied in order to each row.

Each happens with probability `p`. A pair of numbers is a range to draw from uniformly, and one number is
fixed. Draws depend on the seed, the epoch, the example, the field's name and the step's place in the list,
and on nothing else. Nothing is clipped, except by `Clip`.
"""

from grainspeech.transforms.base import Transform
from grainspeech.transforms.channel import Clip, Codec, LowPass, PacketLoss, Telephone
from grainspeech.transforms.mixing import Impulse, Noise, TiledNoise
from grainspeech.transforms.one_of import OneOf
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
    "Clip",
    "Codec",
    "Custom",
    "Gain",
    "Impulse",
    "LowPass",
    "Noise",
    "Normalize",
    "OneOf",
    "PacketLoss",
    "Segment",
    "Shift",
    "Silence",
    "Speed",
    "Standardize",
    "Telephone",
    "TiledNoise",
    "Transform",
    "Trim",
    "WhiteNoise",
]
