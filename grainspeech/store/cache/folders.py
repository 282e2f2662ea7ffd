"""Where the cache is: a folder of this machine, whose size is bounded, and perhaps one that all hosts share."""

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from grainspeech.remote.cache import default_cache
from grainspeech.remote.settings import read_number
from grainspeech.store.files import locked
from grainspeech.store.folders import Location, locate

ENTRY_FILE = "entry.json"  # written last. Its time is that of the entry's last use


def local_entries() -> Path:
    return default_cache() / "columns"


def shared_entries() -> Location | None:
    """The folder or bucket that `GRAINSPEECH_CACHE` names. Nothing is ever removed from it."""
    named = os.environ.get("GRAINSPEECH_CACHE")
    if not named:
        return None
    folder = locate(named)
    return folder.absolute() if isinstance(folder, Path) else folder


def mark_used(folder: Path) -> None:
    """Gives an entry the present time. The kernel's own stamps move in steps of milliseconds, which would tie."""
    with contextlib.suppress(OSError):  # a cache may be read-only, and only a file's owner may give it a time
        os.utime(folder / ENTRY_FILE)
        os.utime(folder / ENTRY_FILE, ns=(time.time_ns(),) * 2)


@contextlib.contextmanager
def claimed(folder: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Holds an entry against other processes and threads."""
    lock = folder.with_name(f"{folder.name}.lock")
    with locked(lock, mode):
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)


@contextlib.contextmanager
def mirror_file(checksum: str) -> Iterator[Path]:
    """Holds the place of this machine's copy of a bucket's table. The file may not be there yet."""
    entries = local_entries()
    with contextlib.suppress(OSError):
        entries.mkdir(parents=True, exist_ok=True)
    if not os.access(entries, os.W_OK):  # as in a container whose home is read-only
        entries = Path(tempfile.gettempdir(), f"grainspeech-{os.getuid()}")
    folder = entries / f"table-{int(checksum, 16):016x}"
    with claimed(folder):
        is_new = not folder.exists()
        folder.mkdir(exist_ok=True)
        (folder / ENTRY_FILE).touch()
        yield folder / "table.npy"
        if is_new:
            prune(entries)


def prune(entries: Path) -> None:
    """Removes what a killed process left, and the least recently used entries beyond the limit, unless in use."""
    last_used = {}
    sizes = {}
    for folder in {path.with_name(path.name.removesuffix(".lock")) for path in entries.iterdir()}:
        try:
            last_used[folder] = (folder / ENTRY_FILE).stat().st_mtime
            sizes[folder] = sum(map(_bytes_on_disk, folder.iterdir()))
        except OSError:
            _remove(folder, only_if_unfinished=True)
    excess = sum(sizes.values()) - read_number("COLUMN_CACHE_GB", 20, 0) * 1e9
    for folder in sorted(sizes, key=last_used.__getitem__):
        if excess > 0:
            _remove(folder, only_if_unfinished=False)
            excess -= sizes[folder]


def _bytes_on_disk(path: Path) -> int:
    status = path.stat()
    return min(status.st_size, status.st_blocks * 512)  # a mirror has holes


def _remove(folder: Path, only_if_unfinished: bool) -> None:
    with contextlib.suppress(BlockingIOError), claimed(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
        if not (only_if_unfinished and (folder / ENTRY_FILE).exists()):
            shutil.rmtree(folder, ignore_errors=True)
