"""The folder of a layer's part while it is being made. It may be in a bucket, so nothing here locks or renames it.

A task puts its shards in their final places, and then its result in a hidden folder. It counts once that is there.
"""

import contextlib
import json
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from grainspeech.base.errors import GrainspeechError
from grainspeech.conversion.workspace import is_corpus_file
from grainspeech.store.folders import Location, file_names, put_files, read_file
from grainspeech.store.layers import LayerJob, read_layer_info
from grainspeech.store.layout import METADATA_FILE

_JOB_FILE = "job.json"


def refuse_other_settings(folder: Location, begun: dict[str, str], now: dict[str, str]) -> None:
    changes = [
        f"{key} was {begun.get(key)} and is now {value}" for key, value in now.items() if begun.get(key) != value
    ]
    if changes:
        raise GrainspeechError(
            f"The layer {folder} was begun with other settings: {'; '.join(changes)}. Nothing in it was changed. Make "
            "the first call again to continue it, or name another output, or delete this one."
        )


def refuse_other_inputs(folder: Location, begun: str, now: str) -> None:
    key = "the data that the fields read"
    refuse_other_settings(folder, {key: begun}, {key: now})


def warn_of_other_code(folder: Location, begun: str, now: str) -> None:
    """Other code is no error, since a function that failed must be mended before its job can go on."""
    if begun and now and begun != now:
        warnings.warn(
            f"The function's code has changed since the layer {folder} was begun. The results that are there are kept. "
            "To compute them again, delete the layer, or name another output.",
            stacklevel=1,
        )


class Work:
    """The tasks of one job, as any rank sees them."""

    def __init__(self, folder: Location, job: LayerJob) -> None:
        self.folder = folder
        self.job = job
        self._hidden = folder / ".annotating"

    def begin(self) -> set[int]:
        """Begins the job, or checks that it is the one that was begun. Returns the tasks that are left."""
        # Other ranks may be at any stage, so these are looked at against the order in which they come and go.
        names = file_names(self.folder)
        is_begun = _JOB_FILE in file_names(self._hidden)
        if not is_begun and not self.is_published():
            if taken := [name for name in names if name == METADATA_FILE or is_corpus_file(name)]:
                raise GrainspeechError(
                    f"{self.folder / min(taken)} would be replaced. A layer needs a folder of its own."
                )
            self._put_json(_JOB_FILE, self.job.model_dump())
        try:
            begun = LayerJob.model_validate(self._read_json(_JOB_FILE))
            self.check(begun)
            warn_of_other_code(self.folder, begun.code, self.job.code)
        except FileNotFoundError:
            if not self.is_published():
                raise
        left = self.tasks_left()
        return set() if self.is_published() else left

    def check(self, begun: LayerJob) -> None:
        job = self.job
        if (begun.first, begun.corpus, begun.view) != (job.first, job.corpus, job.view):
            raise GrainspeechError(
                f"The layer {self.folder} was begun for other examples: {begun.stop:,} of them, and not these "
                f"{job.stop:,}. Nothing in it was changed. Finish it with those, or name another output. If the corpus "
                "has grown since, gs.Corpus(path, as_of=...) opens it as it was."
            )
        refuse_other_settings(self.folder, begun.settings, job.settings)
        refuse_other_inputs(self.folder, begun.inputs, job.inputs)

    def is_published(self) -> bool:
        return read_layer_info(self.folder) is not None

    def tasks_left(self) -> set[int]:
        names = file_names(self._hidden)
        return {task for task in range(self.job.tasks) if _result_file(task) not in names}

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """A local folder for files on their way in, from which they can be moved without a copy."""
        parent = self._hidden if isinstance(self._hidden, Path) else None
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="partial-", dir=parent, ignore_cleanup_errors=True) as folder:
            yield Path(folder)

    def finish_task(self, task: int, shards: list[Path], result: dict[str, Any]) -> None:
        put_files(shards, self.folder)
        self._put_json(_result_file(task), result | {"job": self.job.model_dump()}, is_relied_on=False)

    def result(self, task: int) -> dict[str, Any]:
        result = self._read_json(_result_file(task))
        self.check(LayerJob.model_validate(result["job"]))  # two jobs may have begun at the same moment
        return result

    def _put_json(self, name: str, value: Any, is_relied_on: bool = True) -> None:
        with self.scratch() as scratch:
            (scratch / name).write_text(json.dumps(value, separators=(",", ":")))
            put_files([scratch / name], self._hidden, is_relied_on)

    def _read_json(self, name: str) -> Any:
        try:
            return json.loads(read_file(self._hidden / name))
        except ValueError:
            raise GrainspeechError(f"{self._hidden / name} is damaged. Delete it, and it is made again.") from None

    def clean_up(self) -> None:
        """Removes what is no longer needed once the part is published."""
        if isinstance(self._hidden, Path):
            shutil.rmtree(self._hidden, ignore_errors=True)
            return
        for name in file_names(self._hidden):
            with contextlib.suppress(FileNotFoundError):
                (self._hidden / name).delete()


def _result_file(task: int) -> str:
    return f"{task:05d}.json"
