"""Joins finished tasks into the tables, index and metadata of a corpus."""

import dataclasses
import itertools
import json
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from grainspeech.base.errors import BadEntryError, GrainspeechError
from grainspeech.conversion.append import describe_earlier, joined_types, old_groups
from grainspeech.conversion.arrays import array_and_recording_error, merge_frame_shapes
from grainspeech.conversion.oddities import count_odd_recordings, count_odd_turns, fit_unannotated
from grainspeech.conversion.scan import read_labels, short_name
from grainspeech.conversion.shard_builder import Result
from grainspeech.conversion.summary import Summary, is_annotated
from grainspeech.conversion.task_plan import TaskPlan
from grainspeech.conversion.workspace import REPORT_FILE, UNREAD_FILE, read_unread
from grainspeech.formats.entries.entry import Unread
from grainspeech.store import layout
from grainspeech.store.column_types import ValueType, arrow_field, to_arrow
from grainspeech.store.files import sync
from grainspeech.store.folders import Location
from grainspeech.store.index import GROUP_ROWS, MEASURED_FIELDS, measured_columns, write_index
from grainspeech.store.layout import AUDIO, Table
from grainspeech.store.metadata import (
    Metadata,
    ShardInfo,
    StreamInfo,
    stream_fingerprint,
)
from grainspeech.store.shards import save_shard_table
from grainspeech.store.store import Store, corpus_fingerprint
from grainspeech.store.tables import describe_tables


class Staged(NamedTuple):
    """A finished corpus whose files have yet to be moved into its folder."""

    files: dict[Path, str]  # each with its name in the corpus
    metadata: Metadata
    summary: Summary


def stage_corpus(
    plan: TaskPlan, output: Location, reword: Callable[[str], str], base: Store | None, revision: int
) -> Staged:
    """With `base`, the examples go after that corpus's. `revision` names the files of the streams that are new."""
    stage = plan.folder / "corpus"
    stage.mkdir()
    results = [task.result() for task in plan.tasks]
    kept, skipped, notes = _gather_outcomes(plan, results)
    if not kept.any():
        raise GrainspeechError(f"Every entry is bad. The first: {skipped[0][0]}: {skipped[0][1]}.")
    moves: dict[Path, str] = {}
    names = {name for result in results for name in (*result.frame_shapes, *result.recordings)}
    if base:
        notes |= {
            f"Added examples without {name!r}": int(kept.sum())
            for name in sorted(base.streams.keys() - names - {AUDIO})
        }
    names = (names | set(base.streams if base else ())) - {AUDIO}
    streams = {
        name: _join_stream(plan, results, name, kept, stage, moves, base, revision) for name in (AUDIO, *sorted(names))
    }
    revision = streams[AUDIO].revision
    before = len(base) if base else 0
    spans, blocks = (
        np.load(stage / name(AUDIO, revision), mmap_mode="r") for name in (layout.spans_file, layout.blocks_file)
    )
    if base and (count := int(np.isin(spans["rate"][before:], base.lengths["rate"], invert=True).sum())):
        notes["other_rate"] = count
    for name, table in zip((layout.LENGTHS_FILE, layout.BY_LENGTH_FILE), layout.sort_by_length(spans), strict=True):
        np.save(stage / layout.revised(name, revision), table)
    tables = describe_tables(sorted(stage.iterdir()))
    types = joined_types(base.index, plan.column_types) if base else plan.column_types
    schema = pa.schema([pa.field("id", pa.string()), *MEASURED_FIELDS, *itertools.starmap(arrow_field, types.items())])
    odd: Counter[str] = Counter()
    for name in (name for name, stream in streams.items() if stream.is_second_recording):
        second = np.load(stage / layout.spans_file(name, streams[name].revision), mmap_mode="r")
        odd += count_odd_recordings(name, second[before:], spans[before:])
    groups = itertools.chain(
        old_groups(base.index, types) if base else (), _index_groups(plan, types, kept, spans[before:], blocks, odd)
    )
    checksums = write_index(stage / layout.revised(layout.INDEX_FILE, revision), schema, groups)
    notes |= +odd
    _write_reports(stage, plan, skipped, reword, Path(str(output)) if base else None)
    metadata = Metadata(
        examples=len(spans),
        seconds=float((spans["frames"] / spans["rate"]).sum()),
        fingerprint=corpus_fingerprint(streams[AUDIO].fingerprint, checksums["id"]),
        streams=streams,
        tables=tables,
        earlier=[*base.metadata.earlier, describe_earlier(base, types, checksums, streams)] if base else [],
    )
    for path in stage.iterdir():
        sync(path)
        moves[path] = path.name
    shards = [shard for stream in streams.values() for shard in stream.shards]
    size = sum(path.stat().st_size for path in stage.iterdir()) + sum(shard.size for shard in shards)
    notes |= {"Examples added": len(spans) - before} if base else {}
    folder, report = (path if isinstance(path, Path) else str(path) for path in (output, output / REPORT_FILE))
    unread = [each.report(str(output), plan.tasks[0].settings.arguments()) for each in _reworded(plan.unread, reword)]
    unread = [group | {"command": None} for group in unread] if base else unread  # it would replace the corpus
    totals = len(spans), metadata.seconds, size, len(shards), len(skipped)
    return Staged(
        moves, metadata, Summary(folder, *totals, report if skipped else None, notes, unread, is_annotated(types))
    )


