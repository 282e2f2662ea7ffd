"""A view in which each verification trial is an example with two recordings."""

import functools
import json
from pathlib import Path

import numpy as np
import pyarrow as pa

from grainspeech.corpus.lookup import ExampleFinder
from grainspeech.corpus.selection import Selection
from grainspeech.corpus.stores import Indices
from grainspeech.corpus.stretches import Stretches
from grainspeech.corpus.views import Stage, View
from grainspeech.errors import BadEntryError, GrainspeechError, suggest
from grainspeech.fingerprints import hash_texts
from grainspeech.formats.entry import Rejected
from grainspeech.formats.trials import read_trials
from grainspeech.store.column_types import arrow_field, kind_of, merge_kinds, to_arrow


class TrialTable:
    """The trials' own columns, with the part of `Stores` that fields read columns through."""

    def __init__(self, path: Path, rows: list[dict[str, object]]) -> None:
        self._path, self._size = path, len(rows)
        self.columns: dict[str, pa.Field] = {}
        self._values = {}
        for name in dict.fromkeys(name for row in rows for name in row):
            values = [row.get(name) for row in rows]
            kind = functools.reduce(merge_kinds, map(kind_of, values))
            self.columns[name], self._values[name] = arrow_field(name, kind), to_arrow(values, kind)

    def __len__(self) -> int:
        return self._size

    def field(self, name: str) -> pa.Field:
        if name not in self.columns:
            raise GrainspeechError(f"The pairs of {self._path} have no column {name!r}. {suggest(name, self.columns)}")
        return self.columns[name]

    def column(self, name: str, rows: Indices) -> pa.Array:
        return self._values[self.field(name).name].take(rows)

    def column_checksum(self, name: str) -> str:
        return hash_texts(json.dumps(self._values[name].to_pylist()))

    def cache_key(self, name: str) -> str:
        return self.column_checksum(name)


def _find(finder: ExampleFinder, name: str, view: View) -> int:
    if finder.is_cut_up(name):
        raise BadEntryError(f"{name} is cut into several examples; name one by its id")
    if (index := finder.by_id(name)) is None and (index := finder.by_path(name)) is None:
        raise BadEntryError(f"{name} is not in the corpus: {view.history()}")
    return index


class PairView(View):
    sides = 2
    own_columns = frozenset({"sample_rate", "duration"})

    def __init__(self, parent: View, path: Path) -> None:
        if not parent.has_whole_examples or parent.sides > 1:
            raise GrainspeechError("pairs() needs whole examples, not windows or pairs.")
        self._parent, self.stores = parent, parent.stores
        finder, pairs, rows = ExampleFinder(parent), [], []
        for trial in read_trials(path, None):
            try:
                if isinstance(trial, Rejected):
                    raise BadEntryError(trial.cause)
                pairs.append([_find(finder, name, parent) for name in trial.names])
            except BadEntryError as error:
                raise GrainspeechError(f"{trial.place}: {error}.") from None
            rows.append(
                {"id": " ".join(trial.names), **trial.columns, "first": trial.names[0], "second": trial.names[1]}
            )
        if not rows:
            raise GrainspeechError(f"{path}: there are no trials.")
        try:
            self._table = TrialTable(path, rows)
        except (BadEntryError, UnicodeEncodeError) as error:
            raise GrainspeechError(f"{path}: {error}.") from None
        self._pairs = np.array(pairs, np.int64)
        self.stages = (*parent.stages, Stage(f"pairs({path.name!r})", len(parent), len(rows)))
        durations = [parent.durations(side) for side in self._pairs.T]
        self._longer = np.where(durations[0] >= durations[1], *self._pairs.T)

    def __len__(self) -> int:
        return len(self._pairs)

    @functools.cached_property
    def fingerprint(self) -> str:
        return hash_texts(self._parent.fingerprint, "pairs", self._pairs.tobytes().hex())

    def rows(self, indices: Indices) -> Indices:
        """Of the longer recording, which is the one to plan for."""
        return self._parent.rows(self._longer[indices])

    def stretches(self, indices: Indices, side: int = 0) -> Stretches:
        return self._parent.stretches(self._pairs[indices, side])

    @functools.cached_property
    def recordings(self) -> View:
        return Selection.of(self._parent, self._pairs.ravel(), "pairs")

    @property
    def table(self) -> TrialTable:
        return self._table

    def table_rows(self, indices: Indices) -> Indices:
        return indices

    @property
    def columns(self) -> dict[str, pa.Field]:
        return self._table.columns | {
            name: self.stores.columns[name] for name in sorted(self.own_columns, reverse=True)
        }

    def column(self, name: str, indices: Indices) -> pa.Array:
        if name in self.own_columns:
            return self._parent.column(name, self._longer[indices])
        return self._table.column(name, indices)
