"""`convert_recipe`: a known corpus, prepared by Lhotse's recipe for it and converted split by split."""

import contextlib
import inspect
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

from grainspeech.base.errors import GrainspeechError, import_extra, suggest
from grainspeech.conversion.convert import convert
from grainspeech.conversion.summary import Summary
from grainspeech.conversion.to_bucket import scratch_for
from grainspeech.formats.parsing.json_objects import read_objects
from grainspeech.store.folders import locate

_MANIFEST = re.compile(r"(.*?)[-_]?(recordings|cuts)[-_]?(.*?)\.jsonl?(\.gz)?")


def convert_recipe(
    name: str, root: str | Path, output: str | Path, arguments: Mapping[str, Any] | None = None, **options: Any
) -> dict[str, Summary]:
    """Converts a downloaded corpus by Lhotse's `prepare_<name>`, into a folder of `output` for each split.

    Nothing is downloaded. A split whose recordings have one supervision each gets an example for each supervision.

    Args:
      root: The recipe's first argument, usually the corpus's folder.
      arguments: Its others, such as `dataset_parts`.
      options: Those of `convert`.

    >>> sorted(gs.convert_recipe("yesno", "waves_yesno", "corpora/yesno", workers=1))
    ['test', 'train']
    """
    target = locate(output)
    folder = scratch_for(target, "recipes")
    if not os.path.exists(root):
        raise GrainspeechError(f"{root} does not exist. A recipe takes the folder of a corpus that is on this machine.")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        _prepare(name, Path(root).absolute(), folder, arguments or {})
        if not (splits := _find_splits(folder)):
            raise GrainspeechError(f"Lhotse's recipe {name} found no recordings in {root}.")
        summaries: dict[str, Summary] = {}
        for split, manifests in splits.items():
            cut = {"per_supervision": True} if _has_one_supervision_each(manifests) else {}
            summary = convert(manifests, str(target / split), **{**options, "format": "lhotse", **cut})
            summaries |= {split: summary} if summary else {}
        return summaries
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _offline(name: str) -> Iterator[None]:
    """A few recipes fetch a list of speakers or a dictionary as they go."""
    refusal = GrainspeechError(
        f"Lhotse's recipe {name} wants to download something. Run `lhotse prepare` yourself, and convert its manifests."
    )
    with mock.patch("socket.getaddrinfo", side_effect=refusal):
        yield


def _prepare(name: str, root: Path, folder: Path, arguments: Mapping[str, Any]) -> None:
    recipes = import_extra("lhotse.recipes", "lhotse", "--recipe")
    known = [function.removeprefix("prepare_") for function in dir(recipes) if function.startswith("prepare_")]
    if (plain := name.lower().replace("-", "_")) not in known:
        raise GrainspeechError(f"Lhotse has no recipe {name!r}. {suggest(plain, known)}")
    prepare = getattr(recipes, f"prepare_{plain}")
    signature = inspect.signature(prepare)
    place = "corpus_dir" if "corpus_dir" in signature.parameters else next(iter(signature.parameters))
    try:
        bound = signature.bind(**{place: root, "output_dir": folder, **arguments})
    except TypeError as error:
        others = ", ".join(key for key in signature.parameters if key not in (place, "output_dir"))
        raise GrainspeechError(f"The recipe {name}: {error}. --recipe-argument takes: {others or 'none'}.") from None
    try:
        with _offline(name):
            prepare(**bound.arguments)
    except GrainspeechError:
        raise
    except Exception as error:  # Lhotse reports bad input with assertions and every other type
        raise GrainspeechError(f"Lhotse's recipe {name} failed on {root}: {type(error).__name__}: {error}") from error


def _find_splits(folder: Path) -> dict[str, list[Path]]:
    """By Lhotse's names, `<corpus>_recordings_<split>`. Cuts count only where there are no recordings."""
    found = [(file, match) for file in sorted(folder.rglob("*")) if (match := _MANIFEST.fullmatch(file.name))]
    found = [item for item in found if item[1][2] == "recordings"] or found
    found = [item for item in found if next(read_objects(item[0], None), None)]
    has_variants = len({match[1] for _, match in found}) > 1
    splits = {}
    for file, match in found:
        variant = match[1] if has_variants else ""
        name = "-".join(filter(None, (variant, match[3]))) or "all"
        turns = file.with_name(file.name.replace("recordings", "supervisions", 1))
        splits[name] = [file, turns] if turns != file and turns.exists() else [file]
    return splits


def _has_one_supervision_each(manifests: list[Path]) -> bool:
    def names(path: Path, key: str) -> list[str]:
        return sorted(str(item[1].get(key)) for item in read_objects(path, None) if isinstance(item[1], dict))

    return len(manifests) == 2 and names(manifests[0], "id") == names(manifests[1], "recording_id")
