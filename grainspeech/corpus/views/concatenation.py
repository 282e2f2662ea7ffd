"""Several views in a row. It holds nothing for each example."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.clock.pieces import Floats, Pieces
from grainspeech.corpus.views.example_map import Draw, Uses
from grainspeech.corpus.views.order import MergedOrder
from grainspeech.corpus.views.time_facts import TimeFacts
from grainspeech.corpus.views.view import SECOND, Stage, View
from grainspeech.store.column_tables import ColumnTable, common_fields, converted, field_of, in_order, split_by_part
from grainspeech.store.layout import Table
from grainspeech.store.stores import Indices, Stores
from grainspeech.supervisions.supervision import UNANNOTATED


class Concatenation(View):
    """Several views in a row.

    A column is null where a part lacks it. Partners and batch keys are kept only if every part has them.
    """

    is_released = False

    def __init__(self, parts: list[View], stages: tuple[Stage, ...] = ()) -> None:
        self.parts, self.stages = parts, stages
        if len({SECOND in part.partners for part in parts}) > 1:
            raise GrainspeechError("Pairs cannot be put together with examples that have one recording.")
        numbers = {stores: number for number, stores in enumerate(dict.fromkeys(part.stores for part in parts))}
        self.stores = Stores.joined(list(numbers))
        self._first_rows = np.cumsum([0, *map(len, numbers)])[[numbers[part.stores] for part in parts]]
        self.firsts = np.cumsum([0, *map(len, parts)])
        self.columns = common_fields([part.columns for part in parts])
        self.time = functools.reduce(TimeFacts.beside, (part.time for part in parts))
        self.unstored_columns = frozenset().union(*(part.unstored_columns for part in parts))
        self.partners = tuple(name for name in parts[0].partners if all(name in part.partners for part in parts))
        self.extra_keys = tuple(key for key in parts[0].extra_keys if all(key in part.extra_keys for part in parts))
        self._shared_keys = self.extra_keys
        self.has_exact_lengths = all(part.has_exact_lengths for part in parts)
        self.corrections = frozenset().union(*(part.corrections for part in parts))
        self.channels = parts[0].channels
        self.is_all_annotated = all(part.is_all_annotated or UNANNOTATED not in part.columns for part in parts)
        self.draw_names = tuple(name for part in parts for name in part.draw_names)
        self._tables: dict[str, ColumnTable] = {}
        self._partner_views: dict[str, Concatenation] = {}

    def __len__(self) -> int:
        return int(self.firsts[-1])

    @functools.cached_property
    def fingerprint(self) -> str:
        return hash_texts("concatenation", *(part.stores.fingerprint + part.fingerprint for part in self.parts))

    def part_numbers(self, indices: Indices) -> Indices:
        return np.searchsorted(self.firsts, indices, side="right") - 1

    def _gather(self, indices: Indices, ask: Callable[[int, Indices, Indices], NDArray[Any]]) -> NDArray[Any]:
        """A value for each example, from the part that it is in.

        `ask` gets a part's number, its own indices, and their positions among `indices`.
        """
        gathered = None
        for number, positions, local in split_by_part(self.firsts, indices):
            answer = ask(number, local, positions)
            gathered = np.empty(len(indices), answer.dtype) if gathered is None else gathered
            gathered[positions] = answer
        assert gathered is not None
        return gathered

    def rows(self, indices: Indices) -> Indices:
        return self._gather(indices, lambda number, local, _: self.parts[number].rows(local) + self._first_rows[number])

    def clock(self, indices: Indices, draw: Draw | None) -> Pieces:
        if not self.time.is_edited:
            return Pieces.whole(self.stores, self.rows(indices))._replace(channels=self.channels)
        clocks, places = [], []
        for number, positions, local in split_by_part(self.firsts, indices):
            clock = self.parts[number].clock(local, draw and draw.at(positions))
            clocks.append(clock._replace(stores=self.stores, rows=clock.rows + self._first_rows[number]))
            places.append(positions)
        return Pieces.gather(clocks, places)

    def spans(self, indices: Indices) -> Table:
        return self._gather(indices, lambda number, local, _: self.parts[number].spans(local))

    def planned_durations(self, indices: Indices) -> Floats:
        return self._gather(indices, lambda number, local, _: self.parts[number].planned_durations(local))

    def seconds(self) -> float:
        return sum(part.seconds() for part in self.parts)

    def follows_previous(self, indices: Indices) -> NDArray[np.bool_]:
        return self._gather(indices, lambda number, local, _: self.parts[number].follows_previous(local))

    def with_parents(self, change: Callable[[View], View]) -> View:
        copied = copy.copy(self)
        copied.parts = list(map(change, self.parts))
        copied.channels, copied._tables, copied._partner_views = copied.parts[0].channels, {}, {}
        vars(copied).pop("fingerprint", None)
        return copied

    def partner_numbers(self, indices: Indices) -> Indices:
        firsts = np.cumsum([0, *(part.partner_number_count for part in self.parts)])
        return self._gather(
            indices, lambda number, local, _: self.parts[number].partner_numbers(local) + firsts[number]
        )

    @property
    def partner_number_count(self) -> int:
        return sum(part.partner_number_count for part in self.parts)

    def table(self, name: str) -> ColumnTable:
        if name not in self._tables:
            tables = [part.table(name) if name in part.columns else None for part in self.parts]
            is_stored = all(
                table is part.stores or (table is None and name not in part.stores.columns)
                for table, part in zip(tables, self.parts, strict=True)
            )
            if is_stored:
                self._tables[name] = self.stores
            elif tables[0] is not None and all(table is tables[0] for table in tables):
                self._tables[name] = tables[0]
            else:
                self._tables[name] = self
        return self._tables[name]

    def table_rows(self, name: str, indices: Indices) -> Indices:
        if (table := self.table(name)) is self.stores:
            return self.rows(indices)
        if table is self:
            return indices
        return self._gather(indices, lambda number, local, _: self.parts[number].table_rows(name, local))

    def table_uses(self, name: str) -> Uses:
        return self.stored_uses() if self.table(name) is self.stores else super().table_uses(name)

    def stored_uses(self) -> Uses:
        for part, first in zip(self.parts, self._first_rows, strict=True):
            for rows, uses in part.stored_uses():
                yield first + rows, uses

    def column(self, name: str, indices: Indices) -> pa.Array:
        field = field_of(self, name)
        answers = []
        places = []
        for number, positions, local in split_by_part(self.firsts, indices):
            part = self.parts[number]
            has_it = name in part.columns
            answers.append(
                converted(part.column(name, local), part.columns[name], field)
                if has_it
                else pa.nulls(len(local), field.type)
            )
            places.append(positions)
        return in_order(answers, places)

    def column_checksum(self, name: str) -> str:
        if (table := self.table(name)) is not self:
            return table.column_checksum(name)
        return hash_texts(*(part.column_checksum(name) for part in self.parts if name in part.columns))

    def is_cut_from_longer(self, name: str) -> bool:
        return any(part.is_cut_from_longer(name) for part in self.parts if name in part.columns)

    def text_tables(self, name: str) -> list[tuple[ColumnTable, str]]:
        if self.table(name) is self.stores:
            return [(self.stores, name)]
        return list(
            dict.fromkeys(pair for part in self.parts if name in part.columns for pair in part.text_tables(name))
        )

    def extra_arrays(self, indices: Indices) -> dict[str, NDArray[np.int32]]:
        arrays = {key: np.empty(len(indices), np.int32) for key in self._shared_keys}
        for number, positions, local in split_by_part(self.firsts, indices) if arrays else ():
            made = self.parts[number].extra_arrays(local)
            for key, values in arrays.items():
                values[positions] = made[key]
        return arrays

    def partner_view(self, name: str) -> View:
        views = [part.partner_view(name) for part in self.parts]
        if name != SECOND and all(view is views[0] for view in views):
            return views[0]
        if name not in self._partner_views:
            self._partner_views[name] = Concatenation(views)
        return self._partner_views[name]

    def partner_indices(self, name: str, indices: Indices, draw: Draw) -> Indices:
        if name == SECOND:
            return indices
        is_shared = self.partner_view(name) is not self._partner_views.get(name)
        firsts = np.zeros_like(self.firsts) if is_shared else self._partner_views[name].firsts
        return self._gather(
            indices,
            lambda number, local, at: self.parts[number].partner_indices(name, local, draw.at(at)) + firsts[number],
        )

    @property
    def recordings(self) -> View:
        return Concatenation([part.recordings for part in self.parts]) if SECOND in self.partners else self

    @functools.cached_property
    def order(self) -> MergedOrder:
        return MergedOrder([part.order for part in self.parts])
