"""What a conversion reports when it ends."""

import dataclasses
from pathlib import Path

from grainspeech.units import format_bytes, format_count, format_duration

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
}


@dataclasses.dataclass(frozen=True)
class Summary:
    """`notes` counts what converted but deserves a look; `report` lists each skipped entry."""

    output: Path | str  # text for a bucket, as is `report`
    examples: int
    seconds: float
    bytes: int
    shards: int
    skipped: int
    report: Path | str | None
    notes: dict[str, int]

    def __str__(self) -> str:
        lines = [
            f"{self.output}: {format_count(self.examples, 'example')}, {format_duration(self.seconds)} of audio, "
            f"{format_bytes(self.bytes)} in {format_count(self.shards, 'shard')}."
        ]
        lines += [f"{_NOTES.get(note, note)}: {count:,}" for note, count in self.notes.items()]
        if self.skipped:
            lines.append(f"Entries skipped: {self.skipped:,}, listed in {self.report}")
        return "\n".join(lines)
