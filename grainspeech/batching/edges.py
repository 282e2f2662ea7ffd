"""The bucket edges that pad least."""

import numpy as np

from grainspeech.batching.base import Indices

_MAX_CANDIDATES = 1 << 15


def best_edges(lengths: Indices, counts: Indices, buckets: int) -> Indices:
    """Chooses at most `buckets` edges, and returns their positions in `lengths`. The last is the longest length.

    Exact for up to 32,768 distinct lengths. Beyond that, it chooses among that many, evenly spread.
    """
    candidates = np.arange(len(lengths))
    if len(lengths) > _MAX_CANDIDATES:
        candidates = np.arange(1, _MAX_CANDIDATES + 1) * len(lengths) // _MAX_CANDIDATES - 1
    if len(candidates) <= buckets:
        return candidates
    # Integers throughout, so that every machine breaks ties alike.
    edge = np.concatenate([[0], lengths[candidates]])
    covered = np.concatenate([[0], np.cumsum(counts)[candidates]])  # the examples up to each edge
    cost = covered * edge  # their padded size, in one bucket
    choices = []
    for _ in range(buckets - 1):
        cost, choice = _add_bucket(cost, covered, edge)
        choices.append(choice)
    ends = [len(candidates)]
    for choice in reversed(choices):
        ends.append(int(choice[ends[-1]]))
    return candidates[np.unique([end for end in ends if end > 0]) - 1]


def _add_bucket(cost: Indices, covered: Indices, edge: Indices) -> tuple[Indices, Indices]:
    """Returns, for each end, the least padded size with one more bucket, and where that bucket starts.

    The best start never moves left as the end moves right, so each end searches only between the starts
    of two solved ones. All the ends at one depth of that halving are solved together.
    """
    best = np.zeros_like(cost)
    choice = np.zeros_like(cost)
    # Each open range has the ends from `low` to `high`, whose best starts lie from `least` to `most`.
    low = np.array([1])
    high = np.array([len(cost) - 1])
    least = np.array([0])
    most = np.array([len(cost) - 2])
    while len(low):
        # Try every possible start for the middle end of each range, all in one flat array.
        end = (low + high) // 2
        sizes = np.minimum(most, end - 1) - least + 1
        firsts = np.cumsum(sizes) - sizes
        starts = np.arange(sizes.sum()) + np.repeat(least - firsts, sizes)
        ends = np.repeat(end, sizes)
        total = cost[starts] + (covered[ends] - covered[starts]) * edge[ends]
        best[end] = np.minimum.reduceat(total, firsts)
        choice[end] = np.minimum.reduceat(np.where(total == best[ends], starts, len(cost)), firsts)
        # Split each range at the end that is now solved.
        low = np.concatenate([low, end + 1])
        high = np.concatenate([end - 1, high])
        least = np.concatenate([least, choice[end]])
        most = np.concatenate([choice[end], most])
        unsolved = low <= high
        low = low[unsolved]
        high = high[unsolved]
        least = least[unsolved]
        most = most[unsolved]
    return best, choice
