"""Audio as a forward-only stream, so that a recording of any length is handled in bounded memory."""

import abc
from collections.abc import Iterator
from typing import IO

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
    start_seconds = 0.0  # where its first sample is on its container's clock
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


class AfterSilence(Decoder):
    """Some silence, and then another decoder's samples."""

    def __init__(self, rest: Decoder, seconds: float) -> None:
        self._rest = rest
        self._silent_samples = round(seconds * rest.rate)
        self.rate, self.channels = rest.rate, rest.channels
        self.dtype, self.lossy = rest.dtype, rest.lossy
        self.declared = rest.declared and rest.declared + self._silent_samples

    def read(self, samples: int) -> Signal:
        silent = min(max(self._silent_samples - self.position, 0), samples)
        piece = np.pad(self._rest.read(samples - silent), ((silent, 0), (0, 0)))
        self.position += len(piece)
        return piece


class Replay(Decoder):
    """Another decoder's samples, kept in a file as they come, so that they can be read again without decoding."""

    def __init__(self, source: Decoder, file: IO[bytes]) -> None:
        self._source = source
        self._file = file
        self._failure: BadEntryError | None = None
        self.rate, self.channels = source.rate, source.channels
        self.dtype, self.lossy = source.dtype, source.lossy
        self.declared, self.is_unfinished = source.declared, source.is_unfinished

    def rewound(self) -> "Replay":
        self.position = 0
        self._file.seek(0)
        return self

    def read(self, samples: int) -> Signal:
        data = self._file.read(samples * self.channels * np.dtype(self.dtype).itemsize)
        piece = np.frombuffer(data, self.dtype).reshape(-1, self.channels)
        if len(piece) < samples:
            fresh = self._decode(samples - len(piece))
            self._file.write(fresh.tobytes())
            piece = np.concatenate([piece, fresh])
        self.position += len(piece)
        return piece

    def _decode(self, samples: int) -> Signal:
        if self._failure:  # a decoder that has failed may go on from another place
            raise self._failure
        try:
            return self._source.read(samples)
        except BadEntryError as error:
            self._failure = error
            raise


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
