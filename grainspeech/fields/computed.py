"""The `Computed` field."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.base.options import Count, Name, Natural, Positive
from grainspeech.fields.examples import Examples
from grainspeech.fields.field import Field
from grainspeech.fields.measuring import NOT_A_FIELDS_FAULT, Measures
from grainspeech.fields.rows import Rows
from grainspeech.fields.specs import Spec
from grainspeech.store.stores import Indices


@dataclasses.dataclass(frozen=True)
class Computed(Field):
    """One array from a function of each example: `function(example, rng)`, called on many threads at once.

    `example` maps the columns, and on demand `audio` and the arrays, as the view shows them. A partner's are
    `prompt.text` and so on. `rng` is a numpy generator keyed by the seed, the epoch, the example and `name`.

    Args:
      shape: Of one example's array. One axis may be None: it is padded, and gives `<name>_lengths`.
      dtype: A value that it cannot hold is an error.
      max_length: The longest that the None axis can be. Without it or `frame_rate`, the function runs once on every
        example before the first batch, and must give that length ever after. Examples are then bucketed by it too.
      frame_rate: The None axis runs along time, at this many steps a second, so that `Packed` joins it.
      cache_key: The lengths that are measured are cached on disk only under this name. Change it when the function
        changes.

    >>> codes = gs.Computed("codes", lambda example, rng: list(example["id"].encode()), shape=(None,), dtype="int32")
    >>> gs.Loader(corpus, gs.Fixed(2), [codes], shuffle=False).batches[0]["codes_lengths"].tolist()
    [5, 5]
    """

    name: Name
    function: Callable[[Any, np.random.Generator], Any]
    shape: tuple[Natural | None, ...] = ()
    dtype: Any = "float32"
    _: dataclasses.KW_ONLY
    max_length: Count | None = None
    pad_value: float = 0
    frame_rate: Positive | None = None
    cache_key: Name | None = dataclasses.field(default=None, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "dtype", self._spec(len).dtype.name)

    def _spec(self, lengths: Callable[[Indices], Any]) -> Spec:
        is_measured = None in self.shape and not self.frame_rate
        sizes = {
            "max_length": self.max_length,
            "frame_rate": self.frame_rate,
            "lengths": lengths if is_measured else None,
        }
        return Spec(self.shape, self.dtype, pad_value=self.pad_value, **sizes)  # type: ignore[arg-type]

    def specs(self, examples: Examples) -> Mapping[str, Spec]:
        spec = self._spec(_Lengths(self, examples))
        if self.max_length and spec.lengths:  # so that nothing is measured unless a budget asks
            spec = dataclasses.replace(spec, max_length=np.full(len(examples.view.order.lengths), self.max_length))
        return {self.name: spec}

    def load(self, rows: Rows) -> Mapping[str, Any]:
        values = []
        for example, rng in zip(rows, rows.generators(self.name), strict=True):
            rows.raise_if_cancelled()
            values.append(self._call(example, rng))
        return {self.name: values}

    def _call(self, example: Mapping[str, Any], rng: np.random.Generator) -> Any:
        try:
            return self.function(example, rng)
        except NOT_A_FIELDS_FAULT:
            raise
        except Exception as error:
            raise GrainspeechError(f"Computed({self.name!r}) failed on example {example['id']!r}: {error!r}") from error


class _Lengths:
    """Measures every example, once, when a length is first asked for."""

    def __init__(self, field: Computed, examples: Examples) -> None:
        self._field = field
        self._view = examples.view
        self._measures: Measures | None = None

    def __call__(self, indices: Indices) -> Indices:
        field = self._field
        view = self._view
        if self._measures is None:
            if view.time.is_random or view.partners:
                raise GrainspeechError(
                    f"Computed({field.name!r}) cannot be measured beforehand, since crops and partners change "
                    "every epoch. Give it max_length or frame_rate, and budget by something else."
                )
            # The function may read any column or array.
            data = [*map(view.column_checksum, view.columns), *map(view.stores.array_checksum, view.stores.arrays)]
            key = field.cache_key and hash_texts(field.describe(), field.cache_key, *data)
            self._measures = Measures(view, key, functools.partial(_lengths_of, field), 1)
        return self._measures(indices)[:, 0].astype(np.int64)


def _lengths_of(field: Computed, examples: Iterable[Mapping[str, Any]]) -> Iterator[int]:
    rng = np.random.default_rng(0)
    for example in examples:
        try:
            shape = np.shape(field._call(example, rng))
        except ValueError as error:  # its items differ in length
            raise GrainspeechError(f"{field.describe()} failed on example {example['id']!r}: {error}") from None
        yield shape[field.shape.index(None)] if len(shape) == len(field.shape) else 0
