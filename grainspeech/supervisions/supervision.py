"""`Supervision`: one labelled stretch of an example. Everything in the package holds a supervision in this type.

Users and the index have it as a dict. `parse_supervisions` is the one way in, and `as_dict` the one way out.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from grainspeech.base.errors import BadEntryError, brief

TEXT = "text"
SUPERVISIONS = "supervisions"
UNANNOTATED = "unannotated"  # the column of the stretches that nobody has labelled
WORD = "word"  # the kind of alignment that says when each word is spoken
SLACK_SECONDS = 0.02  # by which a supervision may stick out of an example and still count as whole
OPEN_END_SECONDS = 1e9  # where a stretch that runs to the end of its audio ends, until that audio is measured


class AlignedItem(NamedTuple):
    """A word or a phone with its times. A `symbol` of None shares that of the item before it."""

    symbol: str | None
    start: float
    duration: float
    score: Any = None
    other_keys: dict[str, Any] | None = None

    @property
    def middle(self) -> float:
        return self.start + self.duration / 2


Alignment = dict[str, list[AlignedItem]]


class Supervision(NamedTuple):
    """Times are seconds from the example's start, and may lie outside it. Labels are as the user gave them.

    Attributes:
      channel: The channels of the example's audio that it is on, or None for all.
      other_keys: Whatever else the user's dict had.
    """

    start: float
    duration: float
    text: str | None = None
    speaker: Any = None
    channel: tuple[int, ...] | None = None
    alignment: Alignment | None = None
    id: Any = None
    recording_id: Any = None
    language: Any = None
    gender: Any = None
    custom: Any = None
    other_keys: dict[str, Any] | None = None

    @property
    def end(self) -> float:
        return self.start + self.duration

    @property
    def words(self) -> list[AlignedItem]:
        """Its word alignment, or nothing if that has no word in it."""
        words = (self.alignment or {}).get(WORD, [])
        return words if any(word.symbol for word in words) else []

    def retimed(self, scale: float = 1.0, shift: float = 0.0) -> "Supervision":
        """The same supervision on a clock that shows its second `t` at `t * scale + shift`."""
        if scale == 1 and shift == 0:
            return self

        def moved(stretch: Any) -> Any:
            start = round(stretch.start * scale + shift, 8)
            return stretch._replace(start=start, duration=round(stretch.duration * scale, 8))

        alignment = self.alignment and {kind: list(map(moved, items)) for kind, items in self.alignment.items()}
        return moved(self)._replace(alignment=alignment)

    def as_dict(self) -> dict[str, Any]:
        """Every key is always there, so that the column has one type."""
        fields = {key: getattr(self, key) for key in _KEYS}
        if self.channel is not None:
            fields["channel"] = list(self.channel)
        if self.alignment is not None:
            fields["alignment"] = {kind: list(map(_item_as_dict, items)) for kind, items in self.alignment.items()}
        return fields | (self.other_keys or {})

    @classmethod
    def from_json(cls, values: list[Any]) -> "Supervision":
        """The inverse of `json.dumps`, which writes a supervision as a list."""
        turn = cls(*values)
        alignment = turn.alignment and {
            kind: [AlignedItem(*item) for item in items] for kind, items in turn.alignment.items()
        }
        return turn._replace(alignment=alignment, channel=turn.channel and tuple(turn.channel))


_KEYS = (
    *("id", "recording_id", "start", "duration", "channel", "text"),
    *("speaker", "language", "gender", "alignment", "custom"),
)
_ITEM_KEYS = ("symbol", "start", "duration", "score")
_KEY_SET = frozenset(_KEYS)
_ITEM_KEY_SET = frozenset(_ITEM_KEYS)


def _item_as_dict(item: AlignedItem) -> dict[str, Any]:
    return dict(zip(_ITEM_KEYS, item, strict=False)) | (item.other_keys or {})


def _seconds(fields: Mapping[str, Any], key: str) -> float:
    value = fields.get(key)
    if not isinstance(value, int | float) or not abs(value) < math.inf:
        raise BadEntryError(f"{brief(fields)} has no number as its {key}")
    return float(value)


def _other_keys(fields: Mapping[str, Any], known: frozenset[str]) -> dict[str, Any] | None:
    if fields.keys() <= known:
        return None
    return {key: value for key, value in fields.items() if key not in known}


def _text(value: Any) -> str | None:
    return None if value is None else str(value)


def _objects(value: Any) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise BadEntryError(f"{brief(value)} is not a list of objects")
    return value


def _parse_alignment(given: Any) -> Alignment | None:
    if not given:
        return None
    if not isinstance(given, dict):
        raise BadEntryError(f"the alignment {brief(given)} is not a mapping from a kind, such as 'word', to a list")
    alignment = {kind: list(map(_parse_item, _objects(items))) for kind, items in given.items() if items is not None}
    return alignment or None


def _parse_item(fields: dict[str, Any]) -> AlignedItem:
    return AlignedItem(
        _text(fields.get("symbol")),
        _seconds(fields, "start"),
        _seconds(fields, "duration"),
        fields.get("score"),
        _other_keys(fields, _ITEM_KEY_SET),
    )


def parse_supervision(fields: Mapping[str, Any]) -> Supervision:
    other_keys = _other_keys(fields, _KEY_SET)
    channel = fields.get("channel")
    numbers: list[Any] = channel if isinstance(channel, list) else [channel]
    is_numbered = all(isinstance(number, int) for number in numbers)
    if channel is not None and not is_numbered:  # a name such as "left" is kept, and says nothing to us
        other_keys = (other_keys or {}) | {"channel": channel}
    return Supervision(
        _seconds(fields, "start"),
        _seconds(fields, "duration"),
        _text(fields.get("text")),
        fields.get("speaker"),
        tuple(numbers) if is_numbered else None,
        _parse_alignment(fields.get("alignment")),
        fields.get("id"),
        fields.get("recording_id"),
        fields.get("language"),
        fields.get("gender"),
        fields.get("custom"),
        other_keys,
    )


def parse_supervisions(value: Any) -> list[Supervision]:
    """A value of the column. Raises `BadEntryError` if it is something else, such as a user's own data."""
    if isinstance(value, list) and all(isinstance(item, Supervision) for item in value):
        return value
    return list(map(parse_supervision, _objects(value)))


