"""A shard task: some entries in, one folder out, which appears whole or not at all.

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
_RESULT_FILE = "result.json"


class Task(NamedTuple):
    plan: Path
    first: int  # the task's rows of WORK_FILE
    stop: int
    weight: int  # roughly the bytes that it reads
    folder: Path  # named by a hash of all that decides its content, so finished work is recognised
    settings: Settings

    def is_done(self) -> bool:
        return (self.folder / _RESULT_FILE).is_file() and all(
            (self.folder / shard_file(stream, 0)).is_file() for stream in self.result().checksums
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
        if task.folder.exists() and not task.is_done():
            shutil.rmtree(task.folder, ignore_errors=True)
        try:
            scratch.rename(task.folder)
        except OSError:
            if not task.is_done():  # otherwise a twin got there first, with the same bytes
                raise
        return result.failures
    except FirstFailureError as failure:
        return [failure.args]
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
