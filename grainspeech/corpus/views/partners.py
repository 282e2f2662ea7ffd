"""A view in which each example has another as its partner, drawn anew each epoch. It holds a few numbers for each."""

import functools
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from grainspeech.base import frozen
from grainspeech.base.errors import GrainspeechError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.base.keyed import fraction
from grainspeech.base.passes import warn
from grainspeech.clock.pieces import Floats
from grainspeech.corpus.columns.groups import group_numbers
from grainspeech.corpus.views.derived import OneToOne
from grainspeech.corpus.views.example_map import Draw
from grainspeech.corpus.views.view import SECOND, View
from grainspeech.store.cache.writer import Writer
from grainspeech.store.layout import AUDIO, Table
from grainspeech.store.stores import Indices

_REDRAWS = 8  # of a partner that the example already has, before its neighbours are tried in turn


class Origins(NamedTuple):
    """Where some examples start in storage. An example and its copies at other speeds have the same."""

    rows: Indices
    seconds: Floats
    tolerances: Floats  # since a change of speed rounds where an example starts

    @classmethod
    def of(cls, view: View, indices: Indices) -> "Origins":
        clock = view.clock(indices, None)
        seconds = ((clock.starts - clock.offsets) * clock.each_speed)[clock.firsts] / clock.rates
        samples = 3 * max(view.time.fastest, 1) if view.time.changes_speed else 0.5
        return cls(clock.rows[clock.firsts], seconds, samples / clock.rates)

    def at(self, places: Indices) -> "Origins":
        return Origins(self.rows[places], self.seconds[places], self.tolerances[places])

    def equal(self, other: "Origins") -> NDArray[np.bool_]:
        tolerances = np.maximum(self.tolerances, other.tolerances)
        return (self.rows == other.rows) & (np.abs(self.seconds - other.seconds) <= tolerances)


def _source_numbers(view: View) -> tuple[Indices, bool]:
    """A number that an example shares only with its copies, and whether release 0.2.0 told them apart otherwise."""
    chunks = [Origins.of(view, indices) for indices in view.chunks()] or [Origins(*np.zeros((3, 0), np.int64))]
    origins = Origins(*map(np.concatenate, zip(*chunks, strict=True)))
    order = np.lexsort((origins.seconds, origins.rows))
    earlier = origins.at(order[:-1])
    later = origins.at(order[1:])
    is_copy = later.equal(earlier)
    numbers = np.zeros(len(view), np.int64)
    numbers[order[1:]] = np.cumsum(~is_copy)
    tick = frozen.partner_tick_seconds(view.time.changes_speed)
    was_copy = (later.rows == earlier.rows) & (np.rint(later.seconds / tick) == np.rint(earlier.seconds / tick))
    return numbers, bool((was_copy != is_copy).any())


def _ranges(sorted_keys: Indices, keys: Indices) -> Indices:
    return np.stack([np.searchsorted(sorted_keys, keys, side=side) for side in ("left", "right")]).astype(np.int32)


_RANGES = np.dtype([(name, "<i4") for name in ("first", "stop", "first_avoided", "stop_avoided")])


def _find_candidates(view: View, same: list[str], different: list[str], writer: Writer) -> dict[str, Any]:
    groups = group_numbers(view, same, "with_partner")
    is_corrected = False
    if different:
        avoided = group_numbers(view, different, "with_partner")
    else:
        avoided, is_corrected = _source_numbers(view)
    keys = groups * max(len(view), 1) + avoided
    if different and view.time.changes_speed:
        copies = groups * max(len(view), 1) + _source_numbers(view)[0]
        if len(np.unique(np.stack([copies, avoided]), axis=1)[0]) > len(np.unique(copies)):
            raise GrainspeechError(
                f"with_partner: an example's copies at other speeds differ in {different}, so it could be its own "
                "partner. Leave that column out of different=."
            )
    order = np.argsort(keys, kind="stable").astype(np.int32)
    ranges = np.empty(len(view), _RANGES)
    ranges["first"], ranges["stop"] = _ranges(groups[order], groups)
    ranges["first_avoided"], ranges["stop_avoided"] = _ranges(keys[order], keys)
    writer.add("order", order)
    writer.add("ranges", ranges)
    digest = xxhash.xxh3_64(order)
    for name in _RANGES.names or ():
        digest.update(np.ascontiguousarray(ranges[name]))
    return {
        "checksum": digest.hexdigest(),
        "is_corrected": is_corrected,
        "fewest": int(_counts(ranges).min(initial=2**31 - 1)),
    }


def _counts(ranges: Table) -> Indices:
    return (ranges["stop"] - ranges["first"]) - (ranges["stop_avoided"] - ranges["first_avoided"])


