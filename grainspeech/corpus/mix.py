"""`Mix`: a concatenation of corpora, with the weights by which a plan draws from them."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError, brief
from grainspeech.base.fingerprints import hash_texts
from grainspeech.base.options import Count, NonNegative, Positive, checked
from grainspeech.corpus.corpus import Change, Corpus, corpus_of, view_of
from grainspeech.corpus.views.concatenation import Concatenation
from grainspeech.corpus.views.selection import Picked
from grainspeech.corpus.views.view import Chances, View, Weighting
from grainspeech.store.stores import Indices


class MixView(Concatenation):
    """Views in a row, with weights that only a plan looks at."""

    def __init__(self, parts: list[View], chances: Chances, is_by_hours: bool, order: str | None) -> None:
        super().__init__(parts)
        self.chances = chances
        self._is_by_hours = is_by_hours
        self._drawing_order = order
        self.extra_keys = ("corpus", *self.extra_keys)
        self.is_released = all(part.is_released and len(part) and not part.partners for part in parts)

    @property
    def weighting(self) -> Weighting:
        return Weighting(
            self.parts, self.firsts, self.chances, self._is_by_hours, self._drawing_order, self._class_places
        )

    def _class_places(self, part: int) -> Indices:
        return self.order.places[part]

    def extra_arrays(self, indices: Indices) -> dict[str, NDArray[np.int32]]:
        return {"corpus": self.part_numbers(indices).astype(np.int32), **super().extra_arrays(indices)}

    @functools.cached_property
    def fingerprint(self) -> str:
        chances = [(step, [f"{chance:.9g}" for chance in shares]) for step, shares in sorted(self.chances.items())]
        return hash_texts("mix", repr(chances), *(part.stores.fingerprint + part.fingerprint for part in self.parts))


class Mix(Corpus):
    """Corpora that a loader draws from by weight, without end.

    A corpus goes through its examples in a fresh order on each pass, so a small one repeats. Batches gain `corpus`,
    int32 (rows,), a position in `corpora`. As a `Corpus` it is those in a row, so `mix[index]` is a row's example. Its
    views are mixes with the same weights, and `gs.Corpus([mix])` is the examples without them.

    Args:
      corpora: Corpora, views or other mixes. A mix within a mix counts as its own corpora, in `corpus` too.
      weights: Their shares, in any scale. By default, their sizes.
      by: Whether weights and sizes are in examples or in hours of stored audio.
      temperature: Each weight is raised to 1 / temperature, so above 1 evens them out.
      schedule: From a step to the weights that hold from there on.
      order: With `shuffled`, every pair of corpora meets in a batch, and buckets go by tokens too. With `even`,
        corpora take turns in a fixed pattern. Always pass `shuffled`, which is not always the default.

    >>> mix = gs.Mix([corpus[:10], corpus[10:]], weights=[3, 1], order="shuffled")
    >>> sorted(gs.Loader(mix, gs.Fixed(400)).batches[0]["corpus"].tolist()).count(0)
    300
    """

    _view: MixView

    @checked
    def __init__(
        self,
        corpora: tuple[Corpus, ...] | Sequence[Corpus],
        weights: Sequence[NonNegative] | None = None,
        *,
        by: Literal["examples", "hours"] = "examples",
        temperature: Positive = 1.0,
        schedule: Mapping[Count, Sequence[NonNegative]] | None = None,
        order: Literal["even", "shuffled"] | None = None,
    ) -> None:
        if not corpora:
            raise GrainspeechError("Mix: the list of corpora is empty.")
        options = {"weights": weights, "by": by, "temperature": temperature, "schedule": schedule, "order": order}
        self._combine(corpora, options)
        self._warn_of_empty([len(corpus) == 0 for corpus in self.corpora])

    def _combine(self, corpora: Sequence[Corpus], options: dict[str, Any]) -> None:
        self._given = list(corpora)
        self._options = options
        self.corpora: list[Corpus] = [part for corpus in corpora for part in getattr(corpus, "corpora", [corpus])]
        if options["by"] == "hours":
            _warn_of_untimed(self.corpora)
        chances = _chances(list(map(view_of, corpora)), **options)
        self._view = MixView(list(map(view_of, self.corpora)), chances, options["by"] == "hours", options["order"])

    def _warn_of_empty(self, is_new_empty: list[bool]) -> None:
        if any(is_new_empty) and len(self):
            number = is_new_empty.index(True)
            warnings.warn(
                f"Mix: corpus {number} has no examples, so the others share its weight: "
                f"{self._view.parts[number].history()}.",
                stacklevel=1,
            )

    def _parts(self) -> list[View]:
        return self._view.parts

    def _changed(self, change: Change, warn: bool = True) -> "Mix":
        firsts = np.cumsum([0, *map(len, self._given)]).tolist()
        changed = [
            corpus._changed(lambda view, start, first=first: change(view, first + start), warn=False)  # type: ignore[misc]
            for corpus, first in zip(self._given, firsts, strict=False)
        ]
        mix = object.__new__(Mix)
        mix._combine(changed, self._options)
        if warn:
            mix._warn_of_empty([len(new) == 0 < len(old) for new, old in zip(mix.corpora, self.corpora, strict=True)])
        return mix

    def _picked(self, indices: Indices, description: str) -> "Mix":
        if (np.diff(self._view.part_numbers(indices)) < 0).any():
            raise GrainspeechError(
                "A Mix keeps each corpus's examples together, and these indices do not. Sort them, or drop the weights "
                "with gs.Corpus([mix])."
            )

        def pick(view: View, first: int) -> View:
            return Picked(view, indices[(first <= indices) & (indices < first + len(view))] - first, description)

        return self._changed(pick, warn=False)

    def _changed_as_a_whole(self, change: Callable[[View], View]) -> "Mix":
        whole = change(Concatenation(self._view.parts))
        return self._changed(lambda view, first: Picked(whole, first + np.arange(len(view)), None))

    def _description(self) -> Any:
        return {"mix": [corpus._description() for corpus in self._given], "options": self._options}

    def pairs(self, trials: Any) -> Corpus:
        """Trials name their own examples, so they have no weights."""
        return corpus_of(Concatenation(self._view.parts)).pairs(trials)


def _warn_of_untimed(corpora: list[Corpus]) -> None:
    """An example with no audio and no duration is stored as one sample long, or as a second for each frame."""
    for number, corpus in enumerate(corpora):
        lengths = view_of(corpus).order.lengths
        has_no_duration = (lengths["frames"] == 1) | (lengths["rate"] == 1)
        if ((lengths["channels"] == 0) & has_no_duration).any():
            warnings.warn(
                f"Mix: corpus {number} has examples with no audio or duration, so its share by hours means nothing. "
                "Use by='examples'.",
                stacklevel=1,
            )


def _chances(views: list[View], weights: Any, by: str, temperature: float, schedule: Any, order: Any) -> Chances:
    sizes = [view.seconds() if by == "hours" else len(view) for view in views]
    given = {0: weights or (sizes if any(sizes) else [1] * len(views)), **(schedule or {})}
    shares = {step: _shares(listed, len(views), temperature) for step, listed in given.items()}
    groups: list[tuple[list[View], Chances]] = [
        (view.parts, view.chances) if isinstance(view, MixView) else ([view], {0: (1.0,)}) for view in views
    ]
    chances: Chances = {}
    for step in sorted({*shares, *(step for _, inner in groups for step in inner)}):
        drawn = []
        for share, (parts, inner) in zip(_at(shares, step), groups, strict=True):
            within = np.array(_at(inner, step)) * [len(part) > 0 for part in parts]
            if by == "hours" and within.any():
                drawn += (
                    share * within / sum(within * [part.seconds() / max(len(part), 1) for part in parts])
                ).tolist()
            else:
                drawn += (share * within).tolist()
        chances[step] = tuple(chance / (sum(drawn) or 1) for chance in drawn)
    return chances


def _shares(weights: Sequence[float], count: int, temperature: float) -> tuple[float, ...]:
    if len(weights) != count or not 0 < max(weights) < np.inf:
        raise GrainspeechError(
            f"Mix: {count} corpora need {count} finite weights, not all 0, and got {brief(weights)}."
        )
    return tuple((weight / max(weights)) ** (1 / temperature) for weight in weights)


def _at(chances: Chances, step: int) -> tuple[float, ...]:
    return chances[max(start for start in chances if start <= step)]
