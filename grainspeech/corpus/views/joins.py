"""A view in which a run of neighbours is one example, end to end. It holds a few numbers for each run."""

import functools
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from grainspeech.base import frozen
from grainspeech.base.errors import GrainspeechError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.base.keyed import subkey
from grainspeech.base.passes import warn
from grainspeech.clock.pieces import Pieces
from grainspeech.corpus.columns.groups import group_numbers
from grainspeech.corpus.columns.shown import shown_supervisions, transcripts_of
from grainspeech.corpus.views.derived import Derived
from grainspeech.corpus.views.example_map import Draw
from grainspeech.corpus.views.segments import SUPERVISIONS_FIELD, find_overlong, previous_texts, warn_of_overlong
from grainspeech.corpus.views.time_facts import TimeFacts
from grainspeech.corpus.views.view import View
from grainspeech.store.cache.writer import Writer
from grainspeech.store.column_tables import ColumnTable, python_values
from grainspeech.store.column_types import like_column
from grainspeech.store.layout import Table
from grainspeech.store.stores import Indices
from grainspeech.store.tables import run_places
from grainspeech.supervisions.spacing import join_texts

_RUN = np.dtype([("samples", "<i8"), ("first", "<i8"), ("count", "<i4"), ("has_previous", "?")])


class JoinView(Derived):
    """Runs of neighbouring examples, each run end to end as one example.

    A column has the value that a run's members share, and is null if they differ.
    """

    own_time = TimeFacts(joins=True, renumbers_turns=True)
    stored_kind = "join"

    def __init__(self, parent: View, seconds: float, by: list[str]) -> None:
        texts = ("text", "previous_text") if "text" in parent.columns else ()
        made = [pa.field(name, pa.string()) for name in ("id", *texts)] + [SUPERVISIONS_FIELD]
        columns = parent.columns | {field.name: field for field in made}
        self.made_columns = {name: field.type for name, field in columns.items()}
        super().__init__(parent, seconds, by)
        self._refuse_pairs("join()")
        if parent.partners:
            raise GrainspeechError("join() cannot follow with_partner(): a run could hold its own partner. Join first.")
        self.columns, self.extra_keys, self.has_exact_lengths = columns, (), True
        entry = parent.cached("runs of a join", (seconds, by), functools.partial(_find_runs, parent, seconds, by))
        self._runs = entry.tables["runs"]
        self._checksum = entry.facts["checksum"]
        if entry.facts["has_gaps"]:
            self.corrections |= {frozen.PREVIOUS_TEXT}
        self._add_stage(f"join({seconds:g})")
        warn_of_overlong(self, entry.facts["overlong"], seconds, "join", "one example")

    def __len__(self) -> int:
        return len(self._runs)

    @functools.cached_property
    def fingerprint(self) -> str:
        return hash_texts(self.parent.fingerprint, "join", self._checksum)

    def in_parent(self, indices: Indices) -> Indices:
        return self._runs[indices]["first"].astype(np.int64)

    def follows_previous(self, indices: Indices) -> NDArray[np.bool_]:
        return self.parent.follows_previous(self.in_parent(indices))

    def _members(self, indices: Indices) -> tuple[Indices, Indices]:
        """The parent's examples that make up these runs, all in a row, and how many each run has."""
        runs = self._runs[indices]
        counts = runs["count"].astype(np.int64)
        return run_places(runs["first"], counts), counts

    def clock(self, indices: Indices, draw: Draw | None) -> Pieces:
        members, counts = self._members(indices)
        if draw:
            numbers = subkey(np.repeat(draw.keys("join"), counts), members)
            draw = draw._replace(numbers=(numbers >> 1).astype(np.int64))
        return self.parent.clock(members, draw).joined(counts)

    def spans(self, indices: Indices) -> Table:
        spans = self.parent.spans(self.in_parent(indices))
        spans["frames"] = self._runs[indices]["samples"]
        return spans

    def extra_arrays(self, indices: Indices) -> dict[str, NDArray[np.int32]]:
        return {}

    def make_column(self, name: str, indices: Indices) -> pa.Array:
        if name in ("num_samples", "duration"):
            return super().make_column(name, indices)
        if name == "supervisions":
            transcripts = transcripts_of(self, indices, self.preview(indices))
            return like_column(shown_supervisions(transcripts), SUPERVISIONS_FIELD)
        if name == "previous_text" and "text" in self.columns:
            return previous_texts(self, indices, self._runs[indices]["has_previous"])
        members, counts = self._members(indices)
        values = python_values(self.parent, name, members)
        runs = [
            values[end - count : end] for end, count in zip(np.cumsum(counts).tolist(), counts.tolist(), strict=True)
        ]
        if name == "id":
            return pa.array(map("+".join, runs), pa.string())
        if name == "text":
            texts = (None if None in run else join_texts(map(str, run)) for run in runs)
            return pa.array(texts, pa.string())
        return like_column([run[0] if run.count(run[0]) == len(run) else None for run in runs], self.columns[name])

    def column_checksum(self, name: str) -> str:
        sources = {"previous_text": ["text"], "supervisions": ["supervisions", "text", "speaker"]}.get(name, [name])
        return hash_texts(*(self.parent.column_checksum(source) for source in sources if source in self.parent.columns))

    def is_cut_from_longer(self, name: str) -> bool:
        return self.parent.is_cut_from_longer("text" if name == "previous_text" else name)

    def text_tables(self, name: str) -> list[tuple[ColumnTable, str]]:
        return super().text_tables("text" if name == "previous_text" else name)


