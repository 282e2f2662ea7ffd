"""Fetches blocks of shards in buckets: neighbours in one request, and through the local cache if there is one."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from grainspeech.remote.cache import block_cache
from grainspeech.remote.paths import RemotePath, request_ranges
from grainspeech.store import framing
from grainspeech.store.layout import Table
from grainspeech.store.shards import ShardPaths

Positions = NDArray[np.int64]
_SHARD_SHIFT = 40  # a place is a shard's number above this bit, and an offset in its file below it
_OFFSET_MASK = (1 << _SHARD_SHIFT) - 1
_GAP = 1 << 10  # bytes between two blocks that are always fetched with them
_GAP_IN_A_RUN = 1 << 20  # about what a connection carries in the time that another request would take to begin
_REQUEST_BYTES = 16 << 20


def places_of(blocks: Table) -> tuple[Positions, Positions]:
    """Where each block starts and stops, on one line along which all shards lie."""
    offsets = blocks["offset"].astype(np.int64)
    shards = blocks["shard"].astype(np.int64) << _SHARD_SHIFT
    lasts = offsets + blocks["size"].astype(np.int64) - 1
    return shards + framing.file_offset(offsets), shards + framing.file_offset(lasts) + 1


def join_blocks(blocks: Table, runs: Positions | None = None) -> tuple[Positions, Positions]:
    """The start and stop of each request that fetches these blocks.

    `runs` gives the run that each block is of. Holes within a run are read too, the smallest first, for as long as that
    at most doubles the bytes.
    """
    starts, stops = places_of(blocks)
    if not len(blocks):
        return starts, stops
    order = np.argsort(starts) if runs is None else np.lexsort((starts, runs))
    starts, stops = starts[order], stops[order]
    holes = starts[1:] - stops[:-1]
    is_joined = holes <= _GAP
    if runs is not None:
        is_same_run = np.diff(runs[order]) == 0
        is_joined &= is_same_run
        small = np.flatnonzero(is_same_run & ~is_joined & (holes <= _GAP_IN_A_RUN))
        small = small[np.argsort(holes[small], kind="stable")]
        is_joined[small[np.cumsum(holes[small]) <= (stops - starts).sum()]] = True
    is_first = np.append(True, ~is_joined)
    stretch_starts = starts[is_first][np.cumsum(is_first) - 1]
    is_first[1:] |= np.diff((starts - stretch_starts) // _REQUEST_BYTES) > 0
    firsts = np.flatnonzero(is_first)
    return starts[firsts], np.maximum.reduceat(stops, firsts)


def find_blocks(blocks: Table, starts: Positions, stops: Positions) -> Positions:
    """For each block, one of these ranges that holds all of it, or -1. The ranges may overlap."""
    if not len(starts):
        return np.full(len(blocks), -1)
    block_starts, block_stops = places_of(blocks)
    order = np.argsort(starts)
    reach = np.maximum.accumulate(stops[order])
    farthest = np.maximum.accumulate(np.where(stops[order] == reach, np.arange(len(order)), 0))
    before = np.searchsorted(starts[order], block_starts, side="right") - 1
    return np.where((before >= 0) & (reach[before] >= block_stops), order[farthest[before]], -1)


class Download:
    """Some ranges of shards, on their way from buckets or already here. Thread-safe, once it is sent.

    Blocks of local shards are left out.
    """

    def __init__(self, paths: ShardPaths, blocks: Table, runs: Positions | None = None) -> None:
        self.paths = paths
        self._remote = {shard: paths[shard] for shard in set(blocks["shard"].tolist())}
        local = [shard for shard, path in self._remote.items() if not isinstance(path, RemotePath)]
        is_wanted = ~np.isin(blocks["shard"], local) if local else np.ones(len(blocks), bool)
        self._cache = block_cache()
        cached = self._cache.get(blocks["checksum"][is_wanted].tolist()) if self._cache else {}
        is_cached = is_wanted & np.isin(blocks["checksum"], np.array(list(cached), np.uint64))
        is_wanted &= ~is_cached
        listed = zip(blocks["checksum"][is_cached].tolist(), blocks["offset"][is_cached].tolist(), strict=True)
        self._cached = [framing.spread_out(cached[checksum], offset) for checksum, offset in listed]
        self._uncached = blocks[is_wanted] if self._cache else None
        self.starts, self.stops = join_blocks(blocks[is_wanted], None if runs is None else runs[is_wanted])
        self.requests = len(self.starts)
        if cached:
            starts, stops = places_of(blocks[is_cached])
            self.starts = np.append(self.starts, starts)
            self.stops = np.append(self.stops, stops)
        self.size = int((self.stops - self.starts).sum())
        self._arrived: tuple[list[Any], Positions] | None = None

    def send(self) -> None:
        places = zip(self.starts[: self.requests].tolist(), self.stops[: self.requests].tolist(), strict=True)
        self.answers = request_ranges(
            [(self._remote[start >> _SHARD_SHIFT], start & _OFFSET_MASK, stop & _OFFSET_MASK) for start, stop in places]
        )

    def wait(self, raise_if_cancelled: Callable[[], None]) -> tuple[list[Any], Positions]:
        """Each range's bytes or the error of its missing shard; and its address in memory, or 0 if it is not whole."""
        if self._arrived is None:
            contents = [*self.answers.wait(raise_if_cancelled), *self._cached]
            addresses = np.zeros(len(contents), np.int64)
            for number, (data, size) in enumerate(zip(contents, (self.stops - self.starts).tolist(), strict=True)):
                if not isinstance(data, OSError) and len(data) == size:
                    addresses[number] = np.frombuffer(data, np.uint8).ctypes.data
            self._arrived = contents, addresses
            self._keep_in_cache(contents)
        return self._arrived

    def _keep_in_cache(self, contents: list[Any]) -> None:
        blocks, self._uncached = self._uncached, None
        if self._cache is None or blocks is None or not len(blocks):
            return
        sound = {}
        for block, number in zip(blocks, find_blocks(blocks, self.starts, self.stops).tolist(), strict=True):
            payload = _cut_out(contents[number], int(self.starts[number]), int(block["offset"]), int(block["size"]))
            if isinstance(payload, bytes) and xxh3_64_intdigest(payload) == int(block["checksum"]):
                sound[int(block["checksum"])] = payload
        self._cache.put(sound)


