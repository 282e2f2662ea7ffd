"""Clients for one bucket. Each call is one attempt.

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
from typing import Any, NamedTuple, Protocol

from grainspeech.errors import GrainspeechError, StorageError, import_extra
from grainspeech.remote.settings import Settings

_PART_BYTES = 16 << 20
_PLUGIN_SETTINGS = (
    *("READ_CACHE_BLOCK_SIZE_MB", "READ_CACHE_MAX_SIZE_MB", "READ_CACHE_MAX_STALENESS"),
    *("STAT_CACHE_MAX_AGE", "STAT_CACHE_MAX_ENTRIES", "APPEND_MODE"),
)


class Listed(NamedTuple):
    key: str
    size: int | None  # None for a folder
    modified: float = 0.0


class Backend(Protocol):
    def read(self, key: str, start: int, stop: int) -> bytes:
        """Fewer bytes if the object ends before `stop`."""

    def size(self, key: str) -> int: ...

    def list(self, folder: str) -> list[Listed]:
        """One level."""

    def upload(self, key: str, file: Path) -> None:
        """The object appears whole or not at all."""

    def delete(self, key: str) -> None: ...


def _missing() -> OSError:
    return FileNotFoundError(errno.ENOENT, "there is no such object")


class Obstore:
    def __init__(self, scheme: str, bucket: str, settings: Settings) -> None:
        self._obstore = import_extra("obstore", "cloud", f"{scheme}://")
        self._title = f"{scheme}://{bucket}"
        endpoint = settings.gs_endpoint if scheme == "gs" else settings.s3_endpoint
        client = {
            "timeout": datetime.timedelta(seconds=settings.timeout),
            "allow_http": bool(endpoint and endpoint.startswith("http:")),
        }
        options: dict[str, Any] = {"client_options": client, "retry_config": {"max_retries": 0}}
        if endpoint:
            options["base_url" if scheme == "gs" else "endpoint"] = endpoint
        if settings.anonymous or (scheme == "gs" and os.environ.get("STORAGE_EMULATOR_HOST")):
            options["skip_signature"] = True
            if scheme == "gs":  # or a write would still ask the metadata server for a token
                options["credential_provider"] = lambda: {"token": "anonymous", "expires_at": None}
        try:
            self._store = (self._obstore.store.GCSStore if scheme == "gs" else self._obstore.store.S3Store)(
                bucket, **options
            )
        except self._obstore.exceptions.BaseError as error:
            raise GrainspeechError(f"{scheme}://{bucket} cannot be opened: {_summary(error)}.") from None

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        kinds = self._obstore.exceptions
        try:
            yield
        except (FileNotFoundError, kinds.NotFoundError):
            raise _missing() from None
        except (kinds.InvalidPathError, ValueError) as error:
            raise StorageError(
                f"A name in {self._title} cannot be used; rename or remove it: {_summary(error)}"
            ) from None
        except kinds.BaseError as error:
            status = re.search(r"status code: (\d+)", str(error))
            code = int(status[1]) if status else 500
            if code == 404:
                raise _missing() from None
            if code == 416:
                raise EOFError from None
            is_final = isinstance(error, kinds.PermissionDeniedError | kinds.UnauthenticatedError) or (
                code < 500 and code not in (408, 429)
            )
            raise (PermissionError if is_final else ConnectionError)(_summary(error)) from None

    def read(self, key: str, start: int, stop: int) -> bytes:
        with contextlib.suppress(EOFError), self._translated():
            return bytes(self._store.get_range(key, start=start, end=stop))
        return b""

    def size(self, key: str) -> int:
        with self._translated():
            return self._store.head(key)["size"]

    def list(self, folder: str) -> list[Listed]:
        with self._translated():
            found = self._store.list_with_delimiter(folder or None)
        files = [Listed(item["path"], item["size"], item["last_modified"].timestamp()) for item in found["objects"]]
        return files + [Listed(prefix, None) for prefix in found["common_prefixes"]]

    def upload(self, key: str, file: Path) -> None:
        with self._translated():
            self._store.put(key, file, chunk_size=_PART_BYTES, max_concurrency=2)

    def delete(self, key: str) -> None:
        with self._translated():
            self._store.delete(key)


def _summary(error: Exception) -> str:
    return " ".join(str(error).partition("Debug source")[0].split())[:300]


@functools.cache
def _tensorflow() -> Any:
    """With the plugin in place of its built-in client, which it must be told before it is imported."""
    purpose = "GRAINSPEECH_GS_BACKEND=tensorflow"
    os.environ.setdefault("TF_USE_MODULAR_FILESYSTEM", "1")
    tensorflow = import_extra("tensorflow", "tensorflow", purpose)
    try:
        import_extra(
            "tensorflow_io_gcs_filesystem", "tensorflow", f"{purpose}, with TensorFlow {tensorflow.__version__},"
        )
    except tensorflow.errors.AlreadyExistsError:
        raise GrainspeechError(f"{purpose} needs TF_USE_MODULAR_FILESYSTEM=1 before TensorFlow is imported.") from None
    return tensorflow


class TensorFlow:
    """`tf.io.gfile` with the plugin tensorflow-io-gcs-filesystem."""

    def __init__(self, bucket: str, settings: Settings) -> None:
        if settings.gs_endpoint:  # the plugin's only setting for it, which also makes it anonymous
            os.environ["CLOUD_STORAGE_TESTBENCH_ENDPOINT"] = settings.gs_endpoint
            os.environ.setdefault(
                "GOOGLE_CLOUD_CPP_STORAGE_REST_CONFIG", "disable-xml"
            )  # at a path that emulators lack
        for name in _PLUGIN_SETTINGS:  # it crashes if one is not set, and its read cache would fetch 64 MB at a time
            os.environ.setdefault(f"GCS_{name}", "0")
        tensorflow = _tensorflow()
        self._files, self._errors, self._root = tensorflow.io.gfile, tensorflow.errors, f"gs://{bucket}/"

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except self._errors.NotFoundError:
            raise _missing() from None
        except (self._errors.PermissionDeniedError, self._errors.UnauthenticatedError) as error:
            raise PermissionError(_summary(error)) from None
        except self._errors.OpError as error:
            raise ConnectionError(_summary(error)) from None

    def read(self, key: str, start: int, stop: int) -> bytes:
        with (
            self._translated(),
            contextlib.suppress(self._errors.OutOfRangeError),
            self._files.GFile(self._root + key, "rb") as file,
        ):
            file.seek(start)
            return file.read(stop - start)
        return b""

    def size(self, key: str) -> int:
        with self._translated():
            return self._files.stat(self._root + key).length

    def list(self, folder: str) -> list[Listed]:
        with self._translated():
            keys = [f"{folder}/{name}".strip("/") for name in self._files.listdir(self._root + folder)]
            stats = [self._files.stat(self._root + key) for key in keys]
        return [
            Listed(key, None if own.is_directory else own.length, own.mtime_nsec / 1e9)
            for key, own in zip(keys, stats, strict=True)
        ]

    def upload(self, key: str, file: Path) -> None:
        with self._translated():
            self._files.copy(str(file), self._root + key, overwrite=True)

    def delete(self, key: str) -> None:
        with self._translated():
            self._files.remove(self._root + key)


@functools.lru_cache(64)
def backend_for(scheme: str, bucket: str, settings: Settings, process: int) -> Backend:
    """A client's connections do not survive a fork, so each `process` has its own."""
    if scheme == "gs" and settings.gs_backend == "tensorflow":
        return TensorFlow(bucket, settings)
    return Obstore(scheme, bucket, settings)
