"""Runs a loader's fields on some rows, and deals with rows that are damaged."""

import time
import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from grainspeech.batching.base import Indices
from grainspeech.corpus.views import View
from grainspeech.errors import DamageError, GrainspeechError
from grainspeech.fields.base import Batch, BoundField, Field, Request, Room, Spec, spec
from grainspeech.loading.alignment import warn_of_misalignment
from grainspeech.loading.timings import Timings
from grainspeech.store.block_reader import DamagedSpanError

_STAND_INS_TRIED = 64


class Assembly:
    """Thread-safe."""

    def __init__(self, view: View, fields: Sequence[Field], seed: int, skip_damaged: bool, timings: Timings) -> None:
        self._view, self._skip_damaged, self._timings = view, skip_damaged, timings
        self.damaged: dict[str, str] = {}
        self.bound = [field.bind_after(fields[:place], view, seed) for place, field in enumerate(fields)]
        warn_of_misalignment(self.bound)
        self.series = {name: series for field in self.bound for name, series in field.series.items()}
        for field in self.bound:
            field.link(self.series, self.bound)
        named = zip((field.key for field in fields), self.bound, strict=True)
        self._order = sorted(named, key=lambda pair: pair[1].follows is not None)
        self._counters = [field.token_counts for field in self.bound if field.token_counts]
        self.has_tokens = bool(self._counters)

    def planned_field(self) -> BoundField | None:
        """The one that makes the longest rows, and so decides the lengths that are planned."""
        timed = [
            (round(field.timing.lengths.max() / field.timing.sample_rate, 2), field)
            for field in self.bound
            if field.timing
        ]
        return max(timed, key=lambda pair: pair[0])[1] if timed else None

    def token_counts(self, indices: Indices) -> Indices:
        return np.max([count(indices) for count in self._counters], axis=0)

    def specs(self, room: Room) -> dict[str, Spec]:
        """Of one row."""
        row = {"index": spec(np.int32), "valid": spec(np.bool_), **dict.fromkeys(self._view.extra_keys, spec(np.int32))}
        for _, field in self._order:
            own = field.specs(room)
            if taken := own.keys() & row.keys():
                raise GrainspeechError(
                    f"Two arrays of the batch would be called {min(taken)!r}. Give a field another name=."
                )
            row |= own
        return row

    def _run(self, request: Request, valid: NDArray[np.bool_], is_packed: bool) -> Batch:
        batch: Batch = {"index": request.indices.astype(np.int32), "valid": valid}
        batch |= self._view.extra_arrays(request.indices)
        for key, field in self._order:
            started = time.perf_counter()
            batch |= field.load(request._replace(room=None) if is_packed and field.series else request)
            self._timings.add_work(key, time.perf_counter() - started)
        return batch

    def load(self, request: Request, valid: NDArray[np.bool_], is_packed: bool) -> tuple[Batch, NDArray[np.bool_]]:
        """With whether each row is sound. Damaged rows become filler, so shapes and steps stay those of other hosts."""
        try:
            return self._run(request, valid, is_packed), np.ones(len(valid), bool)
        except DamagedSpanError as error:
            damage = {row: self._damage_of(*row, request) for row in dict.fromkeys(_pairs(request))}
            lost = {row: found for row, found in damage.items() if found}
            if not self._skip_damaged:
                (index, _), cause = next(iter(lost.items()), ((request.indices[0], 0), error))
                raise self._named(cause, index, "Loader(on_error='skip') goes on without it") from None
        if lost and not self.damaged:
            first = next(iter(lost.values()))
            warnings.warn(f"Skipping damaged examples; see Loader.damaged. The first: {first}", stacklevel=1)
        self.damaged |= {self._view.id_of(index): str(error) for (index, _), error in lost.items()}
        candidates = [*damage, *((index, index) for index in self._others(request.room).tolist())]
        stand_in = next((row for row in candidates if row not in lost and not self._damage_of(*row, request)), None)
        if stand_in is None:
            (index, _), cause = next(iter(lost.items()))
            raise self._named(cause, index, "Too much is lost to make a batch")
        indices, draws = np.array([stand_in if row in lost else row for row in _pairs(request)]).T
        is_sound = np.array([row not in lost for row in _pairs(request)])
        return self._run(request._replace(indices=indices, draws=draws), valid & is_sound, is_packed), is_sound

    def _named(self, error: DamageError, index: int, cure: str) -> DamageError:
        return DamageError(f"{self._view.named(error, index)} {cure}.")

    def _damage_of(self, index: int, draw: int, request: Request) -> DamageError | None:
        alone = request.only([0])._replace(indices=np.array([index]), draws=np.array([draw]))
        try:
            self._run(alone, np.ones(1, bool), False)
        except DamagedSpanError as error:
            return DamageError(str(error))
        return None

    def _others(self, room: Room | None) -> Indices:
        """Some examples that would fit."""
        fitting = self._view.lengths["count"][: room.kinds if room else 1].sum()
        others = self._view.by_length(np.linspace(0, fitting - 1, _STAND_INS_TRIED, dtype=np.int64))
        return others if not room or room.tokens is None else others[self.token_counts(others) <= room.tokens]


def _pairs(request: Request) -> list[tuple[int, int]]:
    return list(zip(request.indices.tolist(), request.draws.tolist(), strict=True))
