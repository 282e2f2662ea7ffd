"""Moves a staged corpus into its folder. After a kill at any moment, the folder holds the old corpus or the new."""

import itertools
import os
import re
import shutil
from pathlib import Path

from grainspeech.conversion.workspace import REPORT_FILE, UNREAD_FILE, Workspace, files_of_corpus
from grainspeech.store.layout import METADATA_FILE
from grainspeech.store.metadata import Metadata, write_metadata

_REPORTS = (REPORT_FILE, UNREAD_FILE)


def _at_revision(name: str, revision: int) -> str:
    """The name that a file of revision 0 has at another."""
    return name if name in _REPORTS else re.sub(r"^\w+", rf"\g<0>.{revision}", name)


def _metadata_at_revision(metadata: Metadata, revision: int) -> Metadata:
    renamed = metadata.model_copy(deep=True)
    renamed.tables = {_at_revision(name, revision): table for name, table in metadata.tables.items()}
    for stream in renamed.streams.values():
        stream.revision = revision
        for shard in stream.shards:
            shard.file = _at_revision(shard.file, revision)
    return renamed


def _move_in(workspace: Workspace, files: dict[Path, str], metadata: Metadata, overwrite: bool) -> None:
    workspace.expect(files.values(), overwrite)
    for path, name in files.items():
        path.replace(workspace.output / name)
    write_metadata(workspace.output, metadata)


def _replace_corpus(workspace: Workspace, files: dict[Path, str], metadata: Metadata) -> None:
    """The new files have the names of the old ones. So they first go in under spare names, beside those.

    Once that corpus is in place, its files get their plain names too, and it is switched to those.
    """
    output = workspace.output
    names = [name for name in files.values() if name not in _REPORTS]
    taken = set(os.listdir(output))
    spare = next(number for number in itertools.count(1) if taken.isdisjoint(_at_revision(n, number) for n in names))
    renamed = {path: _at_revision(name, spare) for path, name in files.items()}
    _move_in(workspace, renamed, _metadata_at_revision(metadata, spare), overwrite=True)
    workspace.expect(names, overwrite=True)
    try:
        for name in names:
            (output / name).unlink(missing_ok=True)
            os.link(output / _at_revision(name, spare), output / name)
    except OSError:  # this file system has no hard links, and the corpus is as good under the spare names
        return
    write_metadata(output, metadata)


def publish_new(workspace: Workspace, files: dict[Path, str], metadata: Metadata) -> None:
    """Makes the folder this corpus, in place of any that it holds. `files` gives each staged file its name."""
    if files_of_corpus(workspace.output):
        _replace_corpus(workspace, files, metadata)
    else:
        (workspace.output / METADATA_FILE).unlink(missing_ok=True)  # a damaged one
        _move_in(workspace, files, metadata, overwrite=True)
    for report in set(_REPORTS) - set(files.values()):
        (workspace.output / report).unlink(missing_ok=True)
    workspace.remove_replaced_files()
    workspace.remove()


def publish_appended(workspace: Workspace, files: dict[Path, str], metadata: Metadata) -> None:
    """A corpus that grows gets only files of new names. Its claim removes the old tables when it ends."""
    _move_in(workspace, files, metadata, overwrite=False)
    shutil.rmtree(workspace.tasks)
    workspace.tasks.mkdir()
