"""The `Seeds` field."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from grainspeech.corpus.views import View
from grainspeech.fields.base import Batch, BoundField, Field, Request, Room, Spec, spec
from grainspeech.keyed import make_key, subkey
from grainspeech.options import Name


def row_seeds(seed: int, request: Request, name: str) -> NDArray[np.int32]:
    return (subkey(make_key(seed, request.epoch, "seeds", name), request.draws) >> 33).astype(np.int32)


@dataclasses.dataclass(frozen=True)
class Seeds(Field):
    """`seeds`, int32 (rows,): a random number for each example in each epoch, for SpecAugment on a device."""

    name: Name = "seeds"

    @property
    def key(self) -> str:
        return self.name

    def bind(self, view: View, seed: int) -> BoundField:
        return _BoundSeeds(self.name, seed)


class _BoundSeeds(BoundField):
    def __init__(self, name: str, seed: int) -> None:
        self._name, self._seed = name, seed

    def specs(self, room: Room) -> dict[str, Spec]:
        return {self._name: spec(np.int32)}

    def load(self, request: Request) -> Batch:
        return {self._name: row_seeds(self._seed, request, self._name)}
