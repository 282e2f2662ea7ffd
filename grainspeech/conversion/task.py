"""A shard task: some entries in, one folder out, which counts once its last file is there.

A task needs only the shared file system, so any process on any machine can run it, even twice.
"""

import contextlib
import json
import secrets
import shutil
from collections.abc import Generator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from grainspeech.conversion.recipe import Recipe, Settings
from grainspeech.conversion.shard_builder import FirstFailureError, Result, ShardBuilder
from grainspeech.conversion.sources import Opener
from grainspeech.store.files import sync
from grainspeech.store.layout import Table, shard_file

RECIPES_FILE = "recipes.jsonl"
WORK_FILE = "work.npy"
WORK = np.dtype([("entry", "<i8"), ("recipe", "<i8")])  # an entry's number, and its offset in RECIPES_FILE
SENT = ".sent"
_RESULT_FILE = "outcome.json"


class Task(NamedTuple):
    """A range of a plan's entries, which one worker stores in one folder."""

    plan: Path
    first: int  # the task's rows of WORK_FILE
    stop: int
    weight: int  # roughly the bytes that it reads
    folder: Path  # named by a hash of all that decides its content, so finished work is recognised
    settings: Settings

    def shard(self, stream: str) -> Path:
        return self.folder / shard_file(stream, 0)

    def receipt(self, stream: str) -> Path:
        """Takes the place of a shard that went to a bucket, and holds its name there."""
        return self.folder / (stream + SENT)

    def is_done(self) -> bool:
        return (self.folder / _RESULT_FILE).is_file() and all(
            self.shard(stream).is_file() or self.receipt(stream).is_file() for stream in self.result().checksums
        )

    def result(self) -> Result:
        return Result(*json.loads((self.folder / _RESULT_FILE).read_bytes()))

    def work(self) -> Table:
        return np.load(self.plan / WORK_FILE, mmap_mode="r").view(np.ndarray)[self.first : self.stop]

    def recipes(self) -> Generator[Recipe, None, None]:
        with open(self.plan / RECIPES_FILE, "rb") as file:
            for offset in self.work()["recipe"]:
                file.seek(offset)
                yield Recipe.from_line(file.readline())


def run_task(task: Task, skip_errors: bool) -> list[tuple[int, str]]:
    """Returns the failures. Unless they are skipped, it stops at the first and leaves nothing."""
    scratch = task.folder.with_name(f"partial-{secrets.token_hex(8)}")
    scratch.mkdir()
    try:
        with (
            contextlib.closing(task.recipes()) as ahead,
            Opener(source for recipe in ahead for source in recipe.sources) as opener,
        ):
            result = ShardBuilder(scratch, task.stop - task.first, task.settings, opener, skip_errors).build(
                task.recipes
            )
        (scratch / _RESULT_FILE).write_text(json.dumps(result))
        for file in scratch.iterdir():
            sync(file)
        # File by file, since a mounted bucket cannot rename a folder. A twin would move the same bytes.
        task.folder.mkdir(exist_ok=True)
        for file in sorted(scratch.iterdir(), key=lambda file: file.name == _RESULT_FILE):
            file.replace(task.folder / file.name)
        return result.failures
    except FirstFailureError as failure:
        return [failure.args]
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
