"""Batches as global `jax.Array`s."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import grain
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding, SingleDeviceSharding

from grainspeech.batching.base import Indices
from grainspeech.errors import GrainspeechError
from grainspeech.fields.casting import CastError, cast
from grainspeech.loader import Loader, MappedLoader, StepIterator, schedule_of
from grainspeech.loading.batches import HostRows, Step

__all__ = ["JaxLoader"]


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
        each row, which depends on the loader's seed, the epoch and the example, and not on the mesh.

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
    ) -> None:
        super().__init__()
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
        self._transform = transform and jax.jit(functools.partial(_with_keys, transform), out_shardings=self.sharding)
        self._layout = functools.cache(functools.partial(_lay_out, self.sharding, self._host))
        self.steps_per_epoch = self._schedule.first_step(1)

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
        batches, specs = self._schedule.batches, list[Any]()
        for shape, types in batches.specs(lambda rows: self._layout(rows).rows).items():
            batch: Any = {key: jax.ShapeDtypeStruct(*array) for key, array in types.items()}
            if self._schedule.maps:
                batch = self._make(batches.sample_step(shape), 0, lambda: None)[0]
            batch = jax.tree.map(self._spec_of, batch)
            if self._transform:
                seeds = self._spec_of(jax.ShapeDtypeStruct(types["valid"].shape[:1], np.int32))
                batch = jax.tree.map(self._spec_of, jax.eval_shape(self._transform, batch, seeds))
            if batch not in specs:
                specs.append(batch)
        return specs

    def _spec_of(self, array: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(array.shape, jax.dtypes.canonicalize_dtype(array.dtype), sharding=self.sharding)

    def compile(self, step: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
        """Compiles `step(*arguments, batch)` for every shape now, and returns a function to call in its place.

        `step` may already be jitted, to donate or shard its arguments. Give them the shardings that they will have.
        """
        jitted: Any = step if hasattr(step, "lower") else jax.jit(step)
        compiled = {_shapes_of(batch): jitted.lower(*arguments, batch).compile() for batch in self.specs()}

        def call(*given: Any) -> Any:
            if (shapes := _shapes_of(given[-1])) not in compiled:
                raise GrainspeechError(f"The last argument must be a batch of the JaxLoader, and has shapes {shapes}.")
            return compiled[shapes](*given)

        return call

    def _load(self, step: int, raise_if_cancelled: Callable[[], None]) -> tuple[Arrays, jax.Array | None]:
        return self._make(self._schedule.batches.step(step), step, raise_if_cancelled)

    def _make(self, step: Step, number: int, raise_if_cancelled: Callable[[], None]) -> tuple[Arrays, jax.Array | None]:
        batches, layout = self._schedule.batches, self._layout(step.batch.shape.rows)
        batch, outputs, _ = batches.read(step, layout.local, raise_if_cancelled, layout.numbers)
        batch = self._schedule.mapped(batch, number)

        def put(path: Any, values: Any) -> jax.Array:
            values = _as_jax_holds_it(jax.tree_util.keystr(path), values, len(layout.local))
            parts = [jax.device_put(values[share], device) for device, share in layout.shares]
            return jax.make_array_from_single_device_arrays((layout.rows, *values.shape[1:]), self.sharding, parts)

        started, seeds = time.perf_counter(), None
        if self._transform:  # a packed row is keyed by its first segment
            seeds = put((), outputs.rows.seeds("transform")[np.diff(outputs.rows.positions, prepend=-1) != 0])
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


def _with_keys(transform: Callable[[Arrays, jax.Array], Any], batch: Arrays, seeds: jax.Array) -> Any:
    return transform(batch, jax.vmap(jax.random.key)(seeds))


def _shapes_of(batch: Any) -> tuple[tuple[int, ...], ...]:
    return tuple(map(np.shape, jax.tree.leaves(batch)))


def _all_devices() -> Sharding:
    devices = jax.devices()
    if len(devices) == 1:
        return SingleDeviceSharding(devices[0])
    return NamedSharding(Mesh(np.array(devices), ("batch",)), PartitionSpec("batch"))


def _rows_only(sharding: Sharding) -> Sharding:
    """The same sharding in a form that fits arrays of any rank."""
    if isinstance(sharding, SingleDeviceSharding):
        return sharding
    if not isinstance(sharding, NamedSharding) or any(axis is not None for axis in tuple(sharding.spec)[1:]):
        raise GrainspeechError(
            f"JaxLoader: the sharding must split only the rows, as NamedSharding(mesh, PartitionSpec('data')) "
            f"does. Got {sharding}."
        )
    return sharding.update(spec=PartitionSpec(*tuple(sharding.spec)[:1]))


def _lay_out(sharding: Sharding, host: HostRows, planned_rows: int) -> _Layout:
    parts = sharding.num_devices // sharding.shard_shape((sharding.num_devices,))[0]
    host_rows = host.of(planned_rows)
    share = -(-len(host_rows) // parts)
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
