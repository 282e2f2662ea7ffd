"""Conversion into a bucket. Shards go up as they are made and leave the disk; the metadata goes last."""

import contextlib
import itertools
import os
from collections import Counter
from pathlib import Path

import numpy as np
import xxhash

from grainspeech.base.errors import GrainspeechError, StorageError
from grainspeech.conversion.task import SENT, Task
from grainspeech.conversion.workspace import Workspace, files_of_corpus, is_corpus_file
from grainspeech.remote.cache import default_cache
from grainspeech.remote.paths import RemotePath, upload
from grainspeech.store import layout
from grainspeech.store.folders import Location
from grainspeech.store.layout import METADATA_FILE
from grainspeech.store.metadata import Metadata, read_metadata, write_metadata

_UPLOADING = ".uploading"  # marks stray corpus files as ours to replace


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


class Upload:
    """The transfer of one conversion's files to a bucket.

    Making one writes to the bucket, so credentials that cannot are refused before any work.
    """

    def __init__(self, output: RemotePath, workspace: Workspace) -> None:
        self._output, self._workspace = output, workspace
        marker = workspace.root / _UPLOADING
        marker.write_text("grainspeech is writing a corpus here.\n")
        upload({marker: _UPLOADING}, output)
        self.revision = _free_revision(output)
        self._sizes = _sizes(output)
        self._counts = Counter[str]()
        self._receipts = {receipt.read_text(): receipt for receipt in workspace.tasks.glob(f"*/*{SENT}")}
        # Only these are ever removed: the corpus that is being replaced, and what an interrupted run has sent.
        self._replaced = files_of_corpus(output) | self._receipts.keys()

    def send(self, task: Task) -> bool:
        """Tasks come in order, since that numbers the shards. False if an earlier run sent this one's under other
        names, or they are gone; it is then to be run again."""
        result = task.result()
        names = {}
        for stream in result.checksums:
            if len(np.load(task.folder / layout.blocks_file(stream), mmap_mode="r")):
                names[stream] = layout.shard_file(stream, self._counts[stream], self.revision)
        files = {task.shard(stream): name for stream, name in names.items() if task.shard(stream).exists()}
        for stream, name in names.items():
            is_sent = self._receipts.get(name) == task.receipt(stream) and self._sizes.get(name) == result.sizes[stream]
            if task.shard(stream) not in files and not is_sent:
                task.receipt(stream).unlink(missing_ok=True)
                return False
        for name in files.values() & self._receipts.keys():  # what it vouches for is about to be replaced
            self._receipts.pop(name).unlink(missing_ok=True)
        upload(files, self._output)
        for stream, name in names.items():
            task.receipt(stream).write_text(name)
            task.shard(stream).unlink(missing_ok=True)
        self._counts.update(list(names))
        return True

    def finish(self, files: dict[Path, str], metadata: Metadata) -> None:
        """`files` are all of the corpus's. Its shards are already there."""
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
