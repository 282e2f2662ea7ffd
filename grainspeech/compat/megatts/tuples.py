"""A batch as the tuple of the collate function of Mega-TTS 2 and HierSpeech++."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.buffers import BufferPool
from grainspeech.base.errors import GrainspeechError
from grainspeech.batching.base import Indices
from grainspeech.fields.field import Batch
from grainspeech.loading.assembly import Assembly
from grainspeech.loading.batches import Batches

_FIRST = ("text", "text_lengths", "mel", "mel_lengths", "w2v", "w2v_lengths")
_REST = ("pitch", "pitch_lengths", "tone", "language", "dur", "paths", "ref_mel", "ref_mel_lengths")
_CACHED_VALUES = 1 << 14  # transposed at a time, which is twice as fast as all at once


class TtsTuples:
    """Longest row first, channels before frames, and int64 for whole numbers. Pitch stays float32."""

    def __init__(self, batches: Batches, with_ids: bool) -> None:
        self._view = batches.view
        self._keys = (*_FIRST, "ids") if with_ids else _FIRST + _REST
        self._pools = {key: BufferPool() for key in self._keys}
        made = {*batches.binding.specs, "ids", "paths"}
        if missing := [key for key in self._keys if key not in made]:
            raise GrainspeechError(
                f"The TTS tuple needs {missing[0]!r}. Its fields are tts.Phonemes(), "
                "Aligned(['w2v', 'mel', 'pitch'], stride=8), tts.Durations() and tts.Reference()."
            )

    def __call__(self, batch: Batch, assembly: Assembly, kept: Indices) -> tuple[Any, ...]:
        ids = np.argsort(-batch["w2v_lengths"][kept], kind="stable")

        def output(key: str) -> Any:
            if key == "paths":
                column = "path" if "path" in self._view.columns else "id"
                return self._view.column(column, batch["index"][kept[ids]].astype(np.int64)).to_pylist()
            if key != "ids" and batch[key].ndim == 3:
                return self._transposed(key, batch[key], kept[ids])
            values = ids if key == "ids" else batch[key][kept[ids]]
            return values.astype(np.int64) if values.dtype.kind == "i" else values

        return tuple(map(output, self._keys))

    def _transposed(self, key: str, values: NDArray[Any], rows: Indices) -> NDArray[Any]:
        result = self._pools[key].empty((len(rows), values.shape[2], values.shape[1]), values.dtype)
        step = max(_CACHED_VALUES // values.shape[2], 1)
        for target, row in zip(result, rows, strict=True):
            for first in range(0, values.shape[1], step):
                target[:, first : first + step] = values[row, first : first + step].T
        return result
