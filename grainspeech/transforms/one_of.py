"""`OneOf`."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from grainspeech.audio.kernels import Indices
from grainspeech.base.errors import GrainspeechError
from grainspeech.base.options import NonNegative
from grainspeech.transforms.base import Step, Transform
from grainspeech.transforms.signals import RowDraws, Signals


@dataclasses.dataclass(frozen=True)
class OneOf(Transform):
    """One of `transforms` for each row, chosen by `weights` or evenly. That one then happens with its own `p`.

    >>> channel = gs.transforms.OneOf([gs.transforms.Telephone(), gs.transforms.Clip()], weights=[3, 1])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [gs.Audio(transforms=[channel], report=True)]).batches[0]
    >>> bool((batch["audio_telephone"] != batch["audio_clip"]).all())
    True
    """

    transforms: tuple[Transform, ...]
    weights: tuple[NonNegative, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self._weights) != len(self.transforms) or not 0 < sum(self._weights) < np.inf:
            raise GrainspeechError(f"{self.describe()} needs some transforms, and a weight for each, not all 0.")

    @property
    def _weights(self) -> Sequence[float]:
        return [1] * len(self.transforms) if self.weights is None else self.weights

    def _choices(self, draws: RowDraws) -> Iterator[RowDraws]:
        ends = np.cumsum(self._weights)
        chosen = np.searchsorted(ends, draws.uniform() * ends[-1], side="right")
        return (draws.where(chosen == number).for_step(number, one.p) for number, one in enumerate(self.transforms))

    def bind(self, rate: int, channels: int) -> Step:
        return functools.partial(self._run, steps=[transform.bind(rate, channels) for transform in self.transforms])

    def _run(self, signals: Signals, draws: RowDraws, steps: list[Step]) -> None:
        for step, own in zip(steps, self._choices(draws), strict=True):
            if len(own.rows):
                step(signals, own)

    def members(self) -> Sequence[Transform]:
        return self.transforms

    def longest(self, lengths: Indices, rate: int) -> Indices:
        return np.max([transform.longest_either_way(lengths, rate) for transform in self.transforms], axis=0)

    def lengths_after(self, lengths: Indices, draws: RowDraws, rate: int) -> None:
        for transform, own in zip(self.transforms, self._choices(draws), strict=True):
            transform.lengths_after(lengths, own, rate)

    def moves_time(self) -> bool:
        return any(transform.moves_time() for transform in self.transforms)

    def shrinkage(self) -> float:
        return max(transform.shrinkage() for transform in self.transforms)