def _cut_out(data: Any, start: int, offset: int, size: int) -> bytes | OSError:
    return data if isinstance(data, OSError) else framing.cut_out(data, start & _OFFSET_MASK, offset, size)


class FetchedBlocks:
    """Some blocks, each found among downloads or else requested now. It keeps their memory alive.

    Attributes:
      own: The download of those that were not found, if there are any.
    """

    def __init__(self, paths: ShardPaths, blocks: Table, downloads: Sequence[Download]) -> None:
        self._blocks = blocks
        self._downloads = [download for download in downloads if download.paths is paths]
        self._find()
        self.own = None
        if (self._ranges < 0).any() and (download := Download(paths, blocks[self._ranges < 0])).size:
            download.send()
            self.own = download
            self._downloads.append(download)
            self._find()
        self._firsts = np.cumsum([0, *(len(download.starts) for download in self._downloads)])
        self._owners = np.searchsorted(self._firsts, self._ranges, side="right") - 1
        self._needed = sorted(set(self._owners.tolist()) - {-1})

    def _find(self) -> None:
        nothing = np.zeros(0, np.int64)
        self._starts = np.concatenate([nothing, *(download.starts for download in self._downloads)])
        stops = np.concatenate([nothing, *(download.stops for download in self._downloads)])
        self._ranges = find_blocks(self._blocks, self._starts, stops)

    def have_arrived(self) -> bool:
        return all(self._downloads[number].answers.has_ended() for number in self._needed)

    def wait(self, raise_if_cancelled: Callable[[], None]) -> None:
        self._arrived = {number: self._downloads[number].wait(raise_if_cancelled) for number in self._needed}

    def addresses(self) -> Positions | None:
        """Where in memory each block begins, and 0 for a local one. None if some range did not come whole."""
        of_ranges = np.zeros(len(self._starts) + 1, np.int64)  # the last stands for -1
        for number, (_, addresses) in self._arrived.items():
            of_ranges[self._firsts[number] : self._firsts[number + 1]] = addresses
        is_remote = self._ranges >= 0
        addresses = of_ranges[self._ranges]
        if not addresses[is_remote].all():
            return None
        addresses[is_remote] += places_of(self._blocks)[0][is_remote] - self._starts[self._ranges[is_remote]]
        return addresses

    def payload(self, position: int) -> bytes | OSError | None:
        """A block's bytes, the error of its missing shard, or None if it is local."""
        number = int(self._ranges[position])
        owner = int(self._owners[position])
        if number < 0:
            return None
        data = self._arrived[owner][0][number - self._firsts[owner]]
        block = self._blocks[position]
        return _cut_out(data, int(self._starts[number]), int(block["offset"]), int(block["size"]))
