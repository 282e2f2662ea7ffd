"""CSV and TSV manifests: Common Voice, SpeechBrain, or any other with a header."""

from collections.abc import Iterator
from pathlib import Path

from grainspeech.errors import BadEntryError, GrainspeechError
from grainspeech.formats.csv_rows import CsvFile
from grainspeech.formats.entry import Entry, Item, ReadOptions, Rejected, attempt
from grainspeech.formats.paths import Finder
from grainspeech.formats.records import SYNONYMS, ColumnMap


def audio_column_names(options: ReadOptions) -> tuple[str, ...]:
    return (options.columns["audio"].lower(),) if "audio" in options.columns else SYNONYMS["audio"]


def read_csv(paths: list[Path], options: ReadOptions) -> Iterator[Item]:
    for path in paths:
        text_columns = [options.columns.get(ours, "") for ours in ("audio", "id", "text", "speaker")]
        file = CsvFile(path, options.encoding, audio_column_names(options), text_columns)
        try:
            columns = ColumnMap(file.names, options.columns)
            columns.require("audio")
        except BadEntryError as error:
            raise GrainspeechError(f"{path}:{file.line}: {error}.") from None
        ignores_stop = "stop" in columns.found and "stop" not in options.columns and not _has_later_start(file, columns)
        if ignores_stop:
            columns = ColumnMap(file.names, {"start": "", "stop": "", **options.columns})
        finder = Finder(path, options)
        for row in file:
            item = row if isinstance(row, Rejected) else attempt(row[0], columns.file_entry, *row, finder)
            if ignores_stop and isinstance(item, Entry):
                item.note = "stop_ignored"
            yield item


def _has_later_start(file: CsvFile, columns: ColumnMap) -> bool:
    """SpeechBrain recipes that load whole files also carry `start` and `stop`, with every start at 0."""
    return any(not isinstance(row, Rejected) and columns.get(row[1], "start") for row in file)
