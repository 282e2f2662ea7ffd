"""A user's own feature extractor."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.options import Count, Options, Positive

_SPARE_FRAMES = 2  # extractors differ in how they treat the ends


@dataclasses.dataclass(frozen=True)
class Extractor(Options):
    """For `gs.Features`: calls `function(audio, sample_rate)` on the host, on many threads at once.

    Args:
      function: From one float32 (samples,) to (frames, bins). The `extract` method of a Lhotse extractor fits.
      frame_shift: Seconds from one frame to the next. A signal may give two frames more than fit in it.
      bins: Values in a frame.

    >>> features = gs.Features(gs.features.Extractor(lambda audio, rate: abs(audio[::80, None]), 0.01, 1))
    >>> gs.Loader(corpus.crop(0.5), gs.Fixed(4), [features]).batches[0]["features_lengths"].tolist()
    [50, 50, 50, 50]
    """

    function: Callable[[Any, int], Any]
    frame_shift: Positive
    bins: Count

    def hop(self, rate: Any) -> Any:
        """In whole samples, rounded as Lhotse does."""
        return np.maximum(np.rint(self.frame_shift * rate), 1).astype(np.int64)

    def most_frames(self, samples: Any, rate: int) -> Any:
        return samples // max(int(self.frame_shift * rate), 1) + _SPARE_FRAMES

    def extract(self, audio: NDArray[np.float32], rate: int) -> NDArray[Any]:
        """In the type that the function gave. The function may overwrite `audio`."""
        values = np.asarray(self.function(audio, rate))
        most = self.most_frames(len(audio), rate)
        if values.shape[1:] != (self.bins,) or len(values) > most:
            raise GrainspeechError(
                f"{self.describe()} turned {len(audio)} samples at {rate} Hz into shape {values.shape}. "
                f"It must return (frames, {self.bins}), with at most {most} frames."
            )
        return values
