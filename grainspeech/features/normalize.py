"""Mean and variance normalisation. Padding takes no part, and becomes 0."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.options import NonNegative
from grainspeech.features.base import FeatureTransform, is_within
from grainspeech.features.ops import Array, Ops

_LEAST_DEVIATION = 1e-5  # keeps a constant bin finite


def moments(ops: Ops, values: Array, counts: Array, per_bin: bool, correction: int = 0) -> tuple[Array, Array]:
    """Each row's mean and variance over its valid frames, in a shape that broadcasts to `values`."""
    xp = ops.xp
    is_valid = is_within(ops, values, counts)
    axes = (1,) if per_bin else (1, 2)
    total = ops.cast(counts, "float32")[:, None, None] * (1 if per_bin else values.shape[2])
    # Measured from the first frame, so that a constant bin has exactly its own value as its mean.
    origin = values[:, :1] if per_bin else values[:, :1, :1]
    mean = origin + xp.sum(xp.where(is_valid, values - origin, 0.0), axis=axes, keepdims=True) / xp.clip(total, 1, None)
    squares = xp.sum(xp.where(is_valid, values - mean, 0.0) ** 2, axis=axes, keepdims=True)
    return mean, squares / xp.clip(total - correction, 1, None)


@dataclasses.dataclass(frozen=True)
class Normalize(FeatureTransform):
    """Gives each bin of each utterance mean 0 and, with `variance`, variance 1.

    >>> features = gs.Features(gs.features.Mfcc(), transforms=[gs.features.Normalize()])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [features]).batches[0]
    """

    variance: bool = True

    def _apply(self, ops: Ops, features: Array, lengths: Array, seeds: Any) -> Array:
        mean, variance = moments(ops, features, lengths, per_bin=True)
        scale = ops.xp.clip(ops.xp.sqrt(variance), _LEAST_DEVIATION, None) if self.variance else 1.0
        return ops.xp.where(is_within(ops, features, lengths), (features - mean) / scale, 0.0)


@dataclasses.dataclass(frozen=True)
class GlobalNormalize(FeatureTransform):
    """Subtracts a mean and divides by a standard deviation, one for each bin.

    >>> stats = gs.features.GlobalNormalize(mean=[-5.0] * 13, std=[2.0] * 13)
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [gs.Features(gs.features.Mfcc(), transforms=[stats])]).batches[0]
    """

    mean: tuple[float, ...]
    std: tuple[NonNegative, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.mean) != len(self.std) or not np.isfinite([self.mean, self.std]).all():
            raise GrainspeechError("GlobalNormalize needs a finite mean and std for each bin.")

    @classmethod
    def from_file(cls, path: str | Path) -> "GlobalNormalize":
        """From what `grainspeech stats` wrote."""
        try:
            stats = json.loads(Path(path).read_bytes())
            return cls(stats["mean"], stats["std"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise GrainspeechError(f"{path} is not the output of `grainspeech stats`: {error!r}.") from None

    def _apply(self, ops: Ops, features: Array, lengths: Array, seeds: Any) -> Array:
        if features.shape[2] != len(self.mean):
            raise GrainspeechError(f"GlobalNormalize has {len(self.mean)} bins, and the features {features.shape[2]}.")
        mean, std = (
            ops.constant(np.array(values, np.float32)) for values in (self.mean, np.maximum(self.std, _LEAST_DEVIATION))
        )
        return ops.xp.where(is_within(ops, features, lengths), (features - mean) / std, 0.0)
