"""One batch while it is being made. A field runs when its arrays are first wanted, and what it gives is checked."""

import time
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError, brief, suggest
from grainspeech.clock.pieces import whole_if_near
from grainspeech.clock.timeline import Timeline
from grainspeech.corpus.views.view import Draw
from grainspeech.fields.casting import cast
from grainspeech.fields.field import Batch
from grainspeech.fields.rows import Rows, Timed
from grainspeech.fields.specs import Spec
from grainspeech.loading.binding import Binding, Room
from grainspeech.loading.timings import Timings
from grainspeech.store.stores import Indices


class Request(NamedTuple):
    """The rows of one batch that this host needs, filler included."""

    indices: Indices
    draws: Indices  # what keys the randomness of each row within an epoch
    positions: Indices  # of the rows, in the arrays that the user gets
    room: Room | None  # None where the shape need not be static, so that padding can end at the longest row
    epoch: int
    raise_if_cancelled: Callable[[], None]
    joined: Collection[str] = ()  # arrays that will be packed, and so need no room yet

    def alone(self, index: int, draw: int) -> "Request":
        return self._replace(indices=np.array([index]), draws=np.array([draw]), positions=self.positions[:1])


class Outputs:
    def __init__(self, binding: Binding, seed: int, request: Request, timings: Timings | None = None) -> None:
        self._binding, self._request, self._timings = binding, request, timings
        self.seed, self.epoch, self.raise_if_cancelled = seed, request.epoch, request.raise_if_cancelled
        self.arrays: Batch = {}
        self.running: list[str] = []  # the keys of the fields at work, innermost last
        self._types = binding.row_types(request.room) if request.room else {}
        self._timelines: dict[str, Callable[[], Timeline]] = {}
        draw = Draw.of(seed, request.epoch, request.draws, binding.frame_rates)
        # It refers back weakly. In a cycle, a batch's memory would not be reused until the collector ran.
        self.rows = Rows(binding.view, request.indices, draw, request.positions, weakref.proxy(self))

    def static_width(self, name: str) -> int | None:
        if not self._types or name in self._request.joined:
            return None
        return self._types[name].shape[self._binding.specs[name].axis or 0]

    def width(self, name: str, lengths: Any) -> int:
        if width := self.static_width(name):
            return width
        if like := (spec := self._binding.specs[name]).like:
            width = self.array(like).shape[1 + (self._binding.specs[like].axis or 0)]
            return max(int(spec.resize(width)), 1) if spec.resize else width * spec.times
        return max(int(np.max(lengths)), 1)

    def array(self, name: str) -> NDArray[Any]:
        if name not in self.arrays:
            if name not in self._binding.makers:
                raise GrainspeechError(f"No field makes an array {name!r}. {suggest(name, self._binding.makers)}")
            self.run(self._binding.makers[name])
        return self.arrays[name]

    def timeline(self, name: str) -> Timeline:
        width = None if name in self._timelines else self.array(name).shape[1 + (self._binding.specs[name].axis or 0)]
        if name in self._timelines:
            return self._timelines[name]()
        clock, rate = self.rows.clock, self._binding.specs[name].frame_rate or 1
        timeline = Timeline.of_clock(clock)._replace(width=width or 0)
        return timeline._replace(hop=whole_if_near(clock.rates / rate), lengths=self.array(f"{name}_lengths"))

    def run(self, key: str) -> None:
        names = self._binding.arrays_of[key]
        if names and names[0] in self.arrays:
            return
        if key in self.running:
            raise GrainspeechError(f"The fields {self.running} wait for each other's arrays.")
        self.running.append(key)
        started, made = time.perf_counter(), self._binding.bound[key].load(self.rows)
        if not isinstance(made, Mapping) or not made.keys() <= set(names):
            raise ValueError(f"load must give a dict of the arrays {names}, and gave {brief(made)}")
        made = dict(made)
        for name in names:
            if name not in made:
                raise ValueError(f"load gave no array {name!r}")
            self.arrays[name] = self._finished(name, made)
        self.running.pop()
        if self._timings:
            self._timings.add_work(key, time.perf_counter() - started)

    def _finished(self, name: str, made: dict[str, Any]) -> NDArray[Any]:
        """It adds the lengths to `made` where it is the one that pads."""
        spec, values, count = self._binding.specs[name], made[name], len(self._request.indices)
        if isinstance(values, Timed):
            values, self._timelines[name] = values
        if len(values) != count:
            raise ValueError(f"{name!r} has {len(values)} rows for {count} examples")
        is_padded = f"{name}_lengths" in made or spec.like or not spec.has_lengths
        is_an_array = isinstance(values, np.ndarray) and (is_padded or spec.axis is None)
        if (
            is_an_array
            and name not in self._request.joined
            and (values.shape[1:], values.dtype) == self._types.get(name)
        ):
            return values
        if spec.axis is not None and not is_an_array:
            rows = [_checked(name, row, spec) for row in values]
            lengths = np.array([row.shape[spec.axis] for row in rows], np.int32)
            if f"{name}_lengths" in self._binding.specs and self._binding.makers[f"{name}_lengths"] == self.running[-1]:
                made.setdefault(f"{name}_lengths", lengths)
            return _padded(name, rows, spec, self.width(name, lengths))
        if not isinstance(values, np.ndarray):
            values = _stacked(name, values, spec)
        values = cast(values, spec.dtype)
        width = 0 if spec.axis is None else self.width(name, values.shape[1 + spec.axis : 2 + spec.axis] or 0)
        if values.shape[1:] == spec.row_shape(width):
            return values
        return _padded(name, [_checked(name, row, spec) for row in values], spec, width)


def _checked(name: str, row: Any, spec: Spec) -> NDArray[Any]:
    values = cast(row, spec.dtype)
    if spec.axis is not None and values.shape == (0,):  # an empty list says nothing of the other axes
        return values.reshape(spec.row_shape(0))
    if values.ndim != len(spec.shape) or values.shape != spec.row_shape(
        0 if spec.axis is None else values.shape[spec.axis]
    ):
        raise ValueError(f"{name!r} has shape {values.shape}, and should have {spec.shape}")
    return values


def _stacked(name: str, rows: Sequence[Any], spec: Spec) -> NDArray[Any]:
    try:
        return np.asarray(rows)
    except ValueError:  # the rows differ in shape, and this says how
        return np.stack([_checked(name, row, spec) for row in rows])


def _padded(name: str, rows: Sequence[NDArray[Any]], spec: Spec, width: int) -> NDArray[Any]:
    padded = np.full((len(rows), *spec.row_shape(width)), spec.pad_value, spec.dtype)
    for target, values in zip(padded, rows, strict=True):
        if (length := values.shape[spec.axis or 0]) > width:
            raise ValueError(
                f"{name!r} has length {length}, and room for {width}. Nothing is truncated: raise max_length"
            )
        target.swapaxes(0, spec.axis or 0)[:length] = values.swapaxes(0, spec.axis or 0)
    return padded
