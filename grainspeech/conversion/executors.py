"""Runs tasks, here, on local processes, or on a Dask cluster."""

import concurrent.futures
import functools
import os
import signal
import threading
import time
from collections.abc import Callable, Generator
from typing import TypeVar

from grainspeech.base.errors import GrainspeechError, import_extra

T = TypeVar("T")
R = TypeVar("R")
_DASK_SECONDS = 10


def run_tasks(
    run: Callable[[T], R], tasks: list[T], workers: int | None, scheduler: str | None
) -> Generator[tuple[T, R], None, None]:
    """Yields each task with its result as it ends: on a Dask cluster if there is a `scheduler`, and otherwise here."""
    return run_on_dask(run, tasks, scheduler) if scheduler else run_locally(run, tasks, workers)


def run_locally(run: Callable[[T], R], tasks: list[T], workers: int | None) -> Generator[tuple[T, R], None, None]:
    """Yields each task with its result as it ends. Closing the generator stops the rest."""
    # Unlike multiprocessing, loky neither forks a process with JAX in it nor runs the user's script again.
    import loky

    workers = min(workers or loky.cpu_count(), len(tasks))
    if workers <= 1:
        for task in tasks:
            yield task, run(task)
        return
    pool = loky.ProcessPoolExecutor(
        workers, initializer=_follow_parent, initargs=(os.getpid(),), env={"OPENBLAS_NUM_THREADS": "1"}
    )
    finished = False
    try:
        futures = {pool.submit(run, task): task for task in tasks}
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


def run_on_dask(run: Callable[[T], R], tasks: list[T], address: str) -> Generator[tuple[T, R], None, None]:
    """As `run_locally`. Dask gives the task of a worker that died to another."""
    distributed = import_extra("distributed", "dask", "--scheduler")
    try:
        client = distributed.Client(address, timeout=_DASK_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise GrainspeechError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=10 * _DASK_SECONDS)
            # A partial, because Dask would look inside a tuple for tasks of its own.
            futures = {client.submit(functools.partial(run, task), pure=False): task for task in tasks}
            for future in distributed.as_completed(futures, loop=client.loop):
                yield futures[future], future.result()
        except (
            TimeoutError,
            concurrent.futures.CancelledError,
            distributed.KilledWorker,
            ImportError,
            FileNotFoundError,
        ) as error:
            raise GrainspeechError(
                f"The Dask cluster at {address} failed: {error!r}. It needs live workers that have grainspeech and "
                "see the same files. The same command continues from here."
            ) from None


def _follow_parent(parent: int) -> None:
    """Leaves Ctrl-C to the parent, and exits if the parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
