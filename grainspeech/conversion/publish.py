"""Joins finished tasks into a corpus. Its metadata goes in last, so no half corpus ever opens."""

import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from grainspeech.conversion.arrays import merge_frame_shapes, mixed_kinds_error
from grainspeech.conversion.plan import TaskPlan
from grainspeech.conversion.scan import read_labels, short_name
from grainspeech.conversion.shard_builder import Result
from grainspeech.conversion.summary import Summary
from grainspeech.conversion.workspace import REPORT_FILE, Workspace, corpus_files
from grainspeech.errors import BadEntryError, GrainspeechError
from grainspeech.store import layout
from grainspeech.store.column_types import arrow_field, to_arrow
from grainspeech.store.files import sync
from grainspeech.store.index import GROUP_ROWS, MEASURED_FIELDS, measured_columns, write_index
from grainspeech.store.layout import AUDIO, Table
from grainspeech.store.metadata import (
    Metadata,
    ShardInfo,
    StreamInfo,
    stream_fingerprint,
    write_metadata,
)
from grainspeech.store.store import corpus_fingerprint
from grainspeech.store.tables import describe_tables


def publish(plan: TaskPlan, workspace: Workspace, reword: Callable[[str], str]) -> Summary:
    stage = plan.folder / "corpus"
    stage.mkdir()
    results = [task.result() for task in plan.tasks]
    kept, skipped, notes = _gather_outcomes(plan, results)
    if not kept.any():
        raise GrainspeechError(f"Every entry is bad. The first: {skipped[0][0]}: {skipped[0][1]}.")
    moves: dict[Path, str] = {}
    names = [AUDIO, *sorted({name for result in results for name in (*result.frame_shapes, *result.recordings)})]
    streams = {name: _join_stream(plan, results, name, kept, stage, moves) for name in names}
    spans, blocks = (np.load(stage / name(AUDIO), mmap_mode="r") for name in (layout.spans_file, layout.blocks_file))
    for name, table in zip((layout.LENGTHS_FILE, layout.BY_LENGTH_FILE), layout.sort_by_length(spans), strict=True):
        np.save(stage / name, table)
    tables = describe_tables(sorted(stage.iterdir()))
    fields = [
        pa.field("id", pa.string()),
        *MEASURED_FIELDS,
        *itertools.starmap(arrow_field, plan.kinds.items()),
    ]
    checksums = write_index(stage / layout.INDEX_FILE, pa.schema(fields), _index_groups(plan, kept, spans, blocks))
    if skipped:
        lines = (
            json.dumps({"place": reword(place), "cause": reword(cause)}, ensure_ascii=False) + "\n"
            for place, cause in skipped
        )
        (stage / REPORT_FILE).write_text("".join(lines), encoding="utf-8", errors="backslashreplace")
    metadata = Metadata(
        examples=len(spans),
        seconds=float((spans["frames"] / spans["rate"]).sum()),
        fingerprint=corpus_fingerprint(streams[AUDIO].fingerprint, checksums["id"]),
        streams=streams,
        tables=tables,
    )
    for path in stage.iterdir():
        sync(path)
        moves[path] = path.name
    size = sum(path.stat().st_size for path in moves)
    _move_into_place(workspace, moves, metadata)
    report = workspace.output / REPORT_FILE if skipped else None
    shards = sum(len(stream.shards) for stream in streams.values())
    return Summary(workspace.output, len(spans), metadata.seconds, size, shards, len(skipped), report, notes)


def _gather_outcomes(
    plan: TaskPlan, results: list[Result]
) -> tuple[NDArray[np.bool_], list[tuple[str, str]], dict[str, int]]:
    kept = np.zeros(len(plan.entries), bool)
    skipped = [tuple(item) for item in plan.rejected]
    notes: Counter[str] = Counter(plan.notes)
    for task, result in zip(plan.tasks, results, strict=True):
        entries = task.work()["entry"]
        kept[entries] = True
        notes.update(result.notes)
        for position, cause in result.failures:
            kept[entries[position]] = False
            skipped.append((entries[position], plan.place(entries[position]), cause))
    skipped.sort(key=lambda item: item[0])  # type: ignore[arg-type, return-value]
    return kept, [(str(place), str(cause)) for _, place, cause in skipped], dict(sorted(notes.items()))


