"""The parts of a pass. Each is a function of some consecutive rows, so any process can make any of them."""

import contextlib
import contextvars
import functools
import io
import json
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from grainspeech.base.passes import progress, running_pass, warn
from grainspeech.remote.files import RemoteFile
from grainspeech.remote.paths import upload
from grainspeech.store.column_tables import Indices
from grainspeech.store.files import replacing
from grainspeech.store.folders import Location
from grainspeech.store.layout import Table
from grainspeech.store.pages import HEADER_LOCK

PART_ROWS = 1 << 14
Part = dict[str, Table]
MakePart = Callable[[Indices], Part]
_WARNINGS = "_warnings"
_MOST_TASKS = 256  # of one pass, since each is sent all that its parts are made from


class Filling(NamedTuple):
    """How `grainspeech plan --fill-cache` shares out the parts.

    Attributes:
      run: Calls a function on each task, in other processes, and yields something as each ends.
      share: This job's number and the number of jobs, if it is to make only its own share.
    """

    run: Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]
    share: tuple[int, int] | None = None


FILLING: contextvars.ContextVar[Filling | None] = contextvars.ContextVar("filling", default=None)


class OtherPartsMissingError(BaseException):
    """This job has made its share of a pass, and others have not. It is no `Exception`, so no field can catch it."""


class Parts:
    """The parts of one pass. Those that `--fill-cache` makes are kept in `folder` until the pass is finished."""

    def __init__(self, folder: Location | None, count: int, size: int, make: MakePart) -> None:
        self._folder = folder
        self._count = count
        self._size = size
        self._make = make
        self._numbers = range(max(-(-count // size), 1))  # even no rows make a part, which gives the arrays' types

    def _name(self, number: int) -> str:
        return f"{number:06d}-of-{self._size}.npz"

    def _make_part(self, number: int) -> Part:
        with running_pass(None) as given:
            part = self._make(np.arange(number * self._size, min((number + 1) * self._size, self._count)))
        return part | {_WARNINGS: np.frombuffer(json.dumps(given).encode(), np.uint8)}

    def save(self, folder: Location, numbers: list[int]) -> None:
        """Makes these parts and keeps them."""
        for number in numbers:
            part: Any = self._make_part(number)
            if isinstance(folder, Path):
                folder.mkdir(parents=True, exist_ok=True)
                with replacing(folder / self._name(number)) as temporary, open(temporary, "wb") as file:
                    np.savez(file, **part)
            else:
                with tempfile.TemporaryDirectory() as scratch:
                    np.savez(Path(scratch, "part.npz"), **part)
                    upload({Path(scratch, "part.npz"): self._name(number)}, folder)

    def _load(self, folder: Location, number: int) -> Part:
        path = folder / self._name(number)
        try:
            data = path.read_bytes() if isinstance(path, Path) else RemoteFile(path).read()
            with HEADER_LOCK, np.load(io.BytesIO(data), allow_pickle=False) as arrays:
                return dict(arrays)
        except (FileNotFoundError, zipfile.BadZipFile, ValueError, EOFError):  # a zip has a checksum for each array
            return self._make_part(number)

    def _missing(self, folder: Location) -> list[int]:
        saved = saved_names(folder)
        return [number for number in self._numbers if self._name(number) not in saved]

    def _fill(self, folder: Location, filling: Filling) -> None:
        missing = self._missing(folder)
        if filling.share:
            job, jobs = filling.share
            missing = [number for number in missing if number % jobs == job]
        if missing:
            with running_pass(None):  # a part may need another pass, which is then shared out too
                self._make(np.arange(min(self._count, 1)))
            tasks = [some.tolist() for some in np.array_split(missing, min(len(missing), _MOST_TASKS))]
            for _ in progress(filling.run(functools.partial(self.save, folder), tasks), len(tasks)):
                pass
        if filling.share and (others := self._missing(folder)):
            raise OtherPartsMissingError(len(others))

    def __iter__(self) -> Iterator[Part]:
        """Every part in order. Those that are not kept are made now."""
        folder = self._folder if len(self._numbers) > 1 else None
        filling = FILLING.get()
        if folder is not None and filling:
            self._fill(folder, filling)
        missing = set(self._numbers if folder is None else self._missing(folder))
        for number in progress(self._numbers, len(self._numbers)):
            part = self._make_part(number) if folder is None or number in missing else self._load(folder, number)
            for message in json.loads(part.pop(_WARNINGS).tobytes()):
                warn(message)
            yield part


def saved_names(folder: Location) -> set[str]:
    try:
        if isinstance(folder, Path):
            return {path.name for path in folder.iterdir()}
        return {child.key.rpartition("/")[2] for child in folder.children()}
    except (FileNotFoundError, NotADirectoryError):
        return set()


def remove_parts(folder: Location) -> None:
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
        return
    for name in saved_names(folder):
        with contextlib.suppress(FileNotFoundError):
            (folder / name).delete()
