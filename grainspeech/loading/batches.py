"""`batch = read(plan(index, config, seed)[step])`, with no threads, state or Grain."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.batching.base import Batching, Indices, PlannedBatch, Shape
from grainspeech.batching.calendar import Calendar
from grainspeech.corpus.views import View
from grainspeech.errors import GrainspeechError
from grainspeech.fields.base import Batch, Field, Request, Room, Spec
from grainspeech.fields.packing import Packer
from grainspeech.fingerprints import describe_value, function_name, hash_texts
from grainspeech.loading.assembly import Assembly
from grainspeech.loading.examples import describe_examples
from grainspeech.loading.timings import Timings


class HostRows(NamedTuple):
    """A host's equal share of the rows. Those past the end of the batch are filler."""

    host: int = 0
    hosts: int = 1

    def of(self, rows: int) -> Indices:
        share = -(-rows // self.hosts)
        return np.arange(self.host * share, (self.host + 1) * share)


class Step(NamedTuple):
    epoch: int  # of the plan
    batch: PlannedBatch


class Batches:
    """Every batch of an endless run, by step number. Thread-safe."""

    def __init__(
        self, view: View, batching: Batching, fields: Sequence[Field], seed: int, shuffle: bool, skip_damaged: bool
    ) -> None:
        if not len(view):
            raise GrainspeechError(f"There are no examples to load: {view.history()}.")
        self.view, self.batching, self.seed, self.shuffle = view, batching, seed, shuffle
        self.timings = Timings()
        self.assembly = Assembly(view, fields, seed, skip_damaged, self.timings)
        self.fields = {field.key: made for field, made in zip(fields, self.assembly.bound, strict=True)}
        self.examples, self._planned = describe_examples(view, self.assembly, self.fields)
        self.plan = batching.plan(self.examples, seed, shuffle)
        self.calendar = Calendar(self.plan)
        fills = {key: fill for field in self.assembly.bound for key, fill in field.fills.items()}
        shape = next(iter(self.plan.steps_by_shape))
        self._packer = Packer(self.assembly.series, fills, self._planned, shape) if shape.segments else None
        if self._packer and any(field.follows for field in self.assembly.bound):
            raise GrainspeechError("Intervals and masks cannot be packed. A packed batch has its segments' own.")
        self._row_specs(shape)  # refuses two arrays of one name
        checksums = [(key, made.data_checksum) for key, made in self.fields.items()]
        checksums += [(name, view.table.column_checksum(name)) for name in batching.columns()]
        self.fingerprint: dict[str, Any] = {
            "corpus": f"{len(view.stores)} examples <{view.stores.fingerprint}>",
            "selection": f"{len(view)} examples <{view.fingerprint}>" if view.fingerprint else "everything",
            "batching": batching.describe() + (f" <{self.plan.checksum}>" if self.plan.checksum else ""),
            "fields": ", ".join(field.describe() for field in fields),
            "columns": ", ".join(f"{name} <{checksum}>" for name, checksum in checksums if checksum),
            "seed": seed,
            "shuffle": shuffle,
        }
        if functions := [function for part in (batching, *fields) for function in part.functions()]:
            self.fingerprint["functions"] = ", ".join(
                f"{function_name(function)} <{hash_texts(describe_value(function))}>" for function in functions
            )

    def _room(self, shape: Shape) -> Room:
        return Room(int(np.searchsorted(self._planned, shape.length, side="right")), shape.tokens)

    def planned_lengths(self, indices: Indices) -> Indices:
        """The most that the plan allows for, which for a short window is a whole one."""
        seconds = self.view.lengths["frames"] / self.view.lengths["rate"]
        return self._planned[np.searchsorted(seconds, self.view.planned_durations(indices))]

    def _row_specs(self, shape: Shape) -> dict[str, Spec]:
        row = self.assembly.specs(self._room(shape))
        return self._packer.specs(row) if self._packer else row

    def require_static_shapes(self, user: str) -> None:
        if not self.plan.is_static:
            raise GrainspeechError(
                f"{user} needs static shapes, and each batch of {self.batching.describe()} has its own. "
                "Give it shapes=, as in shapes=8."
            )

    def specs(self, count_rows: Callable[[int], int]) -> list[dict[str, Spec]]:
        """The distinct batch shapes, shortest first."""
        self.require_static_shapes("specs()")
        found: list[dict[str, Spec]] = []
        for shape in self.plan.steps_by_shape:
            row = self._row_specs(shape)
            batch = {key: Spec((count_rows(shape.rows), *value.shape), value.dtype) for key, value in row.items()}
            if batch not in found:
                found.append(batch)
        return found

    def most_bytes(self, rows: HostRows) -> int:
        """Of a host's share of the batch that has the most padded audio."""
        shape = max(self.plan.steps_by_shape, key=lambda shape: shape.rows * shape.length)
        return len(rows.of(shape.rows)) * sum(
            math.prod(own.shape) * own.dtype.itemsize for own in self._row_specs(shape).values()
        )

    def step(self, number: int) -> Step:
        epoch, step = self.calendar.locate(number)
        return Step(epoch, self.plan.batch(epoch, step))

    def read(
        self,
        step: Step,
        positions: Indices,
        checkpoint: Callable[[], None],
        numbers: Indices | None = None,
        is_tight: bool = False,
    ) -> tuple[Batch, Request, NDArray[np.bool_]]:
        """These rows of a step, the request that made them, and which are neither filler nor stand-ins.

        Args:
          numbers: The rows' places in the arrays that the user gets. By default they count from 0.
          is_tight: The shape need not be static, so leave out filler, unless there is nothing else, and spare padding.
        """
        started, rows = time.perf_counter(), step.batch.rows(positions)
        self.timings.add_work("plan", time.perf_counter() - started)
        room: Room | None = self._room(step.batch.shape)
        if is_tight or not self.plan.is_static:
            kept = np.array([0]) if rows.is_filler.all() else np.flatnonzero(~rows.is_filler)
            rows, room = rows.at(kept), None
            if numbers is not None:  # the global batch has no filler either
                is_real = ~step.batch.rows(np.arange(numbers.max() + 1)).is_filler
                numbers = (np.cumsum(is_real) - is_real)[numbers[kept]]
        indices, draws, valid, is_filler = rows
        make_request = functools.partial(Request, room=room, epoch=step.epoch, checkpoint=checkpoint, timelines={})
        if not self._packer:
            request = make_request(indices, draws, np.arange(len(indices)) if numbers is None else numbers)
            batch, is_sound = self.assembly.load(request, valid, is_packed=False)
            return batch, request, is_sound & ~is_filler
        is_used = indices >= 0
        request = make_request(indices[is_used], draws[is_used], np.nonzero(is_used)[0])
        flat, is_sound = self.assembly.load(request, valid[is_used], is_packed=True)
        return self._packer.pack(flat, is_used, is_sound), request, ~is_filler

    def load(self, number: int, rows: HostRows, checkpoint: Callable[[], None] = lambda: None) -> Batch:
        """A host's slice of the global batch."""
        step = self.step(number)
        positions = rows.of(step.batch.shape.rows)
        return self.read(step, positions, checkpoint, positions)[0]
