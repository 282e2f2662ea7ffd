"""Computes the arrays that a TTS corpus lacks."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from grainspeech.base.options import Count, Natural, checked
from grainspeech.compat.megatts import recipes
from grainspeech.tools.upkeep.extend import Computation, OpenAudio, add_array

_TASK_SECONDS = 1800  # of audio: a few minutes of pitch tracking, or of a large model on a CPU


@checked
def prepare(
    corpus: str | Path,
    *,
    arrays: Sequence[Literal["mel", "pitch", "w2v"]] = ("mel", "pitch", "w2v"),
    wav2vec2: str | Path = "facebook/mms-300m",
    layer: Natural = 7,
    device: str | None = None,
    workers: Count | None = None,
    progress: bool | None = None,
) -> dict[str, int]:
    """Stores each array for the examples that lack it, and returns how many they were.

    What is already there is kept. If it is interrupted, the same call continues.

    Args:
      wav2vec2: A Hugging Face model name or a folder. It is loaded only if some example needs it.
      layer: Which of its hidden states; 0 is the input of the first transformer layer.
      device: For the model. By default a GPU, if there is one.
      workers: Processes for mel and pitch; one for each core by default.

    >>> gs.tts.prepare("corpora/train", arrays=["mel"], workers=1)
    {'mel': 40}
    """
    makers = {"mel": recipes.mel, "pitch": recipes.pitch, "w2v": recipes.Wav2Vec2(str(wav2vec2), layer, device)}
    counts = {}
    for name in arrays:
        identity, processes = (f"{wav2vec2} {layer}", 1) if name == "w2v" else ("", workers)
        computation = Computation(name, identity, functools.partial(_of_whole_audio, makers[name]), _TASK_SECONDS)
        counts[str(name)] = add_array(corpus, computation, False, processes, progress)
    return counts


def _of_whole_audio(make: Any, open_audio: OpenAudio) -> tuple[list[Any], float]:
    audio = open_audio(None, None)
    frames, rate = make(audio.read(), audio.rate)
    return [frames], rate
