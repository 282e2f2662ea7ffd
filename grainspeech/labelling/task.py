"""One task of `annotate`: the outputs of some consecutive batches, as a shard for each array and one result."""

import contextlib
import functools
from pathlib import Path
from typing import Any

import numpy as np

from grainspeech.corpus.views.added_columns import following_columns
from grainspeech.labelling.outputs import Kinds, OutputReader, Outputs
from grainspeech.labelling.work import Work
from grainspeech.store.layout import shard_file
from grainspeech.supervisions.supervision import SUPERVISIONS
from grainspeech.tools.upkeep.new_streams import ArrayShard, describe_shard


class TaskWriter:
    """Collects a task's outputs. Arrays go to the disk as they come, so it holds only the task's columns."""

    def __init__(self, work: Work, task: int, reader: OutputReader) -> None:
        self._work = work
        self._task = task
        self._reader = reader
        self._indices: list[int] = []
        self._columns: dict[str, list[Any]] = {}
        self._shards: dict[str, ArrayShard] = {}
        self._frame_shapes: dict[str, list[int]] = {}
        self._cleanup = contextlib.ExitStack()

    @functools.cached_property
    def _scratch(self) -> Path:
        return self._cleanup.enter_context(self._work.scratch())

    def add(self, outputs: Outputs) -> None:
        indices = outputs.indices.tolist()
        for name in outputs.columns.keys() - self._columns.keys():  # it has had no value so far
            self._columns[name] = [None] * len(self._indices)
        for name, values in self._columns.items():
            values += outputs.columns.get(name) or [None] * len(indices)
        self._indices += indices
        for name, arrays in outputs.arrays.items():
            if name not in self._shards:
                self._shards[name] = ArrayShard(self._scratch / shard_file(name, self._task))
            for index, array in zip(indices, arrays, strict=True):
                if array is not None:
                    self._shards[name].add(index, [array], self._reader.frame_rates.get(name, 0.0))
                    self._frame_shapes[name] = list(array.shape[1:])

    def finish(self, kinds: Kinds) -> None:
        """Stores the task. `kinds` are those of the outputs up to its last batch."""
        with self._cleanup:
            arrays = {name: self._close_shard(name) for name in self._shards}
            result = {
                "kinds": kinds,
                "indices": self._indices,
                "columns": self._with_following(kinds),
                "arrays": arrays,
            }
            self._work.finish_task(self._task, [shard.path for shard in self._shards.values()], result)

    def abandon(self) -> None:
        self._cleanup.close()

    def _close_shard(self, name: str) -> dict[str, Any]:
        rows, spans, blocks = self._shards[name].close()
        info = describe_shard(self._shards[name].path, blocks)
        tables = {"indices": rows.tolist(), "spans": spans.tolist(), "blocks": blocks.tolist()}
        return tables | {"shard": info.model_dump(), "frame_shape": self._frame_shapes[name]}

    def _with_following(self, returned: Kinds) -> dict[str, list[Any]]:
        """The columns, with those that new supervisions change, as they do in `with_column`."""
        if SUPERVISIONS not in self._columns or not self._reader.has_stored_examples:
            return self._columns
        changed = following_columns(self._reader.view, np.array(self._indices), self._columns[SUPERVISIONS])
        return self._columns | {name: changed[name] for name in changed if name == SUPERVISIONS or name not in returned}
