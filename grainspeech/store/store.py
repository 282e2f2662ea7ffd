"""One corpus folder, opened for reading."""

import os
from pathlib import Path
from typing import Any

import xxhash

from grainspeech.errors import DamageError, GrainspeechError
from grainspeech.store.files import file_checksum, map_table
from grainspeech.store.index import Index
from grainspeech.store.layout import AUDIO, BY_LENGTH_FILE, INDEX_FILE, LENGTHS_FILE
from grainspeech.store.metadata import read_metadata
from grainspeech.store.stream import Stream

_CHECK_AT_OPEN = 64 << 20  # larger tables would slow the start; only their size is checked


def corpus_fingerprint(audio_fingerprint: str, id_checksum: str) -> str:
    return xxhash.xxh3_64_hexdigest(f"{audio_fingerprint}{id_checksum}".encode())


def local_path(path: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(path):
        raise GrainspeechError(f"{path}: only local paths are supported. Copy or mount it first.")
    return Path(os.path.expanduser(path))


class Store:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.metadata = read_metadata(local_path(path))
        self.folder = local_path(path).absolute()
        self.check_tables(_CHECK_AT_OPEN)
        self.index = Index(self.folder / INDEX_FILE)
        self.streams = {name: Stream(self.folder, name, info) for name, info in self.metadata.streams.items()}
        self.lengths = map_table(self.folder / LENGTHS_FILE)
        self.by_length = map_table(self.folder / BY_LENGTH_FILE)
        found = corpus_fingerprint(self.streams[AUDIO].info.fingerprint, self.index.checksums.get("id", ""))
        if found != self.metadata.fingerprint:
            raise DamageError(f"{self.folder / INDEX_FILE} belongs to another corpus. Copy the right one.")

    def __len__(self) -> int:
        return self.metadata.examples

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.folder,)

    def local_folder(self, purpose: str) -> Path:
        return self.folder

    def check_tables(self, max_size: float) -> None:
        """Checks the size of each table, and the checksum of those up to `max_size` bytes."""
        for name, info in self.metadata.tables.items():
            path = self.folder / name
            if (
                not path.is_file()
                or path.stat().st_size != info.size
                or (info.size <= max_size and file_checksum(path) != info.checksum)
            ):
                raise DamageError(f"{path} is missing or damaged. Copy it again, or convert again.")
