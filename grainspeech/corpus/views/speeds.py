"""A view of examples played faster or slower. It holds nothing for each example."""

import functools
from typing import Any

import numpy as np
import pyarrow as pa

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.clock.pieces import Floats, Pieces, played
from grainspeech.corpus.views.derived import OneToOne
from grainspeech.corpus.views.example_map import Draw
from grainspeech.corpus.views.order import LengthOrder, ResizedOrder
from grainspeech.corpus.views.time_facts import TimeFacts
from grainspeech.corpus.views.view import View
from grainspeech.store.column_tables import python_values
from grainspeech.store.layout import Table
from grainspeech.store.stores import Indices


class SpeedView(OneToOne):
    """Examples that are played `factor` times as fast, which also changes their pitch."""

    stored_kind = "speed"

    def __init__(self, parent: View, factor: float) -> None:
        if "speed" in parent.columns and not parent.time.changes_speed:
            raise GrainspeechError(f"speeds() adds the column 'speed', and {parent} already has one.")
        self.made_columns = {
            "id": pa.string(),
            "num_samples": pa.int64(),
            "duration": pa.float64(),
            "speed": pa.float64(),
        }
        self.own_time = TimeFacts(changes_speed=True, fastest=factor)
        super().__init__(parent, factor)
        self._factor = factor

    @property
    def fingerprint(self) -> str:
        return hash_texts(self.parent.fingerprint, "speed", repr(self._factor))

    def _played(self, samples: Any) -> Indices:
        return np.maximum(played(samples, self._factor), 1)

    def clock(self, indices: Indices, draw: Draw | None) -> Pieces:
        return self.parent.clock(indices, draw).at_speed(self._factor)

    def spans(self, indices: Indices) -> Table:
        spans = self.parent.spans(indices)
        spans["frames"] = self._played(spans["frames"])
        return spans

    def planned_durations(self, indices: Indices) -> Floats:
        rates = self.parent.spans(indices)["rate"]
        return self._played(np.rint(self.parent.planned_durations(indices) * rates)) / rates

    @functools.cached_property
    def order(self) -> LengthOrder:
        order = self.parent.order
        return ResizedOrder(order, self._played(order.lengths["frames"]))

    def make_column(self, name: str, indices: Indices) -> pa.Array:
        if name == "id":  # as in Lhotse
            suffix = "" if self._factor == 1 else f"_sp{self._factor:g}"
            return pa.array([name + suffix for name in self.parent.column("id", indices).to_pylist()], pa.string())
        if name == "speed":
            before = python_values(self.parent, name, indices) if name in self.parent.columns else [1] * len(indices)
            return pa.array([round((speed or 1) * self._factor, 9) for speed in before], pa.float64())
        return super().make_column(name, indices)
