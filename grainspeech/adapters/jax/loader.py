"""`JaxLoader`."""

import functools
import math
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import grain
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding

from grainspeech.adapters.jax.device_step import DeviceStep
from grainspeech.adapters.largest import largest_buckets
from grainspeech.base.errors import GrainspeechError
from grainspeech.batching.base import Indices, Shape
from grainspeech.batching.buckets import Buckets
from grainspeech.fields.casting import CastError, cast
from grainspeech.loader import Loader, MappedLoader, schedule_of
from grainspeech.loading.batches import HostRows, Step
from grainspeech.loading.iterators import StepIterator

_MEMORY_SHARE = 0.9  # the rest is for prefetched batches and fragmentation
_MOST_FILLER = 0.1  # the share of rows that micro-batches may add without a warning

Arrays = dict[str, jax.Array]


class _Layout(NamedTuple):
    """Where a global batch of some row count goes."""

    rows: int  # with the filler that makes the devices' shares equal
    local: Indices  # the rows of the plan that this process reads
    numbers: Indices  # their places in the arrays
    shares: list[tuple[jax.Device, slice]]  # each local device's part of those


class JaxLoader(grain.IterDataset):
    """A loader's batches on devices. Each is transferred by the thread that read it, ahead of its use.

    The iterator's state is the loader's, and counts only the batches handed out.

    Args:
      loader: With several JAX processes, leave its `shard` out: each process reads the rows that
        `sharding` gives to its devices. It may be `loader.map(f)` or `random_map`, if `f` keeps a row axis first.
      sharding: Splits the rows, and no other axis. By default they are split over all devices.
      transform: A function `(batch, keys)` to a new batch, jitted and run on the devices. `keys` has a JAX key for
        each row, which depends on the loader's seed, the epoch and the example, and not on the mesh. A result is split
        along the axis that has the rows, and one with no such axis, as a scalar, is on every device.
      micro_batches: For gradient accumulation: after any transform, each array is (micro_batches, rows, ...), with the
        second axis split. Row `r` goes to micro-batch `r % micro_batches`, and filler makes them equal.

    Attributes:
      replicated: The sharding that has a whole array on each of the same devices, as for a model's weights.

    >>> batch = next(iter(gs.jax.JaxLoader(gs.Loader(corpus.crop(0.5), gs.Fixed(8)))))
    >>> batch["audio"].shape
    (8, 4000)
    """

    def __init__(
        self,
        loader: Loader | MappedLoader,
        sharding: Sharding | None = None,
        *,
        transform: Callable[[Arrays, jax.Array], Any] | None = None,
        micro_batches: int | None = None,
    ) -> None:
        super().__init__()
        if micro_batches is not None and not (isinstance(micro_batches, int) and micro_batches > 0):
            raise GrainspeechError(f"JaxLoader: micro_batches is {micro_batches!r}; it should be a count.")
        self._schedule = schedule_of(loader)
        self._schedule.batches.require_static_shapes("JaxLoader")
        self.sharding = _rows_only(sharding or _all_devices())
        is_named = isinstance(self.sharding, NamedSharding)
        self.replicated = self.sharding.update(spec=PartitionSpec()) if is_named else self.sharding  # type: ignore[attr-defined]
        self._host = self._schedule.rows or HostRows()
        if not self.sharding.is_fully_addressable:
            if self._host not in (HostRows(), HostRows(jax.process_index(), jax.process_count())):
                raise GrainspeechError(
                    f"JaxLoader: the loader has shard={tuple(self._host)}, but this is process "
                    f"{jax.process_index()} of {jax.process_count()}. Leave shard out."
                )
            self._host = HostRows()
        if not self.sharding.addressable_devices:
            raise GrainspeechError(f"JaxLoader: process {jax.process_index()} has no device in {self.sharding}.")
        self._parts = self.sharding.num_devices // self.sharding.shard_shape((self.sharding.num_devices,))[0]
        self._transform = None
        if transform or micro_batches:
            self._transform = DeviceStep(transform, micro_batches, self.sharding, self._parts)
        self._micro_batches = micro_batches or 1
        self._layout = functools.cache(
            functools.partial(_lay_out, self.sharding, self._host, self._parts, self._micro_batches)
        )
        self.steps_per_epoch = self._schedule.first_step(1)
        if self._micro_batches > 1:
            self._warn_of_filler()

    def _warn_of_filler(self) -> None:
        steps = self._schedule.batches.plan.steps_by_shape
        planned = sum(count * len(self._host.of(shape.rows)) for shape, count in steps.items())
        made = sum(count * self._layout(shape.rows).rows for shape, count in steps.items())
        if made - planned > _MOST_FILLER * made:
            multiple = self._parts * self._micro_batches * self._host.hosts
            warnings.warn(
                f"JaxLoader: {1 - planned / made:.0%} of the rows are filler, to give each device an equal share of "
                f"{self._micro_batches} micro-batches. Make the rows a multiple of {multiple}, as with "
                f"rows_multiple={multiple}.",
                stacklevel=1,
            )

    def __len__(self) -> int:
        return self._schedule.length()

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> StepIterator[Any]:
        # Every process must launch its computations in the same order, so the transform is not left to the threads.
        return StepIterator(
            self._schedule, self._load, lambda made: self._transform(*made) if self._transform else made[0]
        )

    def specs(self) -> list[Any]:
        """Every global batch shape that can occur, after any transform, with its sharding."""
        specs = list[Any]()
        for shape in self._schedule.batches.specs(lambda rows: self._layout(rows).rows):
            if (batch := self._spec_at(shape)) not in specs:
                specs.append(batch)
        return specs

    def _inputs_at(self, shape: Shape) -> tuple[Any, jax.ShapeDtypeStruct]:
        """The specs of a batch before any transform, and of its seeds."""
        batches = self._schedule.batches
        rows = self._layout(shape.rows).rows
        batch: Any = {
            key: jax.ShapeDtypeStruct((rows, *row.shape), row.dtype) for key, row in batches.row_types(shape).items()
        }
        if self._schedule.maps:
            batch = self._make(batches.sample_step(shape), 0, lambda: None)[0]
        return jax.tree.map(self._spec_of, (batch, jax.ShapeDtypeStruct((rows,), np.int32)))

    def _spec_at(self, shape: Shape) -> Any:
        batch, seeds = self._inputs_at(shape)
        return self._transform.specs(batch, seeds) if self._transform else batch

    def _spec_of(self, array: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(array.shape, jax.dtypes.canonicalize_dtype(array.dtype), sharding=self.sharding)

    def compile(self, step: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
        """Compiles `step(*arguments, batch)` for every shape now, and returns a function to call in its place.

        `step` may already be jitted, to donate or shard its arguments. Give them the shardings that they will have.
        """
        jitted = _jitted(step)
        compiled = {_shapes_of(batch): jitted.lower(*arguments, batch).compile() for batch in self.specs()}

        def call(*given: Any) -> Any:
            if (shapes := _shapes_of(given[-1])) not in compiled:
                raise GrainspeechError(f"The last argument must be a batch of the JaxLoader, and has shapes {shapes}.")
            return compiled[shapes](*given)

        return call

    def largest_buckets(self, step: Callable[..., Any], *arguments: Any, memory: int | None = None) -> Buckets:
        """The `Buckets` with this loader's lengths, and at each the most rows for which a step has memory.

        It compiles `step(*arguments, batch)` as `compile` does, reads the compiler's memory analysis, and runs nothing.

        Args:
          memory: The bytes that a step may use on each device, with its arguments. By default 90 % of the device's.

        >>> import jax
        >>> batches = gs.jax.JaxLoader(gs.Loader(corpus.crop(0.5), gs.Fixed(1)))
        >>> batches.largest_buckets(lambda batch: 2 * batch["audio"], memory=100_000).rows[0] // jax.device_count()
        3
        """
        jitted = _jitted(step)
        limit = memory or self._device_memory()

        def fits(shape: Shape) -> bool:
            programs = [jitted.lower(*arguments, self._spec_at(shape))]
            if self._transform:
                programs.append(self._transform.lower(*self._inputs_at(shape)))
            return all(_bytes_used(program) <= limit for program in programs)

        return largest_buckets(self._schedule.batches, self._host.hosts * self._parts * self._micro_batches, fits)

    def _device_memory(self) -> int:
        device: Any = next(iter(self.sharding.addressable_devices))
        if not (limit := (device.memory_stats() or {}).get("bytes_limit")):
            raise GrainspeechError(f"largest_buckets: {device} does not say how much memory it has. Pass memory=.")
        return int(limit * _MEMORY_SHARE)

    def _load(self, step: int, raise_if_cancelled: Callable[[], None]) -> tuple[Arrays, jax.Array | None]:
        return self._make(self._schedule.batches.step(step), step, raise_if_cancelled)

    def _make(self, step: Step, number: int, raise_if_cancelled: Callable[[], None]) -> tuple[Arrays, jax.Array | None]:
        batches = self._schedule.batches
        layout = self._layout(step.batch.shape.rows)
        read = batches.read(step, layout.local, raise_if_cancelled, layout.numbers)
        batch = self._schedule.mapped(read.arrays, number)

        def put(path: Any, values: Any) -> jax.Array:
            values = _as_jax_holds_it(jax.tree_util.keystr(path), values, len(layout.local))
            parts = [jax.device_put(values[share], device) for device, share in layout.shares]
            return jax.make_array_from_single_device_arrays((layout.rows, *values.shape[1:]), self.sharding, parts)

        started = time.perf_counter()
        seeds = put((), read.transform_seeds()) if self._transform else None
        arrays = jax.tree_util.tree_map_with_path(put, batch)
        batches.timings.add_work("transfer", time.perf_counter() - started)
        # JAX sorts the keys of a dict.
        return {key: arrays[key] for key in batch} if type(batch) is dict else arrays, seeds


def _as_jax_holds_it(name: str, values: Any, rows: int) -> Any:
    """Without x64, JAX would wrap large integers around without a word."""
    values = np.asarray(values)
    if values.shape[:1] != (rows,):
        raise GrainspeechError(f"JaxLoader: batch{name} has shape {values.shape}, and must start with its {rows} rows.")
    try:
        return cast(values, np.dtype(jax.dtypes.canonicalize_dtype(values.dtype)))
    except (CastError, TypeError) as error:
        raise GrainspeechError(f"JaxLoader: batch{name} cannot go to a device: {error}.") from None


def _jitted(step: Callable[..., Any]) -> Any:
    return step if hasattr(step, "lower") else jax.jit(step)


def _bytes_used(program: Any) -> float:
    """On each device."""
    try:
        used = program.compile().memory_analysis()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" in str(error):  # a TPU's compiler refuses what cannot fit
            return math.inf
        raise
    held = used.argument_size_in_bytes + used.output_size_in_bytes - used.alias_size_in_bytes
    return held + used.temp_size_in_bytes + used.generated_code_size_in_bytes


def _shapes_of(batch: Any) -> tuple[tuple[int, ...], ...]:
    return tuple(map(np.shape, jax.tree.leaves(batch)))


def _all_devices() -> Sharding:
    devices = jax.devices()
    if len(devices) == 1:
        return jax.device_put(0, devices[0]).sharding  # JAX has renamed what makes one
    return NamedSharding(Mesh(np.array(devices), ("batch",)), PartitionSpec("batch"))


def _rows_only(sharding: Sharding) -> Sharding:
    """The same sharding in a form that fits arrays of any rank."""
    if isinstance(sharding, Sharding) and sharding.num_devices == 1 and not isinstance(sharding, NamedSharding):
        return sharding
    if not isinstance(sharding, NamedSharding) or any(axis is not None for axis in tuple(sharding.spec)[1:]):
        raise GrainspeechError(
            f"JaxLoader: the sharding must split only the rows, as NamedSharding(mesh, PartitionSpec('data')) "
            f"does. Got {sharding}."
        )
    return sharding.update(spec=PartitionSpec(*tuple(sharding.spec)[:1]))


def _lay_out(sharding: Sharding, host: HostRows, parts: int, micro_batches: int, planned_rows: int) -> _Layout:
    host_rows = host.of(planned_rows)
    share = -(-len(host_rows) // (parts * micro_batches)) * micro_batches
    # Any position past the planned batch is filler.
    positions = np.concatenate([host_rows, planned_rows + np.arange(share * parts - len(host_rows))])
    index_map = sharding.addressable_devices_indices_map((share * parts,))
    starts = {device: (index[0].start or 0) if index else 0 for device, index in index_map.items()}
    distinct = sorted(set(starts.values()))  # devices along a model axis hold the same rows
    numbers = np.concatenate([start + np.arange(share) for start in distinct])
    offsets = {start: i * share for i, start in enumerate(distinct)}
    return _Layout(
        share * parts,
        positions[numbers],
        numbers,
        [(device, slice(offsets[at], offsets[at] + share)) for device, at in starts.items()],
    )
