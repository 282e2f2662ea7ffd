"""A folder or a zip of audio files. A subfolder is the split or the label, and every other file is read or counted."""

import os
from collections.abc import Iterator
from pathlib import Path

from grainspeech.formats.entries.entry import Entry, Item, ReadOptions, Unread, attempt, name_from_path
from grainspeech.formats.entries.guesses import Guess, show_values
from grainspeech.formats.entries.path_columns import PathPattern
from grainspeech.formats.entries.paths import is_audio_name
from grainspeech.formats.entries.splits import split_level
from grainspeech.formats.folders.annotations import Annotations
from grainspeech.formats.folders.own_files import OWN_SUFFIXES
from grainspeech.formats.folders.remedies import Remedies
from grainspeech.formats.folders.trees import Folder, Tree
from grainspeech.formats.folders.unread import TryManifest, count_unread

_SPELLINGS = [spelling for suffix in (*OWN_SUFFIXES, "stm", "ctm", "uem") for spelling in (suffix, suffix.upper())] + [
    "TextGrid"
]


def read_folder(paths: list[Path], options: ReadOptions, try_manifest: TryManifest) -> Iterator[Item]:
    """`paths` are folders, or single audio files."""
    for path in paths:
        if path.is_dir():
            yield from read_tree(Folder.walked(path), options, try_manifest)
            continue
        sides = (f"{path.stem}.{suffix}" for suffix in _SPELLINGS)
        beside = {name.lower(): name for name in sides if os.path.isfile(os.path.join(path.parent, name))}
        tree = Folder(path.parent, [path.name, *beside.values()])
        annotations = Annotations(tree, tree.names[:1], tree.names[1:], options)
        yield from annotations.read_tables()
        yield attempt(str(path), _entry, tree, path.name, {"path": path.as_posix()}, annotations)
        yield from count_unread(tree, annotations.unread)


def read_tree(tree: Tree, options: ReadOptions, try_manifest: TryManifest | None = None) -> Iterator[Item]:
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
    takes_top_folder = options.label == "top" and not options.from_path
    has_text = False
    without_text = []
    for name in audio:
        folders = name.split("/")[:-1]
        columns = {"path": name}
        if level is not None:
            columns["split"] = folders[level]
        if folders and options.label == "parent":
            columns["label"] = folders[-1]
        guesses_label = bool(folders) and takes_top_folder and level != 0
        if guesses_label:
            columns["label"] = folders[0]
        item = attempt(tree.place(name), _entry, tree, name, columns, annotations)
        if isinstance(item, Entry):
            if guesses_label:
                item.guesses += (_label_guess(item.place, folders),)
            if level is not None:
                item.notes += ("split",)
            if "text" in item.columns:
                has_text = True
            else:
                without_text.append(name)
        yield item
    if has_text and without_text:
        yield Unread("Audio files without a transcript", len(without_text), tree.place(without_text[0]))
    remedies = Remedies(tree, audio, annotations, options)
    unread_files = list(count_unread(tree, annotations.unread, try_manifest, remedies.pattern_of))
    if takes_top_folder and not has_text:
        is_described = any(unread.arguments for unread in unread_files)
        nested = [name for name in audio if name.count("/") > 1]
        if level == 0 and nested:
            yield from _other_labels(tree, nested, "Files whose folder was not taken as their label", options)
        elif level is None and not is_described and (only := _only_top_folder(audio)):
            yield from _other_labels(tree, audio, f"Files that all got the label {only!r}", options)
    yield from unread_files


def _label_guess(place: str, folders: list[str]) -> Guess:
    example = f"{place}: {show_values({'label': folders[0]})}"
    others = [("there is none", ("--label", "none"))]
    if len(folders) > 1:
        others.append((f"it is {folders[-1]!r}", ("--label", "parent")))
    return Guess("the label is the first folder", example, ("--from-path", "{label}/**"), tuple(others))


def _other_labels(tree: Tree, names: list[str], what: str, options: ReadOptions) -> Iterator[Unread]:
    """Offers each level of folders that may be the classes, with the label that it gives."""
    paths = [name.split("/")[:-1] for name in names]
    depth = min(map(len, paths))
    remedies = {}
    for level in range(1, depth - 1):
        if len({folders[level] for folders in paths}) > 1:
            pattern = "*/" * level + "{label}/**"
            remedies["--from-path", pattern] = PathPattern(pattern).values(names[0], names[0])["label"]
    if len({folders[-1] for folders in paths}) > 1:
        remedies["--label", "parent"] = paths[0][-1]
    if not remedies:
        yield Unread(what, len(names), tree.place(names[0]))
    for words, label in remedies.items():
        arguments = (str(tree.root), *options.folder_arguments(), *words)
        told = f"{what}, if the classes are folders like {label!r}" if len(remedies) > 1 else what
        row = show_values({"path": names[0], "label": label})
        yield Unread(told, len(names), tree.place(names[0]), arguments, row=row)


def _only_top_folder(names: list[str]) -> str | None:
    top = names[0].partition("/")[0]
    return top if len(names) > 1 and all(name.startswith(f"{top}/") for name in names) else None


def _entry(tree: Tree, name: str, columns: dict[str, str], annotations: Annotations) -> Entry:
    entry = Entry(tree.place(name), (tree.source(name),), columns, name=name_from_path(columns["path"]))
    annotations.describe(entry, name)
    return entry
