"""What a shard task needs to know: the settings, and each entry without its labels."""

import json
from typing import Literal, NamedTuple

from grainspeech.formats.entries.entry import ArraySource, Rule, Source, SourceRange

Codec = Literal["pcm", "fastflac", "flac", "opus", "original"]
Layout = Literal["runs", "shuffled_runs"]


class Settings(NamedTuple):
    """The options of a conversion that decide how audio is stored."""

    codec: str
    sample_rate: int | None
    channels: int | tuple[int, ...] | None
    float32: bool
    layout: str | None = None

    def arguments(self) -> list[str]:
        """As the command line spells them."""
        words = []
        if self.codec != "pcm":
            words += ["--codec", self.codec]
        if self.float32:
            words.append("--float32")
        if self.layout:
            words += ["--layout", self.layout]
        if self.sample_rate:
            words += ["--sample-rate", str(self.sample_rate)]
        if self.channels == 1:
            words.append("--mono")
        elif isinstance(self.channels, tuple):
            words += [f"--channel={number}" for number in self.channels]
        return words


class Recipe(NamedTuple):
    """An entry without its labels: all that a shard task needs in order to store its audio and arrays."""

    sources: tuple[Source, ...]
    channels: tuple[int, ...] | None
    segment: SourceRange
    arrays: dict[str, ArraySource]
    rate: int

    def recording(self) -> tuple[object, ...]:
        """Equal for entries that one pass over one recording can serve, in order of their starts."""
        if not self.sources:
            return tuple(self.arrays.values())
        rule = self.segment.rule  # rules that round apart would not agree on the order
        return self.sources, self.channels, int(Rule.FLOOR if rule == Rule.DECLARED else rule)

    def to_line(self) -> bytes:
        return json.dumps(self).encode() + b"\n"

    @classmethod
    def from_line(cls, line: bytes) -> "Recipe":
        sources, channels, segment, arrays, rate = json.loads(line)
        arrays = {
            name: ArraySource(format, Source(*source), *rest, SourceRange(*cut), picked and tuple(picked))  # type: ignore[call-arg]
            for name, (format, source, *rest, cut, picked) in arrays.items()
        }
        return cls(
            tuple(Source(*source) for source in sources),
            channels and tuple(channels),
            SourceRange(*segment),
            arrays,
            rate,
        )
