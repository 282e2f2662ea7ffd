"""`TorchLoader`."""

import contextlib
import functools
import gc
import importlib
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np
import torch

from grainspeech.adapters.largest import largest_buckets
from grainspeech.adapters.torch import wrappers
from grainspeech.adapters.torch.place import Place, WorkerLoops
from grainspeech.adapters.torch.transfer import Transfer, checked_device, transfer_to
from grainspeech.base.errors import GrainspeechError, suggest
from grainspeech.base.options import Count, Share, checked
from grainspeech.batching.base import Indices, Shape
from grainspeech.batching.buckets import Buckets
from grainspeech.fields.field import Batch
from grainspeech.loader import Loader, MappedLoader, schedule_of
from grainspeech.loading.assembly import Assembly
from grainspeech.loading.batches import Batches, HostRows, Step
from grainspeech.loading.prefetch import Prefetcher

Style = Literal["dict", "nemo", "k2", "k2_with_cuts", "tts", "tts_with_ids"]
# Each style's module in `compat`, its class there, and that class's options.
_STYLES: dict[str, tuple[str, str, dict[str, bool]]] = {
    "nemo": ("nemo.tuples", "NemoTuples", {}),
    "k2": ("k2", "K2Dicts", {"with_cuts": False}),
    "k2_with_cuts": ("k2", "K2Dicts", {"with_cuts": True}),
    "tts": ("megatts.tuples", "TtsTuples", {"with_ids": False}),
    "tts_with_ids": ("megatts.tuples", "TtsTuples", {"with_ids": True}),
}


_END = object()
# How cuFFT, cuBLAS, cuDNN and the driver say that they found no memory.
_NO_MEMORY = re.compile(
    "out of memory|ALLOC_FAILED|ALLOCATION_FAILED|CUFFT_INTERNAL_ERROR|CUDNN_STATUS_NOT_SUPPORTED"
    "|unable to find an engine"
)


class _BatchSize(NamedTuple):
    batch_size: int  # on average


class _Loop(NamedTuple):
    steps: Prefetcher[Any]
    transfer: Transfer


