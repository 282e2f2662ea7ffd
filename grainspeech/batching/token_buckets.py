"""Shares out the shapes between audio length and token length."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from grainspeech.base.bitmap import Bitmap
from grainspeech.base.fingerprints import hash_texts
from grainspeech.base.passes import chunks
from grainspeech.batching.base import PlanInput, Shape
from grainspeech.batching.bucket_plan import Bucket
from grainspeech.batching.edges import best_edges
from grainspeech.store.cache.entries import cached
from grainspeech.store.cache.writer import Writer

_CHUNK = 1 << 16
_AUDIO_SHARES = (1, 0.875, 0.75, 0.5, 0.34)  # of the shapes, to try
_TOKEN_WEIGHT = 0.5  # a point of token padding, in points of audio padding: text is the cheaper side of a model


def cached_buckets(examples: PlanInput, settings: str, find: Callable[[], list[Bucket]]) -> list[Bucket]:
    """The buckets that `find` gives by a pass over the token counts. `settings` must cover the batching's options."""

    def make(writer: Writer) -> list[Any]:
        buckets = find()
        for number, bucket in enumerate(buckets):
            if bucket.members is not None:
                writer.add(f"members{number}", bucket.members.bits)
        return [[bucket.first, bucket.size, bucket.shape] for bucket in buckets]

    lengths = xxhash.xxh3_64_hexdigest(np.concatenate([examples.lengths, examples.counts, [examples.sample_rate]]))
    entry = cached("token buckets", examples.tokens_key and hash_texts(examples.tokens_key, lengths, settings), make)
    buckets = []
    for number, (first, size, shape) in enumerate(entry.facts):
        bits = entry.tables.get(f"members{number}")
        buckets.append(Bucket(first, size, Shape(*shape), None if bits is None else Bitmap(bits[:])))
    return buckets


def with_token_buckets(
    examples: PlanInput, shapes: int, by_length: Callable[[int], list[Bucket]], even_rows: Callable[[int, int], int]
) -> list[Bucket]:
    """Makes at most `shapes` buckets that limit both the audio's length and the number of tokens.

    It tries several numbers of audio buckets, cuts them by tokens with the shapes that are left, and keeps the best.

    Args:
      examples: Those to put in buckets, with their token counts.
      shapes: The most buckets.
      by_length: Makes so many buckets by the audio's length alone.
      even_rows: From a bucket's examples and its most rows to the rows of its batches.
    """
    tokens = tokens_by_rank(examples)
    total_audio = int(examples.lengths @ examples.counts)
    total_tokens = max(int(tokens.sum(dtype=np.int64)), 1)

    def padded_size(groups: list[list[Bucket]]) -> float:
        """Weighs the padded audio and tokens together. A group is the parts of one audio bucket."""
        audio = text = 0
        for bucket in itertools.chain.from_iterable(groups):
            rows = bucket.steps * bucket.shape.rows
            audio += rows * bucket.shape.length
            text += rows * (bucket.shape.tokens or 0)
        return audio / total_audio + _TOKEN_WEIGHT * text / total_tokens

    choices = []
    audio_bucket_counts = {max(int(shapes * share), 1) for share in _AUDIO_SHARES}
    for count in sorted(audio_bucket_counts, reverse=True):
        buckets = by_length(count)
        histograms = [_histogram(tokens[bucket.first :][: bucket.size]) for bucket in buckets]
        pairs = list(zip(buckets, histograms, strict=True))
        groups = [_cut_by_tokens(bucket, histogram, 1, even_rows) for bucket, histogram in pairs]
        finer = [_cut_by_tokens(bucket, histogram, 2, even_rows) for bucket, histogram in pairs]
        # Each spare shape goes to the audio bucket in which one more cut saves most.
        for _ in range(shapes - len(buckets)):
            gains = [padded_size([now]) - padded_size([cut]) for now, cut in zip(groups, finer, strict=True)]
            if max(gains) <= 0:
                break
            best = gains.index(max(gains))
            groups[best] = finer[best]
            finer[best] = _cut_by_tokens(buckets[best], histograms[best], len(finer[best]) + 1, even_rows)
        choices.append(groups)
    return [part for group in min(choices, key=padded_size) for part in with_members(group, tokens)]


def tokens_by_rank(examples: PlanInput) -> NDArray[np.unsignedinteger]:
    """Returns each example's token count, in the order by length and in the smallest type that holds them."""

    def make(writer: Writer) -> None:
        assert examples.tokens
        counts = (examples.tokens(examples.at_ranks(ranks)) for ranks in chunks(len(examples), _CHUNK))
        writer.add("tokens", np.concatenate([some.astype(np.min_scalar_type(some.max())) for some in counts]))

    return cached("token counts", examples.tokens_key, make).tables["tokens"][:]


def _histogram(tokens: NDArray[np.unsignedinteger]) -> NDArray[np.int64]:
    """Counts the examples that have each number of tokens."""
    size = int(tokens.max()) + 1
    parts = (np.bincount(tokens[start : start + _CHUNK], minlength=size) for start in range(0, len(tokens), _CHUNK))
    return sum(parts, np.zeros(size, np.int64))


def _cut_by_tokens(
    bucket: Bucket, histogram: NDArray[np.int64], parts: int, even_rows: Callable[[int, int], int]
) -> list[Bucket]:
    """Cuts an audio bucket into at most `parts` buckets, at the token counts that pad least."""
    present = np.flatnonzero(histogram)
    edges = present[best_edges(present, histogram[present], parts)]
    sizes = np.diff(np.cumsum(histogram)[edges], prepend=0).tolist()
    return [
        Bucket(bucket.first, size, bucket.shape._replace(rows=even_rows(size, bucket.shape.rows), tokens=edge))
        for size, edge in zip(sizes, edges.tolist(), strict=True)
    ]


def with_members(group: list[Bucket], tokens: NDArray[np.unsignedinteger]) -> list[Bucket]:
    """Marks which examples belong to each of some buckets that share a range of ranks, by their token counts."""
    if len(group) == 1:
        return group
    counts = tokens[group[0].first :][: sum(part.size for part in group)]
    marked = []
    fewest = 0
    for part in group:
        most = part.shape.tokens or 0
        is_member = (counts >= fewest) & (counts <= most)
        marked.append(part._replace(members=Bitmap(Bitmap.pack([is_member]))))
        fewest = most + 1
    return marked
