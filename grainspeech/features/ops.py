"""The few operations in which numpy, JAX and torch differ. A library is imported only if its array was passed."""

import functools
import importlib
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = Any
# OpenBLAS starts threads for a product beyond this many multiplications, and they would fight the loader's.
_SERIAL_PRODUCT = 1 << 18
_BAND = 16  # columns
_INTERLEAVED_SUMS = 4


class Projection:
    """A matrix to multiply by. Filter banks are mostly zeros, so the host multiplies by their bands alone."""

    def __init__(self, matrix: NDArray[Any]) -> None:
        self.matrix = matrix.astype(np.float32)
        self.bands = []
        for outputs in (slice(first, first + _BAND) for first in range(0, matrix.shape[1], _BAND)):
            used = np.flatnonzero(matrix[:, outputs].any(axis=1)).tolist() or [0]
            inputs = slice(used[0], used[-1] + 1)
            self.bands.append((inputs, outputs, self.matrix[inputs, outputs].copy()))
        self.group = max(1, _SERIAL_PRODUCT // max(band.size for _, _, band in self.bands))  # rows in one product


class Ops:
    """For numpy. `xp` has the functions that all three libraries spell alike."""

    xp: Any = np

    def array(self, values: Any) -> Array:
        return self.xp.asarray(values)

    def constant(self, values: NDArray[Any]) -> Array:
        """An array that every call has, such as a window."""
        return self.array(values)

    def cast(self, values: Any, dtype: str) -> Array:
        return self.xp.asarray(values, dtype=dtype)

    def arange(self, count: int) -> Array:
        return self.xp.arange(count, dtype="int32")

    def widen(self, values: Array, before: int, after: int) -> Array:
        """Adds zeros along the second axis."""
        return self.xp.pad(values, [(0, 0), (before, after), *[(0, 0)] * (values.ndim - 2)])

    def take(self, values: Array, places: Array) -> Array:
        """Along the second axis, as are `put` and `frames`."""
        return self.xp.take_along_axis(values, places, axis=1)

    def put(self, values: Array, places: Array, updates: Array) -> Array:
        np.put_along_axis(values, places, updates, axis=1)
        return values

    def frames(self, signal: Array, size: int, hop: int) -> Array:
        shape = (len(signal), (signal.shape[1] - size) // hop + 1, size)
        (row, sample) = signal.strides
        return np.lib.stride_tricks.as_strided(signal, shape, (row, hop * sample, sample), writeable=False)

    def means(self, frames: Array) -> Array:
        return np.einsum("rft->rf", frames)[..., None] * np.float32(1 / frames.shape[2])  # twice as fast as `mean`

    def power(self, frames: Array, window: NDArray[np.float32], size: int, offset: Array = 0.0) -> Array:
        """The squared magnitudes of the FFT of windowed frames less an offset, zero-padded to `size`."""
        padded = np.empty((*frames.shape[:2], size), np.float32)
        padded[..., len(window) :] = 0
        padded[..., : len(window)] = frames
        padded -= offset
        padded *= np.concatenate([window, np.zeros(size - len(window), np.float32)])
        parts = importlib.import_module("scipy.fft").rfft(padded).view(np.float32)
        parts *= parts
        return parts[..., ::2] + parts[..., 1::2]

    def project(self, values: Array, projection: Projection) -> Array:
        flat = values.reshape(-1, values.shape[-1])
        group = projection.group
        result = np.empty((len(flat), projection.matrix.shape[1]), np.float32)
        whole = len(flat) - len(flat) % group
        for part, rows in ((slice(whole), group), (slice(whole, None), len(flat) - whole)):
            if len(flat[part]):
                source, target = (array[part].reshape(-1, rows, array.shape[1]) for array in (flat, result))
                for inputs, outputs, band in projection.bands:
                    np.matmul(source[..., inputs], band, target[..., outputs])
        return result.reshape(*values.shape[:-1], -1)

    def seeds(self, seeds: Any) -> Array:
        return np.asarray(seeds).astype(np.int32)


class _DeviceOps(Ops):
    def means(self, frames: Array) -> Array:
        return self.xp.mean(frames, axis=2, keepdims=True)

    def power(self, frames: Array, window: NDArray[np.float32], size: int, offset: Array = 0.0) -> Array:
        spectrum = self.xp.fft.rfft((frames - offset) * self.constant(window), size)
        return spectrum.real**2 + spectrum.imag**2


class _JaxOps(_DeviceOps):
    def __init__(self) -> None:
        self._jax = sys.modules["jax"]
        self.xp = self._jax.numpy

    def put(self, values: Array, places: Array, updates: Array) -> Array:
        return self._jax.vmap(lambda row, at, new: row.at[at].set(new))(values, places, updates)

    def frames(self, signal: Array, size: int, hop: int) -> Array:
        """By slices, since a gather is slow on a TPU."""
        count, hops = (signal.shape[1] - size) // hop + 1, -(-size // hop)
        blocks = self.widen(signal, 0, hop)[:, : (count + hops - 1) * hop].reshape(len(signal), -1, hop)
        return self.xp.concatenate([blocks[:, first : first + count] for first in range(hops)], axis=2)[..., :size]

    def power(self, frames: Array, window: NDArray[np.float32], size: int, offset: Array = 0.0) -> Array:
        """XLA cannot split an FFT: it would copy every row to every device. A product with its basis can be split."""
        if self._jax.device_count() == 1:
            return super().power(frames, window, size, offset)
        angles = 2 * np.pi / size * np.outer(np.arange(len(window)), np.arange(size // 2 + 1))
        bases = ((window[:, None] * wave(angles)).astype(np.float32) for wave in (np.cos, np.sin))
        # One long sum in float32 would lose the quiet bins.
        parts = [slice(first, None, _INTERLEAVED_SUMS) for first in range(_INTERLEAVED_SUMS)]
        real, imaginary = (
            sum(self.xp.matmul(frames[..., part] - offset, basis[part], precision="highest") for part in parts)
            for basis in bases
        )
        return real**2 + imaginary**2

    def project(self, values: Array, projection: Projection) -> Array:
        return self.xp.matmul(values, projection.matrix, precision="highest")  # accelerators default to fewer bits

    def seeds(self, seeds: Any) -> Array:
        if self.xp.issubdtype(self.array(seeds).dtype, self._jax.dtypes.prng_key):
            seeds = self._jax.vmap(self._jax.random.bits)(seeds) if seeds.ndim else seeds
        return self.array(seeds).astype("int32") if np.ndim(seeds) else seeds


class _TorchOps(_DeviceOps):
    def __init__(self, device: Any) -> None:
        self.xp, self._device = sys.modules["torch"], device

    def array(self, values: Any) -> Array:
        if isinstance(values, int | float):  # copying it would make the host wait for the device
            return self.xp.full((), values, device=self._device)
        return self.xp.as_tensor(values, device=self._device)

    def constant(self, values: NDArray[Any]) -> Array:
        if self.xp.compiler.is_compiling():
            return self.array(values)
        return _uploaded(self._device, values.tobytes(), values.dtype, values.shape)

    def cast(self, values: Any, dtype: str) -> Array:
        return self.array(values).to(getattr(self.xp, dtype))

    def arange(self, count: int) -> Array:
        return self.xp.arange(count, dtype=self.xp.int32, device=self._device)

    def widen(self, values: Array, before: int, after: int) -> Array:
        return self.xp.nn.functional.pad(values, (*(0, 0) * (values.ndim - 2), before, after))

    def take(self, values: Array, places: Array) -> Array:
        return self.xp.take_along_dim(values, places.long(), 1)

    def put(self, values: Array, places: Array, updates: Array) -> Array:
        return values.scatter(1, places.long(), updates)

    def frames(self, signal: Array, size: int, hop: int) -> Array:
        return signal.unfold(1, size, hop)

    def project(self, values: Array, projection: Projection) -> Array:
        """Autocast and TF32 leave float64 alone, and would lose the quiet bins."""
        matrix = self.constant(projection.matrix)
        if self._device.type not in ("cpu", "cuda"):
            return values @ matrix
        return (values.double() @ matrix.double()).float()

    def seeds(self, seeds: Any) -> Array:
        return self.cast(seeds, "int32")


@functools.lru_cache(maxsize=256)
def _uploaded(device: Any, content: bytes, dtype: Any, shape: tuple[int, ...]) -> Array:
    torch = sys.modules["torch"]
    with torch.inference_mode(False):  # or a later call could not take gradients through it
        return torch.tensor(np.frombuffer(content, dtype).reshape(shape), device=device)


NUMPY = Ops()


def shape_of(values: Any) -> tuple[int, ...]:
    """The shape of an array or a list. torch.compile cannot follow numpy's functions on a tensor."""
    return tuple(values.shape) if hasattr(values, "shape") else np.shape(values)


def ops_for(*arrays: Any) -> Ops:
    for values in arrays:
        if "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor):
            return _TorchOps(values.device)
        if "jax" in sys.modules and isinstance(values, sys.modules["jax"].Array):
            return _JaxOps()
    return NUMPY
