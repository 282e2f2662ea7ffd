"""What views have in common whose examples are stretches of their parent's."""

import abc
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from grainspeech.corpus.pieces import Pieces
from grainspeech.corpus.stores import Indices
from grainspeech.corpus.views import Derived, Draw, View
from grainspeech.store.layout import Table


class PartsView(Derived):
    """Its examples are stretches of its parent's. Batches say which, in `<noun>_example` and `<noun>_start`."""

    noun: str

    def __init__(self, parent: View, first_example: int, **arguments: Any) -> None:
        """`first_example` is the index of the parent's first example in the Mix that it is a part of."""
        self._keys = f"{self.noun}_example", f"{self.noun}_start"
        sizes = {"id": pa.string(), "num_samples": pa.int64(), "duration": pa.float64()}
        self.made_columns = sizes | dict.fromkeys(self._keys, pa.int32()) | dict(self.made_columns)
        super().__init__(parent, first_example=first_example, **arguments)
        self._refuse_pairs(f"{self.noun}s()")
        self._first_example, self.extra_keys = first_example, tuple(dict.fromkeys((*parent.extra_keys, *self._keys)))

    @abc.abstractmethod
    def locate(self, indices: Indices) -> tuple[Indices, Indices, Indices]:
        """Each one's example in the parent, first sample and length."""

    def in_parent(self, indices: Indices) -> Indices:
        return self.locate(indices)[0]

    def clock(self, indices: Indices, draw: Draw | None) -> Pieces:
        examples, starts, lengths = self.locate(indices)
        clock = self.parent.clock(examples, draw)
        return clock if draw is None and self.is_random else clock.cut(starts, lengths)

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

    def describes_more(self, name: str) -> bool:
        return name not in self.made_columns
