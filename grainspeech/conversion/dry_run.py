"""What a conversion would make, from the first entries and a few headers. Nothing is written."""

import contextlib
import dataclasses
import itertools
import os
import re
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from grainspeech.base.errors import BadEntryError
from grainspeech.base.units import format_bytes, format_count, format_duration
from grainspeech.conversion.recipe import Recipe, Settings
from grainspeech.conversion.scan import short_name
from grainspeech.conversion.sources import Opener
from grainspeech.conversion.space import measure
from grainspeech.conversion.summary import describe_guesses, describe_notes, describe_unread, tally, tally_guesses
from grainspeech.formats.entries.entry import Entry, Item, Rejected, Unread
from grainspeech.formats.entries.guesses import show_values
from grainspeech.formats.entries.paths import is_audio_name, walk_names
from grainspeech.formats.parsing.text_files import find_unpacker
from grainspeech.remote.mirror import open_file

_READING_SECONDS, _MEASURING_SECONDS = 3.0, 2.0
MOST_READ = 20_000
_MOST_MEASURED, _SHOWN = 256, 3


@dataclasses.dataclass(frozen=True)
class Preview:
    """What a dry run found, and what the conversion would make.

    `examples` is exact if `read` equals it, and `seconds` if `measured` does. Otherwise they are estimates.
    """

    formats: list[str]
    columns: dict[str, str]  # our name, and the input's
    rows: list[dict[str, Any]]
    read: int
    measured: int
    examples: int | None  # None if reading stopped, and the rest cannot be judged; the figures are then of `read`
    seconds: float
    bytes: dict[str, int]  # under each codec
    bad: int
    first_bad: str | None
    notes: dict[str, int]
    unread: list[dict[str, Any]]
    guesses: list[dict[str, Any]]  # as in a summary, among the entries that were read

    def __str__(self) -> str:
        count = format_count(self.examples or self.read, "example")
        if self.examples is None:
            count = f"More than {count}"
        elif self.examples > self.read:
            count = f"About {count}"
        sizes = ", ".join(f"{codec} {format_bytes(size)}" for codec, size in self.bytes.items())
        names = (ours if ours == theirs else f"{ours} (from {theirs})" for ours, theirs in self.columns.items())
        lines = [f"Format: {', '.join(self.formats)}", f"Columns: {', '.join(names) or 'none'}"]
        lines += [f"  {show_values(row)}" for row in self.rows]
        if self.measured:
            lines += [
                f"{count}, {format_duration(self.seconds)} of audio, judged by {self.measured:,}.",
                f"Estimated size: {sizes}",
            ]
        else:
            lines.append(f"{count}. No audio could be measured.")
        lines += [f"Bad entries: {self.bad:,}. The first: {self.first_bad}"] if self.bad else []
        lines += describe_notes(self.notes) + describe_guesses(self.guesses) + describe_unread(self.unread)
        return "\n".join([*lines, "Nothing was written."])


def preview(
    items: Iterable[Item], inputs: list[tuple[str, Path]], settings: Settings, output: str, id_prefix: str
) -> Preview:
    first = list[Entry]()
    sample = list[Entry]()
    step = 1
    read = 0
    bad = list[str]()
    unread = dict[str, Unread]()
    notes = Counter[str]()
    guesses = dict[str, dict[str, Any]]()
    columns = dict[str, str]()
    names = set[str]()
    deadline = time.monotonic() + _READING_SECONDS
    stopped_at = None
    for item in items:
        if isinstance(item, Unread):
            tally(unread, item)
            continue
        if isinstance(item, Rejected):
            bad.append(f"{item.place}: {item.cause}")
        else:
            if read < _SHOWN:
                first.append(item)
            if read % step == 0:
                sample.append(item)
            if len(sample) > _MOST_MEASURED:
                sample, step = sample[::2], 2 * step
            read += 1
            names.add(item.name if item.id is None else item.id)
            notes.update(item.notes)
            tally_guesses(guesses, item)
            columns |= {name: name for name in item.columns if name not in columns}
            columns |= {ours: theirs for ours, theirs in item.roles.items() if theirs}
        if read + len(bad) >= (_MOST_MEASURED if time.monotonic() > deadline else MOST_READ):
            stopped_at, unread = item.place, {}  # what is unread cannot be told from a part
            break
    share = _share_read(inputs, stopped_at, read + len(bad)) if stopped_at else 1.0
    examples = round(read / share) if share else None
    measured, seconds, sizes = _measure_sample(sample, settings, bad)
    scale = (examples or read) / max(measured, 1)
    ids = [id_prefix + (entry.id or name) for entry, name in zip(first, _stored_names(first, names), strict=True)]
    return Preview(
        list(dict.fromkeys(format for format, _ in inputs)),
        columns,
        [{"id": id, **entry.columns} for id, entry in zip(ids, first, strict=True)],
        read,
        measured,
        examples,
        seconds * scale,
        {codec: round(size * scale) for codec, size in sizes.items()},
        len(bad),
        bad[0] if bad else None,
        dict(notes),
        [each.report(output, settings.arguments()) for each in unread.values()],
        list(guesses.values()),
    )


def _stored_names(entries: list[Entry], names: set[str]) -> list[str]:
    """As the conversion does, this leaves out the folders if the `names` that were read are distinct without them."""
    are_distinct = len({short_name(name) for name in names}) == len(names)
    return [short_name(entry.name) if are_distinct else entry.name for entry in entries]


def _measure_sample(sample: list[Entry], settings: Settings, bad: list[str]) -> tuple[int, float, dict[str, float]]:
    measured = 0
    seconds = 0.0
    sizes = dict[str, float]()
    deadline = time.monotonic() + _MEASURING_SECONDS
    with Opener() as opener:
        for entry in sample:
            recipe = Recipe(entry.sources, entry.channels, entry.segment, entry.arrays, entry.rate)
            try:
                size = measure(opener, iter([recipe]), settings)
            except BadEntryError as error:
                bad.append(f"{entry.place}: {error}")
                continue
            if size:
                measured, seconds = measured + 1, seconds + size.seconds
                sizes = {codec: sizes.get(codec, 0) + written for codec, written in size.written.items()}
            if time.monotonic() > deadline:
                break
    return measured, seconds, sizes


def _share_read(inputs: list[tuple[str, Path]], place: str, entries: int) -> float | None:
    """By the audio files of folders, or by the bytes of manifests and shards up to the entry at `place`."""
    paths = [path for _, path in inputs]
    if all(format == "folder" for format, _ in inputs):
        files = (name for path in paths for name in (walk_names(path) if path.is_dir() else [path.name]))
        return min(entries / sum(map(is_audio_name, files)), 1.0)
    current = next((i for i, path in enumerate(paths) if place.startswith(f"{path}:")), None)
    if current is None or any(map(Path.is_dir, paths)):
        return None
    done = sum(map(os.path.getsize, paths[:current]))
    line = re.fullmatch(r":([0-9]+)", place.removeprefix(str(paths[current])))
    if line and int(line[1]) > 1 and not find_unpacker(paths[current]):
        with contextlib.closing(open_file(paths[current])) as file:
            done += sum(map(len, itertools.islice(file, int(line[1]))))
    return done / sum(map(os.path.getsize, paths)) or None
