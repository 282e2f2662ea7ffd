"""Which examples a Lhotse-style NeMo section keeps, and what that does to the weights of its sources."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from grainspeech.base import frozen
from grainspeech.base.errors import GrainspeechError
from grainspeech.compat.nemo.bins import Bins2D, RankBuckets
from grainspeech.compat.nemo.section import Section
from grainspeech.compat.nemo.sources import corrected
from grainspeech.corpus.corpus import Corpus, view_of
from grainspeech.corpus.mix import Mix


class Filters:
    """The keys of a section that drop examples.

    Attributes:
      durations: The arguments of `Corpus.filter` that bound them.
    """

    def __init__(self, section: Section) -> None:
        self.durations: dict[str, Any] = {
            key: _bound(key, section.take(key)) for key in ("min_duration", "max_duration")
        }
        self._max_cer = _bound("max_cer", section.take("max_cer"))
        self._kept_status = section.take("keep", "pass")
        most = section.take("max_tps")
        self._tps_by_bin = [_bound("max_tps", value) for value in most] if isinstance(most, list) else None
        self._tps = {
            ">=": _bound("min_tps", section.take("min_tps")),
            "<=": None if isinstance(most, list) else _bound("max_tps", most),
        }
        # NeMo applies these only to examples without audio, which a section that is read here never has.
        token_bounds = [_bound(key, section.take(key)) for key in ("min_tokens", "max_tokens")]
        self.has_token_bounds = token_bounds != [None, None]

    def by_columns(self, corpus: Corpus, batching: Any) -> Corpus:
        corpus = corpus.filter(**self.durations)
        if self._max_cer is not None and "cer" in corpus.columns:
            corpus = corpus.filter(where=f"cer is None or cer <= {self._max_cer}")
        kept = corpus
        if self._max_cer is not None and "supervisions" in corpus.columns:
            kept = kept.filter(where=functools.partial(_has_cer_within, self._max_cer))
        if "validation_status" in corpus.columns:
            kept = kept.filter(where=f"validation_status is None or validation_status == {self._kept_status!r}")
        if isinstance(batching, RankBuckets) and batching.edges and batching.rows:
            kept = kept.filter(max_duration=batching.edges[-1])
        return corpus if len(kept) == len(corpus) else corrected(kept, frozen.NEMO_FILTERS)

    def token_conditions(self, batching: Any) -> list[str]:
        """For `filter(tokens=...)`. A list of `max_tps` has one for each 2D bin, and NeMo passes it over otherwise."""
        conditions = [f"tokens_per_second {side} {value}" for side, value in self._tps.items() if value is not None]
        if isinstance(batching, Bins2D):
            conditions.append(f"({batching.condition(self._tps_by_bin)})")
        return conditions


def _bound(key: str, value: Any) -> float | None:
    if not isinstance(value, int | float | None):
        raise GrainspeechError(f"{key} is {value!r}; it should be a number.")
    return value if value is not None and 0 <= value < float("inf") else None


def _has_cer_within(most: float, example: Mapping[str, Any]) -> bool:
    turns = example["supervisions"]
    custom = turns[0].get("custom") if turns else None
    cer = custom.get("cer") if isinstance(custom, Mapping) else None
    return cer is None or cer <= most


def reweighted(kept: Corpus, sources: Corpus) -> Corpus:
    """NeMo mixes first, so a source's share falls with each example that is dropped, and rises with each window."""
    weighting = view_of(sources).weighting
    if not (isinstance(kept, Mix) and weighting):
        return kept
    yields = np.array([len(new) / max(len(old), 1) for new, old in zip(kept.corpora, weighting.parts, strict=True)])
    if len(set(yields[yields > 0].tolist())) < 2:
        return kept
    weights = (yields * weighting.chances[0]).tolist()
    return corrected(Mix(kept.corpora, weights, order="shuffled"), frozen.NEMO_FILTERS)