class Candidates:
    """Each example's possible partners: a range of one order of all examples, without a range within it.

    Attributes:
      fewest: The fewest that any example has.
      is_corrected: Whether release 0.2.0 had other ones.
    """

    def __init__(self, view: View, same: list[str], different: list[str]) -> None:
        make = functools.partial(_find_candidates, view, same, different)
        entry = view.cached("possible partners", (same, different), make)
        self._order = entry.tables["order"]
        self._ranges = entry.tables["ranges"]
        self.checksum = entry.facts["checksum"]
        self.fewest = entry.facts["fewest"]
        self.is_corrected = entry.facts["is_corrected"]

    def counts(self, indices: Indices) -> Indices:
        return _counts(self._ranges[indices])

    def pick(self, indices: Indices, chances: Floats, steps_on: int = 0) -> Indices:
        """The partner that each chance, from 0 to 1, falls on, or the one so many steps after it."""
        ranges = self._ranges[indices]
        counts = _counts(ranges)
        places = ranges["first"] + ((chances * counts).astype(np.int64) + steps_on) % counts
        past_avoided = places + ranges["stop_avoided"] - ranges["first_avoided"]
        return self._order[np.where(places < ranges["first_avoided"], places, past_avoided)].astype(np.int64)


class _AfterDropping(OneToOne):
    """The examples that `drop_alone` kept. A batch numbers them as they were before that."""

    def __init__(self, parent: View, source_indices: Indices, source_length: int) -> None:
        super().__init__(parent)
        self._source_indices, self._source_length = source_indices, source_length

    @property
    def fingerprint(self) -> str:
        return self.parent.fingerprint

    def partner_numbers(self, indices: Indices) -> Indices:
        return self._source_indices[indices]

    @property
    def partner_number_count(self) -> int:
        return self._source_length


class PartnerView(OneToOne):
    """The parent's examples, each with a partner that is drawn from the view `source`."""

    stored_kind = "partner"

    def __init__(
        self,
        parent: View,
        name: str,
        same: list[str],
        different: list[str],
        source_indices: Indices | None = None,
        source_length: int = 0,
    ) -> None:
        """If examples were dropped for having no partner, `source_indices` are the others' among `source_length`."""
        super().__init__(parent, name, same, different, source_indices, source_length)
        self._refuse_pairs("with_partner()")
        if name in (AUDIO, SECOND, *parent.partners, *parent.columns, *self.stores.arrays) or "." in name:
            raise GrainspeechError(f"with_partner: the name {name!r} is taken, or has a dot. Choose another.")
        self.name, self.partners = name, (*parent.partners, name)
        self.source = parent if source_indices is None else _AfterDropping(parent, source_indices, source_length)
        self._candidates = Candidates(parent, same, different)
        if self._candidates.fewest <= len(parent.partners):
            self._tell_of_too_few()
        bearing = {
            frozen.OWN_PARTNER: self._candidates.is_corrected,
            frozen.PARTNER_INDEX: source_indices is not None,
            frozen.DISTINCT_PARTNERS: bool(parent.partners),
        }
        self.corrections |= {correction for correction, applies in bearing.items() if applies}

    @functools.cached_property
    def fingerprint(self) -> str:
        return hash_texts(self.parent.fingerprint, "partner", self.name, self._candidates.checksum)

    def _tell_of_too_few(self) -> None:
        parent = self.parent
        name = self.name
        counts = parent.each(self._candidates.counts)
        if len(alone := np.flatnonzero(counts == 0)):
            raise GrainspeechError(
                f"with_partner({name!r}): {len(alone):,} examples have no possible partner, such as "
                f"{parent.id_of(int(alone[0]))!r}. Pass drop_alone=True to leave them out."
            )
        if len(crowded := np.flatnonzero(counts <= len(parent.partners))):
            warn(
                f"with_partner({name!r}): {len(crowded):,} examples, such as {parent.id_of(int(crowded[0]))!r}, have "
                f"too few possible partners to be sure of another than their {parent.partners[-1]!r}. Filter them out."
            )

    def seconds(self) -> float:
        return self.parent.seconds()

    def partner_view(self, name: str) -> View:
        return self.source if name == self.name else super().partner_view(name)

    def partner_indices(self, name: str, indices: Indices, draw: Draw) -> Indices:
        if name != self.name:
            return super().partner_indices(name, indices, draw)
        partners = self._candidates.pick(indices, fraction(draw.keys(f"partner {name}")))
        return self._apart_from_earlier(partners, indices, draw) if self.parent.partners else partners

    def _apart_from_earlier(self, partners: Indices, indices: Indices, draw: Draw) -> Indices:
        """Draws again for each example whose partner it already has under another name."""
        parent = self.parent
        counts = self._candidates.counts(indices)
        earlier = [
            Origins.of(parent.partner_view(name), parent.partner_indices(name, indices, draw))
            for name in parent.partners
        ]
        for attempt in range(_REDRAWS + int(counts.max(initial=0))):
            drawn = Origins.of(parent, partners)
            is_taken = np.any([drawn.equal(other) for other in earlier], axis=0) & (attempt < _REDRAWS + counts)
            if not is_taken.any():
                break
            chances = fraction(draw.keys(f"partner {self.name} {min(attempt, _REDRAWS)}"))
            others = self._candidates.pick(indices, chances, steps_on=max(attempt - _REDRAWS, 0))
            partners = np.where(is_taken, others, partners)
        return partners
