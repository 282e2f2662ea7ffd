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
import xxhash
from numpy.typing import NDArray
from tqdm import tqdm

from grainspeech.base.errors import BadEntryError, DamageError, GrainspeechError
from grainspeech.clock.recording import Recording
from grainspeech.conversion.executors import run_locally
from grainspeech.conversion.workspace import Workspace
from grainspeech.corpus.views.view import Everything
from grainspeech.store import layout
from grainspeech.store.folders import require_local
from grainspeech.store.layout import Encoding
from grainspeech.store.store import Store
from grainspeech.store.stores import Indices, Stores
from grainspeech.tools.upkeep.new_streams import SHARD, ShardFolder, check_name, publish_stream

_FEWEST_TASKS = 16  # for the workers to share, and to lose little to a kill
_LEAST_TASK_SECONDS = 60
_SHAPE = "shape.json"
_WORK_VERSION = 2  # of what a task leaves, so that a release with another layout does it again


OpenAudio = Callable[[int | None, int | tuple[int, ...] | None], Recording]  # at a rate, with these channels


class Computation(NamedTuple):
    name: str
    identity: str  # covers everything that the values depend on, so that other work is not taken for this
    compute: Callable[[OpenAudio], tuple[Iterable[NDArray[Any]], float]]  # the frames, in parts, and their rate
    task_seconds: float  # of audio in one task, and so in one shard


class _ArrayTask(NamedTuple):
    """Some rows of a corpus for which one worker computes an array, and the folder that it writes to."""

    corpus: Path
    rows: Indices
    folder: Path
    frame_shape: list[int] | None  # of what is already there


def add_array(
    corpus: str | Path, computation: Computation, replace: bool, workers: int | None, progress: bool | None
) -> int:
    """Computes it for the examples with audio that lack it, or with `replace` for all. Returns how many they were."""
    workspace = Workspace(require_local(Store(corpus).folder, "Adding an array"))
    name = computation.name
    with workspace.claim_to_edit():
        store = Store(workspace.output)
        check_name(store, name, replace)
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
        seconds = np.cumsum(audio["frames"][rows] / audio["rate"][rows])
        share = min(computation.task_seconds, max(seconds[-1] / _FEWEST_TASKS, _LEAST_TASK_SECONDS))
        shape = store.streams[name].info.frame_shape if name in store.streams and not replace else None
        signature = f"{store.metadata.fingerprint} {name} {computation.identity} {_WORK_VERSION}".encode()
        tasks = [
            _ArrayTask(
                workspace.output,
                share_rows,
                workspace.tasks / f"array-{name}-{xxhash.xxh3_128_hexdigest(signature + share_rows.tobytes())}",
                shape,
            )
            for share_rows in np.split(rows, np.flatnonzero(np.diff(seconds // share)) + 1)
        ]
        waiting = [task for task in tasks if not (task.folder / SHARD).exists()]
        done = len(rows) - sum(len(task.rows) for task in waiting)
        hidden = None if progress is None else not progress
        with (
            tqdm(desc=name, total=len(rows), initial=done, unit=" examples", disable=hidden) as bar,
            contextlib.closing(run_locally(functools.partial(_run, computation), waiting, workers)) as outcomes,
        ):
            for task, _ in outcomes:
                bar.update(len(task.rows))
        shape = json.loads((tasks[0].folder / _SHAPE).read_text())
        publish_stream(store, name, [task.folder for task in tasks], shape, replace)
        for folder in list(workspace.tasks.glob(f"array-{name}-*")):  # those of abandoned settings too
            shutil.rmtree(folder)
    return len(rows)


def _run(computation: Computation, task: _ArrayTask) -> None:
    view = Everything(Stores([Store(task.corpus)]))
    partial = Path(tempfile.mkdtemp(prefix="partial-", dir=task.folder.parent))
    shard = ShardFolder(partial)
    shape = task.frame_shape

    def checked(values: NDArray[Any]) -> NDArray[Any]:
        nonlocal shape
        shape = list(values.shape[1:]) if shape is None else shape
        if shape != list(values.shape[1:]) and -1 not in shape:
            raise BadEntryError(f"its frames have shape {values.shape[1:]}, and those of other examples {tuple(shape)}")
        if not np.isfinite(values).all():
            raise BadEntryError(f"some values are not finite as {values.dtype}")
        return values

    for row in task.rows.tolist():
        try:
            parts, rate = computation.compute(functools.partial(Recording, view.clock(np.array([row]), None)))
            shard.add(row, map(checked, parts), rate)
        except (BadEntryError, DamageError) as error:
            raise GrainspeechError(f"{computation.name} of example {view.id_of(row)!r}: {error}.") from None
    (partial / _SHAPE).write_text(json.dumps(shape))
    shard.close()
    shutil.rmtree(task.folder, ignore_errors=True)
    partial.rename(task.folder)
