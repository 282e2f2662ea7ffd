"""`cached`: the result of a pass over a corpus, from the cache if any run on any host has made it.

An entry is a folder of `.npy` tables, which are checked and read by the row as a corpus's are. So opening one costs the
same at any size, from a disk or a bucket. A damaged one is made again.
"""

import contextlib
import fcntl
import json
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pydantic

from grainspeech.base import frozen
from grainspeech.base.errors import DamageError, StorageError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.base.passes import running_pass, warn
from grainspeech.remote.files import RemoteFile
from grainspeech.remote.paths import RemotePath, upload
from grainspeech.store.cache.folders import ENTRY_FILE, claimed, local_entries, mark_used, prune, shared_entries
from grainspeech.store.cache.parts import FILLING, remove_parts
from grainspeech.store.cache.writer import Writer
from grainspeech.store.files import replacing
from grainspeech.store.folders import Location
from grainspeech.store.layout import Table
from grainspeech.store.shards import FileName
from grainspeech.store.tables import LocalTable, TableInfo, describe_tables, open_table, take_runs

CODE_VERSION = 6  # raise it whenever what is cached under a key, or its layout, changes
Make = Callable[[Writer], Any]


class Entry(NamedTuple):
    """The result of a pass.

    Attributes:
      tables: By name. Each gives rows by a slice or by an array of indices, but need not be a numpy array.
      facts: Whatever else the pass found, as JSON.
    """

    tables: dict[str, Any]
    facts: Any


class _Contents(pydantic.BaseModel):
    """What `entry.json` holds."""

    names: list[FileName]
    files: dict[FileName, TableInfo]
    facts: Any
    warnings: list[str]


def cached(title: str, key: str | None, make: Make) -> Entry:
    """The result of a pass, which is done now unless the cache has it. The pass's warnings are given either way.

    Args:
      title: What it makes, in a few plain words, for the progress bar and the entry's name.
      key: Must cover all that the result depends on. With None, nothing is kept.
      make: Adds tables to a writer, and returns the facts.
    """
    found = None if key is None else _find_or_make(title, _name_of(title, key), make)
    entry, given = found or _make_in_memory(title, make)
    for message in given:
        warn(message)
    return entry


def is_cached(title: str, key: str) -> bool:
    return _find(_name_of(title, key)) is not None


Found = tuple[Entry, list[str]]  # with its warnings


def _name_of(title: str, key: str) -> str:
    return f"{title.replace(' ', '-')}-{hash_texts(key, frozen.RELEASE, str(CODE_VERSION))}"


def _make_in_memory(title: str, make: Make) -> Found:
    writer = Writer(None)
    with running_pass(f"Making {title}") as given:
        facts = make(writer)
    return Entry(writer.arrays(), json.loads(json.dumps(facts))), given


def _find(name: str) -> Found | None:
    """This machine's own entry comes first, unless the cache is being filled for the others."""
    shared = shared_entries()
    if shared is None:
        return _open(local_entries() / name)
    own = None if FILLING.get() else _open(local_entries() / name)
    return own or _open(shared / name)


def _find_or_make(title: str, name: str, make: Make) -> Found | None:
    """None if it can be kept nowhere."""
    if found := _find(name):
        return found
    shared = shared_entries()
    for entries in [shared, local_entries()] if isinstance(shared, Path) else [local_entries()]:
        try:
            return _make(title, entries / name, make, shared or local_entries().with_name("filling"))
        except OSError as error:
            cause = f"{entries} cannot be written ({error.strerror})"
            if FILLING.get():
                raise StorageError(f"The cache cannot be filled, since {cause}.") from None
            warn(f"Nothing is cached there, since {cause}.")
    return None