class TorchLoader(torch.utils.data.IterableDataset[Any]):
    """A loader's batches as tensors, one epoch for each `for` loop, whatever the loader's `epochs`.

    A loop that follows `load_state_dict` finishes the saved epoch. Any other loop starts an epoch from its
    beginning: the next one, or the one given to `set_epoch`. It needs no DataLoader; in one with
    `batch_size=None`, the workers share out its batches.

    Args:
      loader: If its `shard` is left out, rank and world size come from `torch.distributed`. It may be
        `loader.map(f)` or `random_map`, which run before any `style`.
      device: Where the tensors go. To CUDA they are copied ahead of use, from pinned memory on a side stream.
        `cuda` is the current device at a loop's first batch.
      style: Another toolkit's form, with its order and dtypes, no filler rows, and padding only to the longest row.
        `nemo` is the tuple of NeMo's audio-to-label datasets, and `k2` the dict of Lhotse's
        `K2SpeechRecognitionDataset`; `k2_with_cuts` is that with `return_cuts`. `tts` is the tuple of Mega-TTS 2
        and HierSpeech++, and `tts_with_ids` that with `return_ids`. A rank whose share is all filler
        gets one such row if the loader shuffles, and none if it does not.
      transform: A function `(batch, seeds)` to a new batch, run on the device in the loop's thread. `seeds`, int32
        (rows,), depend on the loader's seed, the epoch and the example, and not on the ranks.
      group: The process group whose ranks share out the rows, as the data-parallel one where there are others.

    >>> [len(batch["audio"]) for batch in gs.torch.TorchLoader(gs.Loader(corpus, gs.Fixed(20)))]
    [20, 20]
    """

    def __init__(
        self,
        loader: Loader | MappedLoader,
        device: str | int | torch.device = "cpu",
        *,
        style: Style = "dict",
        transform: Callable[[Any, torch.Tensor], Any] | None = None,
        group: "torch.distributed.ProcessGroup | None" = None,
    ) -> None:
        self._schedule = schedule_of(loader)
        if style != "dict" and style not in _STYLES:
            raise GrainspeechError(f"TorchLoader: style is {style!r}. {suggest(str(style), ['dict', *_STYLES])}")
        self._style = _style_of(style, self._schedule.batches) if style != "dict" else None
        self._schedule = self._schedule._replace(style_corrections=getattr(self._style, "corrections", tuple))
        if self._style and next(iter(self._schedule.batches.plan.steps_by_shape)).segments:
            raise GrainspeechError(f"TorchLoader: style={style!r} has no packed form.")
        if self._style and transform:
            raise GrainspeechError(f"TorchLoader: style={style!r} moves rows, so it takes no transform.")
        self.device = checked_device(device)
        self._transform = transform
        self._given_rows = self._schedule.rows if group is None else _rows_in(group, self._schedule.rows)
        self._pickled_rows: HostRows | None = None
        self._place = Place(self._schedule)
        self._workers = WorkerLoops(torch.zeros(WorkerLoops.SHAPE, dtype=torch.int64).share_memory_())
        self._workers.start_from(self._place, None)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_pickled_rows": self._rank()}

    def _rank(self) -> HostRows | None:
        """A spawned rank has a process group of its own. A spawned worker has none, and belongs to its parent."""
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return HostRows(torch.distributed.get_rank(), torch.distributed.get_world_size())
        return self._pickled_rows

    def _rows(self) -> HostRows:
        return self._given_rows or self._rank() or HostRows()

    def _tell_workers(self) -> None:
        rank = self._rank()
        self._workers.start_from(self._place, rank.host if rank else None)

    @property
    def sampler(self) -> "TorchLoader":
        """Where Lightning and many training loops look for `set_epoch`."""
        return self

    @property
    def batch_sampler(self) -> "_BatchSize":
        """Where Lightning's DeepSpeed strategy looks for the rows of a rank, which it logs."""
        steps = self._schedule.batches.plan.steps_by_shape
        rows = sum(count * len(self._rows().of(shape.rows)) for shape, count in steps.items())
        return _BatchSize(max(round(rows / max(sum(steps.values()), 1)), 1))

    def __getattr__(self, name: str) -> NoReturn:
        if name == "dataset":  # what accelerate's skip_first_batches asks for
            raise wrappers.NoDatasetError
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __len__(self) -> int:
        """Where epochs differ, that of the one under way or about to start."""
        return self._place.steps_in_epoch()

    def __iter__(self) -> Iterator[Any]:
        rows = self._rows()
        expected = self._schedule.batches.batching.hosts()
        if expected not in (None, rows.hosts):
            raise GrainspeechError(
                f"The batch size was worked out for {expected} ranks, and there are {rows.hosts}. Call "
                "Loader.from_nemo after init_process_group, or give it shard=(rank, world_size)."
            )
        wrappers.check_caller_of_iter()
        if (worker := torch.utils.data.get_worker_info()) is None:
            # Not a generator, which could not go on after an error.
            return iter(functools.partial(self._next, rows, []), _END)
        if self.device.type == "cuda":
            raise GrainspeechError("A TorchLoader for CUDA cannot run in a DataLoader's workers. Iterate it directly.")
        steps = self._workers.begin(self._schedule, (self._rank() or HostRows()).host, worker.id)
        transfer = transfer_to(self.device)
        made = (self._load(rows, transfer, step, lambda: None) for step in steps[worker.id :: worker.num_workers])
        return (self._finish(transfer, tensors) for tensors in made)

    def _next(self, rows: HostRows, begun: list[_Loop]) -> Any:
        """A loop's steps and device are chosen at its first batch, as trainers may set either after `iter`."""
        if not begun:
            loop = self._place.next_loop()
            transfer = transfer_to(self.device)
            load = functools.partial(self._load, rows, transfer)
            begun.append(_Loop(self._schedule.prefetch(load, loop.start, loop.stop), transfer))
            self._place.handed_out(loop.start)
        steps, transfer = begun[0]
        if steps.step != self._place.step or steps.has_ended():
            steps.pause()  # if the place was moved, the next loop starts from there
            return _END
        self._place.about_to_make(steps.step)
        tensors = next(steps)
        try:
            batch = self._finish(transfer, tensors)
        except BaseException:
            steps.seek(steps.step - 1)
            raise
        self._place.handed_out(steps.step)
        return batch

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next loop's epoch, from 0. A restored place within that epoch, or at its end, is kept."""
        wrappers.check_caller_of_set_epoch(self._rows().hosts)
        self._place.set_epoch(int(epoch))
        self._tell_workers()

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch handed out. The same as a `Loader` iterator's state."""
        if self._workers.have_run((self._rank() or HostRows()).host):
            raise GrainspeechError(
                "A DataLoader's workers read ahead, so the place of the training loop is not known. Iterate the "
                "TorchLoader directly; it needs no workers."
            )
        return self._schedule.state(self._place.step)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._place.restore(self._schedule.restore(state))
        self._tell_workers()

    @checked
    def largest_buckets(self, step: Callable[[Any], Any], *, ranks: Count = 1, memory_share: Share = 0.9) -> Buckets:
        """The `Buckets` with this loader's lengths, and at each the most rows for which `step(batch)` has memory.

        It calls `step` on trial batches, so give it a model that can be thrown away, in one process, outside DDP.

        Args:
          step: The forward pass, the backward pass and the optimizer's update.
          ranks: How many will share a batch. The rows that fit one device are multiplied by it.
          memory_share: Of the CUDA memory that the process may use, during the trials. The rest is for DDP and
            prefetched batches.

        >>> import torch
        >>> def step(batch):
        ...     if batch["audio"].numel() > 50_000:
        ...         raise torch.OutOfMemoryError
        >>> gs.torch.TorchLoader(gs.Loader(corpus.crop(0.5), gs.Fixed(1))).largest_buckets(step).rows
        (12,)
        """
        batches = self._schedule.batches
        transfer = transfer_to(self.device)
        with_most_tokens = functools.cache(batches.example_with_most_tokens)

        def fits(shape: Shape) -> bool:
            # A style pads only to its longest row, so one row must have the most audio and another the most tokens.
            trial = batches.sample_step(shape, with_most_tokens(shape.length) if self._style else None)
            try:
                step(self._finish(transfer, self._make(HostRows(0, ranks), transfer, trial, 0, lambda: None)))
            except RuntimeError as error:
                if isinstance(error, torch.cuda.OutOfMemoryError) or _NO_MEMORY.search(str(error)):
                    return False
                raise
            return True

        def fits_afresh(shape: Shape) -> bool:
            gc.collect()  # a failed step's tensors can be held in cycles
            return fits(shape)

        with _memory_capped(self.device, memory_share):
            return largest_buckets(batches, ranks, fits_afresh)

    def _load(self, rows: HostRows, transfer: Transfer, number: int, raise_if_cancelled: Callable[[], None]) -> Any:
        return self._make(rows, transfer, self._schedule.batches.step(number), number, raise_if_cancelled)

    def _make(
        self, rows: HostRows, transfer: Transfer, step: Step, number: int, raise_if_cancelled: Callable[[], None]
    ) -> Any:
        """The batch on the device, with its seeds if there is a transform."""
        batches = self._schedule.batches
        with transfer.reading():
            read = batches.read(step, rows.of(step.batch.shape.rows), raise_if_cancelled, is_tight=bool(self._style))
            arrays = self._schedule.mapped(read.arrays, number)
            if self._style and batches.shuffle:
                # An empty batch would give this rank a NaN loss, which every rank would then share.
                kept = np.flatnonzero(read.is_real) if read.is_real.any() else np.arange(1)
                arrays = self._style(arrays, read.assembly, kept)
            elif self._style:
                arrays = self._style(arrays, read.assembly, np.flatnonzero(arrays["valid"]))
        started = time.perf_counter()
        tensors = transfer.send((arrays, read.transform_seeds()) if self._transform else arrays)
        batches.timings.add_work("transfer", time.perf_counter() - started)
        return tensors

    def _finish(self, transfer: Transfer, tensors: Any) -> Any:
        transfer.hand_over(tensors)
        return self._transform(*tensors) if self._transform else tensors


def _rows_in(group: "torch.distributed.ProcessGroup", shard: HostRows | None) -> HostRows:
    if not isinstance(group, torch.distributed.ProcessGroup):
        raise GrainspeechError(f"TorchLoader: group is {group!r}, and should be a process group that has this rank.")
    rows = HostRows(group.rank(), group.size())
    if shard not in (None, rows):
        raise GrainspeechError(
            f"TorchLoader: this is rank {rows.host} of {rows.hosts} in the group, and the loader has another shard. "
            "Leave shard out."
        )
    return rows


@contextlib.contextmanager
def _memory_capped(device: torch.device, share: float) -> Iterator[None]:
    if device.type != "cuda":
        yield
        return
    # Older versions of torch cannot say what the user set.
    before = getattr(torch.cuda, "get_per_process_memory_fraction", lambda index: 1.0)(device.index)
    torch.cuda.set_per_process_memory_fraction(float(share * before), device.index)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(before, device.index)
        torch.cuda.empty_cache()


def _style_of(style: str, batches: Batches) -> Callable[[Batch, Assembly, Indices], Any]:
    module, name, options = _STYLES[style]
    return getattr(importlib.import_module(f"grainspeech.compat.{module}"), name)(batches, **options)
