"""`batch = read(plan(index, config, seed)[step])`, with no threads, state or Grain."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.audio.resample import resampled_length
from grainspeech.batching.base import Batching, Examples, Indices, Shape
from grainspeech.corpus.views import View
from grainspeech.corpus.windows import WindowView
from grainspeech.errors import DamageError, GrainspeechError
from grainspeech.fields.base import Batch, BoundField, Field, Request, Spec, Timing, spec
from grainspeech.fields.classes import class_ids
from grainspeech.store.block_reader import DamagedSpanError

_STAND_INS_TRIED = 64
RowChooser = Callable[[int], Indices]  # from a global batch's row count to the rows to read


class HostRows(NamedTuple):
    """A host's equal share of the rows. Those past the end of the batch are filler."""

    host: int = 0
    hosts: int = 1

    def of(self, rows: int) -> Indices:
        share = -(-rows // self.hosts)
        return np.arange(self.host * share, (self.host + 1) * share)


class Batches:
    """Every batch of an endless run, by step number. Thread-safe."""

    def __init__(
        self, view: View, batching: Batching, fields: Sequence[Field], seed: int, shuffle: bool, skip_damaged: bool
    ) -> None:
        if not len(view):
            raise GrainspeechError(f"There are no examples to load: {view.history()}.")
        self.view, self.batching, self._skip_damaged = view, batching, skip_damaged
        self.damaged: dict[str, str] = {}
        bound = [field.bind(view, seed) for field in fields]
        timings = [field.timing for field in bound if field.timing] or [_stored_timing(view)]
        timing = max(timings, key=lambda timing: round(timing.lengths.max() / timing.sample_rate, 2))
        planned = np.maximum.accumulate(timing.lengths)  # mixed rates can round against their order
        lengths, firsts = np.unique(planned, return_index=True)
        counts = np.add.reduceat(view.lengths["count"], firsts)
        windows = view.counts if isinstance(view, WindowView) else np.zeros(0, np.int64)
        self.examples = Examples(
            lengths, counts, timing.sample_rate, view.by_length, view.id_of, functools.partial(class_ids, view), windows
        )
        self.plan = batching.plan(self.examples, seed, shuffle)
        self.steps_per_epoch = self.plan.steps
        self._row_specs = _join_specs(view, bound, planned, list(self.plan.steps_by_shape))
        self.fields = {field.key: made for field, made in zip(fields, bound, strict=True)}
        checksums = [(key, made.data_checksum) for key, made in self.fields.items()]
        checksums += [(name, view.table.column_checksum(name)) for name in batching.columns()]
        self.fingerprint: dict[str, Any] = {
            "corpus": f"{len(view.stores)} examples <{view.stores.fingerprint}>",
            "selection": f"{len(view)} examples <{view.fingerprint}>" if view.fingerprint else "everything",
            "batching": batching.describe(),
            "fields": ", ".join(field.describe() for field in fields),
            "columns": ", ".join(f"{name} <{checksum}>" for name, checksum in checksums if checksum),
            "seed": seed,
            "shuffle": shuffle,
        }

    def specs(self, count_rows: Callable[[int], int]) -> list[dict[str, Spec]]:
        """The distinct batch shapes, shortest first."""
        found: list[dict[str, Spec]] = []
        for shape, row in self._row_specs.items():
            batch = {key: Spec((count_rows(shape.rows), *value.shape), value.dtype) for key, value in row.items()}
            if batch not in found:
                found.append(batch)
        return found

    def shape_at(self, step: int) -> Shape:
        return self.plan.batch(*divmod(step, self.steps_per_epoch)).shape

    def load(
        self, step: int, choose_rows: RowChooser, checkpoint: Callable[[], None] = lambda: None, is_tight: bool = False
    ) -> Batch:
        epoch, step = divmod(step, self.steps_per_epoch)
        shape, members, draws = self.plan.batch(epoch, step)
        positions = choose_rows(shape.rows)
        indices, valid = members[positions % len(members)], positions < len(members)
        request = Request(
            indices, indices if draws is None else draws[positions % len(members)], shape, epoch, checkpoint, is_tight
        )
        try:
            return self._assemble(request, valid)
        except DamagedSpanError as error:
            if not self._skip_damaged:
                raise self._name_damage(error, indices[error.position]) from None
        return self._assemble_around_damage(request, valid)

    def _assemble(self, request: Request, valid: NDArray[np.bool_]) -> Batch:
        batch: Batch = {
            "index": request.indices.astype(np.int32),
            "valid": valid,
            **self.view.extra_arrays(request.indices),
        }
        for field in self.fields.values():
            batch |= field.load(request)
        return batch

    def _name_damage(self, error: DamageError, index: int) -> DamageError:
        cure = (
            "Too much is lost to make a batch" if self._skip_damaged else "Loader(on_error='skip') goes on without it"
        )
        return DamageError(f"Example {self.view.id_of(index)!r}: {error}. Run `grainspeech verify`. {cure}.")

    def _damage_of(self, index: int, draw: int, request: Request) -> DamageError | None:
        try:
            self._assemble(request._replace(indices=np.array([index]), draws=np.array([draw])), np.ones(1, bool))
        except DamagedSpanError as error:
            return DamageError(str(error))
        return None

    def _assemble_around_damage(self, request: Request, valid: NDArray[np.bool_]) -> Batch:
        """Damaged rows become filler, so shapes and step counts stay those of the other hosts."""
        rows = list(zip(request.indices.tolist(), request.draws.tolist(), strict=True))
        damage = {row: self._damage_of(*row, request) for row in dict.fromkeys(rows)}
        lost = {row: error for row, error in damage.items() if error}
        if lost and not self.damaged:
            first = next(iter(lost.values()))
            warnings.warn(f"Skipping damaged examples; see Loader.damaged. The first: {first}", stacklevel=1)
        self.damaged |= {self.view.id_of(index): str(error) for (index, _), error in lost.items()}
        fitting = self.examples.counts[self.examples.lengths <= request.shape.length].sum()
        others = self.view.by_length(np.linspace(0, fitting - 1, _STAND_INS_TRIED, dtype=np.int64)).tolist()
        candidates = [*damage, *((index, index) for index in others)]
        stand_in = next((row for row in candidates if row not in lost and not self._damage_of(*row, request)), None)
        if stand_in is None:
            (index, _), error = next(iter(lost.items()))
            raise self._name_damage(error, index)
        indices, draws = np.array([stand_in if row in lost else row for row in rows]).T
        is_sound = np.array([row not in lost for row in rows])
        return self._assemble(request._replace(indices=indices, draws=draws), valid & is_sound)


def _stored_timing(view: View) -> Timing:
    rate = int(view.lengths["rate"].max())
    return Timing(resampled_length(view.lengths["frames"], view.lengths["rate"], rate), rate)


def _join_specs(
    view: View, fields: list[BoundField], planned: Indices, shapes: list[Shape]
) -> dict[Shape, dict[str, Spec]]:
    joined = {
        shape: {"index": spec(np.int32), "valid": spec(np.bool_), **dict.fromkeys(view.extra_keys, spec(np.int32))}
        for shape in shapes
    }
    for field in fields:
        for shape, row in field.prepare(planned, shapes).items():
            if taken := row.keys() & joined[shape].keys():
                raise GrainspeechError(
                    f"Two arrays of the batch would be called {min(taken)!r}. Give a field another name=."
                )
            joined[shape] |= row
    return joined
