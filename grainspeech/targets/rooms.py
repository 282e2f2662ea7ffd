"""The room responses of a `Mixture`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import grainspeech as gs
from grainspeech.targets.common import digest


class Rooms:
    """A corpus of responses, in groups that are each one room. Thread-safe.

    Attributes:
      channels: The microphones of every response.
      sample_rate: Of every response.
    """

    def __init__(self, responses: gs.Corpus, column: str | None) -> None:
        formats = set(zip(responses.column("sample_rate"), responses.column("channels"), strict=True))
        if len(formats) != 1:
            raise gs.GrainspeechError(f"Mixture: rooms needs one sample rate and channel count, and has {formats}.")
        self.sample_rate, self.channels = formats.pop()
        self._responses = responses
        names = responses.column(column) if column else range(len(responses))
        members: dict[Any, list[int]] = {}
        for index, name in enumerate(names):
            members.setdefault(name, []).append(index)
        if None in members:
            example = responses.column("id")[members[None][0]]
            raise gs.GrainspeechError(f"Mixture: the response {example!r} has no {column!r}.")
        self._members = list(members.values())
        self.checksum = digest(self._members)

    def draw(self, count: int, rng: np.random.Generator) -> list[NDArray[np.float32]]:
        """Responses of one room, (samples, channels) each. They differ, as far as the room has enough."""
        members = self._members[rng.integers(len(self._members))]
        chosen = np.resize(rng.permutation(members), count).tolist()
        return [self._responses[index]["audio"].reshape(-1, self.channels) for index in chosen]
