"""The output folder while a conversion is under way: its lock, and the work done so far."""

import contextlib
import fcntl
import fnmatch
import itertools
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from grainspeech.base.errors import GrainspeechError, StorageError
from grainspeech.formats.entries.paths import is_audio_name, walk_files
from grainspeech.remote.files import RemoteFile
from grainspeech.store.files import locked, replacing, sync
from grainspeech.store.folders import Location
from grainspeech.store.layout import AUDIO, BY_LENGTH_FILE, INDEX_FILE, LENGTHS_FILE, METADATA_FILE, revised
from grainspeech.store.metadata import read_metadata

REPORT_FILE = "skipped.jsonl"
UNREAD_FILE = "unread.json"
_OWN_NAMES = (INDEX_FILE, LENGTHS_FILE, BY_LENGTH_FILE, REPORT_FILE, UNREAD_FILE)
_OWN_PATTERNS = (
    "*-[0-9][0-9][0-9][0-9][0-9]*.array_record",
    "*.spans.npy",
    "*.blocks.npy",
    "*.shards.npy",
    "*.pages.npy",
    "index.[0-9]*.parquet",
    "lengths.[0-9]*.npy",
    "by_length.[0-9]*.npy",
)
_LEFT_BY_A_KILL = (f".{METADATA_FILE}.*", ".index.*parquet.*")


def is_corpus_file(name: str) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in (*_OWN_NAMES, *_OWN_PATTERNS))


def files_of_corpus(folder: Location) -> set[str]:
    """The names of the files of the corpus that is there, apart from its metadata. Empty if none opens."""
    try:
        metadata = read_metadata(folder)
    except StorageError:
        raise
    except GrainspeechError:
        return set()
    shards = (shard.file for stream in metadata.streams.values() for shard in stream.shards)
    return {*metadata.tables, *shards, revised(INDEX_FILE, metadata.streams[AUDIO].revision), REPORT_FILE, UNREAD_FILE}


def read_unread(folder: Location) -> list[dict[str, Any]]:
    """What the conversions into a corpus left unread."""
    path = folder / UNREAD_FILE
    try:
        return json.loads(path.read_bytes() if isinstance(path, Path) else RemoteFile(path).read())
    except FileNotFoundError:
        return []
    except ValueError:
        raise GrainspeechError(f"{path} is damaged. It is only a report, and can be deleted.") from None


class Workspace:
    """An output folder, with the hidden folder in it that holds a conversion's unfinished work."""

    def __init__(self, output: Path) -> None:
        self.output = output.absolute()
        self.root = self.output / ".converting"
        self.tasks = self.root / "tasks"
        # The names of the files that we have put in the folder, or are replacing. No others are ever removed.
        self._journal = self.root / "publishing"

    def _refuse_existing(self, overwrite: bool) -> None:
        if overwrite:
            return
        if (self.output / METADATA_FILE).exists():
            raise GrainspeechError(f"{self.output} already holds a corpus. Pass --overwrite, or name another folder.")
        names = sorted(os.listdir(self.output)) if self.output.is_dir() else []
        if not self._journal.exists() and (taken := next(filter(is_corpus_file, names), None)):
            raise GrainspeechError(
                f"{self.output / taken} would be replaced. Pass --overwrite, or name another folder."
            )
        inside = itertools.islice(walk_files(self.output), 200) if self.output.is_dir() else ()
        if any(is_audio_name(file.name) or file.name == "wav.scp" for file in inside):
            raise GrainspeechError(
                f"{self.output} looks like an input, and the last argument is the folder to write. "
                "If you do mean it, pass --overwrite."
            )

    @contextlib.contextmanager
    def claim(self, overwrite: bool, shared: bool) -> Iterator[None]:
        """Holds the folder alone, or with other `--part` jobs."""
        if self.output.exists() and not self.output.is_dir():
            raise GrainspeechError(f"{self.output} is a file. The last argument names the folder to write.")
        self._refuse_existing(overwrite)
        is_new = not self.output.exists()
        with contextlib.ExitStack() as stack:
            try:
                mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB
                stack.enter_context(locked(self.root / "lock", mode))
            except BlockingIOError:
                raise GrainspeechError(f"Another conversion is writing to {self.output}. Wait for it to end.") from None
            self.tasks.mkdir(exist_ok=True)
            if not shared:
                self._remove_partial_work()
            try:
                self._refuse_existing(overwrite)
                yield
            except BaseException:
                if not shared:
                    self._tidy(is_new)
                raise

    @contextlib.contextmanager
    def claim_to_edit(self) -> Iterator[None]:
        """Holds the folder of a finished corpus against conversions and other edits."""
        try:
            with self.claim(overwrite=True, shared=False):
                try:
                    yield
                finally:
                    self.remove_replaced_files()
                self._tidy(is_new=False)
        except OSError as error:
            raise GrainspeechError(f"{self.output} cannot be changed: {error}.") from None

    def _own_files(self) -> set[str]:
        noted = self._journal.read_text().split() if self._journal.exists() else []
        return {*noted, *files_of_corpus(self.output)}

    def expect(self, names: Iterable[str], overwrite: bool = False) -> None:
        """Notes that these files are about to be put in the folder, and may replace the corpus's present ones."""
        own = self._own_files()
        names = list(names)
        for name in names:
            if not overwrite and name not in own and (self.output / name).exists():
                raise GrainspeechError(
                    f"{self.output / name} is no part of the corpus, and would be replaced. Move it."
                )
        with replacing(self._journal) as temporary:
            temporary.write_text("\n".join(sorted({*own, *names})))
        sync(self.root)

    def remove_replaced_files(self) -> None:
        """Those of our files that the corpus no longer has: what an edit replaced, and what a killed one left."""
        if kept := files_of_corpus(self.output):
            for name in self._own_files() - kept:
                (self.output / Path(name).name).unlink(missing_ok=True)
            self._journal.unlink(missing_ok=True)

    def _remove_partial_work(self) -> None:
        for folder in [*self.root.glob("plan-*"), *self.tasks.glob("partial-*")]:
            shutil.rmtree(folder, ignore_errors=True)
        for path in [path for pattern in _LEFT_BY_A_KILL for path in self.output.glob(pattern)]:
            path.unlink()

    def _tidy(self, is_new: bool) -> None:
        self._remove_partial_work()
        with contextlib.suppress(OSError):
            if not any(self.tasks.iterdir()) and not self._journal.exists():
                self.remove()
                if is_new:
                    self.output.rmdir()

    def remove(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)