def _reworded(unread: list[Unread], reword: Callable[[str], str]) -> list[Unread]:
    return [
        dataclasses.replace(each, example=reword(each.example), arguments=tuple(map(reword, each.arguments)))
        for each in unread
    ]


def _write_reports(
    stage: Path, plan: TaskPlan, skipped: list[tuple[str, str]], reword: Callable[[str], str], earlier: Path | None
) -> None:
    """Neither names the output, so that the same input gives the same bytes anywhere."""
    if skipped:
        if earlier and (earlier / REPORT_FILE).exists():
            shutil.copyfile(earlier / REPORT_FILE, stage / REPORT_FILE)
        with open(stage / REPORT_FILE, "a", encoding="utf-8", errors="backslashreplace") as file:
            for place, cause in skipped:
                print(json.dumps({"place": reword(place), "cause": reword(cause)}, ensure_ascii=False), file=file)
    if plan.unread:
        unread = [each.report("OUTPUT", plan.tasks[0].settings.arguments()) for each in _reworded(plan.unread, reword)]
        (stage / UNREAD_FILE).write_text(json.dumps((read_unread(earlier) if earlier else []) + unread, indent=1))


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
    plan: TaskPlan,
    results: list[Result],
    name: str,
    kept: NDArray[np.bool_],
    stage: Path,
    moves: dict[Path, str],
    base: Store | None,
    revision: int,
) -> StreamInfo:
    """Writes the stream's two tables, and notes in `moves` where its shards belong."""
    spans = np.zeros(len(kept), layout.SPAN)
    old = base.streams.get(name) if base else None
    tables = [old.blocks[:] if old else np.zeros(0, layout.BLOCK)]
    shards = list(old.info.shards if old else ())
    blocks_before = len(tables[0])
    frame_shape = old.info.frame_shape if old else None
    is_second = any(name in result.recordings for result in results)
    revision = old.info.revision + 1 if old else revision
    if old and name != AUDIO and any(name in result.checksums for result in results):
        is_framed = any(name in result.frame_shapes for result in results)
        if (is_second, is_framed) != (old.info.is_second_recording, frame_shape is not None):
            raise GrainspeechError(f"{name!r} is stored in another way in the corpus. Give it another name.")
    is_second = old.info.is_second_recording if old else is_second
    for task, result in zip(plan.tasks, results, strict=True):
        if name not in result.checksums:
            continue
        task_spans = np.load(task.folder / layout.spans_file(name))
        blocks = np.load(task.folder / layout.blocks_file(name))
        try:
            if is_second and name not in result.recordings:
                raise array_and_recording_error(name)
            if (shape := result.frame_shapes.get(name)) is not None:
                frame_shape = merge_frame_shapes(name, shape if frame_shape is None else frame_shape, shape)
        except BadEntryError as error:
            entry = task.work()["entry"][task_spans["encoding"].argmax()]
            raise GrainspeechError(f"{plan.place(entry)}: {error}. Give the two kinds different names.") from None
        is_present = task_spans["encoding"] != layout.Encoding.ABSENT
        task_spans["block"] += np.where(is_present, blocks_before, 0)
        spans[task.work()["entry"]] = task_spans
        if len(blocks):
            blocks["shard"] = len(shards)
            tables.append(blocks)
            blocks_before += len(blocks)
            file = task.shard(name)
            moves[file] = layout.shard_file(name, len(shards), revision)
            shards.append(
                ShardInfo(
                    file=moves[file], records=len(blocks), size=result.sizes[name], checksum=result.checksums[name]
                )
            )
    spans = spans if kept.all() else spans[kept]
    blocks = np.concatenate(tables)
    if base:
        spans = np.concatenate([old.spans[:] if old else np.zeros(len(base), layout.SPAN), spans])
    np.save(stage / layout.spans_file(name, revision), spans)
    np.save(stage / layout.blocks_file(name, revision), blocks)
    save_shard_table(stage, name, revision, shards)
    return StreamInfo(
        fingerprint=stream_fingerprint(spans, blocks),
        frame_shape=frame_shape,
        shards=shards,
        revision=revision,
        is_second_recording=is_second,
    )


def _index_groups(
    plan: TaskPlan, types: dict[str, ValueType], kept: NDArray[np.bool_], spans: Table, blocks: Table, odd: Counter[str]
) -> Iterator[list[pa.Array]]:
    """It adds to `odd` as it goes."""
    numbered = itertools.compress(zip(read_labels(plan.folder), plan.entries["repeat"], strict=True), kept)
    for first in range(0, len(spans), GROUP_ROWS):
        ids, rows = [], []
        for label, repeat in itertools.islice(numbered, GROUP_ROWS):
            name = label.id or (short_name(label.name) if plan.short_names else label.name)
            ids.append(f"{name}#{repeat + 1}" if repeat else name)
            rows.append(label.columns)
        if "supervisions" in types:
            odd += count_odd_turns(rows, spans[first : first + GROUP_ROWS])
        if "unannotated" in types:
            odd += fit_unannotated(rows, spans[first : first + GROUP_ROWS])
        columns = [to_arrow([row.get(key) for row in rows], value_type) for key, value_type in types.items()]
        yield [
            pa.array(ids, pa.string()),
            *measured_columns(spans[first : first + GROUP_ROWS], blocks),
            *columns,
        ]
