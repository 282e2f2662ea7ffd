"""Arrays that are worked out from a corpus once, and memory-mapped from the cache by later runs."""

import contextlib
import fcntl
import io
import json
import shutil
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from grainspeech.remote.cache import default_cache
from grainspeech.store.files import locked, sync
from grainspeech.store.layout import Table

_SIZES = "sizes.json"


def cached_arrays(write: Callable[..., None], dtypes: Sequence[Any], name: str | None) -> list[Table]:
    """`write` is given a binary file for each array. `name` must cover all that they depend on; None keeps nothing."""
    if name is not None:
        folder = default_cache() / "columns" / name
        try:
            return _mapped(folder, dtypes) or _make(folder, write, dtypes)
        except OSError as error:
            warnings.warn(f"Nothing is cached, since {folder} cannot be written ({error.strerror}).", stacklevel=1)
    files = [io.BytesIO() for _ in dtypes]
    write(*files)
    return [np.frombuffer(file.getvalue(), dtype) for file, dtype in zip(files, dtypes, strict=True)]


def _make(folder: Path, write: Callable[..., None], dtypes: Sequence[Any]) -> list[Table]:
    with locked(folder.with_suffix(".lock"), fcntl.LOCK_EX):  # the other ranks of this machine wait for the first
        if not _mapped(folder, dtypes):
            partial = Path(tempfile.mkdtemp(prefix=f".{folder.name}-", dir=folder.parent))
            paths = [partial / f"{number}.bin" for number in range(len(dtypes))]
            try:
                with contextlib.ExitStack() as stack:
                    write(*(stack.enter_context(open(path, "wb")) for path in paths))
                for path in paths:
                    sync(path)
                (partial / _SIZES).write_text(json.dumps([path.stat().st_size for path in paths]))
                shutil.rmtree(folder, ignore_errors=True)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
        return _map(folder, dtypes)


def _map(folder: Path, dtypes: Sequence[Any]) -> list[Table]:
    """Raises `ValueError` if a file is shorter than it was."""
    return [
        np.memmap(folder / f"{number}.bin", np.uint8, "r", shape=size).view(dtype, np.ndarray)
        if size
        else np.zeros(0, dtype)
        for number, (dtype, size) in enumerate(zip(dtypes, json.loads((folder / _SIZES).read_bytes()), strict=True))
    ]


def _mapped(folder: Path, dtypes: Sequence[Any]) -> list[Table] | None:
    with contextlib.suppress(OSError, ValueError):
        return _map(folder, dtypes)
    return None
