"""`Assembly`: one batch while it is being made."""

import time
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError, brief, suggest
from grainspeech.clock.pieces import whole_if_near
from grainspeech.clock.timeline import Timeline
from grainspeech.corpus.views.example_map import Draw
from grainspeech.fields.casting import CastError, cast
from grainspeech.fields.computed import Computed
from grainspeech.fields.field import Batch
from grainspeech.fields.measuring import NOT_A_FIELDS_FAULT
from grainspeech.fields.rows import Rows, Timed
from grainspeech.loading.binding import Binding
from grainspeech.loading.padding import checked_row, padded, stacked
from grainspeech.loading.shapes import ShapeLimits
from grainspeech.loading.timings import Timings
from grainspeech.store.fetching import BatchFetches, PostponedError
from grainspeech.store.stores import Indices


class Request(NamedTuple):
    """The rows of one batch that this host needs, filler included."""

    indices: Indices
    draws: Indices  # what keys the randomness of each row within an epoch
    positions: Indices  # of the rows, in the arrays that the user gets
    limits: ShapeLimits | None  # None where the shape need not be static, so that padding can end at the longest row
    epoch: int
    raise_if_cancelled: Callable[[], None]
    joined: Collection[str] = ()  # arrays that will be packed, and so need no padding to a static width yet

    def examples(self) -> list[tuple[int, int]]:
        """Each row's index and draw."""
        return list(zip(self.indices.tolist(), self.draws.tolist(), strict=True))

    def alone(self, index: int, draw: int) -> "Request":
        """The same request for one example."""
        return self._replace(indices=np.array([index]), draws=np.array([draw]), positions=self.positions[:1])


