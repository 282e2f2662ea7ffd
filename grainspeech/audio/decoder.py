"""Audio as a forward-only stream, so that a recording of any length is handled in bounded memory."""

import abc
from collections.abc import Iterator

import numpy as np

from grainspeech.audio.samples import Signal, to_float
from grainspeech.base.errors import BadEntryError

PIECE = 1 << 18  # samples decoded at a time
LOSSY_SLACK = 0.5  # seconds by which a lossy file's header may overstate its length


class Decoder(abc.ABC):
    """A forward-only stream of (samples, channels) pieces, in the narrowest type that is exact."""

    rate: int
    channels: int
    dtype: type[np.int16] | type[np.float32] = np.float32
    lossy = False
    is_unfinished = False  # the mark that ends such a file is missing
    declared: int | None = None  # the header's length, which only estimates may trust
    position = 0

    @abc.abstractmethod
    def read(self, samples: int) -> Signal:
        """The next samples; fewer only at the end."""

    def skip_to(self, position: int) -> None:
        """Moves forward, stopping early at the end."""
        for _ in self.pieces(position):
            pass

    def refuse_early_end(self, slack: float) -> None:
        if self.declared is not None and self.declared - self.position > slack * self.rate:
            raise BadEntryError(
                f"the file is truncated: its header promises {self.declared} samples and it has {self.position}"
            )

    def pieces(self, stop: int = 2**62) -> Iterator[Signal]:
        while self.position < stop:
            wanted = min(PIECE, stop - self.position)
            piece = self.read(wanted)
            if len(piece):
                yield piece
            if len(piece) < wanted:
                return


class ArrayDecoder(Decoder):
    """Samples that are already in memory."""

    def __init__(self, signal: Signal, rate: int) -> None:
        self._signal = signal
        self.rate = rate
        self.channels = signal.shape[1]
        self.declared = len(signal)
        self.dtype = signal.dtype.type

    def read(self, samples: int) -> Signal:
        piece = self._signal[self.position : self.position + samples]
        self.position += len(piece)
        return piece


class JoinedChannels(Decoder):
    """Several files, side by side."""

    def __init__(self, parts: list[Decoder]) -> None:
        rates = sorted({part.rate for part in parts})
        if len(rates) > 1:
            raise BadEntryError(f"its channels have different sample rates: {rates}")
        self._parts = parts
        self.rate, self.declared = parts[0].rate, parts[0].declared
        self.channels = sum(part.channels for part in parts)
        self.lossy = any(part.lossy for part in parts)
        self.dtype = np.int16 if all(part.dtype == np.int16 for part in parts) else np.float32

    def read(self, samples: int) -> Signal:
        pieces = [part.read(samples) for part in self._parts]
        if len({len(piece) for piece in pieces}) > 1:
            raise BadEntryError("its channels differ in length")
        self.position += len(pieces[0])
        return np.hstack(pieces if self.dtype == np.int16 else [to_float(piece) for piece in pieces])
