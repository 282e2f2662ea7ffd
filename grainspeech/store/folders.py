"""The files of a corpus folder, on a disk or in a bucket, behind one interface."""

import os
from collections.abc import Sequence
from pathlib import Path

import xxhash

from grainspeech.base.errors import GrainspeechError
from grainspeech.remote.files import RemoteFile
from grainspeech.remote.paths import RemotePath, is_url, upload
from grainspeech.store.files import file_checksum, sync

Location = Path | RemotePath
_HASHED_BYTES = 64 << 20  # of a bucket's file at a time


def locate(path: str | os.PathLike[str] | RemotePath) -> Location:
    if isinstance(path, RemotePath):
        return path
    return RemotePath.parse(os.fspath(path)) if is_url(os.fspath(path)) else Path(os.path.expanduser(path))


def require_local(folder: Location, purpose: str) -> Path:
    if isinstance(folder, RemotePath):
        raise GrainspeechError(
            f"{purpose} changes a corpus in place, and {folder} is in a bucket. Work on a local copy."
        )
    return folder


def read_file(path: Location) -> bytes:
    return path.read_bytes() if isinstance(path, Path) else RemoteFile(path).read()


def file_names(folder: Location) -> set[str]:
    """The names in a folder. There are none if it does not exist."""
    try:
        if isinstance(folder, Path):
            return set(os.listdir(folder))
        return {child.key.rpartition("/")[2] for child in folder.children()}
    except FileNotFoundError:
        return set()


def put_files(files: Sequence[Path], folder: Location, is_relied_on: bool = True) -> None:
    """Gives a folder these files, each whole or not at all. A local folder must exist, on the same file system.

    Files that are not `is_relied_on` may be missing after a power cut, even if later ones are there.
    """
    if isinstance(folder, RemotePath):
        upload({file: file.name for file in files}, folder)
        return
    for file in files:
        sync(file)
        file.replace(folder / file.name)
    if files and is_relied_on:
        sync(folder)


def size_and_checksum(path: Location) -> tuple[int, str]:
    if isinstance(path, Path):
        return path.stat().st_size, file_checksum(path)
    digest = xxhash.xxh3_64()
    file = RemoteFile(path)
    while piece := file.read(_HASHED_BYTES):
        digest.update(piece)
    return file.size, digest.hexdigest()
