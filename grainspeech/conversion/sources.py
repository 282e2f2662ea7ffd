"""Opens a `Source` as bytes, by whichever access it names, and an entry's sources as one audio stream."""

import contextlib
import io
import os
import re
import subprocess
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, cast

import numpy as np

from grainspeech.audio.decode import open_decoder
from grainspeech.audio.decoder import ArrayDecoder, Decoder, JoinedChannels
from grainspeech.audio.samples import narrowest
from grainspeech.base.errors import BadEntryError, brief
from grainspeech.conversion.downloads import Downloads
from grainspeech.conversion.through_lhotse import load_with_lhotse
from grainspeech.formats.entries.entry import Source
from grainspeech.formats.folders.trees import ZIP_ERRORS
from grainspeech.formats.parsing.text_files import UNPACK_ERRORS, open_unpacked
from grainspeech.remote.mirror import open_file, remote_of

_IN_MEMORY = 64 << 20  # larger members go through a temporary file


def describe(sources: tuple[Source, ...]) -> str:
    def name(source: Source) -> str:
        names = {
            "file": source.path,
            "command": f"the command {brief(source.detail)}",
            "inline": "its data",
            "lhotse": "the cut",
            "view": f"its {source.detail.partition(' ')[0]}",
            "parquet": f"column {source.detail}",
        }
        return names.get(source.access, f"{source.detail or f'byte {source.start}'} in {source.path}")

    return " + ".join(map(name, sources))


class _ZipFile(zipfile.ZipFile):
    """A zip archive that also closes the file that it reads."""

    def close(self) -> None:
        if file := self.fp:  # zipfile leaves open a file that it was given
            super().close()
            file.close()


class Opener(contextlib.AbstractContextManager["Opener"]):
    """Opens sources as bytes or as audio. It keeps the last container open, since a task reads member after member."""

    def __init__(self, upcoming: Iterable[Source] = ()) -> None:
        self._downloads = Downloads(upcoming)
        self._open: tuple[object, Any] | None = None

    def __exit__(self, *_: object) -> None:
        if self._open:
            self._open[1].close()
        self._open = None

    def _container(self, key: object, open_it: Callable[[], Any]) -> Any:
        if not self._open or self._open[0] != key:
            self.__exit__()
            self._open = key, open_it()
        return self._open[1]

    def seek(self, source: Source) -> BinaryIO:
        """The file that holds a range, at its start. It stays ours to close."""
        file = self._container(
            source.path, lambda: (open_unpacked if source.access == "packed" else open_file)(source.path)
        )
        file.seek(source.start)
        return file

    def open_bytes(self, source: Source) -> BinaryIO:
        try:
            if source.access == "file":
                return self._downloads.open(source.path)
            if source.access == "command":
                return _run(source.detail, source.path)
            if source.access == "parquet":
                return self._open_cell(source)
            if source.access == "zip":
                return self._open_member(source)
            if source.access in ("range", "packed", "inline"):
                return _copy(self.seek(source), source.size)
        except UNPACK_ERRORS as error:
            self.__exit__()
            raise BadEntryError(f"it cannot be read ({getattr(error, 'strerror', None) or error})") from None
        raise BadEntryError("it is a special file, or a link to nothing earlier in the tar")

    def _open_member(self, source: Source) -> BinaryIO:
        try:
            archive = self._container((source.path,), lambda: _ZipFile(open_file(source.path)))
            with archive.open(source.detail) as member:
                return _copy(member, source.size)
        except ZIP_ERRORS as error:
            raise BadEntryError(f"it cannot be unpacked ({error})") from None

    def _cell(self, source: Source) -> Any:
        from grainspeech.formats.parquet import CellReader  # pyarrow would slow the start of every worker

        in_list = re.fullmatch(r"(.+)\[([0-9]+)\]", source.detail)
        column = in_list[1] if in_list else source.detail
        try:
            cell = self._container((source.path, column), lambda: CellReader(source.path, column)).read(source.start)
            return cell[int(in_list[2])] if in_list else cell
        except (OSError, ValueError) as error:
            self.__exit__()
            raise BadEntryError(f"it cannot be read ({error})") from None

    def _open_cell(self, source: Source) -> BinaryIO:
        cell = self._cell(source)
        data = cell.get("bytes") if isinstance(cell, dict) else cell
        if data is None and cell and isinstance(cell.get("path"), str):
            path = os.path.join(os.path.dirname(source.path), cell["path"])
            if not os.path.isfile(path) and not remote_of(path):
                raise BadEntryError(f"it holds no bytes, and {brief(path, 300)} was not found")
            return self._downloads.open(path)
        if not isinstance(data, bytes):
            raise BadEntryError("it holds neither bytes nor a path")
        return io.BytesIO(data)

    @contextlib.contextmanager
    def _open_one(self, source: Source) -> Iterator[Decoder]:
        if source.access == "lhotse":
            samples, rate = load_with_lhotse(source.detail)
            yield ArrayDecoder(narrowest(samples.T), rate)
        elif source.access == "view":
            from grainspeech.conversion.view_sources import ViewDecoder  # views would slow the start of every worker

            yield ViewDecoder(source)
        elif source.access == "parquet" and isinstance(cell := self._cell(source), dict) and "array" in cell:
            if not cell["array"] or not isinstance(cell["sampling_rate"], int) or cell["sampling_rate"] <= 0:
                raise BadEntryError("it holds no samples, or no sampling_rate")
            yield ArrayDecoder(narrowest(np.atleast_2d(np.array(cell["array"], np.float32)).T), cell["sampling_rate"])
        else:
            with (
                self.open_bytes(source) as file,
                open_decoder(file, trust_header=source.access != "command") as decoder,
            ):
                yield decoder

    @contextlib.contextmanager
    def open_audio(self, sources: tuple[Source, ...]) -> Iterator[Decoder]:
        with contextlib.ExitStack() as stack:
            decoders = [stack.enter_context(self._open_one(source)) for source in sources]
            yield decoders[0] if len(decoders) == 1 else JoinedChannels(decoders)


def _scratch_file() -> BinaryIO:
    return cast(BinaryIO, tempfile.TemporaryFile(buffering=0))


def _copy(file: BinaryIO, size: int) -> BinaryIO:
    copy = io.BytesIO() if size <= _IN_MEMORY else _scratch_file()
    while copy.tell() < size:
        piece = file.read(min(size - copy.tell(), 1 << 20))
        if not piece:
            raise EOFError("the file that holds it is truncated")
        copy.write(piece)
    copy.seek(0)
    return copy


def _run(command: str, folder: str) -> BinaryIO:
    """Readers make a command source only if the user allowed commands."""
    output = _scratch_file()
    done = subprocess.run(
        command, shell=True, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE
    )
    if done.returncode:
        output.close()
        raise BadEntryError(f"it exited with {done.returncode}: {done.stderr.decode(errors='replace').strip()[-300:]}")
    output.seek(0)
    return output
