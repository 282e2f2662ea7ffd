"""The client for one bucket. A read is one attempt; obstore itself retries the parts of an upload and the pages of a
listing.

A missing object raises `FileNotFoundError` and a refusal `PermissionError`. Any other `OSError` is worth a retry.
"""

import contextlib
import datetime
import errno
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from grainspeech.base.errors import GrainspeechError, ReplacedError, StorageError, import_extra
from grainspeech.remote.credentials import amazon_options, google_options
from grainspeech.remote.settings import CloudSettings

_PART_BYTES = 16 << 20
_WRONG_REGION = re.compile("PermanentRedirect|AuthorizationHeaderMalformed")
_CREDENTIALS = re.compile("token request|computeMetadata/v1|/latest/(api/token|meta-data)")
_PASSING = re.compile("RequestTimeout|ExpiredToken|TokenRefreshRequired")  # refusals that a retry can mend
_USERS: set[int] = set()  # processes that made a client


class BucketObject(NamedTuple):
    key: str
    size: int | None  # None for a folder
    modified: float = 0.0


class ObjectState(NamedTuple):
    """An object's size, and the ETag that changes whenever its content does."""

    size: int
    version: str | None


def _missing() -> OSError:
    return FileNotFoundError(errno.ENOENT, "there is no such object")


class Client:
    def __init__(self, scheme: str, bucket: str, settings: CloudSettings) -> None:
        self._obstore = import_extra("obstore", "cloud", f"{scheme}://")
        self._title = f"{scheme}://{bucket}"
        endpoint = settings.gs_endpoint if scheme == "gs" else settings.s3_endpoint
        client = {
            "timeout": datetime.timedelta(seconds=settings.timeout),
            "allow_http": bool(endpoint and endpoint.startswith("http:")),
        }
        options: dict[str, Any] = {"client_options": client}
        if endpoint:
            options["base_url" if scheme == "gs" else "endpoint"] = endpoint
        if settings.anonymous or (scheme == "gs" and os.environ.get("STORAGE_EMULATOR_HOST")):
            options["skip_signature"] = True
            if scheme == "gs":  # or a write would still ask the metadata server for a token
                options["credential_provider"] = lambda: {"token": "anonymous", "expires_at": None}
        else:
            options |= google_options() if scheme == "gs" else amazon_options()
        patient = {
            "max_retries": 1000,
            "retry_timeout": datetime.timedelta(seconds=settings.retry_seconds),
            "backoff": {
                "init_backoff": datetime.timedelta(seconds=0.02),
                "max_backoff": datetime.timedelta(seconds=5),
                "base": 2,
            },
        }
        store = self._obstore.store.GCSStore if scheme == "gs" else self._obstore.store.S3Store
        try:
            self._store = store(bucket, retry_config={"max_retries": 0}, **options)
            self._retrying_store = store(bucket, retry_config=patient, **options)
        except self._obstore.exceptions.BaseError as error:
            raise GrainspeechError(f"{scheme}://{bucket} cannot be opened: {_summary(error)}.") from None

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        errors = self._obstore.exceptions
        try:
            yield
        except (FileNotFoundError, errors.NotFoundError) as error:
            raise (PermissionError(_summary(error)) if _CREDENTIALS.search(str(error)) else _missing()) from None
        except (errors.InvalidPathError, ValueError) as error:
            raise StorageError(
                f"A name in {self._title} cannot be used; rename or remove it: {_summary(error)}"
            ) from None
        except errors.BaseError as error:
            status = re.search(r"status code: (\d+)", str(error))
            code = int(status[1]) if status else 500
            if (code in (301, 400) and _WRONG_REGION.search(str(error))) or "redirect without LOCATION" in str(error):
                raise StorageError(f"{self._title} is in another region. Set AWS_REGION to the bucket's own.") from None
            if code == 404 and not _CREDENTIALS.search(str(error)):
                raise _missing() from None
            if code == 416:
                raise EOFError from None
            is_final = isinstance(error, errors.PermissionDeniedError | errors.UnauthenticatedError) or (
                code < 500 and code not in (408, 429) and not _PASSING.search(str(error))
            )
            raise (PermissionError if is_final else ConnectionError)(_summary(error)) from None

    async def read(self, key: str, start: int, stop: int, version: str | None = None) -> Any:
        """A buffer, which has fewer bytes if the object ends before `stop`. With a `version`, no other is read."""
        with contextlib.suppress(EOFError), self._translated():
            if version is None:
                return await self._obstore.get_range_async(self._store, key, start=start, end=stop)
            with contextlib.suppress(self._obstore.exceptions.PreconditionError):
                answer = await self._store.get_async(key, options={"range": (start, stop), "if_match": version})
                if answer.meta["e_tag"] in (version, None):  # not every server heeds the condition
                    return await answer.bytes_async()
            raise ReplacedError(
                f"{self._title}/{key} was replaced after it was opened. Open the corpus again with gs.Corpus, and "
                "make a new Loader. While a run uses a corpus, write the next one to another folder."
            )
        return b""

    async def state(self, key: str) -> ObjectState:
        try:
            with self._translated():
                meta = await self._store.head_async(key)
        except PermissionError:  # the answer to a HEAD has no body, which would say if the refusal is a passing one
            with self._translated():
                meta = (await self._store.get_async(key)).meta
        return ObjectState(meta["size"], meta["e_tag"])

    async def list(self, folder: str) -> list[BucketObject]:
        """One level."""
        with self._translated():
            listing = await self._retrying_store.list_with_delimiter_async(folder or None)
        files = [
            BucketObject(item["path"], item["size"], item["last_modified"].timestamp()) for item in listing["objects"]
        ]
        return files + [BucketObject(prefix, None) for prefix in listing["common_prefixes"]]

    async def upload(self, key: str, file: Path) -> None:
        """The object appears whole or not at all."""
        with self._translated():
            await self._retrying_store.put_async(key, file, chunk_size=_PART_BYTES, max_concurrency=2)

    async def create(self, key: str, content: bytes) -> None:
        """Writes an object unless there is one. The bucket decides, so of two writers only one succeeds."""
        errors = self._obstore.exceptions
        with self._translated(), contextlib.suppress(errors.AlreadyExistsError, errors.PreconditionError):
            await self._store.put_async(key, content, mode="create")

    async def delete(self, key: str) -> None:
        with self._translated():
            await self._store.delete_async(key)


def _summary(error: Exception) -> str:
    return " ".join(str(error).partition("Debug source")[0].split())[:300]


@functools.lru_cache(64)
def client_for(scheme: str, bucket: str, settings: CloudSettings, process: int) -> Client:
    """obstore's threads do not survive a fork, and a request in the child would never end."""
    if _USERS - {process}:
        raise StorageError(
            f"{scheme}://{bucket} cannot be read in a process that was forked after a bucket was used. Give the "
            'DataLoader multiprocessing_context="spawn", or use TorchLoader, which needs no workers.'
        )
    _USERS.add(process)
    return Client(scheme, bucket, settings)
