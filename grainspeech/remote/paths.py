"""An object or a folder in a bucket."""

import dataclasses
import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from grainspeech.base.errors import GrainspeechError
from grainspeech.remote.client import BucketObject, Client, ObjectState, client_for
from grainspeech.remote.requests import Answers, HttpRequest, run_all
from grainspeech.remote.settings import CloudSettings, read_settings

_URL = re.compile(r"(gs|s3)://([A-Za-z0-9][\w.-]*)(?:/(.*))?", re.DOTALL)
_UPLOADS = 4  # at a time


def is_url(text: str) -> bool:
    return "://" in text


def is_bucket_url(text: str) -> bool:
    return text.startswith(("gs://", "s3://"))


@dataclasses.dataclass(frozen=True)
class RemotePath:
    """Its methods retry, and raise `FileNotFoundError` or `StorageError`."""

    scheme: str
    bucket: str
    key: str
    version: str | None = dataclasses.field(default=None, compare=False)  # if set, no other is read

    @classmethod
    def parse(cls, url: str) -> "RemotePath":
        if not (match := _URL.fullmatch(url)) or ".." in (match[3] or "").split("/"):
            raise GrainspeechError(f"{url} is neither a local path nor gs://BUCKET/PATH or s3://BUCKET/PATH.")
        return cls(match[1], match[2], "/".join(part for part in (match[3] or "").split("/") if part not in ("", ".")))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}"

    def __truediv__(self, name: str) -> "RemotePath":
        return RemotePath(self.scheme, self.bucket, f"{self.key}/{name}".lstrip("/"))

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    def _client(self, settings: CloudSettings) -> Client:
        return client_for(self.scheme, self.bucket, settings, os.getpid())

    def _ask(self, method: str, size: int | None, *arguments: Any) -> Any:
        settings = read_settings()
        call = functools.partial(getattr(self._client(settings), method), self.key, *arguments)
        (answer,) = run_all([HttpRequest(str(self), call, size)], settings)
        if isinstance(answer, FileNotFoundError):
            raise FileNotFoundError(answer.errno, answer.strerror, str(self))
        return answer

    def size(self) -> int:
        return self.state().size

    def state(self) -> ObjectState:
        return self._ask("state", 0)

    def create(self, content: bytes) -> None:
        """Writes the object, unless it exists."""
        self._ask("create", None, content)

    def children(self) -> list[BucketObject]:
        return self._ask("list", None)

    def delete(self) -> None:
        self._ask("delete", None)


def request_ranges(ranges: Sequence[tuple[RemotePath, int, int]]) -> Answers:
    """Asks for the bytes from each start to its stop, and does not wait. Each answer is a buffer."""
    settings = read_settings()
    one_of_each = {(path.scheme, path.bucket): path for path, _, _ in ranges}
    clients = {bucket: path._client(settings) for bucket, path in one_of_each.items()}
    requests = []
    for path, start, stop in ranges:
        read = functools.partial(clients[path.scheme, path.bucket].read, path.key, start, stop, path.version)
        requests.append(HttpRequest(path, read, stop - start))
    return Answers(requests, settings)


def read_ranges(
    ranges: Sequence[tuple[RemotePath, int, int]], raise_if_cancelled: Callable[[], None] = lambda: None
) -> list[bytes | OSError]:
    """The bytes from each start to its stop, all requested at once. A missing object gives its error."""
    answers = request_ranges(ranges)
    try:
        return [data if isinstance(data, OSError) else bytes(data) for data in answers.wait(raise_if_cancelled)]
    finally:
        answers.cancel()


def upload(files: Mapping[Path, str], folder: RemotePath) -> None:
    """Each file under its given name."""
    settings = read_settings()
    send = folder._client(settings).upload
    requests = [
        HttpRequest(str(folder / name), functools.partial(send, (folder / name).key, file))
        for file, name in files.items()
    ]
    if any(run_all(requests, settings._replace(requests=_UPLOADS))):
        raise GrainspeechError(f"{folder} cannot be written: there is no such bucket.")
