"""What each view should hold, worked out with plain lists."""

from typing import NamedTuple

from oracle.sources import FOLDERS, FRAME_RATE, RATE, Source


class Piece(NamedTuple):
    """Samples `start` to `stop` of a source, as it is played at `speed`. What lies outside the source is silence."""

    source: Source
    start: int
    stop: int
    speed: float = 1.0


class Example(NamedTuple):
    pieces: tuple[Piece, ...]  # end to end
    extras: dict  # further arrays of its batch row
    second: "Example | None" = None  # the other recording of a pair
    crop: int | None = None  # it shows only so many samples, from anywhere

    @property
    def shown_length(self):
        return min(self.length, self.crop or self.length)

    @property
    def is_played(self):
        return any(piece.speed != 1 for piece in self.pieces)

    @property
    def is_on_grid(self):
        """Whether it starts and ends on frames."""
        hop = RATE // FRAME_RATE
        return not self.is_played and not any(piece.start % hop or piece.stop % hop for piece in self.pieces)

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


def part(example, start, stop):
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
        part(example, start, stop)._replace(extras=example.extras | {"window_example": index, "window_start": start})
        for index, example in enumerate(examples)
        for start, stop in _window_spans(example.length, round(seconds * RATE), round(hop * RATE), last)
    ]


def mix(*parts):
    return [
        example._replace(extras=example.extras | {"corpus": number})
        for number, examples in enumerate(parts)
        for example in examples
    ]


def pairs(examples, trials):
    return [examples[first]._replace(second=examples[second]) for first, second in trials]


def crop(examples, seconds):
    size = round(seconds * RATE)
    return [one._replace(crop=size, second=one.second and one.second._replace(crop=size)) for one in examples]


def _at_speed(example, factor):
    def played(samples):
        return int(samples / factor + 0.5)

    pieces, at = [], 0
    for piece in example.pieces:
        size = played(at + piece.stop - piece.start) - played(at)
        pieces.append(Piece(piece.source, played(piece.start), played(piece.start) + size, piece.speed * factor))
        at += piece.stop - piece.start
    second = example.second and _at_speed(example.second, factor)
    return example._replace(pieces=tuple(pieces), second=second, crop=example.crop and played(example.crop))


def speeds(examples, factors):
    return [_at_speed(example, factor) for factor in factors for example in examples]


def join(examples, seconds):
    """By team."""
    runs = []
    for example in examples:
        fits = runs and runs[-1].length + example.length <= seconds * RATE
        if fits and runs[-1].sources[0].speaker == example.sources[0].speaker:
            runs[-1] = Example(runs[-1].pieces + example.pieces, {})
        else:
            runs.append(Example(example.pieces, {}))
    return runs


def segments(examples, seconds):
    """Of whole stored examples."""
    listed = []
    for index, example in enumerate(examples):
        runs = []
        for start, stop in ((round(turn.start * RATE), round(turn.end * RATE)) for turn in example.sources[0].turns):
            if runs and stop - runs[-1][0] <= seconds * RATE:
                runs[-1][1] = stop
            else:
                runs.append([start, stop])
        for start, stop in runs:
            listed.append(
                part(example, start, stop)._replace(extras={"segment_example": index, "segment_start": start})
            )
    return listed


def bare(examples):
    return [example._replace(extras={}) for example in examples]
