"""A loader's fields, bound to its view, and the shapes of their arrays."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from grainspeech.base import frozen
from grainspeech.base.errors import GrainspeechError, brief, suggest
from grainspeech.base.fingerprints import hash_texts
from grainspeech.batching.base import Padding, ceil_div
from grainspeech.corpus.corpus import corpus_of
from grainspeech.corpus.views.view import SECOND, View
from grainspeech.fields.examples import Examples
from grainspeech.fields.field import BoundField, Field
from grainspeech.fields.labels.checks import check_text, check_times
from grainspeech.fields.partners import bind
from grainspeech.fields.placement import Placement
from grainspeech.fields.signals.stored import most_frames
from grainspeech.fields.specs import Spec
from grainspeech.loading.alignment import separate_twins, warn_of_misalignment
from grainspeech.loading.channel_choice import with_chosen_channels
from grainspeech.loading.shapes import ArrayType, ShapeLimits
from grainspeech.store.stores import Indices

_LABEL_CHECKS: dict[Any, Callable[[View, str], None]] = {"text": check_text, "times": check_times}
_SPARE_STEPS = 2  # that a user's array may have beyond what fits its example


class Binding:
    """A loader's fields, bound to its view, with what they said about their arrays.

    Attributes:
      fields: As the user gave them, by key.
      bound: What each one's `bind` gave.
      specs: Of every array of a batch. Each padded one has a `max_length` for each length class.
      arrays_of: From a field's key to the names of its arrays.
      multiples: What the widths of some arrays are rounded up to.
    """

    def __init__(self, view: View, fields: Sequence[Field]) -> None:
        self.view = with_chosen_channels(view, fields)
        self.examples = Examples(corpus_of(self.view), self)
        self.corrections = set(view.corrections)
        if self.view is not view:
            self.corrections.add(frozen.CHANNEL_TURNS)
        self.partner_keys = {f"{name}_index": name for name in view.partners if name != SECOND}
        self.specs = {"index": Spec((), np.int32), "valid": Spec((), np.bool_)}
        self.specs |= dict.fromkeys((*view.extra_keys, *self.partner_keys), Spec((), np.int32))
        self.fields: dict[str, Field] = {}
        self.bound: dict[str, BoundField] = {}
        self.arrays_of: dict[str, list[str]] = {}
        self.multiples: dict[str, int] = {}
        self.pads_to_edges = False
        self.makers: dict[str, str] = {}  # from an array to its field's key
        self._row_types: dict[ShapeLimits, dict[str, ArrayType]] = {}
        self.token_arrays: list[str] = []  # those that buckets sort by
        self.length_checksums: list[str] = []
        self._at_work: list[str] = []  # the keys of the fields that are giving their specs
        self._askers: set[str] = set()  # of those that asked for the specs of others
        self._put_off: dict[str, Exception] = {}  # fields that failed while another was waiting, with their errors
        for given, field in zip(fields, separate_twins(view, fields), strict=True):
            if field is not given:
                self.corrections.add(frozen.TWIN_FEATURES)
            key, bound = bind(field, self.examples)
            self._refuse_twice(key, self.bound)
            self.fields[key], self.bound[key] = field, bound
        self._ask_for_all_specs()
        for name, spec in self.specs.items():
            if spec.like and (
                spec.like not in self.specs or self.specs[spec.like].axis is None or self.root(name) is None
            ):
                padded = [other for other, known in self.specs.items() if known.axis is not None and other != name]
                raise GrainspeechError(
                    f"{name!r} is like {spec.like!r}, which is no padded array. {suggest(spec.like, padded)}"
                )
        self.frame_rates = tuple(sorted({spec.frame_rate for spec in self.specs.values() if spec.frame_rate}))
        warn_of_misalignment(view, fields, self.specs)
        for name, spec in self.specs.items():
            if spec.placement.content in _LABEL_CHECKS:
                _LABEL_CHECKS[spec.placement.content](self.view, f"The array {name!r}")

    @staticmethod
    def _refuse_twice(name: str, taken: Any) -> None:
        if name in taken:
            raise GrainspeechError(f"Two arrays of the batch would be called {name!r}. Give a field another name=.")

    def known_specs(self) -> dict[str, Spec]:
        """The specs that a field may read. It first asks the fields that have not given theirs.

        One of those may fail for want of the arrays of the field that is waiting. It is put off, and asked again later.
        """
        self._askers.update(self._at_work)
        for key in self.bound:
            if key not in self.arrays_of and key not in self._put_off:
                self.arrays_of[key] = []
                self._at_work.append(key)
                try:
                    self._add(key, self.bound[key].specs(self.examples))
                except (GrainspeechError, KeyError) as error:
                    del self.arrays_of[key]
                    self._put_off[key] = error
                finally:
                    self._at_work.pop()
        return self.specs

    def _ask_for_all_specs(self) -> None:
        """Goes round until every field has given its specs, so that their order does not matter."""
        while waiting := [key for key in self.bound if key not in self.arrays_of]:
            self._put_off = {}
            self.known_specs()
            if not any(key in self.arrays_of for key in waiting):
                raise next(iter(self._put_off.values()))  # the first to fail, which the others may have waited for

    def _add(self, key: str, specs: Any) -> None:
        if not hasattr(specs, "items") or not all(isinstance(spec, Spec) for spec in specs.values()):
            raise GrainspeechError(
                f"{self.fields[key].describe()}: specs must give a dict of gs.Spec, and gave {brief(specs)}."
            )
        added = {}
        for name, spec in specs.items():
            added[name] = self._sized(key, name, spec)
            if spec.axis is not None and spec.has_lengths and not spec.like and f"{name}_lengths" not in specs:
                added[f"{name}_lengths"] = Spec((), np.int32)
        for name in added:
            self._refuse_twice(name, self.specs)
        self.specs |= added
        self.makers |= dict.fromkeys(added, key)
        self.arrays_of[key] = list(added)

    def _sized(self, key: str, name: str, spec: Spec) -> Spec:
        """A field's spec, with a `max_length` for each length class and with its placement filled in."""
        if spec.describes and not spec.placement.content:
            content = "stored" if spec.describes == "frames" else spec.describes
            spec = dataclasses.replace(spec, placement=spec.placement._replace(content=content))
        if spec.axis is None or spec.like:
            return spec
        view, sizes = self.view, spec.max_length
        if spec.lengths and not isinstance(sizes, np.ndarray):
            if sizes is None and not spec.frame_rate:
                self.token_arrays.append(name)
            greatest, checksum = view.greatest(self._lengths_key(key, name), spec.lengths)
            self.length_checksums.append(checksum)  # since the plan depends on the lengths
            sizes = np.minimum(greatest, sizes or np.iinfo(np.int32).max)
        if spec.frame_rate and not spec.placement.runs_along_time:
            fitting = most_frames(view, spec.frame_rate) + _SPARE_STEPS
            sizes = fitting if sizes is None else np.minimum(sizes, fitting)
            placement = spec.placement._replace(content=spec.placement.content or "stored", unit="frame", view=view)
            spec = dataclasses.replace(spec, placement=placement)
        return dataclasses.replace(spec, max_length=np.broadcast_to(sizes, len(view.order.lengths)))

    def _lengths_key(self, key: str, name: str) -> str | None:
        """Text that covers all that the lengths of a field's array depend on, or None if that is not known.

        A field that has read the specs of others may go by their lengths too.
        """
        keys = [key, *self.fields] if key in self._askers else [key]
        checksums = self.checksums()
        for one in keys:
            field = self.fields[one]
            if not field.is_built_in() or checksums[one] is None or any(field.functions()):
                return None
        return hash_texts(name, *(f"{self.fields[one].describe()} {checksums[one]}" for one in keys))

    def maker_of(self, name: str) -> BoundField:
        return self.bound[self.makers[name]]

    def root(self, name: str) -> tuple[str, int] | None:
        """The array that decides this one's width, and how many of this one's steps each of its own is."""
        times = 1
        for _ in self.specs:
            if (like := self.specs[name].like) is None or self.specs[name].resize:
                return name, times
            if like not in self.specs:
                break
            name, times = like, times * self.specs[name].times
        return None

    def width(self, name: str, limits: ShapeLimits) -> int:
        """The steps that an array is padded to in a static shape."""
        root, times = self.root(name) or (name, 1)
        if (spec := self.specs[root]).like and spec.resize:
            return max(int(spec.resize(self.width(spec.like, limits))), 1) * times
        width = int(spec.max_length[limits.length_classes - 1])
        if limits.seconds:
            width = max(width, _steps_in(spec, limits.seconds))
        if limits.budgeted and root == limits.budgeted[0]:
            width = limits.budgeted[1] if self.pads_to_edges else min(width, limits.budgeted[1])
        if limits.tokens is not None and root in self.token_arrays:
            width = min(width, limits.tokens)
        multiple = self.multiples.get(root, 1)
        return ceil_div(max(width, 1), multiple) * multiple * times

    def _multiples(self, padding: Padding, budgeted: str | None) -> dict[str, int]:
        padded = [name for name, spec in self.specs.items() if spec.axis is not None and not spec.like]
        if isinstance(padding.multiples, int):
            name = budgeted or self.planned_array()
            if name is None:
                raise GrainspeechError(f"length_multiple must map names to multiples here. The arrays are {padded}.")
            return {name: padding.multiples}
        for name in padding.multiples or ():
            if name not in padded:
                raise GrainspeechError(f"length_multiple: {name!r} has no length of its own. {suggest(name, padded)}")
        return dict(padding.multiples or {})

    def pad_as(self, padding: Padding, budgeted: str | None) -> None:
        """Takes on a batching's padding. `budgeted` is the array that it counts, unless it counts seconds."""
        self.multiples = self._multiples(padding, budgeted)
        self.pads_to_edges = padding.to_edges

    def row_types(self, limits: ShapeLimits) -> dict[str, ArrayType]:
        """The type of one row of each array. Callers share the result, and must not change it."""
        if limits not in self._row_types:
            self._row_types[limits] = {
                name: ArrayType(spec.row_shape(0 if spec.axis is None else self.width(name, limits)), spec.dtype)
                for name, spec in self.specs.items()
            }
        return self._row_types[limits]

    def lengths(self, name: str, indices: Indices) -> Indices:
        measure = self.specs[name].lengths
        assert measure
        return np.asarray(measure(indices), np.int64)

    def token_counts(self, indices: Indices) -> Indices:
        return np.max([self.lengths(name, indices) for name in self.token_arrays], axis=0)

    def planned_array(self) -> str | None:
        """The array with the longest rows, which decides the lengths that are planned in seconds."""
        timed = {name: spec.placement for name, spec in self.specs.items() if spec.placement.runs_along_time}
        planned = [name for name, placement in timed.items() if placement.planned_samples is not None]
        # Of two arrays that differ by a sample or so, the first is taken.
        return max(planned, key=lambda name: round(timed[name].longest_seconds, 2), default=None)

    def planned_placement(self) -> Placement:
        name = self.planned_array()
        return Placement.of_stored_frames(self.view) if name is None else self.specs[name].placement

    def checksums(self) -> dict[str, str | None]:
        """A hash of what each field reads. None where it does not say."""
        given = {key: getattr(bound, "checksum", None) for key, bound in self.bound.items()}
        return {key: hash_texts(*value) if isinstance(value, tuple) else value for key, value in given.items()}

    def data_checksums(self) -> dict[str, str]:
        """A hash of every column and array."""
        return {name: self.examples.checksum(name) for name in (*self.view.columns, *self.view.stores.arrays)}


def _steps_in(spec: Spec, seconds: float) -> int:
    """The steps that an array needs for an example of this duration, or 0 if its width does not go by that."""
    placement = spec.placement
    if placement.is_partner or placement.crop or not placement.runs_along_time:
        return 0
    if placement.steps_in:
        return placement.steps_in(seconds)
    return math.ceil(seconds * spec.frame_rate - 1e-6) + _SPARE_STEPS if spec.frame_rate else 0
