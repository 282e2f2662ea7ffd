"""Recognises the splits of a corpus, such as `train` and `dev`, in the names of its folders and files."""

import re
from collections.abc import Sequence
from pathlib import Path

_SPLIT = re.compile(r"(train|training|test|testing|dev|val|valid|validation|eval|evaluation)([-_.].*)?", re.IGNORECASE)
_SHARD_NUMBER = re.compile(r"([-_.][0-9]{4,}|\.(parquet|tar|tgz|zip)).*")


def split_level(names: Sequence[str]) -> int | None:
    """The depth at which every file lies in a split's folder. One class called `train` makes no split."""
    paths = [folder.split("/") for folder in {name.rpartition("/")[0] for name in names}]
    for level in (0, 1):
        folders = {"".join(path[level : level + 1]) for path in paths}
        if folders and all(map(_SPLIT.fullmatch, folders)):
            return level
    return None


def splits_of(files: list[Path], root: Path) -> dict[Path, str]:
    """By the folders or the names of shards and manifests, if all belong to splits and there are several."""
    splits = {}
    for file in files:
        parts = *file.relative_to(root).parts[:-1], _SHARD_NUMBER.sub("", file.name)
        splits[file] = next(filter(_SPLIT.fullmatch, parts), "")
    return splits if all(splits.values()) and len(set(splits.values())) > 1 else {}
