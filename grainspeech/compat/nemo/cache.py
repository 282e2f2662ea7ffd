"""Converts the manifests that a NeMo config names, once, however many ranks ask."""

import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xxhash

from grainspeech.base.errors import GrainspeechError
from grainspeech.conversion.convert import convert
from grainspeech.corpus.corpus import Corpus
from grainspeech.formats.entries.patterns import expand_input
from grainspeech.store.files import locked
from grainspeech.store.layout import METADATA_FILE


def expand(inputs: Any) -> Iterator[Path]:
    """NeMo nests lists of manifests and of tars."""
    if isinstance(inputs, list):
        for item in inputs:
            yield from expand(item)
    else:
        yield from expand_input(str(inputs))


def cached_corpus(inputs: list[Any], cache: Path, format: str | None, sample_rate: int) -> Corpus:
    """A changed manifest or tar gets a new folder. A changed audio file alone goes unnoticed."""
    paths = list(expand(inputs))
    if not paths:
        raise GrainspeechError("The NeMo config names no manifest.")
    stamps = [(os.path.abspath(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    folder = cache / f"{paths[0].stem}-{xxhash.xxh3_64_hexdigest(ascii((stamps, format, sample_rate)).encode())}"
    if not (folder / METADATA_FILE).exists():
        try:
            with locked(folder.with_name(f"{folder.name}.lock"), fcntl.LOCK_EX):
                if not (folder / METADATA_FILE).exists():
                    convert(paths, folder, format=format, sample_rate=sample_rate)
        except OSError as error:
            raise GrainspeechError(f"{cache} cannot be written ({error.strerror}). Pass another cache=.") from None
    return Corpus(folder)
