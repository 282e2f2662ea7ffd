"""Fetches blocks of shards in buckets: neighbours in one request, and through the local cache if there is one."""

from collections.abc import Callable, Sequence
from pathlib import Path

from xxhash import xxh3_64_intdigest

from grainspeech.remote.cache import block_cache
from grainspeech.remote.paths import RemotePath, read_ranges
from grainspeech.store import framing

Block = tuple[int, int, int, int, int]  # a `layout.BLOCK` record
_GAP = 1 << 10  # bytes between two blocks that are cheaper to fetch than to ask again
_REQUEST_BYTES = 8 << 20


def fetch_blocks(
    paths: Sequence[Path | RemotePath], blocks: list[Block], raise_if_cancelled: Callable[[], None]
) -> dict[Block, bytes | OSError]:
    """Leaves out blocks of local shards. A missing shard gives its error."""
    wanted = sorted({block for block in blocks if isinstance(paths[block[0]], RemotePath)})
    cache = block_cache()
    held = cache.get([block[4] for block in wanted]) if cache else {}
    payloads: dict[Block, bytes | OSError] = {block: held[block[4]] for block in wanted if block[4] in held}
    runs: list[list[Block]] = []
    for block in wanted:
        if block not in payloads:
            shard, _, offset, size, _ = block
            first, last = (runs[-1][0], runs[-1][-1]) if runs else (None, block)
            if (
                not first
                or shard != first[0]
                or offset > last[2] + last[3] + _GAP
                or offset + size - first[2] > _REQUEST_BYTES
            ):
                runs.append([])
            runs[-1].append(block)
    ranges = [
        (paths[run[0][0]], framing.file_offset(run[0][2]), framing.file_offset(run[-1][2] + run[-1][3] - 1) + 1)
        for run in runs
    ]
    new = {}
    for run, (_, start, _), data in zip(runs, ranges, read_ranges(ranges, raise_if_cancelled), strict=True):  # type: ignore[arg-type]
        for block in run:
            payloads[block] = payload = data if isinstance(data, OSError) else framing.cut_out(data, start, *block[2:4])
            if cache and isinstance(payload, bytes) and xxh3_64_intdigest(payload) == block[4]:
                new[block[4]] = payload
    if cache and new:
        cache.put(new)
    return payloads
