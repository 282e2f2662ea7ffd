"""Runs shard tasks, here or on local processes."""

import concurrent.futures
import os
import signal
import threading
import time
from collections.abc import Generator

from grainspeech.conversion.task import Task, run_task
from grainspeech.errors import GrainspeechError

Outcomes = Generator[tuple[Task, list[tuple[int, str]]], None, None]


def run_locally(tasks: list[Task], skip_errors: bool, workers: int | None) -> Outcomes:
    """Yields each task with its failures as it ends. Closing the generator stops the rest."""
    # Unlike multiprocessing, loky neither forks a process with JAX in it nor runs the user's script again.
    import loky

    workers = min(workers or loky.cpu_count(), len(tasks))
    if workers <= 1:
        for task in tasks:
            yield task, run_task(task, skip_errors)
        return
    pool = loky.ProcessPoolExecutor(
        workers, initializer=_follow_parent, initargs=(os.getpid(),), env={"OPENBLAS_NUM_THREADS": "1"}
    )
    finished = False
    try:
        futures = {pool.submit(run_task, task, skip_errors): task for task in tasks}
        for future in concurrent.futures.as_completed(futures):
            yield futures[future], future.result()
        finished = True
    except concurrent.futures.BrokenExecutor:
        raise GrainspeechError(
            "A worker process died, most likely for lack of memory. The same command continues from here; "
            "try fewer --workers."
        ) from None
    finally:
        pool.shutdown(kill_workers=not finished)


def _follow_parent(parent: int) -> None:
    """Leaves Ctrl-C to the parent, and exits if the parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
