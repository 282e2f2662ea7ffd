"""Counts the files of a folder that a conversion did not read, by pattern, with the arguments that would read them."""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from grainspeech.formats.entries.entry import Unread
from grainspeech.formats.entries.paths import is_audio_name
from grainspeech.formats.folders.trees import Tree, Zip

IsManifest = Callable[[Path, Path], bool]  # of a file, given the folder to find its audio in
_MANIFEST_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".txt", ".list", ".parquet", ".gz")
_MOST_TRIED = 16  # of each suffix


def by_suffix(name: str) -> tuple[str, tuple[str, ...]]:
    suffix = posixpath.splitext(name)[1].lower()
    return suffix and f"*{suffix}", ()


def _manifests(tree: Tree, names: list[str], is_manifest: IsManifest) -> list[str]:
    if isinstance(tree, Zip):
        return []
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
    return [name for name in tried if is_manifest(tree.root / name, tree.root)]


def count_unread(
    tree: Tree,
    names: Iterable[str],
    is_manifest: IsManifest,
    pattern_of: Callable[[str], tuple[str, tuple[str, ...]]] = by_suffix,
) -> Iterator[Unread]:
    """`pattern_of` gives the pattern that a file counts under, and the options that would have it read."""
    names = list(names)
    root = str(tree.root)
    manifests = _manifests(tree, names, is_manifest)
    for name in manifests:  # each is a corpus of its own, since they are usually splits
        ending = "-" + posixpath.splitext(name)[0].replace("/", "-") if len(manifests) > 1 else ""
        yield Unread(
            f"Manifests not read, {name}", 1, tree.place(name), (tree.place(name), "--audio-root", root), ending
        )
    for name in names:
        if name not in manifests:
            pattern, options = pattern_of(name)
            what = f"Files not read, {pattern or 'without a suffix'}"
            yield Unread(what, 1, tree.place(name), (root, *options) if options else ())
