"""Counts the files of a folder that a conversion did not read, by pattern, with the arguments that would read them."""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from grainspeech.formats.entries.entry import Unread
from grainspeech.formats.entries.guesses import Options
from grainspeech.formats.entries.paths import is_audio_name
from grainspeech.formats.folders.shared_files import is_named_as_transcripts
from grainspeech.formats.folders.trees import Tree, Zip

FILES_NOT_READ = "Files not read"
_MANIFEST_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".txt", ".list", ".parquet", ".gz")
_MOST_TRIED = 16  # of each suffix


class Remedy(NamedTuple):
    """The options of a conversion that was tried and reads a file, and a row that it gave."""

    options: Options
    row: str


TryManifest = Callable[[Path, Path], Remedy | None]  # of a file, given the folder to find its audio in


def by_suffix(name: str) -> tuple[str, Remedy | None]:
    suffix = posixpath.splitext(name)[1].lower()
    return suffix and f"*{suffix}", None


def _manifests(tree: Tree, names: list[str], try_manifest: TryManifest | None) -> dict[str, Remedy]:
    if isinstance(tree, Zip) or not try_manifest:
        return {}
    # A table beside the audio of a subfolder is one of many, as for each chapter.
    folders = {posixpath.dirname(name) for name in tree.names if is_audio_name(name)} - {""} if names else set()
    names = [name for name in names if posixpath.dirname(name) not in folders]
    tried = [
        name
        for suffix in _MANIFEST_SUFFIXES
        for name in sorted((name for name in names if name.lower().endswith(suffix)), key=lambda name: name.count("/"))[
            :_MOST_TRIED
        ]
    ]
    return {name: remedy for name in tried if (remedy := try_manifest(tree.root / name, tree.root))}


def count_unread(
    tree: Tree,
    names: Iterable[str],
    try_manifest: TryManifest | None = None,
    pattern_of: Callable[[str], tuple[str, Remedy | None]] = by_suffix,
) -> Iterator[Unread]:
    """`pattern_of` gives the pattern that a file counts under, and how a conversion of the same tree would read it."""
    names = list(names)
    manifests = _manifests(tree, names, try_manifest)
    for name, (options, row) in manifests.items():  # each is a corpus of its own, since they are usually splits
        ending = "-" + posixpath.splitext(name)[0].replace("/", "-") if len(manifests) > 1 else ""
        yield Unread(f"Manifests not read, {name}", 1, tree.place(name), (tree.place(name), *options), ending, row)
    for name in names:
        if name in manifests:
            continue
        pattern, remedy = pattern_of(name)
        what = f"{FILES_NOT_READ}, {pattern or 'without a suffix'}"
        if remedy:
            yield Unread(what, 1, tree.place(name), (str(tree.root), *remedy.options), row=remedy.row)
        elif is_named_as_transcripts(name) and name.lower().endswith((".csv", ".tsv", ".txt")):
            yield Unread(
                f"{what}, which should have just an audio file's id and a text on each line", 1, tree.place(name)
            )
        else:
            yield Unread(what, 1, tree.place(name))
