"""Runs one rank's tasks: batches are read ahead on threads, and a finished task is stored behind on another."""

import contextlib
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from grainspeech.base.errors import BadEntryError, GrainspeechError, import_extra
from grainspeech.labelling.outputs import OutputReader, Outputs
from grainspeech.labelling.task import TaskWriter
from grainspeech.labelling.work import Work
from grainspeech.loading.batches import Batches, HostRows
from grainspeech.loading.prefetch import Prefetcher
from grainspeech.loading.schedule import choose_prefetch
from grainspeech.store.block_reader import CancelCheck
from grainspeech.store.column_tables import Indices

_IDS_SHOWN = 20


class _Loaded(NamedTuple):
    """A batch, and what must be known of it whatever the function does to it."""

    batch: Any
    indices: Indices  # of the valid rows
    valid: NDArray[np.bool_]


def _torch_transfer(device: Any) -> Any:
    import_extra("torch", "torch", "annotate(device=...)")
    from grainspeech.adapters.torch.transfer import checked_device, transfer_to

    try:
        return transfer_to(checked_device(device))
    except GrainspeechError as error:
        raise GrainspeechError(str(error).replace("TorchLoader", "annotate")) from None


class Runner:
    """Calls a function on the batches of some tasks. A task is `task_steps` consecutive steps of the plan."""

    def __init__(
        self,
        function: Callable[[Any], Any],
        batches: Batches,
        reader: OutputReader,
        work: Work,
        task_steps: int,
        device: Any,
        is_static: bool,
    ) -> None:
        self._function = function
        self._batches = batches
        self._reader = reader
        self._work = work
        self._task_steps = task_steps
        self._transfer = None if device is None else _torch_transfer(device)
        self._is_static = is_static

    def run(self, tasks: list[int], share: int, threads: int | None, progress: bool | None) -> float:
        """Runs what is left of this rank's `share` of the tasks. Returns the seconds that the longest took."""
        task_steps = self._task_steps
        counts = [min(task_steps, self._batches.plan.steps - task * task_steps) for task in tasks]

        def load(turn: int, raise_if_cancelled: CancelCheck) -> _Loaded:
            place, step = divmod(turn, task_steps)  # only the job's last task is shorter
            return self._load(tasks[place] * task_steps + step, raise_if_cancelled)

        loaded = Prefetcher(load, 0, sum(counts), *choose_prefetch(self._batches, HostRows(), threads, None))
        done = (share - len(tasks)) * task_steps
        hidden = None if progress is None else not progress
        longest = 0.0
        storing: Future[None] | None = None
        with (
            tqdm(desc="Annotating", total=done + sum(counts), initial=done, unit=" batches", disable=hidden) as bar,
            ThreadPoolExecutor(1) as store,
            contextlib.ExitStack() as cleanup,
        ):
            cleanup.callback(loaded.pause)
            for task, count in zip(tasks, counts, strict=True):
                started = time.monotonic()
                writer = self._run_task(task, count, loaded, bar)
                longest = max(longest, time.monotonic() - started)
                if storing:
                    storing.result()
                storing = store.submit(writer.finish, self._reader.kinds or {})
            if storing:
                storing.result()
        return longest

    def _run_task(self, task: int, steps: int, loaded: Prefetcher[_Loaded], bar: Any) -> TaskWriter:
        writer = TaskWriter(self._work, task, self._reader)
        try:
            for _ in range(steps):
                writer.add(self._call(next(loaded)))
                bar.update()
        except BaseException:
            writer.abandon()
            raise
        return writer

    def _load(self, number: int, raise_if_cancelled: CancelCheck) -> _Loaded:
        step = self._batches.step(number)
        positions = np.arange(step.batch.shape.rows)
        with self._transfer.reading() if self._transfer else contextlib.nullcontext():
            batch = self._batches.read(step, positions, raise_if_cancelled, is_tight=not self._is_static).arrays
        batch["index"] = batch["index"] + self._work.job.first  # the plan has only the new examples
        valid = batch["valid"].copy()
        indices = batch["index"][valid].astype(np.int64)
        return _Loaded(self._transfer.send(batch) if self._transfer else batch, indices, valid)

    def _call(self, loaded: _Loaded) -> Outputs:
        if self._transfer:
            self._transfer.hand_over(loaded.batch)
        try:
            returned = self._function(loaded.batch)
        except Exception as error:
            raise self._failure(loaded.indices, f"raised {error!r}") from error
        try:
            return self._reader.read(returned, loaded.indices, loaded.valid)
        except BadEntryError as error:
            raise self._failure(loaded.indices, f"gave what cannot be stored: {error}") from None

    def _failure(self, indices: Indices, cause: str) -> GrainspeechError:
        ids = ", ".join(map(repr, self._reader.view.column("id", indices[:_IDS_SHOWN]).to_pylist()))
        if len(indices) > _IDS_SHOWN:
            ids += f" and those at the indices {indices[_IDS_SHOWN:].tolist()}"
        return GrainspeechError(
            f"annotate: the function {cause}. The batch had the examples {ids}. The finished tasks are kept in "
            f"{self._work.folder}, and the same call continues from there."
        )
