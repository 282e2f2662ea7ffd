"""What a conversion reports when it ends."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.units import format_bytes, format_count, format_duration
from grainspeech.formats.entries.entry import Entry, Item, Unread
from grainspeech.formats.entries.paths import LAYOUTS_PAGE, is_audio_name, is_documentation
from grainspeech.formats.folders.unread import FILES_NOT_READ

_NOTES = {
    "overstated": "Files shorter than their stated duration, stored whole",
    "understated": "Files longer than their stated duration, cut to it",
    "cut": "Segments that ran past the end of their audio, cut there",
    "mirrored": "Cuts that ran past the end of their audio, completed by mirroring",
    "not_original": "Recordings stored as FLAC, being long, cut, resampled, mixed or made by a command",
    "not_fastflac": "Recordings stored as PCM, since FLAC holds at most 8 channels and 655,350 Hz",
    "stop_ignored": "Rows stored whole, though they have a stop",
    "no_rttm": "Entries whose RTTM file was not found, stored without supervisions",
    "clipped": "Recordings that went past full scale, clipped",
    "too_loud": "Recordings with a sample over ten times full scale, which is likely damage",
    "unfinished": "Ogg files without their last page, which may be truncated",
    "overhang": "Examples with a supervision that runs past their start or end, so that not all of the text is heard",
    "no_turns": "Examples without supervisions, which a Mask takes for speech from end to end",
    "late_turns": "Examples with supervisions past the end of their audio, which may be truncated, or not in seconds",
    "unannotated": "Examples with stretches that are not annotated, which corpus.annotated() leaves out",
    "no_uem": "Entries whose UEM file was not found, stored as if all were annotated",
    "rttm_id": "Recordings whose RTTM file names another recording",
    "rttm_others": "RTTM files whose turns of other recordings were not read (--format rttm reads them)",
    "split": "Examples given a `split` column, from the name of their folder or file",
    "timed": "Recordings with timed transcripts (--per-supervision makes an example of each turn)",
    "silence": "Recordings with marks such as sil, sp or <eps>, which are stored as silence and not as words",
    "rolling": "Recordings with rolling captions, of which each line is kept once",
    "late_audio": "Recordings whose audio starts late in its container, given silence first to match their subtitles",
    "namesake": "Added examples with other audio under a name that the corpus has, given longer ids (see --id-prefix)",
    "shared_id": "Files whose transcript was found by a name that other files have too",
    "other_rate": "Added examples at a sample rate that the corpus did not have (see --sample-rate)",
}
_UNREAD_SHOWN = _GUESSES_SHOWN = 12
_ANNOTATIONS = ("text", "label", "speaker", "supervisions")
NOT_ANNOTATED = "The examples have no text or label."


def is_annotated(columns: Collection[str]) -> bool:
    return any(name in columns for name in _ANNOTATIONS)


def tally(totals: dict[str, Unread], unread: Unread) -> None:
    """Adds to the total of the same `what`. It keeps the first example, or the first that a command would read."""
    first = totals.get(unread.what)
    shown = first if first and (first.arguments or not unread.arguments) else unread
    totals[unread.what] = dataclasses.replace(shown, count=unread.count + (first.count if first else 0))


def tally_guesses(totals: dict[str, dict[str, Any]], entry: Entry) -> None:
    """Counts an entry under the `what` of each of its guesses. The first entry of each is the example."""
    for guess in entry.guesses:
        if guess.what not in totals:
            totals[guess.what] = guess.report() | {"count": 0}
        totals[guess.what]["count"] += 1


def _ways_to_settle(guess: dict[str, Any]) -> list[str]:
    readings = {"so": guess["options"], **guess["others"]}
    return [f"  If {reading}, pass: {options}" for reading, options in readings.items()]


def describe_guesses(guesses: list[dict[str, Any]]) -> list[str]:
    lines = []
    for guess in guesses[:_GUESSES_SHOWN]:
        lines.append(f"Guessed that {guess['what']}: {guess['count']:,}, such as {guess['example']}")
        lines += _ways_to_settle(guess)
    if rest := guesses[_GUESSES_SHOWN:]:
        lines.append(f"Other guesses, which --json lists: {len(rest):,}")
    return lines


def refusing_guesses(items: Iterable[Item]) -> Iterator[Item]:
    """Stops at the first entry that rests on a guess. It is no bad entry, so `--on-error skip` cannot hide it."""
    for item in items:
        if isinstance(item, Entry) and item.guesses:
            lines = ["--strict allows no guess, and this input needs one."]
            for guess in item.guesses:
                lines.append(f"It seems that {guess.what}, as in {guess.example}")
                lines += _ways_to_settle(guess.report())
            raise GrainspeechError("\n".join(lines))
        yield item


def describe_notes(notes: dict[str, int]) -> list[str]:
    return [f"{_NOTES.get(note, note)}: {count:,}" for note, count in notes.items()]


def _may_be_lost_annotations(group: dict[str, Any]) -> bool:
    if group["command"] or not group["what"].startswith(FILES_NOT_READ) or is_audio_name(group["example"]):
        return False
    return group["count"] > 1 or not is_documentation(group["example"])


def describe_unread(unread: list[dict[str, Any]]) -> list[str]:
    ranked = sorted(unread, key=lambda group: (not group["command"], -group["count"]))
    lines = []
    for group in ranked[:_UNREAD_SHOWN]:
        lines.append(f"{group['what']}: {group['count']:,}, such as {group['example']}")
        if group["command"]:
            lines.append(f"  To read them: {group['command']}")
        if group["command"] and group.get("row"):  # an earlier release's report has none
            lines.append(f"  That gives: {group['row']}")
    if rest := sum(group["count"] for group in ranked[_UNREAD_SHOWN:]):
        lines.append(f"Others not read, which --json lists: {rest:,}")
    if any(map(_may_be_lost_annotations, unread)):
        lines.append(
            "If files without a command are annotations: --recipe NAME reads the corpora that Lhotse knows, and "
            f"{LAYOUTS_PAGE} reads any other in a few lines of Python."
        )
    return lines


@dataclasses.dataclass(frozen=True)
class Summary:
    """The outcome of a conversion.

    `notes` counts what converted but deserves a look; `report` lists each skipped entry. Each of `guesses` has
    `what`, `count`, an `example`, the `options` that confirm it, and the options of the `others`, by their readings.
    """

    output: Path | str  # text for a bucket, as is `report`
    examples: int
    seconds: float
    bytes: int
    shards: int
    skipped: int
    report: Path | str | None
    notes: dict[str, int]
    unread: list[dict[str, Any]] = dataclasses.field(
        default_factory=list
    )  # `what`, `count`, `example`, `command`, `row`
    is_annotated: bool = True
    guesses: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        lines = [
            f"{self.output}: {format_count(self.examples, 'example')}, {format_duration(self.seconds)} of audio, "
            f"{format_bytes(self.bytes)} in {format_count(self.shards, 'shard')}."
        ]
        if not self.is_annotated:
            lines.append(NOT_ANNOTATED)
        lines += describe_notes(self.notes) + describe_guesses(self.guesses) + describe_unread(self.unread)
        if self.skipped:
            lines.append(f"Entries skipped: {self.skipped:,}, listed in {self.report}")
        return "\n".join(lines)
