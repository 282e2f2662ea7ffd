"""From a batch of numpy arrays to tensors on a device."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from grainspeech.base import buffers
from grainspeech.base.errors import GrainspeechError


def checked_device(name: str | int | torch.device) -> torch.device:
    """It does not start CUDA, which a fork could not survive."""
    try:
        device = torch.device("cuda", name) if isinstance(name, int) else torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise GrainspeechError(f"TorchLoader: device is {name!r}: {error}") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise GrainspeechError(
            f"TorchLoader: device is {name!r}, but torch {torch.__version__} sees {torch.cuda.device_count()} CUDA "
            "devices. Pass device='cpu', or install a CUDA build of torch."
        )
    return device


class Transfer:
    """One for each loop, made in the loop's thread. `reading` and `send` run on the prefetch threads."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def reading(self) -> contextlib.AbstractContextManager[None]:
        """The context in which a batch is made."""
        return contextlib.nullcontext()

    def send(self, arrays: Any) -> Any:
        return map_leaves(lambda values: _tensor(values).to(self._device), np.ndarray, arrays)

    def hand_over(self, tensors: Any) -> None:
        """Called in the loop's thread before it gets them."""


@functools.cache
def _side_stream(device: torch.device) -> "torch.cuda.Stream":
    """A device's one stream for copies. torch caches memory for each stream, so new ones would reserve ever more."""
    return torch.cuda.Stream(device)


class _CudaTransfer(Transfer):
    def __init__(self, device: torch.device) -> None:
        # Threads do not inherit the current device.
        super().__init__(torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index))
        self._stream = _side_stream(self._device)

    def reading(self) -> contextlib.AbstractContextManager[None]:
        return buffers.allocating_with(self._pinned)

    def _pinned(self, size: int) -> NDArray[np.uint8]:
        with torch.cuda.device(self._device):
            return torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()

    def send(self, arrays: Any) -> Any:
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            tensors = map_leaves(lambda values: _tensor(values).to(self._device, non_blocking=True), np.ndarray, arrays)
            # torch cannot tell that an array's memory is its own, and would reuse it in the middle of the copy.
            self._stream.record_event(torch.cuda.Event(blocking=True)).synchronize()
        return tensors

    def hand_over(self, tensors: Any) -> None:
        consumer = torch.cuda.current_stream(self._device)
        # Or the side stream could reuse the memory while the model reads it.
        map_leaves(lambda tensor: tensor.is_cuda and tensor.record_stream(consumer), torch.Tensor, tensors)


def transfer_to(device: torch.device) -> Transfer:
    return _CudaTransfer(device) if device.type == "cuda" else Transfer(device)


def _tensor(values: Any) -> torch.Tensor:
    """A user's function may return a view that runs backwards or is read-only, which torch cannot share."""
    return torch.from_numpy(values if values.flags.writeable and min(values.strides, default=0) >= 0 else values.copy())


def map_leaves(function: Callable[[Any], Any], leaf_type: type, tree: Any) -> Any:
    """Applies it to the leaves of one type, in dicts, lists and tuples."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, leaf_type, value) for key, value in tree.items()}
    if isinstance(tree, tuple | list):
        items = [map_leaves(function, leaf_type, value) for value in tree]
        return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)
    return function(tree) if isinstance(tree, leaf_type) else tree
