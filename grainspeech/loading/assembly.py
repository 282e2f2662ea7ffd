"""Runs a loader's fields on some rows, and finds the example at fault when that fails."""

import warnings

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import DamageError, GrainspeechError
from grainspeech.fields.casting import CastError
from grainspeech.fields.computed import NOT_A_FIELDS_FAULT, Computed
from grainspeech.fields.field import Batch
from grainspeech.loading.binding import Binding, Room
from grainspeech.loading.outputs import Outputs, Request
from grainspeech.loading.timings import Timings
from grainspeech.store.block_reader import DamagedSpanError
from grainspeech.store.stores import Indices

_STAND_INS_TRIED = 64


class Assembly:
    """Thread-safe."""

    def __init__(self, binding: Binding, seed: int, skip_damaged: bool, timings: Timings) -> None:
        self._binding, self._view, self._seed = binding, binding.view, seed
        self._skip_damaged, self._timings = skip_damaged, timings
        self.damaged: dict[str, str] = {}

    def outputs(self, request: Request) -> Outputs:
        return Outputs(self._binding, self._seed, request, self._timings)

    def _run(self, request: Request, valid: NDArray[np.bool_]) -> tuple[Batch, Outputs]:
        outputs = self.outputs(request)
        batch: Batch = {"index": request.indices.astype(np.int32), "valid": valid}
        batch |= self._view.extra_arrays(request.indices)
        for key, partner in self._binding.partner_keys.items():
            partners = outputs.rows.partner_list(partner)
            batch[key] = partners.view.partner_numbers(partners.indices).astype(np.int32)
        try:
            for key in self._binding.bound:
                outputs.run(key)
        except NOT_A_FIELDS_FAULT:
            raise
        except Exception as error:
            self._name_the_example(error, outputs.running[-1], request)
            raise
        return batch | outputs.arrays, outputs

    def _name_the_example(self, error: Exception, key: str, request: Request) -> None:
        """The errors of a user's field become ours. A function in a built-in one keeps its own, and gets a note."""
        field = self._binding.fields[key]
        is_users = not field.is_built_in()
        if isinstance(error, GrainspeechError) and not is_users and "example" in str(error):
            return
        place, cause = "a batch", error
        for row in dict.fromkeys(_pairs(request)):
            try:
                Outputs(self._binding, self._seed, request.alone(*row)).run(key)
            except type(error) as alone:
                place, cause = f"example {self._view.id_of(row[0])!r}", alone
                break
            except Exception:  # another fault, which will have its own turn
                continue
        if is_users or isinstance(field, Computed) or isinstance(error, CastError):
            raise GrainspeechError(f"{field.describe()} failed on {place}: {type(cause).__name__}: {cause}") from error
        error.add_note(f"It came from {field.describe()}, on {place}.")

    def load(self, request: Request, valid: NDArray[np.bool_]) -> tuple[Batch, Outputs, NDArray[np.bool_]]:
        """With whether each row is sound. Damaged rows become filler, so shapes and steps stay those of other hosts."""
        try:
            return *self._run(request, valid), np.ones(len(valid), bool)
        except DamagedSpanError as error:
            damage = {row: self._damage_of(*row, request) for row in dict.fromkeys(_pairs(request))}
            lost = {row: cause for row, cause in damage.items() if cause}
            if not self._skip_damaged:
                (index, _), cause = next(iter(lost.items()), ((request.indices[0], 0), error))
                raise self._named(cause, index, "Loader(on_error='skip') goes on without it") from None
        if lost and not self.damaged:
            first = next(iter(lost.values()))
            warnings.warn(f"Skipping damaged examples; see Loader.damaged. The first: {first}", stacklevel=1)
        self.damaged |= {self._view.id_of(index): str(error) for (index, _), error in lost.items()}
        candidates = [*damage, *((index, index) for index in self.fitting(request.room).tolist())]
        stand_in = next((row for row in candidates if row not in lost and not self._damage_of(*row, request)), None)
        if stand_in is None:
            (index, _), cause = next(iter(lost.items()))
            raise self._named(cause, index, "Too much is lost to make a batch")
        indices, draws = np.array([stand_in if row in lost else row for row in _pairs(request)]).T
        is_sound = np.array([row not in lost for row in _pairs(request)])
        return *self._run(request._replace(indices=indices, draws=draws), valid & is_sound), is_sound

    def _named(self, error: DamageError, index: int, cure: str) -> DamageError:
        return DamageError(f"{self._view.named(error, index)} {cure}.")

    def _damage_of(self, index: int, draw: int, request: Request) -> DamageError | None:
        try:
            self._run(request.alone(index, draw), np.ones(1, bool))
        except DamagedSpanError as error:
            return DamageError(str(error))
        return None

    def fitting(self, room: Room | None) -> Indices:
        """Some examples that would fit."""
        count = self._view.lengths["count"][: room.kinds if room else 1].sum()
        others = self._view.by_length(np.linspace(0, count - 1, _STAND_INS_TRIED, dtype=np.int64))
        if room and room.tokens is not None:
            others = others[self._binding.token_counts(others) <= room.tokens]
        if room and room.budgeted and self._binding.specs[room.budgeted[0]].lengths:
            others = others[self._binding.lengths(room.budgeted[0], others) <= room.budgeted[1]]
        return others


def _pairs(request: Request) -> list[tuple[int, int]]:
    return list(zip(request.indices.tolist(), request.draws.tolist(), strict=True))
