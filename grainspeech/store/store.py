"""One corpus folder, opened for reading."""

import os
from pathlib import Path
from typing import Any

import xxhash

from grainspeech.base.errors import DamageError, GrainspeechError, ReplacedError, StorageError
from grainspeech.remote.paths import RemotePath
from grainspeech.store.folders import Location, locate
from grainspeech.store.index import Index
from grainspeech.store.layout import AUDIO, BY_LENGTH_FILE, INDEX_FILE, LENGTHS_FILE, revised
from grainspeech.store.metadata import read_metadata
from grainspeech.store.stream import Stream
from grainspeech.store.tables import open_table


def corpus_fingerprint(audio_fingerprint: str, id_checksum: str) -> str:
    return xxhash.xxh3_64_hexdigest(f"{audio_fingerprint}{id_checksum}".encode())


class Store:
    """A corpus folder: its metadata, its streams, its order by length and its index."""

    def __init__(self, path: str | os.PathLike[str] | RemotePath) -> None:
        folder = locate(path)
        self.metadata = read_metadata(folder)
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

    def _table(self, name: str) -> Any:
        return open_table(self.folder, name, self.metadata.tables)

    def __len__(self) -> int:
        return self.metadata.examples

    def contents(self) -> set[tuple[str, str]]:
        """Each stream and column, with its checksum."""
        return {
            *self.index.checksums.items(),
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
        if now.fingerprint != self.metadata.fingerprint or now.streams.get(stream) != self.metadata.streams.get(stream):
            raise ReplacedError.of(self.folder) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.folder, self.contents())


def _reopen(folder: Location, contents: set[tuple[str, str]]) -> Store:
    """What was pickled with a store rests on its contents, so those may only have grown."""
    store = Store(folder)
    if not contents <= store.contents():
        raise ReplacedError.of(folder)
    return store
