"""Batches as torch tensors, with a DataLoader's habits."""

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal

from grainspeech.batches import HostRows
from grainspeech.errors import GrainspeechError, import_extra
from grainspeech.loader import Loader, schedule_of
from grainspeech.nemo.tuples import NemoTuples
from grainspeech.prefetch import Prefetcher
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
        self._restored: int | None = self._step or None
        self._epoch: int | None = None

    def __len__(self) -> int:
        return self._schedule.batches.steps_per_epoch

    def __iter__(self) -> Iterator[Any]:
        rows, expected = self._schedule.rows or _rank_rows(), self._schedule.batches.batching.hosts()
        if expected not in (None, rows.hosts):
            raise GrainspeechError(
                f"The batch size was worked out for {expected} ranks, and there are {rows.hosts}. Call "
                "Loader.from_nemo after init_process_group, or give it shard=(rank, world_size)."
            )
        if not self._is_resuming:
            self._step = -(-self._step // len(self)) * len(self)
        epoch, self._epoch = self._step // len(self) if self._epoch is None else self._epoch, None
        steps = self._schedule.prefetch(functools.partial(self._load, rows), self._step, (epoch + 1) * len(self))
        # Not a generator, which could not go on after an error.
        return iter(functools.partial(self._next, steps), None)

    def _next(self, steps: Prefetcher[tuple[Tensors, Any]]) -> Any:
        if steps.step != self._step and self._is_resuming:
            return None  # a state was loaded; the next loop starts from it
        self._is_resuming = True  # should this step fail, the next loop tries it again
        if (made := next(steps, None)) is None:
            self._restored = None
            return None
        tensors, copied = made
        if copied:
            self._hand_over(tensors, copied)
        self._step, self._is_resuming = steps.step, False
        return tuple(tensors.values()) if self._to_tuple else tensors

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next loop's epoch, from 0. A restored place within that epoch, or at its end, is kept."""
        if epoch < 0:
            raise GrainspeechError(f"TorchLoader: there is no epoch {epoch}; they count from 0.")
        self._epoch = int(epoch)
        if not (
            self._step == self._restored and self._epoch * len(self) <= self._step <= (self._epoch + 1) * len(self)
        ):
            self._step, self._restored = self._epoch * len(self), None

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch handed out. The same as a `Loader` iterator's state."""
        return make_state(self._step, self._schedule.batches.fingerprint)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._step, self._is_resuming = restore_step(state, self._schedule.batches.fingerprint), True
        self._restored, self._epoch = self._step, None

    def _load(self, rows: HostRows, step: int, checkpoint: Callable[[], None]) -> tuple[Tensors, Any]:
        batch = self._schedule.batches.load(step, rows.of, checkpoint, is_tight=self._to_tuple is not None)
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
