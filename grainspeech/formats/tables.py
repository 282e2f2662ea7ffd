"""CSV and TSV manifests: Common Voice, SpeechBrain, or any other with a header."""

from collections.abc import Iterator
from pathlib import Path

from grainspeech.errors import BadEntryError, GrainspeechError
from grainspeech.formats.csv_rows import CsvFile
from grainspeech.formats.entry import Entry, Item, ReadOptions, Rejected, attempt
from grainspeech.formats.paths import Finder
from grainspeech.formats.records import SYNONYMS, ColumnMap

_SHORTEST_IN_SAMPLES = 100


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
        guesses_stop = "stop" in columns.theirs and "end" not in columns.theirs and "stop" not in options.columns
        meaning = _meaning_of_stop(path, file, columns) if guesses_stop else {}
        columns, ignores_stop = ColumnMap(file.names, meaning | dict(options.columns)), meaning.get("start") == ""
        finder = Finder(path, options)
        for row in file:
            item = row if isinstance(row, Rejected) else attempt(row[0], columns.file_entry, *row, finder)
            if ignores_stop and isinstance(item, Entry):
                item.notes += ("stop_ignored",)
            yield item


def _meaning_of_stop(path: Path, file: CsvFile, columns: ColumnMap) -> dict[str, str]:
    """Decided for the whole file, since a spreadsheet saves 3.0 seconds as 3."""
    has_later_start, longest = False, 0
    for row in file:
        start, stop = (
            (0, 0) if isinstance(row, Rejected) else (columns.get(row[1], end) or 0 for end in ("start", "stop"))
        )
        if isinstance(start, float) or isinstance(stop, float):
            return {"end": columns.theirs["stop"], "stop": ""}
        if not isinstance(start, int) or not isinstance(stop, int):
            return {}  # the row will be rejected
        has_later_start, longest = has_later_start or start > 0, max(longest, stop - start)
    if not has_later_start:  # SpeechBrain recipes that load whole files carry these columns too
        return {"start": "", "stop": ""}
    if longest < _SHORTEST_IN_SAMPLES:
        raise GrainspeechError(
            f"{path}: start and stop could be seconds (pass --column end=stop) or samples (--column stop=stop)."
        )
    return {}