def _make(title: str, folder: Path, make: Make, home: Location) -> Found:
    """Makes an entry in a folder on a disk. `home` is where other processes look for it, and for its parts."""
    filling = FILLING.get()
    is_alone = not (filling and filling.share)
    parts_folder = home / "parts" / folder.name
    with claimed(folder, fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH):  # the other ranks wait for the first
        if found := _find(folder.name):
            return found
        if is_alone:
            for left_over in folder.glob("partial-*"):
                shutil.rmtree(left_over, ignore_errors=True)
        contents = _write(title, folder, make, parts_folder)
        if isinstance(home, RemotePath):
            _share(folder, contents, home / folder.name)
        if filling:
            remove_parts(parts_folder)
        if folder.parent == local_entries():
            prune(folder.parent)
        return _entry_of(folder, contents)


def _write(title: str, folder: Path, make: Make, parts_folder: Location) -> _Contents:
    """Files are moved in one by one, since a twin on another host may do the same, with the same bytes."""
    scratch = folder / f"partial-{secrets.token_hex(8)}"
    scratch.mkdir(parents=True)
    try:
        with contextlib.closing(Writer(scratch, parts_folder)) as writer, running_pass(f"Making {title}") as given:
            facts = make(writer)
            writer.finish()
        paths = sorted(scratch.iterdir())
        names = [path.stem for path in paths]
        contents = _Contents(names=names, files=describe_tables(paths), facts=facts, warnings=given)
        for name in contents.files:
            (scratch / name).replace(folder / name)
        text = json.dumps(contents.model_dump())
        with replacing(folder / ENTRY_FILE) as temporary:
            temporary.write_text(f"{hash_texts(text)}\n{text}")
        mark_used(folder)
        return _Contents.model_validate(json.loads(text))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        with contextlib.suppress(OSError):
            folder.rmdir()  # if nothing came of it


def _share(folder: Path, contents: _Contents, target: RemotePath) -> None:
    try:
        upload({folder / name: name for name in contents.files}, target)
        upload({folder / ENTRY_FILE: ENTRY_FILE}, target)
    except StorageError as error:
        if FILLING.get():
            raise
        warn(f"Other hosts will repeat a pass over the corpus, since GRAINSPEECH_CACHE cannot be written: {error}")


def _open(folder: Location) -> Found | None:
    path = folder / ENTRY_FILE
    try:
        data = path.read_bytes() if isinstance(path, Path) else RemoteFile(path).read()
        checksum, _, text = data.decode().partition("\n")
        if hash_texts(text) != checksum:
            return None
        found = _entry_of(folder, _Contents.model_validate(json.loads(text)))
    except (OSError, ValueError, DamageError):
        return None
    if isinstance(folder, Path):
        mark_used(folder)
    return found


def _entry_of(folder: Location, contents: _Contents) -> Found:
    tables = {}
    for name in contents.names:
        table = open_table(folder, f"{name}.npy", contents.files)
        array = table.as_array() if isinstance(table, LocalTable) else table
        tables[name] = array if hasattr(array, "dtype") else _LargeTable(folder, name, table)
    return Entry(tables, contents.facts), contents.warnings


class _LargeTable:
    """A table of an entry whose pages are checked as they are read. It is pickled as its name."""

    def __init__(self, folder: Location, name: str, table: Any) -> None:
        self._folder = folder
        self._name = name
        self._table = table

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, rows: Any) -> Table:
        try:
            return self._table[rows]
        except DamageError:
            raise self._discarded() from None

    def runs(self, starts: Table, lengths: Table) -> Table:
        try:
            return take_runs(self._table, starts, lengths)
        except DamageError:
            raise self._discarded() from None

    def _discarded(self) -> StorageError:
        """Takes the entry out of the cache. It is no `DamageError`, which would skip sound examples."""
        path = self._folder / ENTRY_FILE
        with contextlib.suppress(OSError, StorageError):
            if isinstance(path, Path):
                path.unlink()
            else:
                path.delete()
        return StorageError(
            f"{self._folder} in the cache is damaged. Remove it if it is still there, and make the loader again; "
            "its saved state still resumes."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._folder, self._name)


def _reopen(folder: Location, name: str) -> Any:
    found = _open(folder) or _find(folder.name)
    if found is None:
        raise StorageError(f"{folder} is not in the cache of this process. Give all hosts one GRAINSPEECH_CACHE.")
    return found[0].tables[name]
