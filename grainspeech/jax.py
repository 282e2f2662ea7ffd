"""Batches as global `jax.Array`s."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import grain
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding, SingleDeviceSharding

from grainspeech.batches import HostRows
from grainspeech.batching.base import Indices
from grainspeech.errors import GrainspeechError
from grainspeech.loader import Loader, StepIterator, schedule_of

__all__ = ["JaxLoader"]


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
        `sharding` gives to its devices.
      sharding: Splits the rows, and no other axis. By default they are split over all devices.
    """

    def __init__(self, loader: Loader, sharding: Sharding | None = None) -> None:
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
        self._layout = functools.cache(functools.partial(_lay_out, self.sharding, self._host))
        self.steps_per_epoch = loader.steps_per_epoch

    def __len__(self) -> int:
        return self._schedule.length()

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> StepIterator[dict[str, jax.Array]]:
        return StepIterator(self._schedule, self._load)

    def specs(self) -> list[dict[str, jax.ShapeDtypeStruct]]:
        """Every global batch shape that can occur, with its sharding."""
        return [
            {key: jax.ShapeDtypeStruct(*spec, sharding=self.sharding) for key, spec in batch.items()}
            for batch in self._schedule.batches.specs(lambda rows: self._layout(rows).rows)
        ]

    def _load(self, step: int, checkpoint: Callable[[], None]) -> dict[str, jax.Array]:
        batches = self._schedule.batches
        planned = batches.step(step)
        layout = self._layout(planned.batch.shape.rows)
        batch = batches.read(planned, layout.local, checkpoint, layout.numbers)[0]
        return {
            key: jax.make_array_from_single_device_arrays(
                (layout.rows, *values.shape[1:]),
                self.sharding,
                [jax.device_put(values[share], device) for device, share in layout.shares],
            )
            for key, values in batch.items()
        }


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
    own = host.of(planned_rows)
    share = -(-len(own) // parts)
    # Any position past the planned batch is filler.
    positions = np.concatenate([own, planned_rows + np.arange(share * parts - len(own))])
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
