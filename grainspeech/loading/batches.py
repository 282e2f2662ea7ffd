"""`batch = read(plan(index, config, seed)[step])`, with no threads, state or Grain."""

import contextlib
import copy
import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.fingerprints import describe_value, function_name, hash_texts
from grainspeech.batching.base import Batching, Indices, MixStart, Plan, PlannedBatch, Shape, plain_rows
from grainspeech.batching.calendar import Calendar
from grainspeech.batching.mix_plan import WholeBatchMix
from grainspeech.corpus.views.example_map import index_chunks
from grainspeech.corpus.views.view import View, Weighting
from grainspeech.fields.field import Batch, Field
from grainspeech.loading.assembly import Assembly, Request
from grainspeech.loading.binding import Binding
from grainspeech.loading.damage import DamagePolicy
from grainspeech.loading.length_measure import LengthMeasure, budget_of
from grainspeech.loading.packing import Packer
from grainspeech.loading.plain_start import describe_examples, plain_start
from grainspeech.loading.plan_input import mix_input, plan_input
from grainspeech.loading.run_buffer import RunBuffer
from grainspeech.loading.shapes import ArrayType, ShapeLimits
from grainspeech.loading.timings import Timings
from grainspeech.store.block_reader import CancelCheck, DamagedSpanError, never_cancelled
from grainspeech.store.fetching import Listener, batch_fetches
from grainspeech.store.layout import MAX_EXAMPLES

_SAMPLED = 1 << 12


