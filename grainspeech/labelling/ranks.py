"""The ranks that share a job. They meet only in its folder, so that none waits in a collective call."""

import os
import sys
import time

from grainspeech.base.errors import GrainspeechError
from grainspeech.labelling.work import Work

_POLL_SECONDS = (0.02, 2.0)  # at first, and at most
_PATIENCE_SECONDS = 1800


def launched_rank() -> tuple[int, int]:
    """This process's rank and the number of ranks, from torch.distributed, torchrun or jax.distributed."""
    distributed = getattr(sys.modules.get("torch"), "distributed", None)
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    jax = sys.modules.get("jax")
    if jax is not None and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    return 0, 1


def wait_for_others(work: Work, rank: int, task_seconds: float) -> None:
    """Returns when the part is published, or when this rank is to publish it. That is rank 0, unless it fails to.

    It raises if no rank finishes a task for half an hour, or for ten times this rank's `task_seconds` if that is more.
    """
    patience = max(_PATIENCE_SECONDS, 10 * task_seconds)
    pause, longest_pause = _POLL_SECONDS
    left = work.tasks_left()
    deadline = time.monotonic() + patience
    while not work.is_published() and (left or rank):
        time.sleep(pause)
        pause = min(1.5 * pause, longest_pause)
        is_overdue = time.monotonic() > deadline
        if rank and not is_overdue:  # a listing is costly, so as a rule only one rank makes it
            continue
        before, left = left, work.tasks_left()
        if left != before:
            deadline = time.monotonic() + patience
        elif is_overdue and not left:
            return
        elif is_overdue:
            raise GrainspeechError(
                f"annotate: {len(left):,} tasks of {work.folder} are left to other ranks, and none has finished one "
                f"for {patience / 60:.0f} minutes. Every rank must make the same call and see the same folder. To work "
                "alone, pass shard=(0, 1). What is finished is kept."
            )
