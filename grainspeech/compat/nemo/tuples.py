"""A batch as the tuple of NeMo's audio-to-label and audio-to-text datasets."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.audio.samples import repeat_into
from grainspeech.base.errors import GrainspeechError
from grainspeech.batching.base import Indices
from grainspeech.fields.field import Batch
from grainspeech.fields.labels.label import Label
from grainspeech.fields.signals.audio import Audio
from grainspeech.fields.text.tokens import Tokens
from grainspeech.loading.assembly import Assembly
from grainspeech.loading.batches import Batches


class NemoTuples:
    """(audio, audio_lengths, [audio2, audio2_lengths,] labels, label_lengths), without filler or spare padding."""

    def __init__(self, batches: Batches) -> None:
        self._audio = [field for field in batches.binding.fields.values() if isinstance(field, Audio)]
        labels = [key for key, field in batches.binding.fields.items() if isinstance(field, Label | Tokens)]
        if len(self._audio) not in (1, 2) or len(labels) != 1:
            raise GrainspeechError("style='nemo' needs one Audio field, or two for pairs, and one Label or Tokens.")
        self._label = labels[0]

    def __call__(self, batch: Batch, assembly: Assembly, kept: Indices) -> tuple[NDArray[Any], ...]:
        rows = batch if len(kept) == len(batch["valid"]) else {key: values[kept] for key, values in batch.items()}
        arrays = []
        for field in self._audio:
            lengths = rows[f"{field.name}_lengths"].astype(np.int64)
            audio = _cut(rows[field.name], lengths)
            if field.pad == "repeat":  # the tail of a repeat depends on the width
                for row, length in zip(audio, lengths.tolist(), strict=True):
                    repeat_into(row, length)
                lengths[:] = audio.shape[1]
            arrays += [audio, lengths]
        labels = rows[self._label]
        if f"{self._label}_lengths" in rows:
            lengths = rows[f"{self._label}_lengths"]
            labels = _cut(labels, lengths)
        elif "window_example" in rows:  # NeMo's VAD collate gives the frames of each signal here
            lengths = np.diff(np.flatnonzero(np.diff(rows["window_example"], prepend=-1, append=-1)))
        else:
            lengths = np.ones(len(labels), np.int64)
        return *arrays, labels.astype(np.int64) if labels.dtype == np.int32 else labels, lengths.astype(np.int64)


def _cut(values: NDArray[Any], lengths: NDArray[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(values[:, : lengths.max()]) if len(lengths) else values
