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
    ceil_div,
    plain_rows,
)
from grainspeech.batching.mix_plan import MixPlan

_PATTERNS = 1000  # the last is part-filled, so there must be many
_FEWEST_GROUPS = 4096
_MOST_GROUPS = 200_000
_PAIRS_TRIED = 32
_BAND_WIDTHS = (0.004, 0.1)  # the least and the greatest share by which lengths may differ and still swap places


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
      regroup: Each epoch, examples of about one length swap places, so row-mates change in a corpus of any size.
        Pass True; docs/upgrading.md says where that is not the default.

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
        """Returns the length of a row, after checking that every example fits in one."""
        capacity = to_samples(self.seconds or self.frames or self.tokens or 0, examples.sample_rate)
        examples.refuse_longer(capacity, self.describe(), f"Raise {examples.unit}")
        return capacity

    def plan(self, examples: PlanInput, seed: int, shuffle: bool) -> Plan:
        regroup = not examples.is_released if self.regroup is None else self.regroup
        packing = _Packing(examples, self._capacity(examples), self.segments, seed, shuffle, shuffle and regroup)
        return _PackedPlan(packing, self.rows or 1)

    def plan_mix(self, examples: PlanInput, mix: MixInput, seed: int) -> Plan:
        return PackedMix(self, self._capacity(examples), mix, seed)


def _length_bands(examples: PlanInput) -> Indices:
    """Cuts the order by length into bands of about one length, within which examples may swap places.

    Returns the first rank of each band, and last the number of examples. Fewer examples need wider bands.
    """
    width = np.log1p(np.clip(10 / len(examples), *_BAND_WIDTHS))
    band_of_length = np.ceil(np.log(examples.lengths) / width)
    _, first_lengths = np.unique(band_of_length, return_index=True)
    first_ranks = np.append(0, np.cumsum(examples.counts))  # of each length
    return np.append(first_ranks[first_lengths], len(examples))


