"""A view in which each example has another as its partner, drawn anew each epoch. It holds a few numbers for each."""

import functools
import warnings
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from grainspeech.base import frozen
from grainspeech.base.errors import GrainspeechError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.base.keyed import fraction
from grainspeech.clock.pieces import Floats
from grainspeech.corpus.columns.groups import group_numbers
from grainspeech.corpus.views.derived import OneToOne
from grainspeech.corpus.views.example_map import Draw
from grainspeech.corpus.views.view import SECOND, View
from grainspeech.store.layout import AUDIO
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


class Candidates:
    """Each example's possible partners: a range of `order`, without a range within it."""

    def __init__(self, view: View, same: list[str], different: list[str]) -> None:
        groups = group_numbers(view, same, "with_partner")
        self.is_corrected = False
        if different:
            avoided = group_numbers(view, different, "with_partner")
        else:
            avoided, self.is_corrected = _source_numbers(view)
        keys = groups * max(len(view), 1) + avoided
        if different and view.time.changes_speed:
            copies = groups * max(len(view), 1) + _source_numbers(view)[0]
            if len(np.unique(np.stack([copies, avoided]), axis=1)[0]) > len(np.unique(copies)):
                raise GrainspeechError(
                    f"with_partner: an example's copies at other speeds differ in {different}, so it could be its own "
                    "partner. Leave that column out of different=."
                )
        self.order = np.argsort(keys, kind="stable").astype(np.int32)
        self.allowed = _ranges(groups[self.order], groups)
        self.avoided = _ranges(keys[self.order], keys)

    def counts(self, indices: Indices) -> Indices:
        return (np.diff(self.allowed[:, indices], axis=0) - np.diff(self.avoided[:, indices], axis=0))[0]

    def pick(self, indices: Indices, chances: Floats, steps_on: int = 0) -> Indices:
        counts = self.counts(indices)
        places = self.allowed[0, indices] + ((chances * counts).astype(np.int64) + steps_on) % counts
        first, stop = self.avoided[:, indices]
        return self.order[np.where(places < first, places, places + stop - first)].astype(np.int64)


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
        counts = parent.each(self._candidates.counts)
        if len(alone := np.flatnonzero(counts == 0)):
            raise GrainspeechError(
                f"with_partner({name!r}): {len(alone):,} examples have no possible partner, such as "
                f"{parent.id_of(int(alone[0]))!r}. Pass drop_alone=True to leave them out."
            )
        if len(crowded := np.flatnonzero(counts <= len(parent.partners))):
            warnings.warn(
                f"with_partner({name!r}): {len(crowded):,} examples, such as {parent.id_of(int(crowded[0]))!r}, have "
                f"too few possible partners to be sure of another than their {parent.partners[-1]!r}. Filter them out.",
                stacklevel=1,
            )
        bearing = {
            frozen.OWN_PARTNER: self._candidates.is_corrected,
            frozen.PARTNER_INDEX: source_indices is not None,
            frozen.DISTINCT_PARTNERS: bool(parent.partners),
        }
        self.corrections |= {correction for correction, applies in bearing.items() if applies}

    @functools.cached_property
    def fingerprint(self) -> str:
        candidates = np.concatenate([[self._candidates.order], self._candidates.allowed, self._candidates.avoided])
        return hash_texts(self.parent.fingerprint, "partner", self.name, xxhash.xxh3_64_hexdigest(candidates))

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
