"""Picks the reader for some inputs."""

from collections.abc import Callable, Iterator
from pathlib import Path

from grainspeech.errors import GrainspeechError, suggest
from grainspeech.formats.entry import Item, ReadOptions
from grainspeech.formats.nemo import read_nemo

Reader = Callable[[list[Path], ReadOptions], Iterator[Item]]
READERS: dict[str, Reader] = {"nemo": read_nemo}


def read_inputs(paths: list[Path], format: str | None, options: ReadOptions) -> Iterator[Item]:
    if format is not None and format not in READERS:
        raise GrainspeechError(f"There is no format {format!r}. {suggest(format, READERS)}")
    return READERS[format or "nemo"](paths, options)