class _Packing:
    """The packed rows of one corpus, for any epoch."""

    def __init__(
        self, examples: PlanInput, capacity: int, segments: int | None, seed: int, shuffle: bool, regroup: bool
    ) -> None:
        self._examples = examples
        self.capacity = capacity
        self._seed = seed
        self._shuffle = shuffle
        self._bands = _length_bands(examples) if regroup else None
        per_row = capacity * len(examples) // int(examples.lengths @ examples.counts)
        groups_wanted = min(max(_PATTERNS * per_row, _FEWEST_GROUPS), _MOST_GROUPS)
        self._group_size = size = max(len(examples) // groups_wanted, 1)
        grouped = len(examples) - len(examples) % size
        most = segments or len(examples)
        # A group is known by its first rank. The longest few examples fit no group, and are packed one by one.
        firsts = np.arange(0, grouped, size)
        singles = np.arange(grouped, len(examples))
        patterns = _pack(self._reserved_lengths(firsts + size - 1), firsts.tolist(), capacity, most)
        self._group_patterns = len(patterns)
        patterns += _pack(self._reserved_lengths(singles), singles.tolist(), capacity, most)
        self.segments = segments or max(map(len, patterns))
        single_patterns = len(patterns) - self._group_patterns
        self.rows = self._group_patterns * size + single_patterns
        self._patterns = np.full((len(patterns), self.segments), -1)
        for row, pattern in zip(self._patterns, patterns, strict=True):
            row[: len(pattern)] = pattern

    def _reserved_lengths(self, ranks: Indices) -> list[int]:
        """Returns the length to keep free for each rank: its own, or the longest that it may swap places with."""
        if self._bands is not None:
            ranks = self._bands[np.searchsorted(self._bands, ranks, side="right")] - 1
        return self._examples.lengths_at(ranks).tolist()

    def indices(self, epoch: int, rows: Indices) -> Indices:
        """Returns the examples in these rows of an epoch, as (rows, segments), with -1 where there is none."""
        size = self._group_size
        if self._shuffle:
            rows = Permutation(self.rows, make_key(self._seed, epoch, "rows")).take(rows)
        # A pattern of groups stands for `size` rows. After those rows, each pattern of single examples is one row.
        group_rows = self._group_patterns * size
        is_of_groups = rows < group_rows
        patterns = np.where(is_of_groups, rows // size, self._group_patterns + (rows - group_rows))
        ranks = self._patterns[patterns]
        is_used = ranks >= 0
        in_group = is_used & is_of_groups[:, None]
        members = np.broadcast_to(rows[:, None] % size, ranks.shape)[in_group]
        if self._shuffle and size > 1:
            keys = subkey(make_key(self._seed, epoch, "groups"), ranks[in_group])
            members = permute_each(members, np.full(len(members), size), keys)
        ranks[in_group] += members
        if self._bands is not None:
            bands = np.searchsorted(self._bands, ranks[is_used], side="right") - 1
            firsts = self._bands[bands]
            band_sizes = self._bands[bands + 1] - firsts
            keys = subkey(make_key(self._seed, epoch, "levels"), bands)
            ranks[is_used] = firsts + permute_each(ranks[is_used] - firsts, band_sizes, keys)
        ranks[is_used] = self._examples.at_ranks(ranks[is_used])
        return ranks


class _PackedPlan(Plan):
    """The plan of `Packed` for one corpus. A batch is consecutive rows of its packing."""

    def __init__(self, packing: _Packing, rows: int) -> None:
        self._packing = packing
        self._shape = Shape(rows, packing.capacity, segments=packing.segments)
        self.packed_rows = packing.rows
        self.steps_by_shape = {self._shape: ceil_div(packing.rows, rows)}

    def batch(self, epoch: int, step: int) -> PlannedBatch:
        start = step * self._shape.rows
        size = min(self._shape.rows, self.packed_rows - start)
        return PlannedBatch(
            self._shape, size, lambda positions: plain_rows(self._packing.indices(epoch, start + positions))
        )


class PackedMix(MixPlan):
    """A plan for a Mix in which each corpus is packed by itself, and a batch has rows of any."""

    stored_name = frozen.PACKED_MIX_PLAN

    def __init__(self, packed: Packed, capacity: int, mix: MixInput, seed: int) -> None:
        super().__init__(mix, seed, is_shuffled=mix.order != "even")
        regroup = packed.regroup is not False
        self._packings = {
            number: _Packing(part, capacity, packed.segments, self._part_seed(number), shuffle=True, regroup=regroup)
            for number, part in enumerate(self._parts)
            if len(part)
        }
        segments = max(packing.segments for packing in self._packings.values())
        self._shape = Shape(packed.rows or 1, capacity, segments=segments)
        rows = [self._packings[part].rows if part in self._packings else 0 for part in range(len(self._parts))]
        self._start_dealing([rows], [self._shape.rows])
        self.packed_rows = self.steps * self._shape.rows
        self.steps_by_shape = {self._shape: self.steps}

    def batch(self, epoch: int, step: int) -> PlannedBatch:
        dealt = self._deal.step(epoch * self.steps + step)
        rows = self._shape.rows
        segments = self._shape.segments

        def pick(positions: Indices) -> PlannedRows:
            corpora, turns = dealt.at(positions)
            passes, places = np.divmod(turns, self._deal.items[0, corpora])
            indices = np.full((len(positions), segments), -1)
            for corpus, number in set(zip(corpora.tolist(), passes.tolist(), strict=True)):
                in_pass = (corpora == corpus) & (passes == number)
                local = self._packings[corpus].indices(number, places[in_pass])
                indices[in_pass, : local.shape[1]] = np.where(local < 0, -1, self._first_indices[corpus] + local)
            draws = (step * rows + positions[:, None]) * segments + np.arange(segments)
            return plain_rows(indices, draws)

        return PlannedBatch(self._shape, rows, pick)


def _pack(sizes: list[int], ranks: list[int], capacity: int, most: int) -> list[list[int]]:
    """Packs items into rows of at most `most`, and returns the ranks in each. It empties both lists, which ascend.

    A row starts with the longest that is left, takes random ones while there is plenty of room, and is closed by
    the one or two that fit best. Random ones keep all sizes in stock until the end, and the counts of rows even.
    """
    rows = []
    draws = Draws(0)
    while sizes:
        row = [ranks.pop()]
        gap = capacity - sizes.pop()
        while sizes and gap >= sizes[0] and len(row) < most:
            fitting = bisect.bisect_right(sizes, gap)
            free_segments = most - len(row)
            has_plenty_of_room = gap > sizes[fitting - 1] + sizes[len(sizes) // 2]
            if has_plenty_of_room and free_segments > 2:
                chosen = [draws.below(fitting)]
            elif free_segments > 1:
                chosen = _best_fit(sizes, gap, fitting)
            else:
                chosen = [fitting - 1]
            for place in chosen:
                row.append(ranks.pop(place))
                gap -= sizes.pop(place)
        rows.append(row)
    return rows


def _best_fit(sizes: list[int], gap: int, fitting: int) -> list[int]:
    """Returns the places, descending, of the one or two sizes that leave least of the gap.

    Only the first `fitting` sizes fit in it.
    """
    best = sizes[fitting - 1]
    chosen = [fitting - 1]
    half = bisect.bisect_right(sizes, gap // 2)
    for shorter in range(half - 1, -1, -max(1, half // _PAIRS_TRIED)):
        longer = bisect.bisect_right(sizes, gap - sizes[shorter]) - 1
        if longer > shorter and sizes[shorter] + sizes[longer] > best:
            best, chosen = sizes[shorter] + sizes[longer], [longer, shorter]
    return chosen
