"""Cuts scanned entries into shard tasks. The cut depends on the input alone, never on the workers."""

import dataclasses
import itertools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.keyed import make_key, subkey
from grainspeech.conversion.recipe import Settings
from grainspeech.conversion.scan import Scan, read_label, scan, stop_at
from grainspeech.conversion.task import WORK, WORK_FILE, Task
from grainspeech.formats.entries.entry import Item, Unread
from grainspeech.store.column_types import ValueType
from grainspeech.store.files import replacing
from grainspeech.store.layout import MAX_EXAMPLES, VERSION, Table

_PLAN_FILE = "plan.json"
_ENTRIES_FILE = "entries.npy"
_ENTRY = np.dtype([("label", "<i8"), ("repeat", "<i4")])  # `repeat` counts earlier entries of the same name
_TASK_BYTES = (4 << 20, 256 << 20)
_RUN_TASK_BYTES = 256 << 20
_TASKS_WANTED = 16
ENTRY_BYTES = 4096  # what an entry costs beyond its audio


class TaskPlan:
    """A plan on disk, which any job of the same conversion can open."""

    def __init__(self, folder: Path, tasks_folder: Path, settings: Settings) -> None:
        self.folder = folder
        fields = json.loads((folder / _PLAN_FILE).read_bytes())
        self.column_types: dict[str, ValueType] = fields["kinds"]
        self.rejected: list[tuple[int, str, str]] = fields["rejected"]
        self.notes: dict[str, int] = fields["notes"]
        self.unread = [Unread(*each) for each in fields["unread"]]
        self.guesses: list[dict[str, Any]] = fields["guesses"]
        self.short_names: bool = fields["short_names"]
        self.entries = np.load(folder / _ENTRIES_FILE, mmap_mode="r").view(np.ndarray)
        self.tasks = [
            Task(folder, first, stop, weight, tasks_folder / name, settings)
            for first, stop, weight, name in fields["tasks"]
        ]

    @staticmethod
    def exists(folder: Path) -> bool:
        return (folder / _PLAN_FILE).is_file()

    def place(self, entry: int) -> str:
        return read_label(self.folder, self.entries["label"][entry]).place


def write_plan(items: Iterable[Item], folder: Path, settings: Settings, skip_errors: bool, inputs: str) -> None:
    scanned = scan(items, folder, skip_errors)
    entries = scanned.entries
    if not len(entries):
        example = f" The first: {scanned.rejected[0][1]}: {scanned.rejected[0][2]}." if scanned.rejected else ""
        raise GrainspeechError(f"{inputs}: {'every entry is bad' if example else 'there are no entries'}.{example}")
    if len(entries) > MAX_EXAMPLES:
        raise GrainspeechError(f"{inputs}: a corpus holds at most {MAX_EXAMPLES:,} examples. Convert it in parts.")
    # Ids are file stems if that makes them no more ambiguous than whole paths.
    short_names = len(np.unique(entries["short_name"])) == len(np.unique(entries["name"]))
    repeats, kept = _count_repeats(scanned, entries["short_name" if short_names else "name"], folder, skip_errors)
    table = np.zeros(len(entries), _ENTRY)
    table["label"], table["repeat"] = entries["label"], repeats
    np.save(folder / _ENTRIES_FILE, table)

    order = _reading_order(entries)
    if settings.layout == "shuffled_runs":
        order = _shuffled(entries, order)
    order = order[kept[order]]
    work = np.zeros(len(order), WORK)
    work["entry"], work["recipe"] = order, entries["recipe"][order]
    np.save(folder / WORK_FILE, work)
    tasks = []
    for first, stop, weight in _cut(entries, order, has_runs=bool(settings.layout)):
        content = entries["content"][order[first:stop]].tobytes() + repr((VERSION, *settings)).encode()
        tasks.append((first, stop, weight, xxhash.xxh3_128_hexdigest(content)))
    fields = {
        "kinds": scanned.column_types,
        "rejected": scanned.rejected,
        "notes": scanned.notes,
        "unread": list(map(dataclasses.astuple, scanned.unread)),
        "guesses": scanned.guesses,
        "short_names": short_names,
        "tasks": tasks,
    }
    with replacing(folder / _PLAN_FILE) as temporary:
        temporary.write_text(json.dumps(fields))


def _count_repeats(scanned: Scan, names: Table, folder: Path, skip_errors: bool) -> tuple[Table, NDArray[np.bool_]]:
    """Numbers the entries that share a name, and rejects those that repeat a given id."""
    has_id = scanned.entries["has_id"].astype(bool)
    order = np.lexsort((~has_id, names))
    positions = np.arange(len(order))
    leader = np.maximum.accumulate(np.where(_changes(names[order]), positions, 0))
    repeats = np.empty_like(order)
    leaders = np.empty_like(order)
    repeats[order], leaders[order] = positions - leader, order[leader]
    kept = ~(has_id & (repeats > 0))
    for entry in np.flatnonzero(~kept).tolist():
        again, first = (read_label(folder, scanned.entries["label"][i]) for i in (entry, leaders[entry]))
        cause = f"the id {again.id!r} is already used at {first.place} (in a table, --column id= makes new ids)"
        if not skip_errors:
            raise stop_at(again.place, cause)
        scanned.rejected.append((entry, again.place, cause))
    return repeats, kept


def _changes(values: NDArray[Any]) -> NDArray[np.bool_]:
    return np.concatenate([[True], values[1:] != values[:-1]])


def _first_seen(values: NDArray[Any]) -> NDArray[np.int64]:
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]


def _reading_order(entries: Table) -> NDArray[np.int64]:
    """File by file, member by member, and each recording's segments together, by start."""
    recording = _first_seen(entries["recording"])
    container = _first_seen(entries["container"])
    return np.lexsort((entries["start"], recording, entries["member"], container))


def _can_cut_before(entries: Table, order: NDArray[np.int64]) -> NDArray[np.bool_]:
    """A recording is decoded once, and a compressed tar can only be read from its start. So each stays in one task."""
    inside_packed = entries["is_packed"][order].astype(bool) & ~_changes(entries["container"][order])
    return _changes(entries["recording"][order]) & ~inside_packed


def _shuffled(entries: Table, order: NDArray[np.int64]) -> NDArray[np.int64]:
    """The same stretches between possible cuts, in a random order that is always the same."""
    stretches = np.cumsum(_can_cut_before(entries, order))
    return order[np.argsort(subkey(make_key("layout"), stretches), kind="stable")]


def _cut(entries: Table, order: NDArray[np.int64], has_runs: bool) -> list[tuple[int, int, int]]:
    starts_recording = _changes(entries["recording"][order])
    weights = (entries["size"][order] * starts_recording + entries["array_size"][order]).astype(np.int64) + ENTRY_BYTES
    before = np.concatenate([[0], np.cumsum(weights)])
    # A power of two, so that mending one entry rarely moves the cuts, and the finished tasks, before it.
    target = int(np.clip(1 << int(before[-1] // _TASKS_WANTED).bit_length(), *_TASK_BYTES))
    if has_runs:  # a run ends with its shard's part of a bucket, so small shards would make short runs
        target = max(target, _RUN_TASK_BYTES)
    allowed = np.flatnonzero(_can_cut_before(entries, order))
    cuts = [*allowed[_changes(before[allowed] // target)].tolist(), len(order)]
    return [(first, stop, int(before[stop] - before[first])) for first, stop in itertools.pairwise(cuts)]
