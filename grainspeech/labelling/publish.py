"""Joins the finished tasks of `annotate` into a part of a layer. Any rank that does so writes the same bytes.

Tasks follow the batches, so their examples come in any order. Their columns are dealt out to a file for each row group,
and only one task or one group is in memory at a time.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from grainspeech.base.errors import BadEntryError, GrainspeechError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.corpus.views.view import View
from grainspeech.labelling.outputs import COLUMN, Kinds, column_type, merge_kinds
from grainspeech.labelling.work import Work
from grainspeech.store import layout
from grainspeech.store.column_tables import Indices, python_values
from grainspeech.store.column_types import ValueType, arrow_field, merge_types, to_arrow
from grainspeech.store.folders import put_files
from grainspeech.store.index import GROUP_ROWS, MEASURED_FIELDS, measured_columns, write_index
from grainspeech.store.layers import LAYER_FILE, LayerInfo
from grainspeech.store.layout import AUDIO, METADATA_FILE, Table
from grainspeech.store.metadata import Metadata, ShardInfo, StreamInfo, stream_fingerprint, write_metadata
from grainspeech.store.shards import save_shard_table
from grainspeech.store.store import corpus_fingerprint
from grainspeech.store.tables import describe_tables
from grainspeech.tools.upkeep.new_streams import ArrayShard, describe_shard


class _StreamJoiner:
    """The tables of one stream, which are filled in on disk, task by task."""

    def __init__(self, stage: Path, name: str, examples: int) -> None:
        self._stage = stage
        self._name = name
        self.spans = np.lib.format.open_memmap(stage / layout.spans_file(name), "w+", layout.SPAN, (examples,))
        self._blocks_path = stage / f"{name}.blocks"
        self._blocks_path.touch()
        self._block_count = 0
        self._shards: list[ShardInfo] = []
        self._frame_shape: list[int] | None = None

    def add(self, task: int, array: dict[str, Any], first: int) -> None:
        self.fill_shards(task)
        spans = np.array(list(map(tuple, array["spans"])), layout.SPAN)
        spans["block"] += self._block_count
        self.spans[np.array(array["indices"]) - first] = spans
        blocks = np.array(list(map(tuple, array["blocks"])), layout.BLOCK)
        blocks["shard"] = task
        with open(self._blocks_path, "ab") as file:
            blocks.tofile(file)
        self._block_count += len(blocks)
        self._shards.append(ShardInfo(**array["shard"]))
        self._frame_shape = array["frame_shape"]

    def fill_shards(self, count: int) -> None:
        """A shard has its task's number, so a task that gave this array to no example gets an empty one."""
        for task in range(len(self._shards), count):
            path = self._stage / layout.shard_file(self._name, task)
            self._shards.append(describe_shard(path, ArrayShard(path).close().blocks))

    def close(self) -> StreamInfo:
        self.spans.flush()
        blocks: Table = np.zeros(0, layout.BLOCK)
        if self._block_count:
            blocks = np.memmap(self._blocks_path, layout.BLOCK, "r")
        np.save(self._stage / layout.blocks_file(self._name), blocks)
        self._blocks_path.unlink()
        save_shard_table(self._stage, self._name, 0, self._shards)
        fingerprint = stream_fingerprint(self.spans, blocks)
        return StreamInfo(fingerprint=fingerprint, frame_shape=self._frame_shape, shards=self._shards)


