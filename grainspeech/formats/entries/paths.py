"""Finds the files that a manifest names."""

import functools
import itertools
import os
import posixpath
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from grainspeech.base.errors import BadEntryError, GrainspeechError, StorageError, brief
from grainspeech.formats.entries.entry import ReadOptions, Source
from grainspeech.formats.entries.guesses import Guess
from grainspeech.remote.mirror import remote_of
from grainspeech.remote.paths import is_bucket_url

AUDIO_SUFFIXES = {
    *(".wav", ".wave", ".flac", ".mp3", ".mp2", ".ogg", ".oga", ".opus", ".sph", ".nist", ".aif", ".aiff", ".aifc"),
    *(".au", ".caf", ".w64", ".rf64", ".voc", ".m4a", ".mp4", ".aac", ".webm", ".m4b", ".mka", ".wma", ".amr", ".3gp"),
}
METADATA_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")  # Hugging Face's, and LJSpeech's
LAYOUTS_PAGE = "docs/layouts.md"
_IN_ZIP = re.compile(r"(.+\.zip):([0-9]{1,15}):([1-9][0-9]{0,14})")  # fairseq's offset and size


def is_audio_name(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in AUDIO_SUFFIXES


def is_clutter(name: str) -> bool:
    """What macOS and Windows leave in folders and archives."""
    return os.path.basename(name).startswith("._") or (
        os.path.basename(name) in (".DS_Store", "Thumbs.db", "desktop.ini") or "__MACOSX/" in name
    )


def is_documentation(name: str) -> bool:
    return os.path.basename(name).upper().startswith(("README", "LICENSE", "LICENCE", "NOTICE"))


def count_endings(names: Iterable[str]) -> str:
    """The commonest endings of some files, for a message."""
    endings = Counter("".join(Path(name).suffixes[-2:]) or "no ending" for name in names)
    return ", ".join(f"{ending} ({count:,})" for ending, count in endings.most_common(5))


def walk_names(folder: str | Path, prefix: str = "", above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Every file that is not hidden, from `folder`, in a fixed order. Links are followed, but not in circles."""
    real = os.path.realpath(folder)
    if real not in above:
        for name, is_folder in sorted((item.name, item.is_dir()) for item in os.scandir(folder)):
            if name.startswith(".") or name == "__MACOSX":
                continue
            if is_folder:
                yield from walk_names(os.path.join(folder, name), f"{prefix}{name}/", above | {real})
            else:
                yield prefix + name


def walk_files(folder: Path) -> Iterator[Path]:
    return (folder / name for name in walk_names(folder))


class Finder:
    """Tries `--audio-root`, the manifest's folder, the working directory, then the manifest's parents.

    Toolkits that only know the working directory get it tried before the manifest's folder.
    """

    def __init__(self, manifest: Path, options: ReadOptions, cwd_first: bool = False) -> None:
        folder = Path(os.path.abspath(manifest)).parent
        near = [os.getcwd(), str(folder)] if cwd_first else [str(folder), os.getcwd()]
        self._root = os.path.abspath(options.audio_root) if options.audio_root else None
        self._near = list(dict.fromkeys([self._root, *near] if self._root else near))
        self._parents = [str(parent) for parent in folder.parents if remote_of(parent) or not remote_of(folder)]
        self._mirror, self._zip_members = options.mirror, options.zip_members
        self._manifest = manifest
        self._options = options
        self._found_by_name: dict[str, str] = {}
        self._dropped: set[tuple[str, ...]] = set()  # leading folders that earlier audio was found without

    def _exists(self, check: Any, path: str) -> bool:
        if self._mirror:
            self._mirror.look_at(path)
        return check(path)

    def find(self, written: str, exists: Any = os.path.isfile) -> str | None:
        """The absolute path, or None.

        Once a manifest's audio has been found in one place, a file that is missing there is not replaced by
        a namesake further off.
        """
        path = self._find(written, exists)
        if (
            earlier := self._found_by_name.get(path or "", written)
        ) != written:  # the earlier entry may be the wrong one
            raise GrainspeechError(f"{earlier} and {written} would both be {path}. Is --audio-root incomplete?")
        return path

    def _find(self, written: str, exists: Any) -> str | None:
        exists = functools.partial(self._exists, exists)
        if self._mirror and is_bucket_url(written):  # a local copy comes first
            try:
                path = self._find_moved(written, exists) or str(self._mirror.path_of(written))
            except GrainspeechError as error:
                raise error if isinstance(error, StorageError) else BadEntryError(str(error).rstrip(".")) from None
            return path if exists(path) else None
        spellings: tuple[str, ...] = (os.path.expanduser(written), written.replace("\\", "/"))
        if not written.isascii():  # macOS and Linux compose accents differently
            spellings += (unicodedata.normalize("NFC", written), unicodedata.normalize("NFD", written))
        is_audio = is_audio_name(written)
        for text in dict.fromkeys(spellings):
            if os.path.isabs(text):
                if exists(text):
                    return text
                continue
            # A bare name in a parent folder is more likely another file than this one.
            climbs = "/" in text and not (is_audio and () in self._dropped)
            for folder in self._near + self._parents if climbs else self._near:
                if exists(path := os.path.join(folder, text)):
                    if is_audio and folder in self._near:
                        self._dropped.add(())
                    # Dropping `..` by text alone is wrong if a link comes before it.
                    path = os.path.realpath(path) if ".." in text else os.path.normpath(path)
                    if is_audio and folder not in self._near:
                        self._guess("the paths start in a folder above the manifest's", written, path, folder)
                    return path
        return self._find_moved(written, exists)

    def _find_moved(self, written: str, exists: Any) -> str | None:
        """Looks under `--audio-root` for ever shorter tails of a path from another machine."""
        parts = tuple(written.replace("\\", "/").split("/"))
        if not self._root or (() in self._dropped and parts[0] and "://" not in written):
            return None
        for count in range(1, len(parts)):
            if exists(path := os.path.join(self._root, *parts[count:])):
                self._dropped.add(parts[:count])
                return path
            if parts[:count] in self._dropped:
                return None
        if len(found := self._below_root(parts)) != 1:
            return None
        self._found_by_name.setdefault(found[0], written)
        if not self._options.searches_audio_root:
            what = "a file of the same name, in another folder under --audio-root, is the same recording"
            self._guess(what, written, found[0], f"{self._options.audio_root}/**")
        return found[0]

    def _guess(self, what: str, written: str, path: str, audio_root: str) -> None:
        example = f"{self._manifest}: {written} is taken to be {path}"
        self._options.path_guesses[path] = Guess(what, example, ("--audio-root", audio_root))

    @functools.cached_property
    def _folders_by_file(self) -> dict[str, list[str]]:
        folders: dict[str, list[str]] = {}
        for file in walk_files(Path(self._root)) if self._root and os.path.isdir(self._root) else ():
            if is_audio_name(file.name):
                folders.setdefault(file.name, []).append(sys.intern(str(file.parent)))
        return folders

    @functools.cached_property
    def _folder_names(self) -> set[str]:
        return {os.path.basename(folder) for folders in self._folders_by_file.values() for folder in folders}

    def _below_root(self, parts: tuple[str, ...]) -> list[str]:
        """The files of this name under `--audio-root`. If their folder is there too, they must be in it."""
        folders = self._folders_by_file.get(parts[-1], []) if is_audio_name(parts[-1]) else []
        if folders and len(parts) > 1 and parts[-2] in self._folder_names:
            folders = [folder for folder in folders if os.path.basename(folder) == parts[-2]]
        return [os.path.join(folder, parts[-1]) for folder in folders]

    def require(self, written: Any, what: str = "audio file", exists: Any = os.path.isfile) -> str:
        if not isinstance(written, str) or not written:
            raise BadEntryError(f"the path of the {what} is {brief(written)}; it must be text")
        path = self.find(written, exists)
        if path is None and is_bucket_url(written):
            raise BadEntryError(f"{what} {written} was not found")
        if path is None and "://" in written:
            raise BadEntryError(f"{written} is a URL; download the audio and give its folder as --audio-root")
        if path is None and len(found := self._below_root(tuple(written.split("/")))) > 1:
            raise BadEntryError(f"{what} {written} could be {found[0]} or {found[1]}; narrow --audio-root")
        if path is None:
            advice = "correct" if self._root else "pass"
            looked = "" if os.path.isabs(written) else f" in {' or '.join(self._near)}"
            raise BadEntryError(f"{what} {written} was not found{looked}; if it moved, {advice} --audio-root")
        return path

    def source(self, written: Any) -> Source:
        if self._zip_members is not None:
            name = posixpath.normpath(str(written).replace("\\", "/"))
            spellings = itertools.product(("", "clips/", "wavs/"), ("", ".wav", ".flac", ".mp3"))
            if found := next(filter(None, (self._zip_members.get(a + name + z) for a, z in spellings)), None):
                return found
            raise BadEntryError(f"audio file {written} is not in the zip")
        if isinstance(written, str) and (member := _IN_ZIP.fullmatch(written)):
            return Source("range", self.require(member[1], "zip"), int(member[2]), int(member[3]))
        return Source("file", self.require(written))

    def clip(self, written: Any) -> Source:
        """As `source`, where a row may leave out the `clips/` or `wavs/` folder, or the extension."""
        if isinstance(written, str) and written and self._zip_members is None:
            if as_written := self.find(written):
                return Source("file", as_written)
            suffixes = [""] if is_audio_name(written) else [".wav", ".flac", ".mp3"]
            for base, folder, suffix in itertools.product(self._near, ("", "clips", "wavs"), suffixes):
                if self._exists(os.path.isfile, path := os.path.join(base, folder, written + suffix)):
                    return Source("file", path)
            for suffix in suffixes if self._options.searches_audio_root else ():
                if by_name := self.find(written + suffix):
                    return Source("file", by_name)
        return self.source(written)
