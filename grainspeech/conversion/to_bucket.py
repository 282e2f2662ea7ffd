"""Conversion into a bucket. Shards go up as they are made and leave the disk; the metadata goes last."""

import contextlib
import fcntl
import itertools
import os
import secrets
import socket
from pathlib import Path

import numpy as np
import xxhash

from grainspeech.base.errors import GrainspeechError, StorageError
from grainspeech.conversion.task import SENT, Task
from grainspeech.conversion.workspace import Workspace, files_of_corpus, is_corpus_file
from grainspeech.remote.cache import default_cache
from grainspeech.remote.files import RemoteFile
from grainspeech.remote.paths import RemotePath, upload
from grainspeech.store import layout
from grainspeech.store.files import locked, replacing
from grainspeech.store.folders import Location
from grainspeech.store.layout import METADATA_FILE
from grainspeech.store.metadata import Metadata, read_metadata, write_metadata

_UPLOADING = ".uploading"  # names the one writer of a folder, and marks stray corpus files as its own to replace
_UNSIGNED_MARK = b"grainspeech is writing a corpus here.\n"  # of releases up to 0.2.0


def scratch_for(output: Location, purpose: str) -> Path:
    """The same for every run with this output, so that interrupted work is recognised."""
    name = os.path.abspath(output) if isinstance(output, Path) else str(output)
    return default_cache().absolute() / purpose / xxhash.xxh3_64_hexdigest(os.fsencode(name))


def workspace_for(output: Location) -> Workspace:
    return Workspace(output if isinstance(output, Path) else scratch_for(output, "outgoing"))


def _sizes(folder: RemotePath) -> dict[str, int]:
    try:
        return {child.key.rpartition("/")[2]: child.size for child in folder.children() if child.size is not None}
    except FileNotFoundError:
        return {}


def refuse_existing(output: RemotePath) -> None:
    names = _sizes(output)
    if METADATA_FILE in names:
        raise GrainspeechError(f"{output} already holds a corpus. Pass --overwrite, or name another folder.")
    if _UPLOADING not in names and (taken := next(filter(is_corpus_file, names), None)):
        raise GrainspeechError(f"{output / taken} would be replaced. Pass --overwrite, or name another folder.")


def _free_revision(output: RemotePath) -> int:
    """One that gives no file the name of a file of the corpus that is there, which so stays whole."""
    try:
        taken = {stream.revision for stream in read_metadata(output).streams.values()}
    except StorageError:
        raise
    except GrainspeechError:
        return 0
    return next(number for number in itertools.count() if number not in taken)


def _own_mark() -> bytes:
    """The same for all conversions that share this cache, where a lock keeps them apart."""
    path = default_cache() / "outgoing" / "writer"
    with locked(path.with_suffix(".lock"), fcntl.LOCK_EX):
        if not path.exists():
            with replacing(path) as temporary:
                temporary.write_text(f"{socket.gethostname()} {secrets.token_hex(16)}\n")
        return path.read_bytes()


def _read_mark(output: RemotePath) -> bytes | None:
    try:
        return RemoteFile(output / _UPLOADING).read()
    except FileNotFoundError:
        return None


def _claim(output: RemotePath) -> None:
    """Makes this the folder's only writer. Of two that try at once, the bucket lets one succeed."""
    mark = _read_mark(output)
    if mark == _UNSIGNED_MARK:
        (output / _UPLOADING).delete()
    if mark in (None, _UNSIGNED_MARK):
        try:
            (output / _UPLOADING).create(_own_mark())
        except FileNotFoundError:
            raise GrainspeechError(f"{output} cannot be written: there is no such bucket.") from None
    _require_claim(output)


def _require_claim(output: RemotePath) -> None:
    mark = _read_mark(output)
    if mark is None:
        raise GrainspeechError(f"{output / _UPLOADING} was removed during this conversion. Run it again.")
    if mark != _own_mark():
        machine = mark.decode(errors="replace").partition(" ")[0]
        raise GrainspeechError(
            f"Another conversion, begun on {machine!r}, is writing to {output}. Wait for it to end, or continue it "
            f"there. If it is gone for good, delete {output / _UPLOADING} and pass --overwrite."
        )


class Upload:
    """The transfer of one conversion's files to a bucket.

    Making one writes to the bucket, so credentials that cannot, and a second writer, are refused before any work.
    """

    def __init__(self, output: RemotePath, workspace: Workspace, overwrite: bool) -> None:
        self._output, self._workspace = output, workspace
        _claim(output)
        if not overwrite and METADATA_FILE in _sizes(output):  # another writer has just finished
            (output / _UPLOADING).delete()
            refuse_existing(output)
        self.revision = _free_revision(output)
        self._sizes = _sizes(output)
        self._receipts = {receipt.read_text(): receipt for receipt in workspace.tasks.glob(f"*/*{SENT}")}
        # Only these are ever removed: the corpus that is being replaced, and what an interrupted run has sent.
        self._replaced = files_of_corpus(output) | self._receipts.keys()

    def send(self, task: Task, number: int) -> bool:
        """Uploads a task's shards, under its number in the plan, so that any job can do so in any order.

        False if an earlier run sent them under other names, or they are gone. The task is then to be run again.
        """
        result = task.result()
        names = {}
        for stream in result.checksums:
            if len(np.load(task.folder / layout.blocks_file(stream), mmap_mode="r")):
                names[stream] = layout.shard_file(stream, number, self.revision)
        files = {task.shard(stream): name for stream, name in names.items() if task.shard(stream).exists()}
        for stream, name in names.items():
            is_sent = self._receipts.get(name) == task.receipt(stream) and self._sizes.get(name) == result.sizes[stream]
            if task.shard(stream) not in files and not is_sent:
                task.receipt(stream).unlink(missing_ok=True)
                return False
        for name in files.values() & self._receipts.keys():  # what it vouches for is about to be replaced
            self._receipts.pop(name).unlink(missing_ok=True)
        if files:
            _require_claim(self._output)
            upload(files, self._output)
        for stream, name in names.items():
            with replacing(task.receipt(stream)) as temporary:  # another job may be listing the receipts
                temporary.write_text(name)
            task.shard(stream).unlink(missing_ok=True)
        return True

    def finish(self, files: dict[Path, str], metadata: Metadata) -> None:
        """`files` are all of the corpus's. Its shards are already there."""
        _require_claim(self._output)
        upload({path: name for path, name in files.items() if not name.endswith(".array_record")}, self._output)
        write_metadata(self._workspace.root, metadata)
        upload({self._workspace.root / METADATA_FILE: METADATA_FILE}, self._output)
        kept = set(files.values())
        for name in [*sorted((self._replaced & _sizes(self._output).keys()) - kept), _UPLOADING]:
            with contextlib.suppress(FileNotFoundError):
                (self._output / name).delete()
        self._workspace.remove()
        with contextlib.suppress(OSError):
            self._workspace.output.rmdir()
