"""A folder of audio files. The first subfolder is the label; a `.txt`, `.lab` or `.json` beside a file describes it."""

import os
from collections.abc import Iterator
from pathlib import Path

from grainspeech.formats.entry import Entry, Item, ReadOptions, Source, attempt, name_from_path
from grainspeech.formats.paths import is_audio_name, walk_files
from grainspeech.formats.rttm import turns_of
from grainspeech.formats.side_files import attach
from grainspeech.formats.text import MAX_LINE
from grainspeech.remote.mirror import open_file


def read_folder(paths: list[Path], options: ReadOptions) -> Iterator[Item]:
    """`paths` are folders, or single audio files."""
    for path in paths:
        if not path.is_dir():
            yield attempt(str(path), _entry, path, path.as_posix(), None, options)
            continue
        for file in walk_files(path):
            if is_audio_name(file.name):
                relative = file.relative_to(path)
                label = relative.parts[0] if len(relative.parts) > 1 else None
                yield attempt(str(file), _entry, file, relative.as_posix(), label, options)


def _entry(file: Path, written: str, label: str | None, options: ReadOptions) -> Entry:
    source = Source("file", os.path.abspath(file))
    entry = Entry(
        str(file), (source,), {"path": written} | ({"label": label} if label else {}), name=name_from_path(written)
    )
    stem = os.path.splitext(file)[0]
    for suffix in ("txt", "lab", "json"):
        if side := next(filter(os.path.isfile, (f"{stem}.{suffix}", f"{stem}.{suffix.upper()}")), None):
            with open_file(side) as opened:
                content = opened.read() if os.path.getsize(side) <= MAX_LINE else None
            attach(entry, suffix, source, content, options.encoding)
    if os.path.isfile(f"{stem}.rttm"):
        entry.columns["supervisions"] = turns_of(Path(f"{stem}.rttm"), options.encoding, file.stem)
    return entry
