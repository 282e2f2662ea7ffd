"""The steps of a conversion: plan, check the disk, run the tasks, publish."""

import contextlib
import errno
import fcntl
import functools
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from grainspeech.audio.fastflac import require_encoder
from grainspeech.base.errors import GrainspeechError
from grainspeech.base.units import format_bytes
from grainspeech.conversion.executors import run_tasks
from grainspeech.conversion.moving_in import publish_appended, publish_new
from grainspeech.conversion.publish import stage_corpus
from grainspeech.conversion.recipe import Settings
from grainspeech.conversion.repeats import only_new
from grainspeech.conversion.scan import stop_at
from grainspeech.conversion.space import check_space, smaller_output
from grainspeech.conversion.summary import Summary
from grainspeech.conversion.task import Task, run_task
from grainspeech.conversion.task_plan import TaskPlan, write_plan
from grainspeech.conversion.to_bucket import Upload, refuse_existing, workspace_for
from grainspeech.conversion.workspace import Workspace
from grainspeech.formats.entries.entry import Item
from grainspeech.remote.paths import RemotePath
from grainspeech.store.files import locked
from grainspeech.store.folders import Location, require_local
from grainspeech.store.metadata import read_metadata
from grainspeech.store.store import Store

_ON_A_CLUSTER = 128  # tasks at a time


class Job(NamedTuple):
    """One conversion: where it writes, how it stores audio, and how it is run."""

    inputs: str  # for messages
    output: Location
    settings: Settings
    skip_errors: bool
    overwrite: bool
    workers: int | None
    progress: bool | None
    scheduler: str | None = None
    reword: Callable[[str], str] = str  # for the places in reports
    append: bool = False
    id_prefix: str = ""

    @property
    def workspace(self) -> Workspace:
        return workspace_for(self.output)

    def upload(self) -> Upload | None:
        return Upload(self.output, self.workspace, self.overwrite) if isinstance(self.output, RemotePath) else None

    def claim(self, shared: bool) -> contextlib.AbstractContextManager[None]:
        if self.append:
            read_metadata(require_local(self.output, "convert --append"))
            return self.workspace.claim_to_edit()
        if isinstance(self.output, RemotePath) and not self.overwrite:
            refuse_existing(self.output)
        return self.workspace.claim(self.overwrite or isinstance(self.output, RemotePath), shared)


def run(job: Job, items: Iterable[Item]) -> Summary:
    workspace = job.workspace
    with _explaining_disk_errors(job), job.claim(shared=False):
        base = Store(job.output) if job.append else None
        bucket = job.upload()
        folder = workspace.root / f"plan-{secrets.token_hex(8)}"
        plan = _make_plan(job, only_new(items, base, job.settings, job.id_prefix) if base else items, folder)
        if bucket:
            _run_and_send(job, plan, bucket, range(len(plan.tasks)))
            files, metadata, summary = stage_corpus(plan, job.output, job.reword, None, bucket.revision, job.id_prefix)
            bucket.finish(files, metadata)
        else:
            _run_tasks(job, plan, plan.tasks)
            files, metadata, summary = stage_corpus(plan, workspace.output, job.reword, base, 0, job.id_prefix)
            publish = publish_appended if job.append else publish_new
            publish(workspace, files, metadata)
    return summary


def _run_and_send(job: Job, plan: TaskPlan, bucket: Upload, numbers: range) -> None:
    """A few tasks at a time, so that the disk never holds more than theirs."""
    quiet = job._replace(progress=False)
    count = _ON_A_CLUSTER if job.scheduler else 2 * (job.workers or os.cpu_count() or 1)
    for done, number in enumerate(tqdm(numbers, "Writing and uploading", unit=" shards", disable=_hidden(job))):
        if done % count == 0:
            _run_tasks(quiet, plan, [plan.tasks[each] for each in numbers[done : done + count]])
        while not bucket.send(plan.tasks[number], number):
            _run_tasks(quiet, plan, [plan.tasks[number]])


def run_part(job: Job, items: Iterable[Item], signature: str, part: int, parts: int) -> None:
    """Runs every `parts`th task. The first job to come makes the plan, and the others with its `signature` share it."""
    workspace = job.workspace
    with _explaining_disk_errors(job), job.claim(shared=True):
        bucket = job.upload()
        folder = workspace.root / f"plan-{signature}"
        with locked(workspace.root / "planning", fcntl.LOCK_EX):
            if not TaskPlan.exists(folder):
                shutil.rmtree(folder, ignore_errors=True)
                _make_plan(job, items, folder)
        plan = TaskPlan(folder, workspace.tasks, job.settings)
        if bucket:
            _run_and_send(job, plan, bucket, range(part, len(plan.tasks), parts))
        else:
            _run_tasks(job, plan, plan.tasks[part::parts])


def _hidden(job: Job) -> bool | None:
    return None if job.progress is None else not job.progress


def _make_plan(job: Job, items: Iterable[Item], folder: Path) -> TaskPlan:
    if job.settings.codec == "fastflac":
        require_encoder()
    folder.mkdir()
    with tqdm(items, "Reading", unit=" entries", leave=False, disable=_hidden(job)) as counted:
        write_plan(counted, folder, job.settings, job.skip_errors, job.inputs)
    return TaskPlan(folder, job.workspace.tasks, job.settings)


def _run_tasks(job: Job, plan: TaskPlan, tasks: list[Task]) -> None:
    def check(task: Task, failures: list[tuple[int, str]]) -> None:
        if failures and not job.skip_errors:
            position, cause = failures[0]
            raise stop_at(plan.place(task.work()["entry"][position]), cause)

    waiting = []
    for task in tasks:
        if task.is_done():
            check(task, task.result().failures)
        else:
            waiting.append(task)
    if not waiting:
        return
    title = f"Writing about {format_bytes(check_space(waiting, job.workspace.output))}"
    total = sum(task.stop - task.first for task in tasks)
    done = total - sum(task.stop - task.first for task in waiting)
    outcomes = run_tasks(functools.partial(run_task, skip_errors=job.skip_errors), waiting, job.workers, job.scheduler)
    with (
        tqdm(desc=title, total=total, initial=done, unit=" entries", disable=_hidden(job)) as bar,
        contextlib.closing(outcomes),
    ):
        for task, failures in outcomes:
            check(task, failures)
            bar.update(task.stop - task.first)


@contextlib.contextmanager
def _explaining_disk_errors(job: Job) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            advice = f"{smaller_output(job.settings)} The same command continues where this one stopped."
            raise GrainspeechError(f"The disk of {job.workspace.output} is full. {advice}") from None
        raise GrainspeechError(f"Converting into {job.workspace.output} failed: {error}.") from error
