"""Turns what a user's function returns for a batch into columns and arrays, with a value for each example."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import BadEntryError, brief
from grainspeech.conversion.arrays import storable
from grainspeech.corpus.views.layers import refuse_name, stored_places
from grainspeech.corpus.views.view import View
from grainspeech.features.rates import warn_of_wrong_rate
from grainspeech.store.column_tables import Indices
from grainspeech.store.column_types import ValueType, merge_types, plain_value, type_of
from grainspeech.store.metadata import STREAM_NAME
from grainspeech.supervisions.supervision import SUPERVISIONS, as_dicts, parse_supervisions

Kinds = dict[str, str | None]  # what each output is, in words. None while it has had no value
Arrays = list[NDArray[Any] | None]
COLUMN = "a column"
_SPARE_FRAMES = 2  # that an array may have beyond what fits its example


class Outputs(NamedTuple):
    """What a function said about the real rows of one batch."""

    indices: Indices
    columns: dict[str, list[Any]]
    arrays: dict[str, Arrays]


def merge_kinds(before: Kinds | None, now: Kinds) -> Kinds:
    """Raises `BadEntryError` unless the two can be outputs of one function."""
    if before is None:
        return now
    if before.keys() != now.keys():
        raise BadEntryError(f"it returned {sorted(now)} here, and {sorted(before)} for other examples")
    for name, kind in now.items():
        if kind and before[name] not in (None, kind):
            raise BadEntryError(
                f"{name!r} is {kind} here, and {before[name]} for other examples. Arrays have their frames first, and "
                f"padded ones need '{name}_lengths' beside them"
            )
    return {name: kind or now[name] for name, kind in before.items()}


def column_type(values: list[Any]) -> ValueType:
    """The type that holds all of these values."""
    classes = set(map(type, values))
    samples = values
    if classes == {int}:
        samples = [min(values), max(values)]
    elif classes <= {float, str, bool, type(None)}:  # whose values all have the type of their class
        samples = list({type(value): value for value in values}.values())
    value_type: ValueType = "null"
    for other in dict.fromkeys(map(type_of, samples)):
        value_type = merge_types(value_type, other)
    return value_type


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__")


def _to_numpy(values: Any) -> NDArray[Any]:
    """From torch, JAX or numpy, on any device. numpy has no bfloat16, so that becomes float32."""
    is_bfloat16 = str(getattr(values, "dtype", "")).endswith("bfloat16")
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if is_bfloat16 else values
    return np.asarray(values, np.float32 if is_bfloat16 else None)


def _real_rows(name: str, values: Any, valid: NDArray[np.bool_]) -> Any:
    """An output without its filler rows, as one numpy array or as a list."""
    if _is_array(values):
        values = _to_numpy(values)
    if not isinstance(values, list | tuple | np.ndarray) or getattr(values, "ndim", 1) == 0:
        raise BadEntryError(f"{name!r} is {brief(values)}, and must be a list or an array with a value for each row")
    if len(values) != len(valid):
        raise BadEntryError(f"{name!r} has {len(values):,} values, and the batch has {len(valid):,} rows")
    if isinstance(values, np.ndarray) and not values.dtype.hasobject:
        return values if valid.all() else values[valid]
    kept = [value for value, is_real in zip(values, valid.tolist(), strict=True) if is_real]
    return [_to_numpy(value) if _is_array(value) else value for value in kept]


def _holds_arrays(values: Any) -> bool:
    if isinstance(values, np.ndarray):
        return values.ndim > 1
    return any(isinstance(value, np.ndarray) and value.ndim for value in values)


def _column(name: str, values: Any) -> list[Any]:
    listed = plain_value(values)
    if name == SUPERVISIONS:
        listed = [None if turns is None else as_dicts(parse_supervisions(turns)) for turns in listed]
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        column_type(listed)  # which refuses what no column can hold
    return listed


def _cut_to_lengths(name: str, arrays: Arrays, lengths: Any) -> Arrays:
    cut: Arrays = []
    for array, length in zip(arrays, plain_value(lengths), strict=True):
        if array is not None and (type(length) is not int or not 0 <= length <= len(array)):
            raise BadEntryError(
                f"'{name}_lengths' has {brief(length)}, and must have whole numbers up to the {len(array):,} frames of "
                f"{name!r}. Its axes must be (rows, frames, ...)"
            )
        cut.append(None if array is None else array[:length])
    return cut


class OutputReader:
    """Checks the outputs of batch after batch, against the view and against each other.

    Attributes:
      kinds: Of the outputs so far.
    """

    def __init__(self, view: View, frame_rates: Mapping[str, float], kinds: Kinds | None) -> None:
        self.view = view
        self.frame_rates = frame_rates
        self.kinds = kinds
        self.has_stored_examples = stored_places(view) is not None
        self._has_warned = False

    def read(self, returned: Any, indices: Indices, valid: NDArray[np.bool_]) -> Outputs:
        """Raises `BadEntryError` for what cannot be stored. `indices` are those of the `valid` rows."""
        if not isinstance(returned, Mapping) or not all(isinstance(name, str) and name for name in returned):
            raise BadEntryError(f"it returned {brief(returned)}, and must return a dict from names to values")
        given = {name: _real_rows(name, values, valid) for name, values in returned.items()}
        array_names = [name for name, values in given.items() if _holds_arrays(values)]
        outputs = Outputs(indices, {}, {})
        kinds: Kinds = {}
        for name in array_names:
            lengths = given.pop(f"{name}_lengths", None)
            outputs.arrays[name], kinds[name] = self._arrays(name, given.pop(name), lengths, indices)
        for name, values in given.items():
            column = _column(name, values)
            kinds[name] = COLUMN if column.count(None) < len(column) else None
            if kinds[name]:
                refuse_name(self.view, name, is_array=False)
                outputs.columns[name] = column
        for name in self.frame_rates:
            if kinds.get(name, COLUMN) == COLUMN:
                raise BadEntryError(f"frame_rates has {name!r}, and it returned no arrays of that name")
        self.kinds = merge_kinds(self.kinds, kinds)
        return outputs

    def _arrays(self, name: str, values: Any, lengths: Any, indices: Indices) -> tuple[Arrays, str]:
        """Each example's array without its padding, and their kind."""
        refuse_name(self.view, name, is_array=True)
        if not re.fullmatch(STREAM_NAME, name):
            raise BadEntryError(
                f"an array cannot be called {name!r}: use up to 64 letters, digits and _, from a letter"
            )
        if not self.has_stored_examples:
            raise BadEntryError(
                f"{name!r} holds arrays, which need distinct, whole stored examples. Store the view with write() and "
                "annotate that, or return lists, which become a column"
            )
        if not all(value is None or getattr(value, "ndim", 0) for value in values):
            raise BadEntryError(f"{name!r} has arrays for some rows and other values for the rest")
        arrays: Arrays = [None if value is None else storable(value) for value in values]
        if lengths is not None:
            arrays = _cut_to_lengths(name, arrays, lengths)
        shapes = {array.shape[1:] for array in arrays if array is not None}
        if len(shapes) > 1:
            raise BadEntryError(f"{name!r} has frames of the shapes {sorted(shapes)}. Put the frames first")
        may_be_padded = lengths is None and isinstance(values, np.ndarray)
        if name in self.frame_rates:
            self._check_rate(name, arrays, indices, may_be_padded)
        # With nothing to say how long each is, they can only be whole if all are of one size, like embeddings.
        frames = values.shape[1] if may_be_padded and name not in self.frame_rates else "frames"
        return arrays, f"arrays of shape ({', '.join(map(str, (frames, *shapes.pop())))})"

    def _check_rate(self, name: str, arrays: Arrays, indices: Indices, may_be_padded: bool) -> None:
        rate = self.frame_rates[name]
        indices = indices[[array is not None for array in arrays]]
        frames = np.array([len(array) for array in arrays if array is not None])
        seconds = self.view.durations(indices)
        if may_be_padded and (frames > seconds * rate + _SPARE_FRAMES).any():
            raise BadEntryError(
                f"{name!r} has {frames[0]:,} frames in each row, which is more than fit {seconds.min():g} s at "
                f"{rate:g} a second. Return '{name}_lengths' too, so that its padding is not stored"
            )

        def describe(place: int) -> str:
            return f"The array {name!r} of example {self.view.id_of(int(indices[place]))!r}"

        self._has_warned = self._has_warned or warn_of_wrong_rate(frames, np.full(len(frames), rate), seconds, describe)
