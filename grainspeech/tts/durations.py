"""The `Durations` field."""

import dataclasses
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from grainspeech.batching.base import Indices
from grainspeech.corpus.encoded import Encoded, encode, row_chunks
from grainspeech.corpus.stores import Stores
from grainspeech.corpus.views import View
from grainspeech.errors import DamageError, GrainspeechError
from grainspeech.fields.aligned import BoundAligned
from grainspeech.fields.base import Batch, BoundField, Field, Request, Room, Series, Spec, spec
from grainspeech.fields.stored import StoredArray
from grainspeech.fields.tokens import BoundTokens
from grainspeech.fingerprints import hash_texts
from grainspeech.options import Name, NonNegative, Positive

_REPORTED_GAP = 0.1  # seconds


@dataclasses.dataclass(frozen=True)
class Durations(Field):
    """`dur`, int32 (rows, symbols): each symbol's ticks, which sum to exactly the length of the `Aligned` arrays.

    Ticks that are missing are shared between the first and the last symbol, and those of the stride go to the last,
    which also gives up any excess. A gap above 0.1 s is reported in a warning.

    Args:
      array: Holds the seconds of each symbol of the loader's `Phonemes` or `Tokens`.
      tick: In seconds; a frame must be a whole number of them. None makes it a frame.
      tolerance: The greatest gap, in seconds. More is an error.
    """

    array: Name = "dur"
    _: dataclasses.KW_ONLY
    tick: Positive | None = 0.01
    tolerance: NonNegative = 0.5

    @property
    def key(self) -> str:
        return self.array

    def bind(self, view: View, seed: int) -> BoundField:
        return _BoundDurations(self, view)


def read_durations(stores: Stores, name: str) -> Encoded:
    """Every stored row's seconds."""
    if stores.frame_shape(name):
        raise GrainspeechError(f"The array {name!r} of {stores} must have one number for each symbol.")

    def chunks() -> Iterator[tuple[Any, Any]]:
        for rows in row_chunks(len(stores)):
            spans = stores.spans(rows, name)
            try:
                yield (
                    np.concatenate([own.ravel() for own in stores.read_each(rows, spans, name)], dtype=float),
                    spans["frames"],
                )
            except DamageError as error:
                raise DamageError(f"The array {name!r}: {error}. Run `grainspeech verify`.") from None

    return encode(chunks, np.float64, f"durations-{hash_texts(stores.fingerprint, stores.array_checksum(name))}")


class _BoundDurations(BoundField):
    def __init__(self, field: Durations, view: View) -> None:
        self._field, self._view, self._array = field, view, StoredArray(view, field.array)
        self._seconds, self.data_checksum = read_durations(view.stores, field.array), self._array.checksum

    def link(self, series: Mapping[str, Series], fields: Sequence[BoundField]) -> None:
        aligned = [field for field in fields if isinstance(field, BoundAligned) and not field.field.crop]
        texts = [field for field in fields if isinstance(field, BoundTokens)]
        if len(aligned) != 1 or len(texts) != 1:
            raise GrainspeechError(
                "Durations needs one Aligned field that has no crop, and one Phonemes or Tokens field."
            )
        self._aligned, self._text = aligned[0], texts[0]
        self._tick = self._field.tick or 1 / self._aligned.frame_rate
        self._per_frame = round(1 / (self._aligned.frame_rate * self._tick))
        if not math.isclose(self._per_frame * self._aligned.frame_rate * self._tick, 1, rel_tol=1e-6):
            raise GrainspeechError(
                f"Durations: a frame is not a whole number of ticks of {self._tick:g} s. Pass tick=None."
            )
        large = np.concatenate([self._check(indices) for indices in self._view.chunks()])
        if len(large):
            warnings.warn(
                f"The durations of {len(large):,} examples are more than {_REPORTED_GAP} s off their frames, and were "
                f"stretched or cut at the ends. The first: {self._array.describe(large[0])}.",
                stacklevel=1,
            )

    def _fit(self, rows: Indices) -> tuple[Indices, Indices, Indices, Indices]:
        """Each symbol's row, place and ticks before the stride is made up; and each row's gap."""
        row, place, seconds = self._seconds.items(rows)
        ticks, counts = np.rint(seconds / self._tick).astype(np.int64), self._seconds.lengths[rows]
        firsts = np.cumsum(counts) - counts
        gaps = self._aligned.stored_frames(rows) * self._per_frame - np.add.reduceat(ticks, firsts)
        ticks[firsts] += np.maximum(gaps, 0) // 2
        spoken = np.maximum.reduceat(place * (ticks > 0), firsts)  # a closing mark has no ticks to give up
        ticks[firsts + np.where(gaps < 0, spoken, counts - 1)] += gaps - np.maximum(gaps, 0) // 2
        return row, place, ticks, gaps

    def _check(self, indices: Indices) -> Indices:
        """Returns the rows that have a large gap."""
        rows = self._view.rows(indices)
        counts, symbols = self._seconds.lengths[rows], self._text.own_counts(indices)
        if (is_bad := (counts != symbols) | (counts == 0)).any():
            bad = is_bad.argmax()
            raise GrainspeechError(
                f"{self._array.describe(rows[bad])} has {counts[bad]} durations for {symbols[bad]} symbols."
            )
        row, _, ticks, gaps = self._fit(rows)
        if (is_bad := np.abs(gaps) * self._tick > self._field.tolerance + 1e-9).any() or (ticks < 0).any():
            bad = is_bad.argmax() if is_bad.any() else row[(ticks < 0).argmax()]
            cause = "beyond the tolerance" if is_bad.any() else "so a duration would be negative"
            raise GrainspeechError(
                f"{self._array.describe(rows[bad])} is {abs(gaps[bad]) * self._tick:g} s "
                f"{'shorter' if gaps[bad] > 0 else 'longer'} than its frames, {cause}. "
                "Align it again, or filter it out."
            )
        return rows[np.abs(gaps) * self._tick > _REPORTED_GAP + 1e-9]

    def specs(self, room: Room) -> dict[str, Spec]:
        return {self._field.key: spec(np.int32, self._text.width(room))}

    def load(self, request: Request) -> Batch:
        rows, text = self._view.rows(request.indices), self._text
        (row, place, ticks, _), frames = self._fit(rows), self._aligned.stored_frames(rows)
        ticks[np.cumsum(self._seconds.lengths[rows]) - 1] += (
            self._aligned.to_stride(frames) - frames
        ) * self._per_frame
        durations = np.zeros((len(rows), text.width_for(request)), np.int32)
        durations[row, text.field.spread(place)] = ticks
        return {self._field.key: durations}
