"""Batches as torch tensors, with a DataLoader's habits."""

import functools
import importlib
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from grainspeech.batching.base import Indices
from grainspeech.errors import GrainspeechError, import_extra, suggest
from grainspeech.fields.field import Batch
from grainspeech.loader import Loader, MappedLoader, schedule_of
from grainspeech.loading.batches import Batches, HostRows
from grainspeech.loading.outputs import Outputs
from grainspeech.loading.place import Place, WorkerLoops
from grainspeech.loading.prefetch import Prefetcher

if TYPE_CHECKING:
    import torch
else:
    torch = import_extra("torch", "torch", "TorchLoader")

__all__ = ["TorchLoader"]

Style = Literal["dict", "nemo", "k2", "k2_with_cuts", "tts", "tts_with_ids"]
# Each style's module in `compat`, its class there, and that class's options.
_STYLES: dict[str, tuple[str, str, dict[str, bool]]] = {
    "nemo": ("nemo.tuples", "NemoTuples", {}),
    "k2": ("k2", "K2Dicts", {"with_cuts": False}),
    "k2_with_cuts": ("k2", "K2Dicts", {"with_cuts": True}),
    "tts": ("megatts.tuples", "TtsTuples", {"with_ids": False}),
    "tts_with_ids": ("megatts.tuples", "TtsTuples", {"with_ids": True}),
}


_MOST_WORKERS = 1024


