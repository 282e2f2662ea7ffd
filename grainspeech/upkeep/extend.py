"""Adds an array, computed from the audio, to a finished corpus. Interrupted work is continued."""

import contextlib
import functools
import json
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydantic
import xxhash
from numpy.typing import NDArray
from tqdm import tqdm

from grainspeech.conversion.arrays import store_array
from grainspeech.conversion.executors import run_locally
from grainspeech.conversion.workspace import Workspace
from grainspeech.corpus.recording import Recording
from grainspeech.corpus.stores import Indices, Stores
from grainspeech.corpus.views import Everything
from grainspeech.errors import BadEntryError, DamageError, GrainspeechError
from grainspeech.features.rates import warn_of_wrong_rate
from grainspeech.store import layout
from grainspeech.store.files import file_checksum, sync
from grainspeech.store.folders import require_local
from grainspeech.store.layout import Encoding
from grainspeech.store.metadata import (
    ShardInfo,
    StreamInfo,
    StreamName,
    stream_fingerprint,
    write_metadata,
)
from grainspeech.store.shard_writer import ShardWriter
from grainspeech.store.store import Store
from grainspeech.store.tables import describe_tables

_FEWEST_TASKS = 16  # for the workers to share, and to lose little to a kill
_LEAST_TASK_SECONDS = 60
_SHARD, _SPANS, _BLOCKS, _SHAPE = "shard", "spans.npy", "blocks.npy", "shape.json"


OpenAudio = Callable[[int | None, int | tuple[int, ...] | None], Recording]  # at a rate, with these channels


class Computation(NamedTuple):
    name: str
    identity: str  # covers everything that the values depend on, so that other work is not taken for this
    compute: Callable[[OpenAudio], tuple[Iterable[NDArray[Any]], float]]  # the frames, in parts, and their rate
    task_seconds: float  # of audio in one task, and so in one shard


class _Task(NamedTuple):
    corpus: Path
    rows: Indices
    folder: Path
    frame_shape: list[int] | None  # of what is already there


