"""The `Speakers` field."""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import grainspeech as gs
from grainspeech.targets.common import Count, Positive, digest


@dataclasses.dataclass(frozen=True)
class Speakers(gs.Field):
    """Who speaks when, for the `count` speakers who talk most in each chunk: float32 (rows, frames, count).

    A chunk has `round(seconds * frame_rate)` frames, and a speaker is 1 in those whose middles their supervisions
    cover. `<name>_count`, int32 (rows,), is how many speak in the chunk, which may be more than `count`.

    Args:
      order: Of the chosen speakers: by how much they `talk`, or by their `arrival`, as for Sortformer.

    >>> meeting = gs.Corpus("corpora/meetings")
    >>> gs.Loader(meeting, gs.Fixed(1), [gs.targets.Speakers(3, frame_rate=10)]).batches[0]["speakers"].sum(1).tolist()
    [[35.0, 10.0, 0.0]]
    """

    count: Count
    frame_rate: Positive
    _: dataclasses.KW_ONLY
    order: Literal["talk", "arrival"] = "talk"
    name: str = "speakers"

    def bind(self, examples: gs.Examples) -> "BoundSpeakers":
        return BoundSpeakers(self, examples)


class BoundSpeakers:
    def __init__(self, field: Speakers, examples: gs.Examples) -> None:
        self._field = field
        self.checksum = digest(*map(examples.checksum, ("supervisions", "speaker")))

    def _frames(self, seconds: Any) -> Any:
        return np.floor(np.multiply(seconds, self._field.frame_rate) + 0.5 + 1e-9).astype(np.int64)

    def _lengths(self, examples: gs.Examples, indices: Any) -> Any:
        return self._frames(examples.durations(indices))

    def specs(self, examples: gs.Examples) -> Mapping[str, gs.Spec]:
        field = self._field
        lengths = functools.partial(self._lengths, examples)
        if not {"supervisions", "speaker"} & set(examples.corpus.columns):
            raise gs.GrainspeechError(f"{field.describe()} needs supervisions with speakers, or a column 'speaker'.")
        activity = gs.Spec((None, field.count), frame_rate=field.frame_rate, lengths=lengths, describes="times")
        return {field.name: activity, f"{field.name}_count": gs.Spec((), "int32")}

    def _activity(self, example: Any, turns: list[dict[str, Any]], frames: int) -> Iterator[NDArray[np.bool_]]:
        """Of each speaker who is heard, in the order of their names."""
        active: dict[str, Any] = collections.defaultdict(lambda: np.zeros(frames, bool))
        for turn in turns:
            if turn.get("speaker") is None:
                raise gs.GrainspeechError(f"Speakers: example {example['id']!r} has a supervision with no speaker.")
            first, end = np.maximum(self._frames([turn["start"], turn["start"] + turn["duration"]]), 0)
            active[str(turn["speaker"])][first:end] = True
        return (active[name] for name in sorted(active) if active[name].any())

    def load(self, rows: gs.Rows) -> Mapping[str, Any]:
        field, masks, counts = self._field, [], []
        for example, turns in zip(rows, rows.supervisions(), strict=True):
            frames = int(self._frames(example["duration"]))
            heard = sorted(self._activity(example, turns, frames), key=lambda active: -active.sum())
            chosen = sorted(heard[: field.count], key=np.argmax) if field.order == "arrival" else heard[: field.count]
            masks.append(np.zeros((frames, field.count), np.float32))
            masks[-1].T[: len(chosen)] = np.reshape(chosen, (len(chosen), frames))
            counts.append(len(heard))
        return {field.name: masks, f"{field.name}_count": counts}
