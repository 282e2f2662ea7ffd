"""The `SpanMask` field."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

import grainspeech as gs
from grainspeech.targets.common import Count, Natural, Share, require_padded


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpanMask(gs.Field):
    """The frames that wav2vec2 and HuBERT mask: bool (rows, frames), False on padding. Each row is drawn alone.

    A row of F frames gets `floor(share * F / span + u)` spans, with u uniform in [0, 1), and at least `min_spans`.
    Their starts differ, and they may overlap. A row that is shorter than a span gets none.

    Args:
      of: The array that the model is given.
      size: With `hop`, says that the model makes `(steps - size) // hop + 1` frames. For frames as they are, both are
        1.
      negatives: Adds `<name>_negatives`, int32 (rows, frames, negatives): for each masked frame, other masked frames of
        its row. They count within the row.

    >>> fields = [gs.Audio(sample_rate=16000), gs.targets.SpanMask(negatives=5)]
    >>> gs.Loader(corpus.crop(0.5), gs.Fixed(4), fields).batches[0]["mask_time_indices_negatives"].shape
    (4, 24, 5)
    """

    of: str = "audio"
    share: Share = 0.65
    span: Count = 10
    min_spans: Natural = 2
    size: Count = 400
    hop: Count = 320
    negatives: Natural = 0
    name: str = "mask_time_indices"
    checksum: ClassVar[str] = ""

    def _frames(self, steps: int) -> int:
        return max((steps - self.size) // self.hop + 1, 0)

    def specs(self, examples: gs.Examples) -> Mapping[str, gs.Spec]:
        if len(require_padded(examples, self.of, self).shape) > 1 and (self.size, self.hop) == (400, 320):
            raise gs.GrainspeechError(f"SpanMask: size and hop are wav2vec2's for samples. Give those for {self.of!r}.")
        specs = {self.name: gs.Spec((None,), "bool", like=self.of, resize=self._frames)}
        if self.negatives:
            specs[f"{self.name}_negatives"] = gs.Spec((None, self.negatives), "int32", like=self.name)
        return specs

    def load(self, rows: gs.Rows) -> Mapping[str, Any]:
        generators = rows.generators(self.name)
        lengths = rows.output(f"{self.of}_lengths").tolist()
        masks = [self._mask(self._frames(length), rng) for length, rng in zip(lengths, generators, strict=True)]
        if not self.negatives:
            return {self.name: masks}
        return {self.name: masks, f"{self.name}_negatives": list(map(self._negatives, masks, generators))}

    def _mask(self, frames: int, rng: np.random.Generator) -> NDArray[np.bool_]:
        mask = np.zeros(frames, bool)
        places = max(frames - self.span + 1, 0)
        count = max(int(self.share * frames / self.span + rng.random()), self.min_spans)
        mask[rng.permutation(places)[:count, None] + np.arange(self.span)] = True
        return mask

    def _negatives(self, mask: NDArray[np.bool_], rng: np.random.Generator) -> NDArray[np.int32]:
        masked = np.flatnonzero(mask)
        negatives = np.zeros((len(mask), self.negatives), np.int32)
        if len(masked) > 1:
            steps = rng.integers(1, len(masked), (len(masked), self.negatives))
            negatives[masked] = masked[(np.arange(len(masked))[:, None] + steps) % len(masked)]
        return negatives
