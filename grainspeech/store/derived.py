"""Arrays that are worked out from a corpus once, and memory-mapped from the cache by later runs.

An entry is checked each time that it is opened, and made again if it has changed. A large file that still has its size
and time of writing is not read for that, which would double the time to the first batch.
"""

import contextlib
import fcntl
import io
import json
import os
import shutil
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from grainspeech.remote.cache import default_cache
from grainspeech.remote.settings import read_number
from grainspeech.store.files import file_checksum, locked, sync
from grainspeech.store.layout import Table
from grainspeech.store.mapping import MappedFile
from grainspeech.store.tables import WHOLE_BYTES

CODE_VERSION = 5  # raise it whenever what is cached under a name, or its layout, changes
_CHECKSUMS = "checksums.json"  # written last. Its time is that of the entry's last use


def cached_arrays(write: Callable[..., None], dtypes: Sequence[Any], name: str | None) -> list[Table]:
    """`write` is given a binary file for each array. `name` must cover all that they depend on; None keeps nothing."""
    if name is not None:
        folder = default_cache() / "columns" / f"{name}-v{CODE_VERSION}"
        try:
            return _open(folder, dtypes) or _make(folder, write, dtypes)
        except OSError as error:
            warnings.warn(f"Nothing is cached, since {folder} cannot be written ({error.strerror}).", stacklevel=1)
    files = [io.BytesIO() for _ in dtypes]
    write(*files)
    return [np.frombuffer(file.getvalue(), dtype) for file, dtype in zip(files, dtypes, strict=True)]


def _paths(folder: Path, dtypes: Sequence[Any]) -> list[Path]:
    return [folder / f"{number}.bin" for number in range(len(dtypes))]


def _map(folder: Path, dtypes: Sequence[Any]) -> list[Table]:
    return [MappedFile(path).bytes.view(dtype) for path, dtype in zip(_paths(folder, dtypes), dtypes, strict=True)]


def _stamp(path: Path) -> list[int]:
    return [(status := path.stat()).st_size, status.st_mtime_ns]


def _is_unchanged(path: Path, checksum: str, stamp: list[int]) -> bool:
    return (stamp[0] > WHOLE_BYTES and _stamp(path) == stamp) or file_checksum(path) == checksum


def _mark_used(folder: Path) -> None:
    """The kernel's own stamps move in steps of milliseconds, which would tie. Only a file's owner may give one."""
    os.utime(folder / _CHECKSUMS)
    with contextlib.suppress(PermissionError):
        os.utime(folder / _CHECKSUMS, ns=(time.time_ns(),) * 2)


def _open(folder: Path, dtypes: Sequence[Any]) -> list[Table] | None:
    with contextlib.suppress(OSError, ValueError, TypeError):
        recorded = zip(_paths(folder, dtypes), json.loads((folder / _CHECKSUMS).read_bytes()), strict=True)
        if all(_is_unchanged(path, *record) for path, record in recorded):
            with contextlib.suppress(OSError):  # a cache may be read-only
                _mark_used(folder)
            return _map(folder, dtypes)
    return None


@contextlib.contextmanager
def _claimed(folder: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    lock = folder.with_name(f"{folder.name}.lock")
    with locked(lock, mode):
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)


def _make(folder: Path, write: Callable[..., None], dtypes: Sequence[Any]) -> list[Table]:
    with _claimed(folder):  # the other ranks of this machine wait for the first
        if arrays := _open(folder, dtypes):
            return arrays
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            with contextlib.ExitStack() as stack:
                write(*(stack.enter_context(open(path, "wb")) for path in _paths(folder, dtypes)))
            records = []
            for path in _paths(folder, dtypes):
                if path.stat().st_size > WHOLE_BYTES:
                    sync(path)  # or a power cut could leave zeros under that stamp
                records.append((file_checksum(path), _stamp(path)))
            (folder / _CHECKSUMS).write_text(json.dumps(records))
            _mark_used(folder)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        _prune(folder.parent)
        return _map(folder, dtypes)


def _prune(cache: Path) -> None:
    """Removes what a killed process left, and the least recently used entries beyond the limit, unless in use."""
    last_used, sizes = {}, {}
    for folder in {path.with_name(path.name.removesuffix(".lock")) for path in cache.iterdir()}:
        try:
            last_used[folder] = (folder / _CHECKSUMS).stat().st_mtime
            sizes[folder] = sum(path.stat().st_size for path in folder.iterdir())
        except OSError:
            _remove(folder, only_if_unfinished=True)
    excess = sum(sizes.values()) - read_number("COLUMN_CACHE_GB", 20, 0) * 1e9
    for folder in sorted(sizes, key=last_used.__getitem__):
        if excess > 0:
            _remove(folder, only_if_unfinished=False)
            excess -= sizes[folder]


def _remove(folder: Path, only_if_unfinished: bool) -> None:
    with contextlib.suppress(BlockingIOError), _claimed(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
        if not (only_if_unfinished and (folder / _CHECKSUMS).exists()):
            shutil.rmtree(folder, ignore_errors=True)
