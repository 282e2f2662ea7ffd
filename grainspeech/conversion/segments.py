"""Turns a segment's times into samples, by its own toolkit's rounding, and fits it to the audio."""

import math
from collections import Counter

from grainspeech.audio.samples import to_samples
from grainspeech.base.errors import BadEntryError
from grainspeech.formats.entries.entry import Rule, SourceRange

TO_THE_END = 2**62
ROUNDING = 0.01  # seconds by which a declared duration may fall short and still mean the whole file


def nearest_sample(seconds: float, rate: float) -> int:
    return math.floor(round(seconds * rate, 8) + 0.5)


def bounds(segment: SourceRange, rate: int) -> tuple[int, int]:
    """The first sample, and the one after the last."""
    rule, start, extent, _ = segment
    if rule == Rule.SAMPLES:
        return int(start), TO_THE_END if extent is None else int(extent)
    convert = to_samples if rule in (Rule.FLOOR, Rule.DECLARED) else nearest_sample
    first = convert(start, rate)
    if extent is None:
        return first, TO_THE_END
    return first, min(convert(extent, rate) + (0 if rule == Rule.ENDS else first), TO_THE_END)


def in_seconds(segment: SourceRange, rate: int) -> SourceRange:
    """So that it suits a recording at any other rate."""
    if segment.rule != Rule.SAMPLES or not rate:
        return segment
    return SourceRange(Rule.ENDS, segment.start / rate, segment.extent and segment.extent / rate, segment.overrun)


def look_ahead(segment: SourceRange, rate: int) -> int:
    """Samples to read past the stop before `fit` is called."""
    return math.ceil(ROUNDING * rate) if segment.rule == Rule.DECLARED else 0


def fit(segment: SourceRange, rate: int, available: int, notes: Counter[str]) -> tuple[int, int]:
    """`bounds` within audio known to have `available` samples. Only a NEAREST segment may end later."""
    start, stop = bounds(segment, rate)
    if available == 0 and stop > 0:
        raise BadEntryError("it holds no samples")
    if stop <= start:
        raise BadEntryError(f"the segment at {start / rate:g} s is empty")
    if start >= available:
        raise BadEntryError(f"the segment starts at {start / rate:g} s, and the audio ends at {available / rate:g} s")
    if stop == TO_THE_END:
        return start, available
    if stop - available > segment.overrun * rate + 1e-6:
        raise BadEntryError(f"the segment ends at {stop / rate:g} s, and the audio ends at {available / rate:g} s")
    if segment.rule == Rule.DECLARED:
        if abs(available - stop) < look_ahead(segment, rate):
            return start, available
        notes["overstated" if stop > available else "understated"] += 1
    elif stop > available:
        notes["mirrored" if segment.rule == Rule.NEAREST else "cut"] += 1
    return start, stop if segment.rule == Rule.NEAREST else min(stop, available)
