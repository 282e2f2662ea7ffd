"""Shares out the shapes between audio length and token length."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.bitmap import Bitmap
from grainspeech.batching.base import PlanInput
from grainspeech.batching.bucket_plan import Bucket
from grainspeech.batching.edges import best_edges

_CHUNK = 1 << 16
_AUDIO_SHARES = (1, 0.875, 0.75, 0.5, 0.34)  # of the shapes, to try
_TOKEN_WEIGHT = 0.5  # a point of token padding, in points of audio padding: text is the cheaper side of a model


def with_token_buckets(
    examples: PlanInput, shapes: int, by_length: Callable[[int], list[Bucket]], spread: Callable[[int, int], int]
) -> list[Bucket]:
    """Tries several numbers of audio buckets, cuts them by tokens with the shapes that are left, and keeps the best."""
    tokens = tokens_by_rank(examples)
    totals = int(examples.lengths @ examples.counts), max(int(tokens.sum(dtype=np.int64)), 1)

    def waste(choice: list[list[Bucket]]) -> float:
        parts = [(part.steps * part.shape.rows, part.shape) for group in choice for part in group]
        audio, text = (sum(rows * (shape[axis] or 0) for rows, shape in parts) for axis in (1, 2))
        return audio / totals[0] + _TOKEN_WEIGHT * text / totals[1]

    choices = []
    for count in sorted({max(int(shapes * share), 1) for share in _AUDIO_SHARES}, reverse=True):
        buckets = by_length(count)
        tallies = [_tally(tokens[bucket.first :][: bucket.size]) for bucket in buckets]
        now, more = ([_cut(*pair, parts, spread) for pair in zip(buckets, tallies, strict=True)] for parts in (1, 2))
        for _ in range(shapes - len(buckets)):
            gains = [waste([one]) - waste([other]) for one, other in zip(now, more, strict=True)]
            if max(gains) <= 0:
                break
            best = gains.index(max(gains))
            now[best] = more[best]
            more[best] = _cut(buckets[best], tallies[best], len(more[best]) + 1, spread)
        choices.append(now)
    return [part for group in min(choices, key=waste) for part in with_members(group, tokens)]


def tokens_by_rank(examples: PlanInput) -> NDArray[np.unsignedinteger]:
    assert examples.tokens
    chunks = (np.arange(start, min(start + _CHUNK, len(examples))) for start in range(0, len(examples), _CHUNK))
    counts = (examples.tokens(examples.at_ranks(ranks)) for ranks in chunks)
    return np.concatenate([chunk.astype(np.min_scalar_type(chunk.max())) for chunk in counts])


def _tally(tokens: NDArray[np.unsignedinteger]) -> NDArray[np.int64]:
    size = int(tokens.max()) + 1
    parts = (np.bincount(tokens[start : start + _CHUNK], minlength=size) for start in range(0, len(tokens), _CHUNK))
    return sum(parts, np.zeros(size, np.int64))


def _cut(bucket: Bucket, tally: NDArray[np.int64], parts: int, spread: Callable[[int, int], int]) -> list[Bucket]:
    present = np.flatnonzero(tally)
    edges = present[best_edges(present, tally[present], parts)]
    sizes = np.diff(np.cumsum(tally)[edges], prepend=0).tolist()
    return [
        Bucket(bucket.first, size, bucket.shape._replace(rows=spread(size, bucket.shape.rows), tokens=edge))
        for size, edge in zip(sizes, edges.tolist(), strict=True)
    ]


def with_members(group: list[Bucket], tokens: NDArray[np.unsignedinteger]) -> list[Bucket]:
    if len(group) == 1:
        return group
    counts = tokens[group[0].first :][: sum(part.size for part in group)]
    edges = [part.shape.tokens or 0 for part in group]
    return [
        part._replace(members=Bitmap(Bitmap.pack([(counts >= low) & (counts <= high)])))
        for part, low, high in zip(group, [0, *(edge + 1 for edge in edges)], edges, strict=False)
    ]
