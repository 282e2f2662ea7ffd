"""A folder or a zip of audio files. A subfolder is the split or the label, and every other file is read or counted."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

from grainspeech.formats.entries.entry import Entry, Item, ReadOptions, Unread, attempt, name_from_path
from grainspeech.formats.entries.paths import is_audio_name
from grainspeech.formats.entries.splits import split_level
from grainspeech.formats.folders.annotations import Annotations, suffix_of
from grainspeech.formats.folders.own_files import OWN_SUFFIXES
from grainspeech.formats.folders.trees import Folder, Tree
from grainspeech.formats.folders.unread import IsManifest, count_unread

_SPELLINGS = [spelling for suffix in (*OWN_SUFFIXES, "stm", "ctm", "uem") for spelling in (suffix, suffix.upper())] + [
    "TextGrid"
]


def read_folder(paths: list[Path], options: ReadOptions, is_manifest: IsManifest) -> Iterator[Item]:
    """`paths` are folders, or single audio files."""
    for path in paths:
        if path.is_dir():
            yield from read_tree(Folder.walked(path), options, is_manifest)
            continue
        sides = (f"{path.stem}.{suffix}" for suffix in _SPELLINGS)
        beside = {name.lower(): name for name in sides if os.path.isfile(os.path.join(path.parent, name))}
        tree = Folder(path.parent, [path.name, *beside.values()])
        annotations = Annotations(tree, tree.names[:1], tree.names[1:], options)
        yield from annotations.read_tables()
        yield attempt(str(path), _entry, tree, path.name, {"path": path.as_posix()}, annotations)
        yield from count_unread(tree, annotations.unread, lambda *_: False)


def read_tree(tree: Tree, options: ReadOptions, is_manifest: IsManifest) -> Iterator[Item]:
    audio = list(filter(is_audio_name, tree.names))
    if not audio:
        return
    others = [name for name in tree.names if not is_audio_name(name)]
    level = split_level(audio)
    if options.most_audio:
        later = {name.rpartition("/")[0] for name in audio[options.most_audio :]}
        audio = audio[: options.most_audio]
        later -= {"", *(name.rpartition("/")[0] for name in audio)}
        others = [name for name in others if name.rpartition("/")[0] not in later]
    annotations = Annotations(tree, audio, others, options)
    yield from annotations.read_tables()
    has_text, without_text, unlabelled = False, [], []
    for name in audio:
        folders = name.split("/")[:-1]
        columns = {"path": name}
        if level is not None:
            columns["split"] = folders[level]
        if folders and (options.label == "parent" or (options.label == "top" and level != 0)):
            columns["label"] = folders[-1 if options.label == "parent" else 0]
        elif len(folders) > 1 and options.label == "top":
            unlabelled.append(name)
        item = attempt(tree.place(name), _entry, tree, name, columns, annotations)
        if isinstance(item, Entry):
            if level is not None:
                item.notes += ("split",)
            if "text" in item.columns:
                has_text = True
            else:
                without_text.append(name)
        yield item
    if has_text and without_text:
        yield Unread("Audio files without a transcript", len(without_text), tree.place(without_text[0]))
    if unlabelled and not has_text:
        what = "Files whose folder was not taken as their label"
        arguments = (str(tree.root), "--label", "parent")
        yield Unread(what, len(unlabelled), tree.place(unlabelled[0]), arguments)
    endings = [f"--ignore-ending={ending}" for ending in annotations.endings_to_ignore()]
    unread_files = list(count_unread(tree, annotations.unread, is_manifest, annotations.pattern_of))
    is_described = has_text or endings or any(unread.arguments for unread in unread_files)
    if options.label == "top" and level is None and not is_described and (only := _only_top_folder(audio)):
        has_classes = len({name.split("/")[-2] for name in audio}) > 1
        what = f"Files that all got the label {only!r}"
        remedy = (str(tree.root), "--label", "parent") if has_classes else ()
        yield Unread(what, len(audio), tree.place(audio[0]), remedy)
    for unread in unread_files:
        helps = endings and not unread.arguments and suffix_of(unread.example) in OWN_SUFFIXES
        yield dataclasses.replace(unread, arguments=(str(tree.root), *endings)) if helps else unread


def _only_top_folder(names: list[str]) -> str | None:
    top = names[0].partition("/")[0]
    return top if len(names) > 1 and all(name.startswith(f"{top}/") for name in names) else None


def _entry(tree: Tree, name: str, columns: dict[str, str], annotations: Annotations) -> Entry:
    entry = Entry(tree.place(name), (tree.source(name),), columns, name=name_from_path(columns["path"]))
    annotations.describe(entry, name)
    return entry
