"""A view in which each example has another as its partner, drawn anew each epoch. It holds a few numbers for each."""

import functools

import numpy as np
import xxhash

from grainspeech.corpus.groups import group_numbers
from grainspeech.corpus.stores import Indices
from grainspeech.corpus.views import SECOND, Draw, OneToOne, View
from grainspeech.errors import GrainspeechError
from grainspeech.fingerprints import hash_texts
from grainspeech.keyed import fraction
from grainspeech.store.layout import AUDIO


def _sameness(view: View) -> Indices:
    """Equal for an example and its copies, at any speed."""
    tick = 0.0193 if "speeds" in view.time_edits else 1e-6  # seconds. A change of speed rounds where it starts
    keys = view.each(functools.partial(_origins, view, tick))
    return np.unique(keys, return_inverse=True)[1]


def _origins(view: View, tick: float, indices: Indices) -> Indices:
    clock = view.clock(indices, None)
    seconds = ((clock.starts - clock.offsets) * clock.each_speed)[clock.firsts] / clock.rates
    return np.rec.fromarrays([clock.rows[clock.firsts], np.rint(seconds / tick)]).view(np.ndarray)


def _ranges(sorted_keys: Indices, keys: Indices) -> Indices:
    return np.stack([np.searchsorted(sorted_keys, keys, side=side) for side in ("left", "right")]).astype(np.int32)


class Candidates:
    """Each example's possible partners: a range of `order`, without a range within it."""

    def __init__(self, view: View, same: list[str], different: list[str]) -> None:
        groups = group_numbers(view, same, "with_partner")
        avoided = group_numbers(view, different, "with_partner") if different else _sameness(view)
        keys = groups * max(len(view), 1) + avoided
        if different and "speeds" in view.time_edits:
            copies = groups * max(len(view), 1) + _sameness(view)
            if len(np.unique(np.stack([copies, avoided]), axis=1)[0]) > len(np.unique(copies)):
                raise GrainspeechError(
                    f"with_partner: an example's copies at other speeds differ in {different}, so it could be its own "
                    "partner. Leave that column out of different=."
                )
        self.order = np.argsort(keys, kind="stable").astype(np.int32)
        self.allowed, self.avoided = _ranges(groups[self.order], groups), _ranges(keys[self.order], keys)

    def counts(self, indices: Indices) -> Indices:
        return (np.diff(self.allowed[:, indices], axis=0) - np.diff(self.avoided[:, indices], axis=0))[0]

    def pick(self, indices: Indices, chances: np.ndarray) -> Indices:
        places = self.allowed[0, indices] + (chances * self.counts(indices)).astype(np.int64)
        first, stop = self.avoided[:, indices]
        return self.order[np.where(places < first, places, places + stop - first)].astype(np.int64)


class PartnerView(OneToOne):
    is_released = False

    def __init__(self, parent: View, name: str, same: list[str], different: list[str]) -> None:
        super().__init__(parent, name=name, same=same, different=different)
        self._refuse_pairs("with_partner()")
        if name in (AUDIO, SECOND, *parent.partners, *parent.columns, *self.stores.arrays) or "." in name:
            raise GrainspeechError(f"with_partner: the name {name!r} is taken, or has a dot. Choose another.")
        self._name, self.partners = name, (*parent.partners, name)
        self._candidates = Candidates(parent, same, different)
        if len(alone := np.flatnonzero(parent.each(self._candidates.counts) == 0)):
            raise GrainspeechError(
                f"with_partner({name!r}): {len(alone):,} examples have no possible partner, such as "
                f"{parent.id_of(int(alone[0]))!r}. Pass drop_alone=True to leave them out."
            )

    @functools.cached_property
    def fingerprint(self) -> str:
        candidates = np.concatenate([[self._candidates.order], self._candidates.allowed, self._candidates.avoided])
        return hash_texts(self.parent.fingerprint, "partner", self._name, xxhash.xxh3_64_hexdigest(candidates))

    def seconds(self) -> float:
        return self.parent.seconds()

    def partner_view(self, name: str) -> View:
        return self.parent if name == self._name else super().partner_view(name)

    def partner_indices(self, name: str, indices: Indices, draw: Draw) -> Indices:
        if name != self._name:
            return super().partner_indices(name, indices, draw)
        return self._candidates.pick(indices, fraction(draw.keys(f"partner {name}")))
