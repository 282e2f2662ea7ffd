"""What a shard task needs to know: the settings, and each entry without its labels."""

import json
from typing import NamedTuple

from grainspeech.formats.entry import Entry, Rule, Segment, Source


class Settings(NamedTuple):
    codec: str
    sample_rate: int | None
    channels: int | tuple[int, ...] | None
    float32: bool


class Recipe(NamedTuple):
    sources: tuple[Source, ...]
    channels: tuple[int, ...] | None
    segment: Segment

    @classmethod
    def of(cls, entry: Entry) -> "Recipe":
        return cls(entry.sources, entry.channels, entry.segment)

    def recording(self) -> tuple[object, ...]:
        """Equal for entries that one pass over one recording can serve, in order of their starts."""
        rule = self.segment.rule  # rules that round apart would not agree on the order
        return self.sources, self.channels, int(Rule.FLOOR if rule == Rule.DECLARED else rule)

    def to_line(self) -> bytes:
        return json.dumps(self).encode() + b"\n"

    @classmethod
    def from_line(cls, line: bytes) -> "Recipe":
        sources, channels, segment = json.loads(line)
        return cls(tuple(Source(*source) for source in sources), channels and tuple(channels), Segment(*segment))