class _ColumnJoiner:
    """The columns of a part, on their way from the order of the tasks to that of the examples."""

    def __init__(self, folder: Path, view: View, examples: range) -> None:
        self._folder = folder
        self._view = view
        self._examples = examples
        self._types: dict[str, ValueType] = {}

    def add(self, indices: Indices, columns: dict[str, list[Any]]) -> None:
        for name, values in columns.items():
            self._types[name] = merge_types(self._types.get(name, "null"), column_type(values))
        order = np.argsort(indices)
        groups, places = np.divmod(indices[order] - self._examples.start, GROUP_ROWS)
        edges = np.flatnonzero(np.diff(groups)) + 1
        for group, rows, own in zip(np.unique(groups), np.split(order, edges), np.split(places, edges), strict=True):
            listed = rows.tolist()
            some = {name: [values[row] for row in listed] for name, values in columns.items()}
            with open(self._folder / str(group), "a") as file:
                print(json.dumps([own.tolist(), some]), file=file)

    def chunks(self) -> Iterator[Indices]:
        for first in self._examples[::GROUP_ROWS]:
            yield np.arange(first, min(first + GROUP_ROWS, self._examples.stop))

    def write(self, path: Path, kinds: Kinds, audio: Table) -> dict[str, str]:
        """Writes the index, and returns the checksums of its columns."""
        # Columns that only follow new supervisions keep the view's values wherever no task changed them.
        following = sorted(self._types.keys() - kinds.keys())
        for name in following:
            for indices in self.chunks():
                kept_type = column_type(python_values(self._view, name, indices))
                self._types[name] = merge_types(self._types[name], kept_type)
        returned = [name for name, kind in kinds.items() if kind in (None, COLUMN)]
        types = {name: self._types.get(name, "null") for name in (*returned, *following)}
        fields = [arrow_field(name, value_type) for name, value_type in types.items()]
        schema = pa.schema([pa.field("id", pa.string()), *MEASURED_FIELDS, *fields])
        return write_index(path, schema, self._groups(types, following, audio))

    def _groups(self, types: dict[str, ValueType], following: list[str], audio: Table) -> Iterator[list[pa.Array]]:
        for group, indices in enumerate(self.chunks()):
            columns: dict[str, list[Any]] = {name: [None] * len(indices) for name in types}
            columns |= {name: python_values(self._view, name, indices) for name in following}
            dealt = list(map(json.loads, (self._folder / str(group)).read_text().splitlines()))
            if sorted(place for places, _ in dealt for place in places) != list(range(len(indices))):
                raise GrainspeechError(
                    "annotate: the tasks do not have each example once, so they were not all planned alike. Use one "
                    "release of grainspeech on all ranks, and name another output."
                )
            for places, some in dealt:
                for name, values in some.items():
                    column = columns[name]
                    for place, value in zip(places, values, strict=True):
                        column[place] = value
            yield [
                self._view.column("id", indices),
                *measured_columns(audio[indices - self._examples.start], np.zeros(0, layout.BLOCK)),
                *(to_arrow(columns[name], value_type) for name, value_type in types.items()),
            ]


def publish(work: Work, view: View, kinds: Kinds | None) -> None:
    """`kinds` are those of the outputs in the layer's earlier parts."""
    with work.scratch() as stage, work.scratch() as groups:
        info = _stage(work, view, kinds, stage, groups)
        if work.is_published():  # by a twin, whose cleaning up may have taken some of what was staged
            return
        (stage / LAYER_FILE).write_text(info.model_dump_json(indent=1) + "\n")
        last = [stage / METADATA_FILE, stage / LAYER_FILE]
        put_files(sorted(set(stage.iterdir()) - set(last)), work.folder)
        for path in last:
            put_files([path], work.folder)


def _stage(work: Work, view: View, kinds: Kinds | None, stage: Path, groups: Path) -> LayerInfo:
    job = work.job
    examples = range(job.first, job.stop)
    columns = _ColumnJoiner(groups, view, examples)
    arrays: dict[str, _StreamJoiner] = {}
    for task in range(job.tasks):
        result = work.result(task)
        try:
            kinds = merge_kinds(kinds, result["kinds"])
        except BadEntryError as error:
            example = view.id_of(result["indices"][0])
            raise GrainspeechError(f"annotate: the function's results for {example!r} do not fit: {error}.") from None
        columns.add(np.array(result["indices"]), result["columns"])
        for name, array in result["arrays"].items():
            if name not in arrays:
                arrays[name] = _StreamJoiner(stage, name, len(examples))
            arrays[name].add(task, array, job.first)
    assert kinds is not None
    audio = _durations(stage, view, columns.chunks(), examples)
    checksums = columns.write(stage / layout.INDEX_FILE, kinds, audio.spans)
    streams = {AUDIO: audio.close()}
    for name in sorted(arrays):
        arrays[name].fill_shards(job.tasks)
        streams[name] = arrays[name].close()
    # Two layers of the same examples must not pass for each other, and they have no audio to tell them apart.
    contents = [json.dumps(checksums), *(stream.fingerprint for stream in streams.values())]
    streams[AUDIO].fingerprint = hash_texts(*streams, *contents)
    lengths, by_length = layout.sort_by_length(audio.spans)
    np.save(stage / layout.LENGTHS_FILE, lengths)
    np.save(stage / layout.BY_LENGTH_FILE, by_length)
    metadata = Metadata(
        examples=len(examples),
        seconds=float((lengths["frames"] / lengths["rate"] * lengths["count"]).sum()),
        fingerprint=corpus_fingerprint(streams[AUDIO].fingerprint, checksums["id"]),
        streams=streams,
        tables=describe_tables(sorted(stage.glob("*.npy"))),
    )
    write_metadata(stage, metadata)
    return LayerInfo(job=job, outputs=kinds)


def _durations(stage: Path, view: View, chunks: Iterator[Indices], examples: range) -> _StreamJoiner:
    """The audio stream of a layer, which has each example's duration and no samples."""
    audio = _StreamJoiner(stage, AUDIO, len(examples))
    for indices in chunks:
        shown = view.spans(indices)
        spans = audio.spans[indices[0] - examples.start :][: len(indices)]
        spans["frames"] = shown["frames"]
        spans["rate"] = shown["rate"]
        spans["block_frames"] = 1
    return audio
