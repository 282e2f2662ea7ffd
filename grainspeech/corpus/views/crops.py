"""A view in which each example is a random stretch of itself. It holds nothing for each example."""

import fractions
import functools
import math
from typing import Any

import numpy as np
import pyarrow as pa

from grainspeech.audio.samples import to_samples
from grainspeech.base import frozen
from grainspeech.base.errors import GrainspeechError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.base.keyed import fraction
from grainspeech.clock.pieces import Floats, Pieces, whole_if_near
from grainspeech.corpus.views.derived import OneToOne
from grainspeech.corpus.views.example_map import Draw
from grainspeech.corpus.views.order import LengthOrder, ResizedOrder
from grainspeech.corpus.views.time_facts import TimeFacts
from grainspeech.corpus.views.view import View
from grainspeech.store.layout import Table
from grainspeech.store.stores import Indices

_COARSEST_GRID = 0.25  # seconds


@functools.cache
def grid_rate(frame_rates: tuple[float, ...]) -> float:
    """How often a second the frames of all the arrays start together, or those of the slowest if that is too seldom."""
    rates = [fractions.Fraction(rate).limit_denominator(10_000) for rate in frame_rates]
    shared = math.gcd(*(rate.numerator for rate in rates)) / math.lcm(*(rate.denominator for rate in rates))
    return shared if shared * _COARSEST_GRID >= 1 else min(frame_rates)


class CropView(OneToOne):
    """A random stretch of each example, of `seconds` at most, which is drawn anew in each epoch."""

    own_time = TimeFacts(cuts=True, is_random=True, renumbers_turns=True)
    stored_kind = "crop"
    made_columns = {"num_samples": pa.int64(), "duration": pa.float64()}  # noqa: RUF012

    def __init__(self, parent: View, seconds: float) -> None:
        super().__init__(parent, seconds)
        self._seconds = seconds
        self._draw_name = frozen.crop_draw_name(parent.time.is_random, len(parent.stages))
        self.draw_names = (*parent.draw_names, self._draw_name)
        if len(parent) and to_samples(seconds, parent.recordings.order.lengths["rate"].min()) < 1:
            raise GrainspeechError(f"crop({seconds:g}): a crop must last at least one sample.")
        self._add_stage(f"crop({seconds:g})")

    @property
    def fingerprint(self) -> str:
        return hash_texts(self.parent.fingerprint, "crop", repr(self._seconds))

    def _cropped(self, samples: Any, rates: Any) -> Indices:
        return np.minimum(samples, np.floor(self._seconds * rates + 1e-6).astype(np.int64))

    def clock(self, indices: Indices, draw: Draw | None) -> Pieces:
        clock = self.parent.clock(indices, draw)
        if draw is None:
            return clock._replace(is_whole=False)
        lengths = self._cropped(clock.lengths, clock.rates)
        chances = fraction(draw.keys(self._draw_name))
        spare = clock.lengths - lengths
        if not draw.frame_rates:
            return clock.cut((chances * (spare + 1)).astype(np.int64), lengths)
        # The grid is that of the stored row, in which the parent's example may start anywhere.
        hops = whole_if_near(clock.rates / grid_rate(draw.frame_rates))
        origins = (clock.starts - clock.offsets)[clock.firsts]
        first = np.ceil(origins / hops - 1e-6)
        last = np.floor((origins + spare) / hops + 1e-6)
        starts = np.rint((first + np.floor(chances * (last - first + 1))) * hops).astype(np.int64) - origins
        return clock.cut(np.clip(starts, 0, spare), lengths)

    def spans(self, indices: Indices) -> Table:
        spans = self.parent.spans(indices)
        spans["frames"] = self._cropped(spans["frames"], spans["rate"])
        return spans

    def planned_durations(self, indices: Indices) -> Floats:
        rates = self.parent.spans(indices)["rate"]
        return self._cropped(np.rint(self.parent.planned_durations(indices) * rates), rates) / rates

    @functools.cached_property
    def order(self) -> LengthOrder:
        order = self.parent.order
        return ResizedOrder(order, self._cropped(order.lengths["frames"], order.lengths["rate"]))
