"""A folder or a zip, as files with relative names. A name in a zip never becomes a path on disk."""

import abc
import contextlib
import os
import posixpath
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from grainspeech.base.errors import BadEntryError, GrainspeechError
from grainspeech.formats.entries.entry import Source
from grainspeech.formats.entries.paths import walk_names
from grainspeech.formats.parsing.text_files import MAX_LINE, UNPACK_ERRORS
from grainspeech.remote.mirror import open_file

ZIP_ERRORS = (zipfile.BadZipFile, RuntimeError, ValueError, KeyError, OverflowError, *UNPACK_ERRORS)
MAX_ZIP_TABLE = 1 << 30  # bytes of a manifest or a table in a zip
_FREELY_UNPACKED, _MOST_GROWTH = 1 << 30, 200


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and not path.is_dir()


class Tree(abc.ABC):
    def __init__(self, root: Path, names: list[str]) -> None:
        self.root, self.names = root, names

    @abc.abstractmethod
    def place(self, name: str) -> str: ...

    @abc.abstractmethod
    def source(self, name: str) -> Source: ...

    @abc.abstractmethod
    def open(self, name: str) -> contextlib.AbstractContextManager[IO[bytes]]: ...

    @abc.abstractmethod
    def on_disk(self, name: str) -> contextlib.AbstractContextManager[Path]:
        """For the readers that take a path."""

    def read(self, name: str) -> bytes | None:
        """None if it is larger than `MAX_LINE`."""
        with self.open(name) as file:
            content = file.read(MAX_LINE + 1)
        return content if len(content) <= MAX_LINE else None


class Folder(Tree):
    @classmethod
    def walked(cls, root: Path) -> "Folder":
        return cls(root, list(walk_names(root)))

    def place(self, name: str) -> str:
        return str(self.root / name)

    def source(self, name: str) -> Source:
        return Source("file", os.path.abspath(os.path.join(self.root, name)))

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        if not os.path.isfile(self.root / name):  # a pipe would be waited for without end
            raise BadEntryError(f"{self.place(name)} is a special file, or a link to nothing")
        try:
            with open_file(self.root / name) as file:
                yield file
        except OSError as error:
            raise BadEntryError(f"{self.place(name)} cannot be read ({error.strerror})") from None

    def on_disk(self, name: str) -> contextlib.AbstractContextManager[Path]:
        return contextlib.nullcontext(self.root / name)


class Zip(Tree):
    """A folder that holds everything else is left out of the names."""

    def __init__(self, root: Path, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        members = dict[str, zipfile.ZipInfo]()
        for member in archive.infolist():
            parts = posixpath.normpath(member.filename.replace("\\", "/")).lstrip("/").split("/")
            if member.is_dir() or any(part == "__MACOSX" or (part[:1] == "." and part != "..") for part in parts):
                continue
            if member.flag_bits & 1:
                raise GrainspeechError(f"{root} is encrypted. Unpack it first.")
            if members.setdefault("/".join(parts), member) is not member:
                raise GrainspeechError(f"{root} has {member.filename} twice, so it is unclear which to read.")
        unpacked = sum(member.file_size for member in members.values())
        if unpacked > max(_FREELY_UNPACKED, _MOST_GROWTH * os.path.getsize(root)):
            raise GrainspeechError(
                f"{root} unpacks to {unpacked:,} bytes, past the limit of {_MOST_GROWTH} times its size. "
                "If you trust it, unpack it first."
            )
        tops = {name.partition("/")[0] + "/" if "/" in name else name for name in members}
        top = min(tops) if len(tops) == 1 and min(tops).endswith("/") else ""
        self._members = {name.removeprefix(top): member for name, member in members.items()}
        super().__init__(root, sorted(self._members, key=lambda name: name.split("/")))

    def place(self, name: str) -> str:
        return f"{self.root}:{self._members[name].filename}"

    def source(self, name: str) -> Source:
        member = self._members[name]
        return Source(
            "zip", os.path.abspath(self.root), max(member.header_offset, 0), member.file_size, member.filename
        )

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        try:
            with self._archive.open(self._members[name]) as file:
                yield file
        except ZIP_ERRORS as error:
            raise BadEntryError(f"{self.place(name)} cannot be unpacked ({error})") from None

    @contextlib.contextmanager
    def on_disk(self, name: str) -> Iterator[Path]:
        if self._members[name].file_size > MAX_ZIP_TABLE:
            raise GrainspeechError(f"{self.place(name)} is past the limit of {MAX_ZIP_TABLE:,} bytes. Unpack the zip.")
        suffix = next((known for known in (".csv", ".tsv", ".parquet") if name.lower().endswith(known)), ".txt")
        with tempfile.NamedTemporaryFile(suffix=suffix) as copy:
            with self.open(name) as file:
                shutil.copyfileobj(file, copy)
            copy.flush()
            try:
                yield Path(copy.name)
            except (GrainspeechError, BadEntryError) as error:
                error.args = (str(error).replace(copy.name, self.place(name)),)
                raise


@contextlib.contextmanager
def open_zip(path: Path) -> Iterator[Zip]:
    with open_file(path) as file:
        try:
            archive = zipfile.ZipFile(file)
        except ZIP_ERRORS as error:
            raise GrainspeechError(f"{path} is truncated, or is not a zip ({error}).") from None
        yield Zip(path, archive)
