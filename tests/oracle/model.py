"""What each view should hold, worked out with plain lists."""

from typing import NamedTuple

from oracle.sources import FOLDERS, RATE, Source


class Piece(NamedTuple):
    """Samples `start` to `stop` of a source. What lies outside the source is silence."""

    source: Source
    start: int
    stop: int


class Example(NamedTuple):
    pieces: tuple[Piece, ...]  # end to end
    extras: dict  # further arrays of its batch row
    second: "Example | None" = None  # the other recording of a pair

    @property
    def length(self):
        return sum(piece.stop - piece.start for piece in self.pieces)

    @property
    def sources(self):
        return [piece.source for piece in self.pieces]


def stored(*folders):
    return [Example((Piece(source, 0, source.length),), {}) for name in folders for source in FOLDERS[name]]


def with_ids(examples, ids):
    """For views whose choice is random. Only the choice is taken from the product."""
    by_id = {example.sources[0].id: example for example in examples}
    return [by_id[name] for name in ids]


def _part(example, start, stop):
    pieces, at = [], 0
    for place, piece in enumerate(example.pieces):
        size = piece.stop - piece.start
        first = start - at if place == 0 else max(start - at, 0)
        last = stop - at if place == len(example.pieces) - 1 else min(stop - at, size)
        if first < last:
            pieces.append(piece._replace(start=piece.start + first, stop=piece.start + last))
        at += size
    return example._replace(pieces=tuple(pieces))


def _window_spans(length, size, hop, last):
    if last == "centered":
        return [(k * hop - size // 2, k * hop - size // 2 + size) for k in range(length // hop)]
    spans = [(start, start + size) for start in range(0, length - size + 1, hop)]
    if last != "drop" and (not spans or spans[-1][1] < length):
        spans.append((max(length - size, 0) if last == "align" else len(spans) * hop, length))
    return spans


def windows(examples, seconds, hop, last="pad"):
    return [
        _part(example, start, stop)._replace(extras=example.extras | {"window_example": index, "window_start": start})
        for index, example in enumerate(examples)
        for start, stop in _window_spans(example.length, round(seconds * RATE), round(hop * RATE), last)
    ]


def mix(*parts):
    return [
        example._replace(extras=example.extras | {"corpus": number})
        for number, part in enumerate(parts)
        for example in part
    ]


def pairs(examples, trials):
    return [examples[first]._replace(second=examples[second]) for first, second in trials]
