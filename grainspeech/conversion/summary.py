"""What a conversion reports when it ends."""

import dataclasses
from collections.abc import Collection
from pathlib import Path
from typing import Any

from grainspeech.base.units import format_bytes, format_count, format_duration
from grainspeech.formats.entries.entry import Unread

_NOTES = {
    "overstated": "Files shorter than their stated duration, stored whole",
    "understated": "Files longer than their stated duration, cut to it",
    "cut": "Segments that ran past the end of their audio, cut there",
    "mirrored": "Cuts that ran past the end of their audio, completed by mirroring",
    "not_original": "Recordings stored as FLAC, being long, cut, resampled, mixed or made by a command",
    "not_fastflac": "Recordings stored as PCM, since FLAC holds at most 8 channels and 655,350 Hz",
    "stop_ignored": "Rows stored whole, because every start is 0 (--column stop=stop cuts them at stop)",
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
    "shared_id": "Files whose transcript was found by a name that other files have too",
    "other_rate": "Added examples at a sample rate that the corpus did not have (see --sample-rate)",
}
_UNREAD_SHOWN = 12
_ANNOTATIONS = ("text", "label", "speaker", "supervisions")
NOT_ANNOTATED = "The examples have no text or label."


def is_annotated(columns: Collection[str]) -> bool:
    return any(name in columns for name in _ANNOTATIONS)


def tally(totals: dict[str, Unread], unread: Unread) -> None:
    """Adds to the total of the same `what`. It keeps the first example, or the first that a command would read."""
    first = totals.get(unread.what)
    shown = first if first and (first.arguments or not unread.arguments) else unread
    totals[unread.what] = dataclasses.replace(shown, count=unread.count + (first.count if first else 0))


def describe_notes(notes: dict[str, int]) -> list[str]:
    return [f"{_NOTES.get(note, note)}: {count:,}" for note, count in notes.items()]


def describe_unread(unread: list[dict[str, Any]]) -> list[str]:
    ranked = sorted(unread, key=lambda group: (not group["command"], -group["count"]))
    lines = []
    for group in ranked[:_UNREAD_SHOWN]:
        lines.append(f"{group['what']}: {group['count']:,}, such as {group['example']}")
        if group["command"]:
            lines.append(f"  To read them: {group['command']}")
    if rest := sum(group["count"] for group in ranked[_UNREAD_SHOWN:]):
        lines.append(f"Others not read, which --json lists: {rest:,}")
    return lines


@dataclasses.dataclass(frozen=True)
class Summary:
    """The outcome of a conversion.

    `notes` counts what converted but deserves a look; `report` lists each skipped entry.
    """

    output: Path | str  # text for a bucket, as is `report`
    examples: int
    seconds: float
    bytes: int
    shards: int
    skipped: int
    report: Path | str | None
    notes: dict[str, int]
    unread: list[dict[str, Any]] = dataclasses.field(default_factory=list)  # `what`, `count`, `example`, `command`
    is_annotated: bool = True

    def __str__(self) -> str:
        lines = [
            f"{self.output}: {format_count(self.examples, 'example')}, {format_duration(self.seconds)} of audio, "
            f"{format_bytes(self.bytes)} in {format_count(self.shards, 'shard')}."
        ]
        if not self.is_annotated:
            lines.append(NOT_ANNOTATED)
        lines += describe_notes(self.notes) + describe_unread(self.unread)
        if self.skipped:
            lines.append(f"Entries skipped: {self.skipped:,}, listed in {self.report}")
        return "\n".join(lines)
