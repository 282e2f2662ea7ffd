"""Batches as torch tensors, with a DataLoader's habits."""

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal

from grainspeech.batches import HostRows
from grainspeech.errors import GrainspeechError, import_extra
from grainspeech.loader import Loader, schedule_of
from grainspeech.nemo.tuples import NemoTuples
from grainspeech.state import make_state, restore_step

if TYPE_CHECKING:
    import torch
else:
    torch = import_extra("torch", "torch", "TorchLoader")

__all__ = ["TorchLoader"]

Tensors = dict[Any, torch.Tensor]


class TorchLoader:
    """A loader's batches as tensors, one epoch for each `for` loop, whatever the loader's `epochs`.

    A loop that follows `load_state_dict` finishes the saved epoch. Any other loop starts an epoch from its
    beginning: the next one, or the one given to `set_epoch`.

    Args:
      loader: If its `shard` is left out, rank and world size come from `torch.distributed`.
      device: Where the tensors go. To CUDA they are copied ahead of use, from pinned memory on a side stream.
      style: `nemo` gives the tuples of NeMo's audio-to-label datasets: its order and dtypes, no filler rows,
        and padding only to the longest row. A rank whose share is all filler gets one such row if the loader
        shuffles, and none if it does not.
    """

    def __init__(
        self, loader: Loader, device: str | int | torch.device = "cpu", *, style: Literal["dict", "nemo"] = "dict"
    ) -> None:
        self._schedule = schedule_of(loader)
        if style not in ("dict", "nemo"):
            raise GrainspeechError(f"TorchLoader: style is {style!r}; it should be 'dict' or 'nemo'.")
        self._to_tuple = NemoTuples(self._schedule.batches) if style == "nemo" else None
        self.device = _checked_device(device)
        self._stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        self._step = self._schedule.start
        self._is_resuming = True

    def __len__(self) -> int:
        return self._schedule.batches.steps_per_epoch

    def __iter__(self) -> Iterator[Any]:
        start = self._step if self._is_resuming else -(-self._step // len(self)) * len(self)
        stop = (start // len(self) + 1) * len(self)
        self._step = start
        load = functools.partial(self._load, self._schedule.rows or _rank_rows())
        steps = self._schedule.prefetch(load, start, stop)
        try:
            for tensors, copied in steps:
                if copied:
                    self._hand_over(tensors, copied)
                self._step, self._is_resuming = steps.step, False
                yield tuple(tensors.values()) if self._to_tuple else tensors
        finally:
            steps.pause()

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next loop's epoch, from 0. A restored place within that epoch is kept."""
        if not (self._is_resuming and self._step // len(self) == epoch):
            self._step = int(epoch) * len(self)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch handed out. The same as a `Loader` iterator's state."""
        return make_state(self._step, self._schedule.batches.fingerprint)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._step, self._is_resuming = restore_step(state, self._schedule.batches.fingerprint), True

    def _load(self, rows: HostRows, step: int, checkpoint: Callable[[], None]) -> tuple[Tensors, Any]:
        batch = self._schedule.batches.load(step, rows.of, checkpoint)
        arrays = enumerate(self._to_tuple(batch)) if self._to_tuple else batch.items()
        tensors: Tensors = {key: torch.from_numpy(values) for key, values in arrays}
        if self._stream is None:
            return {key: tensor.to(self.device) for key, tensor in tensors.items()}, None
        # torch's pinned allocator holds each buffer back until the copy from it has ended.
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            tensors = {key: tensor.pin_memory().to(self.device, non_blocking=True) for key, tensor in tensors.items()}
            return tensors, self._stream.record_event()

    def _hand_over(self, tensors: Tensors, copied: Any) -> None:
        consumer = torch.cuda.current_stream(self.device)
        consumer.wait_event(copied)
        for tensor in tensors.values():
            tensor.record_stream(consumer)  # or the side stream could reuse the memory while the model reads it


def _rank_rows() -> HostRows:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return HostRows(torch.distributed.get_rank(), torch.distributed.get_world_size())
    return HostRows()


def _checked_device(name: str | int | torch.device) -> torch.device:
    try:
        device = torch.device("cuda", name) if isinstance(name, int) else torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise GrainspeechError(f"TorchLoader: device is {name!r}: {error}") from None
    if device.type != "cuda":
        return device
    if (device.index or 0) >= torch.cuda.device_count():
        raise GrainspeechError(
            f"TorchLoader: device is {name!r}, but torch {torch.__version__} sees {torch.cuda.device_count()} CUDA "
            "devices. Pass device='cpu', or install a CUDA build of torch."
        )
    # Threads do not inherit the current device, so it is fixed now.
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
