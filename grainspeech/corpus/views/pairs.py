"""A view in which each verification trial is an example with two recordings."""

import copy
import functools
from pathlib import Path

import numpy as np
import pyarrow as pa

from grainspeech.base.errors import BadEntryError, GrainspeechError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.corpus.columns.lookup import ExampleFinder
from grainspeech.corpus.views.derived import Derived
from grainspeech.corpus.views.selection import Selection
from grainspeech.corpus.views.view import SECOND, View
from grainspeech.formats.entries.entry import Rejected
from grainspeech.formats.trials import read_trials
from grainspeech.store.column_tables import ColumnTable, MemoryTable
from grainspeech.store.layout import Table
from grainspeech.store.stores import Indices

_OF_THE_LONGER = ("sample_rate", "duration")


def _find(finder: ExampleFinder, name: str, view: View) -> int:
    if finder.is_cut_up(name):
        raise BadEntryError(f"{name} is cut into several examples; name one by its id")
    if (index := finder.by_id(name)) is None and (index := finder.by_path(name)) is None:
        raise BadEntryError(f"{name} is not in the corpus: {view.history()}")
    return index


def read_pairs(parent: View, path: Path) -> "PairView":
    finder = ExampleFinder(parent)
    pairs = []
    rows = []
    for trial in read_trials(path, None):
        try:
            if isinstance(trial, Rejected):
                raise BadEntryError(trial.cause)
            pairs.append([_find(finder, name, parent) for name in trial.names])
        except BadEntryError as error:
            raise GrainspeechError(f"{trial.place}: {error}.") from None
        rows.append({"id": " ".join(trial.names), **trial.columns, "first": trial.names[0], "second": trial.names[1]})
    if not rows:
        raise GrainspeechError(f"{path}: there are no trials.")
    names = dict.fromkeys(name for row in rows for name in row)
    try:
        trials = MemoryTable.of({name: [row.get(name) for row in rows] for name in names}, f"The trial list {path}")
    except (BadEntryError, UnicodeEncodeError) as error:
        raise GrainspeechError(f"{path}: {error}.") from None
    return PairView(parent, np.array(pairs, np.int64), trials, f"pairs({path.name!r})")


class PairView(Derived):
    """Verification trials, each an example with two recordings.

    It is planned for the longer recording. Columns that the trial lacks, but for `label`, are the first's.
    """

    stored_kind = "pairs"

    def __init__(self, parent: View, pairs: Indices, trials: MemoryTable, description: str) -> None:
        names = dict.fromkeys((*trials.columns, *_OF_THE_LONGER))
        self.made_columns = {name: (trials.columns | parent.columns)[name].type for name in names}
        super().__init__(parent, pairs, trials, description)
        self._refuse_pairs("pairs()")
        self._pairs = pairs
        self._trials = trials
        self.partners = (SECOND,)
        self.has_exact_lengths = True
        self.columns = trials.columns | {name: parent.columns[name] for name in _OF_THE_LONGER}
        self.columns |= {name: field for name, field in parent.columns.items() if name not in (*self.columns, "label")}
        self.unstored_columns |= set(trials.columns)
        self._longer = np.where(parent.durations(pairs[:, 0]) >= parent.durations(pairs[:, 1]), *pairs.T)
        self._add_stage(description)

    def __len__(self) -> int:
        return len(self._pairs)

    @functools.cached_property
    def fingerprint(self) -> str:
        return hash_texts(self.parent.fingerprint, "pairs", self._pairs.tobytes().hex())

    def in_parent(self, indices: Indices) -> Indices:
        return self._pairs[indices, 0]

    def spans(self, indices: Indices) -> Table:
        return self.parent.spans(self._longer[indices])

    def table(self, name: str) -> ColumnTable:
        return self._trials if self._is_of_trial(name) else super().table(name)

    def _is_of_trial(self, name: str) -> bool:
        return name in self._trials.columns and name not in _OF_THE_LONGER

    def make_column(self, name: str, indices: Indices) -> pa.Array:
        if self._is_of_trial(name):
            return self._trials.column(name, indices)
        return self.parent.column(name, self._longer[indices])

    def column_checksum(self, name: str) -> str:
        return self._trials.column_checksum(name) if self._is_of_trial(name) else super().column_checksum(name)

    def text_tables(self, name: str) -> list[tuple[ColumnTable, str]]:
        return [(self._trials, name)] if self._is_of_trial(name) else super().text_tables(name)

    def partner_view(self, name: str) -> View:
        swapped = copy.copy(self)
        swapped._pairs = self._pairs[:, ::-1]
        vars(swapped).pop("fingerprint", None)  # it keys the cache of columns, which differ between the sides
        return swapped

    @functools.cached_property
    def recordings(self) -> View:
        return Selection.of(self.parent, self._pairs.ravel(), "pairs")
