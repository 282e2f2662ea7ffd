"""Several examples to a row, at one shape.

The order by length is cut into equal groups, and the groups are packed once, each as if all its members were its
longest. A packed pattern then stands for as many rows as a group has members, and each epoch deals the members
out anew. So planning takes the same time for any size of corpus, and every epoch has the same number of rows.
"""

import bisect
import dataclasses

import numpy as np

from grainspeech.audio.samples import to_samples
from grainspeech.base import frozen
from grainspeech.base.errors import GrainspeechError
from grainspeech.base.keyed import Draws, Permutation, make_key, permute_each, subkey
from grainspeech.base.options import Count, Name, Positive
from grainspeech.batching.base import (
    Batching,
    Budget,
    Indices,
    MixInput,
    Plan,
    PlanInput,
    PlannedBatch,
    PlannedRows,
    Shape,
    plain_rows,
)
from grainspeech.batching.mix_plan import MixPlan

_PATTERNS = 1000  # the last is part-filled, so there must be many
_GROUPS = (4096, 200_000)  # the fewest and the most
_PAIRS_TRIED = 32
_ALIKE = (0.004, 0.1)  # the least and the greatest share by which lengths may differ and still swap places


@dataclasses.dataclass(frozen=True)
class Packed(Batching):
    """Examples share rows of a fixed length, end to end, so the whole corpus has one shape.

    Every array gains an axis of segments after the rows, `index` and `valid` too. Those that run along time are joined
    instead. If they have lengths, they get `<name>_starts` (rows, segments), and `<name>_segment_ids` (from 1, and 0
    on padding) and `<name>_positions` (from 0 in each segment) along time.

    Args:
      seconds: The length of a row.
      rows: In one global batch.
      segments: The most examples in a row. By default, as many as the best packing needs.
      frames: The length of a row in frames, in place of `seconds`.
      tokens: The same in tokens. Then only that array is joined, with those that are like it.
      of: The array whose frames or tokens count, if the batch has several.
      regroup: Each epoch, examples of about one length swap places, so row-mates change in a corpus of any size. It is
        the default unless release 0.1.0 could make the loader.

    >>> batch = gs.Loader(corpus, gs.Packed(tokens=10, rows=2), [gs.Tokens()]).batches[0]
    >>> batch["text_segment_ids"][0].tolist()
    [1, 1, 2, 2, 3, 3, 4, 4, 5, 5]
    """

    seconds: Positive | None = None
    rows: Count | None = None
    segments: Count | None = None
    _: dataclasses.KW_ONLY
    frames: Count | None = None
    tokens: Count | None = None
    of: Name | None = None
    regroup: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.rows or sum(map(bool, (self.seconds, self.frames, self.tokens))) != 1:
            raise GrainspeechError("Packed needs the key 'rows', and one of 'seconds', 'frames' and 'tokens'.")
        self.budget()

    def budget(self) -> Budget:
        return Budget.of(self)

    def _capacity(self, examples: PlanInput) -> int:
        capacity = to_samples(self.seconds or self.frames or self.tokens or 0, examples.sample_rate)
        examples.refuse_longer(capacity, self.describe(), f"Raise {examples.unit}")
        return capacity

    def plan(self, examples: PlanInput, seed: int, shuffle: bool) -> Plan:
        regroup = shuffle and (not examples.is_released if self.regroup is None else self.regroup)
        return _PackedPlan(
            _Packing(examples, self._capacity(examples), self.segments, seed, shuffle, regroup), self.rows or 1
        )

    def plan_mix(self, examples: PlanInput, mix: MixInput, seed: int) -> Plan:
        return PackedMix(self, self._capacity(examples), mix, seed)


def _levels(examples: PlanInput) -> Indices:
    """The first rank of each run of about one length, and last the end. Fewer examples need wider runs."""
    width = np.log1p(np.clip(10 / len(examples), *_ALIKE))
    firsts = np.unique(np.ceil(np.log(examples.lengths) / width), return_index=True)[1]
    return np.append(np.append(0, np.cumsum(examples.counts))[firsts], len(examples))