class HostRows(NamedTuple):
    """A host's equal share of the rows. Those past the end of the batch are filler."""

    host: int = 0
    hosts: int = 1

    def of(self, rows: int) -> Indices:
        share = -(-rows // self.hosts)
        return np.arange(self.host * share, (self.host + 1) * share)


class Step(NamedTuple):
    """One step of a run, as it is planned."""

    epoch: int  # of the plan
    batch: PlannedBatch


class Read(NamedTuple):
    """Some rows of a step, as they were read."""

    arrays: Batch
    assembly: Assembly  # that made them, before any packing
    is_real: NDArray[np.bool_]  # whether each row is neither filler nor a stand-in

    def transform_seeds(self) -> NDArray[np.int32]:
        """A seed for each row. A packed row is keyed by its first segment."""
        rows = self.assembly.rows
        return rows.seeds("transform")[np.diff(rows.positions, prepend=-1) != 0]


class Batches:
    """Every batch of an endless run, by step number. Thread-safe."""

    def __init__(
        self,
        view: View,
        batching: Batching,
        fields: Sequence[Field],
        seed: int,
        shuffle: bool,
        skip_damaged: bool,
        mix_start: MixStart | None = None,
    ) -> None:
        if not len(view):
            raise GrainspeechError(f"There are no examples to load: {view.history()}.")
        if len(view) > MAX_EXAMPLES:
            raise GrainspeechError(
                f"There are {len(view):,} examples, and a batch's int32 `index` can count {MAX_EXAMPLES:,}. "
                "Use fewer, such as windows with a longer hop."
            )
        self.view = view
        self.batching = batching
        self.seed = seed
        self.shuffle = shuffle
        self.timings = Timings()
        self.binding = Binding(view, fields)
        self.damage = DamagePolicy(self.binding, seed, skip_damaged)
        self.measure = LengthMeasure(self.binding, budget_of(batching, self.binding), batching.extra_padding())
        self.examples = plan_input(self.binding, self.measure)
        if weighting := view.weighting:
            self.plan = self._plan_mix(weighting, mix_start, fields)
        else:
            self.plan = batching.plan(self.examples, seed, shuffle)
        self.calendar = Calendar(self.plan)
        self.run_buffer = None
        if self.plan.run_length and view.stores.is_remote:
            self.run_buffer = RunBuffer(self.binding.view, self.plan.run_length, len(self.plan.steps_by_shape))
        self._shape_limits = dict[Shape, ShapeLimits]()
        shape = next(iter(self.plan.steps_by_shape))
        self._packer = Packer(self.binding, self.measure, shape) if shape.segments else None
        self._fields = fields
        self.fingerprint = self._fingerprint(fields)

    def going_on_from(self, start: MixStart) -> "Batches":
        """The batches of the same Mix, had it been given this start."""
        assert self.view.weighting
        batches = copy.copy(self)
        batches.plan = self._plan_mix(self.view.weighting, start, self._fields)
        batches.calendar = Calendar(batches.plan)
        batches.fingerprint = batches._fingerprint(self._fields)
        return batches

    def _plan_mix(self, weighting: Weighting, start: MixStart | None, fields: Sequence[Field]) -> Plan:
        if not self.shuffle:
            raise GrainspeechError(
                "A Mix draws at random, so it needs shuffle=True. To evaluate, use gs.Corpus([mix])."
            )
        load_alone = functools.partial(Batches, batching=self.batching, fields=fields, skip_damaged=False)
        mix = mix_input(self.binding, self.measure, weighting, start)
        mix = mix._replace(plain=plain_start(start, weighting.parts, load_alone))
        return self.batching.plan_mix(self.examples, mix, self.seed) or WholeBatchMix(
            mix, self.seed, lambda part, seed: self.batching.plan(part, seed, True)
        )

    def _fingerprint(self, fields: Sequence[Field]) -> dict[str, Any]:
        view = self.view
        batching = self.batching
        checksums = self.binding.checksums()
        listed = [*checksums.items(), *((name, view.column_checksum(name)) for name in batching.columns())]
        fingerprint = {
            **describe_examples(view),
            "batching": batching.describe() + (f" <{self.plan.checksum}>" if self.plan.checksum else ""),
            "fields": ", ".join(field.describe() for field in fields),
            "columns": ", ".join(f"{name} <{checksum}>" for name, checksum in listed if checksum),
            "seed": self.seed,
            "shuffle": self.shuffle,
        }
        if functions := [function for part in (batching, *fields) for function in part.functions()]:
            described = (
                f"{function_name(function)} <{hash_texts(describe_value(function))}>" for function in functions
            )
            fingerprint["functions"] = ", ".join(described)
        if len(set(view.draw_names)) > 1:  # a first crop's name is always the same
            fingerprint["draws"] = ", ".join(view.draw_names)
        if measured := [*self.binding.length_checksums, *self.measure.length_checksums]:
            fingerprint["lengths"] = hash_texts(*measured)
        if None in checksums.values():
            fingerprint["data"] = self.binding.data_checksums()
        return fingerprint

    def row_types(self, shape: Shape) -> dict[str, ArrayType]:
        row = self.binding.row_types(self.measure.limits(shape))
        return self._packer.row_types(row) if self._packer else row

    def require_static_shapes(self, user: str) -> None:
        if not self.plan.is_static:
            raise GrainspeechError(
                f"{user} needs static shapes, and each batch of {self.batching.describe()} has its own. "
                "Give it shapes=, as in shapes=8."
            )

    def specs(self, count_rows: Callable[[int], int]) -> dict[Shape, dict[str, ArrayType]]:
        """The distinct types of batch, shortest first, each under the first planned shape that has it."""
        self.require_static_shapes("specs()")
        types: dict[Shape, dict[str, ArrayType]] = {}
        for shape in self.plan.steps_by_shape:
            row = self.row_types(shape)
            batch = {key: ArrayType((count_rows(shape.rows), *value.shape), value.dtype) for key, value in row.items()}
            if batch not in types.values():
                types[shape] = batch
        return types

    def most_bytes(self, rows: HostRows) -> int:
        """The bytes of a host's share of the batch that has the most padded audio."""
        shape = max(self.plan.steps_by_shape, key=lambda shape: shape.rows * shape.length)
        row_bytes = sum(math.prod(array.shape) * array.dtype.itemsize for array in self.row_types(shape).values())
        return len(rows.of(shape.rows)) * row_bytes

    def step(self, number: int) -> Step:
        epoch, step = self.calendar.locate(number)
        return Step(epoch, self.plan.batch(epoch, step))

    def sample_step(self, shape: Shape, second: int | None = None) -> Step:
        """The longest example that fits, in every row of a shape, for trying out a user's function.

        `second` is another example, for the second row.
        """
        fitting = int(self.examples.counts[self.examples.lengths <= shape.length].sum())
        for end in range(fitting, 0, -_SAMPLED):
            indices = self.examples.at_ranks(np.arange(max(end - _SAMPLED, 0), end))
            if shape.tokens is None or len(indices := indices[self.binding.token_counts(indices) <= shape.tokens]):
                break
        rows = np.full((shape.rows, shape.segments or 1), -1)
        rows[:, 0] = indices[-1]
        if second is not None:
            rows[1:2, 0] = second
        return Step(0, PlannedBatch.listing(shape, plain_rows(rows if shape.segments else rows[:, 0])))

    def example_with_most_tokens(self, length: int) -> int | None:
        """The index of the one with the most tokens among the examples of up to this length, if there are tokens."""
        if not self.binding.token_arrays:
            return None
        fitting = int(self.examples.counts[self.examples.lengths <= length].sum())
        candidates = []
        for ranks in index_chunks(fitting):
            indices = self.examples.at_ranks(ranks)
            candidates.append(indices[self.binding.token_counts(indices).argmax()])
        return int(candidates[self.binding.token_counts(np.array(candidates)).argmax()])

    def _limits(self, shape: Shape) -> ShapeLimits:
        if shape not in self._shape_limits:
            self._shape_limits[shape] = self.measure.limits(shape)
        return self._shape_limits[shape]

    def read(
        self,
        step: Step,
        positions: Indices,
        raise_if_cancelled: CancelCheck,
        numbers: Indices | None = None,
        is_tight: bool = False,
    ) -> Read:
        """These rows of a step.

        Args:
          numbers: The rows' places in the arrays that the user gets. By default they count from 0.
          is_tight: The shape need not be static, so leave out filler, unless there is nothing else, and spare padding.
        """
        started = time.perf_counter()
        rows = step.batch.rows(positions)
        self.timings.add_work("plan", time.perf_counter() - started)
        limits = None if is_tight or not self.plan.is_static else self._limits(step.batch.shape)
        if limits is None:
            kept = np.array([0]) if rows.is_filler.all() else np.flatnonzero(~rows.is_filler)
            rows = rows.at(kept)
            if numbers is not None:  # the global batch has no filler either
                is_real = ~step.batch.rows(np.arange(numbers.max() + 1)).is_filler
                numbers = (np.cumsum(is_real) - is_real)[numbers[kept]]
        numbers = np.arange(len(rows.indices)) if numbers is None else numbers
        if not self._packer:
            request = Request(rows.indices, rows.draws, numbers, limits, step.epoch, raise_if_cancelled)
            serving: contextlib.AbstractContextManager[Listener | None] = contextlib.nullcontext()
            if self.run_buffer and step.batch.runs:
                serving = self.run_buffer.serving(step.batch, positions, rows.indices)
            with serving as listener:
                read = self.assemble(request, rows.valid, listener)
            return read._replace(is_real=read.is_real & ~rows.is_filler)
        is_used = rows.indices >= 0
        places = numbers[np.nonzero(is_used)[0]]
        request = Request(
            rows.indices[is_used],
            rows.draws[is_used],
            places,
            limits,
            step.epoch,
            raise_if_cancelled,
            self._packer.widths,
        )
        flat = self.assemble(request, rows.valid[is_used])
        return Read(self._packer.pack(flat.arrays, is_used, flat.is_real), flat.assembly, ~rows.is_filler)

    def assemble(self, request: Request, valid: NDArray[np.bool_], listener: Listener | None = None) -> Read:
        """Runs the fields, with a row for each example. Only the stand-ins of damaged examples are not real."""
        with batch_fetches(listener) as fetches:
            try:
                assembly = Assembly(self.binding, self.seed, request, self.timings)
                arrays = assembly.batch(valid, fetches if self.view.stores.is_remote else None)
                return Read(arrays, assembly, np.ones(len(valid), bool))
            except DamagedSpanError as error:
                request, is_sound = self.damage.mend(request, error)
            assembly = Assembly(self.binding, self.seed, request, self.timings)
            return Read(assembly.batch(valid & is_sound), assembly, is_sound)

    def load(self, number: int, rows: HostRows, raise_if_cancelled: CancelCheck = never_cancelled) -> Batch:
        """A host's slice of the global batch."""
        step = self.step(number)
        positions = rows.of(step.batch.shape.rows)
        return self.read(step, positions, raise_if_cancelled, positions).arrays
