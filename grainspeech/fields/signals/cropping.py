"""`FieldCrop`: the crop of `Audio`, `Features` and `Aligned`. Unlike `Corpus.crop`, other fields do not follow it."""

from typing import Any, NamedTuple

import numpy as np

from grainspeech.fields.placement import Placement
from grainspeech.fields.rows import Rows
from grainspeech.store.column_tables import Indices


class FieldCrop(NamedTuple):
    """A random part of each example that one field chooses for itself, anew in each epoch.

    Fields with the same key and the same number of steps to choose from get the same part.
    """

    seconds: float
    key: str

    def starts(self, rows: Rows, lengths: Indices, sizes: Any) -> Indices:
        """The first step of each part of `sizes` steps, out of `lengths`. It is 0 where the example is too short."""
        return rows.below(self.key, lengths - sizes + 1)

    def applied_to(self, placement: Placement, samples: int) -> Placement:
        """The placement of an array after this crop, which is planned at so many samples in every length class."""
        return placement._replace(
            crop=self.seconds,
            crop_key=self.key,
            most_seconds=self.seconds,
            planned_samples=np.full_like(placement.planned_samples, samples),
            is_cut=True,
        )
