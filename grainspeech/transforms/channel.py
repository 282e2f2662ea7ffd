"""What a line or a codec does to speech. They are written as a user would write them, on `Transform.apply`."""

import dataclasses
import io
import math
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pydantic
import soundfile
import soxr
from numpy.typing import NDArray

from grainspeech.transforms.base import Range, Transform

Samples = NDArray[np.float32]
_Hertz = Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)]
_EDGE_HERTZ = 100  # from where a band passes all to where it passes nothing


def _within(low: float, high: float) -> Any:
    def check(values: tuple[float, float]) -> tuple[float, float]:
        if not low <= values[0] <= values[1] <= high:
            raise ValueError(f"be from {low:g} to {high:g}")
        return values

    return pydantic.AfterValidator(check)


def _band(audio: Samples, rate: int, low: float, high: float) -> Samples:
    """It delays nothing. The edges lie just outside the band."""
    import scipy.fft  # here, as it takes longer to import than all of this package

    size = scipy.fft.next_fast_len(len(audio) + rate // 10, real=True)  # room for the ringing
    hertz = np.fft.rfftfreq(size, 1 / rate)
    depth = np.clip(np.minimum(hertz - low, high - hertz) / _EDGE_HERTZ + 1, 0, 1).astype(np.float32)
    return scipy.fft.irfft(scipy.fft.rfft(audio.T, size) * np.sin(np.pi / 2 * depth) ** 2, size).T[: len(audio)]


@dataclasses.dataclass(frozen=True)
class LowPass(Transform):
    """Keeps what is below a cutoff, which is drawn log-uniformly from `hertz`.

    >>> augmented = gs.Audio(transforms=[gs.transforms.LowPass((1000, 3000), p=0.5)])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [augmented]).batches[0]
    """

    hertz: Annotated[Range, _within(1, math.inf)] = (3500, 8000)
    drawn: ClassVar[tuple[str, ...]] = ("hertz",)

    def apply(self, audio: Samples, sample_rate: int, rng: np.random.Generator) -> Any:
        cutoff = math.exp(rng.uniform(*np.log(self.hertz)))
        return _band(audio, sample_rate, 0, cutoff), {"hertz": cutoff}


@dataclasses.dataclass(frozen=True)
class Telephone(Transform):
    """Keeps the band from `low` to `high` Hz.

    >>> augmented = gs.Audio(transforms=[gs.transforms.Telephone(), gs.transforms.Codec(["ulaw"])])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [augmented]).batches[0]
    """

    low: _Hertz = 300
    high: _Hertz = 3400

    def apply(self, audio: Samples, sample_rate: int, rng: np.random.Generator) -> Any:
        return _band(audio, sample_rate, *sorted((self.low, self.high)))


# libsndfile's format and subtype, and the rates that it is used at.
_COMMON_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
_CODECS = {
    "opus": ("OGG", "OPUS", (8000, 12000, 16000, 24000, 48000)),
    "mp3": ("MP3", "MPEG_LAYER_III", _COMMON_RATES),
    "vorbis": ("OGG", "VORBIS", _COMMON_RATES),
    "gsm": ("WAV", "GSM610", (8000,)),
    "ulaw": ("WAV", "ULAW", (8000,)),
    "alaw": ("WAV", "ALAW", (8000,)),
}
_CodecName = Literal["opus", "mp3", "vorbis", "gsm", "ulaw", "alaw"]
_WRITTEN_AT_ONCE = 1 << 16  # samples. The Vorbis encoder puts them all on the stack


def _through_codec(mono: Samples, sample_rate: int, codec: str, level: float) -> Samples:
    container, subtype, rates = _CODECS[codec]
    rate = next((rate for rate in rates if rate >= sample_rate), rates[-1])
    file = io.BytesIO()
    # The zeros give the shortest signal a whole frame, and make up for any samples that are lost at the end.
    given = np.clip(soxr.resample(np.pad(mono, (0, sample_rate // 4)), sample_rate, rate), -1, 1)
    options = {} if container == "WAV" else {"compression_level": level}
    with soundfile.SoundFile(file, "w", rate, 1, subtype, format=container, **options) as sound:
        for first in range(0, len(given), _WRITTEN_AT_ONCE):
            sound.write(given[first : first + _WRITTEN_AT_ONCE])
    decoded = soundfile.read(io.BytesIO(file.getvalue()), len(given), dtype="float32")[0]
    return soxr.resample(decoded, rate, sample_rate)[: len(mono)]


@dataclasses.dataclass(frozen=True)
class Codec(Transform):
    """Encodes and decodes each channel with one of `codecs`, through libsndfile, and keeps the timing.

    `gsm`, `ulaw` and `alaw` work at 8 kHz. For the others, `level` goes from 0, the best quality, to 0.99.

    >>> augmented = gs.Audio(transforms=[gs.transforms.Codec(["opus", "gsm"], level=(0.8, 0.99))])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [augmented]).batches[0]
    """

    codecs: Annotated[tuple[_CodecName, ...], pydantic.Field(min_length=1)] = ("opus",)
    level: Annotated[Range, _within(0, 0.99)] = (0.8, 0.99)
    drawn: ClassVar[tuple[str, ...]] = ("index", "level")

    def apply(self, audio: Samples, sample_rate: int, rng: np.random.Generator) -> Any:
        index = int(rng.integers(len(self.codecs)))
        level = rng.uniform(*np.array(self.level))
        headroom = max(np.abs(audio).max(), np.float32(1))
        channels = audio.reshape(len(audio), -1).T / headroom
        decoded = [_through_codec(mono, sample_rate, self.codecs[index], level) for mono in channels]
        return np.stack(decoded, axis=1).reshape(audio.shape) * headroom, {"index": index, "level": level}


@dataclasses.dataclass(frozen=True)
class Clip(Transform):
    """Saturates at `db` below the signal's peak: with chance `hard` by cutting, and otherwise by tanh.

    >>> augmented = gs.Audio(transforms=[gs.transforms.Clip(db=(3, 12), hard=1)])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [augmented]).batches[0]
    """

    db: Annotated[Range, _within(0, 200)] = (0, 24)
    hard: Annotated[float, pydantic.Field(ge=0, le=1)] = 0.5
    drawn: ClassVar[tuple[str, ...]] = ("db", "hard")

    def apply(self, audio: Samples, sample_rate: int, rng: np.random.Generator) -> Any:
        db = rng.uniform(*np.array(self.db))
        is_hard = rng.random() < self.hard
        if limit := np.abs(audio).max() * np.float32(10 ** (-db / 20)):
            audio = np.clip(audio, -limit, limit) if is_hard else limit * np.tanh(audio / limit)
        return audio, {"db": db, "hard": is_hard}


@dataclasses.dataclass(frozen=True)
class PacketLoss(Transform):
    """Silences about a `share` of the packets of `ms` each, in runs of `burst` packets on average.

    >>> augmented = gs.Audio(transforms=[gs.transforms.PacketLoss(share=(0, 0.2), burst=3)])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [augmented]).batches[0]
    """

    share: Annotated[Range, _within(0, 1)] = (0, 0.1)
    ms: Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)] = 20
    burst: Annotated[float, pydantic.Field(ge=1, allow_inf_nan=False)] = 1
    drawn: ClassVar[tuple[str, ...]] = ("share",)

    def apply(self, audio: Samples, sample_rate: int, rng: np.random.Generator) -> Any:
        share = rng.uniform(*np.array(self.share))
        size = max(round(self.ms / 1000 * sample_rate), 1)
        packets = -(-len(audio) // size)
        runs = np.cumsum(rng.random(packets) < 1 / self.burst)  # each is lost or kept as a whole
        audio[np.repeat((rng.random(packets + 1) < share)[runs], size)[: len(audio)]] = 0
        return audio, {"share": share}
