"""The `csv` format: manifests of Common Voice, SpeechBrain, or any other CSV or TSV with a header.

`parsing/csv_file` gives the rows, and `entries/column_meanings` makes entries of them.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from grainspeech.base.errors import BadEntryError, GrainspeechError
from grainspeech.formats.entries.column_meanings import (
    STOP_IS_SAMPLES,
    STOP_IS_SECONDS,
    SYNONYMS,
    ColumnMap,
    meaning_of_stop,
)
from grainspeech.formats.entries.entry import Entry, Item, ReadOptions, Rejected, attempt
from grainspeech.formats.entries.guesses import Guess, repeated, show_values
from grainspeech.formats.entries.paths import Finder, is_audio_name
from grainspeech.formats.parsing.csv_file import CsvFile


def audio_column_names(options: ReadOptions) -> tuple[str, ...]:
    return (options.columns["audio"].lower(),) if "audio" in options.columns else SYNONYMS["audio"]


def read_csv(paths: list[Path], options: ReadOptions) -> Iterator[Item]:
    for path in paths:
        text_columns = [options.columns.get(ours, "") for ours in ("audio", "id", "text", "speaker")]
        file = CsvFile(path, options.encoding, audio_column_names(options), text_columns, options.decimal_mark)
        try:
            columns = ColumnMap(file.names, options.columns)
            columns.require("audio")
        except BadEntryError as error:
            _refuse_headless(path, file)
            raise GrainspeechError(f"{path}:{file.line}: {error}.") from None
        guesses_stop = "stop" in columns.theirs and "end" not in columns.theirs and "stop" not in options.columns
        rows = (row[1] for row in file if not isinstance(row, Rejected))
        keys = columns.theirs.get("start", ""), columns.theirs.get("stop", "")
        bounds = ((row.get(keys[0]) or 0, row.get(keys[1]) or 0) for row in rows)
        meaning = meaning_of_stop(path, bounds, zero_starts_cut=False) if guesses_stop else {}
        columns = ColumnMap(file.names, meaning | dict(options.columns))
        ignores_stop = meaning.get("start") == ""
        finder = Finder(path, options)
        for row, number_guesses in file.rows_and_guesses():
            item = row if isinstance(row, Rejected) else attempt(row[0], columns.file_entry, *row, finder)
            if isinstance(item, Entry):
                item.guesses += number_guesses
            if ignores_stop and isinstance(item, Entry):
                item.notes += ("stop_ignored",)
                item.guesses += (_whole_file_guess(item, keys[1]),)
            yield item


def _whole_file_guess(entry: Entry, stop: str) -> Guess:
    example = f"{entry.place}: {show_values({stop: entry.columns[stop]})}"
    others = (("it ends the example, in samples", STOP_IS_SAMPLES), ("it ends it in seconds", STOP_IS_SECONDS))
    return Guess("stop cuts nothing, since every start is 0", example, repeated("--column", "start=", "stop="), others)


def _refuse_headless(path: Path, file: CsvFile) -> None:
    """Naming a value of the first row as a column would lose that row."""
    if any(re.fullmatch(r"-?[0-9.]+|.*/.*|(\S+\s+){3,}\S+", name) or is_audio_name(name) for name in file.names):
        raise GrainspeechError(
            f"{path}:{file.line}: this looks like a row and not a header, and none of its fields names an audio file "
            "that was found. Add a header, or pass --audio-root and name fields by number, as in --format filelist "
            "--column audio=1 --column text=2. A table of ids and texts goes with a folder, as --transcripts."
        )
