"""Conversion into a bucket: the corpus is made in a local folder, and then moved there with its metadata last."""

import contextlib
import os
import shutil
from pathlib import Path

import xxhash
from tqdm import tqdm

from grainspeech.conversion.workspace import Workspace, is_corpus_file
from grainspeech.errors import GrainspeechError
from grainspeech.remote.cache import default_cache
from grainspeech.remote.paths import RemotePath, upload
from grainspeech.store.folders import Location
from grainspeech.store.layout import METADATA_FILE

_UPLOADING = ".uploading"  # marks stray corpus files as ours to replace


def scratch_for(output: Location, purpose: str) -> Path:
    """The same for every run with this output, so that interrupted work is recognised."""
    name = os.path.abspath(output) if isinstance(output, Path) else str(output)
    return default_cache().absolute() / purpose / xxhash.xxh3_64_hexdigest(os.fsencode(name))


def workspace_for(output: Location) -> Workspace:
    return Workspace(output if isinstance(output, Path) else scratch_for(output, "outgoing"))


def _names(folder: RemotePath) -> list[str]:
    try:
        return [child.key.rpartition("/")[2] for child in folder.children() if child.size is not None]
    except FileNotFoundError:
        return []


def refuse_existing(output: RemotePath) -> None:
    names = _names(output)
    if METADATA_FILE in names:
        raise GrainspeechError(f"{output} already holds a corpus. Pass --overwrite, or name another folder.")
    if _UPLOADING not in names and (taken := next(filter(is_corpus_file, names), None)):
        raise GrainspeechError(f"{output / taken} would be replaced. Pass --overwrite, or name another folder.")


def move_to_bucket(folder: Path, output: RemotePath, hidden: bool | None) -> None:
    files = sorted(path for path in folder.iterdir() if path.is_file() and path.name not in (METADATA_FILE, _UPLOADING))
    old = [name for name in _names(output) if is_corpus_file(name) and not (folder / name).exists()]
    (folder / _UPLOADING).write_text("grainspeech is writing a corpus here.\n")
    upload([folder / _UPLOADING], output, lambda file: None)
    for name in [METADATA_FILE, *old]:
        with contextlib.suppress(FileNotFoundError):
            (output / name).delete()
    total = sum(file.stat().st_size for file in files)
    with tqdm(desc="Uploading", total=total, unit="B", unit_scale=True, disable=hidden) as bar:
        upload(files, output, lambda file: bar.update(file.stat().st_size))
    upload([folder / METADATA_FILE], output, lambda file: None)
    (output / _UPLOADING).delete()
    shutil.rmtree(folder)