class TorchLoader(torch.utils.data.IterableDataset[Any]):
    """A loader's batches as tensors, one epoch for each `for` loop, whatever the loader's `epochs`.

    A loop that follows `load_state_dict` finishes the saved epoch. Any other loop starts an epoch from its
    beginning: the next one, or the one given to `set_epoch`. It needs no DataLoader; in one with
    `batch_size=None`, the workers share out its batches.

    Args:
      loader: If its `shard` is left out, rank and world size come from `torch.distributed`. It may be
        `loader.map(f)` or `random_map`, which run before any `style`.
      device: Where the tensors go. To CUDA they are copied ahead of use, from pinned memory on a side stream.
      style: Another toolkit's form, with its order and dtypes, no filler rows, and padding only to the longest row.
        `nemo` is the tuple of NeMo's audio-to-label datasets, and `k2` the dict of Lhotse's
        `K2SpeechRecognitionDataset`; `k2_with_cuts` is that with `return_cuts`. `tts` is the tuple of Mega-TTS 2
        and HierSpeech++, and `tts_with_ids` that with `return_ids`. A rank whose share is all filler
        gets one such row if the loader shuffles, and none if it does not.

    >>> [len(batch["audio"]) for batch in gs.torch.TorchLoader(gs.Loader(corpus, gs.Fixed(20)))]
    [20, 20]
    """

    def __init__(
        self, loader: Loader | MappedLoader, device: str | int | torch.device = "cpu", *, style: Style = "dict"
    ) -> None:
        self._schedule = schedule_of(loader)
        if style != "dict" and style not in _STYLES:
            raise GrainspeechError(f"TorchLoader: style is {style!r}. {suggest(str(style), ['dict', *_STYLES])}")
        self._style = _style_of(style, self._schedule.batches) if style != "dict" else None
        if self._style and next(iter(self._schedule.batches.plan.steps_by_shape)).segments:
            raise GrainspeechError(f"TorchLoader: style={style!r} has no packed form.")
        self.device = _checked_device(device)
        self._stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        self._place, self._rows = Place(self._schedule), self._schedule.rows
        self._workers = WorkerLoops(torch.zeros(2 + _MOST_WORKERS, dtype=torch.int64).share_memory_())
        self._workers.start_from(self._place)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_rows": self._rows or _rank_rows()}  # a spawned worker has no process group

    @property
    def sampler(self) -> "TorchLoader":
        """Where Lightning and many training loops look for `set_epoch`."""
        return self

    def __len__(self) -> int:
        """Where epochs differ, that of the one under way or about to start."""
        return self._place.steps_in_epoch()

    def __iter__(self) -> Iterator[Any]:
        rows, expected = self._rows or _rank_rows(), self._schedule.batches.batching.hosts()
        if expected not in (None, rows.hosts):
            raise GrainspeechError(
                f"The batch size was worked out for {expected} ranks, and there are {rows.hosts}. Call "
                "Loader.from_nemo after init_process_group, or give it shard=(rank, world_size)."
            )
        if (worker := torch.utils.data.get_worker_info()) is None:
            # Not a generator, which could not go on after an error.
            return iter(functools.partial(self._next, rows, []), None)
        if self._stream:
            raise GrainspeechError("A TorchLoader for CUDA cannot run in a DataLoader's workers. Iterate it directly.")
        steps = self._workers.begin(self._schedule, worker.id)[worker.id :: worker.num_workers]
        return (self._load(rows, step, lambda: None)[0] for step in steps)

    def _next(self, rows: HostRows, begun: list[Prefetcher[tuple[Any, Any]]]) -> Any:
        """A loop's steps are chosen at its first batch, as trainers may call `set_epoch` after `iter`."""
        if not begun:
            loop = self._place.next_loop()
            begun.append(self._schedule.prefetch(functools.partial(self._load, rows), loop.start, loop.stop))
            self._place.handed_out(loop.start)
        if (steps := begun[0]).step != self._place.step or steps.has_ended():
            steps.pause()  # if the place was moved, the next loop starts from there
            return None
        self._place.about_to_make(steps.step)
        tensors, copied = next(steps)
        if copied:
            self._hand_over(tensors, copied)
        self._place.handed_out(steps.step)
        return tensors

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next loop's epoch, from 0. A restored place within that epoch, or at its end, is kept."""
        self._place.set_epoch(int(epoch))
        self._workers.start_from(self._place)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch handed out. The same as a `Loader` iterator's state."""
        if self._workers.have_run():
            raise GrainspeechError(
                "A DataLoader's workers read ahead, so the place of the training loop is not known. Iterate the "
                "TorchLoader directly; it needs no workers."
            )
        return self._schedule.state(self._place.step)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._place.restore(self._schedule.restore(state))
        self._workers.start_from(self._place)

    def _load(self, rows: HostRows, number: int, raise_if_cancelled: Callable[[], None]) -> tuple[Any, Any]:
        batches = self._schedule.batches
        step = batches.step(number)
        arrays, outputs, is_real = batches.read(
            step, rows.of(step.batch.shape.rows), raise_if_cancelled, is_tight=bool(self._style)
        )
        arrays = self._schedule.mapped(arrays, number)
        if self._style and batches.shuffle:
            # An empty batch would give this rank a NaN loss, which every rank would then share.
            arrays = self._style(arrays, outputs, np.flatnonzero(is_real) if is_real.any() else np.arange(1))
        elif self._style:
            arrays = self._style(arrays, outputs, np.flatnonzero(arrays["valid"]))
        started = time.perf_counter()
        moved = self._to_device(arrays)
        batches.timings.add_work("transfer", time.perf_counter() - started)
        return moved

    def _to_device(self, arrays: Any) -> tuple[Any, Any]:
        if self._stream is None:
            return _map(lambda values: _tensor(values).to(self.device), np.ndarray, arrays), None
        # torch's pinned allocator holds each buffer back until the copy from it has ended.
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            pinned = _map(lambda values: _tensor(values).pin_memory(), np.ndarray, arrays)
            tensors = _map(lambda tensor: tensor.to(self.device, non_blocking=True), torch.Tensor, pinned)
            return tensors, self._stream.record_event()

    def _hand_over(self, tensors: Any, copied: Any) -> None:
        consumer = torch.cuda.current_stream(self.device)
        consumer.wait_event(copied)
        # Or the side stream could reuse the memory while the model reads it.
        _map(lambda tensor: tensor.record_stream(consumer), torch.Tensor, tensors)


def _tensor(values: Any) -> torch.Tensor:
    """A user's function may return a view that runs backwards or is read-only, which torch cannot share."""
    return torch.from_numpy(values if values.flags.writeable and min(values.strides, default=0) >= 0 else values.copy())


def _style_of(style: str, batches: Batches) -> Callable[[Batch, Outputs, Indices], Any]:
    module, name, options = _STYLES[style]
    return getattr(importlib.import_module(f"grainspeech.compat.{module}"), name)(batches, **options)


def _map(function: Callable[[Any], Any], kind: type, tree: Any) -> Any:
    """Applies it to the leaves of one kind, in dicts, lists and tuples."""
    if isinstance(tree, dict):
        return {key: _map(function, kind, value) for key, value in tree.items()}
    if isinstance(tree, tuple | list):
        items = [_map(function, kind, value) for value in tree]
        return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)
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
