"""Headerless lists with `|` between fields: VITS filelists and LJSpeech's metadata.csv. Quotes are text."""

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from grainspeech.errors import BadEntryError, GrainspeechError
from grainspeech.formats.entry import Entry, Item, ReadOptions, attempt, name_from_path
from grainspeech.formats.paths import Finder, is_audio_name
from grainspeech.formats.text import read_lines

_SAMPLE = 200


def read_filelist(paths: list[Path], options: ReadOptions) -> Iterator[Item]:
    for path in paths:
        sample = [line.strip().split("|") for _, line in itertools.islice(read_lines(path, options.encoding), _SAMPLE)]
        if not sample:
            raise GrainspeechError(f"{path}: there are no entries.")
        names, finder = _field_names(path, sample, options), Finder(path, options, cwd_first=True)
        for number, line in read_lines(path, options.encoding):
            place = f"{path}:{number}"
            yield attempt(place, _entry, place, [field.strip() for field in line.split("|")], names, finder)


def _entry(place: str, fields: list[str], names: list[str], finder: Finder) -> Entry:
    if len(fields) != len(names):
        raise BadEntryError(f"the line has {len(fields)} fields between | signs, and the others have {len(names)}")
    row = dict(zip(names, fields, strict=True))
    written = row["path"]
    name = name_from_path(written) if is_audio_name(written) else written
    return Entry(place, (finder.clip(written),), row, row.pop("id", None) or None, name)


def _field_names(path: Path, sample: list[list[str]], options: ReadOptions) -> list[str]:
    counts = Counter(map(len, sample))
    count = max(sorted(counts, key=lambda count: (count == 1, count)), key=counts.__getitem__)
    if options.columns:
        names = ["path", *(f"field_{number}" for number in range(2, count + 1))]
        if "audio" in options.columns:
            names[0] = "field_1"
        for ours, number in options.columns.items():
            if number not in map(str, range(1, count + 1)):
                raise GrainspeechError(f"{path} has no header, so --column {ours}= takes a field number, 1 to {count}.")
            names[int(number) - 1] = "path" if ours == "audio" else ours
        if "path" not in names:
            raise GrainspeechError(f"{path}: say which field is the audio, as in --column audio=2.")
        return names
    if count == 3:
        return ["path", *_guess_two([fields for fields in sample if len(fields) == 3])]
    if count > 4:
        raise GrainspeechError(
            f"{path} has {count} fields a line. Name them by number: --column speaker=2 --column text=4."
        )
    return {1: ["path"], 2: ["path", "text"], 4: ["path", "speaker", "language", "text"]}[count]


def _guess_two(sample: list[list[str]]) -> tuple[str, str]:
    paths, seconds, thirds = ([field.strip() for field in column] for column in zip(*sample, strict=True))
    if (
        all(map(str.isdecimal, thirds))
        and not all(map(str.isdecimal, seconds))
        and len(set(seconds)) > len(set(thirds))
    ):
        return "text", "speaker"  # StyleTTS
    is_repeated = sum(map(str.__eq__, seconds, thirds)) * 2 > len(sample)
    only_third_has_words = not any(" " in text for text in seconds) and any(" " in text for text in thirds)
    if not only_third_has_words and (is_repeated or not is_audio_name(paths[0])):
        return "text", "normalized_text"  # LJSpeech
    return "speaker", "text"  # VITS
