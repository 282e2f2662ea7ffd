"""What every reader yields: where an example's audio is, and its columns. No audio is read yet."""

import contextlib
import dataclasses
import enum
import math
import os
import posixpath
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec

from grainspeech.base.errors import BadEntryError, brief
from grainspeech.remote.mirror import Mirror

P = ParamSpec("P")
LHOTSE_SHORTFALL = 0.1  # seconds of missing audio that are mirrored; Lhotse's own 0.5 would hide truncated files
_TYPICAL_OUTPUT = 1 << 18  # bytes from a command, for sizing tasks
_MAX_NUMBER = 1e12  # keeps sample counts within int64


class Source(NamedTuple):
    """A place where some bytes are. `access` says how `conversion.sources` gets at them."""

    access: str  # file, range, packed, zip, parquet, inline, command, lhotse, view or unreadable
    path: str
    start: int = 0
    size: int = 0
    detail: str = ""  # the name of a tar member, or whatever else the access needs


class Rule(enum.IntEnum):
    """The way in which a toolkit turns a segment's two numbers into samples."""

    FLOOR = 0  # start and duration in seconds, each rounded down (NeMo)
    DECLARED = 1  # as FLOOR, but the duration claims to be the whole file's and may be rounded or wrong
    NEAREST = 2  # start and duration in seconds, each rounded; a shortfall is mirrored (Lhotse)
    ENDS = 3  # start and end in seconds, each rounded (Kaldi)
    SAMPLES = 4  # start and end in samples (SpeechBrain)


class SourceRange(NamedTuple):
    """The part of a recording that an entry uses. `rule` says what `start` and `extent` are."""

    rule: Rule = Rule.FLOOR
    start: float = 0.0
    extent: float | None = None  # None runs to the end
    overrun: float = 0.5  # seconds past the end of the audio that are forgiven


class ArraySource(NamedTuple):
    """A named array of an example, or a second recording. `conversion.arrays` reads each format of array.

    A recording has the format `recording`, or `framed recording` where examples give it as (samples, channels) even
    if it is mono, as release 0.1.0 did.
    """

    format: str
    source: Source
    rate: float = 0.0  # frames a second; 0 if it is not a series in time, or that is not known
    axis: int = 0  # the one that counts frames
    window: tuple[float, float] | None = None  # the start and duration to keep, in seconds
    segment: SourceRange = SourceRange()  # of a recording
    channels: tuple[int, ...] | None = None  # of a recording, to keep

    @property
    def is_recording(self) -> bool:
        return self.format.endswith("recording")


@dataclasses.dataclass(slots=True)
class Entry:
    """One example as a reader found it: where its audio and arrays are, and its columns."""

    place: str  # `file:line`
    sources: tuple[Source, ...]  # several are joined as channels; none if there are only arrays
    columns: dict[str, Any]
    id: str | None = None
    name: str = ""  # what the id is made from if there is none
    segment: SourceRange = SourceRange()  # noqa: RUF009 - immutable
    channels: tuple[int, ...] | None = None  # of the sources, to keep
    arrays: dict[str, ArraySource] = dataclasses.field(default_factory=dict)
    rate: int = 0  # the sample rate that an entry without audio stands for
    channel_ids: dict[int, int] = dataclasses.field(default_factory=dict)  # a supervision's channel, in the sources
    has_turns_by_channel: bool = False  # whether its recording's supervisions name channels, even if its own do not
    notes: tuple[str, ...] = ()  # to count in the summary
    roles: Mapping[str, str] = dataclasses.field(default_factory=dict)  # our names for a table's columns, to show

    def all_sources(self) -> list[Source]:
        return [*self.sources, *(array.source for array in self.arrays.values())]

    def set_split(self, split: str) -> None:
        if "split" not in self.columns:
            self.columns["split"] = split
            self.notes += ("split",)

    def recording_beside(self, source: Source) -> ArraySource:
        """A second recording, cut as the first is. A duration that only describes the first file does not cut it."""
        segment = SourceRange() if self.segment.rule == Rule.DECLARED else self.segment
        return ArraySource("recording", source, segment=segment, channels=self.channels)


class Rejected(NamedTuple):
    """An entry that could not be read, with its place in the input and the reason."""

    place: str
    cause: str


@dataclasses.dataclass(frozen=True, slots=True)
class Unread:
    """Some input that is rightly or knowingly left out. The summary adds up those that have the same `what`."""

    what: str
    count: int
    example: str
    arguments: tuple[str, ...] = ()  # of a conversion that would read it: the input, then options
    output_ending: str = ""  # if that would be a corpus of its own

    def report(self, output: str, options: Sequence[str]) -> dict[str, Any]:
        words = ["grainspeech", "convert", *self.arguments[:1], output + self.output_ending, *self.arguments[1:]]
        words += options
        if not self.output_ending:
            words.append("--overwrite")
        command = shlex.join(words) if self.arguments else None
        return {"what": self.what, "count": self.count, "example": self.example, "command": command}


Item = Entry | Rejected | Unread


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """The options of a conversion that decide how its inputs are read. Every reader is given all of them."""

    encoding: str | None = None
    audio_root: Path | None = None
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)
    allow_commands: bool = False
    symbols: Path | None = None
    textgrids: Path | None = None
    mirror: Mirror | None = None
    streams: Mapping[str, str] = dataclasses.field(default_factory=dict)
    transcripts: tuple[str, ...] = ()
    ignore_endings: tuple[str, ...] = ()
    label: str = "top"
    most_audio: int | None = None  # of a folder's files, for a dry run
    zip_members: Mapping[str, Source] | None = None  # where the paths of a manifest in a zip lead


def command_source(command: str, options: ReadOptions) -> Source:
    if not options.allow_commands:
        raise BadEntryError(
            f"its audio comes from the command {brief(command)}; if you trust it, pass --allow-commands"
        )
    return Source("command", os.getcwd(), 0, _TYPICAL_OUTPUT, command)


def attempt(place: str, build: Callable[P, Entry], *args: P.args, **kwargs: P.kwargs) -> Item:
    """Lets a reader go on after a bad entry. Whether the conversion does is not the reader's choice."""
    try:
        return build(*args, **kwargs)
    except BadEntryError as error:
        return Rejected(place, str(error))


def name_from_path(path: str, start: float = 0.0) -> str:
    stem = posixpath.splitext(path.replace("\\", "/").removeprefix("./"))[0]
    return f"{stem}@{start:.10g}" if start else stem


def parse_id(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool | list | dict) or value == "":
        raise BadEntryError(f"the id is {brief(value)}; it must be text or a number")
    return str(value)


def parse_number(key: str, value: Any) -> float | None:
    """A time or a sample count, which may be quoted. Null and empty mean none."""
    if value is None or value == "":
        return None
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        number = float(value)
        if math.isfinite(number) and abs(number) < _MAX_NUMBER and not isinstance(value, bool):
            return number
    raise BadEntryError(f"{key} is {brief(value)}; it must be a number")