def _find_runs(parent: View, seconds: float, by: list[str], writer: Writer) -> dict[str, Any]:
    """Writes a `_RUN` for each run of the parent's examples."""
    spans = parent.each(parent.spans)
    is_new = np.ones(len(parent), bool)
    is_new[1:] = (np.diff(spans["rate"]) != 0) | (np.diff(spans["width"]) != 0)
    if by:
        groups = group_numbers(parent, by, "join")
        is_new[1:] |= np.diff(groups) != 0
        _warn_of_scattered_groups(groups, spans, seconds, by)
    edges = _run_edges(spans, is_new, seconds)
    firsts = edges[:-1]
    starts_group = is_new[firsts]
    runs = np.zeros(len(firsts), _RUN)
    runs["samples"] = np.diff(np.append(0, np.cumsum(spans["frames"]))[edges])
    runs["first"] = firsts
    runs["count"] = np.diff(edges)
    runs["has_previous"] = ~starts_group & parent.follows_previous(firsts)
    writer.add("runs", runs)
    return {
        "checksum": xxhash.xxh3_64_hexdigest(np.append(edges, starts_group)),
        "has_gaps": bool((runs["has_previous"] == starts_group).any()),
        "overlong": find_overlong(runs["samples"] / spans["rate"][firsts], seconds),
    }


def _warn_of_scattered_groups(groups: Indices, spans: Table, seconds: float, by: list[str]) -> None:
    """Warns if the examples of a group are far apart.

    Only neighbours are joined, so a corpus that is in another order is hardly joined at all.
    """
    stretches = np.count_nonzero(np.diff(groups)) + 1
    fewest_runs = int(np.ceil(np.bincount(groups, spans["frames"] / spans["rate"]) / seconds).sum())
    if len(groups) and stretches > 2 * fewest_runs:
        columns = ", ".join(map(repr, by))
        warn(
            f"join(by={columns}) joins only neighbours, and the value changes {stretches - 1:,} times in "
            f"{len(groups):,} examples. For fewer and longer runs, call sort({columns}) first."
        )


def _run_edges(spans: Table, is_new: NDArray[np.bool_], seconds: float) -> Indices:
    """Each run's first member, and last the end."""
    before = np.append(0, np.cumsum(spans["frames"]))
    group_starts = np.append(np.flatnonzero(is_new), len(spans))
    fitting = np.searchsorted(before, before[:-1] + np.floor(seconds * spans["rate"] + 1e-6), side="right") - 1
    following = np.maximum(np.minimum(fitting, group_starts[np.cumsum(is_new)]), np.arange(len(spans)) + 1)
    edges = [0]
    while edges[-1] < len(spans):
        edges.append(int(following[edges[-1]]))
    return np.array(edges)
