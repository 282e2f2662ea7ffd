"""Lets the readers of manifests see a bucket as a folder.

Each folder that is looked into is listed once, and gets a local twin whose files are empty but have the objects'
sizes and times. So finding files works as it does on a disk, and `open_file` reads their content from the bucket.
"""

import io
import os
import re
import warnings
from pathlib import Path
from typing import BinaryIO, cast

from grainspeech.remote.files import RemoteFile
from grainspeech.remote.paths import RemotePath

_LONGEST_NAME = 255
MARK = ".buckets"
_MIRRORED = re.compile(rf".*?/{re.escape(MARK)}/(gs|s3)/([^/]+)/?(.*)", re.DOTALL)


def remote_of(path: str | Path) -> RemotePath | None:
    match = MARK in os.fspath(path) and _MIRRORED.fullmatch(os.path.normpath(path))
    return RemotePath(*match.groups()) if match else None


def open_file(path: str | Path) -> BinaryIO:
    if remote := remote_of(path):
        return cast(
            BinaryIO, io.BufferedReader(RemoteFile(remote, os.path.getsize(path) if os.path.isfile(path) else None))
        )
    return open(path, "rb")


class Mirror:
    def __init__(self, folder: Path) -> None:
        self.root = folder / MARK
        self._listed = set[RemotePath]()

    def __repr__(self) -> str:
        return "Mirror"

    def path_of(self, url: str) -> Path:
        remote = RemotePath.parse(url)
        return self.root / remote.scheme / remote.bucket / remote.key

    def with_urls(self, text: str) -> str:
        """For messages."""
        return re.sub(rf"{re.escape(str(self.root))}/(gs|s3)/", r"\1://", text)

    def look_at(self, path: str | Path) -> None:
        """Makes sure that it exists here if it does in the bucket. A local path is left alone."""
        if remote := remote_of(path):
            self._list(RemotePath(remote.scheme, remote.bucket, remote.key.rpartition("/")[0]))

    def look_into(self, path: str | Path) -> None:
        """And everything below it."""
        self.look_at(path)
        if (remote := remote_of(path)) and os.path.isdir(path):
            self._list(remote)
            for item in sorted(os.scandir(path), key=lambda item: item.name):
                if item.is_dir():
                    self.look_into(item.path)

    def _list(self, folder: RemotePath) -> None:
        if folder in self._listed:
            return
        self._listed.add(folder)
        try:
            children = folder.children()
        except FileNotFoundError:
            return
        local = self.path_of(str(folder))
        if children:
            local.mkdir(parents=True, exist_ok=True)
        for key, size, modified in sorted(children, key=lambda child: child.size is not None):
            name = key.rstrip("/").rpartition("/")[2]
            if key.rstrip("/") == folder.key or name in ("", ".", "..") or (local / name).is_dir():
                continue  # some tools leave an empty object for each folder
            if len(os.fsencode(name)) > _LONGEST_NAME:
                warnings.warn(f"{folder}/{name} is passed over, since no file can have so long a name.", stacklevel=1)
            elif size is None:
                (local / name).mkdir()
            else:
                with open(local / name, "ab") as file:
                    file.truncate(size)
                os.utime(local / name, (modified, modified))
