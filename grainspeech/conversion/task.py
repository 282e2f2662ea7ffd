"""A shard task: some entries in, one folder out, which appears whole or not at all.

A task needs only the shared file system, so any process on any machine can run it, even twice.
"""

import itertools
import json
import secrets
import shutil
from collections import Counter
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from grainspeech.conversion.recipe import Recipe, Settings
from grainspeech.conversion.recording import RecordingWriter
from grainspeech.conversion.run_writer import Target
from grainspeech.conversion.sources import Opener, describe
from grainspeech.errors import BadEntryError
from grainspeech.formats.entry import Source
from grainspeech.store.files import map_table, sync
from grainspeech.store.layout import AUDIO, SPAN, Table, blocks_file, shard_file, spans_file
from grainspeech.store.shard_writer import ShardWriter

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
            (self.folder / shard_file(stream, 0)).is_file() for stream in self.result().frame_shapes
        )

    def result(self) -> "Result":
        return Result(*json.loads((self.folder / _RESULT_FILE).read_bytes()))

    def work(self) -> Table:
        return map_table(self.plan / WORK_FILE)[self.first : self.stop]

    def recipes(self) -> Generator[Recipe, None, None]:
        with open(self.plan / RECIPES_FILE, "rb") as file:
            for offset in self.work()["recipe"]:
                file.seek(offset)
                yield Recipe.from_line(file.readline())


class Result(NamedTuple):
    failures: list[tuple[int, str]]  # position in the task, and cause
    notes: dict[str, int]
    frame_shapes: dict[str, list[int] | None]  # of each stream that has a shard


class _StopAtFailure(Exception):
    pass


def run_task(task: Task, skip_errors: bool) -> list[tuple[int, str]]:
    """Returns the failures. Unless they are skipped, it stops at the first and leaves nothing."""
    scratch = task.folder.with_name(f"partial-{secrets.token_hex(8)}")
    scratch.mkdir()
    try:
        with Opener() as opener:
            builder = _Builder(task, scratch, opener, skip_errors)
            try:
                builder.build()
            except _StopAtFailure:
                return list(builder.failures.items())
        for file in scratch.iterdir():
            sync(file)
        if task.folder.exists() and not task.is_done():
            shutil.rmtree(task.folder, ignore_errors=True)
        try:
            scratch.rename(task.folder)
        except OSError:
            if not task.is_done():  # otherwise a twin got there first, with the same bytes
                raise
        return sorted(builder.failures.items())
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


class _Builder:
    def __init__(self, task: Task, folder: Path, opener: Opener, skip_errors: bool) -> None:
        self._task, self._folder, self._opener, self._skip_errors = task, folder, opener, skip_errors
        self._shard = ShardWriter(folder / shard_file(AUDIO, 0))
        self._spans = np.zeros(task.stop - task.first, SPAN)
        self._notes: Counter[str] = Counter()
        self.failures: dict[int, str] = {}

    def build(self) -> None:
        numbered = enumerate(self._task.recipes())
        for _, group in itertools.groupby(numbered, key=lambda item: item[1].recording()):
            self._store_recording(group)
        np.save(self._folder / blocks_file(AUDIO), self._shard.close())
        np.save(self._folder / spans_file(AUDIO), self._spans)
        result = Result(sorted(self.failures.items()), +self._notes, {AUDIO: None})
        (self._folder / _RESULT_FILE).write_text(json.dumps(result))

    def _fail(self, position: int, sources: tuple[Source, ...], error: BadEntryError) -> None:
        self.failures.setdefault(position, f"{describe(sources)}: {error}")
        if not self._skip_errors:
            raise _StopAtFailure

    def _store_recording(self, group: Iterator[tuple[int, Recipe]]) -> None:
        first, head = next(group)
        last = first
        try:
            with self._opener.open_audio(head.sources) as decoder:
                target = Target(decoder, head.channels, self._task.settings)
                writer = RecordingWriter(decoder, target, self._shard, self._notes)
                for last, recipe in itertools.chain([(first, head)], group):
                    writer.advance(recipe.segment)
                    try:
                        self._spans[last] = writer.span(recipe.segment)
                    except BadEntryError as error:
                        self._fail(last, head.sources, error)
                writer.close()
        except BadEntryError as error:
            # Earlier segments fail too: their last block may not have been written.
            for position in itertools.chain([last], range(first, last), (position for position, _ in group)):
                self._fail(position, head.sources, error)
