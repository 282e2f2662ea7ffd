"""Expands an input that stands for several files: commas, braces in NeMo's spellings, and `*`."""

import glob
import math
import os
import re
from pathlib import Path

import braceexpand

from grainspeech.base.errors import GrainspeechError, brief
from grainspeech.remote.mirror import Mirror, remote_of
from grainspeech.remote.paths import is_url

MAX_EXPANSION = 1_000_000
_MAX_PATTERN = 1 << 20
_MAX_GROUPS = 32
_SPELLED = re.compile(r"(?:[(\[<]|_OP_)([^/]*?(?:\.\.|,)[^/]*?)(?:[)\]>]|_CL_)")
_RANGE = re.compile(r"\{(-?\d+|[A-Za-z])\.\.(-?\d+|[A-Za-z])(?:\.\.-?(\d{1,18}))?\}")


def expand_braces(pattern: str) -> list[str]:
    """Shell expansion. Brackets count as braces only around a range or a list, so `data (v2)/` stays."""
    if len(pattern) > 4096 or pattern.count("{") > _MAX_GROUPS:
        raise GrainspeechError(f"{brief(pattern)} is past the limit of 4,096 characters or {_MAX_GROUPS} braces.")
    pattern = _SPELLED.sub(r"{\1}", pattern)
    if _most_names(pattern) > MAX_EXPANSION:
        raise GrainspeechError(f"{brief(pattern)} expands past the limit of {MAX_EXPANSION:,} names.")
    try:
        return list(braceexpand.braceexpand(pattern, escape=False))
    except braceexpand.UnbalancedBracesError:
        raise GrainspeechError(f"{pattern} is neither a file nor a pattern: its braces do not match.") from None


def _most_names(pattern: str) -> int:
    """An upper bound, found without expanding."""
    sizes = []
    for first, last, step in _RANGE.findall(pattern):
        span = 52 if first.isalpha() or last.isalpha() else abs(int(last) - int(first))
        sizes.append(span // max(int(step or 1), 1) + 1)
    open_lists: list[int] = []
    for character in pattern:
        if character == "{":
            open_lists.append(1)
        elif character == "," and open_lists:
            open_lists[-1] += 1
        elif character == "}" and open_lists:
            sizes.append(open_lists.pop())
    return math.prod(sizes)


def _split_commas(text: str) -> list[str]:
    parts, depth = [""], 0
    for token in re.split(r"([,{}()\[\]<>]|_OP_|_CL_)", text):
        if token in ("{", "(", "[", "<", "_OP_"):
            depth += 1
        elif token in ("}", ")", "]", ">", "_CL_"):
            depth -= 1
        if token == "," and depth <= 0:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts if part.strip()]


def natural_order(path: str | Path) -> list[int | str]:
    """A sort key that puts `audio_2` before `audio_10`."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def _matches(name: str, mirror: Mirror | None) -> list[str]:
    """Of a name with `*`. In a bucket, that needs a listing of each folder on the way."""
    if mirror and remote_of(name):
        parent = os.path.dirname(name)
        for folder in _matches(parent, mirror) if "*" in parent else [parent]:
            mirror.look_at(os.path.join(folder, "*"))
        if not remote_of(parent):  # it is a whole bucket
            mirror.look_at(name)
    return glob.glob("*".join(map(glob.escape, name.split("*"))))


def expand_input(text: str, mirror: Mirror | None = None) -> list[Path]:
    """The files that one input stands for, all of which exist. A path that exists is taken as it is."""
    if len(text) > _MAX_PATTERN:
        raise GrainspeechError(f"{brief(text)} is longer than the limit of {_MAX_PATTERN:,} characters.")
    if is_url(text) and not mirror:
        raise GrainspeechError(f"{text}: only local paths can be given here. `grainspeech convert` reads buckets.")
    if os.path.exists(text):
        return [Path(text)]
    paths: list[Path] = []
    for part in map(os.path.expanduser, _split_commas(text)):
        for name in [part] if os.path.exists(part) else expand_braces(part):
            if mirror and is_url(name):
                name = str(mirror.path_of(name))
            if matches := [name] if os.path.exists(name) else _matches(name, mirror):
                paths += map(Path, sorted(matches, key=natural_order))
            else:
                origin = "" if name == text else f" (from {brief(text, 200)})"
                raise GrainspeechError(f"{name}{origin} does not exist.")
    if not paths:
        raise GrainspeechError(f"The input {text!r} names no file.")
    for path in paths if mirror else ():
        mirror.look_into(path)  # type: ignore[union-attr]
    return paths
