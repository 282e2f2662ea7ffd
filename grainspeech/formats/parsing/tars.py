"""Lists a tar's members as byte ranges. Nothing is extracted, so a member's name never becomes a path."""

import os
import posixpath
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, NamedTuple

from grainspeech.formats.entries.entry import Source
from grainspeech.formats.entries.paths import is_clutter
from grainspeech.formats.parsing.text_files import MAX_LINE, UNPACK_ERRORS, find_unpacker, open_unpacked

_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


class Member(NamedTuple):
    source: Source
    content: bytes | None  # if it was asked for and is no larger than MAX_LINE


class TarContents(NamedTuple):
    members: list[tuple[str, Member]]
    damage: str | None  # why the list may be incomplete


def is_tar_name(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and not is_clutter(path.name)


def list_tar(path: Path, wants_content: Callable[[str], bool] = lambda name: False) -> TarContents:
    """The regular members, with links resolved, up to any damage."""
    members: list[tuple[str, Member]] = []
    by_name: dict[str, Member] = {}
    absolute = os.path.abspath(path)
    complete = 0  # members whose bytes are all there: tarfile finds out as it steps over them
    try:
        access = "packed" if find_unpacker(path) else "range"
        with open_unpacked(path) as file, tarfile.open(fileobj=file, mode="r:") as tar:
            while info := tar.next():
                complete = len(members)
                tar.members.clear()  # type: ignore[attr-defined]
                name = posixpath.normpath(info.name)
                if is_clutter(name) or info.isdir():
                    continue
                member = None
                if info.islnk() or info.issym():
                    folder = posixpath.dirname(name) if info.issym() else ""
                    member = by_name.get(posixpath.normpath(posixpath.join(folder, info.linkname)))
                elif info.isreg() and not info.issparse() and info.size >= 0:
                    content = None
                    if wants_content(name) and info.size <= MAX_LINE:
                        file.seek(info.offset_data)
                        content = file.read(info.size)
                    member = Member(Source(access, absolute, info.offset_data, info.size, name), content)
                if member is None:
                    member = Member(Source("unreadable", absolute, detail=name), None)
                by_name[name] = member
                members.append((name, member))
            complete = len(members)
            return TarContents(members, _check_ending(file, tar.offset))
    except (tarfile.TarError, ValueError, OverflowError, RecursionError, *UNPACK_ERRORS) as error:
        where = f" at or after {members[-1][0]}" if members else ""
        return TarContents(members[:complete], f"the tar is truncated or damaged{where} ({error})")


def _check_ending(file: IO[bytes], offset: int) -> str | None:
    """tarfile takes any bad header for the end, so make sure that only the closing zeros follow."""
    file.seek(offset)
    zeros = 0
    while piece := file.read(1 << 20):
        if piece.strip(b"\0"):
            return f"the tar is truncated or damaged at byte {offset}, or is several tars joined"
        zeros += len(piece)
    return None if zeros >= tarfile.BLOCKSIZE else "the tar is truncated: its end marker is missing"
