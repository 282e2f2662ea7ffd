"""Front ends and feature transforms, for JAX, torch and numpy arrays from one definition.

A front end takes padded audio (rows, samples) and its lengths, and a transform takes features (rows, frames, bins)
and theirs. Both return features and frame counts, of the kind and on the device that they were given. They are pure
functions that work under `jax.jit` and row sharding, and a row's result depends on neither its padding nor its
neighbours. Those that draw at random take a third argument: an integer seed or a JAX key for each row.
"""

from grainspeech.features.extractor import Extractor
from grainspeech.features.kaldi import Fbank, Mfcc
from grainspeech.features.log_mel import NemoLogMel, WhisperLogMel
from grainspeech.features.normalize import GlobalNormalize, Normalize
from grainspeech.features.spec_augment import SpecAugment
from grainspeech.features.vits import VitsSpectrogram

__all__ = [
    "Extractor",
    "Fbank",
    "GlobalNormalize",
    "Mfcc",
    "NemoLogMel",
    "Normalize",
    "SpecAugment",
    "VitsSpectrogram",
    "WhisperLogMel",
]
