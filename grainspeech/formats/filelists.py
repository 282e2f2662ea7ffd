"""Lists with no header, usually with `|` between fields: VITS filelists and LJSpeech's metadata.csv."""

import contextlib
import difflib
import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from grainspeech.base.errors import BadEntryError, GrainspeechError
from grainspeech.formats.entries.entry import Entry, Item, ReadOptions, Rejected, attempt, name_from_path
from grainspeech.formats.entries.guesses import Guess, repeated, show_values
from grainspeech.formats.entries.paths import Finder, is_audio_name
from grainspeech.formats.parsing.line_splitting import Delimited, split_line
from grainspeech.formats.parsing.text_files import read_lines

_SAMPLE = 200


def _names_audio(field: str, finder: Finder) -> bool:
    with contextlib.suppress(BadEntryError):
        return is_audio_name(field) or is_audio_name(finder.clip(field).path)
    return False


def find_delimiter(path: Path, options: ReadOptions) -> str | None:
    """What separates the fields, if the first line is an entry and not a header."""
    line = next(read_lines(path, options.encoding), (0, ""))[1]
    finder = Finder(path, options)
    for delimiter in "|\t;,":
        fields = split_line(line, delimiter)
        if len(fields) > 1 and any(_names_audio(field, finder) for field in fields[:8]):
            return delimiter
    return None


def read_filelist(paths: list[Path], options: ReadOptions) -> Iterator[Item]:
    for path in paths:
        finder = Finder(path, options)
        delimiter = find_delimiter(path, options) or "|"
        records = Delimited(path, options.encoding, delimiter, next(read_lines(path, options.encoding), (0, ""))[1])
        sample = [
            [field.strip() for field in fields]
            for _, fields in itertools.islice(records, _SAMPLE)
            if isinstance(fields, list)
        ]
        counts = Counter(map(len, sample)) or {1: 1}
        count = max(sorted(counts, key=lambda count: (count == 1, count)), key=counts.__getitem__)
        columns = list(zip(*(fields for fields in sample if len(fields) == count), strict=True)) or [("",)]
        names = _given_names(path, count, options) if options.columns else _guess_names(columns, finder)
        layout = None if options.columns else _layout_guess(names)
        for number, fields in records:
            place = f"{path}:{number}"
            if isinstance(fields, str):
                yield Rejected(place, fields)
            else:
                yield attempt(place, _entry, place, fields, names, finder, layout)


def _layout_guess(names: list[str]) -> Guess | None:
    """The guess that the fields have these names, as yet without an example. A path alone leaves nothing to guess."""
    if len(names) == 1:
        return None
    numbers = {"audio" if name == "path" else name: number for number, name in enumerate(names, 1)}
    stated = (f"{name}={number}" for name, number in numbers.items() if not name.startswith("field_"))
    others = tuple(
        (f"the text is field {number}", repeated("--column", f"audio={numbers['audio']}", f"text={number}"))
        for name, number in numbers.items()
        if name not in ("audio", "text")
    )
    return Guess(f"the lines are {'|'.join(names)}", "", repeated("--column", *stated), others)


def _entry(place: str, fields: list[str], names: list[str], finder: Finder, layout: Guess | None) -> Entry:
    if len(fields) != len(names):
        raise BadEntryError(f"the line has {len(fields)} fields, and the others have {len(names)}")
    row = {name: field.strip() for name, field in zip(names, fields, strict=True)}
    written = row["path"]
    name = name_from_path(written) if is_audio_name(written) else written
    guesses = (layout._replace(example=f"{place}: {show_values(row)}"),) if layout else ()
    return Entry(place, (finder.clip(written),), row, row.pop("id", None) or None, name, guesses=guesses)


def _given_names(path: Path, count: int, options: ReadOptions) -> list[str]:
    names = [f"field_{number}" for number in range(1, count + 1)]
    for ours, number in {"audio": "1", **options.columns}.items():
        if number not in map(str, range(1, count + 1)):
            raise GrainspeechError(f"{path} has no header, so --column {ours}= takes a field number, 1 to {count}.")
        names[int(number) - 1] = "path" if ours == "audio" else ours
    if "path" not in names:
        raise GrainspeechError(f"{path}: say which field is the audio, as in --column audio=2.")
    return names


def _has_words(values: tuple[str, ...]) -> bool:
    return any(len(value.split()) > 1 for value in values)


def _guess_names(columns: list[tuple[str, ...]], finder: Finder) -> list[str]:
    """Fields that fit no known layout are kept as `field_<number>`."""
    names = [f"field_{number}" for number in range(1, len(columns) + 1)]
    audio = next((i for i, values in enumerate(columns[:8]) if _names_audio(values[0], finder)), 0)
    names[audio] = "path"
    others = [i for i, values in enumerate(columns) if i != audio and any(values)]
    if audio and len(others) > 3:  # FLEURS starts with a sentence's number, which is no speaker
        others = [i for i in others if i > audio] or others
    values = [columns[i] for i in others]
    if (
        len(others) >= 3
        and all(len(language) <= 5 and " " not in language for language in values[1])
        and not _has_words(values[0])
    ):
        guessed: tuple[str, ...] = ("speaker", "language", "text")  # Bert-VITS2
    elif len(others) >= 2:
        guessed = _guess_two(values[0], values[1], has_extension=is_audio_name(columns[audio][0]))
    else:
        guessed = ("text",)
    for i, name in zip(others, guessed, strict=False):
        names[i] = name
    return names


def _is_prose(values: tuple[str, ...]) -> bool:
    return _has_words(values) or not all(map(str.isascii, values))


def _guess_two(first: tuple[str, ...], second: tuple[str, ...], has_extension: bool) -> tuple[str, str]:
    """Two texts are LJSpeech's, a speaker first is VITS's, and a speaker last is StyleTTS's."""
    pairs = zip(first[:20], second[:20], strict=True)
    alike = [difflib.SequenceMatcher(None, one[:200], other[:200]).ratio() > 0.6 for one, other in pairs]
    if sum(alike) * 2 >= len(alike):
        return "text", "normalized_text"
    for is_text in (_has_words, _is_prose, lambda values: has_extension and not all(map(str.isdecimal, values))):
        if is_text(first) != is_text(second):
            return ("speaker", "text") if is_text(second) else ("text", "speaker")
    return ("speaker", "text") if has_extension else ("text", "normalized_text")
