"""What views have in common whose examples are stretches of their parent's."""

import abc
import functools
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from grainspeech.base.fingerprints import hash_texts
from grainspeech.clock.pieces import Pieces
from grainspeech.clock.transcripts import Transcripts
from grainspeech.corpus.columns.shown import transcripts_of
from grainspeech.corpus.views.derived import Derived
from grainspeech.corpus.views.example_map import Draw
from grainspeech.corpus.views.time_facts import TimeFacts
from grainspeech.corpus.views.view import View
from grainspeech.store.cache.parts import Part
from grainspeech.store.cache.writer import Writer
from grainspeech.store.layout import Table
from grainspeech.store.stores import Indices


class PartsView(Derived):
    """A view whose examples are stretches of its parent's.

    A subclass defines `fingerprint` and `locate`, and `__len__` if the count changes.
    Examples and batches say which stretch, in `<noun>_example` and `<noun>_start`.
    """

    noun: str
    own_time = TimeFacts(cuts=True, renumbers_turns=True)

    def __init__(self, parent: View, first_example: int, *arguments: Any) -> None:
        """`first_example` is the index of the parent's first example in the Mix that it is a part of."""
        self._keys = f"{self.noun}_example", f"{self.noun}_start"
        sizes = {"id": pa.string(), "num_samples": pa.int64(), "duration": pa.float64()}
        self.made_columns = sizes | dict.fromkeys(self._keys, pa.int32()) | dict(self.made_columns)
        super().__init__(parent, *arguments, first_example)
        self._refuse_pairs(f"{self.stored_kind}()")
        self._first_example = first_example
        self.extra_keys = tuple(dict.fromkeys((*parent.extra_keys, *self._keys)))

    @abc.abstractmethod
    def locate(self, indices: Indices) -> tuple[Indices, Indices, Indices]:
        """For each example: the parent's example that it is cut from, its first sample there, and its samples."""

    def in_parent(self, indices: Indices) -> Indices:
        return self.locate(indices)[0]

    def clock(self, indices: Indices, draw: Draw | None) -> Pieces:
        examples, starts, lengths = self.locate(indices)
        clock = self.parent.clock(examples, draw)
        return clock if draw is None and self.time.is_random else clock.cut(starts, lengths)

    def spans(self, indices: Indices) -> Table:
        examples, _, lengths = self.locate(indices)
        spans = self.parent.spans(examples)
        spans["frames"] = lengths
        return spans

    def extra_arrays(self, indices: Indices) -> dict[str, NDArray[np.int32]]:
        examples, starts, _ = self.locate(indices)
        values = (self._first_example + examples).astype(np.int32), starts.astype(np.int32)
        return super().extra_arrays(indices) | dict(zip(self._keys, values, strict=True))

    def make_column(self, name: str, indices: Indices) -> pa.Array:
        if name in self._keys:
            return pa.array(self.extra_arrays(indices)[name])
        if name != "id":
            return super().make_column(name, indices)
        examples, starts, _ = self.locate(indices)
        seconds = (starts / self.parent.spans(examples)["rate"]).tolist()
        named = zip(self.parent.column("id", examples).to_pylist(), seconds, strict=True)
        return pa.array([f"{example}[{start:.10g}]" for example, start in named], pa.string())

    def column_checksum(self, name: str) -> str:
        return str(self._first_example) if name in self._keys else super().column_checksum(name)


class ListedPart(NamedTuple):
    """A stretch of an example, in samples."""

    start: int
    end: int
    is_after_gap: bool  # whether something may have been said just before it that nobody wrote down


_PART = np.dtype([("example", "<i8"), ("start", "<i8"), ("samples", "<i8"), ("is_after_gap", "?")])


class ListedParts(PartsView):
    """A `PartsView` whose stretches are found in the transcripts, in one pass that the cache keeps."""

    _AT_ONCE = 256  # examples whose supervisions are in memory together

    @abc.abstractmethod
    def _parts_of(self, transcripts: Transcripts, lengths: list[int], rates: list[float]) -> list[list[ListedPart]]:
        """The stretches of each of some examples of the parent."""

    def _find_parts(self, indices: Indices) -> Part:
        parts = []
        for first in range(0, len(indices), self._AT_ONCE):
            some = indices[first : first + self._AT_ONCE]
            clock = self.parent.clock(some, None)
            transcripts = transcripts_of(self.parent, some, clock)
            listed = self._parts_of(transcripts, clock.lengths.tolist(), clock.rates.tolist())
            for example, own in zip(some.tolist(), listed, strict=True):
                parts += [(example, start, end - start, is_after_gap) for start, end, is_after_gap in own]
        return {"parts": np.array(parts, _PART)}

    def _write_parts(self, writer: Writer) -> dict[str, Any]:
        without = len(self.parent)
        for part in writer.parts(len(self.parent), self._find_parts, self.stores.part_rows):
            writer.add("parts", part["parts"])
            without -= len(np.unique(part["parts"]["example"]))
        digest = xxhash.xxh3_64()
        for column in ("example", "start", "samples"):
            for parts in writer.read("parts"):
                digest.update(np.ascontiguousarray(parts[column]))
        return {"checksum": digest.hexdigest(), "without": without}

    def _list_parts(self, description: str) -> None:
        """Finds the stretches. The constructor calls it, and its arguments must cover all that they depend on."""
        entry = self.parent.cached("parts of recordings", (self.stored_kind, self.arguments[:-1]), self._write_parts)
        self._parts = entry.tables["parts"]
        self._checksum = entry.facts["checksum"]
        self.has_exact_lengths = True
        if without := entry.facts["without"]:
            description += f", with {without:,} examples that have none,"
        self._add_stage(description)

    def __len__(self) -> int:
        return len(self._parts)

    @functools.cached_property
    def fingerprint(self) -> str:
        return hash_texts(self.parent.fingerprint, str(self.stored_kind), self._checksum)

    def locate(self, indices: Indices) -> tuple[Indices, Indices, Indices]:
        parts = self._parts[indices]
        return parts["example"].copy(), parts["start"].copy(), parts["samples"].copy()

    def follows_previous(self, indices: Indices) -> NDArray[np.bool_]:
        return super().follows_previous(indices) & ~self._parts[indices]["is_after_gap"]
