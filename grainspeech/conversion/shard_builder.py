"""Turns one task's entries into a shard and two tables for each stream."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from grainspeech.base.errors import BadEntryError
from grainspeech.conversion.arrays import array_and_recording_error, load_array, merge_frame_shapes, store_array
from grainspeech.conversion.original import MAX_SEGMENTS, store_original
from grainspeech.conversion.recipe import Recipe, Settings
from grainspeech.conversion.recording_writer import RecordingWriter
from grainspeech.conversion.run_writer import StoredFormat
from grainspeech.conversion.segments import in_seconds, nearest_sample
from grainspeech.conversion.sources import Opener, describe
from grainspeech.formats.entries.entry import ArraySource, Source
from grainspeech.store.files import file_checksum
from grainspeech.store.layout import AUDIO, SPAN, Encoding, Table, blocks_file, shard_file, spans_file
from grainspeech.store.shard_writer import ShardWriter

if TYPE_CHECKING:
    from grainspeech.conversion.view_sources import ViewDecoder

Numbered = Iterator[tuple[int, Recipe]]


class Result(NamedTuple):
    """What a finished task reports about its shards and its entries."""

    failures: list[tuple[int, str]]  # position in the task, and cause
    notes: dict[str, int]
    checksums: dict[str, str]  # of each stream's shard
    frame_shapes: dict[str, list[int]]  # of each named array, and each framed recording
    recordings: list[str]  # the second ones
    sizes: dict[str, int]  # of each stream's shard


class FirstFailureError(Exception):
    """Carries (position, cause) out of a task that is not to skip it."""


class ShardBuilder:
    """Stores the audio and arrays of one task's entries, in a shard for each stream."""

    def __init__(self, folder: Path, entries: int, settings: Settings, opener: Opener, skip_errors: bool) -> None:
        self._folder = folder
        self._settings = settings
        self._opener = opener
        self._skip_errors = skip_errors
        self._audio = np.zeros(entries, SPAN)
        self._source_rates = np.zeros(entries, np.int64)  # of the main audio, before it was resampled
        self._first_sources: dict[str, ArraySource] = {}  # the first that each other stream has
        self._notes: Counter[str] = Counter()
        self._failures: dict[int, str] = {}
        self._checksums: dict[str, str] = {}
        self._frame_shapes: dict[str, list[int]] = {}

    def build(self, recipes: Callable[[], Iterator[Recipe]]) -> Result:
        shard = ShardWriter(self._folder / shard_file(AUDIO, 0))
        for _, group in itertools.groupby(self._noting_streams(recipes()), key=lambda item: item[1].recording()):
            self._store_recording(group, shard, self._audio)
        # A pass for each name, so that a compressed tar is only ever read forwards.
        for name in self._first_sources:
            store = self._store_recordings if self._first_sources[name].is_recording else self._store_arrays
            store(name, self._having(name, recipes()))
        self._finish(AUDIO, shard, self._audio)
        recordings = [name for name, first in self._first_sources.items() if first.is_recording]
        sizes = {stream: (self._folder / shard_file(stream, 0)).stat().st_size for stream in self._checksums}
        return Result(
            sorted(self._failures.items()), +self._notes, self._checksums, self._frame_shapes, recordings, sizes
        )

    def _noting_streams(self, recipes: Iterator[Recipe]) -> Numbered:
        for position, recipe in enumerate(recipes):
            for name, array in recipe.arrays.items():
                if self._first_sources.setdefault(name, array).is_recording != array.is_recording:
                    self._fail(position, (array.source,), array_and_recording_error(name))
            if not recipe.sources and all(array.is_recording for array in recipe.arrays.values()):
                self._stand_in_for_audio(position, recipe, 0, 0)
            yield position, recipe

    def _having(self, name: str, recipes: Iterator[Recipe]) -> Numbered:
        for position, recipe in enumerate(recipes):
            if name in recipe.arrays and position not in self._failures:
                yield position, recipe

    def _finish(self, stream: str, shard: ShardWriter, spans: Table) -> None:
        np.save(self._folder / blocks_file(stream), shard.close())
        np.save(self._folder / spans_file(stream), spans)
        self._checksums[stream] = file_checksum(self._folder / shard_file(stream, 0))

    def _fail(self, position: int, sources: tuple[Source, ...], error: BadEntryError) -> None:
        cause = self._failures.setdefault(position, f"{describe(sources)}: {error}")
        if not self._skip_errors:
            raise FirstFailureError(position, cause)

    def _store_recording(self, group: Numbered, shard: ShardWriter, spans: Table) -> None:
        taken = list(itertools.islice(group, MAX_SEGMENTS + 1))
        head, is_main = taken[0][1], spans is self._audio
        if not head.sources:
            return
        settings = self._settings
        is_of_a_view = head.sources[0].access == "view"
        if settings.codec == "original" and not is_of_a_view:
            recipes = [recipe for _, recipe in taken]
            positions = [position for position, _ in taken]
            if stored := store_original(recipes, self._settings, self._opener, shard, self._notes):
                spans[positions] = stored
                if is_main:
                    self._source_rates[positions] = spans["rate"][positions]
                return
            self._notes["not_original"] += 1
        begun = list[int]()
        group = itertools.chain(taken, group)
        try:
            with self._opener.open_audio(head.sources) as decoder:
                if settings.codec == "original" and is_of_a_view:
                    stored_audio = cast("ViewDecoder", decoder)
                    if copied := stored_audio.copy_blocks(shard):
                        spans[taken[0][0]] = copied
                        return
                    settings = settings._replace(codec=stored_audio.codec)
                if is_main or decoder.channels > 1:
                    stored_format = StoredFormat(decoder, head.channels, settings)
                else:  # a clean mono recording goes with any channel of a noisy one
                    stored_format = StoredFormat(decoder, None, settings._replace(channels=None))
                fell_back = self._settings.codec == "fastflac" and stored_format.codec != "fastflac"
                self._notes["not_fastflac"] += 1 if fell_back else 0
                writer = RecordingWriter(decoder, stored_format, shard, self._notes)
                for position, recipe in group:
                    begun.append(position)
                    if is_main:
                        self._source_rates[position] = decoder.rate
                    writer.advance(recipe.segment)
                    try:
                        spans[position] = writer.span(recipe.segment)
                    except BadEntryError as error:
                        self._fail(position, head.sources, error)
                writer.close()
        except BadEntryError as error:
            # Earlier segments fail too: their last block may not have been written.
            for position in itertools.chain(reversed(begun), (position for position, _ in group)):
                self._fail(position, head.sources, error)

    def _store_recordings(self, name: str, recipes: Numbered) -> None:
        def alone(position: int, recipe: Recipe) -> tuple[int, Recipe]:
            second = recipe.arrays[name]
            segment = in_seconds(second.segment, int(self._source_rates[position]))
            return position, Recipe((second.source,), second.channels, segment, {}, 0)

        shard = ShardWriter(self._folder / shard_file(name, 0))
        spans = np.zeros(len(self._audio), SPAN)
        # Starts ascend only within one main recording.
        for _, neighbours in itertools.groupby(recipes, key=lambda item: item[1].recording()):
            for _, group in itertools.groupby(itertools.starmap(alone, neighbours), lambda item: item[1].recording()):
                self._store_recording(group, shard, spans)
        if self._first_sources[name].format == "framed recording" and len(
            widths := np.unique(spans["width"][spans["width"] > 0])
        ):
            self._frame_shapes[name] = widths.tolist() if len(widths) == 1 else [-1]
        self._finish(name, shard, spans)

    def _store_arrays(self, name: str, recipes: Numbered) -> None:
        shard = ShardWriter(self._folder / shard_file(name, 0))
        spans = np.zeros(len(self._audio), SPAN)
        for position, recipe in recipes:
            array = recipe.arrays[name]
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
