"""The `CropStart` field."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from grainspeech.base.errors import GrainspeechError, suggest
from grainspeech.base.options import Name
from grainspeech.fields.examples import Examples
from grainspeech.fields.field import Field
from grainspeech.fields.rows import Rows
from grainspeech.fields.specs import Spec


@dataclasses.dataclass(frozen=True)
class CropStart(Field):
    """`<of>_crop_start`, int32 (rows,): where each row of the array `of` starts in its stored example.

    It counts that array's samples or frames, as they would be without any change of speed. Windows and segments count
    too, as does the array's own `crop`. For a joined example, it is the start of the first part.

    >>> batch = gs.Loader(corpus.crop(0.5), gs.Fixed(1), [gs.Audio(), gs.CropStart()], shuffle=False).batches[0]
    >>> bool((corpus[0]["audio"][batch["audio_crop_start"][0] :][:4000] == batch["audio"][0]).all())
    True
    """

    of: Name = "audio"
    checksum: ClassVar[str] = ""

    @property
    def key(self) -> str:
        return f"{self.of}_crop_start"

    def specs(self, examples: Examples) -> Mapping[str, Spec]:
        timed = [name for name, spec in examples.specs.items() if spec.placement.runs_along_time]
        if self.of not in timed:
            raise GrainspeechError(
                f"CropStart: {self.of!r} is no array that runs along time. {suggest(self.of, timed)}"
            )
        return {self.key: Spec((), "int32")}

    def load(self, rows: Rows) -> Mapping[str, Any]:
        timeline = rows.timeline(self.of)
        owners, first_pieces = np.unique(timeline.owners, return_index=True)
        seconds = np.zeros(len(rows))
        seconds[owners] = -timeline.shift[first_pieces] / timeline.scale[first_pieces]
        hop = 1 if timeline.hop is None else timeline.hop
        return {self.key: np.rint(seconds * timeline.rate / hop).astype(np.int32)}
