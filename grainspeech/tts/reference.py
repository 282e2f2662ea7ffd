"""The `Reference` field."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from grainspeech.batching.base import Indices
from grainspeech.corpus.encoded import row_chunks
from grainspeech.corpus.stores import Stores
from grainspeech.corpus.views import View
from grainspeech.errors import GrainspeechError
from grainspeech.fields.base import Batch, BoundField, Field, Request, Room, Spec, keyed_starts, spec
from grainspeech.fields.stored import StoredArray
from grainspeech.fingerprints import hash_texts
from grainspeech.options import Count, Name


@dataclasses.dataclass(frozen=True)
class Reference(Field):
    """`ref_mel`, float32 (rows, frames, bins), and its lengths: a random half of an utterance and the next two.

    Those are the next lines of its filelist, or else the next stored examples, whatever was filtered out. One that
    is past the end is the utterance itself. If either has no such array, both give way to the utterance, once.

    Args:
      array: The stored array.
      name: The batch key.
      max_frames: Only this many of the joined frames count.
      same_speaker: Take the next two of the same `speaker`.
    """

    array: Name = "mel"
    _: dataclasses.KW_ONLY
    name: Name = "ref_mel"
    max_frames: Count = 1200
    same_speaker: bool = False

    @property
    def key(self) -> str:
        return self.name

    def bind(self, view: View, seed: int) -> BoundField:
        if not view.has_whole_examples:
            raise GrainspeechError(f"{self.describe()} takes whole examples, not windows.")
        return _BoundReference(self, view, seed)


def _codes(stores: Stores, column: str) -> NDArray[np.int64]:
    """A number for each distinct value of a column."""
    known: dict[object, int] = {}
    values = (value for rows in row_chunks(len(stores)) for value in stores.column(column, rows).to_pylist())
    return np.fromiter((known.setdefault(value, len(known)) for value in values), np.int64, len(stores))


def _find_references(stores: Stores, array: str, same_speaker: bool) -> NDArray[np.int32]:
    """(rows, 3): each row and its references, or -1."""
    rows = np.arange(len(stores))
    keys = [np.repeat(np.arange(len(stores.parts)), list(map(len, stores.parts)))]
    keys += [
        _codes(stores, column) for column in ["filelist"] * ("filelist" in stores.columns) + ["speaker"] * same_speaker
    ]
    order = np.lexsort(keys)
    has_array = stores.has_array(rows, array)
    lines = rows
    if "filelist_position" in stores.columns and not same_speaker:
        lines = stores.column("filelist_position", rows).to_numpy(zero_copy_only=False)
        lines = np.where(np.isnan(lines), rows, lines)
    found, is_whole = np.tile(rows[:, None], 3).astype(np.int32), np.ones(len(rows), bool)
    for step in (1, 2):
        own, later = order[:-step], order[step:]
        is_there = np.all([key[own] == key[later] for key in keys], axis=0)
        own, later = own[is_there], later[is_there]
        found[own, step] = later
        # A line that was skipped in conversion leaves a gap, and has no mel.
        is_whole[own] &= has_array[later] & (same_speaker | (lines[later] - lines[own] == step))
    found[~is_whole, 1:] = np.stack([rows, np.full_like(rows, -1)], axis=1)[~is_whole]
    return found


class _BoundReference(BoundField):
    def __init__(self, field: Reference, view: View, seed: int) -> None:
        self._field, self._view, self._seed, self._array = field, view, seed, StoredArray(view, field.array)
        self.references = _find_references(view.stores, field.array, field.same_speaker)
        self._sizes = view.greatest(self._checked_size)
        used = ("filelist", "filelist_position", *["speaker"] * field.same_speaker)
        self.data_checksum = hash_texts(self._array.checksum, *map(view.stores.column_checksum, used))

    def _parts(self, indices: Indices) -> tuple[Indices, Indices]:
        """(rows, 3): the stored rows to join, and where each ends in the frames that count."""
        rows = self.references[self._view.rows(indices)].astype(np.int64)
        frames = self._view.stores.spans(np.maximum(rows, 0).ravel(), self._field.array)["frames"].reshape(rows.shape)
        return np.where(rows < 0, rows[:, :1], rows), np.minimum(
            np.cumsum(frames * (rows >= 0), axis=1), self._field.max_frames
        )

    def _checked_size(self, indices: Indices) -> Indices:
        rows, ends = self._parts(indices)
        self._array.check(rows.ravel())
        return ends[:, -1] // 2

    def specs(self, room: Room) -> dict[str, Spec]:
        name = self._field.name
        return {
            name: spec(np.float32, room.most(self._sizes), *self._array.frame_shape),
            f"{name}_lengths": spec(np.int32),
        }

    def load(self, request: Request) -> Batch:
        name, (rows, ends) = self._field.name, self._parts(request.indices)
        lengths, begins = ends[:, -1:] // 2, np.column_stack([np.zeros(len(ends), np.int64), ends[:, :-1]])
        starts = keyed_starts(self._seed, request, name, lengths[:, 0] + 1)[:, None]
        firsts, stops = np.clip(begins, starts, starts + lengths), np.clip(ends, starts, starts + lengths)
        is_used = stops > firsts
        values = np.zeros((len(rows), request.width(self._sizes, lengths), *self._array.frame_shape), np.float32)
        if is_used.any():
            parts = self._array.whole(rows[is_used]).part((firsts - begins)[is_used], (stops - firsts)[is_used])
            read = self._array.read(parts, int(parts.lengths.max()), request)
            for own, row, first, count in zip(
                read, np.nonzero(is_used)[0], (firsts - starts)[is_used], parts.lengths, strict=True
            ):
                values[row, first : first + count] = own[:count]
        return {name: values, f"{name}_lengths": lengths[:, 0].astype(np.int32)}