def as_dicts(turns: Iterable[Supervision]) -> list[dict[str, Any]]:
    return [turn.as_dict() for turn in turns]


def as_stretches(stretches: Iterable[Supervision]) -> list[dict[str, Any]]:
    """A value of the column `unannotated`, whose items have a place and as a rule no labels."""
    return [
        {key: value for key, value in fields.items() if value is not None or key == "channel"}
        for fields in as_dicts(stretches)
    ]


def overlapping(turns: Iterable[Supervision], start: float, duration: float | None) -> list[Supervision]:
    """Those that overlap a span, timed from its start and not clipped."""
    end = math.inf if duration is None else start + duration
    return [turn.retimed(shift=-start) for turn in turns if turn.start < end - 1e-8 and turn.end > start + 1e-8]


def gaps_between(spans: Iterable[tuple[float, float]], end: float) -> list[tuple[float, float]]:
    """The start and end of each stretch from 0 to `end` that none of the spans covers."""
    gaps, reached = [], 0.0
    for first, last in [*sorted(spans), (end, end)]:
        if reached < min(first, end):
            gaps.append((reached, min(first, end)))
        reached = max(reached, last)
    return gaps


def names_channels(turns: Iterable[Supervision]) -> bool:
    """Whether their channels tell anything. RTTM, STM and Lhotse write the first channel where none is meant."""
    return any(turn.channel and turn.channel != (0,) for turn in turns)
