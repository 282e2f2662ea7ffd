"""One corpus folder, opened for reading."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from grainspeech.base.errors import DamageError, GrainspeechError, ReplacedError, StorageError
from grainspeech.remote.paths import RemotePath
from grainspeech.store.folders import Location, locate
from grainspeech.store.index import Index
from grainspeech.store.layout import AUDIO, BY_LENGTH_FILE, INDEX_FILE, LENGTHS_FILE, revised
from grainspeech.store.metadata import Change, read_metadata
from grainspeech.store.stream import Stream
from grainspeech.store.tables import open_table


def corpus_fingerprint(audio_fingerprint: str, id_checksum: str) -> str:
    return xxhash.xxh3_64_hexdigest(f"{audio_fingerprint}{id_checksum}".encode())


class Store:
    """A corpus folder: its metadata, its streams, its order by length and its index.

    With `as_of`, it is the corpus as it was when it had that many examples, before others were appended.

    Attributes:
      fields: The Arrow field of each column.
    """

    def __init__(self, path: str | os.PathLike[str] | RemotePath, as_of: int | None = None) -> None:
        folder = locate(path)
        self.metadata = self._on_disk = read_metadata(folder)
        self.folder = folder.absolute() if isinstance(folder, Path) else folder
        self.streams = {
            name: Stream(self.folder, name, info, self._table) for name, info in self.metadata.streams.items()
        }
        revision = self.streams[AUDIO].info.revision
        self.lengths = self._table(revised(LENGTHS_FILE, revision))[:]
        self.by_length = self._table(revised(BY_LENGTH_FILE, revision))
        self.index_name = revised(INDEX_FILE, revision)
        self.index = Index(self.folder / self.index_name, self.metadata.fingerprint)
        fingerprint = corpus_fingerprint(self.streams[AUDIO].info.fingerprint, self.index.checksums.get("id", ""))
        if fingerprint != self.metadata.fingerprint:
            raise DamageError(f"{self.folder / self.index_name} belongs to another corpus. Copy the right one.")
        self.fields = self.index.fields
        self.column_checksums = self.index.checksums
        if as_of is not None and as_of != len(self):
            self._go_back_to(as_of)

    def versions(self) -> dict[int, str]:
        """From each number of examples that the corpus has had to its fingerprint then, the oldest first."""
        earlier = {version.examples: version.fingerprint for version in self.metadata.earlier}
        return earlier | {len(self): self.metadata.fingerprint}

    def _go_back_to(self, examples: int) -> None:
        """An append only adds rows to the index and to the tables of streams, so those serve as they are."""
        sizes = list(self.versions())
        if examples not in sizes:
            listed = ", ".join(f"{size:,}" for size in sizes)
            raise GrainspeechError(f"{self.folder} never had {examples:,} examples. as_of can be: {listed}.")
        kept = self.metadata.earlier[: sizes.index(examples)]
        undone = self.metadata.earlier[len(kept) :]
        fingerprints = {name: stream.info.fingerprint for name, stream in self.streams.items()}
        for version in reversed(undone):
            self.column_checksums = _as_before(self.column_checksums, version.columns)
            fingerprints = _as_before(fingerprints, version.streams)
        added = self.index.checksums.keys() - self.column_checksums.keys()
        self.fields = {name: field for name, field in self.fields.items() if name not in added}
        self.streams = {name: self.streams[name] for name in fingerprints}
        for name, stream in self.streams.items():
            stream.info = stream.info.model_copy(update={"fingerprint": fingerprints[name]})
        totals = undone[0].model_dump(include={"examples", "seconds", "fingerprint"})
        self.metadata = self.metadata.model_copy(update=totals | {"earlier": kept})
        by_length = self.by_length[:]
        is_kept = by_length < examples
        self.by_length = by_length[is_kept]
        lengths = self.lengths.copy()
        lengths["count"] = np.add.reduceat(is_kept, np.cumsum(lengths["count"]) - lengths["count"], dtype=np.int64)
        self.lengths = lengths[lengths["count"] > 0]

    def _table(self, name: str) -> Any:
        return open_table(self.folder, name, self.metadata.tables)

    def __len__(self) -> int:
        return self.metadata.examples

    def contents(self) -> set[tuple[str, str]]:
        """Each stream and column, with its checksum."""
        return {
            *self.column_checksums.items(),
            *((name, stream.info.fingerprint) for name, stream in self.streams.items()),
        }

    def raise_if_replaced(self, stream: str) -> None:
        """Raises if the corpus has been replaced. When a read fails, that looks just like damage."""
        try:
            now = read_metadata(self.folder)
        except StorageError:
            raise
        except GrainspeechError:
            raise ReplacedError.of(self.folder) from None
        if now.fingerprint != self._on_disk.fingerprint or now.streams.get(stream) != self._on_disk.streams.get(stream):
            raise ReplacedError.of(self.folder) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.folder, len(self), self.contents())


def _as_before(checksums: dict[str, str], changes: dict[str, Change]) -> dict[str, str]:
    """The checksums before an append. Whatever has been edited since keeps its own, and so counts as changed."""
    before = {}
    for name, checksum in checksums.items():
        change = changes.get(name)
        if change is None or change.after != checksum:
            before[name] = checksum
        elif change.before is not None:
            before[name] = change.before
    return before


def _reopen(folder: Location, examples: int, contents: set[tuple[str, str]]) -> Store:
    """What was pickled with a store rests on its contents, so those may only have grown."""
    store = Store(folder)
    if len(store) != examples and examples in store.versions():
        store = Store(folder, examples)
    if not contents <= store.contents():
        raise ReplacedError.of(folder)
    return store
