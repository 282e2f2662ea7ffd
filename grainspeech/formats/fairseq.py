"""fairseq's wav2vec and HuBERT lists: a root folder, then a path and its samples on each line."""

import itertools
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from grainspeech.base.errors import BadEntryError, GrainspeechError, brief
from grainspeech.formats.entries.entry import Entry, Item, ReadOptions, Source, attempt, name_from_path
from grainspeech.formats.entries.paths import Finder
from grainspeech.formats.parsing.text_files import read_lines

_ROW = re.compile(r"([^\t]+)\t([0-9]{1,18})\s*")
_LABELS = {".wrd": "text", ".ltr": "letters", ".phn": "phones", ".km": "km"}


def is_fairseq(lines: list[str]) -> bool:
    return (
        len(lines) > 1
        and "\t" not in lines[0].strip()
        and 2 * sum(1 for _ in filter(_ROW.fullmatch, lines)) >= len(lines)
    )


def _label_lines(path: Path, encoding: str | None, rows: int, manifest: Path) -> Iterator[str]:
    """A blank line is an empty label only if there would otherwise be too few."""
    filled = total = last = 0
    for total, line in read_lines(path, encoding, keep_blank=True):
        filled, last = (filled + 1, total) if line.strip() else (filled, last)
    if filled != rows and not last <= rows <= total:
        raise GrainspeechError(f"{path} has {filled:,} lines, and {manifest} has {rows:,} files. They go line by line.")
    return (line.strip() for _, line in read_lines(path, encoding, keep_blank=filled != rows))


def _label_files(path: Path, given: Sequence[str], is_only_list: bool) -> dict[str, Path]:
    """By column: the files that are named after a list, beside it or where `--transcripts` says."""

    def named_after_list(folder: Path) -> list[Path]:
        suffixes = [spelling for suffix in _LABELS for spelling in (suffix.upper(), suffix)]
        return list(filter(Path.is_file, map((folder / path.name).with_suffix, suffixes)))

    files = named_after_list(path.parent)
    for place in map(Path, given):
        if not place.is_dir() and not (place.is_file() and place.suffix.lower() in _LABELS):
            raise GrainspeechError(
                f"--transcripts {place} is no folder, and no file that ends in {', '.join(_LABELS)}."
            )
        if place.is_dir() and not named_after_list(place):
            raise GrainspeechError(f"--transcripts {place} has no labels for {path}, such as {path.stem}.km.")
        if place.is_dir():
            files += named_after_list(place)
        elif is_only_list or place.stem == path.stem:
            files.append(place)
    by_suffix = {file.suffix.lower(): file for file in files}
    return {column: by_suffix[suffix] for suffix, column in _LABELS.items() if suffix in by_suffix}


def read_fairseq(paths: list[Path], options: ReadOptions) -> Iterator[Item]:
    for path in paths:
        finder = Finder(path, options)
        lines = read_lines(path, options.encoding)
        root = next(lines, (0, ""))[1].strip()
        rows = sum(1 for _ in read_lines(path, options.encoding)) - 1
        labels = {}
        for column, file in _label_files(path, options.transcripts, is_only_list=len(paths) == 1).items():
            labels[column] = _label_lines(file, options.encoding, rows, path)
        for number, line in itertools.islice(lines, max(rows, 0)):
            columns = {column: next(values) for column, values in labels.items()}
            yield attempt(f"{path}:{number}", _entry, f"{path}:{number}", root, line, columns, finder)


def _find(root: str, written: str, finder: Finder) -> Source:
    """The root is of the machine that made the list, so the files may now lie beside the list."""
    archive, is_in_zip, _ = written.partition(".zip:")
    file = f"{archive}.zip" if is_in_zip else written
    is_beside = not finder.find(root, posixpath.isdir) and finder.find(file)
    return finder.source(written if is_beside else posixpath.join(root, written))


def _entry(place: str, root: str, line: str, labels: dict[str, str], finder: Finder) -> Entry:
    if not (row := _ROW.fullmatch(line)):
        raise BadEntryError(f"expected a path, a tab and a number of samples, and found {brief(line)}")
    entry = Entry(place, (_find(root, row[1], finder),), {"path": row[1], **labels})
    entry.name = row[1] if ".zip:" in row[1] else name_from_path(row[1])
    if "km" in labels:
        if not re.fullmatch(r"(?:[0-9]{1,9}(?:\s+|$))*+", labels["km"]):
            raise BadEntryError(f"its line of the .km file is not whole numbers: {brief(labels['km'])}")
        entry.columns["km"] = list(map(int, labels["km"].split()))
    if "letters" in labels and "text" not in labels:
        entry.columns["text"] = " ".join("".join(labels["letters"].split()).replace("|", " ").split())
    return entry
