"""Several examples to a row, at one shape.

The order by length is cut into equal groups, and the groups are packed once, each as if all its members were its
longest. A packed pattern then stands for as many rows as a group has members, and each epoch deals the members
out anew. So planning takes the same time for any size of corpus, and every epoch has the same number of rows.
"""

import bisect
import dataclasses

import numpy as np

from grainspeech.audio.samples import to_samples
from grainspeech.batching.base import Batching, Examples, Indices, Plan, PlannedBatch, Rows, Shape, plain_rows
from grainspeech.keyed import Draws, Permutation, make_key, permute_each, subkey
from grainspeech.options import Count, Positive

_PATTERNS = 1000  # the last is part-filled, so there must be many
_GROUPS = (4096, 200_000)  # the fewest and the most
_PAIRS_TRIED = 32


@dataclasses.dataclass(frozen=True)
class Packed(Batching):
    """Examples share rows of a fixed length, end to end, so the whole corpus has one shape.

    Every array gains an axis of segments after the rows, `index` and `valid` too. Audio and features are joined
    instead, and have `<name>_starts` and `<name>_lengths` (rows, segments), and `<name>_segment_ids` (from 1, and 0
    on padding) and `<name>_positions` (from 0 in each segment) along time.

    Args:
      seconds: The length of a row.
      rows: In one global batch.
      segments: The most examples in a row. By default, as many as the best packing needs.
    """

    seconds: Positive
    rows: Count
    segments: Count | None = None

    def plan(self, examples: Examples, seed: int, shuffle: bool) -> Plan:
        examples.refuse_mix(self.describe())
        capacity = to_samples(self.seconds, examples.sample_rate)
        examples.refuse_longer(capacity, self.describe(), "Raise seconds")
        return _PackedPlan(self, examples, capacity, seed, shuffle)


class _PackedPlan(Plan):
    def __init__(self, packed: Packed, examples: Examples, capacity: int, seed: int, shuffle: bool) -> None:
        self._examples, self._seed, self._shuffle = examples, seed, shuffle
        per_row = capacity * len(examples) // int(examples.lengths @ examples.counts)
        self._group = size = max(len(examples) // min(max(_PATTERNS * per_row, _GROUPS[0]), _GROUPS[1]), 1)
        grouped, most = len(examples) - len(examples) % size, packed.segments or len(examples)
        # As first ranks. The longest few examples fit no group, and are packed one by one.
        firsts, singles = np.arange(0, grouped, size), np.arange(grouped, len(examples))
        patterns = _pack(examples.lengths_at(firsts + size - 1).tolist(), firsts.tolist(), capacity, most)
        self._shared = len(patterns)
        patterns += _pack(examples.lengths_at(singles).tolist(), singles.tolist(), capacity, most)
        self._patterns = np.full((len(patterns), packed.segments or max(map(len, patterns))), -1)
        for row, pattern in zip(self._patterns, patterns, strict=True):
            row[: len(pattern)] = pattern
        self.packed_rows = self._shared * (size - 1) + len(patterns)
        self._shape = Shape(packed.rows, capacity, segments=self._patterns.shape[1])
        self.steps_by_shape = {self._shape: -(-self.packed_rows // packed.rows)}

    def batch(self, epoch: int, step: int) -> PlannedBatch:
        start, size = step * self._shape.rows, self._group

        def pick(positions: Indices) -> Rows:
            rows = start + positions
            if self._shuffle:
                rows = Permutation(self.packed_rows, make_key(self._seed, epoch, "rows")).take(rows)
            is_shared = rows < self._shared * size
            ranks = self._patterns[np.where(is_shared, rows // size, rows - self._shared * (size - 1))]
            is_used, in_group = ranks >= 0, (ranks >= 0) & is_shared[:, None]
            members = np.broadcast_to(rows[:, None] % size, ranks.shape)[in_group]
            if self._shuffle and size > 1:
                keys = subkey(make_key(self._seed, epoch, "groups"), ranks[in_group])
                members = permute_each(members, np.full(len(members), size), keys)
            ranks[in_group] += members
            ranks[is_used] = self._examples.at_ranks(ranks[is_used])
            return plain_rows(ranks)

        return PlannedBatch(self._shape, min(self._shape.rows, self.packed_rows - start), pick)


def _pack(sizes: list[int], names: list[int], capacity: int, most: int) -> list[list[int]]:
    """Empties the two lists, which ascend by size, into rows.

    A row starts with the longest that is left, takes random ones while there is plenty of room, and is closed by
    the one or two that fit best. Random ones keep all sizes in stock until the end, and the counts of rows even.
    """
    rows, draws = [], Draws(0)
    while sizes:
        row, gap = [names.pop()], capacity - sizes.pop()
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
    best, chosen, half = sizes[fitting - 1], [fitting - 1], bisect.bisect_right(sizes, gap // 2)
    for shorter in range(half - 1, -1, -max(1, half // _PAIRS_TRIED)):
        longer = bisect.bisect_right(sizes, gap - sizes[shorter]) - 1
        if longer > shorter and sizes[shorter] + sizes[longer] > best:
            best, chosen = sizes[shorter] + sizes[longer], [longer, shorter]
    return chosen