class Assembly:
    """Runs a loader's fields on the rows of one request, and checks and pads what they give.

    A field runs when its arrays are first wanted, so one field can use another's. One thread uses it.

    Attributes:
      rows: What the fields are given.
    """

    def __init__(self, binding: Binding, seed: int, request: Request, timings: Timings | None = None) -> None:
        self._binding = binding
        self._request = request
        self._timings = timings
        self.seed = seed
        self.epoch = request.epoch
        self.raise_if_cancelled = request.raise_if_cancelled
        self._arrays: Batch = {}
        self._running: list[str] = []  # the keys of the fields at work, innermost last
        self._types = binding.row_types(request.limits) if request.limits else {}
        self._timelines: dict[str, Callable[[], Timeline]] = {}
        draw = Draw.of(seed, request.epoch, request.draws, binding.frame_rates)
        # It refers back weakly. In a cycle, a batch's memory would not be reused until the collector ran.
        self.rows = Rows(binding.view, request.indices, draw, request.positions, weakref.proxy(self))

    def batch(self, valid: NDArray[np.bool_], fetches: BatchFetches | None = None) -> Batch:
        """Every array of the batch. With `fetches`, the fields wait for cloud storage together, and not in turn."""
        indices = self._request.indices
        batch: Batch = {"index": indices.astype(np.int32), "valid": valid}
        batch |= self._binding.view.extra_arrays(indices)
        for key, partner in self._binding.partner_keys.items():
            partners = self.rows.partner_list(partner)
            batch[key] = partners.view.partner_numbers(partners.indices).astype(np.int32)
        try:
            if fetches and len(self._binding.bound) > 1:
                self.begin_reads(fetches)
            for key in self._binding.bound:
                self._run_field(key)
        except NOT_A_FIELDS_FAULT:
            raise
        except Exception as error:
            self._name_the_example(error, self._running[-1])
            raise
        return batch | self._arrays

    def begin_reads(self, fetches: BatchFetches) -> None:
        """Runs each field to its end, or until it has asked for something that has yet to come.

        It leaves out a user's own code, which would be run twice.
        """
        fetches.may_postpone = True
        try:
            for key, field in self._binding.fields.items():
                if field.is_built_in() and not isinstance(field, Computed):
                    try:
                        self._run_field(key)
                    except PostponedError:
                        self._running.clear()
        finally:
            fetches.may_postpone = False

    def _name_the_example(self, error: Exception, key: str) -> None:
        """Finds the example that a field failed on, by running it on each alone.

        The errors of a user's field become ours. A function in a built-in one keeps its own, and gets a note.
        """
        field = self._binding.fields[key]
        is_users = not field.is_built_in()
        if isinstance(error, GrainspeechError) and not is_users and "example" in str(error):
            return
        place = "a batch"
        cause = error
        for index, draw in dict.fromkeys(self._request.examples()):
            try:
                Assembly(self._binding, self.seed, self._request.alone(index, draw))._run_field(key)
            except type(error) as alone:
                place = f"example {self._binding.view.id_of(index)!r}"
                cause = alone
                break
            except Exception:  # another fault, which will have its own turn
                continue
        if is_users or isinstance(field, Computed) or isinstance(error, CastError):
            raise GrainspeechError(f"{field.describe()} failed on {place}: {type(cause).__name__}: {cause}") from error
        error.add_note(f"It came from {field.describe()}, on {place}.")

    def _run_field(self, key: str) -> None:
        names = self._binding.arrays_of[key]
        if names and names[0] in self._arrays:
            return
        if key in self._running:
            raise GrainspeechError(f"The fields {self._running} wait for each other's arrays.")
        self._running.append(key)
        started = time.perf_counter()
        made = self._binding.bound[key].load(self.rows)
        if not isinstance(made, Mapping) or not made.keys() <= set(names):
            raise ValueError(f"load must give a dict of the arrays {names}, and gave {brief(made)}")
        made = dict(made)
        for name in names:
            if name not in made:
                raise ValueError(f"load gave no array {name!r}")
            self._arrays[name] = self._finished(name, made)
        self._running.pop()
        if self._timings:
            self._timings.add_work(key, time.perf_counter() - started)

    def _finished(self, name: str, made: dict[str, Any]) -> NDArray[Any]:
        """One of a field's arrays, checked and padded. Where it pads a list of rows, it adds the lengths to `made`."""
        spec = self._binding.specs[name]
        values = made[name]
        count = len(self._request.indices)
        if isinstance(values, Timed):
            values, self._timelines[name] = values
        if len(values) != count:
            raise ValueError(f"{name!r} has {len(values)} rows for {count} examples")
        is_padded = f"{name}_lengths" in made or spec.like or not spec.has_lengths
        is_an_array = isinstance(values, np.ndarray) and (is_padded or spec.axis is None)
        has_final_type = is_an_array and (values.shape[1:], values.dtype) == self._types.get(name)
        if has_final_type and name not in self._request.joined:
            return values
        if spec.axis is not None and not is_an_array:
            rows = [checked_row(name, row, spec) for row in values]
            lengths = np.array([row.shape[spec.axis] for row in rows], np.int32)
            if self._binding.makers.get(f"{name}_lengths") == self._running[-1]:
                made.setdefault(f"{name}_lengths", lengths)
            return padded(name, rows, spec, self.width(name, lengths))
        if not isinstance(values, np.ndarray):
            values = stacked(name, values, spec)
        values = cast(values, spec.dtype)
        width = 0
        if spec.axis is not None:
            has_axis = values.ndim > 1 + spec.axis
            width = self.width(name, values.shape[1 + spec.axis] if has_axis else 0)
        if values.shape[1:] == spec.row_shape(width):
            return values
        return padded(name, [checked_row(name, row, spec) for row in values], spec, width)

    # What a field can ask through `Rows`.

    def array(self, name: str) -> NDArray[Any]:
        """Any field's array. That field runs now if it has not yet."""
        if name not in self._arrays:
            if name not in self._binding.makers:
                raise GrainspeechError(f"No field makes an array {name!r}. {suggest(name, self._binding.makers)}")
            self._run_field(self._binding.makers[name])
        return self._arrays[name]

    def _width_of(self, name: str) -> int:
        return self.array(name).shape[1 + (self._binding.specs[name].axis or 0)]

    def static_width(self, name: str) -> int | None:
        """The steps that the batch's shape gives an array, or None if its padding can end at its longest row."""
        if not self._types or name in self._request.joined:
            return None
        return self._types[name].shape[self._binding.specs[name].axis or 0]

    def width(self, name: str, lengths: Any) -> int:
        """The steps that an array is padded to, if its rows have these lengths."""
        if width := self.static_width(name):
            return width
        spec = self._binding.specs[name]
        if spec.like:
            width = self._width_of(spec.like)
            return max(int(spec.resize(width)), 1) if spec.resize else width * spec.times
        return max(int(np.max(lengths)), 1)

    def timeline(self, name: str) -> Timeline:
        """Where the instants of stored rows are in an array. A user's array is taken to span its examples."""
        if name not in self._timelines:
            self.array(name)
        if name in self._timelines:
            return self._timelines[name]()
        clock = self.rows.clock
        hop = whole_if_near(clock.rates / (self._binding.specs[name].frame_rate or 1))
        lengths = self.array(f"{name}_lengths")
        return Timeline.of_clock(clock)._replace(width=self._width_of(name), hop=hop, lengths=lengths)
