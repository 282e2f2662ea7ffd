"""The shards of a stream. A million hours have some 300,000, so nothing here does work for each until it is read."""

import bisect
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pydantic

from grainspeech.remote.paths import RemotePath
from grainspeech.store.folders import Location
from grainspeech.store.layout import SHARD, shard_file, shards_file

MOST_LISTED = 1000  # shards of a stream that `corpus.json` lists itself. More go into a table
# A plain name, so that a corpus can never point outside its folder.
FileName = Annotated[str, pydantic.Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")]


class ShardInfo(pydantic.BaseModel):
    """One ArrayRecord file of a stream."""

    file: FileName
    records: int
    size: int
    checksum: str


class ShardTable(Sequence[ShardInfo]):
    """The shards of a stream that has them in a `layout.SHARD` table."""

    def __init__(self, stream: str, revision: int, records: Any) -> None:
        self._stream = stream
        self._revision = revision
        self._records = records

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, number: Any) -> Any:
        if isinstance(number, slice):
            return [self[one] for one in range(len(self))[number]]
        records, _, _, size, checksum = self._records[number].tolist()
        return ShardInfo(
            file=self.file(range(len(self))[number]), records=records, size=size, checksum=f"{checksum:016x}"
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ShardTable) and np.array_equal(self._records, other._records)

    def file(self, number: int) -> str:
        _, age, number_in_name, _, _ = self._records[number].tolist()
        return shard_file(self._stream, number_in_name, self._revision - age)


def save_shard_table(folder: Path, stream: str, revision: int, shards: Sequence[ShardInfo]) -> list[Path]:
    """Writes the table of a stream's shards if they are many, and returns the files that it wrote."""
    if len(shards) <= MOST_LISTED:
        return []
    records = []
    for shard in shards:
        stem, _, number = shard.file.removesuffix(".array_record").rpartition("-")
        _, _, added_at = stem.partition(".")
        records.append((shard.records, revision - int(added_at or 0), int(number), shard.size, int(shard.checksum, 16)))
    path = folder / shards_file(stream, revision)
    np.save(path, np.array(records, SHARD))
    return [path]


class ShardPaths(Sequence[Location]):
    """The paths of the shards of several streams in a row, each stream in its folder."""

    def __init__(self, streams: list[tuple[Location, Sequence[ShardInfo]]]) -> None:
        self.streams = streams
        self._firsts = [0, *itertools.accumulate(len(shards) for _, shards in streams)]
        self.is_remote = any(isinstance(folder, RemotePath) for folder, _ in streams)

    def __len__(self) -> int:
        return self._firsts[-1]

    def __iter__(self) -> Iterator[Location]:
        return map(self.__getitem__, range(len(self)))

    def _locate(self, number: int) -> tuple[Location, str]:
        stream = bisect.bisect_right(self._firsts, number) - 1
        folder, shards = self.streams[stream]
        own = number - self._firsts[stream]
        return folder, shards.file(own) if isinstance(shards, ShardTable) else shards[own].file

    def __getitem__(self, number: Any) -> Any:
        folder, file = self._locate(number)
        return folder / file

    def encoded(self, number: int) -> bytes:
        """A path as the system takes it, or nothing for one in a bucket. It is quicker to make than a `Path`."""
        folder, file = self._locate(number)
        return b"" if isinstance(folder, RemotePath) else os.fsencode(f"{folder}/{file}")
