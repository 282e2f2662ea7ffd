"""`batch = read(plan(index, config, seed)[step])`, with no threads, state or Grain."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from grainspeech.batching.base import Batching, Examples, Indices, Shape
from grainspeech.corpus.views import View
from grainspeech.errors import DamageError, GrainspeechError
from grainspeech.fields.base import Batch, BoundField, Field, Request, Spec, Timing, spec
from grainspeech.store.block_reader import DamagedSpanError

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

    def __init__(self, view: View, batching: Batching, fields: Sequence[Field], seed: int, shuffle: bool) -> None:
        if not len(view):
            raise GrainspeechError(f"There are no examples to load: {view.history()}.")
        self.view = view
        bound = [field.bind(view, seed) for field in fields]
        timing = next((field.timing for field in bound if field.timing), None) or _stored_timing(view)
        planned = np.maximum.accumulate(timing.lengths)  # mixed rates can round against their order
        lengths, firsts = np.unique(planned, return_index=True)
        counts = np.add.reduceat(view.lengths["count"], firsts)
        self.examples = Examples(lengths, counts, timing.sample_rate, view.by_length, view.id_of)
        self.plan = batching.plan(self.examples, seed, shuffle)
        self.steps_per_epoch = self.plan.steps
        self._row_specs = _join_specs(bound, planned, list(self.plan.steps_by_shape))
        self.fields = {field.key: made for field, made in zip(fields, bound, strict=True)}
        self.fingerprint: dict[str, Any] = {
            "corpus": f"{len(view.stores)} examples <{view.stores.fingerprint}>",
            "selection": f"{len(view)} examples <{view.fingerprint}>" if view.fingerprint else "everything",
            "batching": batching.describe(),
            "fields": ", ".join(field.describe() for field in fields),
            "columns": ", ".join(
                f"{key} <{made.data_checksum}>" for key, made in self.fields.items() if made.data_checksum
            ),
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

    def load(self, step: int, choose_rows: RowChooser, checkpoint: Callable[[], None] = lambda: None) -> Batch:
        epoch, step = divmod(step, self.steps_per_epoch)
        shape, members = self.plan.batch(epoch, step)
        positions = choose_rows(shape.rows)
        indices, valid = members[positions % len(members)], positions < len(members)
        batch: Batch = {"index": indices.astype(np.int32), "valid": valid}
        try:
            for field in self.fields.values():
                batch |= field.load(Request(indices, shape, epoch, checkpoint))
        except DamagedSpanError as error:
            example = self.view.id_of(indices[error.position])
            raise DamageError(f"Example {example!r}: {error}. Run `grainspeech verify`.") from None
        return batch


def _stored_timing(view: View) -> Timing:
    rate = int(view.lengths["rate"].max())
    return Timing(np.ceil(view.lengths["frames"] * (rate / view.lengths["rate"])).astype(np.int64), rate)


def _join_specs(fields: list[BoundField], planned: Indices, shapes: list[Shape]) -> dict[Shape, dict[str, Spec]]:
    joined = {shape: {"index": spec(np.int32), "valid": spec(np.bool_)} for shape in shapes}
    for field in fields:
        for shape, row in field.prepare(planned, shapes).items():
            if taken := row.keys() & joined[shape].keys():
                raise GrainspeechError(
                    f"Two arrays of the batch would be called {min(taken)!r}. Give a field another name=."
                )
            joined[shape] |= row
    return joined
