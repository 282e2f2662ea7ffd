"""Stretches of stored audio or arrays: whole examples, windows or crops, which may stick out past either end."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.audio.samples import Signal, to_float
from grainspeech.corpus.stores import Indices, Stores
from grainspeech.store.layout import AUDIO, Table, narrow_spans


class Stretches(NamedTuple):
    stores: Stores
    rows: Indices
    spans: Table  # of the whole stored examples
    starts: Indices  # within those; what lies outside them is zeros
    lengths: Indices
    scaling: NDArray[np.float32] | None = None  # (rows, 2): subtract the first, then multiply by the second
    stream: str = AUDIO

    def part(self, starts: Any, lengths: Any) -> "Stretches":
        return self._replace(starts=self.starts + starts, lengths=np.minimum(lengths, self.lengths - starts))

    def _stored(self, wanted: NDArray[np.bool_] | bool) -> tuple[Table, Indices]:
        """The spans to read, empty for unwanted rows, and the zeros before each."""
        first = np.maximum(self.starts, 0)
        frames = np.maximum(np.minimum(self.starts + self.lengths, self.spans["frames"]) - first, 0)
        return narrow_spans(self.spans, first, frames * wanted), first - self.starts

    def signals(
        self, wanted: NDArray[np.bool_] | bool = True, checkpoint: Callable[[], None] = lambda: None
    ) -> Iterator[tuple[int, Signal]]:
        """Yields (row, a new float32 (samples, channels) array)."""
        spans, leads = self._stored(wanted)
        chosen = np.broadcast_to(wanted, len(spans)).tolist()
        for row, signal in enumerate(self.stores.read_each(self.rows, spans, self.stream, checkpoint)):
            if chosen[row]:
                signal = to_float(signal)
                if self.scaling is not None:
                    signal = (signal - self.scaling[row, 0]) * self.scaling[row, 1]
                if missing := self.lengths[row] - len(signal):
                    lead = min(leads[row], missing)
                    signal = np.pad(signal, ((lead, missing - lead), (0, 0)))
                yield row, signal

    def signal(self) -> Signal:
        """The first row's."""
        return next(self.signals())[1]

    def read_rows(
        self, wanted: NDArray[np.bool_] | bool, audio: NDArray[Any], checkpoint: Callable[[], None], fill: float = 0.0
    ) -> None:
        """Fills all of `audio`, with `fill` in the unwanted rows. With `scaling`, it must be float32."""
        spans, leads = self._stored(wanted)
        self.stores.read_rows(self.rows, spans, self.stream, leads, audio, fill, checkpoint)
        if self.scaling is not None:
            audio -= self.scaling[:, :1, None]
            audio *= self.scaling[:, 1:, None]
            for row in np.flatnonzero(spans["frames"] < audio.shape[1]).tolist():
                audio[row, : leads[row]] = audio[row, leads[row] + spans["frames"][row] :] = 0
