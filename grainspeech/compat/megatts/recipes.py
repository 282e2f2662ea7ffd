"""How the original computes mel, pitch and wav2vec2 features. Each gives frames first, and their rate."""

import dataclasses
import functools
import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.audio.samples import Signal
from grainspeech.base.errors import BadEntryError, GrainspeechError, brief, import_extra
from grainspeech.compat.megatts.filelists import FRAME_RATE, PITCH_RATE, SAMPLE_RATE
from grainspeech.features.base import Framing, FrontEnd, mirror
from grainspeech.features.filters import htk_filters, periodic_hann
from grainspeech.features.ops import Array, Ops

Frames = tuple[NDArray[np.float32], float]
_HOP, _WINDOW = 320, 1280
_CROSSINGS, _ROLL_OFF, _BETA = 6, 0.99, 14.769656459379492  # torchaudio's Kaiser-windowed sinc
_YAAPT = {"frame_length": 20.0, "frame_space": 5.0, "tda_frame_length": 25.0, "nccf_thresh1": 0.25, "f0_max": 1100}


@functools.cache
def _sinc_kernels(old: int, new: int) -> tuple[NDArray[np.float32], int]:
    """One for each of the `new` samples that stand for `old` ones, and how far they reach before those."""
    cutoff = min(old, new) * _ROLL_OFF
    reach = math.ceil(_CROSSINGS * old / cutoff)
    times = np.clip(
        (np.arange(-reach, reach + old)[:, None] / old - np.arange(new) / new) * cutoff, -_CROSSINGS, _CROSSINGS
    )
    window = np.i0(_BETA * np.sqrt(1 - (times / _CROSSINGS) ** 2)) / np.i0(_BETA)
    return (np.sinc(times) * window * cutoff / old).astype(np.float32), reach


def waveform(signal: Signal, rate: int) -> NDArray[np.float32]:
    """Mono at 16 kHz, with zeros up to the next whole window."""
    audio = signal.mean(axis=1)
    if rate != SAMPLE_RATE:
        old, new = (value // math.gcd(rate, SAMPLE_RATE) for value in (rate, SAMPLE_RATE))
        kernels, reach = _sinc_kernels(old, new)
        stretches = np.lib.stride_tricks.sliding_window_view(np.pad(audio, (reach, reach + old)), len(kernels))[::old]
        audio = (stretches @ kernels).ravel()[: -(-len(audio) * new // old)]
    return np.pad(audio, (0, _WINDOW - len(audio) % _WINDOW))


@dataclasses.dataclass(frozen=True)
class _Mel(FrontEnd):
    @property
    def framing(self) -> Framing:
        return Framing(SAMPLE_RATE, _WINDOW, _HOP, 80)

    def count(self, samples: Any) -> Any:
        return samples // _HOP

    def _extend(self, ops: Ops, audio: Array, lengths: Array) -> Array:
        return mirror(ops, audio, lengths, _WINDOW // 2, _WINDOW // 2, repeat_edge=False)

    def _bins(self, ops: Ops, signal: Array) -> Array:
        rate, size, hop, bins = self.framing
        power = ops.power(ops.frames(signal, size, hop), periodic_hann(size), size)
        return ops.xp.log(ops.project(power, htk_filters(rate, size, bins, 0, rate / 2)) + 0.001)


def mel(signal: Signal, rate: int) -> Frames:
    audio = waveform(signal, rate)
    return _Mel()(audio[None], np.array([len(audio)]))[0][0], FRAME_RATE


def pitch(signal: Signal, rate: int) -> Frames:
    """Hz by YAAPT, and 0 where unvoiced."""
    yaapt, tools = (
        import_extra(f"amfm_decompy.{name}", "tts", "Computing pitch") for name in ("pYAAPT", "basic_tools")
    )
    audio = waveform(signal, rate).astype(np.float64)
    if not audio.any():
        return np.zeros(len(audio) // _HOP * 4, np.float32), PITCH_RATE
    try:
        with warnings.catch_warnings(action="ignore"):  # it divides by zero on every pause
            track = yaapt.yaapt(tools.SignalObj(np.pad(audio, _HOP // 2), SAMPLE_RATE), **_YAAPT)
    except (ValueError, IndexError, ArithmeticError) as error:
        raise BadEntryError(f"YAAPT fails on it ({error!r})") from None
    return track.samp_values.astype(np.float32), PITCH_RATE


class Wav2Vec2:
    """One hidden layer of a model, which is loaded when it is first needed."""

    def __init__(self, name: str, layer: int, device: str | None) -> None:
        self._name, self._layer, self._device = name, layer, device

    @functools.cached_property
    def _model(self) -> Any:
        torch, transformers = (
            import_extra(name, "tts", "Computing wav2vec2 features") for name in ("torch", "transformers")
        )
        try:
            model = transformers.AutoModel.from_pretrained(self._name, trust_remote_code=False)
            model = model.float().eval().to(self._device or ("cuda" if torch.cuda.is_available() else "cpu"))
        except (OSError, ValueError, RuntimeError, AssertionError) as error:
            raise GrainspeechError(f"The model {self._name!r} cannot be loaded: {brief(str(error), 300)}") from None
        if math.prod(getattr(model.config, "conv_stride", ())) != _HOP:
            raise GrainspeechError(f"{self._name!r} is not a wav2vec2 model with a frame every {_HOP} samples.")
        if self._layer > len(model.encoder.layers):
            raise GrainspeechError(
                f"{self._name!r} has the layers 0 to {len(model.encoder.layers)}, and no {self._layer}."
            )
        del model.encoder.layers[self._layer + 1 :]  # one is spared, since the last state may be normalised
        return model

    def __call__(self, signal: Signal, rate: int) -> Frames:
        model = self._model
        torch = import_extra("torch", "tts", "Computing wav2vec2 features")
        audio = torch.from_numpy(np.pad(waveform(signal, rate), 40, "reflect"))  # which makes the frames whole
        with torch.inference_mode():
            states = model(audio[None].to(model.device), output_hidden_states=True).hidden_states
        return states[self._layer][0].cpu().numpy(), FRAME_RATE
