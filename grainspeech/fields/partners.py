"""Puts any field on a partner: it is bound to the view that the partner comes from, and loads the partner's rows."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from grainspeech.corpus.views.order import LengthOrder
from grainspeech.corpus.views.view import SECOND
from grainspeech.fields.examples import Examples
from grainspeech.fields.field import BoundField, Field
from grainspeech.fields.rows import Rows
from grainspeech.fields.specs import Spec
from grainspeech.store.layout import AUDIO
from grainspeech.store.stores import Indices


def bind(field: Field, examples: Examples) -> tuple[str, BoundField]:
    """A field's key, and the field bound to the examples or to the partners that it reads."""
    source = field.reads_from() or ""
    partner, _, rest = source.partition(".")
    if partner not in examples.view.partners or source in examples.view.columns:
        return field.key, field.bind(examples)
    key, inner = bind(field.reading_from(rest or AUDIO), examples.partner(partner))
    return key, OnPartner(inner, partner)


def key_of(source: str) -> str:
    """The default batch key for a source such as `prompt.text`."""
    return source.replace(".", "_")


@dataclasses.dataclass(eq=False)
class _LongestPartner:
    """The bound on the length of each example's partner, which is the length of the longest of all.

    Few plans need it, and it takes a pass over the partners. So it is found when it is first asked for.
    """

    order: LengthOrder
    own_bounds: Callable[[Indices], Any] | None
    max_length: Any

    @functools.cached_property
    def _length(self) -> int:
        return int(np.max(self.order.greatest(self.own_bounds) if self.own_bounds else self.max_length))

    def __call__(self, indices: Indices) -> Indices:
        return np.full_like(indices, self._length)


class OnPartner:
    """A bound field that loads each row's partner. It has the attributes of the field that it wraps, and `partner`."""

    def __init__(self, inner: BoundField, partner: str) -> None:
        self.inner, self.partner = inner, partner

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "inner":
            raise AttributeError(name)
        return getattr(self.inner, name)

    def specs(self, examples: Examples) -> Mapping[str, Spec]:
        partners = examples.partner(self.partner)
        return {name: self._for_any(spec, partners) for name, spec in self.inner.specs(partners).items()}

    def _for_any(self, spec: Spec, partners: Examples) -> Spec:
        """The spec of an array that has room for whichever partner is drawn.

        A pair is planned for both recordings. Any other partner may be the longest there is, at every shape.
        """
        placement = spec.placement._replace(content=None)  # a partner is not meant to line up with the example
        if self.partner == SECOND:
            return dataclasses.replace(spec, placement=placement)
        if spec.axis is None or spec.like:
            return spec
        order = partners.view.order
        most = order.greatest(spec.lengths) if spec.max_length is None and spec.lengths else spec.max_length
        if placement.runs_along_time:
            bounds = _LongestPartner(order, placement.bounds, most)
            placement = placement._replace(planned_samples=None, is_partner=True, shown_seconds=None, bounds=bounds)
        return dataclasses.replace(spec, max_length=int(np.max(most)), lengths=None, placement=placement)

    def load(self, rows: Rows) -> Mapping[str, Any]:
        return self.inner.load(rows.partner(self.partner))
