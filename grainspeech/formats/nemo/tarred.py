"""Finds the tar member that a row of a NeMo tarred manifest means."""

import functools
import posixpath
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from grainspeech.base.errors import BadEntryError
from grainspeech.formats.entries.entry import Source
from grainspeech.formats.entries.paths import is_audio_name
from grainspeech.formats.entries.patterns import natural_order
from grainspeech.formats.parsing.tars import is_tar_name, list_tar

TARRED_MANIFEST = "tarred_audio_manifest.json"
_SHARDED_MANIFEST = re.compile(r"manifest_(\d+)\.json")
_SHARD_NUMBER = re.compile(r"(\d+)\.(?:tar|tgz)(?:\.\w+)?$", re.IGNORECASE)
_SEGMENT_SUFFIX = re.compile(r"-sub\d+$")

Members = dict[str, list[tuple[str, Source]]]  # by base name without extension


def sharded_manifest_number(manifest: Path) -> int | None:
    match = _SHARDED_MANIFEST.fullmatch(manifest.name)
    return int(match[1]) if match and manifest.absolute().parent.name == "sharded_manifests" else None


def set_folder(manifest: Path) -> Path:
    folder = manifest.absolute().parent
    return folder if sharded_manifest_number(manifest) is None else folder.parent


def _stem(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]


class TarredSet:
    """The shards of one folder's manifests: the given ones, or else those that lie there."""

    def __init__(self, folder: Path, given: list[Path]) -> None:
        self._folder = folder
        # With several sets on one command line, each manifest takes the shards in its own folder.
        self._given = [tar for tar in given if tar.absolute().parent == folder] or given
        self._listed: dict[Path, tuple[Members, str | None]] = {}

    @functools.cached_property
    def tars(self) -> list[Path]:
        return self._given or sorted(filter(is_tar_name, self._folder.iterdir()), key=natural_order)

    @functools.cached_property
    def _by_number(self) -> dict[str, list[Path]]:
        numbered = defaultdict(list)
        for tar in self.tars:
            if match := _SHARD_NUMBER.search(tar.name):
                numbered[str(int(match[1]))].append(tar)
        return dict(numbered)

    def _list(self, tar: Path) -> tuple[Members, str | None]:
        if tar not in self._listed:
            listing = list_tar(tar)
            members = defaultdict(list)
            for name, member in listing.members:
                members[_stem(name)].append((name, member.source))
            self._listed[tar] = dict(members), listing.damage
        return self._listed[tar]

    @functools.cached_property
    def _everything(self) -> Members:
        merged: Members = defaultdict(list)
        for tar in self.tars:
            for stem, members in self._list(tar)[0].items():
                merged[stem] += members
        return dict(merged)

    def was_used(self) -> bool:
        return bool(self._listed)

    def find(self, written: str, shard_id: Any) -> Source:
        if not self.tars:
            raise BadEntryError(f"{written} is a tar member, and {self._folder} has no tars; give them as inputs too")
        if shard_id is None or not self._by_number:
            tars, tables = self.tars, [self._everything]
        else:
            tars = self._by_number.get(str(shard_id), [])
            if not tars:
                raise BadEntryError(f"{written} is in shard {shard_id}, and no tar has that number")
            tables = [self._list(tar)[0] for tar in tars]
        # The exact name comes first: `take-sub2` may be a member of its own.
        for stem in (_stem(written), _SEGMENT_SUFFIX.sub("", _stem(written))):
            matches = [member for table in tables for member in table.get(stem, ())]
            exact = [member for member in matches if member[0] == posixpath.normpath(written)]
            matches = exact or [member for member in matches if is_audio_name(member[0])]
            if len(matches) > 1:
                places = " and ".join(f"{name} in {source.path}" for name, source in matches[:2])
                raise BadEntryError(f"{written} could be {places}; give the row its shard_id, or the full name")
            if matches:
                return matches[0][1]
        damage = "".join(f"; {tar}: {cause}" for tar in tars if (cause := self._list(tar)[1]))
        looked = tars[0] if len(tars) == 1 else f"any of the {len(tars)} tars"
        raise BadEntryError(f"{written} is not a member of {looked}{damage}")