def add_array(
    corpus: str | Path, computation: Computation, replace: bool, workers: int | None, progress: bool | None
) -> int:
    """Computes it for the examples with audio that lack it, or with `replace` for all. Returns how many they were."""
    workspace, name = Workspace(require_local(Store(corpus).folder, "Adding an array")), computation.name
    with workspace.claim_to_edit():
        store = Store(workspace.output)
        _check_name(store, name)
        audio = store.streams[layout.AUDIO].spans[:]
        is_wanted = audio["width"] > 0
        if name in store.streams:
            is_there = store.streams[name].spans[:]["encoding"] != Encoding.ABSENT
            if replace and (lost := int((is_there & ~is_wanted).sum())):
                raise GrainspeechError(
                    f"{lost:,} examples have {name!r} but no audio to make it again. Choose another name."
                )
            is_wanted &= replace | ~is_there
        if not len(rows := np.flatnonzero(is_wanted)):
            return 0
        durations = audio["frames"][rows] / audio["rate"][rows]
        seconds = np.cumsum(durations)
        share = min(computation.task_seconds, max(seconds[-1] / _FEWEST_TASKS, _LEAST_TASK_SECONDS))
        shape = store.streams[name].info.frame_shape if name in store.streams and not replace else None
        signature = f"{store.metadata.fingerprint} {name} {computation.identity}".encode()
        tasks = [
            _Task(
                workspace.output,
                own,
                workspace.tasks / f"array-{name}-{xxhash.xxh3_128_hexdigest(signature + own.tobytes())}",
                shape,
            )
            for own in np.split(rows, np.flatnonzero(np.diff(seconds // share)) + 1)
        ]
        waiting = [task for task in tasks if not (task.folder / _SHARD).exists()]
        done, hidden = len(rows) - sum(len(task.rows) for task in waiting), None if progress is None else not progress
        with (
            tqdm(desc=name, total=len(rows), initial=done, unit=" examples", disable=hidden) as bar,
            contextlib.closing(run_locally(functools.partial(_run, computation), waiting, workers)) as outcomes,
        ):
            for task, _ in outcomes:
                bar.update(len(task.rows))
        made = _publish(store, workspace.output, name, tasks, replace)[rows]
        for folder in list(workspace.tasks.glob(f"array-{name}-*")):  # those of abandoned settings too
            shutil.rmtree(folder)
    warn_of_wrong_rate(
        made["frames"],
        made["rate"],
        durations,
        lambda at: f"The array {name!r} of example {store.index.take('id', rows[at : at + 1])[0].as_py()!r}",
    )
    return len(rows)


def _check_name(store: Store, name: str) -> None:
    try:
        pydantic.TypeAdapter(StreamName).validate_python(name)
    except pydantic.ValidationError:
        raise GrainspeechError(
            f"An array cannot be called {name!r}: use up to 64 letters, digits and _, from a letter."
        ) from None
    alike = [other for other in store.streams if other.lower() == name.lower() and other != name]
    if name in store.index.schema.names or alike:  # names that differ in case are one file on some disks
        raise GrainspeechError(f"{store.folder} already has a column or array like {name!r}. Choose another name.")


def _run(computation: Computation, task: _Task) -> None:
    view, spans = Everything(Stores([Store(task.corpus)])), np.zeros(len(task.rows), layout.SPAN)
    partial = Path(tempfile.mkdtemp(prefix="partial-", dir=task.folder.parent))
    shard, shape = ShardWriter(partial / _SHARD), task.frame_shape

    def checked(values: NDArray[Any]) -> NDArray[Any]:
        nonlocal shape
        shape = list(values.shape[1:]) if shape is None else shape
        if shape != list(values.shape[1:]) and -1 not in shape:
            raise BadEntryError(f"its frames have shape {values.shape[1:]}, and those of other examples {tuple(shape)}")
        if not np.isfinite(values).all():
            raise BadEntryError(f"some values are not finite as {values.dtype}")
        return values

    for position, row in enumerate(task.rows.tolist()):
        try:
            parts, rate = computation.compute(functools.partial(Recording, view, row))
            spans[position] = store_array(map(checked, parts), rate, shard)
        except (BadEntryError, DamageError) as error:
            raise GrainspeechError(f"{computation.name} of example {view.id_of(row)!r}: {error}.") from None
    np.save(partial / _BLOCKS, shard.close())
    np.save(partial / _SPANS, spans)
    (partial / _SHAPE).write_text(json.dumps(shape))
    for path in partial.iterdir():
        sync(path)
    shutil.rmtree(task.folder, ignore_errors=True)
    partial.rename(task.folder)


def _publish(store: Store, folder: Path, name: str, tasks: list[_Task], replace: bool) -> layout.Table:
    """Returns the spans. Only new files are written until `corpus.json` changes, so a kill leaves the corpus whole."""
    old, metadata = store.streams.get(name), store.metadata.model_copy(deep=True)
    kept = None if replace else old
    spans = kept.spans[:].copy() if kept else np.zeros(len(store), layout.SPAN)
    tables, shards = [kept.blocks[:] if kept else np.zeros(0, layout.BLOCK)], list(kept.info.shards if kept else ())
    shape, revision = json.loads((tasks[0].folder / _SHAPE).read_text()), old.info.revision + 1 if old else 0
    for task in tasks:
        own, blocks = np.load(task.folder / _SPANS), np.load(task.folder / _BLOCKS)
        own["block"] += sum(map(len, tables))
        spans[task.rows], blocks["shard"] = own, len(shards)
        tables.append(blocks)
        path = (task.folder / _SHARD).replace(folder / layout.shard_file(name, len(shards), revision))
        shards.append(
            ShardInfo(file=path.name, records=len(blocks), size=path.stat().st_size, checksum=file_checksum(path))
        )
    blocks = np.concatenate(tables)
    paths = [folder / layout.spans_file(name, revision), folder / layout.blocks_file(name, revision)]
    for path, table in zip(paths, (spans, blocks), strict=True):
        np.save(path, table)
        sync(path)
    for file in (layout.spans_file(name, revision - 1), layout.blocks_file(name, revision - 1)) if old else ():
        del metadata.tables[file]
        metadata.tables.pop(layout.pages_file(file), None)
    metadata.tables |= describe_tables(paths)
    metadata.streams[name] = StreamInfo(
        fingerprint=stream_fingerprint(spans, blocks), frame_shape=shape, shards=shards, revision=revision
    )
    write_metadata(folder, metadata)
    return spans
