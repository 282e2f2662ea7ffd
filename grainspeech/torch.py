"""Batches as torch tensors, with a DataLoader's habits."""

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from grainspeech.batches import Batches, HostRows
from grainspeech.batching.base import Indices
from grainspeech.errors import GrainspeechError, import_extra, suggest
from grainspeech.fields.base import Batch, Request
from grainspeech.loader import Loader, schedule_of
from grainspeech.prefetch import Prefetcher
from grainspeech.styles.k2 import K2Dicts
from grainspeech.styles.nemo import NemoTuples
from grainspeech.styles.tts import TtsTuples

if TYPE_CHECKING:
    import torch
else:
    torch = import_extra("torch", "torch", "TorchLoader")

__all__ = ["TorchLoader"]

Style = Literal["dict", "nemo", "k2", "k2_with_cuts", "tts", "tts_with_ids"]
_STYLES: dict[str, Callable[[Batches], Callable[[Batch, Request, Indices], Any]]] = {
    "nemo": NemoTuples,
    "k2": functools.partial(K2Dicts, with_cuts=False),
    "k2_with_cuts": functools.partial(K2Dicts, with_cuts=True),
    "tts": functools.partial(TtsTuples, with_ids=False),
    "tts_with_ids": functools.partial(TtsTuples, with_ids=True),
}


class TorchLoader:
    """A loader's batches as tensors, one epoch for each `for` loop, whatever the loader's `epochs`.

    A loop that follows `load_state_dict` finishes the saved epoch. Any other loop starts an epoch from its
    beginning: the next one, or the one given to `set_epoch`.

    Args:
      loader: If its `shard` is left out, rank and world size come from `torch.distributed`.
      device: Where the tensors go. To CUDA they are copied ahead of use, from pinned memory on a side stream.
      style: Another toolkit's form, with its order and dtypes, no filler rows, and padding only to the longest row.
        `nemo` is the tuple of NeMo's audio-to-label datasets, and `k2` the dict of Lhotse's
        `K2SpeechRecognitionDataset`; `k2_with_cuts` is that with `return_cuts`. `tts` is the tuple of Mega-TTS 2
        and HierSpeech++, and `tts_with_ids` that with `return_ids`. A rank whose share is all filler
        gets one such row if the loader shuffles, and none if it does not.
    """

    def __init__(self, loader: Loader, device: str | int | torch.device = "cpu", *, style: Style = "dict") -> None:
        self._schedule = schedule_of(loader)
        if style != "dict" and style not in _STYLES:
            raise GrainspeechError(f"TorchLoader: style is {style!r}. {suggest(str(style), ['dict', *_STYLES])}")
        self._style = _STYLES[style](self._schedule.batches) if style != "dict" else None
        if self._style and next(iter(self._schedule.batches.plan.steps_by_shape)).segments:
            raise GrainspeechError(f"TorchLoader: style={style!r} has no packed form.")
        self.device = _checked_device(device)
        self._stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        self._step = self._schedule.start
        self._is_resuming = True
        self._restored: int | None = self._step or None
        self._epoch: int | None = None

    def __len__(self) -> int:
        """Where epochs differ, that of the one under way or about to start."""
        epoch = self._schedule.epoch_of(self._step)
        return self._schedule.first_step(epoch + 1) - self._schedule.first_step(epoch)

    def __iter__(self) -> Iterator[Any]:
        schedule = self._schedule
        rows, expected = schedule.rows or _rank_rows(), schedule.batches.batching.hosts()
        if expected not in (None, rows.hosts):
            raise GrainspeechError(
                f"The batch size was worked out for {expected} ranks, and there are {rows.hosts}. Call "
                "Loader.from_nemo after init_process_group, or give it shard=(rank, world_size)."
            )
        if not self._is_resuming and self._step:
            self._step = schedule.first_step(schedule.epoch_of(self._step - 1) + 1)
        epoch, self._epoch = schedule.epoch_of(self._step) if self._epoch is None else self._epoch, None
        steps = schedule.prefetch(functools.partial(self._load, rows), self._step, schedule.first_step(epoch + 1))
        # Not a generator, which could not go on after an error.
        return iter(functools.partial(self._next, steps), None)

    def _next(self, steps: Prefetcher[tuple[Any, Any]]) -> Any:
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
        return tensors

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next loop's epoch, from 0. A restored place within that epoch, or at its end, is kept."""
        if epoch < 0:
            raise GrainspeechError(f"TorchLoader: there is no epoch {epoch}; they count from 0.")
        self._epoch, first = int(epoch), self._schedule.first_step(int(epoch))
        if not (self._step == self._restored and first <= self._step <= self._schedule.first_step(self._epoch + 1)):
            self._step, self._restored = first, None

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch handed out. The same as a `Loader` iterator's state."""
        return self._schedule.state(self._step)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._step, self._is_resuming = self._schedule.restore(state), True
        self._restored, self._epoch = self._step, None

    def _load(self, rows: HostRows, number: int, checkpoint: Callable[[], None]) -> tuple[Any, Any]:
        batches = self._schedule.batches
        step = batches.step(number)
        arrays, request, is_real = batches.read(
            step, rows.of(step.batch.shape.rows), checkpoint, is_tight=bool(self._style)
        )
        if self._style and batches.shuffle:
            # An empty batch would give this rank a NaN loss, which every rank would then share.
            arrays = self._style(arrays, request, np.flatnonzero(is_real) if is_real.any() else np.arange(1))
        elif self._style:
            arrays = self._style(arrays, request, np.flatnonzero(arrays["valid"]))
        if self._stream is None:
            return _map(lambda values: torch.from_numpy(values).to(self.device), np.ndarray, arrays), None
        # torch's pinned allocator holds each buffer back until the copy from it has ended.
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            pinned = _map(lambda values: torch.from_numpy(values).pin_memory(), np.ndarray, arrays)
            tensors = _map(lambda tensor: tensor.to(self.device, non_blocking=True), torch.Tensor, pinned)
            return tensors, self._stream.record_event()

    def _hand_over(self, tensors: Any, copied: Any) -> None:
        consumer = torch.cuda.current_stream(self.device)
        consumer.wait_event(copied)
        # Or the side stream could reuse the memory while the model reads it.
        _map(lambda tensor: tensor.record_stream(consumer), torch.Tensor, tensors)


def _map(function: Callable[[Any], Any], kind: type, tree: Any) -> Any:
    """Applies it to the leaves of one kind, in dicts and tuples."""
    if isinstance(tree, dict):
        return {key: _map(function, kind, value) for key, value in tree.items()}
    if isinstance(tree, tuple):
        return tuple(_map(function, kind, value) for value in tree)
    return function(tree) if isinstance(tree, kind) else tree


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
