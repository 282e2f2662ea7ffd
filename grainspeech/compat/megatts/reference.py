"""The `Reference` field. It is written on public names only."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import pydantic
from numpy.typing import NDArray

import grainspeech as gs

Indices = NDArray[np.int64]
Name = Annotated[str, pydantic.Field(min_length=1)]


@dataclasses.dataclass(frozen=True)
class Reference(gs.Field):
    """`ref_mel`, float32 (rows, frames, bins), and its lengths: a random half of an utterance and the next two.

    Those are the next lines of its filelist, or else the next stored examples, whatever was filtered out. One that
    is past the end is the utterance itself. If either has no such array, both give way to the utterance, once.

    Args:
      array: The stored array.
      name: The batch key.
      max_frames: Only this many of the joined frames count.
      same_speaker: Take the next two of the same `speaker`.

    >>> batch = gs.Loader(gs.Corpus("corpora/voice"), gs.Fixed(1), [gs.tts.Reference()]).batches[0]
    >>> batch["ref_mel"].shape
    (1, 150, 4)
    """

    array: Name = "mel"
    _: dataclasses.KW_ONLY
    name: Name = "ref_mel"
    max_frames: pydantic.PositiveInt = 1200
    same_speaker: bool = False

    def bind(self, examples: gs.Examples) -> "_BoundReference":
        return _BoundReference(self, examples)


def _codes(stored: gs.Corpus, column: str) -> Indices:
    """A number for each distinct value of a column."""
    values = stored.to_arrow([column])[column].combine_chunks()
    return values.dictionary_encode("encode").indices.to_numpy().astype(np.int64)


def _find_references(examples: gs.Examples, array: gs.StoredArray, same_speaker: bool) -> NDArray[np.int32]:
    """(stored examples, 3): each one and its references, or -1."""
    stored = examples.stored
    numbers = np.arange(len(examples.stored))
    keys = [examples.folder_numbers()]
    if "filelist" in stored.columns:
        keys.append(_codes(stored, "filelist"))
    if same_speaker:
        keys.append(_codes(stored, "speaker"))
    order = np.lexsort(keys)
    has_array = array.stored_lengths(numbers) >= 0
    lines = numbers
    if "filelist_position" in stored.columns and not same_speaker:
        lines = stored.to_arrow(["filelist_position"])[0].to_numpy()
        lines = np.where(np.isnan(lines), numbers, lines)
    references = np.tile(numbers[:, None], 3).astype(np.int32)
    is_whole = np.ones(len(numbers), bool)
    for step in (1, 2):
        earlier, later = order[:-step], order[step:]
        is_there = np.all([key[earlier] == key[later] for key in keys], axis=0)
        earlier, later = earlier[is_there], later[is_there]
        references[earlier, step] = later
        # A line that was skipped in conversion leaves a gap, and has no mel.
        is_whole[earlier] &= has_array[later] & (same_speaker | (lines[later] - lines[earlier] == step))
    references[~is_whole, 1:] = np.stack([numbers, np.full_like(numbers, -1)], axis=1)[~is_whole]
    return references


class _BoundReference:
    def __init__(self, field: Reference, examples: gs.Examples) -> None:
        self._field = field
        self._examples = examples
        self._array = examples.array(field.array)
        self.references = _find_references(examples, self._array, field.same_speaker)
        columns = ["filelist", "filelist_position"] + (["speaker"] if field.same_speaker else [])
        self.checksum = self._array.checksum, *map(gs.Examples(examples.stored).checksum, columns)

    def _parts(self, indices: Indices) -> tuple[Indices, Indices]:
        """(rows, 3): the stored examples to join, and where each ends in the frames that count."""
        parts = self.references[self._examples.stored_indices(indices)].astype(np.int64)
        frames = self._array.stored_lengths(np.maximum(parts, 0).ravel()).reshape(parts.shape) * (parts >= 0)
        return np.where(parts < 0, parts[:, :1], parts), np.minimum(np.cumsum(frames, axis=1), self._field.max_frames)

    def _checked_lengths(self, indices: Indices) -> Indices:
        parts, ends = self._parts(indices)
        self._array.check(parts.ravel())
        return ends[:, -1] // 2

    def specs(self, examples: gs.Examples) -> Mapping[str, gs.Spec]:
        # With max_length, buckets do not go by these lengths.
        spec = gs.Spec(
            (None, *self._array.frame_shape), max_length=self._field.max_frames // 2, lengths=self._checked_lengths
        )
        return {self._field.name: spec}

    def load(self, rows: gs.Rows) -> Mapping[str, Any]:
        name = self._field.name
        (parts, ends) = self._parts(rows.indices)
        lengths = ends[:, -1:] // 2
        begins = np.column_stack([np.zeros(len(ends), np.int64), ends[:, :-1]])
        starts = rows.below(name, lengths[:, 0] + 1)[:, None]
        firsts = np.clip(begins, starts, starts + lengths)
        stops = np.clip(ends, starts, starts + lengths)
        is_used = stops > firsts
        values = np.zeros((len(rows), rows.width(name, lengths), *self._array.frame_shape), np.float32)
        if is_used.any():
            read = self._array.read_stored(
                parts[is_used], (firsts - begins)[is_used], (stops - firsts)[is_used], np.float32
            )
            for frames, row, first in zip(read, np.nonzero(is_used)[0], (firsts - starts)[is_used], strict=True):
                values[row, first : first + len(frames)] = frames
        return {name: values, f"{name}_lengths": lengths[:, 0].astype(np.int32)}
