"""What a `JaxLoader` does on the devices: the user's transform, and the cut into micro-batches."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec, Sharding


class DeviceStep:
    """A compiled function of a batch and a seed for each row. Where its results go depends on their shapes."""

    def __init__(
        self, function: Callable[[Any, jax.Array], Any] | None, micro_batches: int | None, rows: Sharding, parts: int
    ) -> None:
        """`rows` splits the first axis into `parts`."""
        self._function = function
        self._micro_batches = micro_batches
        self._rows = rows
        self._parts = parts
        self._traced = jax.jit(self._run)  # so that the user's function is traced once for each shape
        self._programs: dict[Any, Any] = {}

    def _run(self, batch: Any, seeds: jax.Array) -> Any:
        if self._function:
            batch = self._function(batch, jax.vmap(jax.random.key)(seeds))
        if not (count := self._micro_batches):
            return batch

        def cut(path: Any, values: Any) -> Any:
            if jax.numpy.shape(values)[:1] != seeds.shape:
                return values
            if str(getattr(path[-1], "key", "") if path else "").endswith("sequence_idx"):  # it names rows
                values = values // count
            # Dealt out in turn, so that no row leaves its device.
            return values.reshape(len(seeds) // count, count, *values.shape[1:]).swapaxes(0, 1)

        return jax.tree_util.tree_map_with_path(cut, batch)

    def _sharding_of(self, shape: tuple[int, ...], rows: int) -> Sharding:
        if not isinstance(self._rows, NamedSharding):
            return self._rows
        if len(shape) > 1 and shape[0] * shape[1] == rows and (self._micro_batches or shape[0] < rows):
            axis = 1
        else:
            axis = shape.index(rows) if rows in shape else 0
        if not shape or shape[axis] % self._parts:
            return self._rows.update(spec=PartitionSpec())
        return self._rows.update(spec=PartitionSpec(*[None] * axis, *self._rows.spec))

    def specs(self, batch: Any, seeds: Any) -> Any:
        def placed(result: Any) -> jax.ShapeDtypeStruct:
            sharding = self._sharding_of(result.shape, seeds.shape[0])
            return jax.ShapeDtypeStruct(result.shape, result.dtype, sharding=sharding)

        return jax.tree.map(placed, jax.eval_shape(self._traced, batch, seeds))

    def _program(self, batch: Any, seeds: Any) -> Any:
        leaves, structure = jax.tree.flatten(batch)
        if (key := (structure, *((leaf.shape, leaf.dtype) for leaf in leaves))) not in self._programs:
            shardings = jax.tree.map(lambda spec: spec.sharding, self.specs(batch, seeds))
            self._programs[key] = jax.jit(self._traced, out_shardings=shardings)
        return self._programs[key]

    def lower(self, batch: Any, seeds: Any) -> Any:
        return self._program(batch, seeds).lower(batch, seeds)

    def __call__(self, batch: Any, seeds: jax.Array) -> Any:
        return self._program(batch, seeds)(batch, seeds)