def _join_stream(
    plan: TaskPlan, results: list[Result], name: str, kept: NDArray[np.bool_], stage: Path, moves: dict[Path, str]
) -> StreamInfo:
    """Writes the stream's two tables, and notes in `moves` where its shards belong."""
    spans = np.zeros(len(kept), layout.SPAN)
    tables = [np.zeros(0, layout.BLOCK)]
    shards: list[ShardInfo] = []
    blocks_before, frame_shape, is_second = 0, None, any(name in result.recordings for result in results)
    for task, result in zip(plan.tasks, results, strict=True):
        if name not in result.checksums:
            continue
        task_spans = np.load(task.folder / layout.spans_file(name))
        blocks = np.load(task.folder / layout.blocks_file(name))
        try:
            if is_second and name not in result.recordings:
                raise mixed_kinds_error(name)
            if (shape := result.frame_shapes.get(name)) is not None:
                frame_shape = merge_frame_shapes(name, shape if frame_shape is None else frame_shape, shape)
        except BadEntryError as error:
            entry = task.work()["entry"][task_spans["encoding"].argmax()]
            raise GrainspeechError(f"{plan.place(entry)}: {error}. Give the two kinds different names.") from None
        task_spans["block"] += blocks_before * (task_spans["encoding"] != layout.Encoding.ABSENT)
        spans[task.work()["entry"]] = task_spans
        if len(blocks):
            blocks["shard"] = len(shards)
            tables.append(blocks)
            blocks_before += len(blocks)
            file = task.folder / layout.shard_file(name, 0)
            moves[file] = layout.shard_file(name, len(shards))
            shards.append(
                ShardInfo(
                    file=moves[file], records=len(blocks), size=file.stat().st_size, checksum=result.checksums[name]
                )
            )
    spans, blocks = spans if kept.all() else spans[kept], np.concatenate(tables)
    np.save(stage / layout.spans_file(name), spans)
    np.save(stage / layout.blocks_file(name), blocks)
    fingerprint = stream_fingerprint(spans, blocks)
    return StreamInfo(fingerprint=fingerprint, frame_shape=frame_shape, shards=shards, is_second_recording=is_second)


def _index_groups(plan: TaskPlan, kept: NDArray[np.bool_], spans: Table, blocks: Table) -> Iterator[list[pa.Array]]:
    numbered = itertools.compress(zip(read_labels(plan.folder), plan.entries["repeat"], strict=True), kept)
    for first in range(0, len(spans), GROUP_ROWS):
        ids, rows = [], []
        for label, repeat in itertools.islice(numbered, GROUP_ROWS):
            name = label.id or (short_name(label.name) if plan.short_names else label.name)
            ids.append(f"{name}#{repeat + 1}" if repeat else name)
            rows.append(label.columns)
        columns = [to_arrow([row.get(key) for row in rows], kind) for key, kind in plan.kinds.items()]
        yield [
            pa.array(ids, pa.string()),
            *measured_columns(spans[first : first + GROUP_ROWS], blocks),
            *columns,
        ]


def _move_into_place(workspace: Workspace, moves: dict[Path, str], metadata: Metadata) -> None:
    """Until here, a corpus that is being overwritten is still whole."""
    workspace.publishing.touch()
    (workspace.output / layout.METADATA_FILE).unlink(missing_ok=True)
    for path in corpus_files(workspace.output):
        path.unlink()
    for path, name in moves.items():
        path.replace(workspace.output / name)
    write_metadata(workspace.output, metadata)
    workspace.remove()
