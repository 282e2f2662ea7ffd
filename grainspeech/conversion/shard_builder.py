"""Turns one task's entries into a shard and two tables for each stream."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from grainspeech.conversion.arrays import load_array, merge_frame_shapes, store_array
from grainspeech.conversion.original import MAX_SEGMENTS, store_original
from grainspeech.conversion.recipe import Recipe, Settings
from grainspeech.conversion.recording import RecordingWriter
from grainspeech.conversion.run_writer import Target
from grainspeech.conversion.segments import nearest_sample
from grainspeech.conversion.sources import Opener, describe
from grainspeech.errors import BadEntryError
from grainspeech.formats.entry import Source
from grainspeech.store.files import file_checksum
from grainspeech.store.layout import AUDIO, SPAN, Encoding, Table, blocks_file, shard_file, spans_file
from grainspeech.store.shard_writer import ShardWriter

Numbered = Iterator[tuple[int, Recipe]]


class Result(NamedTuple):
    failures: list[tuple[int, str]]  # position in the task, and cause
    notes: dict[str, int]
    checksums: dict[str, str]  # of each stream's shard
    frame_shapes: dict[str, list[int]]  # of each named array


class FirstFailureError(Exception):
    """Carries (position, cause) out of a task that is not to skip it."""


class ShardBuilder:
    def __init__(self, folder: Path, entries: int, settings: Settings, opener: Opener, skip_errors: bool) -> None:
        self._folder, self._settings, self._opener, self._skip_errors = folder, settings, opener, skip_errors
        self._audio = np.zeros(entries, SPAN)
        self._array_names: dict[str, None] = {}
        self._notes: Counter[str] = Counter()
        self._failures: dict[int, str] = {}
        self._checksums: dict[str, str] = {}
        self._frame_shapes: dict[str, list[int]] = {}

    def build(self, recipes: Callable[[], Iterator[Recipe]]) -> Result:
        shard = ShardWriter(self._folder / shard_file(AUDIO, 0))
        for _, group in itertools.groupby(self._noting_arrays(recipes()), key=lambda item: item[1].recording()):
            self._store_recording(group, shard)
        # A pass for each name, so that a compressed tar is only ever read forwards.
        for name in self._array_names:
            self._store_arrays(name, enumerate(recipes()))
        self._finish(AUDIO, shard, self._audio)
        return Result(sorted(self._failures.items()), +self._notes, self._checksums, self._frame_shapes)

    def _noting_arrays(self, recipes: Iterator[Recipe]) -> Numbered:
        for position, recipe in enumerate(recipes):
            self._array_names |= dict.fromkeys(recipe.arrays)
            yield position, recipe

    def _finish(self, stream: str, shard: ShardWriter, spans: Table) -> None:
        np.save(self._folder / blocks_file(stream), shard.close())
        np.save(self._folder / spans_file(stream), spans)
        self._checksums[stream] = file_checksum(self._folder / shard_file(stream, 0))

    def _fail(self, position: int, sources: tuple[Source, ...], error: BadEntryError) -> None:
        cause = self._failures.setdefault(position, f"{describe(sources)}: {error}")
        if not self._skip_errors:
            raise FirstFailureError(position, cause)

    def _store_recording(self, group: Numbered, shard: ShardWriter) -> None:
        taken = list(itertools.islice(group, MAX_SEGMENTS + 1))
        first, head = taken[0]
        if not head.sources:
            return
        if self._settings.codec == "original":
            recipes = [recipe for _, recipe in taken]
            if spans := store_original(recipes, self._settings, self._opener, shard, self._notes):
                self._audio[first : first + len(spans)] = spans
                return
            self._notes["not_original"] += 1
        last, group = first, itertools.chain(taken, group)
        try:
            with self._opener.open_audio(head.sources) as decoder:
                writer = RecordingWriter(decoder, Target(decoder, head.channels, self._settings), shard, self._notes)
                for last, recipe in group:
                    writer.advance(recipe.segment)
                    try:
                        self._audio[last] = writer.span(recipe.segment)
                    except BadEntryError as error:
                        self._fail(last, head.sources, error)
                writer.close()
        except BadEntryError as error:
            # Earlier segments fail too: their last block may not have been written.
            for position in itertools.chain(range(last, first - 1, -1), (position for position, _ in group)):
                self._fail(position, head.sources, error)

    def _store_arrays(self, name: str, recipes: Numbered) -> None:
        shard, spans = ShardWriter(self._folder / shard_file(name, 0)), np.zeros(len(self._audio), SPAN)
        for position, recipe in recipes:
            if (array := recipe.arrays.get(name)) and position not in self._failures:
                try:
                    values = load_array(array, self._opener)
                    shape = list(values.shape[1:])
                    self._frame_shapes[name] = merge_frame_shapes(name, self._frame_shapes.get(name, shape), shape)
                    spans[position] = store_array([values], array.rate, shard)
                    if not recipe.sources and not self._audio["rate"][position]:
                        self._stand_in_for_audio(position, recipe, len(values), array.rate)
                except BadEntryError as error:
                    self._fail(position, (array.source,), error)
        self._finish(name, shard, spans)

    def _stand_in_for_audio(self, position: int, recipe: Recipe, frames: int, frame_rate: float) -> None:
        """An example without audio still has a duration, for filters and plans."""
        rate = recipe.rate or round(frame_rate) or 1
        seconds = recipe.segment.extent if recipe.rate and recipe.segment.extent else frames / (frame_rate or 1)
        self._audio[position] = 0, 0, max(1, nearest_sample(seconds, rate)), rate, 1, 0, Encoding.ABSENT
