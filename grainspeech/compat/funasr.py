"""FunASR's `EspnetStyleBatchSampler`."""

import dataclasses
import functools
import random
from typing import Any, Literal

import numpy as np

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.options import Count, NonNegative, Positive
from grainspeech.batching.base import Facts, Indices, PlanInput
from grainspeech.batching.listing.base import Listing
from grainspeech.batching.listing.lister import Lister, Lists, TorchShuffler, checksum_of, whole_numbers

_FIRST_LOOK = 64  # items, when a batch's end is sought


@dataclasses.dataclass(frozen=True)
class FunASR(Listing):
    """Sorts by source length, fills batches up to a budget, and gives each rank its own run of them.

    A corpus's lengths are its `source_len` and `target_len` columns. Where those have no value, they are measured
    as FunASR does: 10 ms frames, and the words or characters of `text`. `batch_sampler` takes the two lists.

    Args:
      batch_size: For one rank: the most that rows times the greatest cost may be.
      batch_type: The cost of an item: source plus 1.2 times target length, the source length, or 1.
      drop_last: Leave out the last batch if it has room for another row.
      min_token_length: Leave out items whose source length, divided by `length_scale_source`, is below this.
      max_token_length: Or above this.
      length_scale_source: Only for those two limits.
      world_size: The ranks to deal batches to. Without it, a loader's hosts share the rows of each batch.
      shapes: Round batches up to at most this many static shapes.

    >>> len(gs.Loader(corpus, gs.samplers.FunASR(8, "example")))
    5
    """

    batch_size: Count
    batch_type: Literal["token", "length", "example"] = "token"
    _: dataclasses.KW_ONLY
    drop_last: bool = False
    min_token_length: NonNegative | None = None
    max_token_length: NonNegative | None = None
    length_scale_source: Positive = 1.0

    def _from_corpus(self, examples: PlanInput, facts: Facts, seed: int, shuffle: bool, ranks: int) -> Lister:
        def given(name: str) -> list[Any]:
            return facts.column(name) or [None] * len(examples)

        frames = (facts.samples(16000) // 160).tolist()
        lengths = [
            [
                measured if stated is None else stated
                for stated, measured in zip(given("source_len"), frames, strict=True)
            ]
        ]
        if self.batch_type == "token":
            pairs = zip(given("target_len"), given("text"), strict=True)
            lengths.append([_count_words(text) if stated is None else stated for stated, text in pairs])
            if None in lengths[1]:
                raise GrainspeechError(
                    f"{self.describe()}: example {examples.id_of(lengths[1].index(None))!r} has neither target_len nor "
                    "text. Filter it out, or use batch_type='length'."
                )
        return self._from_lengths(tuple(lengths), seed, shuffle, ranks)

    def _from_lengths(self, lengths: tuple[Any, ...], seed: int, shuffle: bool, ranks: int) -> Lister:
        given = [whole_numbers(*pair) for pair in zip(lengths, ("source_len", "target_len"), strict=False)]
        fewest_lists = 2 if self.batch_type == "token" else 1
        if not fewest_lists <= len(lengths) <= 2 or len(given[0]) != len(given[-1]):
            raise GrainspeechError(f"{self.describe()} takes a source length and a target length for each item.")
        source, scaled = given[0], given[0] / self.length_scale_source
        costs = {
            "token": source + (given[-1] * 1.2).astype(np.int64),
            "length": source,
            "example": np.ones_like(source),
        }[self.batch_type]
        highest = np.inf if self.max_token_length is None else self.max_token_length
        kept = np.flatnonzero((scaled >= (self.min_token_length or 0)) & (scaled <= highest))
        # Shuffling only breaks ties, so it moves the ends of batches only if tied items differ in cost.
        is_regular = not shuffle or len(np.unique([source[kept], costs[kept]], axis=1)[0]) == len(
            np.unique(source[kept])
        )
        epoch = functools.partial(self._epoch, kept, source, costs, seed, shuffle, ranks)
        bounds = functools.partial(self._bounds, kept, source[kept], costs[kept], ranks)
        return Lister(len(source), ranks, epoch, bounds, is_regular, True, checksum_of(source, costs))

    def _bounds(
        self, kept: Indices, source: Indices, costs: Indices, ranks: int, lengths: Indices
    ) -> tuple[Indices, Indices]:
        rows = np.maximum(self.batch_size // np.maximum(costs, 1), 1)
        rows[costs == 0] = len(kept)
        most = np.minimum(rows, np.searchsorted(np.sort(source), source, side="right")).max()
        # With several ranks, a step's longest batch and its largest have nothing to do with each other.
        return lengths[kept], np.minimum(rows, most) if ranks == 1 else np.full(len(kept), most)

    def _epoch(
        self, kept: Indices, source: Indices, costs: Indices, seed: int, shuffle: bool, ranks: int, epoch: int
    ) -> Lists:
        order = kept[TorchShuffler(seed + epoch).permutation(len(kept))] if shuffle else kept
        order = order[np.argsort(source[order], kind="stable")]
        batches = self._fill(order, costs[order])
        if self.drop_last and batches and (len(batches[-1]) + 1) * costs[batches[-1]].max() <= self.batch_size:
            batches.pop()
        generator = random.Random(seed + epoch * shuffle)
        if shuffle:
            generator.shuffle(batches)
        steps = -(-len(batches) // ranks)
        batches += generator.choices(batches, k=steps * ranks - len(batches)) if batches else []
        return [batches[rank * steps + step] for step in range(steps) for rank in range(ranks)]

    def _fill(self, order: Indices, costs: Indices) -> Lists:
        batches, start, look = [], 0, _FIRST_LOOK
        while start < len(order):
            ahead = np.maximum.accumulate(costs[start : start + look])
            rows = max(int(np.searchsorted(ahead * np.arange(1, len(ahead) + 1), self.batch_size, side="right")), 1)
            if rows == look:
                look *= 2
            else:
                batches.append(order[start : start + rows])
                start = start + rows
                look = max(2 * rows, _FIRST_LOOK)
        return batches


def _count_words(text: Any) -> int | None:
    trimmed = str(text).strip()
    return None if text is None else len(trimmed.split() if " " in trimmed else trimmed)