class _Packing:
    """The rows of one corpus."""

    def __init__(
        self, examples: PlanInput, capacity: int, segments: int | None, seed: int, shuffle: bool, regroup: bool
    ) -> None:
        self._examples = examples
        self.capacity = capacity
        self._seed = seed
        self._shuffle = shuffle
        self._levels = _levels(examples) if regroup else None
        per_row = capacity * len(examples) // int(examples.lengths @ examples.counts)
        self._group = size = max(len(examples) // min(max(_PATTERNS * per_row, _GROUPS[0]), _GROUPS[1]), 1)
        grouped = len(examples) - len(examples) % size
        most = segments or len(examples)
        # As first ranks. The longest few examples fit no group, and are packed one by one.
        firsts = np.arange(0, grouped, size)
        singles = np.arange(grouped, len(examples))
        patterns = _pack(self._room_for(firsts + size - 1), firsts.tolist(), capacity, most)
        self._shared = len(patterns)
        patterns += _pack(self._room_for(singles), singles.tolist(), capacity, most)
        self.segments = segments or max(map(len, patterns))
        self.rows = self._shared * (size - 1) + len(patterns)
        self._patterns = np.full((len(patterns), self.segments), -1)
        for row, pattern in zip(self._patterns, patterns, strict=True):
            row[: len(pattern)] = pattern

    def _room_for(self, ranks: Indices) -> list[int]:
        if self._levels is not None:
            ranks = self._levels[np.searchsorted(self._levels, ranks, side="right")] - 1
        return self._examples.lengths_at(ranks).tolist()

    def indices(self, epoch: int, rows: Indices) -> Indices:
        """(rows, segments) for these places in an epoch, with -1 where there is none."""
        size = self._group
        if self._shuffle:
            rows = Permutation(self.rows, make_key(self._seed, epoch, "rows")).take(rows)
        is_shared = rows < self._shared * size
        ranks = self._patterns[np.where(is_shared, rows // size, rows - self._shared * (size - 1))]
        is_used, in_group = ranks >= 0, (ranks >= 0) & is_shared[:, None]
        members = np.broadcast_to(rows[:, None] % size, ranks.shape)[in_group]
        if self._shuffle and size > 1:
            keys = subkey(make_key(self._seed, epoch, "groups"), ranks[in_group])
            members = permute_each(members, np.full(len(members), size), keys)
        ranks[in_group] += members
        if self._levels is not None:
            levels = np.searchsorted(self._levels, ranks[is_used], side="right") - 1
            firsts = self._levels[levels]
            keys = subkey(make_key(self._seed, epoch, "levels"), levels)
            ranks[is_used] = firsts + permute_each(ranks[is_used] - firsts, self._levels[levels + 1] - firsts, keys)
        ranks[is_used] = self._examples.at_ranks(ranks[is_used])
        return ranks


class _PackedPlan(Plan):
    def __init__(self, packing: _Packing, rows: int) -> None:
        self._packing = packing
        self._shape = Shape(rows, packing.capacity, segments=packing.segments)
        self.packed_rows, self.steps_by_shape = packing.rows, {self._shape: -(-packing.rows // rows)}

    def batch(self, epoch: int, step: int) -> PlannedBatch:
        start = step * self._shape.rows
        size = min(self._shape.rows, self.packed_rows - start)
        return PlannedBatch(
            self._shape, size, lambda positions: plain_rows(self._packing.indices(epoch, start + positions))
        )


class PackedMix(MixPlan):
    """Each corpus is packed by itself, and a batch has rows of any."""

    stored_name = frozen.PACKED_MIX_PLAN

    def __init__(self, packed: Packed, capacity: int, mix: MixInput, seed: int) -> None:
        super().__init__(mix, seed, is_shuffled=mix.order != "even")
        self._packings = {
            number: _Packing(
                part, capacity, packed.segments, self._part_seed(number), True, packed.regroup is not False
            )
            for number, part in enumerate(self._parts)
            if len(part)
        }
        segments = max(packing.segments for packing in self._packings.values())
        self._shape = Shape(packed.rows or 1, capacity, segments=segments)
        rows = [self._packings[part].rows if part in self._packings else 0 for part in range(len(self._parts))]
        self._start([rows], [self._shape.rows])
        self.packed_rows, self.steps_by_shape = self.steps * self._shape.rows, {self._shape: self.steps}

    def batch(self, epoch: int, step: int) -> PlannedBatch:
        dealt = self._deal.step(epoch * self.steps + step)
        (rows, _, _, segments) = self._shape

        def pick(positions: Indices) -> PlannedRows:
            corpora, turns = dealt.at(positions)
            passes, places = np.divmod(turns, self._deal.items[0, corpora])
            indices = np.full((len(positions), segments), -1)
            for corpus, number in set(zip(corpora.tolist(), passes.tolist(), strict=True)):
                is_its = (corpora == corpus) & (passes == number)
                local = self._packings[corpus].indices(number, places[is_its])
                indices[is_its, : local.shape[1]] = np.where(local < 0, -1, self._firsts[corpus] + local)
            return plain_rows(indices, (step * rows + positions[:, None]) * segments + np.arange(segments))

        return PlannedBatch(self._shape, rows, pick)


def _pack(sizes: list[int], names: list[int], capacity: int, most: int) -> list[list[int]]:
    """Empties the two lists, which ascend by size, into rows.

    A row starts with the longest that is left, takes random ones while there is plenty of room, and is closed by
    the one or two that fit best. Random ones keep all sizes in stock until the end, and the counts of rows even.
    """
    rows = []
    draws = Draws(0)
    while sizes:
        row = [names.pop()]
        gap = capacity - sizes.pop()
        while sizes and gap >= sizes[0] and len(row) < most:
            fitting = bisect.bisect_right(sizes, gap)
            if gap > sizes[fitting - 1] + sizes[len(sizes) // 2] and len(row) < most - 2:
                chosen = [draws.below(fitting)]
            else:
                chosen = _closest(sizes, gap, fitting) if len(row) < most - 1 else [fitting - 1]
            for place in chosen:
                row.append(names.pop(place))
                gap -= sizes.pop(place)
        rows.append(row)
    return rows


def _closest(sizes: list[int], gap: int, fitting: int) -> list[int]:
    """The places, descending, of the one or two sizes that leave least of the gap."""
    best = sizes[fitting - 1]
    chosen = [fitting - 1]
    half = bisect.bisect_right(sizes, gap // 2)
    for shorter in range(half - 1, -1, -max(1, half // _PAIRS_TRIED)):
        longer = bisect.bisect_right(sizes, gap - sizes[shorter]) - 1
        if longer > shorter and sizes[shorter] + sizes[longer] > best:
            best, chosen = sizes[shorter] + sizes[longer], [longer, shorter]
    return chosen
